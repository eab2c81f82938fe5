//! `berth manifests`.

use std::io::Write;
use std::path::PathBuf;

use berth_placement::admission_policies::{self, ApiVersion};
use berth_placement::installation::WebhookSettings;
use berth_webhook::companion::manifests::prober_policy;
use berth_webhook::manifests::{FailurePolicy, Registration, ca_bundle};
use clap::builder::NonEmptyStringValueParser;
use serde_json::Value;

use super::rule_flags::PluginFlags;
use crate::{Outcome, flags};

const EXAMPLES: &str = "\
Examples:
  berth manifests crds | kubectl apply -f -
  berth manifests admission-policies --exempt-namespace calico-system | kubectl apply -f -
  berth manifests webhooks --url https://berth.example:8443 --ca-file ca.crt \\
    --exempt-namespace calico-system | kubectl apply -f -";

/// Print the objects that install Berth in a cluster
#[derive(clap::Args)]
#[command(after_long_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    manifest: Manifest,
}

#[derive(clap::Subcommand)]
enum Manifest {
    /// Print the PlacementPolicy and RolloutPolicy CRDs
    Crds,
    /// Print the webhook configurations for a `berth webhook` that runs outside the cluster
    Webhooks(Webhooks),
    /// Print admission policies that do the work of PodNodeSelector and PodTolerationRestriction, with nothing to run
    AdmissionPolicies(AdmissionPolicies),
}

#[derive(clap::Args)]
struct AdmissionPolicies {
    /// The version in which the cluster serves MutatingAdmissionPolicies
    #[arg(long, value_enum, value_name = "VERSION", default_value = "v1")]
    api_version: PolicyVersion,
    /// Leave this namespace out, as kube-system always is. Repeatable
    #[arg(long, value_name = "NS", value_delimiter = ',', value_parser = flags::namespace)]
    exempt_namespace: Vec<String>,
    #[command(flatten)]
    plugins: PluginFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum PolicyVersion {
    /// Kubernetes 1.36 and later
    V1,
    /// Kubernetes 1.34 and 1.35, with a feature gate
    V1beta1,
}

impl AdmissionPolicies {
    fn objects(self) -> anyhow::Result<Vec<Value>> {
        let Self { api_version, exempt_namespace, plugins } = self;
        let mut settings = WebhookSettings { settings: plugins.settings(), ..WebhookSettings::default() };
        (settings.enforcement, settings.daemon_set_controllers) =
            (plugins.enforcement, plugins.daemonset_controller_user);
        if let Some(file) = &plugins.admission_control_config_file {
            let loaded = berth_apiserver_config::load_mounted(file, &plugins.mounts);
            loaded.warnings.iter().try_for_each(|warning| writeln!(std::io::stderr(), "warning: {warning}"))?;
            settings.config = loaded.config?;
        }
        let version = match api_version {
            PolicyVersion::V1 => ApiVersion::V1,
            PolicyVersion::V1beta1 => ApiVersion::V1beta1,
        };
        Ok(admission_policies::objects(settings, &exempt_namespace, version)?.into())
    }
}

#[derive(clap::Args)]
struct Webhooks {
    /// Where the API server reaches the webhook
    #[arg(long, value_name = "https://HOST:PORT", value_parser = url)]
    url: String,
    /// The authority that signed the webhook's certificate, in PEM
    #[arg(long, value_name = "FILE")]
    ca_file: PathBuf,
    /// Check bindings too. While the webhook is down, no pod outside the exempt namespaces is scheduled
    #[arg(long)]
    bindings: bool,
    /// Send DaemonSets in namespaces labelled berth.dev/companion=enabled to `berth webhook --companion`
    #[arg(long)]
    companion: bool,
    /// The user that the webhook runs as. Adds a ValidatingAdmissionPolicy under which that user can
    /// create pods only as dry runs
    #[arg(long, value_name = "USER", requires = "companion", value_parser = NonEmptyStringValueParser::new())]
    webhook_user: Option<String>,
    /// Leave this namespace out, as kube-system always is. List Berth's own, the CNI's and the node
    /// autoscaler's. Repeatable
    #[arg(long, value_name = "NS", value_delimiter = ',', value_parser = flags::namespace)]
    exempt_namespace: Vec<String>,
    /// Admit requests unchecked while the webhook is down. This suits a trial with --enforcement warn
    #[arg(long)]
    fail_open: bool,
}

/// Accepts what the API server does in `clientConfig.url`, so that a mistake shows here.
fn url(text: &str) -> Result<String, &'static str> {
    let usable = |uri: http::Uri| uri.scheme_str() == Some("https") && uri.host().is_some_and(|host| !host.is_empty());
    let usable = text.parse().is_ok_and(usable) && !text.contains(['?', '#', '@']);
    usable.then(|| text.to_owned()).ok_or("expected https://HOST:PORT, with no user, query or fragment")
}

pub(crate) fn run(args: Args) -> anyhow::Result<Outcome> {
    let objects = match args.manifest {
        Manifest::Crds => vec![berth_placement::policy::definition(), berth_placement::rollout::definition()],
        Manifest::AdmissionPolicies(flags) => flags.objects()?,
        Manifest::Webhooks(flags) => Registration {
            url: flags.url,
            ca_bundle: ca_bundle(&flags.ca_file)?,
            exempt_namespaces: flags.exempt_namespace,
            bindings: flags.bindings,
            companion: flags.companion,
            failure_policy: if flags.fail_open { FailurePolicy::Ignore } else { FailurePolicy::Fail },
        }
        .configurations()
        .into_iter()
        .chain(flags.webhook_user.iter().flat_map(|user| prober_policy(user)))
        .collect(),
    };
    let documents = objects.iter().map(berth_manifest::yaml::to_string).collect::<Result<Vec<_>, _>>()?;
    std::io::stdout().write_all(documents.join("---\n").as_bytes())?;
    Ok(Outcome::Fine)
}
