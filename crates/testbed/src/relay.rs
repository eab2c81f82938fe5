//! A TCP relay that puts network faults between one client and the API server.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::io::copy_bidirectional;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::task::Task;
use crate::{Cluster, Port, User};

/// Stands where a load balancer would, until dropped.
///
/// It dereferences to a [`User`] whose kubeconfig leads through it.
pub struct Relay {
    user: User,
    shared: Arc<Shared>,
    _server: Task,
    _port: Port,
}

#[derive(Default)]
struct Shared {
    silence: Arc<Notify>,
    is_refusing: AtomicBool,
}

impl Deref for Relay {
    type Target = User;

    fn deref(&self) -> &User {
        &self.user
    }
}

impl Relay {
    /// Starts a relay for `user`.
    pub async fn start_as(cluster: &Cluster, user: &User) -> Self {
        let (port, upstream, shared) = (Port::reserve(), cluster.address(), Arc::<Shared>::default());
        let listener = port.listen().await;
        let faults = Arc::clone(&shared);
        let server = Task::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (mut client, _) = listener.accept().await.expect("cannot accept a connection");
                if faults.is_refusing.load(Ordering::SeqCst) {
                    continue;
                }
                let silenced = Arc::clone(&faults.silence).notified_owned();
                connections.spawn(async move {
                    let mut server = TcpStream::connect(upstream).await?;
                    client.set_nodelay(true).and(server.set_nodelay(true))?;
                    tokio::select! {
                        biased;
                        () = silenced => std::future::pending().await,
                        ended = copy_bidirectional(&mut client, &mut server) => ended,
                    }
                });
                while connections.try_join_next().is_some() {}
            }
        });
        let user = User::new(&format!("https://{}", port.address()), cluster.ca(), user.credentials.clone());
        Self { user, shared, _server: server, _port: port }
    }

    /// Makes the connections that are open now carry nothing more, and never close. New ones work.
    pub fn silence_connections(&self) {
        self.shared.silence.notify_waiters();
    }

    /// Whether to close each new connection at once.
    pub fn refuse_connections(&self, refuse: bool) {
        self.shared.is_refusing.store(refuse, Ordering::SeqCst);
    }
}
