/* Linux maps code in 64 KiB at a time, so code that a server never runs takes memory if it lies among code that it
   does. This moves such code aside, by the names of its symbols. A pattern that is out of date does no harm. */
SECTIONS
{
  .text.controller : { *(.text.*berth_controller*) }
  .text.commands : {
    *(.text.*berth_inspect* .text.*berth_apiserver_config* .text.*admission_policies* .text.*schemars*
      .text.*clap_complete* .text.*indicatif*)
  }
  .text.seldom : {
    *(.text.*2h2* .text.*rcgen* .text.*jsonpath* .text.*regex* .text.*aho_corasick* .text.*pest* .text.*gimli*
      .text.*libyaml* .text.*serde_path_to_error* .text.*slice4sort* .text.*fmt..Debug* .text.*3fmt5Debug*
      .text.*companion* .text.*renewal* .text.*rollout* .text.*connect4exec* .text.*tls12* .text.*annotate_snippets*)
  }
}
INSERT AFTER .text;
