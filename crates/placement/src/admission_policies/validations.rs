//! What the validating policy refuses, and in which words. The API server reports the first.
//!
//! Unlike the webhook, it does not insist that a pod has its namespace's selector. `kubectl apply` stores this policy
//! even where the server has no mutating policies, and every pod would then be refused.

use serde_json::{Value, json};

use super::expressions::{HAS_DAEMON_SET_OWNER, describe_pairs, describe_tolerations, literal};
use super::limits::{Limit, MOST_TOLERATIONS};
use super::syntax::MOST_ENTRIES;
use super::variables::{keys_of, name_of};
use crate::admission::{Settings, Subject};
use crate::installation::WebhookSettings;
use crate::policy::Mode;

pub(super) fn all(WebhookSettings { settings, enforcement, .. }: &WebhookSettings) -> Vec<Value> {
    let [selector, defaults, whitelist] = Subject::ALL.map(source);
    let is_new_and_lenient = if settings.strict { "false" } else { "variables.isNewPod" };
    // Every daemon pod has this one, and few others do.
    let unschedulable = literal("node.kubernetes.io/unschedulable");
    let mut refusals = vec![
        unreadable_annotation(Subject::NodeSelector, "variables.isNewPod || size(variables.selected) > 0", settings),
        unreadable_annotation(Subject::DefaultTolerations, "variables.isNewPod", settings),
        (
            "size(variables.conflicts) > 0".into(),
            format!(
                "'pod node label selector conflicts with its namespace node label selector: the pod asks for ' + \
                 variables.conflicts[0][0] + '=' + variables.nodeSelector[variables.conflicts[0][0]] + ', but ' + \
                 {selector} + ' requires ' + {} + '; remove that key from spec.nodeSelector, or use another namespace'",
                describe_pairs("variables.conflicts")
            ),
        ),
        (
            "size(variables.unlistedPairs) > 0".into(),
            format!(
                "'pod node label selector labels conflict with its namespace whitelist: ' + {} + \
                 ' is not in the entry for this namespace in podNodeSelectorPluginConfig'",
                describe_pairs("variables.unlistedPairs")
            ),
        ),
        (
            format!(
                "variables.isPod && size(variables.own) > {MOST_TOLERATIONS} && \
                 (size(variables.whitelist) > 0 || variables.isNewPod && size(variables.defaults) > 0)"
            ),
            limit_message(&Limit::Tolerations),
        ),
        unreadable_annotation(
            Subject::TolerationWhitelist,
            &format!("{is_new_and_lenient} || size(variables.judged) > 0"),
            settings,
        ),
        (
            "size(variables.unlisted) > 0".into(),
            format!(
                "'pod tolerations (possibly merged with namespace default tolerations) conflict with its ' + \
                 (variables.whitelistKey == '' ? 'cluster' : 'namespace') + ' whitelist: ' + {whitelist} + \
                 ' does not allow tolerating ' + {} + '; remove or narrow each such toleration, or have it allowed there' + \
                 ({is_new_and_lenient} && {HAS_DAEMON_SET_OWNER} && variables.unlisted.exists(t, t.key == {unschedulable}) ? \
                 '. If ' + request.userInfo.username + ' is a DaemonSet controller, name it in ' + \
                 'berth manifests admission-policies --daemonset-controller-user' : '')",
                describe_tolerations("variables.unlisted")
            ),
        ),
    ];
    refusals.extend((!settings.strict).then(named_node));
    if *enforcement == Mode::Warn {
        for (_, message) in &mut refusals {
            *message = format!("'would be refused: ' + {message}");
        }
        let added = "variables.added.filter(t, t in variables.defaults)";
        refusals.extend([
            (
                "variables.isNewPod && size(variables.missing) > 0".into(),
                format!("{selector} + ' would add node selector ' + {}", describe_pairs("variables.missing")),
            ),
            (
                format!("variables.isNewPod && size({added}) > 0"),
                format!("{defaults} + ' would add toleration ' + {}", describe_tolerations(added)),
            ),
        ]);
    }
    refusals.into_iter().map(validation).collect()
}

/// When to refuse, and the message.
type Refusal = (String, String);

fn validation((condition, message): Refusal) -> Value {
    json!({"expression": format!("!({condition})"), "messageExpression": message, "reason": "Forbidden"})
}

fn limit_message(limit: &Limit) -> String {
    literal(format!("{limit}; {}", limit.fix()))
}

fn source(subject: Subject) -> String {
    let key = format!("variables.{}Key", name_of(subject));
    format!("({key} == '' ? 'the cluster default' : 'namespace annotation ' + {key})")
}

/// An annotation outside the syntax refuses the write that sets it, and every pod for which `is_needed` holds.
fn unreadable_annotation(subject: Subject, is_needed: &str, settings: &Settings) -> Refusal {
    let is_written = format!(
        "oldObject == null || {}.exists(key, object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key])",
        keys_of(subject, settings)
    );
    let form = match subject {
        Subject::NodeSelector => "key=value,key=value",
        _ => r#"[{"key":"spot","operator":"Exists","effect":"NoSchedule"}], with no other, repeated or escaped field"#,
    };
    let advice = format!(
        " is malformed, or is more than an admission policy can read: write up to {MOST_ENTRIES} entries as {form}; \
         berth audit -f FILE says what is wrong with a Namespace in a file"
    );
    (
        format!("!variables.{}IsRead && (variables.isPod ? {is_needed} : {is_written})", name_of(subject)),
        format!("{} + {}", source(subject), literal(advice)),
    )
}

/// A policy cannot look a node up. A mirror pod passes, since its kubelet runs it already.
fn named_node() -> Refusal {
    let condition = "variables.isNewPod && has(object.spec.nodeName) && \
        (size(variables.selector) > 0 || size(variables.whitelist) > 0) && \
        !(object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue() && \
        request.userInfo.username == 'system:node:' + object.spec.nodeName)";
    (condition.into(), limit_message(&Limit::NodeName))
}
