use berth_testbed::*;

#[tokio::test]
async fn each_fault_has_its_effect_on_the_client_and_on_the_cluster() {
    let cluster = Cluster::start().await;
    let proxy = Proxy::start_as(&cluster, &cluster).await;
    let exists = async |name: &str| cluster.api().find(POD, &format!("default/{name}")).await.is_some();
    let arrives = async |count| eventually_eq("the request arrives", count, async || proxy.requests().len()).await;

    for (name, fault, code, created) in [
        ("passed", Fault::Pass, None, true),
        ("throttled", Fault::Throttle(1), Some(429), false),
        ("rejected", Fault::Reject(504), Some(504), false),
        ("lost", Fault::LoseReply, Some(504), true),
    ] {
        proxy.script(move |_| fault);
        let error = proxy.api().create(pod("default", name)).result().await.err();
        assert_eq!((error.map(|error| error.code), exists(name).await), (code, created), "{name}");
    }
    assert!(proxy.requests().iter().all(ProxyRequest::creates_pod));

    proxy.script(|_| Fault::Hold);
    let client = tokio::spawn(proxy.api().create(pod("default", "held")).result());
    arrives(5).await;
    client.abort();
    assert!(!exists("held").await);
    proxy.release();
    eventually_eq("the write outlives its client", true, async || exists("held").await).await;

    proxy.script(|_| Fault::HoldReply);
    let client = tokio::spawn(proxy.api().create(pod("default", "unanswered")).result());
    eventually_eq("the write happens", true, async || exists("unanswered").await).await;
    assert!(!client.is_finished());
    proxy.release();
    assert_eq!(client.await.unwrap().unwrap().name(), "unanswered");

    let watch = || proxy.api().request(Method::GET, "/api/v1/nodes").query("watch", "true").result();
    proxy.script(|_| Fault::Pass);
    let client = tokio::spawn(watch());
    arrives(7).await;
    proxy.cut_watches();
    assert_eq!(client.await.unwrap().unwrap(), "");
    proxy.script(|request| if request.is_watch() { Fault::Expire } else { Fault::Pass });
    let event = watch().await.unwrap();
    assert_eq!((&event["type"], &event["object"]["code"]), (&json!("ERROR"), &json!(410)));

    // A real client keeps its own identity through it, and obeys Retry-After.
    let mut faults = [Fault::Throttle(1)].into_iter();
    let stranger = Proxy::start_as(&cluster, &cluster.user("stranger", &[])).await;
    stranger.script(move |_| faults.next().unwrap_or(Fault::Pass));
    let output = stranger.kubectl(["get", "--raw=/api/v1/nodes/n1/status"]).run().await;
    assert!(output.stderr.contains(r#"User "stranger" cannot get"#), "{output}");
    assert_eq!(stranger.requests().iter().map(ProxyRequest::resource).collect::<Vec<_>>(), ["nodes/status"; 2]);
}
