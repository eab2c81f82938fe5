//! A workload, and the pod that its controller would send to the API server.

use std::collections::BTreeMap;

use berth_manifest::Location;
use berth_placement::admission::Pod;
use berth_placement::builtin::{Needs, add_controller_labels};
use berth_placement::daemon::DaemonSpec;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::objects::{Meta, Object};
use super::state::WorkloadState;
use super::{Json, normalize};
use crate::{Code, Kind, Note, Target, some_of};

/// How a container's name or image begins where Berth had to make it up.
const PLACEHOLDER: &str = "unnamed-container-";

#[derive(Debug)]
pub(crate) struct Workload {
    pub kind: Kind,
    /// The name is `generateName` where there is no other, and the namespace is never empty.
    pub meta: Meta,
    /// The pod before admission. A DaemonSet's has the daemon tolerations.
    pub pod: Pod,
    pub needs: Needs,
    pub state: WorkloadState,
    /// Where its object starts, if that is in a file.
    pub location: Option<Location>,
    /// Where an object of a custom kind has the template.
    pub path: Option<String>,
    /// The pod template, or the whole of a Pod, with the fields that Berth does not know.
    template: Box<RawValue>,
    /// The names of a StatefulSet's claim templates.
    claims: Vec<String>,
}

#[derive(Deserialize)]
struct WithSpec<T> {
    spec: T,
}

