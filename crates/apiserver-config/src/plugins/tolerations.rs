//! PodTolerationRestriction.

use berth_manifest::Node;
use berth_placement::admission::{MAX_LIST_LENGTH, TolerationConfig, usual_tolerations, validate_default_toleration};
use berth_placement::{Toleration, TolerationOperator, daemon};

use super::Format;
use crate::Collected;
use crate::finding::{Findings, Impact};
use crate::schema::{Decoder, Kind, Type, field_or_parent, items};

const TOLERATIONS: Type = Type::List(&Type::Record(&[
    ("key", Type::Text),
    ("operator", Type::Text),
    ("value", Type::Text),
    ("effect", Type::Text),
    ("tolerationSeconds", Type::Int64),
]));

pub(super) const FORMAT: Format = Format {
    kinds: &[Kind { api_version: "podtolerationrestriction.admission.k8s.io/v1alpha1", kind: "Configuration" }],
    decoder: Decoder::Lenient,
    fields: Type::Record(&[
        ("apiVersion", Type::Text),
        ("kind", Type::Text),
        ("default", TOLERATIONS),
        ("whitelist", TOLERATIONS),
    ]),
    rules,
};

fn rules(node: Node<'_>, Collected { config, findings, .. }: &mut Collected) {
    let (places, default): (Vec<_>, Vec<_>) = list(node, "default", findings).into_iter().unzip();
    let whitelist: Vec<_> = list(node, "whitelist", findings).into_iter().map(|(_, entry)| entry).collect();
    let is_refused = |toleration: &Toleration| !whitelist.is_empty() && !whitelist.iter().any(|w| w.covers(toleration));

    for (item, toleration) in places.into_iter().zip(&default).filter(|(_, toleration)| is_refused(toleration)) {
        let spelled_out = Toleration { operator: TolerationOperator::Equal, ..toleration.clone() };
        let (impact, fix) = if toleration.operator == TolerationOperator::Unset && !is_refused(&spelled_out) {
            (Impact::InTree, "give it `operator: Equal`")
        } else {
            (Impact::Misleading, "add it to the whitelist")
        };
        let message = format!("the whitelist refuses the default {toleration}, and so every pod that gets it; {fix}");
        findings.add(impact, item, message);
    }

    let missing = |tolerations: &mut dyn Iterator<Item = Toleration>| {
        tolerations.filter(is_refused).map(|toleration| toleration.to_string()).collect::<Vec<_>>().join(", ")
    };
    let (for_all, for_daemons) = (missing(&mut usual_tolerations()), missing(&mut daemon::tolerations(true)));
    let at = field_or_parent(node, "whitelist");
    if !for_all.is_empty() {
        let message =
            format!("kube-apiserver refuses ordinary pods over tolerations that it adds itself; allow {for_all}");
        findings.add(Impact::InTree, at, message);
    } else if !for_daemons.is_empty() {
        let message =
            format!("kube-apiserver refuses DaemonSet pods under this whitelist; to run them, allow {for_daemons}");
        findings.add(Impact::Note, at, message);
    }
    config.tolerations = TolerationConfig { default, whitelist };
}

fn list<'a>(node: Node<'a>, name: &str, findings: &mut Findings) -> Vec<(Node<'a>, Toleration)> {
    let mut list = Vec::new();
    for item in items(node, name) {
        // By way of a map, in which the last of a repeated key wins, as it does in Go.
        let decoded = serde_json::from_str(item.json()).and_then(serde_json::from_value::<Option<Toleration>>);
        let Ok(toleration) = decoded.map(Option::unwrap_or_default) else { continue };
        if toleration.operator == TolerationOperator::Exists
            && item.member("key").is_some()
            && item.get("key").is_none()
        {
            findings.add(
                Impact::Misleading,
                item,
                format!("{name}: key has no value, so this matches every taint key"),
            );
        }
        // kube-apiserver 1.34 knows no `Gt` or `Lt` in either list.
        match validate_default_toleration(&toleration) {
            Ok(()) => list.push((item, toleration)),
            Err(error) => findings.add(Impact::Fatal, item, format!("{name}: {error}")),
        }
    }
    if list.len() > MAX_LIST_LENGTH {
        let message = format!("{name} is longer than Berth's limit of {MAX_LIST_LENGTH} tolerations");
        findings.add(Impact::Broken, field_or_parent(node, name), message);
        list.clear();
    }
    list
}
