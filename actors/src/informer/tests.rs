//! Tests the consult protocol between a real informer and fake Work actors. The tests supply the watch events.

use std::time::Duration;

use actix::{Actor, Context, Handler, ResponseFuture};
use serde_json::{Value, json};
use tokio::{task::LocalSet, time::sleep};

use super::*;
use crate::{client::ListWatchEvent, runtime::Wake};

/// What a fake Work actor answers, and what it has received.
#[derive(Default)]
struct Mailbox {
    /// With `None`, the actor never answers.
    answer: Cell<Option<Retention>>,
    asked: RefCell<Vec<u64>>,
    woken: Cell<bool>,
}

struct FakeWork(Rc<Mailbox>);

impl Actor for FakeWork {
    type Context = Context<Self>;
}

impl Handler<Wake> for FakeWork {
    type Result = ();

    fn handle(&mut self, _: Wake, _: &mut Context<Self>) {
        self.0.woken.set(true);
    }
}

impl Handler<Consult> for FakeWork {
    type Result = ResponseFuture<Retention>;

    fn handle(&mut self, consult: Consult, _: &mut Context<Self>) -> Self::Result {
        self.0.asked.borrow_mut().push(consult.metadata.revision());
        match self.0.answer.get() {
            Some(retention) => Box::pin(std::future::ready(retention)),
            None => Box::pin(std::future::pending()),
        }
    }
}

/// The `owner` of every fake Work.
const SENDER: u64 = 1;

fn work(answer: Option<Retention>) -> (Rc<Claimant>, Rc<Mailbox>) {
    let mailbox = Rc::new(Mailbox { answer: Cell::new(answer), ..Mailbox::default() });
    let address = FakeWork(mailbox.clone()).start();
    let trigger = Trigger::new(address.clone().recipient());
    (Rc::new(Claimant { owner: SENDER, trigger, consult: address.recipient() }), mailbox)
}

fn key(name: &str) -> Key {
    Key::new("ns", name)
}

fn object(name: &str, revision: u64) -> Value {
    json!({"metadata": {"namespace": "ns", "name": name, "resourceVersion": revision.to_string()}, "data": {"a": "b"}})
}

/// The clock is paused, so this returns once every task is idle.
async fn quiesce() {
    sleep(Duration::from_millis(1)).await;
}

#[derive(Debug, PartialEq)]
enum Cached {
    Full(u64),
    Metadata(u64),
    KeyOnly,
    Absent,
    Pending,
    Unsynced,
}

struct Harness(Rc<Informer>);

impl Harness {
    fn feed(&self, change: ListWatchEvent) {
        self.0.shared.state.borrow_mut().on_change("", change);
        self.0.shared.consults_queued.notify_one();
    }

    fn apply(&self, name: &str, revision: u64) {
        let json = object(name, revision).to_string();
        self.feed(ListWatchEvent::Applied(Metadata::decode(&json).unwrap(), &json));
    }

    fn delete(&self, name: &str, revision: u64) {
        self.feed(ListWatchEvent::Deleted(Metadata::decode(&object(name, revision).to_string()).unwrap()));
    }

    fn end_list(&self, revision: u64) {
        self.feed(ListWatchEvent::ListEnded { revision });
        self.feed(ListWatchEvent::Watching);
    }

    /// The reply to a Work's own GET or write.
    fn fetched(&self, name: &str, revision: u64) {
        self.0.store_reply(object(name, revision).to_string().as_bytes(), SENDER, |_| Retention::Keep).unwrap();
    }

    fn cached(&self, name: &str) -> Cached {
        match self.0.observe(&key(name), 0) {
            CacheRead::Known(Some(object)) if object.body.is_some() => Cached::Full(object.metadata.revision()),
            CacheRead::Known(Some(object)) => Cached::Metadata(object.metadata.revision()),
            CacheRead::Known(None) => Cached::Absent,
            CacheRead::NotKept => Cached::KeyOnly,
            CacheRead::Pending => Cached::Pending,
            CacheRead::Unsynced | CacheRead::Failing(_) => Cached::Unsynced,
        }
    }
}

/// Runs `test` on an informer whose list at revision 1 was empty. The member is never connected, so the informer makes
/// no request.
fn with_informer(test: impl AsyncFnOnce(Harness)) {
    with_informer_of(Resource::known("", "v1", "ConfigMap", "configmaps", true), test);
}

