//! A control plane that many stories share. Each has a namespace and nodes of its own.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use berth_testbed::*;

use crate::common::{berth, image, rolling, started};
use crate::state::{Amount, Enforcer, Health, Node, NodeId, Policy, Quality, State, Strategy};
use crate::story::{Action, Story};
use crate::timeline::Pod;

/// The label that ties a story's nodes to its DaemonSet.
const STORY: &str = "story";
const ENFORCER: &str = "enforcer";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Controller {
    Stock,
    Berth,
}

/// The state of each story in progress, by namespace. The kubelets and the webhooks act on it.
#[derive(Clone, Default)]
struct States(Arc<Mutex<HashMap<String, State>>>);

pub(crate) struct ControlPlane {
    states: States,
    kubelet: Kubelet,
    webhooks: Vec<Webhook>,
    controllers: Vec<Process>,
    pub(crate) cluster: Cluster,
}

pub(crate) fn namespace_of(story: &Story) -> String {
    format!("story-{}", story.seed)
}

impl ControlPlane {
    /// Neither controller has a rate limit, as the stories would share it, and it would hide a hot loop.
    pub(crate) async fn start(controller: Controller) -> Self {
        let cluster =
            Cluster::builder().plugins(["PodNodeSelector", "PodTolerationRestriction"]).scheduler().start().await;
        let (api, states) = (cluster.api(), States::default());
        let stock = (controller == Controller::Stock).then_some("daemonset");
        let manager =
            cluster.controller_manager(["resourcequota", "taint-eviction-controller"].into_iter().chain(stock));
        let mut controllers = vec![manager.args(["--kube-api-qps=5000", "--kube-api-burst=5000"]).spawn()];

        let mut webhooks = Vec::new();
        for (enforcer, failure_policy) in [(Enforcer::FailOpenWebhook, "Ignore"), (Enforcer::FailClosedWebhook, "Fail")]
        {
            let hook = Webhook::mutating(&word(enforcer)).set("failurePolicy", failure_policy);
            let hook = hook.set("namespaceSelector", json!({"matchLabels": {ENFORCER: word(enforcer)}}));
            let states = states.clone();
            webhooks.push(hook.start(api, move |review| states.admit(&review.object)).await);
        }
        if controller == Controller::Berth {
            let program = berth(["controller", "--mode=takeover", "--leader-elect=false", "--kube-api-qps=0"]);
            controllers.push(started(program.flag("--kubeconfig", cluster.kubeconfig())).await);
        }
        Self { kubelet: Kubelet::start(api), states, webhooks, controllers, cluster }
    }

    pub(crate) fn api(&self) -> &Api {
        self.cluster.api()
    }

    /// Brings the cluster to the state after a step.
    pub(crate) async fn perform(&self, story: &Story, step: usize) {
        assert!(self.controllers.iter().all(Process::is_running), "a controller has ended");
        let (api, name) = (self.api(), &namespace_of(story));
        let (action, state) = (&story.steps[step].action, &story.steps[step].state);
        let before = self.states.0.lock().unwrap().insert(name.clone(), state.clone());
        let states = self.states.clone();
        self.kubelet.script(move |pod| states.run(pod));

        // Only what has changed is written, so that no controller is prompted by a write that the story lacks.
        let changed = |part: &dyn Fn(&State) -> Value| {
            Some(part(state)).filter(|now| before.as_ref().map(part).as_ref() != Some(now))
        };
        if let Some(namespace) = changed(&|state| namespace_object(name, state)) {
            api.apply(namespace).await;
        }
        for &id in state.nodes.keys() {
            match before.as_ref().and_then(|before| before.nodes.get(&id)) {
                None => _ = api.create(node_object(name, id, state.nodes[&id])).await,
                Some(old) if *old != state.nodes[&id] => {
                    let new = node_object(name, id, state.nodes[&id]);
                    api.patch(NODE, new.name(), json!({"metadata": new["metadata"], "spec": new["spec"]})).await;
                }
                Some(_) => {}
            }
        }
        match (before.as_ref().and_then(|before| before.quota), state.quota) {
            (None, Some(pods)) => _ = api.create(pod_quota(name, pods)).await,
            (Some(_), None) => _ = api.delete(RESOURCE_QUOTA, &format!("{name}/pods")).await,
            _ => {}
        }
        if let Some(set) = changed(&|state| daemon_set_object(name, state, story.min_ready_seconds)) {
            // Merged into nothing, a patch loses its nulls.
            let call = if before.is_none() {
                api.create(json!({}).merge(set))
            } else {
                api.patch(DAEMON_SET, &set.key(), &set)
            };
            call.await;
        }

        match *action {
            Action::Leave(id) => {
                api.delete(NODE, &node_name(name, id)).await;
                // This stands in for the pod garbage collector, which would take a minute.
                self.on_pods(name, id, |key| api.delete(POD, key).query("gracePeriodSeconds", "0")).await;
            }
            Action::KubeletEvicts(id) => {
                let conditions = json!([{"type": "Ready", "status": "False"}]);
                let failed = json!({"status": {"phase": "Failed", "reason": "Evicted", "conditions": conditions}});
                self.on_pods(name, id, |key| api.patch(POD, key, &failed).subresource("status")).await;
            }
            Action::UserDeletesPods(id) => self.on_pods(name, id, |key| api.delete(POD, key)).await,
            _ => {}
        }
    }

