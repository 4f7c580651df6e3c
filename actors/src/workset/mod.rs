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
    facts::{Blueprint, SetFacts, WorkNotes, staged_digest, work_name},
    hand_edits::{HandEdits, Settings},
};
use crate::{
    api::{WorkSetStatus, WorkSpec},
    boundary::{HubError, Record, WorkSource},
    cluster::Core,
    rules::{
        aggregate::Statuses,
        identity::{Key, Kind},
        notices::Notice,
    },
    runtime::{Child, Doorbell, Role, Wake, supervise},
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
    async fn is_current(&self, set: &Record) -> Result<bool, HubError>;
    /// Whether the set has any Work. The answer must be fresh.
    async fn has_works(&self, set: &Key) -> Result<bool, HubError>;
    /// Whether the set is being deleted only because all that is around it is. The answer must be fresh.
    async fn is_torn_down(&self, set: &Key) -> Result<bool, HubError>;

    async fn hold(&self, set: &Record) -> Result<u64, HubError>;
    async fn store_orphan_request(&self, set: &Record) -> Result<u64, HubError>;
    async fn release(&self, set: &Record) -> Result<(), HubError>;
    async fn write_status(&self, set: &Record, status: &WorkSetStatus) -> Result<u64, HubError>;
    async fn announce(&self, set: &Record, notice: &Notice) -> Result<(), HubError>;

    async fn create_work(&self, set: &Key, spec: WorkSpec, annotations: &Annotations<'_>) -> Result<u64, HubError>;
    async fn annotate_work(&self, work: WorkRef<'_>, annotations: &Annotations<'_>) -> Result<u64, HubError>;

    // These three fail with a conflict if the Work has changed since its revision: someone may just have paused it.
    async fn write_spec(&self, work: WorkRef<'_>, spec: WorkSpec, set_by_work_set: &str) -> Result<u64, HubError>;
    async fn write_settings(&self, work: WorkRef<'_>, settings: &Settings) -> Result<u64, HubError>;
    async fn delete_work(&self, work: WorkRef<'_>) -> Result<(), HubError>;
}

/// Combines statuses by the embedder's rules for their kind. A rule that panics gives no status.
pub(crate) fn custom_rules(core: &Core) -> impl Fn(&str, &str, &Statuses<'_>) -> Option<Value> {
    |group, kind, statuses| {
        core.policy.ask(&Kind::new(group, kind), |rules| rules.combine(statuses)).unwrap_or_else(|panic| {
            core.metrics.rule_panics.inc();
            tracing::error!(error = panic.to_string(), "cannot combine statuses");
            Some(Value::Null)
        })
    }
}

/// What outlives a panic of the actor.
struct Desk {
    set: RefCell<Rc<SetFacts>>,
    /// Of the running actor.
    bell: RefCell<Option<Doorbell>>,
    /// As a snapshot shows it.
    state: Arc<Mutex<&'static str>>,
}

impl Desk {
    fn ring(&self) {
        self.bell.borrow().iter().for_each(Doorbell::ring);
    }
}

/// The actor stops when this is dropped.
pub(crate) struct SetHandle {
    desk: Rc<Desk>,
    _actor: Child,
}

impl SetHandle {
    pub fn start<H: SetHub>(core: Arc<Core>, hub: Rc<H>, set: SetFacts) -> Self {
        let (key, restarts) = (set.record.key.clone(), core.metrics.restarts(Role::WorkSet));
        let state = Arc::new(Mutex::new("Idle"));
        core.directory.put_work_set(&key, state.clone());
        let desk = Rc::new(Desk { set: RefCell::new(Rc::new(set)), bell: RefCell::default(), state });
        let for_actor = desk.clone();
        let build = move |context: &mut Context<SetActor<H>>| {
            for_actor.bell.replace(Some(Doorbell::new(context.address().recipient())));
            for_actor.ring();
            let progress = Some(Progress::new(core.clone(), hub.clone()));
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
        self.desk.ring();
    }
}

struct SetActor<H: SetHub> {
    desk: Rc<Desk>,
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
        self.desk.bell.borrow().iter().for_each(Doorbell::answer);
        let Some(mut progress) = self.progress.take() else { return self.woken_meanwhile = true };
        self.timer.take().map(|timer| context.cancel_future(timer));
        *self.desk.state.lock() = "Busy";
        let set = self.desk.set.borrow().clone();
        let span = tracing::info_span!("workset", workset = %set.record.key);
        let pass = async move { (progress.run(&set).await, progress) }.instrument(span);
        context.spawn(pass.into_actor(self).map(|(next, progress), actor, context| {
            actor.progress = Some(progress);
            *actor.desk.state.lock() = if next.is_some() { "Waiting" } else { "Idle" };
            if std::mem::take(&mut actor.woken_meanwhile) {
                actor.desk.ring();
            } else if let Some(next) = next {
                let delay = next.saturating_duration_since(Instant::now());
                actor.timer = Some(context.run_later(delay, |actor, _| actor.desk.ring()));
            }
        }));
    }
}
