//! The informer's I/O: its streams, and its questions to Work actors.

use std::{collections::BTreeMap, rc::Rc, sync::Arc, time::Duration};

use actix::{Actor, AsyncContext, Context, StreamHandler, WrapFuture};
use futures::{
    FutureExt, StreamExt,
    future::{AbortHandle, abortable, join_all},
    stream::FuturesUnordered,
};
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::{Consult, Object, Retention, Shared, state::Phase};
use crate::{
    client::{Change, ConnectionState, ListWatch, RequestError, Session},
    object::identity::Key,
    runtime::{Wake, notifications},
};

const QUESTIONS_IN_FLIGHT: usize = 64;
const ANSWER_DEADLINE: Duration = Duration::from_secs(5);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);
/// How long a stream may fail, while its member answers, before Works and subscribers are told.
const FAILING_AFTER: Duration = Duration::from_secs(30);

pub(super) struct InformerActor {
    shared: Rc<Shared>,
    /// actix's own cancelling is lazy, and a stream that took one more step could undo its successor's work.
    streams: BTreeMap<String, AbortHandle>,
}

impl InformerActor {
    pub fn new(shared: Rc<Shared>) -> Self {
        let mut state = shared.state.borrow_mut();
        state.streams.clear();
        state.consults.clear();
        drop(state);
        Self { shared, streams: BTreeMap::new() }
    }

    /// Makes the streams match who uses the informer.
    fn rescope(&mut self, context: &mut Context<Self>) {
        let Some(session) = self.shared.informer_context.connection_state.borrow().session().cloned() else { return };
        let mut state = self.shared.state.borrow_mut();
        let wanted = state.scopes(&session.namespaces);
        let another_cluster = std::mem::replace(&mut state.incarnation, session.incarnation) != session.incarnation;
        let relist = self.shared.relist.take();
        let streams_before = self.streams.len();
        self.streams.retain(|scope, stream| {
            let incomplete =
                relist.iter().any(|namespace| namespace.is_empty() || scope.is_empty() || namespace == scope);
            let keep = wanted.contains(scope) && !another_cluster && !incomplete;
            if !keep {
                stream.abort();
                state.streams.remove(scope);
                state.consults.forget_namespace(scope);
            }
            keep
        });
        let some_ended = self.streams.len() < streams_before;
        for scope in wanted {
            self.streams.entry(scope).or_insert_with_key(|scope| {
                state.begin_list(scope);
                let Shared { informer_context, resource, .. } = &*self.shared;
                let span = tracing::info_span!("informer", cluster = %informer_context.member, kind = %resource.kind);
                let following = follow(self.shared.clone(), scope.clone(), session.incarnation).instrument(span);
                let (following, handle) = abortable(following);
                context.spawn(actix::fut::wrap_future(following.map(drop)));
                handle
            });
        }
        if some_ended {
            state.drop_unwatched();
        }
        state.tell_subscribers();
        if self.shared.rescoping.replace(false) {
            // A Work that asked in between was told that the informer is not synced.
            state.works.values().for_each(|work| work.trigger.fire());
        }
    }
}

impl Actor for InformerActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let link_changes = futures::stream::unfold(
            self.shared.informer_context.connection_state.clone(),
            |mut connection_state| async { connection_state.changed().await.ok().map(|()| (Wake, connection_state)) },
        );
        context.add_stream(futures::stream::select(notifications(self.shared.rescope.clone()), link_changes));
        context.spawn(consult(self.shared.clone()).into_actor(self));
        self.rescope(context);
    }
}

impl StreamHandler<Wake> for InformerActor {
    fn handle(&mut self, _: Wake, context: &mut Context<Self>) {
        self.rescope(context);
    }
}

