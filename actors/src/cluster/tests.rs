//! Tests a real Cluster actor, with changes from the hub that arrive at the worst moments. The clock is paused.

use std::time::Duration;

use kube::core::GroupVersionKind;
use parking_lot::Mutex;
use tokio::{task::LocalSet, time::sleep};

use super::*;
use crate::{
    api::{MemberClusterStatus, WorkStatus, WorkTemplate},
    context::{HubCache, Settings},
    hub_api::{
        ConnectionSpec, Credentials, HubFuture, Publication, Published, Publisher, ResourceMeta, WorkRecord, WorkSource,
    },
    informer::{Interest, SyncState},
    rules::suspend::request::SuspendRequest,
    rules::{manifest::Spec, policy::Policy, status::events::EventRecord},
    runtime::{Leadership, Metrics},
};

const WRITE_TIME: Duration = Duration::from_secs(1);

struct SlowHub {
    runtime: Arc<RuntimeContext>,
    /// The generation and message of each member condition that was written.
    written: Mutex<Vec<(i64, String)>>,
    /// An edit that reaches the cache just as the next write returns. The hub's own thread can cause this.
    edit: Mutex<Option<MemberSource>>,
}

impl Hub for SlowHub {
    fn write_member_status<'a>(
        &'a self,
        member: &'a MemberSource,
        status: &'a MemberClusterStatus,
    ) -> HubFuture<'a, u64> {
        Box::pin(async move {
            let conditions = status.conditions.iter();
            self.written.lock().extend(conditions.map(|found| (member.meta.generation, found.message.clone())));
            sleep(WRITE_TIME).await;
            if let Some(member) = self.edit.lock().take() {
                self.runtime.hub_cache.put_member(member);
            }
            Ok(member.meta.revision)
        })
    }

    fn store_record<'a>(&'a self, work: &'a WorkSource, _: &'a WorkRecord) -> HubFuture<'a, u64> {
        Box::pin(async { Ok(work.meta.revision) })
    }

    fn publish_status<'a>(&'a self, _: &'a WorkSource, _: WorkStatus, _: Publisher<'a>) -> Publication<'a> {
        Box::pin(async { Ok(Published::Unchanged) })
    }

    fn record_event<'a>(&'a self, _: &'a WorkSource, _: &'a EventRecord) -> HubFuture<'a, ()> {
        Box::pin(async { Ok(()) })
    }

    fn remove_finalizer<'a>(&'a self, _: &'a WorkSource) -> HubFuture<'a, ()> {
        Box::pin(async { Ok(()) })
    }
}

fn member_key() -> Key {
    Key::new("fleet", "east")
}

fn unusable_member(generation: i64, why: &str) -> MemberSource {
    let connection_spec =
        ConnectionSpec { credentials: Credentials::Unusable(why.to_owned()), namespaces: Vec::new(), cluster_id: None };
    MemberSource {
        values: None,
        meta: ResourceMeta { generation, ..ResourceMeta::with_finalizer(member_key(), 1) },
        labels: Default::default(),
        connection_spec,
        suspend: Default::default(),
    }
}

/// Runs the Cluster actor for a member that is not registered yet, but that a Work names. The hub is not synced.
async fn with_cluster(test: impl AsyncFnOnce(&SlowHub, &MemberCache)) {
    let runtime = Arc::new(RuntimeContext {
        settings: Settings { status_budget: 1 << 20, unreachable_after: WRITE_TIME * 30, member_concurrency: 1 },
        policy: Arc::new(Policy::sample()),
        metrics: Arc::new(Metrics::new()),
        leadership: Leadership::new(false),
        hub_cache: HubCache::default(),
        hub_progress: Default::default(),
        costly_expressions: Arc::default(),
        guesses: Default::default(),
    });
    runtime.hub_cache.put_work(WorkSource {
        meta: ResourceMeta::with_finalizer(Key::new("fleet", "web"), 2),
        member: member_key(),
        spec: Arc::new(Spec::new(&WorkTemplate::default(), Ok(Vec::new()))),
        loading: false,
        suspend: SuspendRequest::Run,
        record: Default::default(),
    });
    let member_cache = runtime.hub_cache.member_cache(&member_key()).unwrap();
    let hub = Arc::new(SlowHub { runtime: runtime.clone(), written: Mutex::default(), edit: Mutex::default() });
    let run = async {
        let _actor = start(runtime.clone(), hub.clone(), member_cache.clone());
        test(&hub, &member_cache).await;
    };
    LocalSet::new().run_until(run).await;
    assert_eq!([Role::Cluster, Role::Work].map(|role| runtime.metrics.restarts(role).get()), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_member_is_called_missing_only_once_the_hub_is_synced() {
    with_cluster(async |hub, member_cache| {
        let outage = || member_cache.connection_state.borrow().outage().map(|outage| outage.reason);
        sleep(WRITE_TIME).await;
        assert_eq!(outage(), None);
        hub.runtime.hub_cache.set_synced("", true);
        sleep(WRITE_TIME).await;
        assert_eq!(outage(), Some(crate::api::Reason::MemberNotFound));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_member_is_never_judged_by_the_connection_of_its_earlier_spec() {
    with_cluster(async |hub, member_cache| {
        *hub.edit.lock() = Some(unusable_member(2, "the second fault"));
        hub.runtime.hub_cache.put_member(unusable_member(1, "the first fault"));
        hub.runtime.hub_cache.set_synced("", true);
        sleep(WRITE_TIME / 2).await;
        // This makes the reporter run again straight after its write, before the actor has seen the edit.
        member_cache.connection_state.send_modify(|_| {});
        sleep(WRITE_TIME * 10).await;

        let mut written = hub.written.lock().clone();
        written.dedup();
        assert_eq!(written, [(1, "the first fault".to_owned()), (2, "the second fault".to_owned())]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_subscription_stays_stale_while_new_credentials_are_tried() {
    with_cluster(async |hub, member_cache| {
        let mut member = unusable_member(1, "the first fault");
        hub.runtime.hub_cache.put_member(member.clone());
        let pods = member_cache.subscribe(&member.meta.uid, Interest::full(GroupVersionKind::gvk("", "v1", "Pod")));
        sleep(WRITE_TIME).await;
        member.connection_spec.credentials = Credentials::Loading;
        hub.runtime.hub_cache.put_member(member);
        sleep(WRITE_TIME).await;
        assert!(matches!(*member_cache.connection_state.borrow(), ConnectionState::Connecting));
        assert_eq!(pods.state(), SyncState::Stale("the first fault".into()));
    })
    .await;
}
