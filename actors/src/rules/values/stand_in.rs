//! What a preview puts in place of a Secret's value that it must not use.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

/// Why a value is replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StandIn {
    /// Whether an expression fails, and whether a member takes its result, can tell about the secret values that it reads.
    NewUseOfSecretValue,
    /// Each comparison with the member's value tests a guess at that value.
    TooManyGuesses,
}

impl StandIn {
    pub const ALL: [Self; 2] = [Self::NewUseOfSecretValue, Self::TooManyGuesses];

    /// It is a JSON map of maps, so a Secret of any built-in type can hold it.
    pub(super) fn text(self) -> &'static str {
        match self {
            Self::NewUseOfSecretValue => r#"{"fleetcast.io/new-use-of-a-secret-value":{}}"#,
            Self::TooManyGuesses => r#"{"fleetcast.io/not-compared":{}}"#,
        }
    }

    /// For an entry of `data`.
    pub fn encoded(self) -> Value {
        STANDARD.encode(self.text()).into()
    }
}
