//! One API server calls the webhook, and another has the admission policies. They must agree.
//!
//! `BERTH_DIFFERENTIAL_CASES` and `BERTH_DIFFERENTIAL_SEED` choose a longer or another run.

use std::collections::BTreeMap;

use berth_testbed::*;
use futures_util::{StreamExt, stream};

use crate::common::*;
use crate::differential::{Answer, SENTENCES, setting};
use crate::generate::{Generator, boxed};

const CASES_PER_NAMESPACE: usize = 10;
/// A round has one set of flags, and a configuration of its own.
const FLAGS: [&[&str]; 4] =
    [&[], &["--implied-toleration-seconds=301"], &["--extra-annotations=stable,openshift"], &["--strict-compat"]];
const MOST_CASES_PER_ROUND: usize = 850;
const REQUESTERS: [&str; 4] = [
    "someone",
    CONTROLLER_USER,
    "system:serviceaccount:kube-system:daemon-set-controller",
    "system:kube-controller-manager",
];

/// One request, to be sent as a dry run.
#[derive(Debug)]
enum Case {
    Create { pod: Value, requester: usize },
    Update { pod: String, patch: Value },
    Annotate { namespace: String, patch: Value },
}

struct Side {
    requesters: [User; 4],
    cluster: Cluster,
}

impl Side {
    /// The objects come first, as the rules would refuse many of them.
    async fn start(builder: ClusterBuilder, namespaces: &[Value], pods: &[Value]) -> Self {
        let cluster = two_node_cluster(builder.plugins(["ExtendedResourceToleration"])).await;
        cluster.api().create_all(namespaces.iter().cloned().chain([boxed()])).await;
        cluster.api().create_all(pods.iter().cloned()).await;
        Self { requesters: REQUESTERS.map(|name| cluster.user(name, &["system:masters"])), cluster }
    }

    async fn send(&self, case: &Case) -> Answer {
        let call = match case {
            Case::Create { pod, requester } => self.requesters[*requester].api().create(pod),
            Case::Update { pod, patch } => self.cluster.api().patch(POD, pod, patch),
            Case::Annotate { namespace, patch } => self.cluster.api().patch(NAMESPACE, namespace, patch),
        };
        call.dry_run().result().await.map(|mut object| object["spec"].take())
    }
}

impl Generator {
    /// It has a gate, so that its selector can still grow.
    fn stored_pod(&mut self, namespace: &str) -> Value {
        let gated = json!({"schedulingGates": [{"name": "wait"}], "nodeName": null, "runtimeClassName": null});
        let pod = self.pod(namespace).pod_spec(gated).pod_spec(json!({"resources": null}));
        pod.merge(json!({"metadata": {"name": "stored"}}))
    }

    fn any_toleration(&mut self) -> Value {
        if self.chance(50) { self.toleration() } else { self.implied_toleration() }
    }

    fn case(&mut self, namespace: &str) -> Case {
        match self.rng.u8(..100) {
            0..65 => {
                let mut pod = self.pod(namespace).pod_spec(json!({"hostNetwork": self.chance(30)}));
                if self.chance(40) {
                    pod["spec"]["tolerations"] = (0..self.rng.usize(1..4)).map(|_| self.implied_toleration()).collect();
                }
                let owner =
                    json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "a", "uid": "1", "controller": true});
                pod["metadata"]["ownerReferences"] = self.chance(50).then_some(owner).into_iter().collect();
                Case::Create { pod, requester: self.rng.usize(..REQUESTERS.len()) }
            }
            65..92 => {
                let (key, value) = self.pair();
                let patch = match self.rng.u8(..10) {
                    0..5 => json!([{"op": "add", "path": "/spec/tolerations/-", "value": self.any_toleration()}]),
                    5..7 => {
                        json!([{"op": "add", "path": "/spec/tolerations/0/tolerationSeconds", "value": self.pick(&[1, 9000])}])
                    }
                    7..9 => json!({"spec": {"nodeSelector": {key: value}}}),
                    _ => json!({}).label("edited", "yes"),
                };
                Case::Update { pod: format!("{namespace}/stored"), patch }
            }
            _ => {
                let annotations = self.namespace(namespace)["metadata"]["annotations"].take();
                Case::Annotate {
                    namespace: namespace.to_owned(),
                    patch: json!({"metadata": {"annotations": annotations}}),
                }
            }
        }
    }

    /// Sometimes with keys that only `--extra-annotations` reads.
    fn namespace_with_other_keys(&mut self, name: &str) -> Value {
        let (namespace, (key, value)) = (self.namespace(name), self.pair());
        match self.rng.u8(..10) {
            0 => namespace.annotation("openshift.io/node-selector", &format!("{key}={value}")),
            1 => namespace.annotation("scheduler.kubernetes.io/tolerations-whitelist", &listing(&["spot"])),
            _ => namespace,
        }
    }
}

