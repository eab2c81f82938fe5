//! The API server's own count of requests, which the code under test cannot influence.

use std::collections::BTreeMap;

use http::Method;

use crate::Api;

type Labels = BTreeMap<String, String>;

/// A reading of `apiserver_request_total`, to narrow down and add up.
///
/// `api.requests().await.since(&before).verb("POST").resource("pods").real().code(201).total()`
///
/// The server counts a request just after it replies, and a watch when it ends. A restart sets the counts to zero.
/// The `Debug` form lists what is left, for an assertion's message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Requests(BTreeMap<Labels, u64>);

impl Api {
    /// Reads the API server's request counters.
    pub async fn requests(&self) -> Requests {
        Requests::parse(self.request(Method::GET, "/metrics").await.as_str().expect("metrics are text"))
    }
}

impl Requests {
    fn parse(metrics: &str) -> Self {
        let series = |line: &str| {
            let (labels, count) = line.split_once("} ")?;
            let labels = labels.split(',').filter_map(|pair| pair.split_once('='));
            let labels = labels.map(|(name, value)| (name.to_owned(), value.trim_matches('"').to_owned()));
            #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a count, such as 1e+06")]
            Some((labels.filter(|(_, value)| !value.is_empty()).collect(), count.parse::<f64>().ok()? as u64))
        };
        let lines = metrics.lines().filter_map(|line| line.strip_prefix("apiserver_request_total{"));
        Self(lines.map(|line| series(line).unwrap_or_else(|| panic!("cannot read the metric {line}"))).collect())
    }

    /// What has been added since an earlier reading.
    pub fn since(&self, earlier: &Self) -> Self {
        let added = self.0.iter().map(|(labels, count)| {
            let added = count.checked_sub(earlier.0.get(labels).copied().unwrap_or(0));
            (labels.clone(), added.expect("a counter fell: the API server restarted between the readings"))
        });
        Self(added.filter(|(_, count)| *count > 0).collect())
    }

    /// Those with this verb: `GET`, `LIST`, `WATCH`, `POST`, `PUT`, `PATCH`, `APPLY` or `DELETE`.
    pub fn verb(&self, verb: &str) -> Self {
        self.having("verb", |it| it == verb)
    }

    /// Those that write, dry runs and refused ones included.
    pub fn writes(&self) -> Self {
        self.having("verb", |verb| ["POST", "PUT", "PATCH", "APPLY", "DELETE", "DELETECOLLECTION"].contains(&verb))
    }

    /// The writes and dry runs of the kinds that a DaemonSet controller makes.
    pub fn controller_writes(&self) -> Self {
        let kinds = ["pods", "daemonsets", "daemonsets/status", "controllerrevisions", "events"];
        let writes = self.writes().resources(&kinds);
        // The scheduler's events.
        writes.except(&writes.group("events.k8s.io"))
    }

    /// Those for exactly this resource or subresource, such as `pods` or `pods/status`.
    pub fn resource(&self, resource: &str) -> Self {
        self.resources(&[resource])
    }

    /// Those for any of these resources or subresources.
    pub fn resources(&self, resources: &[&str]) -> Self {
        self.matching(|labels| {
            let actual = (label(labels, "resource"), label(labels, "subresource"));
            resources.iter().any(|wanted| wanted.split_once('/').unwrap_or((wanted, "")) == actual)
        })
    }

    /// Those for this API group. The core group is `""`.
    pub fn group(&self, group: &str) -> Self {
        self.having("group", |it| it == group)
    }

    /// Those that are not among `others`, a narrowing of the same reading.
    pub fn except(&self, others: &Self) -> Self {
        self.matching(|labels| !others.0.contains_key(labels))
    }

    /// The dry runs.
    pub fn dry_runs(&self) -> Self {
        self.having("dry_run", |it| !it.is_empty())
    }

    /// Those that are not dry runs.
    pub fn real(&self) -> Self {
        self.having("dry_run", str::is_empty)
    }

    /// Those answered with this HTTP status.
    pub fn code(&self, code: u16) -> Self {
        self.having("code", |it| it.parse() == Ok(code))
    }

    /// How many there are.
    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }

    /// How many pods were really created.
    pub fn pods_created(&self) -> u64 {
        self.verb("POST").resource("pods").real().code(201).total()
    }

    fn having(&self, name: &str, test: impl Fn(&str) -> bool) -> Self {
        self.matching(|labels| test(label(labels, name)))
    }

    fn matching(&self, test: impl Fn(&Labels) -> bool) -> Self {
        let mut kept = self.clone();
        kept.0.retain(|labels, _| test(labels));
        kept
    }
}

fn label<'a>(labels: &'a Labels, name: &str) -> &'a str {
    labels.get(name).map_or("", String::as_str)
}
