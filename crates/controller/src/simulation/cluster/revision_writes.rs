//! How the API server stores ControllerRevisions.

use berth_cluster::{ErrorKind, Event, Version};
use berth_placement::rollout::Record;

use super::state::{Cluster, failure};
use super::templates::Variant;
use super::watches::Notification;
use crate::objects::{ControllerRef, HASH_LABEL, Key, Revision, Template};
use crate::reconciler::Failure;

impl Cluster<'_> {
    /// With no `number`, the revision has no owner and a generated name.
    pub(crate) fn create_revision(
        &mut self,
        set: usize,
        template: &Template,
        hash: &str,
        number: Option<i64>,
    ) -> Result<Revision, Failure> {
        let (key, owner) = (self.new_key(set), &self.sets[set].record);
        let name = owner.revision_name(if number.is_some() { hash } else { &key.uid.0 });
        if self.revisions.iter().any(|revision| revision.name == name) {
            return Err(failure(ErrorKind::Conflict, "the name is taken"));
        }
        let mut labels = owner.selector.match_labels.clone();
        labels.insert(HASH_LABEL, hash);
        self.revisions.push(Revision {
            key: key.clone(),
            name,
            version: Version::default(),
            controller: number.map_or(ControllerRef::None, |_| ControllerRef::DaemonSet(owner.key.uid.clone())),
            labels,
            terminating: false,
            number: number.unwrap_or(0),
            fingerprint: template.fingerprint,
            tolerations: template.placement().tolerations.clone(),
            probe_result: None,
            rollout: None,
        });
        self.update_revision(&key, |_| {})
    }

    pub(crate) fn update_revision(
        &mut self,
        key: &Key,
        update: impl FnOnce(&mut Revision),
    ) -> Result<Revision, Failure> {
        let index = self.find_revision(key)?;
        self.revisions[index].version = self.next_moment().version;
        update(&mut self.revisions[index]);
        self.notify(Notification::Revision(Event::Applied(self.revisions[index].clone())));
        Ok(self.revisions[index].clone())
    }

    pub(crate) fn delete_revision(&mut self, key: &Key) -> Result<(), Failure> {
        let revision = self.revisions.remove(self.find_revision(key)?);
        let version = self.next_moment().version;
        self.notify(Notification::Revision(Event::Deleted(Revision { version, ..revision })));
        Ok(())
    }

    /// The revisions that the DaemonSet's selector matches, whoever controls them.
    pub(crate) fn revisions_of(&self, set: usize) -> impl Iterator<Item = &Revision> {
        self.revisions.iter().filter(move |revision| revision.name.starts_with(&self.sets[set].record.name))
    }

    /// Whether the revision still has the version that a request names.
    pub(crate) fn is_unchanged(&self, named: &Revision) -> bool {
        self.revisions.iter().any(|revision| (&revision.key, revision.version) == (&named.key, named.version))
    }

    pub(crate) fn variant_with(&self, set: usize, revision: &Revision) -> Variant {
        let own = &self.sets[set];
        let fingerprint = |variant| self.templates.get(set, variant, own.edit).set.template.fingerprint;
        own.variants
            .all()
            .iter()
            .map(|period| period.state)
            .find(|&own| fingerprint(own) == revision.fingerprint)
            .unwrap()
    }

    /// The stored record of the present template's rollout.
    pub(crate) fn rollout_of(&self, set: usize) -> Option<&Record> {
        let mut records = self.revisions_of(set).filter_map(|revision| revision.rollout.as_deref());
        records.find(|record| record.template_generation == self.sets[set].record.template_number())
    }

    fn find_revision(&self, key: &Key) -> Result<usize, Failure> {
        let index = self.revisions.iter().position(|revision| revision.key == *key);
        index.ok_or_else(|| failure(ErrorKind::NotFound, "not found"))
    }
}
