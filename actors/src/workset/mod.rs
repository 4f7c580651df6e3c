//! The WorkSet actor: keeps one Work on each selected member, and combines their statuses.
//!
//! A pass reads the hub's cache ([`inputs`]), decides what to write ([`plan`]), stores the revision and its progress
//! ([`history`]), and writes the Works ([`writes`]). A pass that writes no Work writes the set's [`status`]. Start reading
//! at [`reconcile`]. The decision about stages and rollbacks is [`crate::rules::rollout`].

mod changes;
mod earlier;
mod expectations;
mod hand_edits;
mod history;
mod inputs;
mod plan;
mod preview;
mod reconcile;
mod selectors;
mod spec;
mod stages;
mod state;
mod status;
mod steps;
mod target;
#[cfg(test)]
mod tests;
mod values;
mod work_marks;
mod writes;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use actix::{Actor, AsyncContext, Context, Handler};
use parking_lot::Mutex;
use serde_json::Value;
use tracing::Instrument;

use self::reconcile::Reconciler;
pub(crate) use self::{
    hand_edits::{HandEdits, ImmediateSettings},
    history::StoredRevision,
    inputs::{SetRequests, WorkDetails, WorkSetSource},
    preview::{Delivery, PreviewTarget, SetPreview},
    spec::{ReadManifests, SetManifests, SetSpec, rollout_digest},
    work_marks::FailedSpec,
};
use crate::{
    api::{WorkSetSpec, WorkSetStatus, WorkSpec},
    context::RuntimeContext,
    hub_api::{HubError, ResourceMeta, StatusWrite, WorkSource},
    object::identity::{Key, Kind},
    rules::{
        rollout::revision::RevisionRecord,
        status::{combine::Statuses, events::EventRecord},
        values::ValuesSecrets,
    },
    runtime::{Activity, Changed, Child, ReconcileLoop, ReconcilingActor, Role, Trigger, Wake, supervise},
};

/// A Work as a pass has observed it.
#[derive(Clone, Copy)]
pub(crate) struct WorkRef<'a> {
    pub key: &'a Key,
    pub uid: &'a str,
    pub resource_version: u64,
}

/// Annotations to set. A value of `None` removes the annotation.
pub(crate) type Annotations<'a> = BTreeMap<&'a str, Option<&'a str>>;

/// Which of a set's revisions some Secrets are read for.
#[derive(Clone, Copy)]
pub(crate) enum ReadFor {
    CurrentRevision,
    EarlierRevisions,
}

