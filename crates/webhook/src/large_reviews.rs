//! The one thread on which large reviews are decided.
//!
//! There they hold up no small review. It also bounds memory: the allocator keeps what a thread has
//! freed for that thread, so large reviews that moved between threads would add up.

use std::panic::AssertUnwindSafe;
use std::sync::OnceLock;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

/// The thread starts with the first review, as most webhooks never see a large one.
#[derive(Default)]
pub(crate) struct LargeReviews(OnceLock<mpsc::UnboundedSender<BoxFuture<'static, ()>>>);

impl LargeReviews {
    /// Runs `review` to its end, even if the caller leaves. `None` means that it could not be run.
    pub(crate) async fn run<T: Send + 'static>(&self, review: impl Future<Output = T> + Send + 'static) -> Option<T> {
        let (answer, answered) = oneshot::channel();
        let job = AssertUnwindSafe(review).catch_unwind().map(|result| _ = answer.send(result.ok()));
        self.0.get_or_init(start).send(job.boxed()).ok()?;
        answered.await.ok()?
    }
}

fn start() -> mpsc::UnboundedSender<BoxFuture<'static, ()>> {
    let (runtime, (sender, mut jobs)) = (Handle::current(), mpsc::unbounded_channel());
    // Reviews take turns, since a DaemonSet's waits for those of its probe pods.
    let serve = stream::poll_fn(move |cx| jobs.poll_recv(cx)).for_each_concurrent(None, |job| job);
    if let Err(error) = std::thread::Builder::new().name("large-reviews".into()).spawn(move || runtime.block_on(serve))
    {
        tracing::error!(%error, "cannot start the thread for large reviews");
    }
    sender
}
