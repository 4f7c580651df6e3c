//! What a set stores in annotations on each of its Works. These are stored formats.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::inputs::WorkDetails;
use crate::{object::is_default, rules::values::UsedValues};

/// Larger values are not kept for a rollback, since all of a Work's annotations together may have 256 KiB.
const MAX_SAVED_BYTES: usize = 64 << 10;

/// The revision that a Work's spec was made from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct WrittenFrom {
    pub revision: u32,
    /// Of the spec as the set wrote it. A Work that has another digest has been edited.
    pub digest: String,
    /// The indices of the overrides that the member got.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overrides: Vec<usize>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stable: Option<Box<StableSpec>>,
    /// A copy of the key that the set's revisions are encrypted with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

/// What the member had under the stable revision. Its labels and values may have changed since, and a rollback must undo
/// that change too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StableSpec {
    pub revision: u32,
    pub digest: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub overrides: Vec<usize>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: Option<UsedValues>,
}

impl WorkDetails {
    pub(super) fn is_edited(&self) -> bool {
        self.written_from.as_ref().is_some_and(|written| written.digest != self.digest)
    }

    /// The spec that the Work has or had under the revision `stable`, if that is known.
    pub(super) fn stable_spec(&self, stable: u32) -> Option<StableSpec> {
        let written = self.written_from.as_ref()?;
        if written.revision != stable {
            return written.stable.as_deref().filter(|saved| saved.revision == stable).cloned();
        }
        let fits = |values: &&UsedValues| serde_json::to_vec(values).is_ok_and(|json| json.len() <= MAX_SAVED_BYTES);
        let values = self.values.as_deref().filter(|_| !self.is_edited()).filter(fits).cloned();
        Some(StableSpec {
            revision: stable,
            digest: written.digest.clone(),
            overrides: written.overrides.clone(),
            values,
        })
    }

    pub(super) fn differs_from_stable(&self, stable: Option<u32>) -> bool {
        let Some(written) = &self.written_from else { return true };
        let saved = written.stable.iter().map(|saved| (saved.revision, &saved.digest));
        !saved
            .chain([(written.revision, &written.digest)])
            .any(|(revision, digest)| Some(revision) == stable && *digest == self.digest)
    }
}

/// A spec that has failed on a member, and has not been Ready there since.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FailedSpec {
    pub digest: String,
    /// It failed by passing the progress deadline.
    pub is_overdue: bool,
}

impl FailedSpec {
    const OVERDUE: &str = "/deadline";

    pub fn parse(text: &str) -> Self {
        let digest = text.strip_suffix(Self::OVERDUE);
        Self { digest: digest.unwrap_or(text).to_owned(), is_overdue: digest.is_some() }
    }
}

impl fmt::Display for FailedSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.digest, if self.is_overdue { Self::OVERDUE } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;

    #[test]
    fn a_work_keeps_what_it_had_under_the_stable_revision() {
        let values = json!({"values": {"host": "old"}, "pinned": {"labels": {"size": "large"}}});
        let stable = json!({"revision": 7, "digest": "seven", "overrides": [1], "values": values});
        let stored = json!({"revision": 8, "digest": "eight", "overrides": [0, 2], "stable": stable});
        let written: WrittenFrom = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(json!(written), stored);

        let work =
            WorkDetails { digest: "eight".into(), written_from: Some(Arc::new(written)), ..WorkDetails::default() };
        assert_eq!(json!(work.stable_spec(7)), stable);
        assert_eq!(json!(work.stable_spec(8)), json!({"revision": 8, "digest": "eight", "overrides": [0, 2]}));
        assert_eq!(work.stable_spec(6), None);
        assert_eq!([None, Some(7), Some(8)].map(|stable| work.differs_from_stable(stable)), [true, true, false]);
    }
}
