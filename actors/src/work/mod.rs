//! The Work actor: applies, prunes and deletes one Work's objects, suspends them, and reports.
//!
//! A wake-up says only that something changed. The actor runs one pass at a time over the current state, so recovery
//! takes the same path as normal work. It answers informers while a pass is under way.

mod describe;
mod intent;
mod inventory;
mod memory;
mod pass;
mod prune;
mod report;
mod requests;
mod tend;

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use crate::context::WorkSnapshot;
use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, MessageResult, SpawnHandle, WrapFuture};
use tokio::{sync::watch, time::Instant};
use tracing::Instrument;

use self::pass::{Progress, Urgency};
pub(crate) use self::prune::{MarkScan, PodListCache};
use crate::{
    context::MemberContext,
    hub_api::WorkSource,
    informer::{Claimant, Consult, Retention},
    object::{
        identity::{Key, Kind, fingerprint},
        metadata::Metadata,
    },
    runtime::{Child, ReconcileSlot, Role, Trigger, Wake, supervise},
};

#[derive(Clone, Copy, Debug)]
enum Activity {
    Idle,
    Busy,
    Waiting,
}

/// Who a Work actor is. Its handle, its passes and its answers to informers share this.
struct Persona {
    site: Rc<MemberContext>,
    key: Key,
    uid: u64,
    /// Its name in owner marks.
    owner: Box<str>,
    /// Of the running actor, if there is one.
    claimant: RefCell<Option<Rc<Claimant>>>,
    activity: Cell<Activity>,
    /// Holds back the informers' first lists until its claims are made.
    unclaimed: Cell<Option<watch::Receiver<()>>>,
    /// The UIDs of objects that are ours although someone has removed our mark.
    unmarked: RefCell<Vec<u64>>,
    /// Another leader may have acted on edits that our watch of the hub has yet to bring. Until that is ruled out,
    /// this holds the revision that the actor began with.
    may_be_behind: Cell<Option<u64>>,
}

impl Persona {
    fn retention(&self, kind: &Kind, object: &Metadata) -> Retention {
        let ours = match self.site.runtime.policy.marks.true_owner(kind, object) {
            Some(owner) => *owner == *self.owner,
            None => self.unmarked.borrow().contains(&fingerprint(object.uid())),
        };
        if ours { Retention::Keep } else { Retention::MetadataOnly }
    }
}

/// The actor stops when this is dropped.
pub(crate) struct WorkHandle {
    persona: Rc<Persona>,
    _actor: Child,
}

impl WorkHandle {
    pub fn start(site: Rc<MemberContext>, work: &WorkSource) -> Self {
        let (key, restarts) = (work.meta.key.clone(), site.runtime.metrics.restarts(Role::Work));
        let persona = Rc::new(Persona {
            owner: site.runtime.policy.marks.owner(&key).as_str().into(),
            unclaimed: Cell::new(Some(site.informer_context.unclaimed.subscribe())),
            key: key.clone(),
            uid: fingerprint(&work.meta.uid),
            claimant: RefCell::default(),
            activity: Cell::new(Activity::Idle),
            unmarked: RefCell::default(),
            may_be_behind: Cell::new(
                (site.runtime.leadership.is_shared() && work.meta.has_finalizer).then_some(work.meta.revision),
            ),
            site,
        });
        let for_actor = persona.clone();
        Self { persona, _actor: supervise(restarts, key, move |context| WorkActor::new(for_actor.clone(), context)) }
    }

    pub fn runs(&self, work: &WorkSource) -> bool {
        self.persona.uid == fingerprint(&work.meta.uid)
    }

    pub fn wake(&self) {
        self.persona.claimant.borrow().iter().for_each(|claimant| claimant.trigger.fire());
    }

    pub fn snapshot(&self, key: &Key) -> WorkSnapshot {
        let running = self.persona.claimant.borrow().is_some();
        let state = if running { format!("{:?}", self.persona.activity.get()) } else { "Restarting".to_owned() };
        WorkSnapshot { name: key.name().to_owned(), state }
    }
}

struct WorkActor {
    persona: Rc<Persona>,
    claimant: Rc<Claimant>,
    /// The running pass has it.
    progress: Option<Box<Progress>>,
    /// The wait for a turn. The pass that follows serves every wake-up until then.
    queued: Option<(Urgency, SpawnHandle)>,
    woken_meanwhile: bool,
    timer: Option<SpawnHandle>,
}

impl WorkActor {
    fn new(persona: Rc<Persona>, context: &Context<Self>) -> Self {
        let claimant = Rc::new(Claimant {
            owner: fingerprint(&*persona.owner),
            trigger: Trigger::new(context.address().recipient()),
            consult: context.address().recipient(),
        });
        persona.claimant.replace(Some(claimant.clone()));
        claimant.trigger.fire();
        Self { persona, claimant, progress: Some(Box::default()), queued: None, woken_meanwhile: false, timer: None }
    }

    /// A fresh change leaves the routine queue.
    fn queue(&mut self, urgency: Urgency, context: &mut Context<Self>) {
        if self.queued.is_some_and(|(queued, _)| queued >= urgency) {
            return;
        }
        self.persona.activity.set(Activity::Busy);
        let turn = self.persona.site.slots.take(urgency == Urgency::Fresh).into_actor(self);
        let wait = context.spawn(turn.map(|turn, work, context| work.begin_pass(turn, context)));
        self.queued.replace((urgency, wait)).map(|(_, earlier)| context.cancel_future(earlier));
    }

    fn begin_pass(&mut self, turn: ReconcileSlot, context: &mut Context<Self>) {
        // A wait that was cancelled can still end.
        let Some(mut progress) = self.queued.take().and_then(|_| self.progress.take()) else { return };
        let (persona, claimant) = (self.persona.clone(), self.claimant.clone());
        let span = tracing::info_span!("work", cluster = %persona.site.member_cache.key, work = persona.key.name());
        let pass = async move {
            let next = progress.run(&persona, &claimant).await;
            drop(turn);
            (progress, next)
        };
        context.spawn(pass.instrument(span).into_actor(self).map(|(progress, next), work, context| {
            work.progress = Some(progress);
            work.rest(next, context);
        }));
    }

    fn rest(&mut self, next: Option<Instant>, context: &mut Context<Self>) {
        self.persona.activity.set(if next.is_some() { Activity::Waiting } else { Activity::Idle });
        self.timer.take().map(|timer| context.cancel_future(timer));
        if std::mem::take(&mut self.woken_meanwhile) {
            self.claimant.trigger.fire();
        } else if let Some(next) = next {
            let delay = next.saturating_duration_since(Instant::now());
            self.timer = Some(context.run_later(delay, |work, _| work.claimant.trigger.fire()));
        }
    }
}

impl Drop for WorkActor {
    fn drop(&mut self) {
        self.persona.claimant.take();
        self.persona.unclaimed.take();
    }
}

impl Actor for WorkActor {
    type Context = Context<Self>;
}

impl Handler<Wake> for WorkActor {
    type Result = ();

    fn handle(&mut self, _: Wake, context: &mut Context<Self>) {
        self.claimant.trigger.acknowledge();
        let Some(progress) = &mut self.progress else { return self.woken_meanwhile = true };
        match progress.get_ready(&self.persona, &self.claimant) {
            Some(urgency) => self.queue(urgency, context),
            None if self.queued.is_none() => self.rest(None, context),
            None => {}
        }
    }
}

impl Handler<Consult> for WorkActor {
    type Result = MessageResult<Consult>;

    fn handle(&mut self, Consult { kind, metadata }: Consult, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.persona.retention(&kind, &metadata))
    }
}
