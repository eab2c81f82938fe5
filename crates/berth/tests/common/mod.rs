//! What several test programs need.

#![allow(dead_code, unused_imports, reason = "each test program uses only part of it")]

pub(crate) mod awkward_webhooks;
mod objects;
mod rbac;
mod takeover_fixture;
pub(crate) mod tenancy;
mod test_daemon_set;
mod webhook;

use std::ffi::OsStr;

use berth_testbed::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub(crate) use self::objects::*;
pub(crate) use self::rbac::*;
pub(crate) use self::takeover_fixture::*;
pub(crate) use self::test_daemon_set::*;
pub(crate) use self::webhook::*;

/// Runs the binary that `BERTH_TEST_BINARY` names, or else the one that was built with the tests.
pub(crate) fn berth(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Program {
    let binary = std::env::var_os("BERTH_TEST_BINARY").unwrap_or_else(|| env!("CARGO_BIN_EXE_berth").into());
    Program::new(binary).args(args)
}

/// Whether the API server under test can serve MutatingAdmissionPolicies as `v1beta1`.
pub(crate) fn has_mutating_policies() -> bool {
    Release::selected().unwrap() == Release::NEWEST
}

/// The whole HTTP response of a monitoring port, or else why there is none.
pub(crate) async fn monitor(port: &Port, path: &str) -> String {
    let exchange = async {
        let mut stream = TcpStream::connect(port.address()).await?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.map(|_| answer)
    };
    exchange.await.unwrap_or_else(|error| error.to_string())
}

/// Asserts that `program` prints nothing but one error, which names `cause`, and exits with 2.
pub(crate) async fn assert_fails(program: Program, cause: &str) {
    let Output { code, stdout, stderr } = program.run().await;
    let errors: Vec<_> = stderr.lines().filter(|line| line.starts_with("error: ")).collect();
    assert!(
        code == Some(2) && stdout.is_empty() && errors.len() == 1 && errors[0].contains(cause),
        "{code:?}: {stderr}"
    );
}
