//! A real Kubernetes control plane for tests, demos and benchmarks.
//!
//! ```no_run
//! use berth_testbed::*;
//!
//! # async fn example() {
//! let cluster = Cluster::builder().plugins(["PodNodeSelector"]).scheduler().start().await;
//! let api = cluster.api();
//! api.create(node("n1").label("pool", "infra")).await;
//! api.create(namespace("logs").annotation(SELECTOR, "pool=infra")).await;
//! api.create(pod("logs", "agent")).await;
//! eventually_eq("the pod is bound", "n1", async || api.get(POD, "logs/agent").await["spec"]["nodeName"].take()).await;
//!
//! let stray = pod("logs", "stray").pod_spec(json!({"nodeSelector": {"pool": "web"}}));
//! assert!(api.create(stray).dry_run().refused().await.message.contains("conflicts"));
//! # }
//! ```
//!
//! - Everything listens on loopback, and ends when its handle is dropped or this process dies.
//! - What goes wrong in setting up is a panic that says why. What a test may expect to go wrong is a value.
//! - Stand-ins run as tasks on the caller's runtime, so a test must await and not block. A panic in a script
//!   ends only that task: assert in the test's body.
//! - Nothing here uses Berth's own crates, so that it can judge them.

#![expect(clippy::expect_used, clippy::panic, reason = "a panic is how a fixture fails its test")]

mod api;
mod binaries;
mod cluster;
mod counters;
mod forward_proxy;
mod history;
mod https;
mod issuer;
mod kind;
mod kubelet;
mod objects;
mod pki;
mod process;
mod proxy;
mod relay;
mod scratch;
mod task;
mod user;
mod wait;
mod watch;
mod watchdog;
mod webhook;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use api::{Api, ApiError, Call, Reply};
pub use binaries::{Binary, FetchError, RELEASE_VARIABLE, Release};
pub use cluster::{Cluster, ClusterBuilder, EtcdSnapshot, StartError};
pub use counters::Requests;
pub use forward_proxy::ForwardProxy;
pub use history::{Change, PodEvent, PodHistory};
pub use http::Method;
pub use issuer::Issuer;
pub use kind::*;
pub use kubelet::{Kubelet, PodState};
pub use objects::*;
pub use pki::{Ca, Certificate};
pub use process::{Output, Process, Program};
pub use proxy::{Fault, Proxy, ProxyRequest};
pub use relay::Relay;
pub use rustix::process::Signal;
pub use scratch::{Port, Scratch};
pub use serde_json::{Value, json};
pub use user::User;
pub use wait::{PATIENCE, consistently_eq, eventually, eventually_eq, eventually_refused};
pub use watch::Watch;
pub use webhook::{Review, Verdict, Webhook, WebhookBuilder};

/// Locks even after a panic elsewhere, which should stay the failure that gets reported.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
