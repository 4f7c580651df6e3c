//! The recent changes of an index, bounded in number, bytes and age. The log also issues the index's versions.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::key::{IndexEntry, Indexed};
use super::version::ResourceVersion;
use crate::search::api_error::ApiError;

pub const MAX_LOG_CHANGES: usize = 65_536;
/// The limit on the bytes of replaced and deleted objects, which only the log keeps in memory.
const MAX_LOG_BYTES: usize = 16 << 20;
const MAX_LOG_AGE: Duration = Duration::from_secs(300);

pub struct Change<O> {
    pub sequence: u64,
    pub before: Option<Arc<IndexEntry<O>>>,
    pub after: Option<Arc<IndexEntry<O>>>,
}

pub struct ChangeLog<O> {
    first: ResourceVersion,
    /// Every change after `last_forgotten`, oldest first, with the time of the change.
    changes: VecDeque<(Instant, Change<O>)>,
    /// The sequence number of the newest change that is no longer in the log.
    last_forgotten: u64,
    bytes: usize,
}

impl<O: Indexed> ChangeLog<O> {
    pub fn new() -> Self {
        let first = ResourceVersion::first();
        Self { first, changes: VecDeque::new(), last_forgotten: first.0, bytes: 0 }
    }

    pub fn version(&self) -> ResourceVersion {
        ResourceVersion(self.last_forgotten + self.changes.len() as u64)
    }

    /// Fails if this log never issued `version`.
    pub fn check_version(&self, version: ResourceVersion) -> Result<(), ApiError> {
        let was_issued = (self.first..=self.version()).contains(&version);
        if was_issued { Ok(()) } else { Err(ApiError::expired()) }
    }

    /// The changes after `version`. Fails if the log no longer has all of them.
    pub fn since(&self, version: ResourceVersion) -> Result<impl Iterator<Item = &Change<O>>, ApiError> {
        self.check_version(version)?;
        let skipped = version.0.checked_sub(self.last_forgotten).ok_or_else(ApiError::expired)?;
        Ok(self.changes.range(skipped as usize..).map(|(_, change)| change))
    }

    pub fn record(&mut self, before: Option<Arc<IndexEntry<O>>>, after: Option<Arc<IndexEntry<O>>>) {
        self.bytes += before.as_ref().map_or(0, |entry| entry.object.bytes());
        let change = Change { sequence: self.version().0 + 1, before, after };
        while self.changes.len() >= MAX_LOG_CHANGES || (self.bytes > MAX_LOG_BYTES && !self.changes.is_empty()) {
            self.forget_oldest();
        }
        self.changes.push_back((Instant::now(), change));
    }

    pub fn forget_old_changes(&mut self, now: Instant) {
        while self.changes.front().is_some_and(|(time, _)| now.duration_since(*time) > MAX_LOG_AGE) {
            self.forget_oldest();
        }
        self.changes.shrink_to(self.changes.len() * 2);
    }

    fn forget_oldest(&mut self) {
        if let Some((_, change)) = self.changes.pop_front() {
            self.last_forgotten = change.sequence;
            self.bytes -= change.before.map_or(0, |entry| entry.object.bytes());
        }
    }
}
