//! A namespace with its annotations parsed, once, ahead of any pod.

use super::{
    AnnotationError, AnnotationKey, MAX_LIST_LENGTH, Problem, Reason, Settings, Source, Subject, Verdict, Warning,
    parse_selector, parse_tolerations, validate_default_toleration, validate_toleration,
};
use crate::policy::Policy;
use crate::{Labels, Toleration};

/// The API server sets this label to a namespace's name, so nobody who edits the namespace can change it.
pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// What admission needs to know of a namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Namespace {
    /// The name.
    pub name: String,
    /// The labels, by which policies select it.
    pub labels: Labels,
    /// In the order of [`AnnotationKey::ALL`].
    annotations: Box<[Annotation]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Annotation {
    pub(super) key: &'static AnnotationKey,
    text: String,
    pub(super) value: Result<Value, AnnotationError>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Value {
    Selector(Labels),
    Tolerations(Vec<Toleration>),
}

impl Namespace {
    /// Parses the annotations that Berth knows, and forgets the others.
    pub fn new(name: String, labels: Labels, annotations: &Labels) -> Self {
        let known = AnnotationKey::ALL.iter().filter_map(|key| Some(Annotation::new(key, annotations.get(key.name)?)));
        Self { name, labels, annotations: known.collect() }
    }

    /// This namespace, with the labels and annotations that only `stored` has, as a patch would leave it.
    pub fn merged_into(&self, stored: &Self) -> Self {
        let mut merged = self.clone();
        merged.labels = stored.labels.iter().chain(self.labels.iter()).collect();
        let both = || self.annotations.iter().chain(&stored.annotations);
        let annotations = AnnotationKey::ALL.iter().filter_map(|key| both().find(|found| found.key == key));
        merged.annotations = annotations.cloned().collect();
        merged
    }

    /// Validates a write that leaves the namespace like this. An annotation that is unchanged from `old`
    /// passes, so with no `old` every malformed one is reported.
    pub fn validate_write(&self, old: Option<&Self>, settings: &Settings) -> Verdict {
        let written = self.annotations.iter().filter(|new| old.is_none_or(|old| !old.annotations.contains(new)));
        let refusals = written.filter(|new| new.key.is_read(settings)).filter_map(Annotation::refusal).collect();
        Verdict { refusals, warnings: self.ignored_annotations(settings).collect(), ..Verdict::default() }
    }

    /// How a write that leaves the namespace like this changes what `policy` gives it or asks of it, if only
    /// those who may update the policy may do that. There is no `old` at the namespace's creation.
    pub fn guarded_change(&self, old: Option<&Self>, policy: &Policy) -> Option<Problem> {
        let member = old.filter(|old| policy.matches(old));
        if !policy.matches(self) {
            return member.map(|_| Problem::LeavesPolicy);
        }
        let label = &policy.spec.nodes_by_namespace_label;
        if member.and_then(|old| policy.node_label_for(old)) != policy.node_label_for(self) {
            return label.as_ref().map(|rule| Problem::ChangesNodeLabel(rule.namespace_label.clone()));
        }
        (member.is_none() && policy.reserves()).then_some(Problem::EntersPolicy)
    }

    /// The annotation that decides `subject`, if any does.
    pub(super) fn effective(&self, subject: Subject, settings: &Settings) -> Option<&Annotation> {
        self.annotations.iter().find(|found| found.key.subject == subject && found.key.is_read(settings))
    }

    /// The key and the text of that annotation.
    pub(crate) fn effective_text(&self, subject: Subject, settings: &Settings) -> Option<(&'static str, &str)> {
        self.effective(subject, settings).map(|found| (found.key.name, found.text.as_str()))
    }

    /// Warnings about annotations that look as if they applied, and do not.
    pub(super) fn ignored_annotations(&self, settings: &Settings) -> impl Iterator<Item = Warning> {
        self.annotations.iter().filter(|found| found.key.subject.is_enabled(settings)).filter_map(|found| {
            let problem = if found.key.is_read(settings) {
                match self.effective(found.key.subject, settings).filter(|winner| winner.value != found.value) {
                    Some(winner) => Problem::KeyOverridden(winner.key.name),
                    None => found.repeated_key()?,
                }
            } else {
                Problem::KeyNotRead(found.key.family?)
            };
            Some(Warning::Notice(Source::Annotation(found.key.name).reason(problem)))
        })
    }
}

impl Annotation {
    fn new(key: &'static AnnotationKey, text: &str) -> Self {
        let value = match key.subject {
            Subject::NodeSelector => parse_selector(text).map(Value::Selector).map_err(AnnotationError::from),
            _ => parse_tolerations(text).map(Value::Tolerations),
        };
        Self { key, text: text.to_owned(), value }
    }

    /// A pair of a selector that a later one overrides. People write `pool=a,pool=b` to mean either.
    fn repeated_key(&self) -> Option<Problem> {
        let Ok(Value::Selector(selector)) = &self.value else { return None };
        self.text.split(',').filter_map(|pair| pair.split_once('=')).find_map(|(key, written)| {
            let value = selector.get(key.trim()).filter(|value| *value != written.trim())?;
            Some(Problem::KeyRepeated { key: key.trim().into(), value: value.into() })
        })
    }

    fn refusal(&self) -> Option<Reason> {
        let is_default = self.key.subject == Subject::DefaultTolerations;
        let validate = if is_default { validate_default_toleration } else { validate_toleration };
        let error = match &self.value {
            Err(error) => error.clone(),
            Ok(Value::Selector(_)) => return None,
            Ok(Value::Tolerations(list)) if list.len() > MAX_LIST_LENGTH => AnnotationError::TooLong,
            Ok(Value::Tolerations(list)) => list.iter().enumerate().find_map(|(index, toleration)| {
                Some(AnnotationError::Toleration { index, error: validate(toleration).err()? })
            })?,
        };
        Some(Source::Annotation(self.key.name).reason(Problem::Malformed(error)))
    }
}
