//! A hub inside the host's process, which needs no API server and no CRD. The host is the program that embeds the
//! library.

mod adapter;
mod changes;
mod error;
mod file_store;
mod member;
mod state;
mod store;
mod stored_work;
mod submitted;
mod write_through;

use std::{sync::Arc, task::Poll, time::Duration};

use futures::Stream;
use jiff::Timestamp;
use parking_lot::Mutex;

pub use changes::StatusChange;
pub use error::InProcessError;
pub(super) use error::LONGEST_NAME;
pub use file_store::FileStore;
pub use member::MemberConfig;
pub(super) use member::read_trusted_kubeconfig;
pub use store::{IntentStore, MemoryStore, StoreError};

use self::{
    changes::StatusListener,
    error::check_name,
    state::{DeletionState, HubState, WorkEdit, WorkEntry},
    stored_work::StoredWork,
    submitted::Submitted,
    write_through::WriteThrough,
};
use crate::{
    api::{
        KindPolicySpec, MemberClusterStatus, WorkSpec, WorkStatus,
        annotations::{AWAKE, AWAKE_UNTIL, ON_SUSPEND},
    },
    rules::kind_policy::KindPolicies,
};

/// A hub with no API server and no CRDs. Your program, the host, passes it members and Works as values. Clones refer to
/// the same hub.
///
/// Each time that the host starts, it adds its members, submits every Work that it wants, and calls
/// [`all_submitted`](Self::all_submitted). No Work runs before that call.
///
/// Every method works before a runtime serves the hub, and while it does. After that runtime has shut down, nothing is
/// stored until another runtime serves the hub.
///
/// ```no_run
/// use fleetcast_actors::api::{WorkSpec, WorkTemplate, conditions::READY};
/// use fleetcast_actors::{FileStore, Fleet, InProcessHub, MemberConfig, serde_json::json};
///
/// # async fn run() -> Result<(), Box<dyn std::error::Error>> {
/// let hub = InProcessHub::open(FileStore::new("state")).await?;
/// let fleet = Fleet::builder().hub_id("my-operator").start(&hub).await?;
/// hub.add_member("east", MemberConfig::from_file("east.kubeconfig").await?)?;
///
/// let settings = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}});
/// hub.submit("web", WorkSpec::new("east", WorkTemplate::new([settings]))).await?;
/// hub.all_submitted();
/// hub.wait_for("web", READY).await?;
/// fleet.shutdown().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct InProcessHub(Arc<WriteThrough>);

impl InProcessHub {
    /// The hub namespace of all members and Works of this hub. Owner marks and metrics show it, and
    /// [`Fleet::lead`](crate::Fleet::lead) takes it.
    pub const NAMESPACE: &str = "default";

    /// Reads what an earlier run left in `store`. The tokio runtime that calls this must outlive the hub.
    pub async fn open(store: impl IntentStore) -> Result<Self, InProcessError> {
        Ok(Self(Arc::new(WriteThrough::open(store).await?)))
    }

    pub(super) fn without_works() -> Self {
        let hub = Self(Arc::new(WriteThrough::new(HubState::default(), MemoryStore::default())));
        hub.all_submitted();
        hub
    }

    /// Adds a member, or replaces its settings. The member reconnects only if the settings have changed.
    pub fn add_member(&self, name: &str, config: impl Into<MemberConfig>) -> Result<(), InProcessError> {
        check_name(name)?;
        let config = config.into();
        self.0.state.lock().put_member(name, config);
        Ok(())
    }

    /// Disconnects from the member, if it exists. Nothing is deleted. The member's Works wait until it is added again.
    pub fn remove_member(&self, name: &str) {
        self.0.state.lock().remove_member(name);
    }

    /// Whether the member answers, and if not, why not. It is `None` until a runtime has tried to connect.
    pub fn member_status(&self, name: &str) -> Option<MemberClusterStatus> {
        self.0.state.lock().members.get(name)?.meta.status()
    }

    /// Replaces all the hub's policies, and judges the Works again. If any policy is refused, nothing changes.
    ///
    /// Policies are not stored, so set them on each start, before [`Self::all_submitted`].
    pub fn set_kind_policies(&self, policies: impl IntoIterator<Item = KindPolicySpec>) -> Result<(), InProcessError> {
        let titled = policies.into_iter().map(|spec| (format!("policy for {}", spec.kind), spec));
        let policies = KindPolicies::checked(titled).map_err(InProcessError::KindPolicy)?;
        self.0.state.lock().set_kind_policies(policies);
        Ok(())
    }

    /// Creates or replaces a Work, and returns once the Work is stored. A suspended Work stays suspended.
    ///
    /// Submitting the same spec again writes nothing, so you can call this on every reconcile. If this fails, the
    /// Work's objects are kept.
    pub async fn submit(&self, work: &str, spec: WorkSpec) -> Result<(), InProcessError> {
        self.put(work, spec, false).await
    }

