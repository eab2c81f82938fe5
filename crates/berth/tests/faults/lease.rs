//! Nothing but a lasting outage, or another holder, costs a leader its lease.

use std::time::Duration;

use berth_cluster::Access;
use berth_cluster::lease::{Leadership, Lease};
use berth_testbed::*;

const DURATION: Duration = Duration::from_secs(9);

async fn lead(user: &User, name: &str) -> Leadership {
    let client = Access { kubeconfig: Some(user.kubeconfig().into()), context: None }.client().await.unwrap();
    Lease::new(&client, "kube-system", name, DURATION).acquire().await.unwrap()
}

#[tokio::test]
async fn neither_a_hung_request_nor_a_blocked_thread_loses_the_lease() {
    let cluster = Cluster::start().await;
    let proxy = Proxy::start_as(&cluster, &cluster).await;
    let mut hung = 0..1;
    proxy.script(
        move |request| if request.method == Method::PUT && hung.next().is_some() { Fault::Hold } else { Fault::Pass },
    );
    let mut leadership = lead(&proxy, "hung").await;
    let guard = leadership.guard();
    consistently_eq("the lease is held", DURATION, true, async || guard.is_valid()).await;

    proxy.script(|_| Fault::Reject(503));
    leadership.lost().await;
    assert!(!guard.is_valid());

    let leadership = lead(&cluster, "blocked").await;
    std::thread::sleep(DURATION);
    assert!(leadership.guard().is_valid());
}
