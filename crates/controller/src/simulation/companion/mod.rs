//! Companion mode in the simulation.
//!
//! `server` turns each of the reconciler's calls into what the API server would see. `hook` and
//! `stock_controller` stand in for the two programs that it works with, and `oracle` judges.

mod hook;
mod oracle;
mod server;
mod stock_controller;

pub(super) use server::Companion;
