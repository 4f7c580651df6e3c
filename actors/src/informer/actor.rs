//! The informer's I/O: its watches, and its `Consult` messages to Work actors.

use std::{collections::BTreeMap, rc::Rc, sync::Arc, time::Duration};

use actix::{Actor, AsyncContext, Context, StreamHandler, WrapFuture};
use futures::{
    FutureExt, StreamExt,
    future::{AbortHandle, abortable, join_all},
    stream::FuturesUnordered,
};
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::{
    Consult, InformerShared, Object, Retention,
    state::{WatchState, namespaces_overlap},
};
use crate::{
    client::{ConnectionState, ListWatch, ListWatchEvent, RequestError, Session},
    object::identity::Key,
    runtime::{Wake, notifications},
};

const CONSULTS_IN_FLIGHT: usize = 64;
const ANSWER_DEADLINE: Duration = Duration::from_secs(5);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);
/// How long a watch may keep failing on a reachable member before Works and subscribers are told.
const FAILING_AFTER: Duration = Duration::from_secs(30);

pub(super) struct InformerActor {
    shared: Rc<InformerShared>,
    /// The task of each watch, by namespace. A task that actix has cancelled can still take one more step, which could
    /// undo the work of the next task. An `AbortHandle` prevents that.
    watches: BTreeMap<String, AbortHandle>,
}

impl InformerActor {
    pub fn new(shared: Rc<InformerShared>) -> Self {
        let mut state = shared.state.borrow_mut();
        state.watches.clear();
        state.consults.clear();
        drop(state);
        Self { shared, watches: BTreeMap::new() }
    }

    /// Starts and stops watches, to match what the informer's users need.
    fn update_watches(&mut self, context: &mut Context<Self>) {
        let Some(session) = self.shared.informer_context.connection_state.borrow().session().cloned() else { return };
        let mut state = self.shared.state.borrow_mut();
        let wanted = state.namespaces_to_watch(&session.namespaces);
        let is_another_cluster = state.incarnation != session.incarnation;
        state.incarnation = session.incarnation;
        let to_relist = self.shared.relist.take();
        let watches_before = self.watches.len();
        self.watches.retain(|namespace, task| {
            let must_relist = is_another_cluster || to_relist.iter().any(|other| namespaces_overlap(other, namespace));
            let keep = wanted.contains(namespace) && !must_relist;
            if !keep {
                task.abort();
                state.watches.remove(namespace);
                state.consults.forget_namespace(namespace);
            }
            keep
        });
        let has_stopped_any = self.watches.len() < watches_before;
        for namespace in wanted {
            self.watches.entry(namespace).or_insert_with_key(|namespace| {
                state.begin_list(namespace);
                Self::spawn_watch(&self.shared, namespace.clone(), session.incarnation, context)
            });
        }
        if has_stopped_any {
            state.drop_unwatched();
        }
        state.publish_sync_states();
        if self.shared.watches_outdated.replace(false) {
            // A Work that read the cache while the watches were outdated was told that the informer is not synced.
            for work in state.works.values() {
                work.trigger.fire();
            }
        }
    }

    fn spawn_watch(
        shared: &Rc<InformerShared>,
        namespace: String,
        incarnation: u64,
        context: &mut Context<Self>,
    ) -> AbortHandle {
        let InformerShared { informer_context, resource, .. } = &**shared;
        let span = tracing::info_span!("informer", cluster = %informer_context.member, kind = %resource.kind);
        let (task, handle) = abortable(list_and_watch(shared.clone(), namespace, incarnation).instrument(span));
        context.spawn(actix::fut::wrap_future(task.map(drop)));
        handle
    }
}

impl Actor for InformerActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let connection_state = self.shared.informer_context.connection_state.clone();
        let connection_changes = futures::stream::unfold(connection_state, |mut state| async {
            state.changed().await.ok()?;
            Some((Wake, state))
        });
        let user_changes = notifications(self.shared.users_changed.clone());
        context.add_stream(futures::stream::select(user_changes, connection_changes));
        context.spawn(run_consults(self.shared.clone()).into_actor(self));
        self.update_watches(context);
    }
}

impl StreamHandler<Wake> for InformerActor {
    fn handle(&mut self, _: Wake, context: &mut Context<Self>) {
        self.update_watches(context);
    }
}

