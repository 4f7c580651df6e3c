//! Lists a resource and then watches it, as client-go's Reflector does. Unlike kube's watcher, this decodes only
//! metadata, resumes on a new connection, and skips an object that cannot be decoded.
//!
//! After etcd is restored from a snapshot, a server accepts a watch from a revision of the lost history, and misses
//! changes without an error. So a watch is resumed only while nothing suggests a restore:
//!
//! - If the server cannot be reached, the next attempt lists. A restore takes the API servers down.
//! - After a cut, the next watch starts just before the last event, and lists unless that event comes again.
//! - If there is no such event, the list's newest object is read again, and the next attempt lists if it has changed.
//! - That read also asks whether the server has reached the watch's revision. So does a watch that gets no bookmark.

use std::time::Duration;

use kube::core::{ListMeta, Selector, watch::BookmarkMeta};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::{Call, Connection, RequestError, Resource, body::BodyReader, connection::DEADLINE};
use crate::{
    object::{
        api_error::ApiError,
        identity::fingerprint,
        metadata::{Metadata, as_text, revision},
    },
    runtime::{Backoff, jitter},
};

const PAGE_SIZE: &str = "500";
/// Says what the request is for, to whoever reads the audit log.
const ANY_NAME: &str = "fleetcast-revision-check";
const WATCH_TIMEOUT: Duration = Duration::from_secs(480);
/// A watch that has lasted this long resets the back-off, and its end is routine. Proxies cut streams that are idle.
const HEALTHY_AFTER: Duration = Duration::from_millis(900);
/// Servers send a bookmark about once a minute.
const LONGEST_SILENCE: Duration = Duration::from_secs(150);
/// How long the server may take to send the last event again.
const REPLAY_DEADLINE: Duration = Duration::from_secs(5);
const LONGEST_DELAY: Duration = Duration::from_secs(30);

pub(crate) enum ListWatchEvent<'a> {
    /// Every object follows as `Applied`. An object that has not come by `ListEnded` no longer exists.
    ListBegan,
    ListEnded {
        revision: u64,
    },
    /// The server has accepted a watch, so the objects reported so far are current.
    Watching,
    /// An object was listed, added or modified. The text is its JSON.
    Applied(Metadata, &'a str),
    Deleted(Metadata),
}

/// One event of a watch. Unlike kube's `WatchEvent` it borrows the object, whatever the order of the two fields.
#[derive(Deserialize)]
struct RawEvent<'a> {
    #[serde(rename = "type")]
    type_: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// kube's `Bookmark` would also require an `apiVersion` and a `kind`.
#[derive(Deserialize)]
struct Bookmark {
    metadata: BookmarkMeta,
}

pub(crate) struct ListWatch {
    path: String,
    resource: Resource,
    namespace: String,
    metadata_only: bool,
    /// A label selector for the server to apply. The empty selector selects all.
    labels: String,
    /// The resourceVersion at which the next watch resumes. `None` means that a list must come first.
    resource_version: Option<String>,
    /// The revision of the last event, and the fingerprint of its object's UID.
    last_event: Option<(u64, u64)>,
    /// The resourceVersion of the last list, if no event has come since.
    unchanged_since: Option<String>,
    /// The object that had changed last at that list. A restore that undoes any create or update undoes this one.
    newest_listed: Option<Metadata>,
    /// The last watch ended before its time, so the next one must see `last_event` again.
    must_replay: bool,
    /// The resourceVersion that the last watch had reached, if that watch ended before its time.
    cut_at: Option<String>,
    try_streaming_list: bool,
    backoff: Backoff,
    /// What the server asked for when it refused the last attempt.
    retry_after: Duration,
}

