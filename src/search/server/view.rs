//! The objects of a kind that one request selects, and the responses to a get and a list.

use std::cell::LazyCell;
use std::sync::Arc;
use std::vec;

use futures::Stream;
use http::StatusCode;
use serde_json::json;

use super::fields::FieldFilter;
use super::options::Options;
use super::render::{Renderer, VisibleObject};
use crate::search::api_error::ApiError;
use crate::search::cache::kind::{CachedObject, KindCache};
use crate::search::cache::scope::Scope;
use crate::search::cache::version::{ContinueToken, ResourceVersion};

/// A body is sent in chunks of about this size. A chunk is rendered only when the client can receive it.
pub const CHUNK_BYTES: usize = 16 << 10;
/// The most objects that are examined before the task yields.
pub const CHUNK_OBJECTS: usize = 128;

pub struct View {
    pub kind: Arc<KindCache>,
    pub scope: Scope,
    pub options: Options,
    pub fields: FieldFilter,
    pub renderer: Renderer,
}

impl View {
    pub fn selects(&self, entry: &CachedObject) -> bool {
        let (_, namespace, name) = entry.key();
        self.selects_labels(entry) && self.fields.matches(namespace, name, entry.object.json().unwrap_or_default())
    }

    /// Like `selects`, but ignores field terms about the object's body. A caller could learn the body's values from
    /// those terms.
    pub fn selects_identity(&self, entry: &CachedObject) -> bool {
        let (_, namespace, name) = entry.key();
        self.selects_labels(entry) && self.fields.matches_identity(namespace, name)
    }

    fn selects_labels(&self, entry: &CachedObject) -> bool {
        let labels = LazyCell::new(|| entry.object.labels());
        self.options.labels.matches(|key| (*labels).get(key).copied())
    }

    pub fn is_registered(&self, entry: &CachedObject) -> bool {
        let (cluster, namespace, _) = entry.key();
        self.kind.read().index.covers(cluster, namespace)
    }

    /// Handles to the first `max` objects in scope, and the version that they were read at.
    pub fn snapshot(&self, max: usize) -> Result<(Vec<Arc<CachedObject>>, ResourceVersion), ApiError> {
        let index = &self.kind.read().index;
        let (version, after) = match (&self.options.continue_token, self.options.version) {
            (Some(ContinueToken { version, after }), _) => (*version, Some((&*after.0, &*after.1, &*after.2))),
            (None, Some(version)) if self.options.exact => (version, None),
            (None, not_older_than) => {
                if let Some(version) = not_older_than {
                    index.check_version(version)?;
                }
                (index.version(), None)
            }
        };
        Ok((index.read(version, &self.scope, after, max)?, version))
    }

    pub fn get(&self, resource: &str) -> Result<Vec<u8>, ApiError> {
        let (matches, version) = self.snapshot(usize::MAX)?;
        let name = self.scope.name.as_deref().unwrap_or_default();
        match matches.as_slice() {
            [] => Err(ApiError::not_found(format!("{resource} {name:?} not found"))),
            [entry] => {
                let mut out = Vec::new();
                let version = ResourceVersion { sequence: entry.sequence, ..version };
                let rendered = self.renderer.single(&mut out, &VisibleObject::whole(entry), version, true);
                rendered.map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
                Ok(out)
            }
            several => {
                let clusters = Vec::from_iter(several.iter().map(|entry| &*entry.cluster)).join(", ");
                let message = format!(
                    "{resource} {name:?} is on several members ({clusters}): list them all with \
                     --field-selector metadata.name={name}, or add /clusters/<member> to the server's address"
                );
                Err(ApiError::new(StatusCode::CONFLICT, message))
            }
        }
    }

    pub fn list(self) -> Result<impl Stream<Item = serde_json::Result<Vec<u8>>>, ApiError> {
        let remaining = self.options.limit.unwrap_or(usize::MAX);
        // Read one object more than the limit, to learn whether there is another page.
        let unfiltered = self.options.labels.is_empty() && self.fields.is_empty();
        let (entries, version) = self.snapshot(if unfiltered { remaining.saturating_add(1) } else { usize::MAX })?;
        let page = PageWriter {
            view: self,
            entries: entries.into_iter(),
            version,
            remaining,
            last: None,
            progress: PageProgress::NotStarted,
        };
        Ok(futures::stream::try_unfold(page, async |mut page| {
            let chunk = page.next_chunk().await?;
            Ok(chunk.map(|chunk| (chunk, page)))
        }))
    }
}

struct PageWriter {
    view: View,
    entries: vec::IntoIter<Arc<CachedObject>>,
    version: ResourceVersion,
    /// How many more items fit on the page.
    remaining: usize,
    last: Option<Arc<CachedObject>>,
    progress: PageProgress,
}

#[derive(PartialEq)]
enum PageProgress {
    NotStarted,
    WritingItems,
    Ended,
}

impl PageWriter {
    async fn next_chunk(&mut self) -> serde_json::Result<Option<Vec<u8>>> {
        let mut out = Vec::new();
        while out.is_empty() && self.progress != PageProgress::Ended {
            tokio::task::yield_now().await;
            self.fill(&mut out)?;
        }
        Ok(Some(out).filter(|out| !out.is_empty()))
    }

    fn fill(&mut self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        if self.progress == PageProgress::NotStarted {
            self.view.renderer.begin_list(out, true)?;
            self.progress = PageProgress::WritingItems;
        }
        for _ in 0..CHUNK_OBJECTS {
            let entry = match self.entries.next() {
                Some(entry) if !self.view.selects(&entry) => continue,
                Some(entry) if self.remaining > 0 => entry,
                left_over => {
                    self.end(out, left_over.is_some());
                    break;
                }
            };
            if self.last.is_some() {
                out.push(b',');
            }
            let version = ResourceVersion { sequence: entry.sequence, ..self.version };
            self.view.renderer.item(out, &VisibleObject::whole(&entry), version)?;
            self.last = Some(entry);
            self.remaining -= 1;
            if out.len() >= CHUNK_BYTES {
                break;
            }
        }
        Ok(())
    }

    fn end(&mut self, out: &mut Vec<u8>, has_next_page: bool) {
        let mut metadata = json!({"resourceVersion": self.version.to_string()});
        if let Some((cluster, namespace, name)) = self.last.as_ref().filter(|_| has_next_page).map(|last| last.key()) {
            let after = (cluster.to_owned(), namespace.to_owned(), name.to_owned());
            metadata["continue"] = ContinueToken { version: self.version, after }.to_string().into();
        }
        self.view.renderer.end_list(out, &metadata);
        self.progress = PageProgress::Ended;
    }
}
