//! Tests a real Cluster actor, with changes from the hub that arrive at the worst moments. The clock is paused.

use std::time::Duration;

use futures::FutureExt;
use kube::core::GroupVersionKind;
use parking_lot::Mutex;
use tokio::{task::LocalSet, time::sleep};

use super::*;
use crate::{
    api::{Dependency, MemberClusterStatus, Reason, WorkStatus, WorkTemplate, conditions::READY},
    client::{Access, Connection, DiscoveryCache, Session},
    context::Settings,
    hub_api::{
        ConnectionSpec, Credentials, HubFuture, Publication, Published, Publisher, ResourceMeta, WorkRecord, WorkSource,
    },
    informer::{Interest, SyncState},
    object::packed::Packed,
    rules::suspend::request::SuspendRequest,
    rules::{
        manifest::Spec,
        status::{condition, events::EventRecord},
    },
    runtime::Target,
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

fn new_work() -> WorkSource {
    WorkSource {
        meta: ResourceMeta::with_finalizer(Key::new("fleet", "web"), 2),
        member: member_key(),
        spec: Arc::new(Spec::new(&WorkTemplate::default(), Ok(Vec::new()))),
        loading: false,
        suspend: SuspendRequest::Run,
        record: Default::default(),
    }
}

fn stored_status(is_ready: bool) -> Option<Packed> {
    let conditions = vec![condition(READY, Some(is_ready), Reason::Progressing, String::new(), 1)];
    Packed::of(&WorkStatus { observed_generation: 1, conditions, ..WorkStatus::default() })
}

/// A Work whose stored status is about its spec, and Ready.
fn reported_work() -> WorkSource {
    let mut work = new_work();
    work.meta.status = stored_status(true);
    work
}

/// Runs the Cluster actor for a member that is not registered yet, but that a Work names. The hub is not synced.
async fn with_cluster(test: impl AsyncFnOnce(&SlowHub, &MemberCache)) {
    let runtime = RuntimeContext::sample(Settings {
        status_budget: 1 << 20,
        unreachable_after: WRITE_TIME * 30,
        member_concurrency: 1,
    });
    runtime.hub_cache.put_work(new_work());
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
        assert_eq!(outage(), Some(Reason::MemberNotFound));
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

async fn running_works(member_cache: &MemberCache) -> usize {
    sleep(WRITE_TIME).await;
    member_cache.request_snapshot().await.unwrap().works.len()
}

/// Syncs the hub, with one Work that has no edit, while other members have every turn. Those end with the result.
fn sync_behind_other_members(runtime: &RuntimeContext) -> impl Sized {
    let turns = Vec::from_iter(std::iter::from_fn(|| runtime.start_queue.wait(100).now_or_never()));
    runtime.hub_cache.put_member(unusable_member(1, "a fault"));
    runtime.hub_cache.put_work(reported_work());
    runtime.hub_cache.set_synced("", true);
    turns
}

#[tokio::test(start_paused = true)]
async fn works_with_no_edit_start_in_their_members_turn() {
    with_cluster(async |hub, member_cache| {
        let others = sync_behind_other_members(&hub.runtime);
        assert_eq!(running_works(member_cache).await, 0);
        hub.runtime.hub_cache.put_work(reported_work());
        assert_eq!(running_works(member_cache).await, 0, "a version with no edit");
        drop(others);
        assert_eq!(running_works(member_cache).await, 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_manager_that_must_stop_writing_while_a_member_waits_starts_no_work() {
    with_cluster(async |hub, member_cache| {
        let others = sync_behind_other_members(&hub.runtime);
        assert_eq!(running_works(member_cache).await, 0);
        hub.runtime.leadership.set_writes_stopped(true);
        drop(others);
        assert_eq!(running_works(member_cache).await, 0);
        hub.runtime.leadership.set_writes_stopped(false);
        hub.runtime.hub_cache.wake_all();
        assert_eq!(running_works(member_cache).await, 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_edit_or_a_preview_does_not_wait_for_its_members_turn() {
    type Change = fn(&mut WorkSource, &mut MemberSource, &MemberCache);
    let changes: [(&str, Change); 8] = [
        ("a new Work", |work, _, _| *work = new_work()),
        ("a new spec", |work, _, _| work.meta.generation += 1),
        ("a Work that is not Ready", |work, _, _| work.meta.status = stored_status(false)),
        ("a member that leaves", |_, member, _| member.meta.deleting = true),
        ("a deletion", |work, _, _| work.meta.deleting = true),
        ("a suspension", |work, _, _| work.suspend = SuspendRequest::Suspend),
        ("a suspension of the member", |_, member, _| member.suspend = SuspendRequest::Suspend),
        ("a preview", |work, _, member_cache| drop(member_cache.request_preview(work.clone(), false))),
    ];
    for ((name, change), is_made_during_wait) in changes.into_iter().flat_map(|case| [(case, false), (case, true)]) {
        with_cluster(async |hub, member_cache| {
            let _others = sync_behind_other_members(&hub.runtime);
            if is_made_during_wait {
                assert_eq!(running_works(member_cache).await, 0);
            }
            let (mut work, mut member) = (reported_work(), unusable_member(1, "a fault"));
            change(&mut work, &mut member, member_cache);
            if member.suspend == SuspendRequest::Suspend || member.meta.deleting {
                hub.runtime.hub_cache.put_member(member);
            } else {
                hub.runtime.hub_cache.put_work(work);
            }
            assert_eq!(running_works(member_cache).await, 1, "{name}, during the wait: {is_made_during_wait}");
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_does_not_wait_for_its_members_turn() {
    with_cluster(async |hub, member_cache| {
        let _others = sync_behind_other_members(&hub.runtime);
        assert_eq!(running_works(member_cache).await, 0);
        let _pods = member_cache.subscribe("1", Interest::full(GroupVersionKind::gvk("", "v1", "Pod")));
        assert_eq!(running_works(member_cache).await, 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_dependency_of_a_work_on_another_member_does_not_wait_for_its_turn() {
    with_cluster(async |hub, member_cache| {
        let _others = sync_behind_other_members(&hub.runtime);
        let template = WorkTemplate { depends_on: vec![Dependency::Work("web".into())], ..WorkTemplate::default() };
        hub.runtime.hub_cache.put_work(WorkSource {
            meta: ResourceMeta::with_finalizer(Key::new("fleet", "client"), 3),
            member: Key::new("fleet", "west"),
            spec: Arc::new(Spec::new(&template, Ok(Vec::new()))),
            ..new_work()
        });
        assert_eq!(running_works(member_cache).await, 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_member_that_never_lists_keeps_its_turn_for_a_second_and_one_that_is_down_does_not_keep_it() {
    for (is_connected, expected_seconds) in [(true, 1), (false, 0)] {
        with_cluster(async |hub, _| {
            let runtime = &hub.runtime;
            let _others = [runtime.start_queue.wait(500).await, runtime.start_queue.wait(499).await];
            let member_cache = MemberCache::new(member_key());
            member_cache.set_work(&Key::new("fleet", "web"), Some(reported_work().into()));
            if is_connected {
                let access = Access::from(kube::Config::new("http://127.0.0.1".parse().unwrap()));
                member_cache.connection_state.send_replace(ConnectionState::Up(Arc::new(Session {
                    connection: Connection::open(&access, 1, &runtime.metrics, Target::Member).await.unwrap(),
                    discovery: Arc::<DiscoveryCache>::default(),
                    serial: 1,
                    incarnation: 1,
                    namespaces: Vec::new(),
                    cluster_id: None,
                    version: None,
                })));
            }
            let idle_hub = SlowHub { runtime: runtime.clone(), written: Mutex::default(), edit: Mutex::default() };
            let member = MemberContext::new(runtime.clone(), Arc::new(idle_hub), member_cache.clone());
            // No informer starts a list while this is held.
            let _claims_pending = member.informer_context.claims_pending.subscribe();
            member_cache.changed.notified().now_or_never();

            let turn = StartTurn::request(member);
            member_cache.changed.notified().await;
            assert!(turn.has_come());
            let began = tokio::time::Instant::now();
            let _next = runtime.start_queue.wait(1).await;
            assert_eq!(began.elapsed().as_secs(), expected_seconds);
        })
        .await;
    }
}