/// What the actor needs of a hub that has WorkSets. A write returns the object's new resourceVersion.
pub(crate) trait SetHub: 'static {
    fn works_of(&self, set: &Key) -> Vec<(Arc<WorkSource>, WorkDetails)>;
    fn work_of(&self, set: &Key, member: &str) -> Option<(Arc<WorkSource>, WorkDetails)>;
    /// The Secrets of values that the set uses now. `None` while one is being read. A change of any wakes the set.
    fn values_secrets(&self, set: &Key, purpose: ReadFor, names: BTreeSet<&str>) -> Option<ValuesSecrets>;
    /// The manifests of the earlier revisions that the set needs now. `None` while a payload is being read.
    fn earlier_manifests(&self, set: &Key, specs: &[&WorkSetSpec]) -> Option<Vec<SetManifests>>;
    /// Notes the payloads that the set's revisions name, which are not to be collected.
    fn keep_payloads(&self, set: &Key, names: BTreeSet<&str>);
    /// Whether the cache has the latest revision of the set, and of each member in the set's namespace.
    async fn is_current(&self, set: &ResourceMeta) -> Result<bool, HubError>;
    /// Whether the hub has another version of the Work than the cache has.
    async fn is_behind_on(&self, work: &Key) -> Result<bool, HubError>;
    /// Whether the set has any Work. The answer must come from the hub, and not from the cache.
    async fn has_works(&self, set: &Key) -> Result<bool, HubError>;
    /// Whether the set is being deleted only because its namespace or its CRD is. The answer must come from the hub.
    async fn is_torn_down(&self, set: &Key) -> Result<bool, HubError>;

    async fn add_finalizer(&self, set: &ResourceMeta) -> Result<u64, HubError>;
    async fn store_orphan_request(&self, set: &ResourceMeta) -> Result<u64, HubError>;
    async fn remove_finalizer(&self, set: &ResourceMeta) -> Result<(), HubError>;
    async fn write_status(&self, set: &ResourceMeta, write: StatusWrite<'_, WorkSetStatus>) -> Result<u64, HubError>;
    async fn record_event(&self, set: &ResourceMeta, event: &EventRecord) -> Result<(), HubError>;

    /// Fails with a conflict if the set has changed.
    async fn store_revision_key(&self, set: &ResourceMeta, key: &str) -> Result<u64, HubError>;
    async fn revisions(&self, set: &Key) -> Result<Vec<StoredRevision>, HubError>;
    async fn revision_data(&self, set: &Key, number: u32) -> Result<Option<String>, HubError>;
    async fn create_revision(
        &self,
        set: &Key,
        record: RevisionRecord,
        data: String,
    ) -> Result<StoredRevision, HubError>;
    /// Fails with a conflict if the revision has changed since it was read.
    async fn write_record(&self, set: &Key, stored: &StoredRevision, record: &RevisionRecord) -> Result<u64, HubError>;
    async fn delete_revision(&self, set: &Key, stored: &StoredRevision) -> Result<(), HubError>;

    async fn create_work(&self, set: &Key, spec: WorkSpec, annotations: &Annotations<'_>) -> Result<u64, HubError>;
    async fn annotate_work(&self, work: WorkRef<'_>, annotations: &Annotations<'_>) -> Result<u64, HubError>;

    // Someone may just have paused the Work. So these three fail with a conflict if the Work has changed
    // since `work.resource_version`.
    async fn write_spec(
        &self,
        work: WorkRef<'_>,
        spec: WorkSpec,
        annotations: &Annotations<'_>,
    ) -> Result<u64, HubError>;
    async fn write_settings(&self, work: WorkRef<'_>, settings: &ImmediateSettings) -> Result<u64, HubError>;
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

/// State shared by the handle and the actor. It survives a restart of the actor.
struct WorkSetShared {
    set: RefCell<Rc<WorkSetSource>>,
    /// Wakes the actor that is running now.
    trigger: RefCell<Option<Rc<Trigger>>>,
    activity: Arc<Mutex<Activity>>,
    changed: Rc<ChangedWorks>,
}

/// The members whose Works have changed since the last plan. A change of the set itself is not noted, since each plan
/// reads the set.
type ChangedWorks = RefCell<Changed<String>>;

/// The actor stops when its handle is dropped.
pub(crate) struct SetHandle {
    shared: Rc<WorkSetShared>,
    _actor: Child,
}

impl SetHandle {
    pub fn start<H: SetHub>(runtime: Arc<RuntimeContext>, hub: Rc<H>, set: WorkSetSource) -> Self {
        let key = set.meta.key.clone();
        let restarts = runtime.metrics.restarts(Role::WorkSet);
        let activity = Arc::<Mutex<Activity>>::default();
        runtime.hub_cache.put_work_set(&key, activity.clone());
        let shared = Rc::new(WorkSetShared {
            set: RefCell::new(Rc::new(set)),
            trigger: RefCell::default(),
            activity,
            changed: Rc::default(),
        });
        let for_actor = shared.clone();
        let build = move |context: &mut Context<SetActor<H>>| {
            let trigger = Rc::new(Trigger::new(context.address().recipient()));
            for_actor.trigger.replace(Some(trigger.clone()));
            trigger.fire();
            let reconcile_loop =
                ReconcileLoop::new(Reconciler::new(runtime.clone(), hub.clone(), for_actor.changed.clone()));
            SetActor { shared: for_actor.clone(), trigger, reconcile_loop }
        };
        Self { shared, _actor: supervise(restarts, key, build) }
    }

    pub fn set(&self) -> Rc<WorkSetSource> {
        self.shared.set.borrow().clone()
    }

    pub fn update(&self, set: WorkSetSource) {
        self.shared.set.replace(Rc::new(set));
        self.fire();
    }

    pub fn wake(&self) {
        self.shared.changed.replace(Changed::Anything);
        self.fire();
    }

    /// For a change of nothing but the set's own Work on this member.
    pub fn wake_for_work(&self, member: &str) {
        self.shared.changed.borrow_mut().add(member.to_owned());
        self.fire();
    }

    fn fire(&self) {
        if let Some(trigger) = &*self.shared.trigger.borrow() {
            trigger.fire();
        }
    }
}

struct SetActor<H: SetHub> {
    shared: Rc<WorkSetShared>,
    trigger: Rc<Trigger>,
    reconcile_loop: ReconcileLoop<Reconciler<H>>,
}

impl<H: SetHub> Actor for SetActor<H> {
    type Context = Context<Self>;
}

impl<H: SetHub> ReconcilingActor for SetActor<H> {
    type Reconciler = Reconciler<H>;

    fn reconcile_loop(&mut self) -> &mut ReconcileLoop<Self::Reconciler> {
        &mut self.reconcile_loop
    }

    fn trigger(&self) -> &Trigger {
        &self.trigger
    }

    fn set_activity(&self, activity: Activity) {
        *self.shared.activity.lock() = activity;
    }
}

impl<H: SetHub> Drop for SetActor<H> {
    fn drop(&mut self) {
        self.set_activity(Activity::Restarting);
    }
}

impl<H: SetHub> Handler<Wake> for SetActor<H> {
    type Result = ();

    fn handle(&mut self, _: Wake, context: &mut Context<Self>) {
        if self.accept_wake().is_none() {
            return;
        }
        let set = self.shared.set.borrow().clone();
        let span = tracing::info_span!("workset", workset = %set.meta.key);
        self.start_pass(context, async move |reconciler| reconciler.run(&set).instrument(span).await);
    }
}
