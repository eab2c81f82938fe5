//! A steady stream of new pods, each of which must be admitted with the same node selector.

use std::time::Duration;

use berth_testbed::{Api, Object, POD, Value, json, pod};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

pub(super) struct Traffic {
    stop: oneshot::Sender<()>,
    task: JoinHandle<(usize, Vec<String>)>,
}

impl Traffic {
    pub(super) fn start(api: &Api, namespace: &'static str, selector: Value) -> Self {
        let (api, (stop, mut stopped)) = (api.clone(), oneshot::channel());
        let task = tokio::spawn(async move {
            let (mut count, mut failures) = (0, Vec::new());
            while tokio::time::timeout(Duration::from_millis(50), &mut stopped).await.is_err() {
                count += 1;
                // The gate keeps these pods from crowding the node.
                let gated = json!({"schedulingGates": [{"name": "berth.dev/e2e"}]});
                match api.create(pod(namespace, &format!("traffic-{count}")).pod_spec(gated)).result().await {
                    Ok(pod) if pod["spec"]["nodeSelector"] == selector => _ = api.delete(POD, &pod.key()).await,
                    Ok(pod) => failures.push(format!("{} selects {}", pod.name(), pod["spec"]["nodeSelector"])),
                    Err(error) => failures.push(error.to_string()),
                }
            }
            (count, failures)
        });
        Self { stop, task }
    }

    /// Returns how many pods were created, unless any request failed.
    pub(super) async fn finish(self) -> anyhow::Result<usize> {
        drop(self.stop);
        let (count, failures) = self.task.await?;
        anyhow::ensure!(count > 0, "no pod was created");
        anyhow::ensure!(failures.is_empty(), "{} of {count} creates failed:\n{}", failures.len(), failures.join("\n"));
        Ok(count)
    }
}
