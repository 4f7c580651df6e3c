//! The serving certificate, read again when its files change.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme};
use tokio::io::AsyncReadExt;
use tokio_rustls::TlsAcceptor;

use crate::messages::error_chain;

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}", .0.display())]
    Read(PathBuf, #[source] io::Error),
    #[error("--search-tls-cert {} holds no PEM certificate", .0.display())]
    NoCertificate(PathBuf),
    // The source is left out, because it can quote the key file.
    #[error("--search-tls-key {} holds no unencrypted PEM private key", .0.display())]
    NoKey(PathBuf),
    #[error("--search-tls-cert and --search-tls-key are not a usable pair")]
    Pair(#[source] rustls::Error),
}

pub struct Tls {
    certificate: PathBuf,
    key: PathBuf,
    /// The chain in `config`. A new key always comes with a new chain.
    chain: Vec<CertificateDer<'static>>,
    config: Arc<ServerConfig>,
    /// The last reload error, so that a repeated error is logged only once.
    failure: Option<String>,
}

impl Tls {
    pub async fn load(certificate: &Path, key: &Path) -> Result<Self, Error> {
        let chain = read_chain(certificate).await?;
        let private =
            PrivateKeyDer::from_pem_slice(read(key).await?.as_bytes()).map_err(|_| Error::NoKey(key.into()))?;
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(Error::Pair)?;
        let verifier = KeyPossessionVerifier(builder.crypto_provider().signature_verification_algorithms);
        let builder = builder.with_client_cert_verifier(Arc::new(verifier));
        let mut config = builder.with_single_cert(chain.clone(), private).map_err(Error::Pair)?;
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Self { certificate: certificate.into(), key: key.into(), chain, config: Arc::new(config), failure: None })
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.config.clone().into()
    }

    /// Loads a renewed certificate and key. While the files are invalid or half written, the old pair stays in use.
    pub async fn reload(&mut self) {
        if read_chain(&self.certificate).await.is_ok_and(|chain| chain == self.chain) {
            return;
        }
        match Self::load(&self.certificate, &self.key).await {
            Ok(renewed) => {
                tracing::info!("search has a new serving certificate");
                *self = renewed;
            }
            Err(error) => {
                let cause = error_chain(&error);
                if self.failure.as_ref() != Some(&cause) {
                    tracing::warn!(cause, "search keeps its old serving certificate");
                    self.failure = Some(cause);
                }
            }
        }
    }
}

pub fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring is the provider that kube uses")]
    Arc::new(crypto::ring::default_provider())
}

async fn read_chain(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let chain: Result<Vec<_>, pem::Error> = CertificateDer::pem_slice_iter(read(path).await?.as_bytes()).collect();
    chain.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| Error::NoCertificate(path.into()))
}

async fn read(path: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    let read = async { tokio::fs::File::open(path).await?.take(MAX_FILE_BYTES).read_to_end(&mut bytes).await };
    read.await.map_err(|error| Error::Read(path.into(), error))?;
    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
    Ok(text.into_owned())
}

/// Checks only that a client holds the private key of its certificate. Whether the hub trusts the certificate is
/// checked for each request, so that an expiry or a changed authority also affects open connections.
#[derive(Debug)]
struct KeyPossessionVerifier(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for KeyPossessionVerifier {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[tokio::test]
    async fn a_renewed_pair_is_loaded_only_once_both_files_are_written() {
        let folder = tempfile::tempdir().unwrap();
        let (certificate, key) = (folder.path().join("tls.crt"), folder.path().join("tls.key"));
        let [old, new] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
        assert!(matches!(Tls::load(&certificate, &key).await, Err(Error::Read(..))));

        fs::write(&certificate, format!("\u{feff}{}", old.cert.pem().replace('\n', "\r\n"))).unwrap();
        fs::write(&key, old.signing_key.serialize_pem()).unwrap();
        assert!(matches!(Tls::load(&key, &key).await, Err(Error::NoCertificate(_))));
        assert!(matches!(Tls::load(&certificate, &certificate).await, Err(Error::NoKey(_))));
        let mut tls = Tls::load(&certificate, &key).await.unwrap();

        fs::write(&certificate, new.cert.pem()).unwrap();
        tls.reload().await;
        assert_eq!(tls.chain, [old.cert.der().clone()]);

        fs::write(&key, new.signing_key.serialize_pem()).unwrap();
        tls.reload().await;
        assert_eq!(tls.chain, [new.cert.der().clone()]);
    }
}
