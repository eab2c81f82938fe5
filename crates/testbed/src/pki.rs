//! A throw-away certificate authority.

use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    PKCS_ECDSA_P256_SHA256, SigningKey,
};

use crate::Scratch;

/// A certificate authority. Its files, and those of its certificates, last as long as it does.
pub struct Ca {
    issuer: CertifiedIssuer<'static, KeyPair>,
    files: Scratch,
}

/// A certificate and its key, as PEM text and as files.
#[derive(Clone, Debug)]
pub struct Certificate {
    /// The certificate.
    pub cert_pem: String,
    /// The private key.
    pub key_pem: String,
    /// A file that holds the certificate.
    pub cert_file: PathBuf,
    /// A file that holds the private key.
    pub key_file: PathBuf,
}

impl Ca {
    /// Makes an authority that nobody trusts yet.
    #[expect(clippy::new_without_default, reason = "no two are alike")]
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, format!("test CA {:08x}", fastrand::u32(..)));
        let issuer = CertifiedIssuer::self_signed(params, key()).expect("cannot sign a CA certificate");
        let files = Scratch::new();
        files.write("ca.crt", issuer.pem());
        Self { issuer, files }
    }

    /// The authority's certificate.
    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// A file that holds [`Self::pem`].
    pub fn file(&self) -> PathBuf {
        self.files.path().join("ca.crt")
    }

    /// [`Self::pem`] in Base64, as a `caBundle` wants it.
    pub fn bundle(&self) -> String {
        BASE64_STANDARD.encode(self.pem())
    }

    /// Issues a serving certificate for `127.0.0.1` and `localhost`.
    pub fn server(&self) -> Certificate {
        let params = CertificateParams::new(["127.0.0.1".into(), "localhost".into()]).expect("the names are valid");
        self.issue(params, "localhost", ExtendedKeyUsagePurpose::ServerAuth)
    }

    /// Issues a client certificate.
    pub fn client(&self, common_name: &str) -> Certificate {
        self.issue(CertificateParams::default(), common_name, ExtendedKeyUsagePurpose::ClientAuth)
    }

    /// Issues a client certificate of X.509 version 1, as `openssl x509 -req` long did. Returns it and its key, as PEM.
    pub fn version_1_client(&self, common_name: &str) -> (String, String) {
        let (mut params, key) = (CertificateParams::default(), key());
        params.distinguished_name.push(DnType::CommonName, common_name);
        let version_3 = params.signed_by(&key, &self.issuer).expect("cannot sign a certificate");
        let [signed, algorithm, _] = der_members(version_3.der())[..] else { panic!("a certificate has three parts") };
        // The version comes first, and any extensions after the public key.
        let signed = der(0x30, &der_members(signed)[1..7].concat());
        let signature = self.issuer.key().sign(&signed).expect("cannot sign a certificate");
        let whole = der(0x30, &[&signed, algorithm, &der(0x03, &[&[0], &signature[..]].concat())].concat());
        let pem =
            format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(whole));
        (pem, key.serialize_pem())
    }

    pub(crate) fn der(&self) -> Vec<u8> {
        self.issuer.der().to_vec()
    }

    fn issue(&self, mut params: CertificateParams, name: &str, usage: ExtendedKeyUsagePurpose) -> Certificate {
        params.distinguished_name.push(DnType::CommonName, name);
        params.extended_key_usages = vec![usage];
        let key = key();
        let cert_pem = params.signed_by(&key, &self.issuer).expect("cannot sign a certificate").pem();
        let key_pem = key.serialize_pem();
        let stem = fastrand::u64(..);
        Certificate {
            cert_file: self.files.write(&format!("{stem:x}.crt"), &cert_pem),
            key_file: self.files.write(&format!("{stem:x}.key"), &key_pem),
            cert_pem,
            key_pem,
        }
    }
}

fn der(tag: u8, contents: &[u8]) -> Vec<u8> {
    let header = match u16::try_from(contents.len()).expect("a certificate is small").to_be_bytes() {
        [0, low @ ..0x80] => vec![tag, low],
        [0, low] => vec![tag, 0x81, low],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [&header, contents].concat()
}

/// The members of a DER sequence, each with its header.
fn der_members(sequence: &[u8]) -> Vec<&[u8]> {
    let sizes = |item: &[u8]| match item[1] {
        0x81 => (3, usize::from(item[2])),
        0x82 => (4, usize::from(u16::from_be_bytes([item[2], item[3]]))),
        short => (2, usize::from(short)),
    };
    let mut rest = &sequence[sizes(sequence).0..];
    std::iter::from_fn(|| {
        let (header, contents) = (!rest.is_empty()).then(|| sizes(rest))?;
        rest.split_off(..header + contents)
    })
    .collect()
}

/// P-256 is by far the cheapest curve for the API server to sign with.
fn key() -> KeyPair {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).expect("cannot generate a key")
}
