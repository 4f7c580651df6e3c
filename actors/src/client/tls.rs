//! TLS as client-go does it, where rustls is stricter.

use std::sync::Arc;

use kube::client::ConfigExt;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, InconsistentKeys, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    crypto::ring,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};

use super::ConnectError;

/// A client certificate and its key, which belong together.
#[derive(Clone)]
pub(super) struct ClientIdentity(Arc<CertifiedKey>);

impl ClientIdentity {
    pub fn from_pem(certificate: &[u8], key: &[u8]) -> Result<Self, ConnectError> {
        let chain = CertificateDer::pem_slice_iter(certificate).collect::<Result<Vec<_>, _>>().unwrap_or_default();
        let key = PrivateKeyDer::from_pem_slice(key).ok().filter(|_| !chain.is_empty());
        let key = ring::sign::any_supported_type(&key.ok_or(ConnectError::ClientPem)?);
        let certified = CertifiedKey::new(chain, key.map_err(|_| ConnectError::KeyType)?);
        // Any other error means that rustls cannot parse the certificate, as for X.509 version 1. Only the server has to.
        match certified.keys_match() {
            Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => Err(ConnectError::KeyMismatch),
            _ => Ok(Self(certified.into())),
        }
    }
}

impl PartialEq for ClientIdentity {
    fn eq(&self, other: &Self) -> bool {
        self.0.cert == other.0.cert
    }
}

/// The settings for the server in `config`. Its credentials are ignored, since kube would run their plugin each time.
pub(super) fn client_config(
    config: &kube::Config,
    identity: Option<&ClientIdentity>,
) -> Result<ClientConfig, ConnectError> {
    let mut anonymous = config.clone();
    anonymous.auth_info = kube::config::AuthInfo::default();
    let mut tls = anonymous.rustls_client_config().map_err(|_| ConnectError::Authority)?;
    // These settings are for one server. The default has room for 32 servers, which takes 15 KB for each member.
    tls.resumption = rustls::client::Resumption::in_memory_sessions(16);
    let has_fixed_roots = !config.accept_invalid_certs && config.root_cert_file.is_none();
    if let Some(roots) = config.root_cert.as_ref().filter(|roots| has_fixed_roots && !roots.is_empty()) {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().map(|der| CertificateDer::from_slice(der)));
        let chains = WebPkiServerVerifier::builder_with_provider(store.into(), tls.crypto_provider().clone()).build();
        let verifier = Verifier { chains: chains.map_err(|_| ConnectError::Authority)?, roots: roots.clone() };
        tls.dangerous().set_certificate_verifier(Arc::new(verifier));
    }
    if let Some(identity) = identity {
        tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity.0.clone()));
    }
    Ok(tls)
}

/// Also accepts a server whose own certificate is among the trusted ones, as a self-signed certificate is.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    roots: Vec<Vec<u8>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let verdict = self.chains.verify_server_cert(certificate, intermediates, name, ocsp_response, now);
        // The dates of the certificate are checked before either of these errors can come.
        let lacks_only_an_issuer = match &verdict {
            Err(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => true,
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(other))) => {
                matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
            }
            _ => false,
        };
        if lacks_only_an_issuer && self.roots.iter().any(|root| **root == **certificate) {
            verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
            return Ok(ServerCertVerified::assertion());
        }
        verdict
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine, engine::general_purpose::STANDARD};

    use super::*;

    fn pem(label: &str, der: &[u8]) -> Vec<u8> {
        format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", STANDARD.encode(der)).into()
    }

    #[test]
    fn a_client_identity_is_taken_or_refused_with_its_true_cause() {
        let [ours, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["user".to_owned()]).unwrap());
        let (certificate, key) = (ours.cert.der().to_vec(), pem("PRIVATE KEY", &ours.signing_key.serialize_der()));
        let mut version_1 = certificate.clone();
        let version = version_1.windows(5).position(|field| field == [0xa0, 3, 2, 1, 2]).unwrap();
        version_1[version + 4] = 0;
        // SEC 1: a version, a scalar of 66 bytes, and the OID of the curve.
        let p521 = [&[0x30, 80, 2, 1, 1, 4, 66][..], &[1; 66], &[0xa0, 7, 6, 5, 0x2b, 0x81, 4, 0, 0x23]].concat();

        for (certificate, key, expected) in [
            (&certificate, key.clone(), None),
            (&version_1, key, None),
            (&certificate, pem("EC PRIVATE KEY", &p521), Some(ConnectError::KeyType)),
            (&certificate, pem("PRIVATE KEY", &other.signing_key.serialize_der()), Some(ConnectError::KeyMismatch)),
            (&certificate, b"no key".to_vec(), Some(ConnectError::ClientPem)),
        ] {
            assert_eq!(ClientIdentity::from_pem(&pem("CERTIFICATE", certificate), &key).err(), expected);
        }
    }
}