#[tokio::test]
async fn the_admission_policies_agree_with_the_webhook() {
    if !has_mutating_policies() {
        return;
    }
    let cases: usize = setting("BERTH_DIFFERENTIAL_CASES", 600);
    let rounds = cases.div_ceil(MOST_CASES_PER_ROUND).next_multiple_of(FLAGS.len());
    let per_round = cases.div_ceil(rounds * CASES_PER_NAMESPACE);
    let rng = fastrand::Rng::with_seed(setting("BERTH_DIFFERENTIAL_SEED", 1));
    let mut generate = Generator { rng, pod_level_resources: true };
    let namespaces: Vec<_> =
        (0..rounds * per_round).map(|n| generate.namespace_with_other_keys(&format!("n{n}"))).collect();
    let pods: Vec<_> = namespaces.iter().map(|namespace| generate.stored_pod(namespace.name())).collect();
    let hooked = Side::start(Cluster::builder(), &namespaces, &pods).await;
    let native = Side::start(Cluster::builder().mutating_policies(), &namespaces, &pods).await;
    let mut server = Server::install(&hooked.cluster, &[]).await;

    let (mut tally, mut differences) = (BTreeMap::<_, usize>::new(), Vec::new());
    for (round, namespaces) in namespaces.chunks(per_round).enumerate() {
        let config = generate.configuration(round, namespaces);
        let file = config_flag(&hooked.cluster.files().write("admission.json", &config));
        let flags = [FLAGS[round % FLAGS.len()], &[&file, "--daemonset-controller-user", CONTROLLER_USER]].concat();
        server.start(&flags).await;
        install_admission_policies(&native.cluster, &flags).await;

        let cases = namespaces.iter().cycle().take(per_round * CASES_PER_NAMESPACE);
        let judge = async |(namespace, case): (&Value, Case)| {
            let (expected, found) = tokio::join!(hooked.send(&case), native.send(&case));
            compare(namespace, &case, &expected, &found).ok_or_else(|| {
                let [expected, found] = [expected, found].map(|answer| answer.map(|spec| spec.to_string()));
                format!("{flags:?} {config}\n{namespace}\n{case:?}\nwebhook: {expected:?}\npolicies: {found:?}")
            })
        };
        let outcomes = stream::iter(cases.map(|it| (it, generate.case(it.name())))).map(judge).buffer_unordered(4);
        for outcome in outcomes.collect::<Vec<_>>().await {
            match outcome {
                Ok(outcome) => *tally.entry(outcome).or_default() += 1,
                Err(difference) => differences.push(difference),
            }
        }
    }
    println!("{} differences, {tally:?}", differences.len());
    assert!(differences.is_empty(), "the first few:\n{}", differences[..differences.len().min(5)].join("\n\n"));
    let common = SENTENCES.iter().map(|(outcome, _)| *outcome).chain(["created", "updated", "annotated"]);
    assert!(common.into_iter().all(|outcome| tally.get(outcome) >= Some(&(cases / 100))), "{tally:?}");
}

/// Names the outcome that both share, or the documented difference.
fn compare(namespace: &Value, case: &Case, expected: &Answer, found: &Answer) -> Option<&'static str> {
    let refusal = match (found, case) {
        (Ok(_), _) if found != expected => return None,
        (Ok(_), Case::Create { .. }) => return Some("created"),
        (Ok(_), Case::Update { .. }) => return Some("updated"),
        (Ok(_), Case::Annotate { .. }) => return Some("annotated"),
        (Err(error), _) => &error.message,
    };
    let said = expected.as_ref().err().map_or("", |error| &error.message);
    if refusal.contains("more than an admission policy can read") {
        let annotations = if let Case::Annotate { patch, .. } = case { patch } else { namespace }.to_string();
        // These are the generator's spellings that only Go's own parser reads.
        let odd = [r#"\"KEY\""#, r#"\"key\":null"#, "[null]", r#"\"exists\""#, "a b"];
        let is_odd = odd.iter().any(|spelling| annotations.contains(spelling));
        return if said.contains("is malformed") {
            Some("malformed")
        } else {
            is_odd.then_some("not the plain spelling")
        };
    }
    if refusal.contains("cannot check spec.nodeName") {
        return matches!(case, Case::Create { pod, .. } if pod.node_name().is_some()).then_some("nodeName");
    }
    match SENTENCES.iter().find(|(_, sentence)| refusal.contains(sentence)) {
        Some((outcome, sentence)) if said.contains(sentence) => Some(outcome),
        // Each side reports the fault that it meets first.
        Some(_) => said.contains("is malformed").then_some("several faults"),
        None if refusal == said => Some("invalid"),
        None => (refusal.contains(" is invalid: ") && said.contains("denied the request")).then_some("several faults"),
    }
}
