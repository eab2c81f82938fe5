//! The texts here are what released versions publish. They must open for ever: add to them, and change none.

use serde::Deserialize;
use serde_json::{Value, json};

use super::*;
use crate::admission::{ClusterConfig, KeyFamily, SelectorConfig, Settings, TolerationConfig};
use crate::policy::Mode;
use crate::{Effect, Labels, Toleration};

const SETTINGS_1: &str = r#"{"version":1,"enforcement":"Warn","plugins":["PodNodeSelector"],"strictCompat":true,
    "extraAnnotations":["openshift"],"impliedTolerationSeconds":60,"defaultNodeSelector":{"pool":"red"},
    "nodeSelectorWhitelists":{"shop":{"zone":"a"}},
    "defaultTolerations":[{"key":"fence","operator":"Exists","effect":"NoSchedule"}],
    "tolerationWhitelist":[{"key":"vault","operator":"Exists"}],"daemonSetControllers":["berth"],"companion":true,
    "coverage":{"state":"Registered","namespaceSelector":{"matchLabels":{"tier":"tenant"},
    "matchExpressions":[{"key":"kubernetes.io/metadata.name","operator":"NotIn","values":["kube-system"]}]},
    "objectSelector":{},"failsClosed":false,"companion":true,"service":{"namespace":"berth","name":"hook"}}}"#;
const CONTROLLER_1: &str = r#"{"version":1,"state":"StandingBy","namespace":"berth","user":"u","holdsPods":true}"#;

fn labels(key: &str, value: &str) -> Labels {
    [(key, value)].into()
}

fn coverage(webhooks: &Value) -> Coverage {
    Coverage::of(&WebhookConfiguration::deserialize(json!({"webhooks": webhooks})).unwrap().webhooks)
}

fn registered() -> Coverage {
    let exempt = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system"]});
    coverage(&json!([
        {"name": "inject.example", "rules": [{"resources": ["*"]}]},
        {"name": "mutate-daemonsets.berth.dev", "rules": [{"resources": ["daemonsets"]}]},
        {
            "name": "mutate-pods.berth.dev", "rules": [{"resources": ["pods"]}], "failurePolicy": "Ignore",
            "clientConfig": {"service": {"namespace": "berth", "name": "hook", "port": 443}},
            "namespaceSelector": {"matchLabels": {"tier": "tenant"}, "matchExpressions": [exempt]},
        },
    ]))
}

fn settings() -> WebhookSettings {
    WebhookSettings {
        enforcement: Mode::Warn,
        settings: Settings {
            node_selector: true,
            toleration_restriction: false,
            strict: true,
            extra_annotations: vec![KeyFamily::OpenShift],
            implied_seconds: 60,
        },
        config: ClusterConfig {
            node_selector: SelectorConfig {
                default: labels("pool", "red"),
                whitelists: [("shop".to_owned(), labels("zone", "a"))].into(),
            },
            tolerations: TolerationConfig {
                default: vec![Toleration::exists("fence", Effect::NoSchedule)],
                whitelist: vec![Toleration::exists("vault", Effect::Any)],
            },
        },
        daemon_set_controllers: vec!["berth".into()],
        companion: true,
        coverage: registered(),
    }
}

#[track_caller]
fn assert_pinned<T: Published + PartialEq + std::fmt::Debug>(record: &T, text: &str) {
    assert_eq!(T::decode(text).unwrap(), *record);
    let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    assert_eq!(parse(&record.encode()), parse(text));
}

#[test]
fn format_1_is_written_and_read() {
    assert_pinned(&settings(), SETTINGS_1);
    let (state, namespace, user) = (ControllerState::StandingBy, "berth".into(), Some("u".into()));
    assert_pinned(&ControllerRecord { state, namespace, user, holds_pods: true }, CONTROLLER_1);
    for (state, name) in [(ControllerState::Active, "Active"), (ControllerState::Stopped, "Stopped")] {
        assert_eq!(json!(state), name);
    }
    assert_eq!(
        json!([Coverage::Unknown, Coverage::Unregistered]),
        json!([{"state": "Unknown"}, {"state": "Unregistered"}])
    );

    let policies = r#"{"shop":{"namespaces":["shop"],"nodes":{"matchLabels":{"pool":"red"}}}}"#;
    let reply = format!(
        r#"denied the request: berth-namespace-rules: {{"version":1,"webhook":{SETTINGS_1},"policies":{policies}}}"#
    );
    let rules = NamespaceRules::from_reply(&reply).unwrap().unwrap();
    assert_eq!(rules.webhook, settings());
    assert_eq!(rules.policies["shop"].nodes.as_ref().unwrap().match_labels, labels("pool", "red"));
    assert_eq!(NamespaceRules::from_reply(&rules.to_reply()).unwrap().unwrap(), rules);
}

#[test]
fn a_new_field_is_passed_over_and_a_new_version_is_refused() {
    let extended = SETTINGS_1.replacen('{', r#"{"later":[1],"#, 1);
    assert_eq!(WebhookSettings::decode(&extended).unwrap(), settings());
    for (text, cause) in [(r#"{"version":2}"#, "in format 2"), (r#"{"version":1}"#, "missing field"), ("", "malformed")]
    {
        assert!(WebhookSettings::decode(text).unwrap_err().to_string().contains(cause), "{text}");
    }
}

#[test]
fn only_berths_own_pod_hook_covers_a_namespace() {
    let tenant = labels("tier", "tenant");
    let others = coverage(&json!([{"name": "inject.example", "rules": [{"resources": ["pods"]}]}]));
    assert_eq!([Coverage::Unknown.covers(&tenant), others.covers(&tenant)], [None, Some(false)]);
    assert_eq!([registered().covers(&tenant), registered().covers(&Labels::new())], [Some(true), Some(false)]);

    let hooks = registered().hooks().cloned().unwrap();
    assert_eq!([hooks.exempts("kube-system"), hooks.exempts("shop")], [true, false]);
    assert_eq!(hooks.editable_namespace_labels().collect::<Vec<_>>(), ["tier"]);
}