    /// Makes a call for each pod that is bound to a node.
    async fn on_pods(&self, namespace: &str, id: NodeId, call: impl Fn(&str) -> Call) {
        let node = node_name(namespace, id);
        for pod in self.api().list(POD, namespace).await.iter().filter(|pod| pod.node_name() == Some(&node)) {
            if let Err(error) = call(&pod.key()).result().await {
                assert_eq!(error.code, 404, "{error}");
            }
        }
    }

    /// Removes what would burden the stories that follow.
    pub(crate) async fn clean_up(&self, story: &Story) {
        let (api, name) = (self.api(), &namespace_of(story));
        api.delete(DAEMON_SET, &format!("{name}/agent")).await;
        let pods = api.request(Method::DELETE, &format!("/api/v1/namespaces/{name}/pods"));
        pods.query("gracePeriodSeconds", "0").await;
        api.request(Method::DELETE, "/api/v1/nodes").query("labelSelector", &format!("{STORY}={name}")).await;
        self.states.0.lock().unwrap().remove(name);
        self.webhooks.iter().for_each(Webhook::forget_reviews);
    }
}

impl States {
    fn admit(&self, pod: &Value) -> Verdict {
        let states = self.0.lock().unwrap();
        let Some(state) = states.get(pod.namespace()).filter(|state| !state.webhook_is_down) else {
            return Verdict::Fail;
        };
        let own = pod["spec"]["tolerations"].as_array().into_iter().flatten().cloned();
        let mut spec = json!({"tolerations": own.chain(tolerations(state.policy)).collect::<Value>()});
        if let Some(pool) = state.policy.pool {
            spec["nodeSelector"]["pool"] = word(pool).into();
        }
        Verdict::Mutate(pod.clone().pod_spec(spec))
    }

    fn run(&self, pod: &Value) -> PodState {
        let states = self.0.lock().unwrap();
        let node = states.get(pod.namespace()).and_then(|state| state.nodes.get(&Pod::read(pod, false).node?));
        match node.map(|node| node.kubelet) {
            Some(Health::Down) if pod.is_terminating() => PodState::HoldDeletion,
            Some(Health::Rejecting) if pod["status"]["phase"] == "Pending" => PodState::Failed,
            Some(Health::Down) => PodState::Unready,
            _ if image(pod).contains(&word(Quality::Broken)) => PodState::Unready,
            _ => PodState::Ready,
        }
    }
}

/// A variant's name, as a label's value.
fn word(variant: impl std::fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

fn node_name(namespace: &str, id: NodeId) -> String {
    format!("{namespace}-node-{id}")
}

fn tolerations(policy: Policy) -> Vec<Value> {
    let briefly = exists("drain").merge(json!({"effect": "NoExecute", "tolerationSeconds": 1}));
    policy
        .tolerates_fence
        .then(|| exists("fence"))
        .into_iter()
        .chain(policy.tolerates_drain_briefly.then_some(briefly))
        .collect()
}

fn namespace_object(name: &str, state: &State) -> Value {
    let object =
        namespace(name).label("pod-security.kubernetes.io/enforce", "baseline").label(ENFORCER, &word(state.enforcer));
    // A webhook's policy shows on the namespace too, under keys that the in-tree plugins do not read.
    let [selector, defaults] = match state.enforcer {
        Enforcer::InTreePlugins => [SELECTOR, DEFAULTS],
        _ => ["example.com/pool", "example.com/tolerations"],
    };
    let pool = state.policy.pool.map(|pool| format!("pool={}", word(pool))).unwrap_or_default();
    object.annotation(selector, &pool).annotation(defaults, &json!(tolerations(state.policy)).to_string())
}

fn node_object(namespace: &str, id: NodeId, spec: Node) -> Value {
    let mut object = node(&node_name(namespace, id)).label(STORY, namespace).label("pool", &word(spec.pool));
    object = object.label("disk", &(!spec.lacks_disk).to_string()).merge(json!({"spec": {"taints": []}}));
    if spec.fenced {
        object = object.taint("fence", "", "NoSchedule");
    }
    if let Some(effect) = spec.drain {
        object = object.taint("drain", "", &format!("{effect:?}"));
    }
    if spec.kubelet == Health::Down {
        for effect in ["NoSchedule", "NoExecute"] {
            object = object.taint("node.kubernetes.io/unreachable", "", effect);
        }
    }
    object
}

/// It serves as a merge patch too, so what is absent is null.
fn daemon_set_object(namespace: &str, state: &State, min_ready_seconds: u32) -> Value {
    let amount = |amount| match amount {
        Amount::Pods(count) => json!(count),
        Amount::Percent(percent) => json!(format!("{percent}%")),
    };
    let mut set = daemon_set(namespace, "agent");
    set["spec"]["minReadySeconds"] = min_ready_seconds.into();
    set["spec"]["updateStrategy"] = match state.strategy {
        Strategy::OnDelete => json!({"type": "OnDelete", "rollingUpdate": null}),
        Strategy::MaxUnavailable(most) => rolling(amount(most), 0)["spec"]["updateStrategy"].take(),
        Strategy::MaxSurge(most) => rolling(0, amount(most))["spec"]["updateStrategy"].take(),
    };
    let template = state.template;
    set["spec"]["template"]["spec"] = json!({
        "containers": [{"name": "main", "image": format!("example.invalid/{}:{}", word(template.quality), template.version)}],
        "nodeSelector": {STORY: namespace, "disk": template.needs_disk.then_some("true")},
        "hostPID": template.quality == Quality::Refused,
    });
    set
}
