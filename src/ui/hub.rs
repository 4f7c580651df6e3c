//! What the pages know of the hub, and whether that is current.
//!
//! The members, the WorkSets and the Works outside any set are watched. A set's Works are not, because the set's status has
//! a line for each. Everything else is read only while a page shows it.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use fleetcast_actors::Snapshot as ActorTree;
use fleetcast_actors::api::{Work, WorkSet};
use fleetcast_actors::internal::RevisionRecord;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Event;
use kube::ResourceExt;
use kube::api::{ListParams, ObjectMeta};
use tokio::time::{Instant, sleep, timeout};

use crate::cli::liveness::{Liveness, POLL_EVERY};
use crate::cli::server::{self, Server};
use crate::cli::snapshot::{Scope, Snapshot};
use crate::cli::{actors, revisions};
use crate::messages::error_chain;
use crate::ttl_cache::TtlCache;

/// The deadline of a read. It must exceed the five seconds that a manager waits for its actors.
const PATIENCE: Duration = Duration::from_secs(6);
/// The delay doubles with each failure, so that new lists add little to the load of a hub that is slow.
const FIRST_RECONNECT_DELAY: Duration = Duration::from_secs(1);
const LONGEST_RECONNECT_DELAY: Duration = Duration::from_secs(20);
/// How long a list or the tree of actors is reused.
const READ_LIFETIME: Duration = Duration::from_secs(3);

/// The error says why, in a form that can be kept and shown.
pub type Read<T> = Result<Rc<T>, String>;

/// Why the pages may be out of date.
pub enum Stale {
    HubLost(String),
    NoManager,
    LeaseUnreadable,
}

pub struct Hub {
    pub server: Server,
    /// `None` until the hub has been listed. It outlasts the loss of the hub.
    snapshot: RefCell<Option<Rc<Snapshot>>>,
    /// Set from a failure until the hub has been listed again.
    failure: RefCell<Option<String>>,
    liveness: Cell<Liveness>,
    /// So that the page of a Work keeps its content while the hub is lost.
    last_work: RefCell<Option<Work>>,
    /// By the UID of the Work or WorkSet.
    events: TtlCache<String, Read<Vec<Event>>>,
    histories: TtlCache<String, Read<Vec<RevisionRecord>>>,
    actors: TtlCache<(), Result<Rc<ActorTree>, Rc<actors::Error>>>,
}

impl Hub {
    pub fn new(server: Server) -> Self {
        Self {
            server,
            snapshot: RefCell::default(),
            failure: RefCell::default(),
            liveness: Cell::new(Liveness::NotKnown),
            last_work: RefCell::default(),
            events: TtlCache::new(READ_LIFETIME),
            histories: TtlCache::new(READ_LIFETIME),
            actors: TtlCache::new(READ_LIFETIME),
        }
    }

    pub async fn follow(&self) -> Infallible {
        let mut delay = FIRST_RECONNECT_DELAY;
        loop {
            let began = Instant::now();
            let failure = tokio::select! {
                failure = self.watch() => failure,
                failure = self.poll_lease() => failure,
            };
            self.failure.replace(Some(failure));
            if began.elapsed() > 2 * LONGEST_RECONNECT_DELAY {
                delay = FIRST_RECONNECT_DELAY;
            }
            sleep(delay).await;
            delay = LONGEST_RECONNECT_DELAY.min(2 * delay);
        }
    }

    /// Returns why it has ended.
    async fn watch(&self) -> String {
        let scope = Scope::overview();
        let mut snapshots = pin!(scope.follow(&self.server).fuse());
        loop {
            match snapshots.select_next_some().await {
                Ok(snapshot) => {
                    self.snapshot.replace(Some(Rc::new(snapshot)));
                    self.failure.take();
                }
                Err(error) => return error_chain(&error),
            }
        }
    }

    /// This also notices a hub that hangs, which a watch cannot tell from a quiet one. Returns why it has ended.
    async fn poll_lease(&self) -> String {
        while let Ok(liveness) = timeout(PATIENCE, Liveness::read(&self.server)).await {
            self.liveness.set(liveness);
            sleep(POLL_EVERY).await;
        }
        self.no_answer()
    }

    fn no_answer(&self) -> String {
        format!("{} has not answered within {} s", self.server.url, PATIENCE.as_secs())
    }

    pub fn snapshot(&self) -> Option<Rc<Snapshot>> {
        self.snapshot.borrow().clone()
    }

    pub fn stale(&self) -> Option<Stale> {
        if let Some(failure) = self.failure.borrow().clone() {
            return Some(Stale::HubLost(failure));
        }
        match self.liveness.get() {
            // No manager holds the Lease of a namespace that has nothing in it.
            _ if self.snapshot().is_none_or(|snapshot| snapshot.is_empty()) => None,
            Liveness::Lapsed => Some(Stale::NoManager),
            Liveness::NotKnown => Some(Stale::LeaseUnreadable),
            Liveness::NoSignOfTrouble | Liveness::Forbidden => None,
        }
    }

    pub fn may_read_lease(&self) -> bool {
        self.liveness.get() != Liveness::Forbidden
    }

    async fn read<T>(&self, request: impl Future<Output = Result<T, server::Error>>) -> Result<T, String> {
        if self.failure.borrow().is_some() {
            return Err("the connection to the hub is lost".to_owned());
        }
        timeout(PATIENCE, request).await.map_err(|_| self.no_answer())?.map_err(|error| error_chain(&error))
    }

    pub async fn work(&self, name: &str) -> Result<Option<Work>, String> {
        let work = self.read(self.server.objects::<Work>().get(name)).await?;
        self.last_work.replace(work.clone());
        Ok(work)
    }

    /// The Work as it was last read, if no other has been read since.
    pub fn earlier_work(&self, name: &str) -> Option<Work> {
        self.last_work.borrow().clone().filter(|work| work.name_any() == name)
    }

    pub async fn events(&self, subject: &ObjectMeta) -> Read<Vec<Event>> {
        let uid = subject.uid.clone().unwrap_or_default();
        let params = ListParams::default().fields(&format!("involvedObject.uid={uid}"));
        let list = async { self.read(self.server.objects::<Event>().list(params)).await.map(Rc::new) };
        self.events.get(uid, list).await
    }

    pub async fn history(&self, set: &WorkSet) -> Read<Vec<RevisionRecord>> {
        let list = async { self.read(revisions::records(&self.server, set)).await.map(Rc::new) };
        self.histories.get(set.uid().unwrap_or_default(), list).await
    }

    pub async fn actors(&self, manager: &http::Uri) -> Result<Rc<ActorTree>, Rc<actors::Error>> {
        self.actors
            .get((), async { actors::fetch(manager.clone(), PATIENCE).await.map(Rc::new).map_err(Rc::new) })
            .await
    }
}
