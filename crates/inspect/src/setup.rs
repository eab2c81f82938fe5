//! How the cluster is set up: what Berth has published there, unless a flag says otherwise.

use berth_placement::admission::{ClusterConfig, Namespace, Settings};
use berth_placement::companion::{ENABLED, NAMESPACE_LABEL};
use berth_placement::installation::{Coverage, WebhookSettings};
use berth_placement::policy::Mode;
use serde::Serialize;

use crate::nodes::NodeIndex;
use crate::read::{Inventory, Workload};

/// What the flags say about the cluster.
#[derive(Clone, Debug)]
pub struct Assumptions {
    /// The two plugins, as the webhook's flags set them.
    pub settings: Settings,
    /// Their cluster-wide configuration.
    pub config: ClusterConfig,
    /// Which parts of those two are more than a default.
    pub given: Given,
    /// Whether the API server runs the two plugins itself, for every namespace.
    pub in_tree: bool,
    /// Namespaces that the webhook leaves out, beside `kube-system`.
    pub exempt: Vec<String>,
    /// The plugins that only the API server runs.
    pub builtins: Builtins,
    /// Who places daemon pods, unless that is to be found out.
    pub controller: Option<Controller>,
    /// Namespaces that the webhook is proposed to cover and enforce in.
    pub cover: Vec<String>,
    /// Whether a webhook that only warns is proposed to enforce.
    pub enforce: bool,
}

/// The flags that have a default, and so override the published settings only where they are given.
#[derive(Clone, Copy, Debug)]
pub struct Given {
    /// `--enable-admission-plugins`.
    pub plugins: bool,
    /// `--admission-control-config-file`.
    pub config: bool,
    /// `--implied-toleration-seconds`.
    pub implied_seconds: bool,
}

/// Which of the API server's own plugins are on, and which of Berth's two are named as off.
#[derive(Clone, Debug)]
pub struct Builtins {
    /// RuntimeClass.
    pub runtime_class: bool,
    /// ExtendedResourceToleration.
    pub extended_resource_toleration: bool,
    /// DefaultTolerationSeconds.
    pub default_toleration_seconds: bool,
    /// `--disable-admission-plugins`.
    pub disabled: Vec<&'static str>,
}

/// Who places daemon pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Controller {
    /// Kubernetes' own controller.
    Stock,
    /// Berth's.
    Takeover,
    /// Kubernetes' own, from templates that Berth edits in the namespaces that opt in.
    Companion,
}

/// What Berth's webhook, or its admission policies, do in one namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Enforcement {
    /// It changes and refuses pods.
    Enforced,
    /// It only warns.
    WarnOnly,
    /// It is not called.
    NotCovered,
    /// It is not called, because the namespace is left out by name.
    Exempt,
}

impl Enforcement {
    pub(crate) fn is_covered(self) -> bool {
        matches!(self, Self::Enforced | Self::WarnOnly)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Setup<'a> {
    pub flags: &'a Assumptions,
    pub published: Option<&'a WebhookSettings>,
    /// The admission policies, if they are what stands in for the two plugins.
    pub admission_policies: Option<&'a WebhookSettings>,
    pub settings: Settings,
    pub config: &'a ClusterConfig,
    pub coverage: Coverage,
    pub mode: Mode,
    pub controller: Controller,
    /// The user that Berth's controller creates daemon pods as, if it places them and has said.
    pub controller_user: Option<&'a str>,
    cover: &'a [String],
    /// Whether only some of the admission policies' objects exist.
    lacks_part: bool,
    /// Whether `--enforce` is in effect.
    enforces: bool,
    /// Whether a webhook is assumed that the cluster is known not to have.
    assumes_webhook: bool,
}

impl<'a> Setup<'a> {
    pub(crate) fn new(flags: &'a Assumptions, inventory: &'a Inventory, nodes: &NodeIndex) -> Self {
        let (installation, coverage) = (&inventory.installation, inventory.coverage_today());
        let published = installation.webhook.as_ref();
        let has_companion = coverage.hooks().is_some_and(|hooks| hooks.companion)
            && published.is_none_or(|webhook| webhook.companion && webhook.enforcement == Mode::Enforce);
        let controller = flags.controller.unwrap_or_else(|| match (installation.is_taken_over(nodes), has_companion) {
            (true, _) => Controller::Takeover,
            (false, true) => Controller::Companion,
            (false, false) => Controller::Stock,
        });
        let lease = installation.controller.as_ref().filter(|_| controller == Controller::Takeover);
        // A preview of the first installation needs the present as it is.
        let is_previewed = flags.enforce
            || !flags.cover.is_empty()
            || inventory.coverage_proposed() != coverage
            || installation.admission_policies.proposed.is_some();
        let setup = Self {
            assumes_webhook: coverage == Coverage::Unregistered && published.is_none() && !is_previewed,
            flags,
            published,
            admission_policies: None,
            lacks_part: installation.admission_policies.missing.is_some(),
            settings: flags.settings.clone(),
            config: &flags.config,
            coverage,
            mode: published.map_or(Mode::Enforce, |webhook| webhook.enforcement),
            controller,
            controller_user: lease.and_then(|lease| lease.record.user.as_deref()),
            cover: &[],
            enforces: false,
        };
        setup.with_plugins(installation.admission_policies.stored.as_ref())
    }

