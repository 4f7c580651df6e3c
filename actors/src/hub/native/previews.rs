//! Answers each Preview once, and then deletes it, whether or not its creator is still there.

use std::{
    cell::RefCell,
    collections::HashMap,
    rc::{Rc, Weak},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::{Notify, Semaphore},
    time::{sleep, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Native, preview::PreviewRun, work_sets::WorkSets, works::Works};
use crate::{
    api::{FINALIZER, PreviewStatus},
    client::{Call, RequestError},
    hub::{
        api_server::Stored,
        watch::{Watch, WatchEvent, Watched},
    },
    hub_api::{HubError, ResourceMeta},
    object::{
        extent::decode_if_small,
        identity::Key,
        metadata::{Metadata, as_text},
    },
    rules::status::trim,
    runtime::{Retry, error_chain},
};

/// How long an answer stays on the hub. The command line reads it within a second.
const KEPT_FOR: Duration = Duration::from_secs(20);
/// A Preview that has no answer after this time is deleted too, as in a namespace that no manager leads.
const ANSWER_DEADLINE: Duration = Duration::from_secs(300);
/// In each hub namespace. The others wait.
const PREVIEWS_AT_ONCE: usize = 4;
const LEADERSHIP_POLL: Duration = Duration::from_millis(200);

pub(super) struct Previews<'a> {
    hub: &'a Native,
    works: &'a Works<'a>,
    sets: &'a WorkSets<'a>,
    /// Each Preview's UID. Dropping the guard ends the work on that Preview.
    known: RefCell<HashMap<Key, (String, DropGuard)>>,
    new: RefCell<Vec<(Key, String, CancellationToken)>>,
    arrived: Notify,
    turns: RefCell<HashMap<String, Weak<Semaphore>>>,
}

impl<'a> Previews<'a> {
    pub fn new(hub: &'a Native, works: &'a Works<'a>, sets: &'a WorkSets<'a>) -> Self {
        let (known, new, turns) = Default::default();
        Self { hub, works, sets, known, new, turns, arrived: Notify::new() }
    }

    /// Runs for ever. A Preview is read whole only when its turn has come.
    pub async fn watch(&self, watch: Watch<'_>) {
        let receive = |event: WatchEvent| match event {
            WatchEvent::Present(key, metadata, _) => self.put(key, metadata.uid()),
            WatchEvent::Gone(key, _) => drop(self.known.borrow_mut().remove(&key)),
            WatchEvent::Listed => {}
        };
        Watch { metadata_only: true, ..watch }.run([], receive).await;
    }

    fn put(&self, key: Key, uid: &str) {
        let mut known = self.known.borrow_mut();
        if known.get(&key).is_none_or(|(known, _)| known != uid) {
            let gone = CancellationToken::new();
            known.insert(key.clone(), (uid.to_owned(), gone.clone().drop_guard()));
            self.new.borrow_mut().push((key, uid.to_owned(), gone));
            self.arrived.notify_one();
        }
    }

    /// Runs for ever.
    pub async fn run(&self) {
        let mut running = FuturesUnordered::new();
        loop {
            for (key, uid, gone) in self.new.take() {
                running.push(gone.run_until_cancelled_owned(self.answer_and_delete(key, uid)));
            }
            tokio::select! {
                Some(_) = running.next() => {}
                () = self.arrived.notified() => {}
            }
        }
    }

    async fn answer_and_delete(&self, key: Key, uid: String) {
        let answer = until_done(&key, "cannot answer a Preview", async || Box::pin(self.answer(&key)).await);
        timeout(ANSWER_DEADLINE, answer).await.ok();
        sleep(KEPT_FOR).await;
        let (connection, path) = (self.hub.server.leaderless_writer().connection, self.path(&key));
        let delete = async || Ok(connection.find(Call::delete(path.clone(), &uid)).await.map(drop)?);
        until_done(&key, "cannot delete a Preview", delete).await;
    }

    fn path(&self, key: &Key) -> String {
        self.hub.previews.object_path(key.namespace(), key.name())
    }

    async fn answer(&self, key: &Key) -> Result<(), HubError> {
        let (runtime, namespace) = (&self.hub.runtime, key.namespace());
        let is_current = || runtime.hub_cache.is_synced_in(namespace) && !runtime.hub_cache.is_listing(namespace);
        while !is_current() || !runtime.leadership.fence(namespace).is_open() {
            sleep(LEADERSHIP_POLL).await;
        }
        let turns = self.turns_in(namespace);
        let _turn = turns.acquire().await;

        let Some(reply) = self.hub.server.connection.find(Call::get(self.path(key))).await? else { return Ok(()) };
        let json = as_text(&reply);
        let metadata = Metadata::decode(&json).ok_or(RequestError::Undecodable)?;
        let watched = Watched { json: &json, list_began: tokio::time::Instant::now() };
        let Stored { meta, spec, .. } = Stored::read(key.clone(), &metadata, watched, FINALIZER);
        if meta.status.is_some() {
            return Ok(());
        }
        let Some(spec) = decode_if_small(spec) else {
            return self
                .refuse(&meta, "the spec does not fit the schema, or is too large; install the current CRDs")
                .await;
        };
        let room = trim::room(runtime.settings.status_budget, meta.size_without_status);
        let (mut status, mut results) =
            match PreviewRun::new(self.hub, self.works, key).run(self.sets, spec, room).await {
                Ok(answer) => answer,
                Err(why) => return self.refuse(&meta, &why).await,
            };
        loop {
            (status.results, status.trimmed) = (results.to_sorted(), results.is_trimmed);
            match self.write(&meta, &status).await {
                Err(error) if error.is_too_large() && results.trim_more() => {}
                Err(error) if error.is_too_large() => {
                    return self.refuse(&meta, "the hub has no room for the result").await;
                }
                written => return written,
            }
        }
    }

    fn turns_in(&self, namespace: &str) -> Rc<Semaphore> {
        let mut turns = self.turns.borrow_mut();
        turns.retain(|_, turns| turns.strong_count() > 0);
        turns.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            let new = Rc::new(Semaphore::new(PREVIEWS_AT_ONCE));
            turns.insert(namespace.to_owned(), Rc::downgrade(&new));
            new
        })
    }

    async fn refuse(&self, meta: &ResourceMeta, why: &str) -> Result<(), HubError> {
        self.write(meta, &PreviewStatus { error: Some(why.to_owned()), ..PreviewStatus::default() }).await
    }

    async fn write(&self, meta: &ResourceMeta, status: &PreviewStatus) -> Result<(), HubError> {
        self.hub.server.writer(meta.key.namespace()).write_status(&self.hub.previews, meta, status).await.map(drop)
    }
}

async fn until_done(preview: &Key, failure: &str, attempt: impl AsyncFn() -> Result<(), HubError>) {
    let mut retry = Retry::default();
    while let Err(error) = attempt().await {
        if !error.is_overtaken() {
            tracing::warn!(%preview, error = error_chain(&error), "{failure}");
        }
        tokio::time::sleep_until(retry.failed()).await;
    }
}