    /// [`submit`](Self::submit) and [`suspend`](Self::suspend) in one step, so that new workloads never start.
    pub async fn submit_suspended(&self, work: &str, spec: WorkSpec) -> Result<(), InProcessError> {
        self.put(work, spec, true).await
    }

    /// Lets the Works run, and deletes each Work of an earlier run that has not been submitted since the hub was opened.
    /// Only the first call has an effect.
    pub fn all_submitted(&self) {
        self.0.state.lock().finish_submitting();
    }

    /// Stops the Work's workloads until [`resume`](Self::resume), even across restarts. The Work's condition
    /// `Suspended` is true once the workloads have stopped.
    pub async fn suspend(&self, work: &str) -> Result<(), InProcessError> {
        self.edit_suspension(work, |stored_work| {
            stored_work.suspended = true;
            stored_work.suspend_options.remove(AWAKE_UNTIL);
        })
        .await
    }

    /// Undoes [`suspend`](Self::suspend). It does nothing to a Work that is not suspended.
    pub async fn resume(&self, work: &str) -> Result<(), InProcessError> {
        self.edit_suspension(work, |stored_work| stored_work.suspended = false).await
    }

    /// Lets the Work run for this long, whatever suspends it. [`suspend`](Self::suspend) ends that early.
    pub async fn resume_for(&self, work: &str, duration: Duration) -> Result<(), InProcessError> {
        let until = Timestamp::now().checked_add(duration).unwrap_or(Timestamp::MAX);
        self.set_suspend_option(work, AWAKE_UNTIL, Some(until.to_string())).await
    }

    /// Suspends the Work outside these hours, such as `Mon-Fri 08:00-20:00 Europe/Berlin`. `None` removes its schedule.
    pub async fn set_awake(&self, work: &str, schedule: Option<&str>) -> Result<(), InProcessError> {
        schedule.map(member::checked_schedule).transpose()?;
        self.set_suspend_option(work, AWAKE, schedule.map(str::to_owned)).await
    }

    /// Whether the Work keeps running while its member is [suspended](MemberConfig::suspended) or outside its hours.
    pub async fn exempt_from_member_suspension(&self, work: &str, is_exempt: bool) -> Result<(), InProcessError> {
        self.set_suspend_option(work, ON_SUSPEND, is_exempt.then(|| "Ignore".to_owned())).await
    }

    /// Begins to remove the Work and its objects, if it exists. [`wait_deleted`](Self::wait_deleted) awaits the end.
    pub fn delete(&self, work: &str) {
        self.0.state.lock().mark_deleted(work, DeletionState::Deleted);
    }

    /// Like [`delete`](Self::delete), but runs no delete hook. It also ends a deletion that waits for a failed hook.
    pub fn delete_without_hooks(&self, work: &str) {
        self.0.state.lock().skip_delete_hooks(work);
        self.delete(work);
    }

    /// Runs the Work's failed hooks, Jobs and Pods again. This returns once the request is stored.
    pub async fn retry(&self, work: &str) -> Result<(), InProcessError> {
        let decide = |state: &HubState, work: &str| {
            let mut stored_work = state.entry(work)?.stored_work.clone();
            stored_work.retry = Some(Timestamp::now().to_string().into());
            Ok(stored_work.into())
        };
        self.edit(work, decide).await
    }

    /// Like [`delete`](Self::delete), but leaves the objects as they are. Use this for a member that has gone for good.
    ///
    /// This returns once the request is stored, so that a restart cannot turn the request into a deletion.
    pub async fn abandon(&self, work: &str) -> Result<(), InProcessError> {
        // Even if the store fails, the host does not want the objects deleted.
        self.0.state.lock().not_resubmitted.remove(work);
        let decide = |state: &HubState, work: &str| {
            let mut stored_work = state.entry(work)?.stored_work.clone();
            stored_work.abandoned = true;
            Ok(WorkEdit::Abandon(Box::new(stored_work)))
        };
        match self.edit(work, decide).await {
            Err(InProcessError::NotFound(_)) => Ok(()),
            outcome => outcome,
        }
    }

    /// The sorted names of all Works, including Works that are being deleted and Works from an earlier run.
    pub fn works(&self) -> Vec<String> {
        self.0.state.lock().works.keys().cloned().collect()
    }

    /// The Work's status, if the runtime has reported since the last change of its spec, suspension or deletion.
    pub fn status(&self, work: &str) -> Option<WorkStatus> {
        self.0.state.lock().works.get(work)?.current_status()
    }

