//! Resource versions and continue tokens. Both are opaque to clients, and are valid only for the index that issued
//! them.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::search::api_error::ApiError;

/// A point in the history of one index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResourceVersion {
    /// Random, and different for each index of each process.
    pub epoch: u64,
    pub sequence: u64,
}

impl ResourceVersion {
    /// `None` stands for "any version": empty, or `0`.
    pub fn parse(text: &str) -> Result<Option<Self>, ApiError> {
        if text.is_empty() || text == "0" {
            return Ok(None);
        }
        // A plain number is an API server's version. No index has epoch 0, so the client is told to list again.
        if let Ok(sequence) = text.parse() {
            return Ok(Some(Self { epoch: 0, sequence }));
        }
        let malformed = || ApiError::bad_request("malformed resourceVersion: pass on one that this endpoint gave");
        Self::decode(text).map(Some).ok_or_else(malformed)
    }

    fn decode(text: &str) -> Option<Self> {
        let (epoch, sequence) = text.split_once('-').filter(|(epoch, _)| epoch.len() == 16)?;
        Some(Self { epoch: u64::from_str_radix(epoch, 16).ok()?, sequence: sequence.parse().ok()? })
    }
}

impl fmt::Display for ResourceVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}-{}", self.epoch, self.sequence)
    }
}

/// Where a paged list continues. A token grants no access: each page is authorized and scoped by its own path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContinueToken {
    pub version: ResourceVersion,
    /// The cluster, namespace and name of the last object on the previous page.
    pub after: (String, String, String),
}

impl ContinueToken {
    pub fn parse(text: &str) -> Result<Self, ApiError> {
        let decode = || {
            let (version, after): (String, _) = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(text).ok()?).ok()?;
            Some(Self { version: ResourceVersion::decode(&version)?, after })
        };
        decode().ok_or_else(|| ApiError::bad_request("malformed continue token: pass on the one from the last page"))
    }
}

impl fmt::Display for ContinueToken {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = serde_json::json!([self.version.to_string(), self.after]);
        formatter.write_str(&URL_SAFE_NO_PAD.encode(json.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn tokens_read_back_as_written(epoch: u64, sequence: u64, after: (String, String, String)) {
            let version = ResourceVersion { epoch, sequence };
            prop_assert_eq!(ResourceVersion::parse(&version.to_string()), Ok(Some(version)));
            let token = ContinueToken { version, after };
            prop_assert_eq!(ContinueToken::parse(&token.to_string()), Ok(token));
        }
    }

    #[test]
    fn malformed_tokens_are_bad_requests() {
        for text in ["x", "-1", "1-2", "00000000000000zz-1", "0000000000000001-", "e30", "W10"] {
            assert_eq!(ResourceVersion::parse(text).unwrap_err().code, 400, "{text}");
            assert_eq!(ContinueToken::parse(text).unwrap_err().code, 400, "{text}");
        }
    }
}