#[derive(Deserialize)]
struct WithTemplate<T> {
    template: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CronSpec<T> {
    job_template: WithSpec<WithTemplate<T>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Claims {
    volume_claim_templates: Option<Vec<Object>>,
}

#[derive(Deserialize)]
struct TemplateMeta {
    metadata: Option<Meta>,
}

/// Gives `pod` what policies go by beside its spec. Who will ask for a lone pod is known only once it is stored.
fn describe_requester(pod: &mut Pod, kind: Kind, workload: &Meta, template: Option<Meta>) {
    let mut labels = template.unwrap_or_default().labels;
    add_controller_labels(kind.name(), &workload.name, &mut labels);
    if kind == Kind::Pod && workload.uid.is_some() {
        pod.set_stored_metadata(labels, &workload.annotations, workload.daemon_set().map(|owner| owner.name.as_str()));
    } else {
        (pod.labels, pod.requester.daemon_set) = (labels, (kind == Kind::DaemonSet).then(|| workload.name.clone()));
    }
}

fn template<T: DeserializeOwned, J: Json>(kind: Kind, json: &J) -> Result<T, J::Error> {
    Ok(match kind {
        Kind::Pod => json.decode()?,
        Kind::CronJob => json.decode::<WithSpec<CronSpec<T>>>()?.spec.job_template.spec.template,
        _ => json.decode::<WithSpec<WithTemplate<T>>>()?.spec.template,
    })
}

impl Workload {
    pub(super) fn decode<J: Json>(kind: Kind, json: &J, default_namespace: &str) -> Result<Self, J::Error> {
        let Object::<Claims> { metadata: mut meta, spec, .. } = json.decode()?;
        meta.complete(json, default_namespace)?;
        let mut pod = template::<WithSpec<Pod>, _>(kind, json)?.spec;
        pod.from_daemon_set_controller = kind == Kind::DaemonSet || meta.daemon_set().is_some();
        describe_requester(&mut pod, kind, &meta, template::<TemplateMeta, _>(kind, json)?.metadata);
        if kind == Kind::DaemonSet {
            let daemon = DaemonSpec::new(&normalize::native(template::<WithSpec<Value>, _>(kind, json)?.spec));
            let daemon = daemon.map_err(|error| json.invalid(&["spec", "template", "spec"], error.to_string()))?;
            pod.placement = daemon.placement().clone();
        }
        Ok(Self {
            kind,
            meta,
            pod,
            needs: template::<WithSpec<Needs>, _>(kind, json)?.spec,
            // Placement does not depend on it, so a fault in it is the API server's to refuse.
            state: json.decode().unwrap_or_default(),
            location: json.location(),
            path: None,
            template: template(kind, json)?,
            claims: spec.volume_claim_templates.into_iter().flatten().map(|claim| claim.metadata.name).collect(),
        })
    }

    /// The pods that a controller makes from the `template` at `path` in an object of a custom kind.
    pub(super) fn embedded(
        kind: Kind,
        meta: Meta,
        path: String,
        mut template: Value,
    ) -> Result<Self, serde_json::Error> {
        // Such a controller often fills these in, and a dry run needs them.
        let containers = template.pointer_mut("/spec/containers").and_then(Value::as_array_mut).into_iter().flatten();
        for (index, container) in containers.filter_map(Value::as_object_mut).enumerate() {
            for field in ["name", "image"] {
                container.entry(field).or_insert_with(|| format!("{PLACEHOLDER}{index}").into());
            }
        }
        let mut pod = Pod::deserialize(&template["spec"])?;
        describe_requester(&mut pod, kind, &meta, TemplateMeta::deserialize(&template)?.metadata);
        Ok(Self {
            kind,
            meta,
            pod,
            needs: Needs::deserialize(&template["spec"])?,
            state: WorkloadState::default(),
            location: None,
            path: Some(path),
            template: serde_json::value::to_raw_value(&template)?,
            claims: Vec::new(),
        })
    }

    /// Whether a dry run of its pod has a name or an image that its real pods will not.
    pub(crate) fn has_placeholder(&self) -> bool {
        self.path.is_some() && self.template.get().contains(PLACEHOLDER)
    }

    pub(crate) fn target(&self) -> Target {
        Target { kind: self.kind, name: self.meta.name.clone() }
    }

    /// Whether this is a pod that an API server has admitted already.
    pub(crate) fn is_stored_pod(&self) -> bool {
        self.kind == Kind::Pod && self.meta.uid.is_some()
    }

    /// Whether this is the DaemonSet by which Berth's controller detects another. It is meant to have no node.
    pub(crate) fn is_canary(&self) -> bool {
        let manager = self.meta.labels.get("app.kubernetes.io/managed-by");
        self.meta.name == berth_placement::daemon::CANARY && manager.is_some_and(|manager| manager == "berth")
    }

    /// Whether the API server makes up its name, so that two alike are two workloads.
    pub(crate) fn has_generated_name(&self) -> bool {
        self.meta.generate_name.as_ref() == Some(&self.meta.name)
    }

    /// A warning if its node selector has keys with no value. What those mean depends on how it is applied.
    pub(crate) fn selector_without_value(&self) -> Option<Note> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Spec {
            node_selector: BTreeMap<String, Option<IgnoredAny>>,
        }

        let template = Some(self.template.get()).filter(|text| self.location.is_some() && text.contains("null"))?;
        let pairs = serde_json::from_str::<WithSpec<Spec>>(template).ok()?.spec.node_selector;
        let keys = some_of(pairs.iter().filter(|(_, value)| value.is_none()).map(|(key, _)| key), 3);
        (!keys.is_empty()).then(|| {
            let message = format!(
                "nodeSelector has no value for {keys}: kubectl apply drops such a key, as this plan does, \
                 but kubectl create and Helm select the empty value"
            );
            Note::new(Code::SelectorWithoutValue, message).fix(r#"write "" for the empty value, or remove the key"#)
        })
    }

    pub(crate) fn template(&self) -> Result<Value, serde_json::Error> {
        serde_json::from_str(self.template.get()).map(normalize::native)
    }

    /// The pod of any other kind, under a name that cannot be taken.
    pub(crate) fn new_pod(&self) -> Result<Value, serde_json::Error> {
        let template = self.template()?;
        let mut spec = serde_json::Map::deserialize(&template["spec"])?;
        // A stored pod may have these, and a new one may not.
        spec.remove("ephemeralContainers");
        if !self.claims.is_empty() {
            let mut volumes = spec.get("volumes").and_then(Value::as_array).cloned().unwrap_or_default();
            volumes.retain(|volume| !self.claims.iter().any(|claim| volume["name"] == *claim));
            let claimed = |name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
            volumes.extend(self.claims.iter().map(claimed));
            spec.insert("volumes".into(), volumes.into());
        }
        let mut labels = template["metadata"]["labels"].as_object().cloned().unwrap_or_default();
        labels.extend(self.pod.labels.iter().map(|(key, value)| (key.to_owned(), json!(value))));
        let metadata = json!({
            "generateName": format!("{}-", self.meta.name.trim_end_matches('-')),
            "labels": labels,
            "annotations": template["metadata"]["annotations"],
        });
        Ok(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
    }
}
