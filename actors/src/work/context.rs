//! What all the steps of one pass share, and the errors that end a pass or the work on one object.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::{
    sync::{Mutex, OnceCell},
    time::Instant,
};

use super::{
    WorkEnvironment, actor::WorkShared, lanes::TimeSlice, member_api::MemberApi, plan::PlanInput, suspend::SuspendState,
};
use crate::{
    client::Session,
    context::MemberContext,
    hub_api::{HubError, MemberSource, WorkRecord, WorkSource},
    informer::{Claimant, Registration},
    rules::{kind_policy::KindPolicies, kind_rules::RulePanic, policy::Policy, suspend::request::SuspendRequests},
    runtime::Priority,
};

/// Why a pass ends before it has a status to report.
#[derive(Debug)]
pub(super) enum ReconcileError {
    /// An informer has not synced, or some bundle's manifests are being fetched. That event will wake the actor.
    NotKnownYet,
    /// The Work has changed, and the actor has been woken for that.
    Superseded,
    /// The pass has learnt something that changes its plan, so the next pass starts at once.
    PlanOutdated,
    /// The pass has more to write, and lets other Works and this Work's repairs go first.
    TimeSliceOver,
    /// The actor started from a status that may be older than another leader's last one.
    StoredStatusOutdated,
    /// The member does not answer, or an object keeps changing. The pass is tried again with back-off.
    RetryLater,
    Hub(HubError),
}

impl From<HubError> for ReconcileError {
    fn from(error: HubError) -> Self {
        Self::Hub(error)
    }
}

/// Why the work on one object has failed.
#[derive(Debug)]
pub(super) enum ObjectError {
    /// The object has changed since it was read.
    Conflict,
    /// The member or a rule has refused. The text is for the object's status entry.
    Refused(String),
    /// The failure is not particular to this object.
    Reconcile(ReconcileError),
}

impl From<ReconcileError> for ObjectError {
    fn from(error: ReconcileError) -> Self {
        Self::Reconcile(error)
    }
}

impl ObjectError {
    /// The text for the object's entry, or else the error that ends the pass.
    pub fn into_message(self) -> Result<String, ReconcileError> {
        match self {
            Self::Refused(message) => Ok(message),
            Self::Conflict => Err(ReconcileError::RetryLater),
            Self::Reconcile(error) => Err(error),
        }
    }
}

/// When a pass wants the next pass to run, if nothing wakes the actor before.
#[derive(Default)]
pub(super) struct Requeue {
    at: Cell<Option<Instant>>,
    with_backoff: Cell<bool>,
}

impl Requeue {
    /// The earliest of several times counts.
    pub fn at(&self, time: Instant) {
        self.at.set(Some(self.at.get().map_or(time, |earlier| earlier.min(time))));
    }

    pub fn now(&self) {
        self.at(Instant::now());
    }

    /// For a wait whose end no event may announce.
    pub fn with_backoff(&self) {
        self.with_backoff.set(true);
    }

    pub fn wants_backoff(&self) -> bool {
        self.with_backoff.get()
    }

    pub fn time(&self) -> Option<Instant> {
        self.at.get()
    }
}

pub(super) struct ReconcileContext<'a> {
    pub work: &'a WorkShared,
    /// `None` in a preview, which has no actor and leaves the informers as they are.
    pub claimant: Option<&'a Rc<Claimant>>,
    /// The Work as the hub's cache had it when the pass began.
    pub source: &'a WorkSource,
    /// The same, for its member.
    pub member_source: Option<&'a MemberSource>,
    pub kind_policies: &'a KindPolicies,
    pub session: &'a Session,
    /// When the pass began, by the wall clock.
    pub now: Timestamp,
    pub suspended: bool,
    pub priority: Priority,
    pub requeue: &'a Requeue,
    pub pass: PassState,
}