    /// Waits until a [condition](crate::api::conditions) is true in the Work's [`status`](Self::status).
    ///
    /// Failures are retried for ever, so this returns an error only if the Work has gone. Put a timeout around the
    /// call.
    pub async fn wait_for(&self, work: &str, condition: &str) -> Result<WorkStatus, InProcessError> {
        self.wait_until(work, |status| status.is_true(condition)).await
    }

    /// Like [`wait_for`](Self::wait_for), with a test of your own.
    pub async fn wait_until(
        &self,
        work: &str,
        mut accept: impl FnMut(&WorkStatus) -> bool,
    ) -> Result<WorkStatus, InProcessError> {
        let mut changes = self.0.state.lock().entry(work)?.changed.subscribe();
        loop {
            if let Some(status) = self.status(work).filter(&mut accept) {
                return Ok(status);
            }
            changes.changed().await.map_err(|_| InProcessError::NotFound(work.to_owned()))?;
        }
    }

    /// Waits until the Work has gone, from its member and from the store.
    pub async fn wait_deleted(&self, work: &str) {
        self.wait_until(work, |_| false).await.ok();
    }

    /// An endless stream of each Work's current [`status`](Self::status), then of each new status and each deletion.
    ///
    /// A slow reader gets only the latest status of each Work, and delays nothing else.
    pub fn status_changes(&self) -> impl Stream<Item = StatusChange> + Send + Sync + Unpin + use<> {
        let listener = Arc::new(Mutex::new(StatusListener::default()));
        let mut state = self.0.state.lock();
        for work in state.works.keys() {
            listener.lock().note_status(work);
        }
        state.listeners.push(Arc::downgrade(&listener));
        let hub = self.0.clone();
        futures::stream::poll_fn(move |context| {
            let state = hub.state.lock();
            let mut listener = listener.lock();
            let change = listener.next(|work| state.look_up_status(work));
            listener.reader = change.is_none().then(|| context.waker().clone());
            change.map_or(Poll::Pending, |change| Poll::Ready(Some(change)))
        })
    }

    async fn put(&self, work: &str, spec: WorkSpec, suspend: bool) -> Result<(), InProcessError> {
        check_name(work)?;
        // Even if this spec is refused, the host still wants the Work.
        self.0.state.lock().not_resubmitted.remove(work);
        let (hash, member, on_delete) = (stored_work::hash(&spec), spec.cluster.clone(), spec.template.on_delete);
        let submitted = Submitted::parse(spec)?;
        let decide = move |state: &HubState, work: &str| {
            let old = state.works.get(work);
            let mut stored_work = old.map_or_else(|| StoredWork::new(&member), |old| old.stored_work.clone());
            if old.is_some_and(|old| old.deletion_state != DeletionState::NotDeleted) {
                return Err(InProcessError::Deleting(work.to_owned()));
            }
            if stored_work.member != member {
                return Err(InProcessError::OtherMember { work: work.to_owned(), member: stored_work.member });
            }
            let edited = stored_work.spec_hash != hash;
            if edited || suspend && !stored_work.suspended {
                stored_work.generation = stored_work.generation.saturating_add(1);
            }
            stored_work.suspended |= suspend;
            stored_work.abandoned = false;
            stored_work.spec_hash = hash;
            stored_work.on_delete = on_delete;
            let spec = (edited || !old.is_some_and(WorkEntry::has_spec)).then_some(submitted);
            Ok(WorkEdit::Put { stored_work: Box::new(stored_work), spec, status: None })
        };
        self.edit(work, decide).await
    }

    async fn set_suspend_option(
        &self,
        work: &str,
        key: &'static str,
        value: Option<String>,
    ) -> Result<(), InProcessError> {
        self.edit_suspension(work, move |stored_work| {
            stored_work.suspend_options.remove(key);
            stored_work.suspend_options.extend(value.map(|value| (key.to_owned(), value)));
        })
        .await
    }

    async fn edit_suspension(
        &self,
        work: &str,
        change: impl FnOnce(&mut StoredWork) + Send + 'static,
    ) -> Result<(), InProcessError> {
        let decide = move |state: &HubState, work: &str| {
            let old = &state.entry(work)?.stored_work;
            let mut stored_work = old.clone();
            change(&mut stored_work);
            if stored_work != *old {
                stored_work.generation = stored_work.generation.saturating_add(1);
            }
            Ok(stored_work.into())
        };
        self.edit(work, decide).await
    }

    async fn edit(
        &self,
        work: &str,
        decide: impl FnOnce(&HubState, &str) -> Result<WorkEdit, InProcessError> + Send + 'static,
    ) -> Result<(), InProcessError> {
        let fence = self.0.state.lock().fence();
        self.0.edit(work, fence, decide).await.map(drop)
    }
}
