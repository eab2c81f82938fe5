//! The policies' variables: the namespace's rules, and what they make of the pod. Each is worked out on first use.

use serde::Serialize;

use super::expressions::{
    FOR_EVER, HAS_DAEMON_SET_OWNER, NoOperator, covers, literal, toleration, toleration_literal, tolerations_of,
};
use super::limits::MOST_TOLERATIONS;
use super::syntax::{self, ENTRY, MOST_BYTES, MOST_ENTRIES, MOST_MEMBERS};
use crate::admission::tolerations::{memory_pressure, unready};
use crate::admission::{AnnotationKey, Settings, Subject};
use crate::daemon::{self, CONTROLLER_MANAGER_USER, STOCK_CONTROLLER_USER};
use crate::installation::{REQUESTER_ANNOTATION, WebhookSettings};
use crate::policy::Mode;
use crate::{Toleration, format_labels};

#[derive(Serialize)]
struct Variable {
    name: String,
    expression: String,
}

#[derive(Default, Serialize)]
pub(super) struct Variables(Vec<Variable>);

pub(super) fn for_mutating(all: &WebhookSettings) -> Variables {
    let mut variables = Variables::default();
    variables.add("isPod", "request.resource.resource == 'pods'");
    variables.add("annotations", "(variables.isPod ? dyn(namespaceObject) : object).metadata.?annotations.orValue({})");
    variables.read_selector(all);
    variables.read_tolerations(Subject::DefaultTolerations, all);
    variables.mutate(&all.settings);
    variables
}

pub(super) fn for_validating(all: &WebhookSettings) -> Variables {
    let mut variables = for_mutating(all);
    variables.read_tolerations(Subject::TolerationWhitelist, all);
    variables.add("isNewPod", "variables.isPod && oldObject == null");
    variables.judge_selector(all);
    variables.judge_tolerations(all);
    variables
}

/// The variable that holds a subject's rule. Those that lead up to it begin with this name.
pub(super) fn name_of(subject: Subject) -> &'static str {
    match subject {
        Subject::NodeSelector => "selector",
        Subject::DefaultTolerations => "defaults",
        Subject::TolerationWhitelist => "whitelist",
    }
}

/// The keys that are read for a subject, as a list. The first that is present wins.
pub(super) fn keys_of(subject: Subject, settings: &Settings) -> String {
    let read = AnnotationKey::ALL.iter().filter(|key| key.subject == subject && key.is_read(settings));
    literal(read.map(|key| key.name).collect::<Vec<_>>())
}

/// The cluster's setting, spelled as an annotation.
pub(super) fn cluster_default(subject: Subject, WebhookSettings { settings, config, .. }: &WebhookSettings) -> String {
    match subject {
        _ if !subject.is_enabled(settings) => String::new(),
        Subject::NodeSelector => format_labels(&config.node_selector.default),
        Subject::DefaultTolerations => literal(&config.tolerations.default),
        Subject::TolerationWhitelist => literal(&config.tolerations.whitelist),
    }
}

impl Variables {
    fn add(&mut self, name: impl Into<String>, expression: impl Into<String>) {
        self.0.push(Variable { name: name.into(), expression: expression.into() });
    }

    fn find_text(&mut self, subject: Subject, all: &WebhookSettings) {
        let (it, keys, default) = (name_of(subject), keys_of(subject, &all.settings), cluster_default(subject, all));
        self.add(format!("{it}Key"), format!("string(({keys}.filter(key, key in variables.annotations) + [''])[0])"));
        let annotated = format!("string(variables.annotations[variables.{it}Key])");
        self.add(format!("{it}Text"), format!("variables.{it}Key == '' ? {} : {annotated}", literal(default)));
    }

    /// `selector` is a list of pairs, in which the last of a repeated key has won.
    fn read_selector(&mut self, all: &WebhookSettings) {
        self.find_text(Subject::NodeSelector, all);
        self.add("selectorPieces", "variables.selectorText == '' ? [] : variables.selectorText.split(',')");
        self.add(
            "selectorIsRead",
            format!(
                "size(variables.selectorText) <= {MOST_BYTES} && size(variables.selectorPieces) <= {MOST_ENTRIES} && \
                 variables.selectorPieces.all(piece, piece.matches({}))",
                literal(syntax::pair())
            ),
        );
        self.add(
            "selectorPairs",
            "variables.selectorIsRead ? variables.selectorPieces.map(piece, piece.split('=').map(it, it.trim())) : []",
        );
        self.add(
            "selector",
            "variables.selectorPairs.transformList(i, pair, \
             !variables.selectorPairs.exists(j, later, j > i && later[0] == pair[0]), pair)",
        );
    }

