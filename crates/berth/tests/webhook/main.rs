//! `berth webhook` and `berth manifests`, against real API servers.
//!
//! Starting a cluster costs more than the cases do, so each test runs several on one.

#![cfg(test)]

mod admission_policies;
mod admission_policies_differential;
mod annotations;
mod client;
#[path = "../common/mod.rs"]
mod common;
mod controller;
mod differential;
mod flags;
mod generate;
mod server;
mod updates;
mod usage;
