//! Shared I/O with the Kubernetes API.
//!
//! Objects travel as raw JSON and decode into slim types that name only the fields a caller needs,
//! so fields from newer clusters are neither lost nor paid for. Nothing here retries a write:
//! only the caller knows whether that is safe.

mod batch;
mod client;
mod connect;
pub mod dry_run;
mod error;
pub mod lease;
mod limit;
mod list;
pub mod monitor;
mod object;
mod pod_template;
mod quota;
pub mod rbac;
mod reflector;
mod request;
mod resource;
mod self_signed;
pub mod shutdown;
mod watch;

pub use berth_placement::Owner;
pub use client::Client;
pub use connect::{Access, ConnectError};
pub use error::{ApiError, ErrorKind, Refusal, Status};
pub use limit::RateLimit;
pub use list::{Page, Pager, Query};
pub use object::{Meta, Object, Version, Versioned};
pub use pod_template::PodTemplate;
pub use reflector::{Cached, Delta, Named, Reflector};
pub use request::{Patch, Request};
pub use resource::Resource;
pub use watch::{Event, watch};
