//! Follows objects through a list and a watch, across restarts of the API server.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http::Method;
use http_body_util::BodyExt;
use serde_json::Value;

use crate::api::items;
use crate::task::Task;
use crate::{Api, Kind, eventually};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(crate) enum Event {
    /// All the objects: at the start, and again whenever events were lost.
    Listed(Vec<Value>),
    Changed(Value),
    Deleted(Value),
}

/// Reports each change to the objects of one kind in a namespace, until dropped.
pub struct Watch {
    lists: Arc<AtomicUsize>,
    _task: Task,
}

impl Watch {
    /// Calls `report` with each object that exists or changes, and with whether it is gone.
    pub async fn start(
        api: &Api,
        kind: Kind<'static>,
        namespace: &str,
        mut report: impl FnMut(&Value, bool) + Send + 'static,
    ) -> Self {
        let (api, namespace, lists) = (api.clone(), namespace.to_owned(), Arc::<AtomicUsize>::default());
        let counter = Arc::clone(&lists);
        let on_event = move |event| match event {
            Event::Listed(objects) => {
                for object in &objects {
                    report(object, false);
                }
                counter.fetch_add(1, Ordering::SeqCst);
            }
            Event::Changed(object) => report(&object, false),
            Event::Deleted(object) => report(&object, true),
        };
        let task = Task::spawn(async move { follow(&api, kind, &namespace, "", on_event).await });
        eventually("the objects are listed", async || {
            (lists.load(Ordering::SeqCst) > 0).then_some(()).ok_or("they are not")
        })
        .await;
        Self { lists, _task: task }
    }

    /// Whether it had to list again, and so may have missed changes.
    pub fn has_gap(&self) -> bool {
        self.lists.load(Ordering::SeqCst) > 1
    }
}

/// Reports the objects in `namespace` (`""` is all) that match a field selector. It never returns.
pub(crate) async fn follow(api: &Api, kind: Kind<'_>, namespace: &str, fields: &str, mut report: impl FnMut(Event)) {
    let request = || api.request(Method::GET, &kind.collection(namespace)).query("fieldSelector", fields);
    let mut version: Option<String> = None;
    loop {
        if version.is_none()
            && let Ok(list) = request().result().await
        {
            version = resource_version(&list);
            report(Event::Listed(items(kind, list)));
        }
        if let Some(from) = &version
            && let Ok(response) = request().query("watch", "true").query("resourceVersion", from).open().await
            && response.status().is_success()
        {
            let (mut body, mut lines) = (response.into_body(), Lines::default());
            while let Some(Ok(frame)) = body.frame().await {
                for mut event in lines.push(frame.data_ref().map_or(&[], |data| data)) {
                    let object = event["object"].take();
                    if event["type"] == "ERROR" {
                        version.take_if(|_| object["code"] == 410);
                    } else {
                        version = resource_version(&object);
                        report(if event["type"] == "DELETED" {
                            Event::Deleted(object)
                        } else {
                            Event::Changed(object)
                        });
                    }
                }
            }
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

fn resource_version(object: &Value) -> Option<String> {
    object["metadata"]["resourceVersion"].as_str().map(str::to_owned)
}

/// Splits a stream into JSON values, one to a line.
#[derive(Default)]
struct Lines(Vec<u8>);

impl Lines {
    fn push(&mut self, data: &[u8]) -> Vec<Value> {
        self.0.extend_from_slice(data);
        let complete = self.0.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let values = serde_json::Deserializer::from_slice(&self.0[..complete]).into_iter().collect::<Result<_, _>>();
        self.0.drain(..complete);
        values.expect("a watch sends JSON")
    }
}
