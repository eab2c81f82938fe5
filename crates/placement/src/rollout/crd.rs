//! The RolloutPolicy CRD.

use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use super::policy::{MOST_STAGES, REMAINING};
use super::status::State;
use crate::LabelSelector;
use crate::crd::{DNS_LABEL_PATTERN, Definition, rule};

/// The RolloutPolicy CRD.
pub fn definition() -> Value {
    Definition {
        kind: "RolloutPolicy",
        plural: "rolloutpolicies",
        description: "A RolloutPolicy has a DaemonSet's new template reach its nodes in stages, and stops it in \
                      the stage where it fails. It needs Berth's controller in takeover mode.",
        columns: &[
            ["DaemonSets", "integer", ".status.matchedDaemonSets"],
            ["In-Progress", "integer", ".status.inProgress"],
            ["Waiting", "integer", ".status.waiting"],
            ["Failed", "integer", ".status.failed"],
            ["Overridden", "integer", ".status.overridden"],
        ],
        spec: spec(),
        status: status(),
    }
    .into_crd()
}

fn spec() -> Value {
    json!({
        "description": "The DaemonSets that the policy applies to, and their stages. If several policies select a \
            DaemonSet, the first by name applies.",
        "type": "object",
        "x-kubernetes-validations": [rule(
            "has(self.namespaceSelector) || (has(self.namespaces) && size(self.namespaces) > 0)",
            "set namespaces or namespaceSelector; the selector {} matches every namespace",
        )],
        "properties": {
            "namespaces": {
                "description": "The DaemonSets' namespaces, by name. They need not exist yet.",
                "type": "array",
                "maxItems": 1024,
                "items": {"type": "string", "maxLength": 63, "pattern": DNS_LABEL_PATTERN},
            },
            "namespaceSelector": selector("Further namespaces, by label. The empty selector matches all of them."),
            "names": {
                "description": "The DaemonSets, by name. With neither names nor selector, the policy applies to \
                    every DaemonSet in its namespaces.",
                "type": "array",
                "maxItems": 1024,
                "items": {"type": "string", "maxLength": 253, "pattern": "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"},
            },
            "selector": selector("Further DaemonSets, by their own labels."),
            "stages": stages(),
            "failure": failure(),
            "downNodes": choice(
                ["Wait", "Skip"],
                "Wait lets a node that is down hold the rollout up. Skip passes over a node that was down before \
                 its turn, and updates it when it returns.",
            ),
            "stageFirstRollout": {
                "description": "Whether a new DaemonSet is staged too. Nodes then have no pod until their stage.",
                "type": "boolean",
                "default": false,
            },
        },
    })
}

fn stages() -> Value {
    let takes_all = "!has(stage.nodes) && !has(stage.count)";
    json!({
        "description": "The stages, in order. The nodes that remain are the last stage.",
        "type": "array",
        "maxItems": MOST_STAGES,
        "x-kubernetes-validations": [
            rule("self.all(stage, self.exists_one(other, other.name == stage.name))", "stage names must be unique"),
            rule(
                &format!("self.all(stage, !({takes_all}) || stage.name == self[size(self) - 1].name)"),
                "only the last stage may have neither nodes nor count",
            ),
            rule(
                &format!("self.all(stage, stage.name != '{REMAINING}' || ({takes_all}))"),
                &format!("the name {REMAINING} is for the stage with no nodes or count"),
            ),
        ],
        "items": {
            "type": "object",
            "required": ["name"],
            "properties": {
                "name": {"description": "The stage's name.", "type": "string", "maxLength": 63, "pattern": DNS_LABEL_PATTERN},
                "nodes": selector("The nodes to choose from, by label. Without it, any eligible node will do."),
                "count": {
                    "description": "How many to take of the eligible nodes that match and that no earlier stage \
                        took, as a number or a percentage. They are spread over zones. Without it, all are taken.",
                    "x-kubernetes-int-or-string": true,
                    "anyOf": [{"type": "integer"}, {"type": "string"}],
                    "minimum": 1,
                    "maximum": 1_000_000,
                    "pattern": "^([1-9][0-9]?|100)%$",
                },
                "soak": duration("How long the stage's pods must have been available before it ends.", "0s"),
                "approval": choice(
                    ["Automatic", "Manual"],
                    "With Manual, the stage does not begin until `berth rollout promote`.",
                ),
            },
        },
    })
}

fn failure() -> Value {
    let mut deadline = duration("How long a new pod may be unavailable.", "10m");
    deadline["x-kubernetes-validations"] = json!([rule("duration(self) > duration('0s')", "must be longer than 0s")]);
    json!({
        "description": "When a rollout fails, and what follows.",
        "type": "object",
        "default": {},
        "properties": {
            "deadline": deadline,
            "restarts": {
                "description": "How often a container of a new pod may restart.",
                "type": "integer",
                "format": "int32",
                "minimum": 0,
                "maximum": 1_000_000,
                "default": 2,
            },
            "action": choice(
                ["Halt", "Revert"],
                "Halt leaves the new pods and makes no more. Revert also puts the stable revision back. The \
                 template is never edited.",
            ),
        },
    })
}

fn status() -> Value {
    let number = |description| json!({"description": description, "type": "integer", "format": "int64"});
    let text = |description| json!({"description": description, "type": "string"});
    json!({
        "description": "How the selected DaemonSets stand. Berth's controller keeps it up to date in takeover mode.",
        "type": "object",
        "properties": {
            "observedGeneration": number("The metadata.generation that this status describes."),
            "matchedDaemonSets": number("How many DaemonSets the policy selects."),
            "inProgress": number("How many of its rollouts are replacing pods or soaking."),
            "waiting": number("How many of its rollouts wait for a person."),
            "failed": number("How many of its rollouts have failed."),
            "overridden": number("How many of the DaemonSets follow a policy that comes earlier by name."),
            "error": text("Why the controller cannot read the policy. No stage begins until it can."),
            "daemonSets": {
                "description": "The first 50 of the DaemonSets, with those that need a person first.",
                "type": "array",
                "items": {
                    "type": "object",
                    "required": ["namespace", "name", "state"],
                    "properties": {
                        "namespace": text("Its namespace."),
                        "name": text("Its name."),
                        "state": {"description": "How its rollout stands.", "type": "string", "enum": State::ALL},
                        "stage": text("The stage that is under way, has failed or awaits approval."),
                        "overriddenBy": text("The policy that applies in place of this one."),
                    },
                },
            },
        },
    })
}

fn selector(description: &str) -> Value {
    let mut schema = LabelSelector::json_schema(&mut SchemaGenerator::default()).to_value();
    schema["description"] = description.into();
    schema
}

/// The first value is the default.
fn choice(values: [&str; 2], description: &str) -> Value {
    json!({"description": description, "type": "string", "enum": values, "default": values[0]})
}

fn duration(description: &str, default: &str) -> Value {
    json!({
        "description": format!("{description} It is written as 30s, 10m or 1h30m."),
        "type": "string",
        "minLength": 2,
        "maxLength": 20,
        "pattern": "^([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,6}s)?$",
        "default": default,
    })
}