/// What the objects of one pass share while they are worked on concurrently.
#[derive(Default)]
pub(super) struct PassState {
    /// The watches of Pods that must outlast this pass.
    pub pod_watches: RefCell<Vec<Registration>>,
    pub time_slice: TimeSlice,
    /// Held during a read whose answer is cached, so that the other objects find it there.
    pub shared_read: Mutex<()>,
    /// Set once the default namespace has been looked for. The error says why it could not be created.
    pub default_namespace: OnceCell<Result<(), String>>,
    /// Set if the pass is held only until a dependency's status has been checked. It says how long that has taken so far.
    pub awaited_check: Cell<Option<Duration>>,
}

impl<'a> ReconcileContext<'a> {
    pub fn environment(&self) -> &'a WorkEnvironment {
        &self.work.environment
    }

    pub fn member(&self) -> &'a MemberContext {
        self.work.member()
    }

    pub fn api(&self) -> &'a dyn MemberApi {
        &*self.environment().api
    }

    pub fn policy(&self) -> &'a Policy {
        &self.member().runtime.policy
    }

    /// Whether each write is a dry run, so that no request sees the result of an earlier one.
    pub fn is_preview(&self) -> bool {
        self.claimant.is_none()
    }

    pub fn is_paused(&self) -> bool {
        self.source.is_paused(self.now)
    }

    pub fn plan_input(&self, record: &'a WorkRecord) -> PlanInput<'a> {
        PlanInput {
            policy: self.policy(),
            kind_policies: self.kind_policies,
            source: self.source,
            record,
            cluster_id: self.session.cluster_id.as_deref(),
            kubernetes_version: self.session.version.as_deref(),
            now: self.now,
            suspended: self.suspended,
            stop_hold: None,
            is_gate_closed: false,
        }
    }

    /// Who asks for another Work of this member to be suspended.
    pub fn requests_of(&self, work: &WorkSource) -> SuspendRequests {
        SuspendRequests::at(self.now, work.suspend_settings(), self.member_source.map(MemberSource::suspend_settings))
    }

    /// Counts the panic of an embedder's rule, which fails one object.
    pub fn rule_panicked(&self, panic: &RulePanic) -> ObjectError {
        self.member().runtime.metrics.rule_panics.inc();
        ObjectError::Refused(panic.to_string())
    }

    /// Call this before each write to the member, so that a long pass does not go on with what is no longer asked for.
    pub async fn check_current(&self) -> Result<(), ReconcileError> {
        self.check_hub_cache_is_current().await?;
        let member = self.member().member_cache.member();
        let [before, now] =
            [self.member_source, member.as_deref()].map(|member| member.map(MemberSource::suspend_settings));
        match self.member().member_cache.work(&self.work.key) {
            Some(latest) if latest.asks_the_same(self.source) && before == now => Ok(()),
            _ => Err(ReconcileError::Superseded),
        }
    }

    /// Before its first write, a new leader asks the hub whether its watch has delivered the latest version of the Work.
    pub async fn check_hub_cache_is_current(&self) -> Result<(), ReconcileError> {
        if self.work.unconfirmed_revision.get().is_none() {
            return Ok(());
        }
        Box::pin(self.ask_whether_hub_cache_is_current()).await
    }

    async fn ask_whether_hub_cache_is_current(&self) -> Result<(), ReconcileError> {
        let Some(first_revision) = self.work.unconfirmed_revision.get() else { return Ok(()) };
        let latest = self.member().member_cache.work(&self.work.key).ok_or(ReconcileError::Superseded)?;
        if !self.work.call_hub(self.member().hub.is_current(&latest)).await? {
            return Err(ReconcileError::RetryLater);
        }
        // The member's annotations matter only to a Work that is being suspended or resumed.
        let member =
            self.member().member_cache.member().filter(|_| self.work.suspend_state.get() != SuspendState::Running);
        if let Some(member) = member
            && !self.work.call_hub(self.member().hub.is_member_current(&member)).await?
        {
            return Err(ReconcileError::RetryLater);
        }
        self.work.unconfirmed_revision.set(None);
        // A hub that runs Jobs again stores no deliveries in its statuses.
        if latest.meta.revision != first_revision && !self.policy().dialect.reruns() {
            return Err(ReconcileError::StoredStatusOutdated);
        }
        Ok(())
    }
}
