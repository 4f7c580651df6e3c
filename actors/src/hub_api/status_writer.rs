//! Writes a status only if it has changed, trimmed to fit, and not too often.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{HubError, OwnWrite, ResourceMeta, WorkSource};
use crate::{
    api::{WorkStatus, conditions::STATUS_TRIMMED},
    object::{equality::same_status, size::stored_size},
    rules::status::{
        events::{EventRecord, events},
        keep_transition_times,
        trim::{self, TrimmableStatus},
    },
    runtime::{Metrics, Retry, error_chain},
};

const SHORTEST_GAP: Duration = Duration::from_millis(500);
/// Each write stores the whole object, so a large one is written less often.
const BYTES_PER_SECOND: f64 = 500_000.0;
/// The rate for writes that change nothing but the mirrored statuses of objects. A busy object causes such writes without end.
const MIRRORED_BYTES_PER_SECOND: f64 = 50_000.0;
const LONGEST_GAP: Duration = Duration::from_secs(10);
/// Ends the message of `StatusTrimmed`, before a number.
const LOWERED: &str = "; the hub refuses large objects, so the budget in bytes was lowered to ";

/// The size for a whole resource that its hub has been found to accept. An edit tries the full budget again, and so
/// does a change of a status that is trimmed to this size.
///
/// A stored format, as JSON in an annotation. Without it, each restart would be refused and would write again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LoweredBudget {
    pub bytes: usize,
    pub generation: i64,
}

/// A write that a [`Publisher`] asks its hub for.
pub(crate) enum StatusWrite<'a, S> {
    Status(&'a S),
    /// Only after the hub has refused a status as too large, or has taken a larger one again.
    Budget(LoweredBudget),
}

pub(crate) enum Published<S> {
    Unchanged,
    /// The status as it was written: trimmed, and with its transition times.
    Written(S),
    /// The status has changed, but the last write was too recent. Work the status out again at this time.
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

/// One for each resource that has a status.
#[derive(Default)]
pub(crate) struct StatusWriter {
    /// Our last write and its JSON, until the hub's watch has delivered it.
    written: Option<Box<(OwnWrite, String)>>,
    /// When the last write began, and the size of the resource after it.
    last_write: Option<(Instant, u32)>,
    /// Newer than the resource's annotation, which the hub's watch may not have delivered yet.
    lowered_budget: Option<Box<LoweredBudget>>,
    /// When to try the full budget again.
    full_budget_retry: Retry,
    is_trimmed: bool,
}

impl StatusWriter {
    /// Drops the copy of our last write, once the hub's watch has brought its own.
    pub fn catch_up(&mut self, meta: &ResourceMeta) {
        self.written.take_if(|written| !written.0.is_newer_than(meta));
    }

    /// The first revision of the resource that is known to have the status that was last published.
    pub fn revision_with_status(&self, meta: &ResourceMeta) -> u64 {
        self.written.as_ref().map_or(meta.revision, |written| written.0.revision())
    }

    fn next_write(&self, bytes_per_second: f64) -> Option<Instant> {
        let (time, size) = self.last_write?;
        Some(time + gap(size, bytes_per_second))
    }

    /// The least time between two writes that change nothing but mirrored statuses.
    pub fn mirroring_gap(&self, meta: &ResourceMeta) -> Duration {
        let size_before_any_write = meta.size_without_status.try_into().unwrap_or(u32::MAX);
        gap(self.last_write.map_or(size_before_any_write, |(_, size)| size), MIRRORED_BYTES_PER_SECOND)
    }

    /// Whether detail was cut from the last status that was published.
    pub fn is_trimmed(&self) -> bool {
        self.is_trimmed
    }

    /// What the hub holds now.
    pub fn stored<S: TrimmableStatus>(&mut self, meta: &ResourceMeta) -> Option<S> {
        self.catch_up(meta);
        match &self.written {
            Some(written) => serde_json::from_str(&written.1).ok(),
            None => meta.status(),
        }
    }

    /// The size that the hub has been found to accept, if that is below `budget`.
    fn lowered(&self, meta: &ResourceMeta, budget: usize) -> Option<usize> {
        let mut known = [self.lowered_budget.as_deref(), meta.lowered_budget.as_deref()].into_iter().flatten();
        let latest = known.find(|lowered| lowered.generation == meta.generation)?;
        Some(latest.bytes).filter(|bytes| *bytes < budget)
    }
}

fn gap(size: u32, bytes_per_second: f64) -> Duration {
    Duration::from_secs_f64(f64::from(size) / bytes_per_second).clamp(SHORTEST_GAP, LONGEST_GAP)
}

/// Trims `status` to `lowered` bytes, or else to `budget`. Returns false if it is too large even with everything cut.
fn trim<S: TrimmableStatus>(
    status: &mut S,
    stored: Option<&S>,
    meta: &ResourceMeta,
    budget: usize,
    lowered: Option<usize>,
) -> bool {
    let note = lowered.map(|lowered| format!("{LOWERED}{lowered}")).unwrap_or_default();
    let fits = trim::fit(status, trim::room(lowered.unwrap_or(budget), meta.size_without_status + note.len()), stored);
    for condition in status.conditions_mut().iter_mut().filter(|condition| condition.type_ == STATUS_TRIMMED) {
        condition.message.push_str(&note);
    }
    let stored_conditions = stored.map_or(&[][..], TrimmableStatus::conditions);
    keep_transition_times(status.conditions_mut(), stored_conditions, jiff::Timestamp::now());
    fits
}

fn is_trimmed(status: &impl TrimmableStatus) -> bool {
    status.conditions().iter().any(|condition| condition.type_ == STATUS_TRIMMED)
}

/// A [`StatusWriter`] with what one write needs. `budget` is in bytes, for the whole resource.
pub(crate) struct Publisher<'a> {
    pub writer: &'a mut StatusWriter,
    pub budget: usize,
    pub metrics: &'a Metrics,
}