    /// Takes the two plugins' settings from these admission `policies`, or else from the webhook.
    fn with_plugins(self, policies: Option<&'a WebhookSettings>) -> Self {
        let flags = self.flags;
        let is_on_trial =
            |policies: &WebhookSettings| policies.enforcement == Mode::Warn && self.webhook_runs_plugins();
        let admission_policies = policies.filter(|policies| !flags.in_tree && !is_on_trial(policies));
        // Neither says anything about plugins that the API server runs.
        let Some(source) = admission_policies.or(self.published).filter(|_| !flags.in_tree) else { return self };
        let config = if flags.given.config { &flags.config } else { &source.config };
        Self { admission_policies, settings: flags.over(&source.settings), config, ..self }
    }

    /// Whether the webhook is known to enforce either plugin.
    pub(crate) fn webhook_runs_plugins(&self) -> bool {
        self.published.is_some_and(|WebhookSettings { enforcement, settings, .. }| {
            *enforcement == Mode::Enforce && (settings.node_selector || settings.toleration_restriction)
        })
    }

    /// The set-up as the files would leave it, and after `--cover` and `--enforce`.
    pub(crate) fn proposing(mut self, inventory: &'a Inventory) -> Self {
        if let Some(policies) = &inventory.installation.admission_policies.proposed {
            self = Self { lacks_part: false, ..self }.with_plugins(Some(policies));
        }
        let coverage = inventory.coverage_proposed();
        let mode = if self.flags.enforce { Mode::Enforce } else { self.mode };
        let is_absent = coverage == Coverage::Unregistered && self.published.is_none();
        let assumes_webhook = self.assumes_webhook || (is_absent && self.flags.enforce);
        Self { coverage, mode, cover: &self.flags.cover, enforces: self.flags.enforce, assumes_webhook, ..self }
    }

    /// Where no webhook is known, one with the default registration is assumed: that is what someone
    /// who tries a policy before installing Berth wants to see.
    pub(crate) fn enforcement(&self, Namespace { name, labels, .. }: &Namespace) -> Enforcement {
        if self.cover.contains(name) {
            return Enforcement::Enforced;
        }
        let is_exempt = self.coverage.hooks().map_or(name == "kube-system", |hooks| hooks.exempts(name));
        if is_exempt || self.flags.exempt.contains(name) {
            Enforcement::Exempt
        } else if self.coverage.covers(labels) == Some(false) && !self.is_not_installed() {
            Enforcement::NotCovered
        } else if self.mode == Mode::Warn {
            Enforcement::WarnOnly
        } else {
            Enforcement::Enforced
        }
    }

    /// What becomes of the two plugins' rules in a namespace where the webhook does as `webhook` says.
    pub(crate) fn plugin_enforcement(&self, Namespace { name, .. }: &Namespace, webhook: Enforcement) -> Enforcement {
        let is_exempt = |policies: &WebhookSettings| {
            policies.coverage.hooks().is_some_and(|it| it.exempts(name)) || self.flags.exempt.contains(name)
        };
        let own = match self.admission_policies {
            _ if self.flags.in_tree || self.cover.contains(name) => return Enforcement::Enforced,
            None => return webhook,
            Some(policies) if is_exempt(policies) => Enforcement::Exempt,
            Some(_) if self.lacks_part => Enforcement::NotCovered,
            Some(policies) if policies.enforcement == Mode::Warn && !self.enforces => Enforcement::WarnOnly,
            Some(_) => return Enforcement::Enforced,
        };
        if self.webhook_runs_plugins() { webhook } else { own }
    }

    /// What stands in for the two plugins, for messages.
    pub(crate) fn plugin_runner(&self) -> &'static str {
        if self.admission_policies.is_some() { "Berth's admission policy" } else { "Berth's webhook" }
    }

    /// Whether the cluster has no trace of Berth's webhook, and the model stands in for it.
    pub(crate) fn is_not_installed(&self) -> bool {
        self.assumes_webhook
    }

    /// Whether the DaemonSet `workload` gets its pods on the nodes that admission leaves it.
    pub(crate) fn follows_admission(&self, workload: &Workload, namespace: &Namespace) -> bool {
        match self.controller {
            Controller::Stock => false,
            Controller::Takeover => true,
            Controller::Companion => {
                workload.meta.owner_references.is_empty()
                    && namespace.labels.get(NAMESPACE_LABEL).is_some_and(|value| value == ENABLED)
            }
        }
    }

    /// The user of Berth's controller, if the webhook or the admission policies do not take it for a DaemonSet controller.
    pub(crate) fn unlisted_controller(&self) -> Option<&'a str> {
        let listed = &self.admission_policies.or(self.published)?.daemon_set_controllers;
        self.controller_user.filter(|user| !listed.iter().any(|listed| listed == user))
    }
}

impl Assumptions {
    /// `published`, with whatever the flags say in its place.
    fn over(&self, published: &Settings) -> Settings {
        let Self { settings: own, given, builtins, .. } = self;
        let plugins = if given.plugins { own } else { published };
        let extra = if own.extra_annotations.is_empty() { published } else { own };
        Settings {
            node_selector: plugins.node_selector && !builtins.disabled.contains(&"PodNodeSelector"),
            toleration_restriction: plugins.toleration_restriction
                && !builtins.disabled.contains(&"PodTolerationRestriction"),
            strict: own.strict || published.strict,
            extra_annotations: extra.extra_annotations.clone(),
            implied_seconds: if given.implied_seconds { own } else { published }.implied_seconds,
        }
    }
}