    fn read_tolerations(&mut self, subject: Subject, all: &WebhookSettings) {
        self.find_text(subject, all);
        let (it, list, entry, member) =
            (name_of(subject), literal(syntax::list()), literal(ENTRY), literal(syntax::member()));
        self.add(
            format!("{it}Members"),
            format!("variables.{it}Text.findAll({entry}).map(entry, entry.substring(1, size(entry) - 1).split(','))"),
        );
        self.add(
            format!("{it}IsPlain"),
            format!(
                "size(variables.{it}Text) <= {MOST_BYTES} && variables.{it}Text.matches({list}) && \
                 size(variables.{it}Members) <= {MOST_ENTRIES} && variables.{it}Members.all(entry, \
                 size(entry) <= {MOST_MEMBERS} && entry.all(member, member.matches({member})) && \
                 entry.all(member, entry.exists_one(other, other.split('\"')[1] == member.split('\"')[1])))"
            ),
        );
        let seconds = format!("'tolerationSeconds' in fields ? int(fields['tolerationSeconds']) : {FOR_EVER}");
        self.add(
            it,
            format!(
                "!variables.{it}IsPlain ? [] : variables.{it}Members.map(entry, \
                 entry.filter(member, !member.trim().endsWith('null')).transformMapEntry(i, member, \
                 {{member.split('\"')[1]: member.split(':')[1].trim().replace('\"', '')}})).map(fields, {})",
                toleration(|name| format!("fields[?'{name}'].orValue('')"), &seconds)
            ),
        );
        self.add(
            format!("{it}IsRead"),
            format!(
                "variables.{it}IsPlain && variables.{it}.all(t, (t.operator == 'Exists' ? t.value == '' : t.key != '') && \
                 (t.seconds == {FOR_EVER} || t.effect == 'NoExecute'))"
            ),
        );
    }

    /// What a new pod gets: the `missing` pairs and the `added` tolerations. Of its `own`, it keeps the `kept` ones.
    fn mutate(&mut self, settings: &Settings) {
        self.add("nodeSelector", "object.spec.?nodeSelector.orValue({})");
        self.add("missing", "variables.selector.filter(pair, !(pair[0] in variables.nodeSelector))");
        self.add("own", tolerations_of("object"));
        self.add(
            "isBestEffort",
            "object.?status.?qosClass.orValue('') != '' ? object.status.qosClass == 'BestEffort' : \
             !(has(object.spec.resources) ? [object.spec] : object.spec.containers + object.spec.?initContainers.orValue([]))\
             .exists(part, ['requests', 'limits'].exists(kind, ['cpu', 'memory'].exists(name, \
             string(part.?resources[?kind][?name].orValue('0')).matches('^[+0.]*[1-9]'))))",
        );
        let is_spared = if settings.toleration_restriction { "variables.isBestEffort" } else { "true" };
        self.add(
            "extras",
            format!("variables.defaults + ({is_spared} ? [] : [{}])", toleration_literal(&memory_pressure())),
        );
        self.add(
            "merges",
            format!(
                "variables.defaultsIsRead && size(variables.extras) > 0 && size(variables.own) <= {MOST_TOLERATIONS}"
            ),
        );
        self.add("candidates", "variables.own + variables.extras");
        // Of two equal entries the first stays, and of two that differ and cover each other, the last.
        self.add(
            "kept",
            format!(
                "variables.candidates.transformList(i, t, !variables.candidates.exists(j, other, \
                 {} && (other == t ? j < i : j > i || !({}))))",
                covers("other", "t", NoOperator::Distinct),
                covers("t", "other", NoOperator::Distinct),
            ),
        );
        self.add(
            "added",
            "variables.extras.transformList(i, t, variables.merges && variables.kept[size(variables.own) + i], t)",
        );
    }

