//! Seeded configurations, namespaces and pods. The vocabulary is small, so that rules often collide.

use berth_testbed::*;
use fastrand::Rng;

use crate::common::*;

const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
const MEMORY_PRESSURE: &str = "node.kubernetes.io/memory-pressure";
const GPU: &str = "example.com/gpu";

pub(crate) struct Generator {
    pub(crate) rng: Rng,
    /// Whether the API server has `spec.resources`.
    pub(crate) pod_level_resources: bool,
}

pub(crate) fn boxed() -> Value {
    runtime_class("boxed", &json!({"nodeSelector": {"disk": "red"}, "tolerations": [exists("fence")]}))
}

impl Generator {
    pub(crate) fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn up_to<T>(&mut self, most: usize, make: impl Fn(&mut Self) -> T) -> Vec<T> {
        (0..self.rng.usize(..=most)).map(|_| make(self)).collect()
    }

    pub(crate) fn pair(&mut self) -> (&'static str, &'static str) {
        (self.pick(&["pool", "disk", "example.com/zone"]), self.pick(&["red", "red", "red", "blue", ""]))
    }

    fn selector(&mut self, most: usize) -> String {
        let pad = self.pick(&["", "", " "]);
        self.up_to(most, Self::pair)
            .iter()
            .map(|(key, value)| format!("{pad}{key}={pad}{value}"))
            .collect::<Vec<_>>()
            .join(",")
    }

    pub(crate) fn toleration(&mut self) -> Value {
        let key = self.pick(&["fence", "fence", "fence", "spot", "spot", "", NOT_READY, MEMORY_PRESSURE, GPU]);
        let operator = if key.is_empty() { "Exists" } else { self.pick(&["Exists", "Equal", ""]) };
        let value = if operator == "Exists" { "" } else { self.pick(&["on", "on", "off", ""]) };
        let effect = self.pick(&["", "NoSchedule", "NoSchedule", "NoExecute", "NoExecute", "PreferNoSchedule"]);
        let seconds = (effect == "NoExecute" && self.chance(60)).then(|| self.pick(&[-1, 0, 60, 300, 900]));
        json!({"key": key, "operator": operator, "value": value, "effect": effect, "tolerationSeconds": seconds})
    }

    /// Usually with the entries that Kubernetes' own tolerations need, or hardly a pod would pass.
    fn whitelist(&mut self) -> Value {
        let mut list = self.up_to(6, Self::toleration);
        for (key, percent) in [(NOT_READY, 95), (UNREACHABLE, 95), (MEMORY_PRESSURE, 75), ("fence", 50), ("spot", 50)] {
            list.extend(self.chance(percent).then(|| exists(key)));
        }
        list.into()
    }

    fn annotation(&mut self, list: &Value) -> String {
        let text = list.to_string();
        match self.rng.u8(..100) {
            0..12 => self.pick(&["", "[]", "null", " [ ] "]).to_owned(),
            12..18 => text.replace("\"key\"", "\"note\":1,\"KEY\"").replace("\"effect\"", "\"Effect\""),
            18..21 => text.replace("\"operator\"", "\"key\":null,\"value\":\"\",\"operator\""),
            21..24 => {
                self.pick(&[" ", "{}", r#"[{"key":1}]"#, "[[]]", r#"[{"tolerationSeconds":1.0}]"#, "[],"]).to_owned()
            }
            24..26 => {
                self.pick(&["[null]", r#"[{"key":"spot","operator":"exists"}]"#, r#"[{"key":"a b"}]"#]).to_owned()
            }
            _ => text,
        }
    }

    pub(crate) fn namespace(&mut self, name: &str) -> Value {
        let mut namespace = namespace(name);
        if self.chance(3) {
            let malformed =
                self.pick(&[" ", "pool", "pool=red,", "pool==red", "pool!=red", "pool in (red)", "=red", "pool=-"]);
            namespace = namespace.annotation(SELECTOR, malformed);
        } else if self.chance(60) {
            namespace = namespace.annotation(SELECTOR, &self.selector(3));
        }
        if self.chance(50) {
            let list = self.up_to(3, Self::toleration).into();
            namespace = namespace.annotation(DEFAULTS, &self.annotation(&list));
        }
        if self.chance(55) {
            let list = self.whitelist();
            namespace = namespace.annotation(WHITELIST, &self.annotation(&list));
        }
        namespace
    }

    /// Over any three consecutive values of `round`, each cluster-wide setting is both used and left out.
    pub(crate) fn configuration(&mut self, round: usize, namespaces: &[Value]) -> String {
        let mut selectors = json!({});
        for namespace in namespaces {
            if self.chance(25) {
                selectors[namespace.name()] = self.selector(6).into();
            }
        }
        let (mut default, mut whitelist) = (json!([]), json!([]));
        let left_out = round % 3;
        if left_out != 0 {
            let (key, value) = self.pair();
            selectors["clusterDefaultNodeSelector"] = format!("{key}={value}").into();
        }
        if left_out != 1 {
            default = [self.toleration()].into_iter().chain(self.up_to(1, Self::toleration)).collect();
        }
        if left_out != 2 {
            whitelist = self.whitelist();
        }
        configuration(&selectors, &default, &whitelist)
    }

    fn resources(&mut self) -> Value {
        let (kind, name) = (self.pick(&["requests", "limits"]), self.pick(&["cpu", "memory", "ephemeral-storage"]));
        match self.rng.u8(..10) {
            0..4 => json!({}),
            4 => json!({"limits": {GPU: "1"}}),
            _ => json!({kind: {name: self.pick(&["0", "1", "100m"])}}),
        }
    }

    /// One of the tolerations that a DaemonSet controller, or the API server, gives a pod.
    pub(crate) fn implied_toleration(&mut self) -> Value {
        let (taint, effect) = self.pick(&[
            ("not-ready", "NoExecute"),
            ("unreachable", "NoExecute"),
            ("unschedulable", "NoSchedule"),
            ("memory-pressure", "NoSchedule"),
            ("network-unavailable", "NoSchedule"),
            ("disk-pressure", ""),
        ]);
        let seconds = (effect == "NoExecute" && self.chance(50)).then(|| self.pick(&[300, 301]));
        exists(&format!("node.kubernetes.io/{taint}")).merge(json!({"effect": effect, "tolerationSeconds": seconds}))
    }

    pub(crate) fn pod(&mut self, namespace: &str) -> Value {
        let container =
            |name: &str, resources| json!({"name": name, "image": "example.invalid/a", "resources": resources});
        let selector: serde_json::Map<_, _> =
            self.up_to(2, Self::pair).into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        let mut spec = json!({"nodeSelector": selector, "containers": [container("main", self.resources())]});
        if self.chance(70) {
            spec["tolerations"] = self.up_to(4, Self::toleration).into();
        }
        if self.chance(15) {
            spec["initContainers"] = json!([container("init", self.resources())]);
        }
        if self.chance(8) {
            spec["runtimeClassName"] = "boxed".into();
        }
        if self.chance(5) {
            spec["nodeName"] = "elm".into();
        }
        if self.chance(6) && self.pod_level_resources {
            spec["resources"] = if self.chance(40) { json!({}) } else { json!({"limits": {"memory": "1Gi"}}) };
        }
        let status = self.chance(3).then(|| json!({"qosClass": self.pick(&["BestEffort", "Burstable"])}));
        pod(namespace, "trial").pod_spec(spec).merge(json!({"status": status}))
    }
}