impl ListWatch {
    /// The empty namespace means all namespaces.
    pub fn new(resource: &Resource, namespace: &str) -> Self {
        let backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(15));
        Self {
            path: resource.collection_path(namespace),
            resource: resource.clone(),
            namespace: namespace.to_owned(),
            metadata_only: false,
            labels: String::new(),
            resource_version: None,
            last_event: None,
            unchanged_since: None,
            newest_listed: None,
            must_replay: false,
            cut_at: None,
            try_streaming_list: true,
            backoff,
            retry_after: Duration::ZERO,
        }
    }

    /// Asks the server for only the metadata of each object.
    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// Asks the server for only the objects whose labels match.
    pub fn labels(self, selector: &Selector) -> Self {
        Self { labels: selector.to_string(), ..self }
    }

    fn collection(&self) -> Call {
        let call = Call::get(&self.path);
        if self.labels.is_empty() { call } else { call.query("labelSelector", &self.labels) }
    }

    /// How long to wait before the next call to [`Self::run`].
    pub fn next_delay(&mut self) -> Duration {
        self.backoff.next_delay().max(std::mem::take(&mut self.retry_after).min(LONGEST_DELAY))
    }

    /// Lists if there is no resourceVersion to resume at, and then watches until the server ends the watch.
    pub async fn run(
        &mut self,
        connection: &Connection,
        report: &mut impl FnMut(ListWatchEvent),
    ) -> Result<(), RequestError> {
        let mut is_resuming = self.resource_version.is_some();
        loop {
            let outcome = self.list_and_watch(connection, report).await;
            let refusal = outcome.as_ref().err().and_then(RequestError::api_error);
            self.retry_after = refusal.map(|refusal| refusal.retry_after).unwrap_or_default();
            if !refusal.is_some_and(ApiError::needs_relist) {
                return outcome;
            }
            self.resource_version = None;
            // It is routine for an old resourceVersion to expire, so list again at once. If the server refuses the
            // resourceVersion of a list that has just ended, report the failure, so that the caller backs off.
            if !is_resuming {
                return outcome;
            }
            is_resuming = false;
        }
    }

    async fn list_and_watch(
        &mut self,
        connection: &Connection,
        report: &mut impl FnMut(ListWatchEvent),
    ) -> Result<(), RequestError> {
        if self.resource_version.is_none() && self.try_streaming_list {
            match self.watch(connection, report).await {
                outcome if self.resource_version.is_some() => return outcome,
                Err(error) if matches!(error, RequestError::Unreachable(_)) => return Err(error),
                Err(error) if matches!(error.code(), Some(401 | 403 | 404 | 429)) => return Err(error),
                // A server without streaming lists refuses the request, sends an error event, or never ends the list.
                _ => self.try_streaming_list = false,
            }
        }
        if self.resource_version.is_none() {
            Box::pin(self.list(connection, report)).await?;
        }
        let is_replay = self.event_to_replay().is_some();
        match self.watch(connection, report).await {
            // The events of other objects have pushed the last one out of the server's cache. For a watch of all objects
            // only a restart does that, and a restore may have come with it.
            Err(error)
                if is_replay && self.is_filtered() && self.event_to_replay().is_some() && error.code() == Some(410) =>
            {
                self.last_event = None;
                self.watch(connection, report).await
            }
            outcome => outcome,
        }
    }

    /// Whether the resource has events that this watch does not get.
    fn is_filtered(&self) -> bool {
        self.path.contains("/namespaces/") || !self.labels.is_empty()
    }

    fn event_to_replay(&self) -> Option<(u64, u64)> {
        self.last_event.filter(|_| self.must_replay && self.resource_version.is_some())
    }

    /// Lists once, a page at a time.
    pub async fn list(
        &mut self,
        connection: &Connection,
        report: &mut impl FnMut(ListWatchEvent),
    ) -> Result<(), RequestError> {
        self.newest_listed = None;
        report(ListWatchEvent::ListBegan);
        let mut continue_token = String::new();
        loop {
            let mut call = self.collection().query("limit", PAGE_SIZE);
            if !continue_token.is_empty() {
                call = call.query("continue", &continue_token);
            }
            if self.metadata_only {
                call = call.metadata_list();
            }
            let page = self.read_page(connection.start(&call).await?, report).await?;
            continue_token = page.continue_.unwrap_or_default();
            if continue_token.is_empty() {
                self.end_list(page.resource_version.unwrap_or_default(), report);
                return Ok(());
            }
        }
    }

    fn end_list(&mut self, resource_version: String, report: &mut impl FnMut(ListWatchEvent)) {
        report(ListWatchEvent::ListEnded { revision: revision(&resource_version) });
        self.unchanged_since = Some(resource_version.clone());
        self.resource_version = Some(resource_version);
        self.last_event = None;
        self.cut_at = None;
    }

    fn note_listed(&mut self, object: &Metadata) {
        if self.newest_listed.as_ref().is_none_or(|newest| newest.revision() < object.revision()) {
            self.newest_listed = Some(object.clone());
        }
    }

    /// Fails if the server has not reached the revision `reached`, or no longer has the newest object of the list.
    async fn check_history(&self, connection: &Connection, reached: &str) -> Result<(), RequestError> {
        let Some(newest) = &self.newest_listed else {
            // The object need not exist. A get checks its resourceVersion all the same.
            let namespace = if self.namespace.is_empty() { "default" } else { &self.namespace };
            let any_object = Call::get(self.resource.object_path(namespace, ANY_NAME));
            return check_reached(connection, any_object.metadata_only(), reached).await;
        };
        let read = Call::get(self.resource.object_path(newest.namespace(), newest.name()));
        let is_lost = match connection.find(read.metadata_only().query("resourceVersion", reached)).await {
            Ok(reply) => {
                reply.and_then(|body| Metadata::of_reply(&body)).map(|now| event_id(&now)) != Some(event_id(newest))
            }
            Err(error) => error.api_error().is_some_and(ApiError::needs_relist),
        };
        if is_lost { Err(RequestError::Api(Box::new(ApiError::history_lost()))) } else { Ok(()) }
    }

    async fn read_page(
        &mut self,
        mut body: BodyReader,
        report: &mut impl FnMut(ListWatchEvent),
    ) -> Result<ListMeta, RequestError> {
        let mut list_meta = None;
        let mut has_items = false;
        require(body.consume_if(b'{').await?)?;
        while !body.consume_if(b'}').await? {
            let field: String = serde_json::from_slice(body.next_value().await?)?;
            require(body.consume_if(b':').await?)?;
            has_items |= field == "items";
            if field == "items" && body.consume_if(b'[').await? {
                while !body.consume_if(b']').await? {
                    let item = as_text(body.next_value().await?);
                    if let Some(metadata) = self.decode(&item) {
                        self.note_listed(&metadata);
                        report(ListWatchEvent::Applied(metadata, &item));
                    }
                    body.consume_if(b',').await?;
                }
            } else if field == "metadata" {
                list_meta = Some(serde_json::from_slice(body.next_value().await?)?);
            } else {
                body.next_value().await?;
            }
            body.consume_if(b',').await?;
        }
        // Reading to the end lets the stream close cleanly.
        body.read_to_end().await?;
        list_meta.filter(|_| has_items).ok_or(RequestError::Undecodable)
    }

    /// If there is no resourceVersion to resume at, this makes a streaming list, which continues as a watch.
    async fn watch(
        &mut self,
        connection: &Connection,
        report: &mut impl FnMut(ListWatchEvent),
    ) -> Result<(), RequestError> {
        if let Some(reached) = &self.cut_at
            && self.resource_version.is_some()
            && self.event_to_replay().is_none()
        {
            Box::pin(self.check_history(connection, reached)).await?;
        }
        self.newest_listed.take_if(|_| self.resource_version.is_none());
        let timeout = jitter(WATCH_TIMEOUT);
        let mut call = self
            .collection()
            .query("watch", "true")
            .query("allowWatchBookmarks", "true")
            .query("timeoutSeconds", &timeout.as_secs().to_string());
        call = match (self.event_to_replay(), &self.resource_version) {
            (Some((revision, _)), _) => call.query("resourceVersion", &(revision - 1).to_string()),
            (None, Some(resource_version)) => call.query("resourceVersion", resource_version),
            (None, None) => call.query("sendInitialEvents", "true").query("resourceVersionMatch", "NotOlderThan"),
        };
        if self.metadata_only {
            call = call.metadata_only();
        }
        let mut body = Box::pin(connection.start(&call)).await.inspect_err(|error| {
            let is_down =
                matches!(error, RequestError::TimedOut | RequestError::Unreachable(_)) || error.code() >= Some(500);
            self.resource_version.take_if(|_| is_down && !connection.is_closed());
        })?;
        if let Some(event) = self.event_to_replay() {
            Box::pin(expect_again(&mut body, event)).await?;
        }
        self.must_replay = false;
        report(if self.resource_version.is_some() { ListWatchEvent::Watching } else { ListWatchEvent::ListBegan });

        let began = Instant::now();
        let outcome = loop {
            body.set_idle_timeout(if self.resource_version.is_some() { LONGEST_SILENCE } else { DEADLINE });
            let handled = match body.next_line().await {
                Ok(Some(line)) => self.on_line(line, report),
                Ok(None) => break Ok(()),
                Err(error) => Err(error),
            };
            if handled.is_err() {
                break handled;
            }
        };
        drop(body);
        self.must_replay = began.elapsed() + Duration::from_secs(1) < timeout;
        self.cut_at = self.resource_version.clone().filter(|_| self.must_replay);
        if self.must_replay && !self.is_filtered() && self.resource_version.is_some() {
            // With no event to replay, go back to the list. A bookmark may be from a history that is lost.
            self.resource_version = self.unchanged_since.clone().or(self.resource_version.take());
        }
        let Some(resource_version) = self.resource_version.as_ref().filter(|_| began.elapsed() > HEALTHY_AFTER) else {
            return outcome;
        };
        self.backoff.reset();
        match outcome {
            Err(RequestError::Unreachable(_)) if !connection.is_closed() => Ok(()),
            Err(RequestError::TimedOut) => {
                let check = Call::get(&self.path).query("limit", "1").query("resourceVersionMatch", "NotOlderThan");
                Box::pin(check_reached(connection, check.metadata_list(), resource_version)).await
            }
            outcome => outcome,
        }
    }

    fn on_line(&mut self, line: &[u8], report: &mut impl FnMut(ListWatchEvent)) -> Result<(), RequestError> {
        if line.trim_ascii().is_empty() {
            return Ok(());
        }
        let text = as_text(line);
        let RawEvent { type_, object } = serde_json::from_str(&text)?;
        match type_ {
            "ADDED" | "MODIFIED" | "DELETED" => {
                let Some(metadata) = self.decode(object.get()) else { return Ok(()) };
                if let Some(resource_version) = &mut self.resource_version {
                    metadata.resource_version().clone_into(resource_version);
                    self.unchanged_since = None;
                    self.newest_listed = None;
                    self.last_event = Some(event_id(&metadata)).filter(|(revision, _)| *revision > 1);
                } else {
                    self.note_listed(&metadata);
                }
                report(if type_ == "DELETED" {
                    ListWatchEvent::Deleted(metadata)
                } else {
                    ListWatchEvent::Applied(metadata, object.get())
                });
            }
            "BOOKMARK" => {
                let Bookmark { metadata } = serde_json::from_str(object.get())?;
                if self.resource_version.is_some() {
                    self.resource_version = Some(metadata.resource_version);
                } else if metadata.annotations.contains_key("k8s.io/initial-events-end") {
                    self.end_list(metadata.resource_version, report);
                    report(ListWatchEvent::Watching);
                }
            }
            "ERROR" => return Err(RequestError::Api(Box::new(ApiError::decode(500, object.get().as_bytes())))),
            _ => return Err(RequestError::Undecodable),
        }
        Ok(())
    }

    fn decode(&self, object: &str) -> Option<Metadata> {
        let metadata = Metadata::decode(object);
        if metadata.is_none() {
            tracing::warn!(path = self.path, "skipping an object whose metadata cannot be read");
        }
        metadata
    }
}

