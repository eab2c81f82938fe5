//! An HTTP and SOCKS5 proxy, such as `HTTPS_PROXY` or a kubeconfig's `proxy-url` names.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::task::Task;
use crate::{Cluster, Port};

const SOCKS5: u8 = 5;

/// Leads every tunnel to the API server, whichever host is asked for, until dropped.
pub struct ForwardProxy {
    tunnels: Arc<AtomicUsize>,
    port: Port,
    _server: Task,
}

impl ForwardProxy {
    /// Starts one on loopback.
    pub async fn start(cluster: &Cluster) -> Self {
        let (port, upstream, tunnels) = (Port::reserve(), cluster.address(), Arc::<AtomicUsize>::default());
        let listener = port.listen().await;
        let counted = Arc::clone(&tunnels);
        let server = Task::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (mut client, _) = listener.accept().await.expect("cannot accept a connection");
                counted.fetch_add(1, Ordering::SeqCst);
                connections.spawn(async move {
                    shake_hands(&mut client).await?;
                    copy_bidirectional(&mut client, &mut TcpStream::connect(upstream).await?).await
                });
            }
        });
        Self { tunnels, port, _server: server }
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Whether a client has connected since this was last asked.
    pub fn was_used(&self) -> bool {
        self.tunnels.swap(0, Ordering::SeqCst) > 0
    }
}

/// A client sends each message whole, and waits for the answer.
async fn shake_hands(client: &mut TcpStream) -> io::Result<()> {
    let mut message = Vec::with_capacity(1024);
    client.read_buf(&mut message).await?;
    if message.first() == Some(&SOCKS5) {
        client.write_all(&[SOCKS5, 0]).await?;
        client.read_buf(&mut message).await?;
        return client.write_all(&[SOCKS5, 0, 0, 1, 127, 0, 0, 1, 0, 0]).await;
    }
    while !message.ends_with(b"\r\n\r\n") {
        message.push(client.read_u8().await?);
    }
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await
}
