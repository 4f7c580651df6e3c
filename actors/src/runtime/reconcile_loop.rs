//! The loop of a reconciling actor: run one pass at a time, and run another after a wake-up or at a set time.

use actix::{Actor, ActorFutureExt, AsyncContext, Context, SpawnHandle, WrapFuture};
use tokio::time::Instant;

use super::Trigger;

/// What a reconciling actor is doing. `fleetcast actors` shows these names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
pub(crate) enum Activity {
    /// Only a wake-up starts the next pass.
    #[default]
    Idle,
    Busy,
    /// A timer is set for the next pass.
    Waiting,
    /// The actor has panicked, and its successor has yet to start.
    Restarting,
}

/// The state of the loop. `R` is what the actor keeps from one pass to the next.
pub(crate) struct ReconcileLoop<R> {
    /// `None` while a pass runs, since the pass owns the reconciler then.
    reconciler: Option<R>,
    was_woken_during_pass: bool,
    timer: Option<SpawnHandle>,
}

impl<R> ReconcileLoop<R> {
    pub fn new(reconciler: R) -> Self {
        Self { reconciler: Some(reconciler), was_woken_during_pass: false, timer: None }
    }
}

/// A pass runs beside the mailbox, so the actor goes on answering messages.
pub(crate) trait ReconcilingActor: Actor<Context = Context<Self>> {
    type Reconciler: 'static;

    fn reconcile_loop(&mut self) -> &mut ReconcileLoop<Self::Reconciler>;

    /// The trigger that sends this actor its `Wake`.
    fn trigger(&self) -> &Trigger;

    fn set_activity(&self, activity: Activity);

    /// Call this for each `Wake`. While a pass runs it returns `None`, and the actor is woken again after that pass.
    fn accept_wake(&mut self) -> Option<&mut Self::Reconciler> {
        self.trigger().acknowledge();
        let state = self.reconcile_loop();
        state.was_woken_during_pass |= state.reconciler.is_none();
        state.reconciler.as_mut()
    }

    /// Does nothing if a pass is running. `pass` returns when to run again if nothing wakes the actor before then.
    fn start_pass(
        &mut self,
        context: &mut Context<Self>,
        pass: impl AsyncFnOnce(&mut Self::Reconciler) -> Option<Instant> + 'static,
    ) {
        let Some(mut reconciler) = self.reconcile_loop().reconciler.take() else { return };
        self.set_activity(Activity::Busy);
        let running = async move { (pass(&mut reconciler).await, reconciler) };
        context.spawn(running.into_actor(self).map(|(next_pass, reconciler), actor, context| {
            actor.reconcile_loop().reconciler = Some(reconciler);
            actor.wait_until(next_pass, context);
        }));
    }

    /// Replaces the timer.
    fn wait_until(&mut self, next_pass: Option<Instant>, context: &mut Context<Self>) {
        self.set_activity(if next_pass.is_some() { Activity::Waiting } else { Activity::Idle });
        let state = self.reconcile_loop();
        if let Some(timer) = state.timer.take() {
            context.cancel_future(timer);
        }
        if std::mem::take(&mut state.was_woken_during_pass) {
            self.trigger().send();
        } else if let Some(next_pass) = next_pass {
            let delay = next_pass.saturating_duration_since(Instant::now());
            state.timer = Some(context.run_later(delay, |actor, _| actor.trigger().fire()));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::RefCell, rc::Rc, time::Duration};

    use actix::Handler;
    use tokio::{task::LocalSet, time::sleep};

    use super::*;
    use crate::runtime::Wake;

    const PASS_TIME: Duration = Duration::from_secs(2);

    /// Notes the second at which each pass begins. Only its first pass asks for a timer.
    struct Counter {
        state: ReconcileLoop<Rc<RefCell<Vec<u64>>>>,
        trigger: Rc<Trigger>,
        began: Instant,
    }

    impl Actor for Counter {
        type Context = Context<Self>;
    }

    impl ReconcilingActor for Counter {
        type Reconciler = Rc<RefCell<Vec<u64>>>;

        fn reconcile_loop(&mut self) -> &mut ReconcileLoop<Self::Reconciler> {
            &mut self.state
        }

        fn trigger(&self) -> &Trigger {
            &self.trigger
        }

        fn set_activity(&self, _: Activity) {}
    }

    impl Handler<Wake> for Counter {
        type Result = ();

        fn handle(&mut self, _: Wake, context: &mut Context<Self>) {
            let began = self.began;
            if self.accept_wake().is_some() {
                self.start_pass(context, async move |passes| {
                    passes.borrow_mut().push(began.elapsed().as_secs());
                    sleep(PASS_TIME).await;
                    (passes.borrow().len() == 1).then(|| began + Duration::from_secs(10))
                });
            }
        }
    }

    async fn passes_after_wake_ups_at(seconds: &[u64]) -> Vec<u64> {
        let (passes, began) = (Rc::<RefCell<Vec<u64>>>::default(), Instant::now());
        let test = async {
            let context = Context::new();
            let trigger = Rc::new(Trigger::new(context.address().recipient()));
            context.run(Counter { state: ReconcileLoop::new(passes.clone()), trigger: trigger.clone(), began });
            for second in seconds {
                tokio::time::sleep_until(began + Duration::from_secs(*second)).await;
                trigger.fire();
            }
            sleep(Duration::from_secs(60)).await;
        };
        LocalSet::new().run_until(test).await;
        passes.take()
    }

    #[tokio::test(start_paused = true)]
    async fn the_timer_starts_a_pass_unless_a_wake_up_comes_first() {
        assert_eq!(passes_after_wake_ups_at(&[0]).await, [0, 10]);
        assert_eq!(passes_after_wake_ups_at(&[0, 5]).await, [0, 5]);
    }

    #[tokio::test(start_paused = true)]
    async fn all_the_wake_ups_during_a_pass_cause_one_more_pass() {
        assert_eq!(passes_after_wake_ups_at(&[0, 1, 1, 1]).await, [0, 2]);
    }
}
