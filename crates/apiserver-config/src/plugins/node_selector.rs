//! PodNodeSelector, which starts whatever its file holds and parses selectors only when a pod arrives.

use berth_manifest::{Node, closest, did_you_mean};
use berth_placement::admission::{SELECTOR_ANNOTATION, SelectorConfig, is_namespace, parse_selector};
use berth_placement::format_labels;

use super::Format;
use crate::Collected;
use crate::finding::{Findings, Impact};
use crate::schema::{DEFAULT_SELECTOR_KEY as DEFAULT, Decoder, NODE_SELECTOR_KEY, Type};

pub(super) const FORMAT: Format = Format {
    kinds: &[],
    decoder: Decoder::Silent,
    fields: Type::Record(&[(NODE_SELECTOR_KEY, Type::Map(&Type::Text))]),
    rules,
};

fn rules(node: Node<'_>, Collected { config, findings, .. }: &mut Collected) {
    let mut keys = node.members().peekable();
    if keys.peek().is_some() && !keys.any(|(key, _)| closest(&key, [NODE_SELECTOR_KEY]).is_some()) {
        findings.add(Impact::Broken, node, format!("{NODE_SELECTOR_KEY} is missing, so no selector applies"));
    }
    let Some(section) = FORMAT.decoder.field(node, NODE_SELECTOR_KEY) else { return };
    let config = &mut config.node_selector;
    for (key, value) in section.members() {
        match parse_selector(&value.text().unwrap_or_default()) {
            Err(error) => {
                let scope = if key == DEFAULT { "every namespace without its own selector" } else { "that namespace" };
                let message = format!("{key}: {error}; kube-apiserver would refuse each pod in {scope}");
                findings.add(Impact::Broken, value, message);
            }
            Ok(selector) if key == DEFAULT => config.default = selector,
            Ok(_) if closest(&key, [DEFAULT]).is_some() => {
                let hint = did_you_mean(Some(DEFAULT));
                findings.add(Impact::Broken, value, format!("{key:?} is taken for a namespace's name{hint}"));
            }
            Ok(_) if !is_namespace(&key) => {
                let message = format!("{key:?} has no effect: it is taken for a namespace's name, and cannot be one");
                findings.add(Impact::Misleading, value, message);
            }
            Ok(selector) => {
                if matches!(&*key, "true" | "false") {
                    let message =
                        format!("this entry is for a namespace named {key:?}; put a name such as no or on in quotes");
                    findings.add(Impact::Misleading, value, message);
                } else if selector.is_empty() {
                    let message = format!("the whitelist of namespace {key:?} is empty, which allows every selector");
                    findings.add(Impact::Misleading, value, message);
                }
                config.whitelists.insert(key.into_owned(), selector);
            }
        }
    }
    whitelists(section, config, findings);
}

fn whitelists(section: Node<'_>, config: &SelectorConfig, findings: &mut Findings) {
    let mut explained = false;
    for (namespace, node) in section.members() {
        let Some(allowed) = config.whitelists.get(&*namespace).filter(|allowed| !allowed.is_empty()) else { continue };
        if let Some((key, value)) = config.default.iter().find(|(key, value)| allowed.get(key) != Some(value)) {
            let message = format!(
                "the cluster default adds {key}={value}, but the whitelist of namespace {namespace:?} allows only {}; \
                 every pod there is refused unless the namespace has the annotation {SELECTOR_ANNOTATION}",
                format_labels(allowed),
            );
            findings.add(Impact::Misleading, node, message);
        } else if !std::mem::replace(&mut explained, true) {
            let message = format!(
                "an entry for a namespace only limits what its pods may select, and adds no selector; \
                 to add one, give {namespace:?} the annotation {SELECTOR_ANNOTATION}"
            );
            findings.add(Impact::Note, node, message);
        }
    }
}
