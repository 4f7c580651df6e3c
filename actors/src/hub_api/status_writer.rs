//! Writes a status only if it has changed, trimmed to fit, and not too often.

use std::time::Duration;

use tokio::time::Instant;

use super::{HubError, ResourceMeta, WorkSource};
use crate::{
    api::{WorkStatus, conditions::STATUS_TRIMMED},
    object::equality::same_status,
    rules::status::{
        events::{EventRecord, events},
        keep_transition_times,
        trim::{
            Report, {self},
        },
    },
    runtime::Metrics,
};

const SHORTEST_GAP: Duration = Duration::from_millis(500);
/// Each write stores the whole object, so a large one is written less often.
const BYTES_PER_SECOND: f64 = 500_000.0;
/// Ends the `StatusTrimmed` message, before a number. A restarted manager reads it back, so as not to be refused again.
const LOWERED: &str = "; the hub refuses large objects, so the budget in bytes was lowered to ";

pub(crate) enum Published<S> {
    Unchanged,
    /// As it was written, trimmed and with its times.
    Written(S),
    /// It has changed, but it is too soon after the last write. Work it out again at this time.
    Deferred(Instant),
}

impl<S> Published<S> {
    pub fn map<T>(self, convert: impl FnOnce(S) -> T) -> Published<T> {
        match self {
            Self::Unchanged => Published::Unchanged,
            Self::Written(status) => Published::Written(convert(status)),
            Self::Deferred(until) => Published::Deferred(until),
        }
    }
}

/// One for each object that has a status.
#[derive(Default)]
pub(crate) struct StatusWriter {
    /// Our last write and its revision, until the hub's watch has caught up with it.
    written: Option<(u64, Box<str>)>,
    not_before: Option<Instant>,
    lowered_budget: Option<usize>,
    is_trimmed: bool,
}

impl StatusWriter {
    /// Drops the copy of our last write, once the hub's watch has brought its own.
    pub fn catch_up(&mut self, meta: &ResourceMeta) {
        self.written.take_if(|(revision, _)| *revision <= meta.revision);
    }

    /// Whether detail was cut from the last status that was published.
    pub fn is_trimmed(&self) -> bool {
        self.is_trimmed
    }

    /// What the hub holds now.
    pub fn stored<S: Report>(&mut self, meta: &ResourceMeta) -> Option<S> {
        self.catch_up(meta);
        match &self.written {
            Some((_, json)) => serde_json::from_str(json).ok(),
            None => meta.status(),
        }
    }

    fn fit<S: Report>(&self, status: &mut S, stored: Option<&S>, meta: &ResourceMeta, budget: usize) -> bool {
        let Some(lowered) = self.lowered_budget.filter(|lowered| *lowered < budget) else {
            return trim::fit(status, trim::room(budget, meta.size_without_status), stored);
        };
        let note = format!("{LOWERED}{lowered}");
        let fits = trim::fit(status, trim::room(lowered, meta.size_without_status + note.len()), stored);
        for condition in status.conditions_mut().iter_mut().filter(|condition| condition.type_ == STATUS_TRIMMED) {
            condition.message.push_str(&note);
        }
        fits
    }
}

/// A writer at work, within a budget of bytes for the whole object.
pub(crate) struct Publisher<'a> {
    pub writer: &'a mut StatusWriter,
    pub budget: usize,
    pub metrics: &'a Metrics,
}

impl Publisher<'_> {
    /// For a hub that stores a Work's status in Fleetcast's own words.
    pub async fn publish_work(
        self,
        work: &WorkSource,
        status: WorkStatus,
        write: impl AsyncFn(&WorkStatus) -> Result<u64, HubError>,
    ) -> Result<Published<Vec<EventRecord>>, HubError> {
        let stored: Option<WorkStatus> = self.writer.stored(&work.meta);
        let published = self.publish(status, stored.as_ref(), &work.meta, write).await?;
        Ok(published.map(|written| events(stored.as_ref(), &written)))
    }

    /// `stored` is what [`StatusWriter::stored`] gave. `write` returns the revision that it made.
    pub async fn publish<S: Report>(
        self,
        mut status: S,
        stored: Option<&S>,
        meta: &ResourceMeta,
        write: impl AsyncFn(&S) -> Result<u64, HubError>,
    ) -> Result<Published<S>, HubError> {
        let Self { writer, budget, metrics } = self;
        let current = stored.filter(|stored| stored.observed_generation() == status.observed_generation());
        writer.lowered_budget = writer.lowered_budget.or_else(|| lowered_budget(current?));
        loop {
            let fits = writer.fit(&mut status, stored, meta, budget);
            writer.is_trimmed = status.conditions().iter().any(|condition| condition.type_ == STATUS_TRIMMED);
            keep_transition_times(
                status.conditions_mut(),
                stored.map_or(&[], Report::conditions),
                jiff::Timestamp::now(),
            );
            if stored.is_some_and(|stored| is_same(&status, stored)) {
                metrics.hub.writes_skipped.inc();
                return Ok(Published::Unchanged);
            }
            let now = Instant::now();
            if let Some(not_before) = writer.not_before.filter(|not_before| *not_before > now) {
                return Ok(Published::Deferred(not_before));
            }
            let json = serde_json::to_string(&status).unwrap_or_default();
            let size = meta.size_without_status + crate::object::size::stored_size(json.as_bytes());
            match write(&status).await {
                Ok(revision) => {
                    writer.not_before =
                        Some(now + SHORTEST_GAP.max(Duration::from_secs_f64(size as f64 / BYTES_PER_SECOND)));
                    writer.written = Some((revision, json.into()));
                    if writer.is_trimmed {
                        metrics.trims.inc();
                    }
                    return Ok(Published::Written(status));
                }
                Err(error) if error.is_too_large() && fits => {
                    writer.lowered_budget = Some(meta.size_without_status + (size - meta.size_without_status) * 2 / 3);
                }
                Err(error) => return Err(error),
            }
        }
    }
}

fn lowered_budget(stored: &impl Report) -> Option<usize> {
    let condition = stored.conditions().iter().find(|condition| condition.type_ == STATUS_TRIMMED)?;
    condition.message.rsplit_once(LOWERED)?.1.parse().ok()
}

fn is_same<S: Report>(status: &S, stored: &S) -> bool {
    status == stored
        || status.observed_generation() == stored.observed_generation()
            && matches!((serde_json::to_value(status), serde_json::to_value(stored)), (Ok(a), Ok(b)) if same_status(&a, &b))
}
