//! The WorkSet actor: keeps one Work on each selected member, and combines their statuses.
//!
//! Each pass surveys the present state, makes the writes that are due, and otherwise reports. What a restart needs
//! beyond that is in annotations on the set and its Works.

mod facts;
mod hand_edits;
mod memory;
mod pass;
mod report;
mod survey;
#[cfg(test)]
mod tests;

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, SpawnHandle, WrapFuture};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;
use tracing::Instrument;

use self::pass::Progress;
pub(crate) use self::{
    facts::{SetFacts, SetSpec, WorkNotes, staged_digest, work_name},
    hand_edits::{HandEdits, Settings},
};
use crate::{
    api::{WorkSetStatus, WorkSpec},
    context::RuntimeContext,
    hub_api::{HubError, ResourceMeta, WorkSource},
    object::identity::{Key, Kind},
    rules::status::{combine::Statuses, events::EventRecord},
    runtime::{Child, Role, Trigger, Wake, supervise},
};

/// A Work as a pass has seen it.
#[derive(Clone, Copy)]
pub(crate) struct WorkRef<'a> {
    pub key: &'a Key,
    pub uid: &'a str,
    pub revision: u64,
}

/// Annotations to set, or with `None` to remove.
pub(crate) type Annotations<'a> = BTreeMap<&'a str, Option<&'a str>>;

/// What the actor needs of a hub that has WorkSets. The writes return the revision that they made.
pub(crate) trait SetHub: 'static {
    fn works_of(&self, set: &Key) -> Vec<(Arc<WorkSource>, WorkNotes)>;
    /// Whether our watches have brought the set, and the members beside it, as they are stored now.
    async fn is_current(&self, set: &ResourceMeta) -> Result<bool, HubError>;
    /// Whether the set has any Work. The answer must be fresh.
    async fn has_works(&self, set: &Key) -> Result<bool, HubError>;
    /// Whether the set is being deleted only because all that is around it is. The answer must be fresh.
    async fn is_torn_down(&self, set: &Key) -> Result<bool, HubError>;

    async fn hold(&self, set: &ResourceMeta) -> Result<u64, HubError>;
    async fn store_orphan_request(&self, set: &ResourceMeta) -> Result<u64, HubError>;
    async fn release(&self, set: &ResourceMeta) -> Result<(), HubError>;
    async fn write_status(&self, set: &ResourceMeta, status: &WorkSetStatus) -> Result<u64, HubError>;
    async fn announce(&self, set: &ResourceMeta, event: &EventRecord) -> Result<(), HubError>;

    async fn create_work(&self, set: &Key, spec: WorkSpec, annotations: &Annotations<'_>) -> Result<u64, HubError>;
    async fn annotate_work(&self, work: WorkRef<'_>, annotations: &Annotations<'_>) -> Result<u64, HubError>;

    // These three fail with a conflict if the Work has changed since its revision: someone may just have paused it.
    async fn write_spec(&self, work: WorkRef<'_>, spec: WorkSpec, set_by_work_set: &str) -> Result<u64, HubError>;
    async fn write_settings(&self, work: WorkRef<'_>, settings: &Settings) -> Result<u64, HubError>;
    async fn delete_work(&self, work: WorkRef<'_>) -> Result<(), HubError>;
}

/// Combines statuses by the embedder's rules for their kind. A rule that panics gives no status.
pub(crate) fn custom_rules(runtime: &RuntimeContext) -> impl Fn(&str, &str, &Statuses<'_>) -> Option<Value> {
    |group, kind, statuses| {
        runtime.policy.kinds.ask(&Kind::new(group, kind), |rules| rules.combine(statuses)).unwrap_or_else(|panic| {
            runtime.metrics.rule_panics.inc();
            tracing::error!(error = panic.to_string(), "cannot combine statuses");
            Some(Value::Null)
        })
    }
}

/// What outlives a panic of the actor.
struct WorkSetShared {
    set: RefCell<Rc<SetFacts>>,
    /// Of the running actor.
    trigger: RefCell<Option<Trigger>>,
    /// As a snapshot shows it.
    state: Arc<Mutex<&'static str>>,
}

impl WorkSetShared {
    fn fire(&self) {
        self.trigger.borrow().iter().for_each(Trigger::fire);
    }
}

/// The actor stops when this is dropped.
pub(crate) struct SetHandle {
    desk: Rc<WorkSetShared>,
    _actor: Child,
}

impl SetHandle {
    pub fn start<H: SetHub>(runtime: Arc<RuntimeContext>, hub: Rc<H>, set: SetFacts) -> Self {
        let (key, restarts) = (set.meta.key.clone(), runtime.metrics.restarts(Role::WorkSet));
        let state = Arc::new(Mutex::new("Idle"));
        runtime.hub_cache.put_work_set(&key, state.clone());
        let desk = Rc::new(WorkSetShared { set: RefCell::new(Rc::new(set)), trigger: RefCell::default(), state });
        let for_actor = desk.clone();
        let build = move |context: &mut Context<SetActor<H>>| {
            for_actor.trigger.replace(Some(Trigger::new(context.address().recipient())));
            for_actor.fire();
            let progress = Some(Progress::new(runtime.clone(), hub.clone()));
            SetActor { desk: for_actor.clone(), progress, woken_meanwhile: false, timer: None }
        };
        Self { desk, _actor: supervise(restarts, key, build) }
    }

    pub fn set(&self) -> Rc<SetFacts> {
        self.desk.set.borrow().clone()
    }

    pub fn update(&self, set: SetFacts) {
        self.desk.set.replace(Rc::new(set));
        self.wake();
    }

    pub fn wake(&self) {
        self.desk.fire();
    }
}

struct SetActor<H: SetHub> {
    desk: Rc<WorkSetShared>,
    /// The running pass has it.
    progress: Option<Progress<H>>,
    woken_meanwhile: bool,
    timer: Option<SpawnHandle>,
}

impl<H: SetHub> Actor for SetActor<H> {
    type Context = Context<Self>;
}

impl<H: SetHub> Drop for SetActor<H> {
    fn drop(&mut self) {
        *self.desk.state.lock() = "Restarting";
    }
}

impl<H: SetHub> Handler<Wake> for SetActor<H> {
    type Result = ();

    fn handle(&mut self, _: Wake, context: &mut Context<Self>) {
        self.desk.trigger.borrow().iter().for_each(Trigger::acknowledge);
        let Some(mut progress) = self.progress.take() else { return self.woken_meanwhile = true };
        self.timer.take().map(|timer| context.cancel_future(timer));
        *self.desk.state.lock() = "Busy";
        let set = self.desk.set.borrow().clone();
        let span = tracing::info_span!("workset", workset = %set.meta.key);
        let pass = async move { (progress.run(&set).await, progress) }.instrument(span);
        context.spawn(pass.into_actor(self).map(|(next, progress), actor, context| {
            actor.progress = Some(progress);
            *actor.desk.state.lock() = if next.is_some() { "Waiting" } else { "Idle" };
            if std::mem::take(&mut actor.woken_meanwhile) {
                actor.desk.fire();
            } else if let Some(next) = next {
                let delay = next.saturating_duration_since(Instant::now());
                actor.timer = Some(context.run_later(delay, |actor, _| actor.desk.fire()));
            }
        }));
    }
}
