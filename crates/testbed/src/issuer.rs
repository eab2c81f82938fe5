//! As much of an OpenID Connect provider as a client needs to refresh its token.

use serde_json::json;

use crate::https::{self, json_response};
use crate::task::Task;
use crate::{Ca, Port};

/// Gives out one ID token for any refresh token, until dropped.
pub struct Issuer {
    url: String,
    _server: Task,
    _port: Port,
}

impl Issuer {
    /// Starts one on loopback, with a certificate from `ca`.
    pub async fn start(ca: &Ca, id_token: &str) -> Self {
        let port = Port::reserve();
        let url = format!("https://{}", port.address());
        // One answer serves as both the discovery document and the token.
        let answer = json!({
            "issuer": url, "token_endpoint": format!("{url}/token"),
            "access_token": "unused", "token_type": "Bearer", "id_token": id_token,
        });
        let server =
            https::serve(&port, &ca.server(), move |_| std::future::ready(Ok(json_response(200, &answer)))).await;
        Self { url, _server: server, _port: port }
    }

    /// Its `idp-issuer-url`.
    pub fn url(&self) -> &str {
        &self.url
    }
}
