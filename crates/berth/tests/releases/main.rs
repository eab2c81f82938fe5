//! Today's Berth keeps what each release promised, and opens what each release stored.
//!
//! `pinned/` has a folder for each release, which `cargo xtask pin-release` recorded from its binary. Each module
//! records one subject, and checks today's binary against every folder.

#![cfg(test)]

mod chart;
mod commands;
#[path = "../common/mod.rs"]
mod common;
mod companion;
mod compare;
mod crd;
mod metrics;
mod pinned;
mod reports;
mod schema;
mod snapshot;
mod takeover;

use berth_testbed::Value;

use crate::pinned::Pinned;

#[tokio::test]
#[ignore = "it writes a folder of fixtures: run `cargo xtask pin-release`"]
async fn record() {
    let release = Pinned::create(&std::env::var("BERTH_PIN_RELEASE").expect("BERTH_PIN_RELEASE names the release"));
    commands::record(&release).await;
    reports::record(&release).await;
    chart::record(&release).await;
    crd::record(&release).await;
    tokio::join!(takeover::record(&release), companion::record(&release));
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    items(list).map(|item| item.as_str().unwrap())
}

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}
