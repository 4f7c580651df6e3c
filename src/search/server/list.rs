//! The response to a list. It keeps no object in memory while its client reads, so the change log's limit is the only
//! memory that slow readers can add.

use std::io;
use std::sync::{Arc, Weak};
use std::vec;

use futures::Stream;
use serde_json::json;

use super::render::VisibleObject;
use super::view::{CHUNK_BYTES, CHUNK_OBJECTS, View};
use crate::search::api_error::ApiError;
use crate::search::cache::kind::CachedObject;
use crate::search::cache::version::{ContinueToken, ResourceVersion};

/// How many handles are taken from the index at a time.
const BATCH: usize = 1024;

pub fn list(view: View) -> Result<impl Stream<Item = Result<Vec<u8>, io::Error>>, ApiError> {
    let (entries, version) = view.snapshot(BATCH)?;
    if view.options.continue_token.is_none() {
        view.check_names(&view.scope, version)?;
    }
    let page = PageWriter {
        is_last_batch: entries.len() < BATCH,
        batch: weak_handles(&entries),
        examined: view.options.continue_token.as_ref().map(|token| token.after.clone()).unwrap_or_default(),
        remaining: view.options.limit.unwrap_or(usize::MAX),
        progress: Progress::NotStarted,
        version,
        view,
    };
    Ok(futures::stream::try_unfold(page, async |mut page| {
        let mut out = Vec::new();
        while out.is_empty() && page.progress != Progress::Ended {
            tokio::task::yield_now().await;
            page.fill(&mut out)?;
        }
        Ok((!out.is_empty()).then_some((out, page)))
    }))
}

fn weak_handles(entries: &[Arc<CachedObject>]) -> vec::IntoIter<Weak<CachedObject>> {
    Vec::from_iter(entries.iter().map(Arc::downgrade)).into_iter()
}

struct PageWriter {
    view: View,
    version: ResourceVersion,
    batch: vec::IntoIter<Weak<CachedObject>>,
    is_last_batch: bool,
    /// The key of the last object that was written, or left out by a selector.
    examined: (String, String, String),
    /// How many more items fit on the page.
    remaining: usize,
    progress: Progress,
}

#[derive(PartialEq)]
enum Progress {
    NotStarted,
    NoItemYet,
    HasItems,
    Ended,
}

impl PageWriter {
    fn next_entry(&mut self) -> Result<Option<Arc<CachedObject>>, ApiError> {
        match self.batch.next().map(|handle| handle.upgrade()) {
            Some(Some(entry)) => return Ok(Some(entry)),
            None if self.is_last_batch => return Ok(None),
            _ => {}
        }
        let (index, (cluster, namespace, name)) = (&self.view.kind.read().index, &self.examined);
        let read = |version| index.read(version, &self.view.scope, Some((cluster, namespace, name)), BATCH);
        // If the list's version has expired, the rest is as it is now. A watch from that version gets 410.
        let entries = read(self.version)
            .or_else(|expired| if self.view.options.exact { Err(expired) } else { read(index.version()) })?;
        self.is_last_batch = entries.len() < BATCH;
        self.batch = weak_handles(entries.get(1..).unwrap_or_default());
        Ok(entries.into_iter().next())
    }

    fn fill(&mut self, out: &mut Vec<u8>) -> Result<(), io::Error> {
        if self.progress == Progress::NotStarted {
            self.view.renderer.begin_list(out, true)?;
            self.progress = Progress::NoItemYet;
        }
        for _ in 0..CHUNK_OBJECTS {
            let Some(entry) = self.next_entry().map_err(io::Error::other)? else {
                self.end(out, false);
                break;
            };
            if self.view.selects(&entry) && self.view.is_registered(&entry) {
                if self.remaining == 0 {
                    self.end(out, true);
                    break;
                }
                if std::mem::replace(&mut self.progress, Progress::HasItems) == Progress::HasItems {
                    out.push(b',');
                }
                self.view.renderer.item(out, &VisibleObject::whole(&entry), ResourceVersion(entry.sequence))?;
                self.remaining -= 1;
            }
            let (cluster, namespace, name) = entry.key();
            cluster.clone_into(&mut self.examined.0);
            namespace.clone_into(&mut self.examined.1);
            name.clone_into(&mut self.examined.2);
            if out.len() >= CHUNK_BYTES {
                break;
            }
        }
        Ok(())
    }

    fn end(&mut self, out: &mut Vec<u8>, has_next_page: bool) {
        let mut metadata = json!({"resourceVersion": self.version.to_string()});
        if has_next_page {
            let token = ContinueToken { version: self.version, after: std::mem::take(&mut self.examined) };
            metadata["continue"] = token.to_string().into();
        }
        self.view.renderer.end_list(out, &metadata);
        self.progress = Progress::Ended;
    }
}
