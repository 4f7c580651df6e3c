//! Lists a resource and then watches it, as client-go's Reflector does. Unlike kube's watcher, this decodes only
//! metadata, resumes on a new connection, and skips an object that cannot be decoded.

use std::time::Duration;

use kube::core::{ListMeta, watch::BookmarkMeta};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::{Call, Connection, RequestError, body::BodyReader, connection::DEADLINE};
use crate::{
    object::{
        api_error::ApiError,
        metadata::{Metadata, as_text, revision},
    },
    runtime::{Backoff, jitter},
};

const PAGE_SIZE: &str = "500";
const WATCH_TIMEOUT: Duration = Duration::from_secs(480);
/// A watch that has lasted this long resets the back-off, however the watch ends.
const HEALTHY_AFTER: Duration = Duration::from_secs(10);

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
    metadata_only: bool,
    /// The resourceVersion at which the next watch resumes. `None` means that a list must come first.
    resource_version: Option<String>,
    try_streaming_list: bool,
    backoff: Backoff,
}

impl ListWatch {
    pub fn new(path: String) -> Self {
        let backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(15));
        Self { path, metadata_only: false, resource_version: None, try_streaming_list: true, backoff }
    }

    /// Asks the server for only the metadata of each object.
    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// How long to wait before the next call to [`Self::run`].
    pub fn next_delay(&mut self) -> Duration {
        self.backoff.next_delay()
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
            if !outcome.as_ref().is_err_and(|error| error.api_error().is_some_and(ApiError::needs_relist)) {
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
        self.watch(connection, report).await
    }

    async fn list(
        &mut self,
        connection: &Connection,
        report: &mut impl FnMut(ListWatchEvent),
    ) -> Result<(), RequestError> {
        report(ListWatchEvent::ListBegan);
        let mut continue_token = String::new();
        loop {
            let mut call = Call::get(&self.path).query("limit", PAGE_SIZE);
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
        self.resource_version = Some(resource_version);
    }

    async fn read_page(
        &self,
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
        let timeout = jitter(WATCH_TIMEOUT);
        let mut call = Call::get(&self.path)
            .query("watch", "true")
            .query("allowWatchBookmarks", "true")
            .query("timeoutSeconds", &timeout.as_secs().to_string());
        call = match &self.resource_version {
            Some(resource_version) => call.query("resourceVersion", resource_version),
            None => call.query("sendInitialEvents", "true").query("resourceVersionMatch", "NotOlderThan"),
        };
        if self.metadata_only {
            call = call.metadata_only();
        }
        let mut body = Box::pin(connection.start(&call)).await?;
        report(if self.resource_version.is_some() { ListWatchEvent::Watching } else { ListWatchEvent::ListBegan });

        let began = Instant::now();
        let outcome = loop {
            body.set_idle_timeout(if self.resource_version.is_some() { timeout + DEADLINE } else { DEADLINE });
            let handled = match body.next_line().await {
                Ok(Some(line)) => self.on_line(line, report),
                Ok(None) => break Ok(()),
                Err(error) => Err(error),
            };
            if handled.is_err() {
                break handled;
            }
        };
        if began.elapsed() > HEALTHY_AFTER {
            self.backoff.reset();
        }
        outcome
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

fn require(found: bool) -> Result<(), RequestError> {
    if found { Ok(()) } else { Err(RequestError::Undecodable) }
}