fn with_informer_of(resource: Resource, test: impl AsyncFnOnce(Harness)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    LocalSet::new().block_on(&runtime, async {
        let (connection_state, metrics) = (watch::Sender::new(ConnectionState::Connecting), Arc::new(Metrics::new()));
        let informer_context = InformerContext {
            member: key("member"),
            connection_state: connection_state.subscribe(),
            requests: ConnectionRequests::new(),
            claims_pending: watch::Sender::default(),
            policy: Arc::new(Policy::sample()),
            metrics: metrics.clone(),
            cache_sizes: Arc::default(),
        };
        let harness = Harness(Informer::start(Arc::new(resource), Rc::new(informer_context)));
        quiesce().await;
        harness.feed(ListWatchEvent::ListBegan);
        harness.end_list(1);
        test(harness).await;
        assert_eq!(metrics.total_restarts(), 0);
    });
}

#[test]
fn an_object_is_stored_in_full_only_after_its_work_says_keep() {
    with_informer(async |harness| {
        let (work, mailbox) = work(Some(Retention::Keep));
        let claim = harness.0.claim(key("claimed"), &work);
        harness.apply("unclaimed", 2);
        harness.apply("claimed", 3);
        assert_eq!((harness.cached("unclaimed"), harness.cached("claimed")), (Cached::KeyOnly, Cached::Pending));
        assert_eq!(harness.0.snapshot().full, 0);

        quiesce().await;
        assert_eq!(harness.cached("claimed"), Cached::Full(3));
        assert_eq!((mailbox.asked.take(), mailbox.woken.get()), (vec![3], true));
        drop(claim);
        assert_eq!(harness.cached("claimed"), Cached::Metadata(3));
    });
}

#[test]
fn an_object_that_is_known_by_its_key_alone_is_never_absent_until_it_is_gone() {
    with_informer(async |harness| {
        let names = ["deleted", "claimed", "unlisted"];
        names.into_iter().zip(2..).for_each(|(name, revision)| harness.apply(name, revision));
        let _claim = harness.0.claim(key("claimed"), &work(Some(Retention::Keep)).0);
        harness.delete("deleted", 5);
        assert_eq!(names.map(|name| harness.cached(name)), [Cached::Absent, Cached::KeyOnly, Cached::KeyOnly]);

        harness.fetched("claimed", 3);
        harness.feed(ListWatchEvent::ListBegan);
        harness.apply("claimed", 3);
        harness.end_list(6);
        quiesce().await;
        assert_eq!(names.map(|name| harness.cached(name)), [Cached::Absent, Cached::Full(3), Cached::Absent]);
        assert_eq!((harness.0.snapshot().full, harness.0.snapshot().metadata), (1, 0));
    });
}

#[test]
fn one_keep_among_the_claimants_is_enough_and_counts_only_while_its_claim_lasts() {
    with_informer(async |harness| {
        let _refused = harness.0.claim(key("x"), &work(Some(Retention::MetadataOnly)).0);
        harness.apply("x", 2);
        quiesce().await;
        assert_eq!(harness.cached("x"), Cached::Metadata(2));

        let owned = harness.0.claim(key("x"), &work(Some(Retention::Keep)).0);
        harness.apply("x", 3);
        quiesce().await;
        assert_eq!(harness.cached("x"), Cached::Full(3));
        drop(owned);
        quiesce().await;
        assert_eq!(harness.cached("x"), Cached::Metadata(3));
    });
}

#[test]
fn a_fetch_fills_in_a_claimed_object_unless_a_newer_event_has_come() {
    with_informer(async |harness| {
        let names = ["idle", "changed", "changing", "deleted"];
        names.into_iter().zip(2..).for_each(|(name, revision)| harness.apply(name, revision));
        let (work, _) = work(Some(Retention::Keep));
        let _claims = names.map(|name| harness.0.claim(key(name), &work));
        harness.apply("changed", 6);
        harness.delete("deleted", 7);
        quiesce().await;
        // The consult for this object is still in flight when the reply comes.
        harness.apply("changing", 8);

        names.into_iter().zip(2..).for_each(|(name, revision)| harness.fetched(name, revision));
        quiesce().await;
        assert_eq!(
            names.map(|name| harness.cached(name)),
            [Cached::Full(2), Cached::Full(6), Cached::Full(8), Cached::Absent]
        );
    });
}

#[test]
fn a_works_own_write_is_not_undone_by_older_events_and_its_echo_costs_no_consult() {
    with_informer(async |harness| {
        let (work, mailbox) = work(Some(Retention::Keep));
        let _claim = harness.0.claim(key("x"), &work);
        harness.fetched("x", 5);
        harness.apply("x", 2);
        harness.delete("x", 3);
        assert_eq!(harness.cached("x"), Cached::Full(5));
        harness.apply("x", 5);
        quiesce().await;
        assert_eq!((harness.cached("x"), mailbox.asked.take()), (Cached::Full(5), vec![]));
        harness.delete("x", 6);
        assert_eq!(harness.cached("x"), Cached::Absent);
    });
}

