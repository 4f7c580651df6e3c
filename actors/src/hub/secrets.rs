//! The hub Secrets that other resources refer to. Only the metadata of Secrets is watched. A Secret is read and cached
//! only while a resource refers to it.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    rc::Rc,
    time::Duration,
};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use tokio::{sync::Notify, time::Instant};

use super::watch::{Watch, WatchEvent};
use crate::{
    client::{Call, Connection, RequestError, Resource},
    object::{
        identity::Key,
        metadata::{Metadata, revision},
    },
    runtime::{Backoff, sleep_until_some},
};

const READS_AT_ONCE: usize = 8;
/// A hub namespace that names thousands of Secrets delays the others by at most this many reads.
const READS_IN_ONE_TURN: usize = 64;
/// Other Works wait while a Secret is read for the first time. After this many refusals the Secret is reported as
/// unreadable, which ends that wait.
const REFUSALS_BEFORE_REPORTING: u32 = 5;

/// The keys under which Fleetcast, Cluster API and Flux store a kubeconfig in a Secret.
pub(super) const KUBECONFIG_KEYS: [&str; 3] = ["kubeconfig", "value", "value.yaml"];

/// The decoded Secret, or why the Secret cannot be used. All users of a Secret share one copy.
pub(super) type Contents<T> = Result<Rc<T>, String>;

struct CachedSecret<T> {
    /// The resources that refer to the Secret.
    users: HashSet<Key>,
    /// `None` until the first read has ended.
    contents: Option<Contents<T>>,
    /// The revision that was read. `None` if the Secret was not found.
    revision: Option<u64>,
    refusals: u32,
    /// A read that may be in flight began before [`Secrets::read_anew`], so its reply is not used.
    is_read_too_early: bool,
}

/// The Secrets that are used for one purpose.
pub(super) struct Secrets<T> {
    /// If set, each request selects this type, so that a Secret of another type is never read.
    required_type: Option<&'static str>,
    read: fn(Secret) -> Result<T, String>,
    named: RefCell<HashMap<Key, CachedSecret<T>>>,
    /// For each user, the Secrets that it refers to.
    uses: RefCell<BTreeMap<Key, Vec<Key>>>,
    /// The Secrets to read again.
    outdated: RefCell<BTreeSet<Key>>,
    wake: Notify,
}

pub(super) fn unusable(name: &str, why: &str) -> String {
    format!("the Secret {name} cannot be used: {why}")
}

/// Watches the metadata of the Secrets in `namespace`, and tells `changed` of each change.
pub(super) async fn watch_secrets(connection: &Connection, namespace: &str, changed: impl Fn(&Key, Option<&Metadata>)) {
    let watch = Watch {
        connection,
        resource: &Resource::of::<Secret>(true),
        namespace,
        metadata_only: true,
        labels: Default::default(),
    };
    watch
        .run([], |event| match event {
            WatchEvent::Present(key, metadata, _) => changed(&key, Some(&metadata)),
            WatchEvent::Gone(key, _) => changed(&key, None),
            WatchEvent::Listed => {}
        })
        .await;
}

impl<T> Secrets<T> {
    pub fn new(required_type: Option<&'static str>, read: fn(Secret) -> Result<T, String>) -> Self {
        Self {
            required_type,
            read,
            named: RefCell::default(),
            uses: RefCell::default(),
            outdated: RefCell::default(),
            wake: Notify::new(),
        }
    }

    /// Sets the Secrets that `user` refers to. A Secret that has no user left is forgotten.
    pub fn set_uses(&self, user: &Key, secrets: Vec<Key>) {
        let mut named = self.named.borrow_mut();
        for secret in &secrets {
            let cached = named.entry(secret.clone()).or_insert_with(|| {
                self.mark_outdated(secret);
                CachedSecret {
                    users: HashSet::new(),
                    contents: None,
                    revision: None,
                    refusals: 0,
                    is_read_too_early: false,
                }
            });
            cached.users.insert(user.clone());
        }
        let mut uses = self.uses.borrow_mut();
        for dropped in uses.remove(user).into_iter().flatten().filter(|secret| !secrets.contains(secret)) {
            let Some(cached) = named.get_mut(&dropped) else { continue };
            cached.users.remove(user);
            if cached.users.is_empty() {
                named.remove(&dropped);
            }
        }
        if !secrets.is_empty() {
            uses.insert(user.clone(), secrets);
        }
    }

    pub fn named_by(&self, user: &Key) -> Vec<Key> {
        self.uses.borrow().get(user).cloned().unwrap_or_default()
    }

    pub fn is_named(&self, secret: &Key) -> bool {
        self.named.borrow().contains_key(secret)
    }

    /// `None` while the Secret is being read for the first time.
    pub fn get(&self, secret: &Key) -> Option<Contents<T>> {
        self.named.borrow().get(secret)?.contents.clone()
    }

    /// Handles a watch event. `metadata` is `None` if the Secret was deleted.
    pub fn on_change(&self, secret: &Key, metadata: Option<&Metadata>) {
        let revision = metadata.map(Metadata::revision);
        if self
            .named
            .borrow()
            .get(secret)
            .is_some_and(|cached| cached.contents.is_none() || cached.revision != revision)
        {
            self.mark_outdated(secret);
        }
    }

    /// Treats the Secret as being read for the first time, for a user that knows of a version that the cache may lack.
    pub fn read_anew(&self, secret: &Key) {
        if let Some(cached) = self.named.borrow_mut().get_mut(secret) {
            (cached.contents, cached.revision, cached.is_read_too_early) = (None, None, true);
            self.mark_outdated(secret);
        }
    }

