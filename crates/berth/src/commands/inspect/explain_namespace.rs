//! `berth explain namespace/NAME`.

use berth_inspect::{
    Controller, Enforcement, NamespaceExplanation, PluginRule, PluginRuleKind, PolicyRule, count, some_of,
};
use berth_manifest::yaml;

use super::{InputFlags, explain, plan};
use crate::commands::terminal::{BOLD, GREEN, PLAIN, RED, Screen, YELLOW, plain, styled};
use crate::{Outcome, flags};

pub(super) fn run(name: &str, input: &InputFlags, cluster: Option<&flags::Cluster>) -> anyhow::Result<Outcome> {
    let explanation = input.inspect(cluster, async |inputs| berth_inspect::explain_namespace(inputs, name).await)?;
    input.output.print(&explanation, render)?;
    Ok(Outcome::Fine)
}

fn render(explanation: &NamespaceExplanation, screen: &mut Screen) {
    let NamespaceExplanation { name, enforcement, rules, policies, pod, node_count, .. } = explanation;
    let by_policies = explanation.admission_policies.map(|enforcement| match enforcement {
        Enforcement::Enforced => (GREEN, "Berth's admission policies enforce its annotations"),
        Enforcement::WarnOnly => (YELLOW, "Berth's admission policies only warn"),
        Enforcement::NotCovered => (RED, "Berth's admission policies are incomplete"),
        Enforcement::Exempt => (YELLOW, "exempt from Berth's admission policies"),
    });
    let by_webhook = match enforcement {
        Some(Enforcement::Enforced) => (GREEN, "Berth's webhook enforces its rules"),
        Some(Enforcement::WarnOnly) => (YELLOW, "Berth's webhook only warns"),
        Some(Enforcement::NotCovered) => (YELLOW, "Berth's webhook is not called for it"),
        Some(Enforcement::Exempt) => (YELLOW, "exempt from Berth's webhook"),
        None => (PLAIN, "its rules are taken to be enforced"),
    };
    let by_webhook = Some(by_webhook).filter(|_| by_policies.is_none() || !policies.is_empty());
    for (style, state) in by_policies.into_iter().chain(by_webhook) {
        screen.line([styled(BOLD, format_args!("namespace/{name}: ")), styled(style, state)]);
    }
    for PluginRule { kind, description, origin, .. } in rules {
        let effect = match kind {
            PluginRuleKind::NodeSelector => "pods get the selector",
            PluginRuleKind::NodeSelectorWhitelist => "pods may select only",
            PluginRuleKind::DefaultTolerations => "pods get the tolerations",
            PluginRuleKind::TolerationWhitelist => "pods may tolerate only",
        };
        screen.line([
            plain(format_args!("  {effect} ")),
            styled(BOLD, description),
            plain(format_args!(", by {origin}")),
        ]);
    }
    for PolicyRule { name, spec } in policies {
        screen.line([plain("  PlacementPolicy "), styled(BOLD, name), plain(":")]);
        for line in yaml::to_string(spec).unwrap_or_else(|_| spec.to_string()).lines() {
            screen.line([plain(format_args!("    {line}"))]);
        }
    }
    if rules.is_empty() && policies.is_empty() && pod.admitted == Some(true) {
        screen.line([plain("  no annotation, cluster default or policy applies to it")]);
    }
    screen.line([plain(match explanation.controller {
        Controller::Stock => "  the stock controller places its daemon pods, by their templates alone",
        Controller::Takeover => "  Berth's controller places its daemon pods",
        Controller::Companion => "  Berth edits the templates of its DaemonSets for the stock controller",
    })]);

    screen.gap();
    screen.line([
        plain("By these rules, a pod that asks for nothing "),
        match pod.admitted {
            Some(true) => styled(GREEN, "is admitted"),
            Some(false) => styled(RED, "is refused"),
            None => styled(YELLOW, "may be admitted"),
        },
    ]);
    plan::reasons(pod, screen);
    explain::additions(&pod.additions, screen);
    if *node_count > 0 && pod.admitted != Some(false) {
        let eligible = format!("Eligible: {} of {}", pod.nodes.len(), count(*node_count, "node"));
        let names = some_of(pod.nodes.names(), screen.room(3));
        let (style, listed) = if names.is_empty() { (RED, names) } else { (GREEN, format!(" ({names})")) };
        screen.line([styled(style, eligible), plain(listed)]);
    }
    if !pod.pools.is_empty() {
        screen.line([styled(GREEN, "Pools: "), plain(some_of(&pod.pools, screen.room(3)))]);
    }
    screen.notes(&explanation.notes);
}