#[test]
fn a_silent_work_is_asked_again_and_holds_up_no_other() {
    with_informer(async |harness| {
        let (silent, mailbox) = work(None);
        let _claims = [harness.0.claim(key("x"), &silent), harness.0.claim(key("y"), &work(Some(Retention::Keep)).0)];
        harness.apply("x", 2);
        quiesce().await;
        (3..=1000).for_each(|revision| harness.apply("x", revision));
        harness.apply("y", 1001);
        quiesce().await;
        assert_eq!((harness.cached("x"), harness.cached("y")), (Cached::Pending, Cached::Full(1001)));
        assert_eq!((harness.0.snapshot().pending_consults, mailbox.asked.take()), (1, vec![2]));

        mailbox.answer.set(Some(Retention::Keep));
        sleep(Duration::from_secs(60)).await;
        assert_eq!((harness.cached("x"), mailbox.asked.take()), (Cached::Full(1000), vec![1000]));
        assert_eq!(harness.0.snapshot().pending_consults, 0);
    });
}

#[test]
fn consults_in_flight_are_bounded_and_none_is_lost() {
    const OBJECTS: u64 = 500;
    with_informer(async |harness| {
        let (silent, mailbox) = work(None);
        let _claims: Vec<_> = (0..OBJECTS).map(|n| harness.0.claim(key(&n.to_string()), &silent)).collect();
        (0..OBJECTS).for_each(|n| harness.apply(&n.to_string(), n + 2));
        quiesce().await;
        assert_eq!(mailbox.asked.take().len(), 64);

        harness.delete("0", OBJECTS + 2);
        mailbox.answer.set(Some(Retention::Keep));
        sleep(Duration::from_secs(60)).await;
        assert_eq!((harness.0.snapshot().full as u64, harness.cached("0")), (OBJECTS - 1, Cached::Absent));
    });
}

#[test]
fn nothing_is_absent_until_a_list_ends_and_then_its_work_is_woken() {
    with_informer(async |harness| {
        harness.apply("stays", 2);
        harness.apply("vanishes", 3);
        let (work, mailbox) = work(Some(Retention::Keep));
        let _claims = [harness.0.claim(key("vanishes"), &work), harness.0.claim(key("created"), &work)];
        harness.feed(ListWatchEvent::ListBegan);
        harness.apply("stays", 2);
        // This object is newer than the list, so the list cannot have it.
        harness.fetched("created", 9);
        let names = ["stays", "vanishes", "created", "never"];
        assert_eq!(
            names.map(|name| harness.cached(name)),
            [Cached::KeyOnly, Cached::Unsynced, Cached::Full(9), Cached::Unsynced]
        );

        harness.end_list(8);
        quiesce().await;
        assert_eq!(
            names.map(|name| harness.cached(name)),
            [Cached::KeyOnly, Cached::Absent, Cached::Full(9), Cached::Absent]
        );
        assert!(mailbox.woken.get());
    });
}

#[test]
fn a_pod_watch_is_woken_only_by_pods_that_its_workload_has_or_had() {
    with_informer_of(Resource::known("", "v1", "Pod", "pods", true), async |harness| {
        let (work, mailbox) = work(None);
        let _pod_watch = harness.0.watch_pods(&Metadata::decode(&object("web", 1).to_string()).unwrap(), &work);
        let is_woken = async || {
            quiesce().await;
            work.trigger.acknowledge();
            mailbox.woken.take()
        };
        let mut revisions = 2..;
        let mut put_pod = |owner: &str| {
            let mut pod = object("pod", revisions.next().unwrap());
            pod["metadata"]["ownerReferences"] = json!([{"kind": "ReplicaSet", "name": owner}]);
            harness.feed(ListWatchEvent::Applied(Metadata::decode(&pod.to_string()).unwrap(), "{}"));
        };
        for (owner, wakes) in [("db-1", false), ("web-1", true), ("db-1", true), ("db-2", false), ("web-1", true)] {
            put_pod(owner);
            assert_eq!(is_woken().await, wakes, "{owner}");
        }
        harness.delete("pod", 9);
        assert!(is_woken().await);
    });
}

#[test]
fn a_reply_wakes_the_other_works_that_its_event_would_have() {
    with_informer(async |harness| {
        let (claimant, mailbox) = work(Some(Retention::Keep));
        let _claim = harness.0.claim(key("x"), &claimant);
        let is_woken_by = async |sender, revision| {
            harness.0.store_reply(object("x", revision).to_string().as_bytes(), sender, |_| Retention::Keep).unwrap();
            quiesce().await;
            claimant.trigger.acknowledge();
            mailbox.woken.take()
        };
        assert!(!is_woken_by(SENDER, 2).await);
        assert!(is_woken_by(SENDER + 1, 3).await);
        assert!(!is_woken_by(SENDER + 1, 3).await);
    });
}
