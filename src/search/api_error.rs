//! Errors as a Kubernetes client expects them: a `Status` with a code and a reason.

use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::core::response::reason;

/// Why a request failed. The message is sent to the caller.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub code: StatusCode,
    message: String,
}

impl ApiError {
    pub fn new(code: StatusCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn expired() -> Self {
        let message = "the resourceVersion or continue token is too old, or from another process: list again";
        Self::new(StatusCode::GONE, message)
    }

    pub fn status(&self) -> Status {
        let reason = match self.code {
            StatusCode::GONE => reason::EXPIRED.to_owned(),
            StatusCode::INTERNAL_SERVER_ERROR => reason::INTERNAL_ERROR.to_owned(),
            // The other reasons in use are the codes' names without spaces.
            code => code.canonical_reason().unwrap_or_default().replace(' ', ""),
        };
        // kube's own `Status` is serialised without `apiVersion` and `kind`, which client-go needs.
        Status {
            status: Some("Failure".to_owned()),
            code: Some(self.code.as_u16().into()),
            reason: Some(reason),
            message: Some(self.message.clone()),
            ..Status::default()
        }
    }
}
