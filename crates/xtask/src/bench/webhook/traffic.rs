//! Reviews as the API server sends them, and the check of each answer.

use std::num::NonZero;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_testbed::{Api, Object, Value, json};

use super::Server;
use crate::bench::figure::count;
use crate::bench::https_client::Connection;
use crate::bench::large_cluster;
use crate::bench::usage::CpuClock;

const REVIEW_BYTES: usize = 10_000;
const UID: &str = "705ab4f5-6393-11e8-b7cc-42010a800002";
const PLACEHOLDER: &str = "NAMESPACE";

#[derive(clap::Args)]
pub(super) struct Load {
    /// How many reviews to time in each run, after a tenth as many to warm up
    #[arg(long, value_name = "N", default_value = "10000")]
    reviews: NonZero<usize>,
    /// How many connections send them, each as fast as it is answered
    #[arg(long, value_name = "N", default_value = "16")]
    clients: NonZero<usize>,
}

impl Load {
    /// The same reviews, one at a time on one connection.
    pub(super) fn serial(&self) -> Self {
        Self { reviews: self.reviews, clients: NonZero::<usize>::MIN }
    }

    /// The server's CPU time for each review, in microseconds. `send` makes the review of that number.
    pub(super) async fn cpu_per_review(
        &self,
        server: &Server,
        send: impl AsyncFn(&mut Connection, usize) -> anyhow::Result<()>,
    ) -> anyhow::Result<f64> {
        let (clients, reviews) = (self.clients.get(), self.reviews.get());
        server.endpoint.share(clients, reviews / 10, &send).await?;
        let clock = CpuClock::start(&server.process)?;
        server.endpoint.share(clients, reviews, &send).await?;
        Ok(clock.elapsed()?.as_secs_f64() * 1e6 / count(reviews))
    }
}

/// An ordinary pod that has yet to be scheduled.
pub(super) fn pod(namespace: &str) -> Value {
    large_cluster::pod(1).merge(json!({"metadata": {"namespace": namespace}, "spec": {"nodeName": null}}))
}

/// The review of a pod's creation, for any namespace.
pub(in crate::bench) struct Review {
    text: String,
    pod: Value,
}

impl Review {
    /// Gives a pod of three containers variables until its review has 10 KB. The API server fills in the defaults
    /// and `managedFields`.
    pub(in crate::bench) async fn new(api: &Api) -> Self {
        let mut pod = pod("kube-system");
        let container = |name| pod["spec"]["containers"][0].clone().merge(json!({"name": name, "ports": null}));
        pod["spec"]["containers"] = ["main", "proxy", "logs"].map(container).into_iter().collect();
        let mut variables = Vec::new();
        loop {
            variables.push(json!({"name": format!("FEATURE_{}", variables.len()), "value": "enabled"}));
            pod["spec"]["containers"][0]["env"] = variables.clone().into();
            let review = Self::of(api.create(&pod).dry_run().await);
            if review.text.len() >= REVIEW_BYTES {
                return review;
            }
        }
    }

    fn of(pod: Value) -> Self {
        let pod = pod.merge(json!({"metadata": {"namespace": PLACEHOLDER}}));
        let kind = json!({"group": "", "version": "v1", "kind": "Pod"});
        let resource = json!({"group": "", "version": "v1", "resource": "pods"});
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
            "uid": UID, "kind": kind, "requestKind": kind, "resource": resource, "requestResource": resource,
            "namespace": PLACEHOLDER, "operation": "CREATE", "object": pod, "oldObject": null, "dryRun": false,
            "userInfo": {
                "username": "system:serviceaccount:kube-system:replicaset-controller",
                "groups": ["system:serviceaccounts", "system:serviceaccounts:kube-system", "system:authenticated"],
            },
        }});
        Self { text: review.to_string(), pod }
    }

    pub(super) fn bytes(&self) -> usize {
        self.text.len()
    }

    /// The review of a pod that asks for this pool itself.
    pub(super) fn selecting(&self, pool: &str) -> Self {
        Self::of(self.pod.clone().pod_spec(json!({"nodeSelector": {"pool": pool}})))
    }

    /// The `response` of the server's answer.
    pub(super) async fn send(
        &self,
        connection: &mut Connection,
        route: &str,
        namespace: &str,
    ) -> anyhow::Result<Value> {
        let answer = connection.post(route, self.text.replace(PLACEHOLDER, namespace)).await?;
        let response = serde_json::from_slice::<Value>(&answer)?["response"].take();
        ensure!(response["uid"] == UID, "not an answer to the review: {}", String::from_utf8_lossy(&answer));
        Ok(response)
    }

    /// Sends it, and returns the placement fields of the spec as the answer's patch leaves them.
    pub(in crate::bench) async fn admit(
        &self,
        connection: &mut Connection,
        route: &str,
        namespace: &str,
    ) -> anyhow::Result<Value> {
        let response = self.send(connection, route, namespace).await?;
        let patch = response["patch"].as_str().filter(|_| response["allowed"] == true);
        let patch = BASE64_STANDARD.decode(patch.with_context(|| format!("no patch was given: {response}"))?)?;
        let spec = &self.pod["spec"];
        let mut pod = json!({"spec": {"nodeSelector": spec["nodeSelector"], "tolerations": spec["tolerations"]}});
        json_patch::patch(&mut pod, &serde_json::from_slice::<json_patch::Patch>(&patch)?)?;
        Ok(pod["spec"].take())
    }
}
