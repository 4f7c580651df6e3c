//! What actix lacks: threads, supervision, back-off, wake-ups, the reconcile loop and the write fence.

mod backoff;
mod clock;
mod errors;
mod hub_progress;
mod metrics;
mod pool;
mod reconcile_loop;
mod slots;
mod start_queue;
mod supervisor;
mod trigger;
mod write_fence;

pub(crate) use backoff::{Backoff, Retry, jitter};
pub(crate) use clock::wait_for_clock;
pub use errors::error_chain;
pub(crate) use hub_progress::HubProgress;
pub(crate) use metrics::{CacheSizes, ControllerMetrics, Metrics, Role, Target, Traffic};
pub(crate) use pool::{Pool, Thread};
pub(crate) use reconcile_loop::{Activity, ReconcileLoop, ReconcilingActor};
pub(crate) use slots::{Priority, ReconcileSlot, ReconcileSlots};
pub(crate) use start_queue::StartQueue;
pub(crate) use supervisor::{Child, catch_panic, panic_message, run_actor, supervise, supervise_task};
pub(crate) use trigger::{Changed, Trigger, Wake, notifications};
pub(crate) use write_fence::{ALL_NAMESPACES, Leadership, WriteFence, sleep_until_some};
