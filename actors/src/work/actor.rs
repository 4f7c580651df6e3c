//! The Work actor's handle and mailbox. The actor answers informers while a pass is under way.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, MessageResult, Recipient, SpawnHandle, WrapFuture};
use jiff::Timestamp;
use tokio::sync::watch;
use tracing::Instrument;

use super::{WorkEnvironment, reconcile::Reconciler, retention::RetentionFilter, suspend::SuspendState};
use crate::{
    context::{MemberContext, WorkSnapshot},
    hub_api::{HubError, HubFuture, WorkSource},
    informer::{Claimant, Consult},
    object::identity::{Key, fingerprint},
    rules::{status::events::EventRecord, suspend::request::SuspendRequests},
    runtime::{
        Activity, Child, Priority, ReconcileLoop, ReconcileSlot, ReconcilingActor, Role, Trigger, Wake, supervise,
    },
};

/// State shared by the handle and the actor. It survives a restart of the actor.
pub(super) struct WorkShared {
    pub environment: Rc<WorkEnvironment>,
    pub key: Key,
    /// The fingerprint of the Work's UID. A new Work of the same name gets a new actor.
    uid: u64,
    /// The Work's name as owner marks spell it.
    pub owner: Box<str>,
    pub retention: RetentionFilter,
    /// The informers' first lists wait until this is dropped, which is when the Work has claimed its objects.
    pub claims_pending: Cell<Option<watch::Receiver<()>>>,
    /// Another leader may have acted on edits that our watch of the hub has not delivered yet. Until the hub rules
    /// that out, this is the Work's revision when the actor started.
    pub unconfirmed_revision: Cell<Option<u64>>,
    /// `None` between a panic and the start of the next actor.
    claimant: RefCell<Option<Rc<Claimant>>>,
    activity: Cell<Activity>,
    pub suspend_state: Cell<SuspendState>,
    /// An invalid annotation goes on asking what it last asked.
    pub suspend_requests: Cell<SuspendRequests>,
    pub is_status_trimmed: Cell<bool>,
    /// See [`Self::possible_break`]. It is in seconds since 1970.
    possible_break: Cell<u32>,
    /// The Events of repairs. They follow the next status, so that no repair waits for the hub.
    pub unsent_events: RefCell<Vec<EventRecord>>,
    /// Set during a pass, except in [`Self::without_slot`].
    slot: Cell<Option<ReconcileSlot>>,
}

impl WorkShared {
    pub fn new(environment: Rc<WorkEnvironment>, work: &WorkSource) -> Rc<Self> {
        let member = &environment.member;
        let may_have_had_another_leader = member.runtime.leadership.is_shared() && work.meta.has_finalizer;
        Rc::new(Self {
            key: work.meta.key.clone(),
            uid: fingerprint(&work.meta.uid),
            owner: member.runtime.policy.marks.owner(&work.meta.key).as_str().into(),
            retention: RetentionFilter::default(),
            claims_pending: Cell::new(Some(member.informer_context.claims_pending.subscribe())),
            unconfirmed_revision: Cell::new(may_have_had_another_leader.then_some(work.meta.revision)),
            claimant: RefCell::default(),
            activity: Cell::default(),
            suspend_state: Cell::default(),
            suspend_requests: Cell::default(),
            is_status_trimmed: Cell::default(),
            possible_break: Cell::default(),
            unsent_events: RefCell::default(),
            slot: Cell::default(),
            environment,
        })
    }

    pub fn member(&self) -> &MemberContext {
        &self.environment.member
    }

    pub fn is_for(&self, work: &WorkSource) -> bool {
        self.uid == fingerprint(&work.meta.uid)
    }

    /// See [`StatusCheck::possible_break`](crate::context::StatusCheck::possible_break).
    pub fn possible_break(&self) -> Timestamp {
        Timestamp::from_second(self.possible_break.get().into()).unwrap_or_default()
    }

    pub fn note_possible_break(&self, time: Timestamp) {
        self.possible_break.update(|latest| latest.max(time.as_second().try_into().unwrap_or_default()));
    }

    /// Waits for a request to the hub. If the hub hangs, the pass gives up its slot meanwhile, since other Works need
    /// it for repairs.
    pub async fn call_hub<T>(&self, mut call: HubFuture<'_, T>) -> Result<T, HubError> {
        let progress = &self.member().runtime.hub_progress;
        if let Some(answer) = progress.unless_hung(&mut call).await {
            return answer;
        }
        self.without_slot(progress.finish(call)).await
    }

    /// Lets another Work use this pass's slot during a wait that may be long.
    pub async fn without_slot<T>(&self, wait: impl Future<Output = T>) -> T {
        let had_slot = self.slot.take().is_some();
        let outcome = wait.await;
        if had_slot {
            self.slot.set(Some(self.environment.slots.take(Priority::Edit).await));
        }
        outcome
    }

    pub fn wake(&self) {
        if let Some(claimant) = &*self.claimant.borrow() {
            claimant.trigger.fire();
        }
    }

