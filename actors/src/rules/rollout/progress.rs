//! How far a revision's rollout has got. This is a stored format, and holds what the Works cannot show.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Release;
use crate::object::is_default;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Progress {
    /// The newest revision that has passed every stage. That may be this revision.
    #[serde(skip_serializing_if = "is_default")]
    pub stable: Option<u32>,
    /// A user has begun to roll back from the stable revision, so nothing may be rolled back to it.
    #[serde(skip_serializing_if = "is_default")]
    pub is_stable_withdrawn: bool,
    /// By stage, the newest earlier revision that the stage has passed, if that is newer than the stable one.
    #[serde(skip_serializing_if = "is_default")]
    pub earlier: BTreeMap<String, u32>,
    /// The stages in which this revision has begun. It is emptied when the rollout ends.
    #[serde(skip_serializing_if = "is_default")]
    pub stages: BTreeMap<String, StageProgress>,
    /// The stages that have used an approval. A retry needs no new one.
    #[serde(skip_serializing_if = "is_default")]
    pub approved: BTreeSet<String>,
    /// The revision has failed on some member, which has not been Ready since.
    #[serde(skip_serializing_if = "is_default")]
    pub has_failed: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub rolled_back: Option<RolledBack>,
    /// A user has made this revision in order to return to that one.
    #[serde(skip_serializing_if = "is_default")]
    pub rollback_to: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub skips_stages: bool,
    /// The last request to retry that has been acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub retried: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct StageProgress {
    /// Some member of the stage has been Ready with the revision.
    #[serde(skip_serializing_if = "is_default")]
    pub has_run: bool,
    /// In a stage with a soak, since when its members have been Ready without a break, in Unix milliseconds.
    #[serde(skip_serializing_if = "is_default")]
    pub healthy_since: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub has_passed: bool,
}

/// The failure that has rolled a revision back.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RolledBack {
    pub member: String,
    /// Identifies the spec that failed there, which changes with the member's values. The set's plan fills it in.
    pub digest: String,
    pub cause: String,
}

impl Progress {
    /// What the revision after `revision` starts with. `self` is the progress of `revision`.
    pub fn for_next(&self, revision: u32) -> Self {
        let next = Self { retried: self.retried.clone(), ..Self::default() };
        // A revision that skips the stages has gone to every stage, even if some member has kept it from being complete.
        if self.stable == Some(revision) || self.skips_stages && !self.has_failed {
            return Self { stable: Some(revision), ..next };
        }
        let mut earlier = self.earlier.clone();
        let passed = self.stages.iter().filter(|(_, stage)| stage.has_passed && !self.has_failed);
        earlier.extend(passed.map(|(name, _)| (name.clone(), revision)));
        let leaves_stable = self.rollback_to.is_some() && self.rollback_to != self.stable;
        Self { stable: self.stable, is_stable_withdrawn: self.is_stable_withdrawn || leaves_stable, earlier, ..next }
    }

    /// The newest earlier revision that has passed this stage.
    pub fn earlier_revision_of(&self, stage: &str) -> Option<u32> {
        self.earlier.get(stage).copied().or(self.stable)
    }

    /// Keeps what the set's annotations ask for, since a tool may remove those again.
    pub(super) fn take_requests(&mut self, release: &Release) {
        if release.retry.is_some() && release.retry != self.retried {
            self.retried.clone_from(&release.retry);
            self.rolled_back = None;
        }
        if let Some(request) = release.rollback.filter(|request| request.revision == release.revision) {
            self.rollback_to = Some(request.to);
            self.skips_stages |= request.skips_stages;
        }
    }

    pub(super) fn forget_stages(&mut self) {
        self.stages.clear();
        self.earlier.clear();
    }
}