/// Lists and watches one namespace, or all, for as long as the member is the same cluster.
async fn follow(shared: Rc<Shared>, scope: String, incarnation: u64) {
    let mut connection_state = shared.informer_context.connection_state.clone();
    let mut list_watch = ListWatch::new(shared.resource.collection(&scope));
    let (mut failing_since, mut listing) = (None, true);
    // With the claims in first, a restart costs no GET for each object.
    shared.informer_context.unclaimed.closed().await;
    loop {
        let is_up = |connection_state: &ConnectionState| {
            connection_state.session().is_some_and(|session| session.incarnation == incarnation)
        };
        let Some(session) = connection_state
            .wait_for(is_up)
            .await
            .ok()
            .and_then(|connection_state| connection_state.session().cloned())
        else {
            return;
        };
        let mut report = |change: Change| {
            // A list can fail partway and an accepted watch at once, so neither counts as recovery.
            match change {
                Change::ListBegan => listing = true,
                Change::ListEnded { .. } => listing = false,
                Change::Applied(..) | Change::Deleted(_) if !listing => failing_since = None,
                _ => {}
            }
            let mut state = shared.state.borrow_mut();
            state.on_change(&scope, change);
            if state.consults.len() > 0 {
                shared.questions.notify_one();
            }
        };
        let began = Instant::now();
        match Box::pin(list_watch.follow(&session.connection, &mut report)).await {
            Ok(()) => failing_since = None,
            Err(error) => {
                failing_since = failing_since.filter(|_| listing || began.elapsed() < FAILING_AFTER * 2);
                on_error(&shared, &scope, &session, &error, *failing_since.get_or_insert_with(Instant::now));
            }
        }
        let reconnected = connection_state
            .wait_for(|connection_state| connection_state.session().is_none_or(|now| now.serial != session.serial));
        if tokio::time::timeout(list_watch.pause(), reconnected).await.is_ok() {
            failing_since = None;
        }
    }
}

fn on_error(shared: &Shared, scope: &str, session: &Arc<Session>, error: &RequestError, since: Instant) {
    match error.code() {
        Some(404) => shared.informer_context.requests.rediscover(),
        Some(403) => {}
        _ => shared.informer_context.requests.probe(),
    }
    let same_link =
        shared.informer_context.connection_state.borrow().session().is_some_and(|now| now.serial == session.serial);
    let mut state = shared.state.borrow_mut();
    let phase = state.streams.get(scope).map(|stream| &stream.phase);
    if same_link && (matches!(error.code(), Some(403 | 405)) || since.elapsed() > FAILING_AFTER) {
        if !matches!(phase, Some(Phase::Failing(_))) {
            tracing::warn!(namespace = scope, error = error.to_string(), "cannot list and watch");
            state.set_phase(scope, Phase::Failing(format!("cannot watch {}: {error}", shared.resource.info.plural)));
        }
    } else if phase == Some(&Phase::Live) {
        tracing::debug!(namespace = scope, error = error.to_string(), "the watch broke");
        state.set_phase(scope, Phase::Interrupted);
    }
}

/// Asks about each waiting object, a bounded number at a time, without stopping the streams.
async fn consult(shared: Rc<Shared>) {
    let mut questions = FuturesUnordered::new();
    loop {
        while questions.len() < QUESTIONS_IN_FLIGHT
            && let Some((key, object)) = { shared.state.borrow_mut().consults.ask() }
        {
            questions.push(ask(&shared, key, object));
        }
        tokio::select! {
            () = shared.questions.notified() => {}
            Some((key, retention)) = questions.next() => {
                let (mut state, metrics) = (shared.state.borrow_mut(), &shared.informer_context.metrics);
                match retention {
                    Some(retention) => state.answered(&key, retention),
                    None => state.consults.unanswered(&key),
                }
                match retention {
                    Some(Retention::Keep) => &metrics.consults_keep,
                    Some(Retention::MetadataOnly) => &metrics.consults_metadata_only,
                    None => &metrics.consults_unanswered,
                }.inc();
            }
        }
    }
}

/// `Keep` if any claimant says so, and no verdict if one that might have does not answer.
async fn ask(shared: &Shared, key: Key, object: Object) -> (Key, Option<Retention>) {
    let claimants = shared.state.borrow().claims.get(&key).cloned().unwrap_or_default();
    let question = || Consult { kind: shared.resource.kind.clone(), metadata: object.metadata.clone() };
    let answers = join_all(claimants.iter().map(|work| work.consult.send(question()).timeout(ANSWER_DEADLINE))).await;
    if answers.contains(&Ok(Retention::Keep)) {
        return (key, Some(Retention::Keep));
    }
    if answers.iter().any(Result::is_err) {
        sleep(ASK_AGAIN_AFTER).await;
        return (key, None);
    }
    (key, Some(Retention::MetadataOnly))
}