impl Publisher<'_> {
    /// For a hub that stores a Work's status as a [`WorkStatus`], and not in a dialect.
    pub async fn publish_work(
        self,
        work: &WorkSource,
        status: WorkStatus,
        write: impl AsyncFn(StatusWrite<'_, WorkStatus>) -> Result<u64, HubError>,
    ) -> Result<Published<Vec<EventRecord>>, HubError> {
        let stored: Option<WorkStatus> = self.writer.stored(&work.meta);
        let published = self.publish(status, stored.as_ref(), &work.meta, write).await?;
        Ok(published.map(|written| events(stored.as_ref(), &written)))
    }

    /// Trims `status` to fit, and writes it if it differs from `stored`, which is what [`StatusWriter::stored`] gave.
    /// `write` returns the revision that it made.
    pub async fn publish<S: TrimmableStatus>(
        self,
        mut status: S,
        stored: Option<&S>,
        meta: &ResourceMeta,
        write: impl AsyncFn(StatusWrite<'_, S>) -> Result<u64, HubError>,
    ) -> Result<Published<S>, HubError> {
        let Self { writer, budget, metrics } = self;
        let budget_before = writer.lowered_budget.as_deref().copied();
        let may_rise = writer.lowered(meta, budget).is_some() && writer.full_budget_retry.pending().is_none();
        let mut untrimmed = may_rise.then(|| status.clone());
        let published = loop {
            let fits = trim(&mut status, stored, meta, budget, writer.lowered(meta, budget));
            writer.is_trimmed = is_trimmed(&status);
            if stored.is_some_and(|stored| is_same(&status, stored)) {
                metrics.hub.writes_skipped.inc();
                break Published::Unchanged;
            }
            let now = Instant::now();
            let not_before = writer.next_write(BYTES_PER_SECOND);
            let longer_wait = writer.next_write(MIRRORED_BYTES_PER_SECOND).filter(|until| {
                Some(*until) > not_before.max(Some(now))
                    && stored.is_some_and(|stored| is_same(&unmirrored(&status), &unmirrored(stored)))
            });
            if let Some(not_before) = longer_wait.or(not_before).filter(|not_before| *not_before > now) {
                break Published::Deferred(not_before);
            }
            // Only a write shows whether the hub has come to take more, and one is due anyway.
            let mut larger = untrimmed.take().filter(|_| writer.is_trimmed);
            if let Some(larger) = &mut larger {
                trim(larger, stored, meta, budget, None);
            }
            let json = serde_json::to_string(larger.as_ref().unwrap_or(&status)).unwrap_or_default();
            let size = meta.size_without_status + stored_size(json.as_bytes());
            match write(StatusWrite::Status(larger.as_ref().unwrap_or(&status))).await {
                Ok(revision) => {
                    writer.last_write = Some((now, size.try_into().unwrap_or(u32::MAX)));
                    writer.written = Some(Box::new((OwnWrite::new(revision), json)));
                    if let Some(larger) = larger {
                        writer.lowered_budget =
                            Some(Box::new(LoweredBudget { bytes: budget, generation: meta.generation }));
                        writer.is_trimmed = is_trimmed(&larger);
                        status = larger;
                    }
                    if writer.is_trimmed {
                        metrics.trims.inc();
                    }
                    break Published::Written(status);
                }
                Err(error) if error.is_too_large() && larger.is_some() => drop(writer.full_budget_retry.failed()),
                Err(error) if error.is_too_large() && fits => {
                    let bytes = meta.size_without_status + (size - meta.size_without_status) * 2 / 3;
                    let lowered = LoweredBudget { bytes, generation: meta.generation };
                    writer.lowered_budget = Some(Box::new(lowered));
                    writer.full_budget_retry.failed();
                }
                Err(error) => return Err(error),
            }
        };
        // Last, because the hub may have room for the annotation only beside the smaller status. If it is not stored,
        // the next manager finds the budget again.
        if let Some(&lowered) = writer.lowered_budget.as_deref().filter(|lowered| Some(**lowered) != budget_before)
            && let Err(error) = write(StatusWrite::Budget(lowered)).await
        {
            tracing::debug!(error = error_chain(&error), "cannot store the lowered status budget");
        }
        Ok(published)
    }
}

fn unmirrored<S: TrimmableStatus>(status: &S) -> S {
    let mut status = status.clone();
    status.entries().into_iter().filter_map(|entry| entry.status).for_each(|mirrored| *mirrored = None);
    status
}

fn is_same<S: TrimmableStatus>(status: &S, stored: &S) -> bool {
    status == stored
        || status.observed_generation() == stored.observed_generation()
            && matches!((serde_json::to_value(status), serde_json::to_value(stored)), (Ok(a), Ok(b)) if same_status(&a, &b))
}