    fn mark_outdated(&self, secret: &Key) {
        self.outdated.borrow_mut().insert(secret.clone());
        self.wake.notify_one();
    }

    /// Takes at most `most` of each namespace. A Secret that has no user any more is not read.
    fn take_outdated(&self, most: usize) -> Vec<Key> {
        let (mut outdated, mut taken) = (self.outdated.borrow_mut(), Vec::new());
        let mut next = outdated.first().cloned();
        while let Some(first) = next {
            let in_namespace =
                outdated.range(first.clone()..).take_while(|secret| secret.namespace() == first.namespace());
            let of_turn = Vec::from_iter(in_namespace.take(most).cloned());
            taken.extend(of_turn.iter().filter_map(|secret| outdated.take(secret)));
            let after_namespace = Key::new(first.namespace(), &char::MAX.to_string());
            next = outdated.range(after_namespace..).next().cloned();
        }
        if !outdated.is_empty() {
            self.wake.notify_one();
        }
        taken.retain(|secret| self.is_named(secret));
        taken
    }

    /// Runs for ever, and calls `changed` for each user of a Secret whose contents have changed.
    pub async fn keep_current(&self, connection: &Connection, changed: impl Fn(&Key)) {
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(15));
        // Only the Secrets that could not be read wait for the back-off.
        let (mut failed, mut retry_at) = (BTreeSet::new(), None);
        loop {
            tokio::select! {
                () = self.wake.notified() => {}
                () = sleep_until_some(retry_at) => {
                    retry_at = None;
                    self.outdated.borrow_mut().append(&mut failed);
                }
            }
            let fetch = |secret: Key| async { (self.fetch(connection, &secret).await, secret) };
            let secrets = stream::iter(self.take_outdated(READS_IN_ONE_TURN));
            let mut replies = secrets.map(fetch).buffer_unordered(READS_AT_ONCE);
            while let Some((reply, secret)) = replies.next().await {
                if let Err(error) = &reply {
                    tracing::warn!(secret = secret.to_string(), error = error.to_string(), "cannot read a Secret");
                    failed.insert(secret.clone());
                }
                self.store(&secret, reply).iter().for_each(&changed);
            }
            if !failed.is_empty() {
                retry_at.get_or_insert_with(|| Instant::now() + backoff.next_delay());
            } else if self.outdated.borrow().is_empty() {
                backoff.reset();
            }
        }
    }

    async fn fetch(&self, connection: &Connection, secret: &Key) -> Result<Option<Secret>, RequestError> {
        #[derive(serde::Deserialize)]
        struct SecretList {
            items: Vec<Secret>,
        }
        if let Some(cached) = self.named.borrow_mut().get_mut(secret) {
            cached.is_read_too_early = false;
        }
        let resource = Resource::of::<Secret>(true);
        let Some(required_type) = self.required_type else {
            let reply = connection.find(Call::get(resource.object_path(secret.namespace(), secret.name()))).await?;
            return Ok(reply.map(|reply| serde_json::from_slice(&reply)).transpose()?);
        };
        let selector = format!("metadata.name={},type={required_type}", secret.name());
        let found: SecretList = connection
            .decode(Call::get(resource.collection_path(secret.namespace())).query("fieldSelector", &selector))
            .await?;
        Ok(found.items.into_iter().find(|found| found.metadata.name.as_deref() == Some(secret.name())))
    }

    /// Caches the result of a read. Returns the Secret's users if its contents have changed.
    fn store(&self, secret: &Key, reply: Result<Option<Secret>, RequestError>) -> Vec<Key> {
        let mut named = self.named.borrow_mut();
        let Some(cached) = named.get_mut(secret).filter(|cached| !cached.is_read_too_early) else { return Vec::new() };
        let name = secret.name();
        let found_revision =
            reply.as_ref().ok().and_then(|found| found.as_ref()?.metadata.resource_version.as_deref()).map(revision);
        cached.refusals += u32::from(reply.as_ref().is_err_and(|error| error.code().is_some()));
        let is_lasting =
            |error: &RequestError| error.code() == Some(403) || cached.refusals >= REFUSALS_BEFORE_REPORTING;
        let contents = match reply {
            Ok(Some(_)) if cached.revision == found_revision => return Vec::new(),
            Ok(Some(found)) => (self.read)(found).map(Rc::new).map_err(|why| unusable(name, &why)),
            Ok(None) => Err(match self.required_type {
                Some(required) => format!("there is no Secret named {name} of type {required}; create it"),
                None => format!("there is no Secret named {name}; create it"),
            }),
            Err(error) if is_lasting(&error) && cached.contents.is_none() => {
                Err(format!("the Secret {name} cannot be read: {error}"))
            }
            // The contents from the last successful read stay in use.
            Err(_) => return Vec::new(),
        };
        cached.revision = found_revision;
        if matches!((&cached.contents, &contents), (Some(Err(old)), Err(new)) if old == new) {
            return Vec::new();
        }
        cached.contents = Some(contents);
        cached.users.iter().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn namespaces_take_turns_and_a_secret_without_a_user_is_not_read() {
        let secrets = Secrets::new(None, |_| Ok(()));
        let name = |user: &str, names: &[&str]| {
            secrets.set_uses(&Key::parse(user), names.iter().map(|name| Key::parse(name)).collect());
        };
        let take = || Vec::from_iter(secrets.take_outdated(2).iter().map(Key::to_string));
        name("a/many", &["a/1", "a/2", "a/3", "a/4", "a/5"]);
        name("b/few", &["b/1"]);
        assert_eq!(take(), ["a/1", "a/2", "b/1"]);
        name("a/many", &["a/1", "a/5"]);
        assert_eq!([take(), take()].concat(), ["a/5"]);
    }
}
