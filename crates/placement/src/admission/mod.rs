//! What admission does to a pod's placement.
//!
//! [`Rules`] is a cheap view of everything that applies in one namespace: the [`Settings`], the
//! [`ClusterConfig`], the [`Namespace`]'s annotations, the policies that match it and what others reserve.
//! Each of its steps gives a [`Verdict`]:
//!
//! | Request | Steps |
//! | --- | --- |
//! | A new pod | [`Rules::admit`], which is [`Rules::mutate`] and then [`Rules::validate_create`] |
//! | A pod update | [`Rules::validate_update`] |
//! | A binding | [`Rules::validate_binding`] |
//! | A namespace write | [`Namespace::validate_write`], and [`Namespace::guarded_change`] for each policy |
//! | A workload's template | [`Rules::foresee`] |
//!
//! With [`Settings::strict`] and no policies, new pods get the same result as under the in-tree plugins.
//! [`Rules::in_tree_update`] tells what those plugins make of an update.

mod annotation;
mod config;
mod confine;
mod create;
mod limits;
mod namespace;
mod node;
mod node_affinity;
mod patch;
mod pod;
mod reason;
mod requester;
mod rules;
mod settings;
mod syntax;
pub(crate) mod tolerations;
mod update;
mod verdict;
mod workload;

pub use annotation::{AnnotationError, AnnotationKey, SELECTOR_ANNOTATION, Subject, parse_tolerations};
pub use config::{ClusterConfig, SelectorConfig, TolerationConfig};
pub use create::NamedNode;
pub use limits::MAX_LIST_LENGTH;
pub use namespace::{NAME_LABEL, Namespace};
pub use patch::PatchOperation;
pub use pod::Pod;
pub(crate) use reason::ShortList;
pub use reason::{Problem, Reason, Source};
pub use rules::Rules;
pub use settings::{KeyFamily, Settings};
pub use syntax::{
    LabelError, SelectorError, TolerationError, is_namespace, is_subdomain, parse_selector,
    validate_default_toleration, validate_toleration,
};
pub(crate) use tolerations::merge_tolerations;
pub use tolerations::usual_tolerations;
pub use verdict::{Added, Addition, Verdict, Warning};

#[cfg(test)]
mod policy_tests;
#[cfg(test)]
pub(crate) mod properties;
#[cfg(test)]
mod tests;