/// Fails if the server says that it has not reached `resource_version`. Any other failure is left to the next watch.
async fn check_reached(connection: &Connection, read: Call, resource_version: &str) -> Result<(), RequestError> {
    match connection.start(&read.query("resourceVersion", resource_version)).await {
        Err(error) if error.api_error().is_some_and(ApiError::needs_relist) => Err(error),
        _ => Ok(()),
    }
}

fn event_id(object: &Metadata) -> (u64, u64) {
    (object.revision(), fingerprint(object.uid()))
}

/// Reads the first event of a watch that starts just before `event`. Any other first event shows another history.
async fn expect_again(body: &mut BodyReader, event: (u64, u64)) -> Result<(), RequestError> {
    body.set_idle_timeout(REPLAY_DEADLINE);
    let line = match body.next_line().await {
        Ok(Some(line)) => as_text(line),
        Ok(None) | Err(RequestError::TimedOut) => return Err(RequestError::Api(Box::new(ApiError::history_lost()))),
        Err(error) => return Err(error),
    };
    let RawEvent { type_, object } = serde_json::from_str(&line)?;
    let refusal = match Metadata::decode(object.get()) {
        Some(object) if event_id(&object) == event => return Ok(()),
        _ if type_ == "ERROR" => ApiError::decode(500, object.get().as_bytes()),
        _ => ApiError::history_lost(),
    };
    Err(RequestError::Api(Box::new(refusal)))
}

fn require(found: bool) -> Result<(), RequestError> {
    if found { Ok(()) } else { Err(RequestError::Undecodable) }
}