    /// An update is judged by what it adds. With `warn` nothing was mutated, so a new pod is judged as if it had been.
    fn judge_selector(&mut self, all: &WebhookSettings) {
        let unmutated =
            if all.enforcement == Mode::Warn { " + (variables.isNewPod ? variables.missing : [])" } else { "" };
        self.add(
            "selected",
            format!(
                "!variables.isPod ? [] : variables.nodeSelector.map(key, [string(key), string(variables.nodeSelector[key])])\
                 .filter(pair, variables.isNewPod || oldObject.spec.?nodeSelector[?pair[0]] != optional.of(pair[1])){unmutated}"
            ),
        );
        self.add(
            "conflicts",
            "variables.selector.filter(pair, variables.selected.exists(own, own[0] == pair[0] && own[1] != pair[1]))",
        );
        let mut whitelists = all.config.node_selector.whitelists.clone();
        whitelists.retain(|_, pairs| all.settings.node_selector && !pairs.is_empty());
        self.add("allowedPairs", format!("dyn({})[?request.namespace].orValue({{}})", literal(whitelists)));
        self.add(
            "unlistedPairs",
            "variables.selected.filter(pair, size(variables.allowedPairs) > 0 && \
             variables.allowedPairs[?pair[0]] != optional.of(pair[1]))",
        );
    }

    fn judge_tolerations(&mut self, all: &WebhookSettings) {
        self.add("before", tolerations_of("oldObject"));
        let new = if all.enforcement == Mode::Warn {
            "variables.own.transformList(i, t, !variables.merges || variables.kept[i], t) + variables.added"
        } else {
            "variables.own"
        };
        // ExtendedResourceToleration adds its entries on any update, even beside a wider one.
        self.add(
            "judged",
            format!(
                "!variables.isPod ? [] : variables.isNewPod ? {new} : variables.own.filter(t, !variables.before.exists(old, \
                 old.key == t.key && old.operator == t.operator && old.value == t.value && old.effect == t.effect && \
                 t.seconds <= old.seconds || \
                 old.key in [t.key, dyn('')] && old.operator == 'Exists' && old.effect in ['', 'NoSchedule'] && \
                 t.key.contains('/') && t.operator == 'Exists' && t.effect == 'NoSchedule'))"
            ),
        );
        let is_allowed = if all.settings.strict {
            format!("variables.whitelist.exists(listed, {})", covers("listed", "t", NoOperator::Distinct))
        } else {
            self.find_requester(all);
            let is_listed = covers("listed", "t", NoOperator::Equal);
            format!("{} || variables.whitelist.exists(listed, {is_listed})", is_implied(&all.settings))
        };
        self.add(
            "unlisted",
            format!("size(variables.whitelist) == 0 ? [] : variables.judged.filter(t, !({is_allowed}))"),
        );
    }

    fn find_requester(&mut self, all: &WebhookSettings) {
        let named = format!("object.metadata.?annotations[?{}]", literal(REQUESTER_ANNOTATION));
        self.add(
            "requester",
            format!(
                "variables.isNewPod && request.?dryRun.orValue(false) \
                 ? string({named}.orValue(request.userInfo.username)) : request.userInfo.username"
            ),
        );
        let controllers = all.daemon_set_controllers.iter().map(String::as_str).chain([STOCK_CONTROLLER_USER]);
        self.add(
            "isFromDaemonSetController",
            format!(
                "variables.requester in {} || variables.requester == {} && {HAS_DAEMON_SET_OWNER}",
                literal(controllers.collect::<Vec<_>>()),
                literal(CONTROLLER_MANAGER_USER),
            ),
        );
    }
}

/// Whether Kubernetes itself gives the pod the toleration `t`.
fn is_implied(settings: &Settings) -> String {
    let is_among = |list: Vec<Toleration>| {
        let names: Vec<_> = list.iter().map(|it| format!("{}:{}", it.key, it.effect)).collect();
        format!("t.key + ':' + t.effect in {}", literal(names))
    };
    format!(
        "{} && t.seconds <= {} || {} && !variables.isBestEffort || \
         variables.isFromDaemonSetController && (object.spec.?hostNetwork.orValue(false) ? {} : {})",
        is_among(unready().into()),
        settings.implied_seconds,
        is_among(vec![memory_pressure()]),
        is_among(daemon::tolerations(true).collect()),
        is_among(daemon::tolerations(false).collect()),
    )
}
