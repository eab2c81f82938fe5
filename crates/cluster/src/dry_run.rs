//! Asks the API server what admission would make of pods, and stores nothing.

use std::ops::ControlFlow::{Break, Continue};

use berth_placement::probe::{Nodes, Probe, ProbeOutcome, ProbeResult, ProbeStep};
use berth_placement::{Adjustment, DaemonPlacement, Placement};
use serde::Serialize;

use crate::{ApiError, Client, ErrorKind, Object, PodTemplate, Refusal, Request, Resource};

/// The placement that `pod` would have if it were created now.
pub async fn admit(client: &Client, namespace: &str, pod: &(impl Serialize + Sync)) -> Result<Placement, ApiError> {
    let request = Request::create(Resource::PODS, Some(namespace), pod).dry_run();
    Ok(client.call::<Object<Placement>>(request).await?.spec)
}

/// Runs a [`Probe`] of `template` to its end. It fails if no pod for a node is admitted.
pub async fn probe(
    client: &Client,
    template: &PodTemplate,
    nodes: &(impl Nodes + ?Sized),
) -> Result<Adjustment, ApiError> {
    let mut probe = Probe::by_dry_runs(&ProbeResult::default());
    loop {
        let ProbeStep { node, hostname, .. } = probe.step();
        let reply = match admit(client, template.namespace(), &template.pod(node, hostname)).await {
            // A full quota or a webhook that is down says nothing about the pod, and a result must not rest on it.
            Err(error) if error.kind() != ErrorKind::Refused(Refusal::Denied) => return Err(error),
            reply => reply.map(|admitted| DaemonPlacement::new(admitted, node)),
        };
        match probe.advance(reply.as_ref().map_err(Clone::clone), template.placement(), nodes) {
            Continue(next) => probe = next,
            Break(ProbeOutcome::Complete(result) | ProbeOutcome::NoEligibleNode(result)) => {
                return Ok(result.adjustment);
            }
            Break(ProbeOutcome::PinnedRefused(_, refusal) | ProbeOutcome::Refused(refusal)) => return Err(refusal),
        }
    }
}
