//! Errors as a Kubernetes client expects them: a `Status` with a code and a reason.

use http::StatusCode;
use serde_json::{Value, json};

/// Why a request gets no objects. The message is for the caller.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: StatusCode,
    message: String,
}

impl Refusal {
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

    pub fn status(&self) -> Value {
        let reason = match self.code {
            StatusCode::GONE => "Expired".to_owned(),
            StatusCode::INTERNAL_SERVER_ERROR => "InternalError".to_owned(),
            // The other reasons in use are the codes' names without spaces.
            code => code.canonical_reason().unwrap_or_default().replace(' ', ""),
        };
        json!({
            "apiVersion": "v1",
            "kind": "Status",
            "metadata": {},
            "status": "Failure",
            "code": self.code.as_u16(),
            "reason": reason,
            "message": self.message,
        })
    }
}
