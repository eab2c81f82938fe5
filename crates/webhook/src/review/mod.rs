//! AdmissionReview, on the wire.

mod request;
mod response;

pub(crate) use request::{Binding, Malformed, Operation, PodObject, Review, Subject, User};
pub(crate) use response::{AdmissionResponse, Decision, Failure};
