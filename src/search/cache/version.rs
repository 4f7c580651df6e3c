//! Resource versions and continue tokens. Both are valid only for the index that issued them.

use std::fmt;
use std::hash::{BuildHasher, RandomState};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::search::api_error::ApiError;

/// 2026-01-01 in Unix seconds. Counted from then, a version fits in a signed 64-bit integer for 34 years.
const FIRST_SECOND: i64 = 1_767_225_600;
const RANDOM_BITS: u32 = 33;

/// A point in the history of one index: the sequence number of a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ResourceVersion(pub u64);

impl ResourceVersion {
    /// Where a new index begins to count. Clients compare versions as integers, so the time makes a later index's
    /// higher. The random part keeps apart the indexes that several replicas start in one second.
    pub fn first() -> Self {
        let seconds = (jiff::Timestamp::now().as_second() - FIRST_SECOND).clamp(1, (1 << 30) - 2).unsigned_abs();
        Self((seconds << RANDOM_BITS) + (RandomState::new().hash_one(()) >> (u64::BITS - RANDOM_BITS)))
    }

    /// `None` stands for "any version": empty, or `0`.
    pub fn parse(text: &str) -> Result<Option<Self>, ApiError> {
        if !text.contains(|c: char| c.is_ascii_digit()) && !text.is_empty() {
            return Err(ApiError::bad_request("malformed resourceVersion: pass on one that this endpoint gave"));
        }
        // No index has issued any other text. The client is then told to list again, and so recovers by itself.
        Ok((!text.is_empty() && text != "0").then(|| Self(text.parse().unwrap_or(u64::MAX))))
    }
}

impl fmt::Display for ResourceVersion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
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
            let (version, after) = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(text).ok()?).ok()?;
            Some(Self { version: ResourceVersion(version), after })
        };
        decode().ok_or_else(|| ApiError::bad_request("malformed continue token: pass on the one from the last page"))
    }
}

impl fmt::Display for ContinueToken {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = serde_json::json!([self.version.0, self.after]);
        formatter.write_str(&URL_SAFE_NO_PAD.encode(json.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn tokens_read_back_as_written(sequence in 1..u64::MAX, after: (String, String, String)) {
            let version = ResourceVersion(sequence);
            prop_assert_eq!(ResourceVersion::parse(&version.to_string()), Ok(Some(version)));
            let token = ContinueToken { version, after };
            prop_assert_eq!(ContinueToken::parse(&token.to_string()), Ok(token));
        }
    }

    #[test]
    fn malformed_tokens_are_bad_requests() {
        for text in ["x", "-1", "1-2", "00000000000000zz-1", "0000000000000001-", "e30", "W10"] {
            let version = ResourceVersion::parse(text).map_err(|error| error.code.as_u16());
            assert_eq!(version, if text == "x" { Err(400) } else { Ok(Some(ResourceVersion(u64::MAX))) }, "{text}");
            assert_eq!(ContinueToken::parse(text).unwrap_err().code, 400, "{text}");
        }
    }
}
