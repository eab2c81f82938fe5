//! Shared I/O with the Kubernetes API.
//!
//! Objects travel as raw JSON, or as protobuf where there are many, and decode into slim types that name only the fields a caller needs,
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
mod list_decoder;
pub mod monitor;
mod object;
mod pod_template;
pub mod protobuf;
pub mod publish;
mod quota;
pub mod rbac;
mod reflector;
mod request;
mod resource;
pub mod shutdown;
mod unreadable;
mod watch;
mod watch_decoder;
mod watch_health;

pub use batch::watch_in_batches;
pub use berth_placement::Owner;
pub use client::Client;
pub use connect::{Access, ConnectError};
pub use error::{ApiError, ErrorKind, Refusal, Status};
pub use limit::RateLimit;
pub use list::{Page, Pager, Query};
pub use object::{Meta, Object, Version, Versioned, timestamp};
pub use pod_template::{NewPod, NewPodMeta, PodTemplate};
pub use reflector::{Cached, Delta, Named, ObjectKey, Reflector};
pub use request::{Patch, Request};
pub use resource::Resource;
pub use unreadable::Unreadable;
pub use watch::{Event, watch, watch_protobuf};