/// Lists and watches one namespace, or the whole cluster, while the member has this incarnation.
async fn list_and_watch(shared: Rc<InformerShared>, namespace: String, incarnation: u64) {
    let mut connection_state = shared.informer_context.connection_state.clone();
    let mut list_watch = ListWatch::new(&shared.resource, &namespace);
    let mut failing_since = None;
    let mut listing = true;
    // Wait until every Work has made its claims. Otherwise a restart would cost a GET for each object.
    shared.informer_context.claims_pending.closed().await;
    loop {
        let is_up = |connection_state: &ConnectionState| {
            connection_state.session().is_some_and(|session| session.incarnation == incarnation)
        };
        let session = connection_state.wait_for(is_up).await.ok().and_then(|state| state.session().cloned());
        let Some(session) = session else { return };
        let mut report = |change: ListWatchEvent| {
            // Only an event after the list counts as recovery. A list can still fail partway, and a watch can fail just
            // after the server has accepted it.
            match change {
                ListWatchEvent::ListBegan => listing = true,
                ListWatchEvent::ListEnded { .. } => listing = false,
                ListWatchEvent::Applied(..) | ListWatchEvent::Deleted(_) if !listing => failing_since = None,
                _ => {}
            }
            let mut state = shared.state.borrow_mut();
            state.on_change(&namespace, change);
            if state.consults.len() > 0 {
                shared.consults_queued.notify_one();
            }
        };
        let began = Instant::now();
        match Box::pin(list_watch.run(&session.connection, &mut report)).await {
            Ok(()) => failing_since = None,
            Err(error) => {
                let had_healthy_watch = !listing && began.elapsed() >= FAILING_AFTER * 2;
                if had_healthy_watch {
                    failing_since = None;
                }
                let since = *failing_since.get_or_insert_with(Instant::now);
                on_error(&shared, &namespace, &session, &error, since);
            }
        }
        let reconnected = connection_state
            .wait_for(|connection_state| connection_state.session().is_none_or(|now| now.serial != session.serial));
        if tokio::time::timeout(list_watch.next_delay(), reconnected).await.is_ok() {
            failing_since = None;
        }
    }
}

fn on_error(shared: &InformerShared, namespace: &str, session: &Arc<Session>, error: &RequestError, since: Instant) {
    match error.code() {
        Some(404) => shared.informer_context.requests.rediscover(),
        Some(403) => {}
        _ => shared.informer_context.requests.probe(),
    }
    let is_same_connection =
        shared.informer_context.connection_state.borrow().session().is_some_and(|now| now.serial == session.serial);
    let mut state = shared.state.borrow_mut();
    let watch_state = state.watches.get(namespace).map(|watch| &watch.state);
    let is_lasting = matches!(error.code(), Some(403 | 405)) || since.elapsed() > FAILING_AFTER;
    if is_same_connection && is_lasting {
        if !matches!(watch_state, Some(WatchState::Failing(_))) {
            tracing::warn!(namespace, error = error.to_string(), "cannot list and watch");
            let why = format!("cannot watch {}: {error}", shared.resource.info.plural);
            state.set_watch_state(namespace, WatchState::Failing(why));
        }
    } else if watch_state == Some(&WatchState::Live) {
        tracing::debug!(namespace, error = error.to_string(), "the watch broke");
        state.set_watch_state(namespace, WatchState::Interrupted);
    }
}

/// Sends a `Consult` for each waiting object, a bounded number at a time. The watches keep running meanwhile.
async fn run_consults(shared: Rc<InformerShared>) {
    let mut in_flight = FuturesUnordered::new();
    loop {
        while in_flight.len() < CONSULTS_IN_FLIGHT {
            let Some((key, object)) = shared.state.borrow_mut().consults.start_next() else { break };
            in_flight.push(consult_claimants(&shared, key, object));
        }
        tokio::select! {
            () = shared.consults_queued.notified() => {}
            Some((key, answer)) = in_flight.next() => on_answer(&shared, &key, answer),
        }
    }
}

fn on_answer(shared: &InformerShared, key: &Key, answer: Option<Retention>) {
    let mut state = shared.state.borrow_mut();
    match answer {
        Some(retention) => state.on_answer(key, retention),
        None => state.consults.unanswered(key),
    }
    let metrics = &shared.informer_context.metrics;
    let counter = match answer {
        Some(Retention::Keep) => &metrics.consults_keep,
        Some(Retention::MetadataOnly) => &metrics.consults_metadata_only,
        None => &metrics.consults_unanswered,
    };
    counter.inc();
}

/// The answer is `Keep` if any claimant says so. Otherwise, if any claimant does not answer, there is no answer.
async fn consult_claimants(shared: &InformerShared, key: Key, object: Object) -> (Key, Option<Retention>) {
    let claimants = shared.state.borrow().claims.get(&key).cloned().unwrap_or_default();
    let message = || Consult { kind: shared.resource.kind.clone(), metadata: object.metadata.clone() };
    let answers = join_all(claimants.iter().map(|work| work.consult.send(message()).timeout(ANSWER_DEADLINE))).await;
    if answers.contains(&Ok(Retention::Keep)) {
        return (key, Some(Retention::Keep));
    }
    if answers.iter().any(Result::is_err) {
        sleep(ASK_AGAIN_AFTER).await;
        return (key, None);
    }
    (key, Some(Retention::MetadataOnly))
}
