//! Supervision that catches panics, which actix's own `Supervisor` does not.

use std::{
    any::Any,
    fmt::Display,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use actix::{Actor, AsyncContext, Context};
use futures::FutureExt;
use prometheus_client::metrics::counter::Counter;
use tokio::{task::JoinHandle, time::Instant};

use super::Backoff;

const FIRST_RESTART: Duration = Duration::from_millis(100);
const SLOWEST_RESTART: Duration = Duration::from_secs(60);

/// A supervised actor or task. Dropping this stops the child for good, even if timers or addresses still refer to it.
pub(crate) struct Child(JoinHandle<()>);

impl Drop for Child {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Runs the actor that `build` makes on this thread, and a new actor after each panic. An actor that stops itself is
/// not restarted.
pub(crate) fn supervise<A>(
    restarts: Counter,
    name: impl Display + 'static,
    build: impl Fn(&mut Context<A>) -> A + 'static,
) -> Child
where
    A: Actor<Context = Context<A>>,
{
    supervise_task(restarts, name, move || run_actor(&build))
}

/// Runs the actor that `build` makes once, with no restart.
pub(crate) fn run_actor<A>(build: &dyn Fn(&mut Context<A>) -> A) -> impl Future<Output = ()> + use<A>
where
    A: Actor<Context = Context<A>>,
{
    let mut context = Context::new();
    // Without an address, an idle actor would stop by itself.
    let address = context.address();
    let actor = build(&mut context);
    context.into_future(actor).map(move |()| drop(address))
}

/// Runs the future that `start` makes on this thread, and a new future after each panic.
pub(crate) fn supervise_task<F>(
    restarts: Counter,
    name: impl Display + 'static,
    start: impl Fn() -> F + 'static,
) -> Child
where
    F: Future<Output = ()> + 'static,
{
    let supervision = async move {
        let mut backoff = None;
        loop {
            let started = Instant::now();
            let panic = match catch_panic(|| Box::pin(start())) {
                Ok(mut child) => {
                    let outcome = AssertUnwindSafe(&mut child).catch_unwind().await;
                    // Dropping an actor runs its `stopped` hook, which may panic too.
                    catch_panic(|| drop(child)).ok();
                    match outcome {
                        Ok(()) => return,
                        Err(payload) => panic_message(&*payload),
                    }
                }
                Err(panic) => panic,
            };
            let backoff = backoff.get_or_insert_with(|| Box::new(Backoff::new(FIRST_RESTART, SLOWEST_RESTART)));
            if started.elapsed() > SLOWEST_RESTART {
                backoff.reset();
            }
            let delay = backoff.next_delay();
            restarts.inc();
            tracing::error!(actor = name.to_string(), ?panic, ?delay, "an actor panicked; starting a fresh one");
            Box::pin(tokio::time::sleep(delay)).await;
        }
    };
    Child(tokio::task::spawn_local(supervision))
}

/// Calls `code`. If `code` panics, returns the panic's message.
pub(crate) fn catch_panic<T>(code: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(code)).map_err(|payload| panic_message(&*payload))
}

pub(crate) fn panic_message(payload: &(dyn Any + Send)) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref::<&str>().copied());
    text.unwrap_or("no message").to_owned()
}

#[cfg(test)]
mod tests {
    use std::{cell::RefCell, rc::Rc};

    use actix::ActorContext;
    use tokio::{task::LocalSet, time::sleep};

    use super::*;

    /// Records a tick each second, and then calls `on_tick`.
    struct Ticker {
        ticks: Rc<RefCell<Vec<Instant>>>,
        on_tick: fn(&mut Context<Ticker>),
    }

    impl Actor for Ticker {
        type Context = Context<Self>;

        fn started(&mut self, context: &mut Context<Self>) {
            context.run_interval(Duration::from_secs(1), |ticker, context| {
                ticker.ticks.borrow_mut().push(Instant::now());
                (ticker.on_tick)(context);
            });
        }
    }

    /// Runs a ticker for 30 s, drops it, and waits another 30 s. Returns the ticks and the number of restarts.
    async fn run(on_tick: fn(&mut Context<Ticker>)) -> (Vec<Instant>, u64) {
        let (ticks, restarts) = (Rc::new(RefCell::new(Vec::new())), Counter::default());
        let test = async {
            let ticks = ticks.clone();
            let child = supervise(restarts.clone(), "ticker", move |_| Ticker { ticks: ticks.clone(), on_tick });
            sleep(Duration::from_millis(30_500)).await;
            drop(child);
            sleep(Duration::from_secs(30)).await;
        };
        LocalSet::new().run_until(test).await;
        (ticks.take(), restarts.get())
    }

    #[tokio::test(start_paused = true)]
    async fn a_panicking_actor_is_counted_and_restarted_ever_more_slowly() {
        let (ticks, restarts) = run(|_| panic!("on purpose")).await;
        let gaps: Vec<_> = ticks.windows(2).map(|pair| pair[1] - pair[0]).collect();
        assert!(gaps.len() > 4 && gaps.is_sorted(), "{gaps:?}");
        assert_eq!(restarts, ticks.len() as u64);
    }

    #[tokio::test(start_paused = true)]
    async fn an_actor_that_stops_stays_stopped() {
        let (ticks, restarts) = run(ActorContext::stop).await;
        assert_eq!((ticks.len(), restarts), (1, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn dropping_the_child_ends_an_actor_with_an_interval() {
        let (ticks, restarts) = run(|_| {}).await;
        assert_eq!((ticks.len(), restarts), (30, 0));
    }
}