    /// See [`Claimant::owner`].
    pub fn owner_fingerprint(&self) -> u64 {
        fingerprint(&*self.owner)
    }

    /// The addresses at which informers reach an actor of this Work.
    pub fn new_claimant(&self, wake: Recipient<Wake>, consult: Recipient<Consult>) -> Rc<Claimant> {
        Rc::new(Claimant { owner: self.owner_fingerprint(), trigger: Trigger::new(wake), consult })
    }
}

/// The actor stops when this is dropped.
pub(crate) struct WorkHandle {
    shared: Rc<WorkShared>,
    _actor: Child,
}

impl WorkHandle {
    pub fn start(environment: Rc<WorkEnvironment>, work: &WorkSource) -> Self {
        let restarts = environment.member.runtime.metrics.restarts(Role::Work);
        let shared = WorkShared::new(environment, work);
        let for_actor = shared.clone();
        let actor = supervise(restarts, shared.key.clone(), move |context| WorkActor::new(for_actor.clone(), context));
        Self { shared, _actor: actor }
    }

    /// Whether this is the actor of `work`, and not of an earlier Work of the same name.
    pub fn runs(&self, work: &WorkSource) -> bool {
        self.shared.is_for(work)
    }

    pub fn wake(&self) {
        self.shared.wake();
    }

    pub fn snapshot(&self, key: &Key) -> WorkSnapshot {
        WorkSnapshot {
            name: key.name().to_owned(),
            state: self.shared.activity.get().to_string(),
            suspend_state: self.shared.suspend_state.get().reason().to_string(),
            status_trimmed: self.shared.is_status_trimmed.get(),
        }
    }
}

struct WorkActor {
    shared: Rc<WorkShared>,
    claimant: Rc<Claimant>,
    reconcile_loop: ReconcileLoop<Box<Reconciler>>,
    /// Set while the actor waits for a slot. The pass that follows serves every wake-up until then.
    slot_request: Option<(Priority, SpawnHandle)>,
}

impl WorkActor {
    fn new(shared: Rc<WorkShared>, context: &Context<Self>) -> Self {
        let claimant = shared.new_claimant(context.address().recipient(), context.address().recipient());
        shared.claimant.replace(Some(claimant.clone()));
        claimant.trigger.fire();
        let reconciler = Box::new(Reconciler::new(shared.clone(), claimant.clone()));
        Self { shared, claimant, reconcile_loop: ReconcileLoop::new(reconciler), slot_request: None }
    }

    /// A request of a higher priority replaces the one that is waiting.
    fn request_slot(&mut self, priority: Priority, context: &mut Context<Self>) {
        if self.slot_request.is_some_and(|(requested, _)| requested >= priority) {
            return;
        }
        self.set_activity(Activity::Busy);
        let slot = self.shared.environment.slots.take(priority).into_actor(self);
        let request = context.spawn(slot.map(|slot, actor, context| actor.run_in(slot, context)));
        if let Some((_, earlier)) = self.slot_request.replace((priority, request)) {
            context.cancel_future(earlier);
        }
    }

    fn run_in(&mut self, slot: ReconcileSlot, context: &mut Context<Self>) {
        // actix cancels lazily, so a request that was replaced can still be granted.
        if self.slot_request.take().is_none() {
            return;
        }
        let cluster = &self.shared.member().member_cache.key;
        let span = tracing::info_span!("work", %cluster, work = self.shared.key.name());
        let shared = self.shared.clone();
        self.start_pass(context, async move |reconciler| {
            shared.slot.set(Some(slot));
            let next_pass = reconciler.run().instrument(span).await;
            shared.slot.take();
            next_pass
        });
    }
}

impl Actor for WorkActor {
    type Context = Context<Self>;
}

impl ReconcilingActor for WorkActor {
    type Reconciler = Box<Reconciler>;

    fn reconcile_loop(&mut self) -> &mut ReconcileLoop<Self::Reconciler> {
        &mut self.reconcile_loop
    }

    fn trigger(&self) -> &Trigger {
        &self.claimant.trigger
    }

    fn set_activity(&self, activity: Activity) {
        self.shared.activity.set(activity);
    }
}

impl Drop for WorkActor {
    fn drop(&mut self) {
        self.set_activity(Activity::Restarting);
        self.shared.claimant.take();
        self.shared.slot.take();
        self.shared.claims_pending.take();
        self.shared.member().member_cache.forget_check(&self.shared.key);
        self.shared.environment.stopped_custom_objects.forget(&self.shared.key);
    }
}

impl Handler<Wake> for WorkActor {
    type Result = ();

    fn handle(&mut self, _: Wake, context: &mut Context<Self>) {
        let Some(reconciler) = self.accept_wake() else { return };
        match reconciler.claim_objects() {
            Some(priority) => self.request_slot(priority, context),
            None if self.slot_request.is_none() => self.wait_until(None, context),
            None => {}
        }
    }
}

impl Handler<Consult> for WorkActor {
    type Result = MessageResult<Consult>;

    fn handle(&mut self, Consult { kind, metadata }: Consult, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.shared.retention_of(&kind, &metadata))
    }
}
