//! What one request sees of a kind, and its answers to a get and a list.

use std::cell::LazyCell;
use std::sync::Arc;
use std::vec;

use futures::Stream;
use http::StatusCode;
use serde_json::json;

use super::fields::FieldFilter;
use super::index::Scope;
use super::kind::{Entry, Kind};
use super::options::Options;
use super::refusal::Refusal;
use super::render::{Renderer, Shown};
use super::token::{Continue, Version};

/// A body is sent in pieces of about this size, each made only when the client has room for it.
pub const CHUNK_BYTES: usize = 16 << 10;
/// The most objects that are looked at before other tasks get a turn.
pub const CHUNK_OBJECTS: usize = 128;

pub struct View {
    pub kind: Arc<Kind>,
    pub scope: Scope,
    pub options: Options,
    pub fields: FieldFilter,
    pub renderer: Renderer,
}

impl View {
    pub fn selects(&self, entry: &Entry) -> bool {
        let (_, namespace, name) = entry.key();
        self.selects_labels(entry) && self.fields.matches(namespace, name, entry.object.json().unwrap_or_default())
    }

    /// Leaves out the terms about its body, from which a caller could learn what that holds.
    pub fn selects_identity(&self, entry: &Entry) -> bool {
        let (_, namespace, name) = entry.key();
        self.selects_labels(entry) && self.fields.matches_identity(namespace, name)
    }

    fn selects_labels(&self, entry: &Entry) -> bool {
        let labels = LazyCell::new(|| entry.object.labels());
        self.options.labels.matches(|key| (*labels).get(key).copied())
    }

    pub fn is_registered(&self, entry: &Entry) -> bool {
        let (cluster, namespace, _) = entry.key();
        self.kind.read().index.covers(cluster, namespace)
    }

    /// Handles to the first `max` objects in scope, and the version at which they were so.
    pub fn snapshot(&self, max: usize) -> Result<(Vec<Arc<Entry>>, Version), Refusal> {
        let index = &self.kind.read().index;
        let (version, after) = match (&self.options.resume, self.options.version) {
            (Some(Continue { version, after }), _) => (*version, Some((&*after.0, &*after.1, &*after.2))),
            (None, Some(version)) if self.options.exact => (version, None),
            (None, oldest) => {
                oldest.map_or(Ok(()), |version| index.recognize(version))?;
                (index.version(), None)
            }
        };
        Ok((index.read(version, &self.scope, after, max)?, version))
    }

    pub fn get(&self, resource: &str) -> Result<Vec<u8>, Refusal> {
        let (holders, version) = self.snapshot(usize::MAX)?;
        let name = self.scope.name.as_deref().unwrap_or_default();
        match holders.as_slice() {
            [] => Err(Refusal::not_found(format!("{resource} {name:?} not found"))),
            [entry] => {
                let mut out = Vec::new();
                let rendered = self.renderer.single(
                    &mut out,
                    &Shown::whole(entry),
                    Version { sequence: entry.sequence, ..version },
                    true,
                );
                rendered.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
                Ok(out)
            }
            several => {
                let clusters = Vec::from_iter(several.iter().map(|entry| &*entry.cluster)).join(", ");
                let message = format!(
                    "{resource} {name:?} is on several members ({clusters}): list them all with \
                     --field-selector metadata.name={name}, or add /clusters/<member> to the server's address"
                );
                Err(Refusal::new(StatusCode::CONFLICT, message))
            }
        }
    }

    pub fn list(self) -> Result<impl Stream<Item = serde_json::Result<Vec<u8>>>, Refusal> {
        let room = self.options.limit.unwrap_or(usize::MAX);
        // One more than fits shows whether there is another page.
        let unfiltered = self.options.labels.is_empty() && self.fields.is_empty();
        let (entries, version) = self.snapshot(if unfiltered { room.saturating_add(1) } else { usize::MAX })?;
        let page = Page { view: self, entries: entries.into_iter(), version, room, last: None, stage: Stage::New };
        Ok(futures::stream::try_unfold(page, async |mut page| {
            let chunk = page.next_chunk().await?;
            Ok(chunk.map(|chunk| (chunk, page)))
        }))
    }
}

struct Page {
    view: View,
    entries: vec::IntoIter<Arc<Entry>>,
    version: Version,
    /// How many more items it may have.
    room: usize,
    last: Option<Arc<Entry>>,
    stage: Stage,
}

#[derive(PartialEq)]
enum Stage {
    New,
    Open,
    Ended,
}

impl Page {
    async fn next_chunk(&mut self) -> serde_json::Result<Option<Vec<u8>>> {
        let mut out = Vec::new();
        while out.is_empty() && self.stage != Stage::Ended {
            tokio::task::yield_now().await;
            self.fill(&mut out)?;
        }
        Ok(Some(out).filter(|out| !out.is_empty()))
    }

    fn fill(&mut self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        if self.stage == Stage::New {
            self.view.renderer.begin_list(out, true)?;
            self.stage = Stage::Open;
        }
        for _ in 0..CHUNK_OBJECTS {
            let entry = match self.entries.next() {
                Some(entry) if !self.view.selects(&entry) => continue,
                Some(entry) if self.room > 0 => entry,
                left_over => {
                    self.end(out, left_over.is_some());
                    break;
                }
            };
            if self.last.is_some() {
                out.push(b',');
            }
            self.view.renderer.item(
                out,
                &Shown::whole(&entry),
                Version { sequence: entry.sequence, ..self.version },
            )?;
            (self.last, self.room) = (Some(entry), self.room - 1);
            if out.len() >= CHUNK_BYTES {
                break;
            }
        }
        Ok(())
    }

    fn end(&mut self, out: &mut Vec<u8>, more: bool) {
        let mut metadata = json!({"resourceVersion": self.version.to_string()});
        if let Some((cluster, namespace, name)) = self.last.as_ref().filter(|_| more).map(|last| last.key()) {
            let after = (cluster.to_owned(), namespace.to_owned(), name.to_owned());
            metadata["continue"] = Continue { version: self.version, after }.to_string().into();
        }
        self.view.renderer.end_list(out, &metadata);
        self.stage = Stage::Ended;
    }
}
