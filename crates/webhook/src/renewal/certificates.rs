//! The certificates that the replicas share: when to renew, and which one to serve.
//!
//! Each certificate signs itself, so there is no authority's key to guard or to outlive. The newest two are
//! trusted, and a replica moves to the newer only once the API servers have had time to learn of it.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::{SignedDuration, Timestamp};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use serde::{Deserialize, Serialize};

/// How far a certificate is backdated, since an API server's clock may be behind ours.
const CLOCK_SKEW: Duration = Duration::from_hours(1);
/// Far longer than an API server takes to see a change to a webhook configuration.
const MAX_PROPAGATION_DELAY: Duration = Duration::from_mins(1);

/// A certificate and its key, in PEM.
#[derive(Clone, PartialEq, Eq, Deserialize, Serialize)]
pub(super) struct ServingCertificate {
    host: String,
    issued: Timestamp,
    pub(super) expires: Timestamp,
    certificate: String,
    key: String,
}

impl ServingCertificate {
    pub(super) fn issue(host: &str, lifetime: Duration, now: Timestamp) -> Result<Self, rcgen::Error> {
        // A certificate's dates have no fractions.
        let issued = Timestamp::from_second(now.as_second()).map_err(|_| rcgen::Error::Time)?;
        let expires = issued.checked_add(lifetime).map_err(|_| rcgen::Error::Time)?;
        let date = |time: Timestamp| rcgen::date_time_ymd(1970, 1, 1) + time.as_duration().unsigned_abs();
        let mut params = CertificateParams::new([host.to_owned()])?;
        params.distinguished_name.push(DnType::CommonName, "berth-webhook");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        (params.not_before, params.not_after) = (date(issued) - CLOCK_SKEW, date(expires));
        let key = KeyPair::generate()?;
        let certificate = params.self_signed(&key)?.pem();
        Ok(Self { host: host.to_owned(), issued, expires, certificate, key: key.serialize_pem() })
    }

    /// `None` if the text is damaged, or the key is not the certificate's.
    pub(super) fn server_config(&self) -> Option<ServerConfig> {
        let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes()).ok()?;
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).ok()?;
        crate::tls::server_config(vec![certificate], key, WebPkiClientVerifier::no_client_auth()).ok()
    }

    fn lifetime(&self) -> Duration {
        between(self.issued, self.expires)
    }
}

/// What the Secret holds.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct StoredCertificates {
    pub(super) current: ServingCertificate,
    pub(super) previous: Option<ServingCertificate>,
}

impl StoredCertificates {
    /// Reads a Secret's entry, if it is whole and made for `host`.
    pub(super) fn decode(entry: &str, host: &str) -> Option<Self> {
        let stored: Self = serde_json::from_slice(&BASE64_STANDARD.decode(entry).ok()?).ok()?;
        let usable = stored.all().all(|certificate| certificate.host == host && certificate.server_config().is_some());
        usable.then_some(stored)
    }

    pub(super) fn encode(&self) -> String {
        BASE64_STANDARD.encode(serde_json::json!(self).to_string())
    }

    pub(super) fn ca_bundle(&self) -> String {
        BASE64_STANDARD.encode(self.all().map(|certificate| certificate.certificate.as_str()).collect::<String>())
    }

    /// Renewal is due after two thirds of the certificate's lifetime, or of `wanted` if that is shorter.
    /// Replicas that want different lifetimes, as in an upgrade, therefore do not undo each other's work.
    pub(super) fn until_renewal(&self, wanted: Duration, now: Timestamp) -> Duration {
        (self.current.lifetime().min(wanted) * 2 / 3).saturating_sub(between(self.current.issued, now))
    }

    /// How long a new certificate is trusted before it is served.
    pub(super) fn propagation_delay(&self) -> Duration {
        self.all().map(|certificate| certificate.lifetime() / 10).fold(MAX_PROPAGATION_DELAY, Duration::min)
    }

    /// The certificate to serve, given how long this replica has seen the current one trusted.
    pub(super) fn to_serve(&self, trusted_for: Option<Duration>, now: Timestamp) -> &ServingCertificate {
        // A replica that starts late must not go back to a certificate that the next renewal withdraws.
        let is_old = between(self.current.issued, now) >= self.current.lifetime() / 3;
        let has_propagated = trusted_for.is_some_and(|time| is_old || time >= self.propagation_delay());
        let lasts = |previous: &&ServingCertificate| between(now, previous.expires) > self.propagation_delay();
        self.previous.as_ref().filter(lasts).filter(|_| !has_propagated).unwrap_or(&self.current)
    }

    fn all(&self) -> impl Iterator<Item = &ServingCertificate> {
        std::iter::once(&self.current).chain(&self.previous)
    }
}

/// Zero if `end` is the earlier.
fn between(start: Timestamp, end: Timestamp) -> Duration {
    end.duration_since(start).max(SignedDuration::ZERO).unsigned_abs()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "berth-webhook.berth-system.svc";

    fn days(count: u64) -> Duration {
        Duration::from_hours(24 * count)
    }

    fn day(number: u64) -> Timestamp {
        Timestamp::UNIX_EPOCH + days(20_000 + number)
    }

    /// The previous certificate is from day 0, and the current one lasts from day 60 to day 150.
    fn renewed(previous_days: u64) -> StoredCertificates {
        let issue = |lifetime, on| ServingCertificate::issue(HOST, days(lifetime), day(on)).unwrap();
        StoredCertificates { current: issue(90, 60), previous: Some(issue(previous_days, 0)) }
    }

    #[test]
    fn renewal_is_due_after_two_thirds_of_the_shorter_lifetime() {
        let stored = renewed(90);
        for (wanted, today, left) in
            [(90, 60, 60), (90, 119, 1), (90, 400, 0), (365, 60, 60), (30, 70, 10), (90, 0, 60)]
        {
            assert_eq!(stored.until_renewal(days(wanted), day(today)), days(left), "{wanted} days on day {today}");
        }
    }

    #[test]
    fn the_previous_certificate_is_served_until_the_current_one_has_been_trusted_for_a_while() {
        for (previous_days, today, trusted_seconds, serves_current) in [
            (90, 60, None, false),
            (90, 60, Some(59), false),
            (90, 60, Some(60), true),
            (90, 89, None, false),
            (90, 90, None, true),
            (365, 100, None, false),
            (365, 100, Some(0), true),
        ] {
            let stored = renewed(previous_days);
            let served = stored.to_serve(trusted_seconds.map(Duration::from_secs), day(today));
            assert_eq!(*served == stored.current, serves_current, "day {today}, trusted for {trusted_seconds:?}");
        }
    }

    #[test]
    fn only_a_whole_entry_for_this_host_is_read() {
        let mut stored = renewed(90);
        assert_eq!(StoredCertificates::decode(&stored.encode(), HOST).unwrap().ca_bundle(), stored.ca_bundle());
        assert!(StoredCertificates::decode(&stored.encode(), "berth-webhook.other.svc").is_none());
        assert!(StoredCertificates::decode(&stored.encode()[..400], HOST).is_none());
        stored.current.key = KeyPair::generate().unwrap().serialize_pem();
        assert!(StoredCertificates::decode(&stored.encode(), HOST).is_none());
    }
}
