//! List, then watch. Unlike kube's watcher it decodes only metadata, resumes where it stopped, and skips an object
//! that it cannot read.

use std::time::Duration;

use kube::core::{ListMeta, watch::BookmarkMeta};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::{
    Call, Connection, RequestError,
    body::Reader,
    connection::{DEADLINE, METADATA_ONLY},
};
use crate::{
    object::{
        api_error::ApiError,
        metadata::{Metadata, as_text, revision},
    },
    runtime::{Backoff, jitter},
};

const PAGE_SIZE: &str = "500";
const WATCH_LENGTH: Duration = Duration::from_secs(480);
/// A watch that lasted this long was healthy, however it ended.
const HEALTHY_AFTER: Duration = Duration::from_secs(10);

pub(crate) enum Change<'a> {
    /// All objects follow as `Applied`. Those that have not come by `ListEnded` are gone.
    ListBegan,
    ListEnded {
        revision: u64,
    },
    /// The server has accepted a watch, so what was reported is current.
    Watching,
    Applied(Metadata, &'a str),
    Deleted(Metadata),
}

/// One event of a watch. Unlike kube's `WatchEvent` it borrows the object, whatever the order of the two fields.
#[derive(Deserialize)]
struct Line<'a> {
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
    /// Where a watch resumes. Without it, a list comes first.
    position: Option<String>,
    try_streaming_list: bool,
    backoff: Backoff,
}

impl ListWatch {
    pub fn new(path: String) -> Self {
        let backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(15));
        Self { path, metadata_only: false, position: None, try_streaming_list: true, backoff }
    }

    /// Has the server leave out the bodies.
    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// How long to wait before the next call to [`Self::follow`].
    pub fn pause(&mut self) -> Duration {
        self.backoff.next_delay()
    }

    /// Lists if it must, and then watches until the server ends the watch.
    pub async fn follow(&mut self, to: &Connection, report: &mut impl FnMut(Change)) -> Result<(), RequestError> {
        let mut resumed = self.position.is_some();
        loop {
            let outcome = self.list_and_watch(to, report).await;
            if !outcome.as_ref().is_err_and(|error| error.refusal().is_some_and(ApiError::is_bad_position)) {
                return outcome;
            }
            self.position = None;
            // A position that has expired is routine. A fresh one that is refused is a failure, and is backed off.
            if !std::mem::take(&mut resumed) {
                return outcome;
            }
        }
    }

    async fn list_and_watch(&mut self, to: &Connection, report: &mut impl FnMut(Change)) -> Result<(), RequestError> {
        if self.position.is_none() && self.try_streaming_list {
            match self.watch(to, report).await {
                outcome if self.position.is_some() => return outcome,
                Err(error) if matches!(error, RequestError::Unreachable(_)) => return Err(error),
                Err(error) if matches!(error.code(), Some(401 | 403 | 404 | 429)) => return Err(error),
                // Servers without streaming lists refuse them, fail inside the stream, or never end the first part.
                _ => self.try_streaming_list = false,
            }
        }
        if self.position.is_none() {
            Box::pin(self.list(to, report)).await?;
        }
        self.watch(to, report).await
    }

    async fn list(&mut self, to: &Connection, report: &mut impl FnMut(Change)) -> Result<(), RequestError> {
        report(Change::ListBegan);
        let mut continue_token = String::new();
        loop {
            let mut call = Call::get(&self.path).query("limit", PAGE_SIZE);
            if !continue_token.is_empty() {
                call = call.query("continue", &continue_token);
            }
            if self.metadata_only {
                call = call.metadata_list();
            }
            let page = self.read_page(to.start(&call).await?, report).await?;
            continue_token = page.continue_.unwrap_or_default();
            if continue_token.is_empty() {
                self.end_list(page.resource_version.unwrap_or_default(), report);
                return Ok(());
            }
        }
    }

    fn end_list(&mut self, position: String, report: &mut impl FnMut(Change)) {
        report(Change::ListEnded { revision: revision(&position) });
        self.position = Some(position);
    }

    async fn read_page(&self, mut body: Reader, report: &mut impl FnMut(Change)) -> Result<ListMeta, RequestError> {
        let (mut position, mut has_items) = (None, false);
        require(body.eat(b'{').await?)?;
        while !body.eat(b'}').await? {
            let field: String = serde_json::from_slice(body.value().await?)?;
            require(body.eat(b':').await?)?;
            has_items |= field == "items";
            if field == "items" && body.eat(b'[').await? {
                while !body.eat(b']').await? {
                    let item = as_text(body.value().await?);
                    if let Some(metadata) = self.decode(&item) {
                        report(Change::Applied(metadata, &item));
                    }
                    body.eat(b',').await?;
                }
            } else if field == "metadata" {
                position = Some(serde_json::from_slice(body.value().await?)?);
            } else {
                body.value().await?;
            }
            body.eat(b',').await?;
        }
        // Reading to the end lets the stream close cleanly.
        body.whole().await?;
        position.filter(|_| has_items).ok_or(RequestError::Undecodable)
    }

    /// Without a position, this is a streaming list that goes on as a watch.
    async fn watch(&mut self, to: &Connection, report: &mut impl FnMut(Change)) -> Result<(), RequestError> {
        let length = jitter(WATCH_LENGTH);
        let mut call = Call::get(&self.path)
            .query("watch", "true")
            .query("allowWatchBookmarks", "true")
            .query("timeoutSeconds", &length.as_secs().to_string());
        call = match &self.position {
            Some(position) => call.query("resourceVersion", position),
            None => call.query("sendInitialEvents", "true").query("resourceVersionMatch", "NotOlderThan"),
        };
        if self.metadata_only {
            call = call.accept(METADATA_ONLY);
        }
        let mut body = Box::pin(to.start(&call)).await?;
        report(if self.position.is_some() { Change::Watching } else { Change::ListBegan });

        let began = Instant::now();
        let outcome = loop {
            body.set_patience(if self.position.is_some() { length + DEADLINE } else { DEADLINE });
            match body.line().await.and_then(|line| line.map(|line| self.on_line(line, report)).transpose()) {
                Ok(Some(())) => {}
                ended => break ended.map(drop),
            }
        };
        if began.elapsed() > HEALTHY_AFTER {
            self.backoff.reset();
        }
        outcome
    }

    fn on_line(&mut self, line: &[u8], report: &mut impl FnMut(Change)) -> Result<(), RequestError> {
        if line.trim_ascii().is_empty() {
            return Ok(());
        }
        let text = as_text(line);
        let Line { type_, object } = serde_json::from_str(&text)?;
        match type_ {
            "ADDED" | "MODIFIED" | "DELETED" => {
                let Some(metadata) = self.decode(object.get()) else { return Ok(()) };
                if let Some(position) = &mut self.position {
                    metadata.resource_version().clone_into(position);
                }
                report(if type_ == "DELETED" {
                    Change::Deleted(metadata)
                } else {
                    Change::Applied(metadata, object.get())
                });
            }
            "BOOKMARK" => {
                let Bookmark { metadata } = serde_json::from_str(object.get())?;
                if self.position.is_some() {
                    self.position = Some(metadata.resource_version);
                } else if metadata.annotations.contains_key("k8s.io/initial-events-end") {
                    self.end_list(metadata.resource_version, report);
                    report(Change::Watching);
                }
            }
            "ERROR" => return Err(RequestError::Refused(Box::new(ApiError::decode(500, object.get().as_bytes())))),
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
