//! Certificate authorities and what they issue.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SignatureAlgorithm, SigningKey,
};

use super::error::{Error, cannot};

// Kubernetes reads a user's groups from repeated Organization attributes (OID 2.5.4.10), but rcgen keeps only one
// attribute of each type. So each group gets a placeholder OID of the same length. The placeholders are rewritten in
// the bytes that are signed, and in the finished certificate.
const ATTRIBUTE_PREFIX: [u8; 4] = [0x06, 0x03, 0x55, 0x04];
const ORGANIZATION: u8 = 10;
const PLACEHOLDERS: std::ops::Range<u8> = 64..128;

/// A certificate and its private key, in PEM.
#[derive(Clone)]
pub(super) struct Identity {
    pub(super) certificate: String,
    pub(super) key: String,
}

pub(super) struct CertificateAuthority {
    issuer: Issuer<'static, GroupSigner>,
    der: Vec<u8>,
}

impl CertificateAuthority {
    pub(super) fn new(name: &str) -> Result<Self, Error> {
        let key = new_key()?;
        let mut params = CertificateParams::default();
        params.distinguished_name = subject(&format!("fleetcast sandbox {name}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let der = params.self_signed(&key).map_err(cannot("create a certificate authority"))?.der().to_vec();
        Ok(Self { issuer: Issuer::new(params, GroupSigner(key)), der })
    }

    pub(super) fn der(&self) -> &[u8] {
        &self.der
    }

    pub(super) fn pem(&self) -> String {
        pem(&self.der)
    }

    /// A certificate for a server on loopback. It is also valid for a client, since etcd uses it to connect to itself.
    pub(super) fn server(&self) -> Result<Identity, Error> {
        let names = ["127.0.0.1".to_owned(), "localhost".to_owned()];
        let mut params = CertificateParams::new(names).map_err(cannot("name a server"))?;
        params.distinguished_name = subject("localhost");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        self.issue(&params)
    }

    pub(super) fn user(&self, name: &str, groups: &[&str]) -> Result<Identity, Error> {
        if name.is_empty() || groups.len() > PLACEHOLDERS.len() {
            return Err(cannot("issue a certificate")(format!(
                "a user needs a name and at most {} groups",
                PLACEHOLDERS.len()
            )));
        }
        let mut params = CertificateParams::default();
        params.distinguished_name = subject(name);
        for (group, placeholder) in groups.iter().zip(PLACEHOLDERS) {
            params.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, placeholder.into()]), *group);
        }
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        self.issue(&params)
    }

    fn issue(&self, params: &CertificateParams) -> Result<Identity, Error> {
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.issuer).map_err(cannot("issue a certificate"))?;
        Ok(Identity { certificate: pem(&with_groups(certificate.der())), key: key.serialize_pem() })
    }
}

impl fmt::Debug for CertificateAuthority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authority").finish_non_exhaustive()
    }
}

/// P-256, since handshakes with the default P-384 cost more.
pub(super) fn new_key() -> Result<KeyPair, Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(cannot("generate a key"))
}

fn subject(common_name: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, common_name);
    name
}

fn pem(der: &[u8]) -> String {
    let lines: Vec<_> = der.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}

fn with_groups(der: &[u8]) -> Vec<u8> {
    let mut rewritten = der.to_vec();
    for at in memchr::memmem::find_iter(der, &ATTRIBUTE_PREFIX) {
        if let Some(arc) = rewritten.get_mut(at + ATTRIBUTE_PREFIX.len()).filter(|arc| PLACEHOLDERS.contains(&**arc)) {
            *arc = ORGANIZATION;
        }
    }
    rewritten
}

struct GroupSigner(KeyPair);

impl SigningKey for GroupSigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.0.sign(&with_groups(message))
    }
}

impl PublicKeyData for GroupSigner {
    fn der_bytes(&self) -> &[u8] {
        self.0.der_bytes()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.0.algorithm()
    }
}
