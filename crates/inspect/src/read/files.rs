//! Manifests and dumps.

use std::path::PathBuf;

use berth_cluster::Resource;
use berth_manifest::text::STDIN;
use berth_manifest::{Error, Source, Subfolders};

use super::inventory::ClusterKind;
use super::objects::Object;
use super::pools::{MachineTemplates, PoolKind};
use super::{ExistingPod, Inventory, Json, Workload, embedded, kustomize, rollout_policy};
use crate::Kind;

/// The groups and kinds of the objects that hold Berth's settings and state.
const PUBLISHED_IN: [(&str, &str); 3] = [
    ("", "ConfigMap"),
    (Resource::LEASES.group, "Lease"),
    (Resource::VALIDATING_POLICIES.group, "ValidatingAdmissionPolicy"),
];

/// The contents of every `-f` and `-k`.
#[derive(Debug, Default)]
pub struct Files {
    sources: Vec<Source>,
    /// A kustomization, or a file that was named itself, that holds nothing at all.
    blank: Option<String>,
}

impl Files {
    /// Reads files, folders and `-`, and then builds `kustomizations`.
    pub fn read(
        arguments: &[PathBuf],
        subfolders: Subfolders,
        kustomizations: &[PathBuf],
    ) -> Result<Self, crate::Error> {
        let mut sources = berth_manifest::manifests(arguments, subfolders)?;
        let from_files = sources.len();
        for folder in kustomizations {
            sources.push(kustomize::build(folder)?);
        }
        let is_named = |source: &Source| arguments.iter().any(|path| path.as_os_str() == source.name());
        let mut named = sources[..from_files].iter().filter(|source| is_named(source)).chain(&sources[from_files..]);
        let blank = named.find(|source| source.documents().next().is_none()).map(|source| source.name().to_owned());
        Ok(Self { sources, blank })
    }

    /// Refuses the empty input that a failed `helm template` or `kubectl get` leaves, which would pass any check.
    pub fn require_objects(&self) -> Result<(), crate::Error> {
        if self.sources.iter().any(|source| source.name() == STDIN && source.objects().next().is_none()) {
            Err(crate::Error::EmptyStdin)
        } else if !self.sources.is_empty() && self.objects().next().is_none() {
            Err(crate::Error::EmptyFiles)
        } else if let Some(name) = &self.blank {
            Err(crate::Error::EmptyFile(name.clone()))
        } else {
            Ok(())
        }
    }

    fn objects(&self) -> impl Iterator<Item = Result<berth_manifest::Object<'_>, Error>> {
        self.sources.iter().flat_map(Source::objects)
    }

    /// What bears on placement, with the workloads of these `kinds`. A custom one among them stands for all such.
    pub(crate) fn inventory(&self, kinds: &[Kind], default_namespace: &str) -> Result<Inventory, Error> {
        let (mut inventory, mut pools, mut machine_templates) =
            (Inventory::default(), Vec::new(), MachineTemplates::default());
        let wants_embedded = kinds.iter().any(|kind| matches!(kind, Kind::Custom(_)));
        for object in self.objects() {
            let object = object?;
            let (group, name) = (object.group(), &*object.kind);
            let cluster_kind =
                ClusterKind::ALL.iter().find(|(_, kind, resource)| (resource.group, *kind) == (group, name));
            if let Some((cluster_kind, ..)) = cluster_kind {
                inventory.add(*cluster_kind, &object, false)?;
            } else if let Some(kind) = Kind::of(group, name) {
                if kinds.contains(&kind) {
                    inventory.add_workload(Workload::decode(kind, &object, default_namespace)?, false);
                }
            } else if matches!((group, name), ("", "ServiceAccount") | ("scheduling.k8s.io", "PriorityClass")) {
                inventory.prerequisites.insert(Json::decode::<Object>(&object)?.metadata.name);
            } else if (group, name) == (rollout_policy::KIND.1.group, rollout_policy::KIND.0) {
                inventory.add_rollout_policy(&object, false)?;
            } else if let Some(kind) = PoolKind::of(group, name) {
                pools.push((kind, object));
            } else if group == MachineTemplates::GROUP {
                machine_templates.add(name, &object, default_namespace);
            } else if PUBLISHED_IN.contains(&(group, name)) {
                inventory.installation.add(&object);
            } else {
                check_kind(&object)?;
                if wants_embedded {
                    embedded::read(&object, default_namespace, &mut inventory)?;
                }
            }
        }
        // A node group may come before its machine template.
        for (kind, object) in pools {
            inventory.pools.add(kind, &object, &machine_templates, default_namespace)?;
        }
        Ok(inventory)
    }

    /// Hands over the pods one at a time.
    pub(crate) fn pods(&self, default_namespace: &str, mut each: impl FnMut(ExistingPod)) -> Result<(), Error> {
        for object in self.objects() {
            let object = object?;
            if Kind::of(object.group(), &object.kind) == Some(Kind::Pod) {
                let mut pod: ExistingPod = Json::decode(&object)?;
                if pod.meta.namespace.is_empty() {
                    default_namespace.clone_into(&mut pod.meta.namespace);
                }
                each(pod);
            }
        }
        Ok(())
    }
}

/// A typo in a kind that matters must not pass for an unknown kind, or a check would pass without it.
fn check_kind(object: &berth_manifest::Object) -> Result<(), Error> {
    let (group, name) = (object.group(), &*object.kind);
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err(object.error_at(&["kind"], format!("kind: {name:?} is not the name of a kind")));
    }
    // A custom resource's group always has a dot, and Berth has no other kind to confuse with its own.
    let is_ours = !group.contains('.') || group == "berth.dev" || group.ends_with(".berth.dev");
    if is_ours && name.to_ascii_lowercase().ends_with("list") && !name.ends_with("List") {
        let message =
            format!("{} has no kind {name}; did you mean a list, such as List or NodeList?", object.api_version);
        return Err(object.error_at(&["kind"], message));
    }
    let workloads = Kind::ALL.into_iter().filter_map(|kind| Some((kind.name(), kind.resource()?)));
    let pools = PoolKind::ALL.map(|(_, kind, resource)| (kind, resource));
    let mut known = ClusterKind::ALL
        .map(|(_, kind, resource)| (kind, resource))
        .into_iter()
        .chain(workloads)
        .chain(pools)
        .chain([rollout_policy::KIND]);
    match known.find(|(kind, resource)| {
        (is_ours || resource.group == group) && berth_manifest::closest(name, [*kind]).is_some()
    }) {
        Some((kind, resource)) if (resource.group, kind) != (group, name) => {
            let version = format!("{}/{}", resource.group, resource.version);
            let (found, meant) = (&object.api_version, version.trim_start_matches('/'));
            Err(object.error_at(&["kind"], format!("{found} has no kind {name}; did you mean {kind} in {meant}?")))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_in_the_wrong_case_does_not_hide_its_items() {
        let check = |api_version: &str, kind: &str| {
            let source = Source::parse("in", format!("apiVersion: {api_version}\nkind: {kind}\nitems: []\n")).unwrap();
            source.objects().try_for_each(|object| check_kind(&object?)).map_err(|error| error.to_string())
        };
        for kind in ["list", "LIST", "Nodelist"] {
            assert!(check("v1", kind).unwrap_err().starts_with(&format!("in:2:1: v1 has no kind {kind};")));
        }
        assert_eq!((check("v1", "NodeList"), check("example.com/v1", "Playlist")), (Ok(()), Ok(())));
    }
}
