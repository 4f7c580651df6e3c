//! What actix lacks, written once: threads, supervision, back-off, wake-ups and the right to write.

mod authority;
mod backoff;
mod doorbell;
mod metrics;
mod pool;
mod supervisor;
mod turns;

pub(crate) use authority::{Authority, Gate, sleep_until_some};
pub(crate) use backoff::{Backoff, Retry, jitter};
pub(crate) use doorbell::{Doorbell, Wake, notifications};
pub(crate) use metrics::{Holdings, Metrics, Role, Target, Traffic};
pub(crate) use pool::{Pool, Thread};
pub(crate) use supervisor::{Child, run_actor, supervise, supervise_task};
pub(crate) use turns::{Turn, Turns};

/// An error with all of its causes, on one line.
pub(crate) fn error_chain(error: &(dyn std::error::Error + 'static)) -> String {
    let links: Vec<String> =
        std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
    links.join(": ")
}
