//! Client certificates, read as the hub reads them: the common name is the user, and organizations are groups.

use std::sync::Arc;

use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;

use super::User;
use crate::search::server::tls;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the hub publishes no client certificate authority: use a bearer token")]
    NoAuthority,
    #[error("the client certificate is not valid for the hub")]
    Invalid(#[source] rustls::Error),
    #[error("the client certificate has no readable common name")]
    Subject,
}

/// The hub's client certificate authorities.
#[derive(Clone)]
pub struct Authority(Option<Arc<dyn ClientCertVerifier>>);

impl Authority {
    pub fn new(pem: &str) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        Self(WebPkiClientVerifier::builder_with_provider(Arc::new(roots), tls::provider()).build().ok())
    }

    /// The handshake has already shown that the caller holds the key of `leaf`.
    pub fn identify(&self, leaf: &CertificateDer<'_>, intermediates: &[CertificateDer<'_>]) -> Result<User, Error> {
        let verifier = self.0.as_ref().ok_or(Error::NoAuthority)?;
        verifier.verify_client_cert(leaf, intermediates, UnixTime::now()).map_err(Error::Invalid)?;
        let (_, certificate) = x509_parser::parse_x509_certificate(leaf).map_err(|_| Error::Subject)?;
        let subject = certificate.subject();
        let name = subject.iter_common_name().last().and_then(|name| name.as_str().ok());
        let name = name.filter(|name| !name.is_empty()).ok_or(Error::Subject)?.to_owned();
        let groups = subject.iter_organization().filter_map(|group| group.as_str().ok());
        Ok(User {
            name,
            groups: groups.chain(["system:authenticated"]).map(str::to_owned).collect(),
            ..User::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair};

    use super::*;

    fn issuer() -> CertifiedIssuer<'static, KeyPair> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    }

    fn leaf(issuer: &CertifiedIssuer<KeyPair>, change: fn(&mut CertificateParams)) -> CertificateDer<'static> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "reader");
        params.distinguished_name.push(DnType::OrganizationName, "support");
        change(&mut params);
        params.signed_by(&KeyPair::generate().unwrap(), issuer).unwrap().into()
    }

    #[test]
    fn the_subject_of_a_hub_certificate_gives_the_user_and_groups() {
        let hub = issuer();
        let user = Authority::new(&hub.pem()).identify(&leaf(&hub, |_| {}), &[]).unwrap();
        assert_eq!((user.name.as_str(), user.groups.join(" ").as_str()), ("reader", "support system:authenticated"));
    }

    #[test]
    fn foreign_expired_nameless_and_server_certificates_identify_nobody() {
        let hub = issuer();
        for certificate in [
            leaf(&issuer(), |_| {}),
            leaf(&hub, |params| params.not_after = rcgen::date_time_ymd(2001, 1, 1)),
            leaf(&hub, |params| params.distinguished_name.push(DnType::CommonName, "")),
            leaf(&hub, |params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]),
        ] {
            assert!(Authority::new(&hub.pem()).identify(&certificate, &[]).is_err());
        }
        assert!(matches!(Authority::new("").identify(&leaf(&hub, |_| {}), &[]), Err(Error::NoAuthority)));
    }
}
