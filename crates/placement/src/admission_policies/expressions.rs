//! Pieces of CEL. It has no functions of our own, so these write one out wherever it is used.
//!
//! A toleration is a map that always has `key`, `operator`, `value`, `effect` and `seconds`.

use serde::Serialize;
use serde_json::json;

use crate::Toleration;

/// The `seconds` of a toleration that has no time limit.
pub(super) const FOR_EVER: i64 = i64::MAX;

/// Whether a request may need a verdict. No update to a finished pod does, or it could not lose a finalizer.
pub(super) const PLACEMENT_CHANGES: &str = "request.resource.resource == 'namespaces' || oldObject == null || \
    !has(oldObject.metadata.deletionTimestamp) && \
    !(has(oldObject.spec.nodeName) && oldObject.?status.?phase.orValue('') in ['Succeeded', 'Failed']) && \
    (object.spec.?tolerations != oldObject.spec.?tolerations || object.spec.?nodeSelector != oldObject.spec.?nodeSelector)";

pub(super) const HAS_DAEMON_SET_OWNER: &str = "object.metadata.?ownerReferences.orValue([]).exists(owner, \
    owner.?controller.orValue(false) && owner.kind == 'DaemonSet' && owner.apiVersion.matches('^(apps|extensions)/'))";

/// Strings, and lists and maps of them. Their JSON is valid CEL, and so stays text.
pub(super) fn literal(value: impl Serialize) -> String {
    json!(value).to_string()
}

/// A toleration, of which `text` gives each string field.
pub(super) fn toleration(text: impl Fn(&str) -> String, seconds: &str) -> String {
    let fields = ["key", "operator", "value", "effect"].map(|name| format!("'{name}': dyn({})", text(name)));
    format!("{{{}, 'seconds': dyn({seconds})}}", fields.join(", "))
}

pub(super) fn toleration_literal(constant: &Toleration) -> String {
    let seconds = constant.toleration_seconds.unwrap_or(FOR_EVER).to_string();
    toleration(|name| literal(json!(constant)[name].as_str().unwrap_or_default()), &seconds)
}

/// The tolerations of `object` or `oldObject`.
pub(super) fn tolerations_of(pod: &str) -> String {
    let each =
        toleration(|name| format!("t.?{name}.orValue('')"), &format!("t.?tolerationSeconds.orValue({FOR_EVER})"));
    format!("{pod}.spec.?tolerations.orValue([]).map(t, {each})")
}

/// How a toleration without an operator is taken.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum NoOperator {
    /// As Kubernetes does: only `Exists` or its own copy covers it.
    Distinct,
    Equal,
}

/// [`Toleration::covers`].
pub(super) fn covers(wide: &str, narrow: &str, no_operator: NoOperator) -> String {
    let equal = if no_operator == NoOperator::Equal { "['', 'Equal']" } else { "['Equal']" };
    format!(
        "({wide}.key == {narrow}.key || {wide}.key == '' && {wide}.operator == 'Exists') && \
         (({wide}.effect == '' || {wide}.effect == {narrow}.effect) && \
         ({wide}.effect != 'NoExecute' || {narrow}.seconds <= {wide}.seconds) && \
         ({wide}.operator == 'Exists' || \
         {wide}.operator in ['', 'Equal'] && {narrow}.operator in {equal} && {wide}.value == {narrow}.value) || \
         {wide} == {narrow})"
    )
}

/// The tolerations in `list`, as they display elsewhere.
pub(super) fn describe_tolerations(list: &str) -> String {
    format!(
        "{list}.map(t, string((t.key == '' ? '*' : t.key) + (t.operator == 'Exists' ? '' : '=' + t.value) + \
         (t.effect == '' ? '' : ':' + t.effect))).join(', ')"
    )
}

pub(super) fn describe_pairs(list: &str) -> String {
    format!("{list}.map(pair, string(pair[0] + '=' + pair[1])).join(', ')")
}

/// The JSON patch. It adds and removes single entries, so fields that this version does not know survive.
pub(super) fn patch() -> String {
    let fields = "'key': t.key, 'operator': t.operator, 'value': t.value, 'effect': t.effect";
    let from_the_end = "size(variables.own) - 1 - i";
    [
        "(size(variables.missing) > 0 && !has(object.spec.nodeSelector) \
         ? [JSONPatch{op: 'add', path: '/spec/nodeSelector', value: {}}] : [])",
        "variables.missing.map(pair, \
         JSONPatch{op: 'add', path: '/spec/nodeSelector/' + jsonpatch.escapeKey(pair[0]), value: pair[1]})",
        "(size(variables.added) > 0 && size(variables.own) == 0 \
         ? [JSONPatch{op: 'add', path: '/spec/tolerations', value: []}] : [])",
        &format!(
            "variables.own.transformList(i, t, variables.merges && !variables.kept[{from_the_end}], \
             JSONPatch{{op: 'remove', path: '/spec/tolerations/' + string({from_the_end})}})"
        ),
        &format!(
            "variables.added.map(t, JSONPatch{{op: 'add', path: '/spec/tolerations/-', \
             value: t.seconds == {FOR_EVER} ? {{{fields}}} : {{{fields}, 'tolerationSeconds': t.seconds}}}})"
        ),
    ]
    .join(" + ")
}
