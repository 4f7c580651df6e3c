use std::{error::Error, io};

use crate::object::api_error::ApiError;

/// Why a kubeconfig cannot be used. No message quotes a key, a token or a plugin's output.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum ConnectError {
    #[error("the context names no cluster that has a server")]
    NoCluster,
    #[error("the cluster's server is not a URL")]
    ServerUrl,
    #[error("{0}-data is not base64")]
    Base64(&'static str),
    #[error("cannot read the {field} {path:?}: {cause}")]
    File { field: &'static str, path: String, cause: io::ErrorKind },
    #[error("the CA is not a valid PEM certificate, or the system has no CAs")]
    Authority,
    #[error("the client certificate or its key is missing, is encrypted, or is not valid PEM")]
    ClientPem,
    #[error(
        "the client key is of a type that is not supported, such as P-521; use P-256, P-384, Ed25519, or RSA of 2048 to \
         4096 bits"
    )]
    KeyType,
    #[error("the client certificate and key do not belong together")]
    KeyMismatch,
    #[error("the TLS server name is not a valid host name")]
    ServerName,
    #[error("the token has a character that is not valid in a header")]
    Token,
    #[error("the tokenFile {0:?} is empty")]
    EmptyTokenFile(String),
    #[error("the exec plugin {program:?} {problem}")]
    Plugin { program: String, problem: String },
    #[error("the auth-provider gave no token; use an exec plugin, as current releases of kubectl do")]
    AuthProvider,
    #[error("the user or group to impersonate has a character that is not valid in a header")]
    Impersonation,
    #[error("the proxy must be a URL that begins with http://, https:// or socks5://")]
    Proxy,
}

/// Why a request failed. The text goes into conditions, so it has no address, time or count. Of a reply it quotes only
/// a decoded Kubernetes Status.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum RequestError {
    /// The server answered with an error.
    #[error("{0}")]
    Api(Box<ApiError>),
    /// The request was not sent.
    #[error("{0}")]
    Credentials(ConnectError),
    #[error("the API server did not answer in time")]
    TimedOut,
    #[error("{0}")]
    Unreachable(String),
    #[error("the reply is larger than the limit of {} MiB", super::body::MAX_BYTES >> 20)]
    Oversized,
    #[error("the reply is not what a Kubernetes API server sends")]
    Undecodable,
    #[error("this process may not write now")]
    NotLeading,
}

impl RequestError {
    pub fn api_error(&self) -> Option<&ApiError> {
        match self {
            Self::Api(refusal) => Some(refusal),
            _ => None,
        }
    }

    pub fn code(&self) -> Option<u16> {
        self.api_error().map(|refusal| refusal.code)
    }

    /// No answer came, so a write may or may not have happened.
    pub fn is_unanswered(&self) -> bool {
        matches!(self, Self::TimedOut | Self::Unreachable(_) | Self::Credentials(_))
    }

    pub(super) fn lost() -> Self {
        Self::Unreachable("the connection to the API server was lost".into())
    }

    pub(super) fn not_ready(probe: &Self) -> Self {
        Self::Unreachable(format!("the API server is not ready: {probe}"))
    }

    pub fn from_transport(error: &(dyn Error + 'static)) -> Self {
        tracing::debug!(error = ?crate::runtime::error_chain(error), "a request failed");
        let unreachable = |text: &str| Self::Unreachable(text.to_owned());
        for cause in std::iter::successors(Some(error), |error| inner(*error)) {
            let text = cause.to_string();
            if text.starts_with("dns error") {
                return unreachable("the API server's name does not resolve");
            }
            if text.starts_with("tunnel error") || text.starts_with("SOCKS error") {
                return unreachable("the proxy did not connect to the API server");
            }
            if cause.is::<kube::client::AuthError>() {
                return Self::Credentials(ConnectError::AuthProvider);
            }
            if let Some(error) = cause.downcast_ref::<ConnectError>() {
                return Self::Credentials(error.clone());
            }
            match cause.downcast_ref::<io::Error>().map(io::Error::kind) {
                Some(io::ErrorKind::ConnectionRefused) => return unreachable("the API server refused the connection"),
                Some(io::ErrorKind::TimedOut) => return Self::TimedOut,
                Some(io::ErrorKind::InvalidData) => {
                    // What follows the second colon can hold the time of day.
                    let summary: Vec<&str> = text.split(": ").take(2).collect();
                    let lacks_algorithm =
                        ["HandshakeFailure", "UnsupportedSignatureAlgorithm"].iter().any(|name| text.contains(name));
                    let advice = match lacks_algorithm {
                        true => {
                            "since the server or its CA uses an algorithm that is not supported, such as a P-521 key"
                        }
                        false => "so check the CA and the server",
                    };
                    return Self::Unreachable(format!("TLS failed, {advice}: {}", summary.join(": ")));
                }
                _ => {}
            }
        }
        Self::lost()
    }
}

/// Like `Error::source`, but also finds the error that an `io::Error` wraps, which `source` skips.
fn inner<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        Some(wrapped) => Some(wrapped),
        None => error.source(),
    }
}

impl From<serde_json::Error> for RequestError {
    /// Drops the decoder's message, because that can quote the body, and the body may be a Secret.
    fn from(_: serde_json::Error) -> Self {
        Self::Undecodable
    }
}
