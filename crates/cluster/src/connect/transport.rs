//! Puts kube's layers on a connector, directly or through a proxy. kube's own builder takes no TLS settings of ours.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Uri;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::ConfigExt;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};

use super::Login;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// One type for every way to connect, so that the binary holds one HTTP client and not one for each.
type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

impl Login {
    /// A client with no connection yet. It repeats no request, since a POST after a 504 can make two pods of one.
    pub(crate) fn client(&self) -> Result<kube::Client, BoxError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let Some(proxy) = self.config.proxy_url.clone() else { return self.client_over(plain(tcp)) };
        let credentials = user_and_password(&proxy);
        match proxy.scheme_str() {
            Some("socks5" | "socks5h") => {
                let socks = SocksV5::new(proxy, tcp);
                let socks = credentials.into_iter().fold(socks, |socks, (user, word)| socks.with_auth(user, word));
                self.client_over(plain(socks))
            }
            Some("http" | "https") => {
                let to_proxy = HttpsConnectorBuilder::new().with_tls_config(self.tls.clone()).https_or_http();
                let mut tunnel = Tunnel::new(proxy, to_proxy.enable_http1().wrap_connector(tcp));
                if let Some((user, password)) = credentials {
                    let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
                    tunnel = tunnel.with_auth(format!("Basic {encoded}").parse()?);
                }
                self.client_over(Connector::new(tunnel.map_err(BoxError::from)))
            }
            _ => Err("its proxy must begin with http://, https:// or socks5://".into()),
        }
    }

    fn client_over(&self, connector: Connector) -> Result<kube::Client, BoxError> {
        let mut https = HttpsConnectorBuilder::new().with_tls_config(self.tls.clone()).https_or_http();
        if let Some(name) = self.config.tls_server_name.clone() {
            https = https.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
        }
        let mut pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
        pool.pool_timer(TokioTimer::new());
        let service = ServiceBuilder::new()
            .layer(self.config.base_uri_layer())
            .option_layer(self.auth.as_ref())
            .layer(self.config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .service(pool.build(https.enable_http1().wrap_connector(connector)));
        Ok(kube::Client::new(service, self.config.default_namespace.clone()))
    }
}

fn plain<C>(connector: C) -> Connector
where
    C: Service<Uri, Response = TokioIo<TcpStream>, Future: Send, Error: Into<BoxError>> + Clone + Send + Sync + 'static,
{
    Connector::new(connector.map_response(MaybeHttpsStream::Http).map_err(Into::into))
}

fn user_and_password(url: &Uri) -> Option<(String, String)> {
    let (both, _) = url.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = both.split_once(':').unwrap_or((both, ""));
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decoded(user), decoded(password)))
}
