//! One module per command.

pub(crate) mod apiserver_config;
pub(crate) mod completion;
pub(crate) mod controller;
pub(crate) mod inspect;
pub(crate) mod manifests;
pub(crate) mod preflight;
pub(crate) mod release;
pub(crate) mod rollout;
mod rule_flags;
mod stages;
mod terminal;
mod tls;
pub(crate) mod version;
pub(crate) mod webhook;
