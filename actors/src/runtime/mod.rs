//! What actix lacks: threads, supervision, back-off, wake-ups, the reconcile loop and the write fence.

mod backoff;
mod metrics;
mod pool;
mod reconcile_loop;
mod slots;
mod supervisor;
mod trigger;
mod write_fence;

pub(crate) use backoff::{Backoff, Retry, jitter};
pub(crate) use metrics::{CacheSizes, Metrics, Role, Target, Traffic};
pub(crate) use pool::{Pool, Thread};
pub(crate) use reconcile_loop::{Activity, ReconcileLoop, ReconcilingActor};
pub(crate) use slots::{ReconcileSlot, ReconcileSlots};
pub(crate) use supervisor::{Child, run_actor, supervise, supervise_task};
pub(crate) use trigger::{Trigger, Wake, notifications};
pub(crate) use write_fence::{Leadership, WriteFence, sleep_until_some};

/// An error with all of its causes, on one line.
pub(crate) fn error_chain(error: &(dyn std::error::Error + 'static)) -> String {
    let links: Vec<String> =
        std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
    links.join(": ")
}
