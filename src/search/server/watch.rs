//! A watch is a position in the index's change log. A watch has no queue of its own, so a slow client costs no memory.
//! If the log drops a change that the client has not read, the client is told to list again.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use fleetcast_actors::Object;
use futures::Stream;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::access::REVIEW_TTL;
use super::endpoint::Authorization;
use super::reader::Reader;
use super::render::VisibleObject;
use super::view::{CHUNK_BYTES, CHUNK_OBJECTS, View};
use crate::search::api_error::ApiError;
use crate::search::cache::change_log::Change;
use crate::search::cache::gaps::Gap;
use crate::search::cache::kind::CachedObject;
use crate::search::cache::version::ResourceVersion;

/// The longest watch. This also frees the connection of a client that disappeared without closing it.
const MAX_DURATION: Duration = Duration::from_secs(3600);

pub fn watch(view: View, authorization: Authorization) -> impl Stream<Item = Vec<u8>> {
    let stop = authorization.endpoint.stop.clone();
    let now = Instant::now();
    let position = view.kind.read().index.version();
    let mut watch = Watch {
        wake: view.kind.changes(),
        gaps: view.kind.gaps(&view.scope),
        position,
        last_sent: None,
        initial: VecDeque::new(),
        needs_initial_events_end: view.options.send_initial_events == Some(true) && view.options.bookmarks,
        changes: VecDeque::new(),
        needs_headings: true,
        next_authorization: now + REVIEW_TTL,
        deadline: now + view.options.timeout.unwrap_or(MAX_DURATION).min(MAX_DURATION),
        ended: false,
        view,
        authorization,
    };
    // An error at the start is also sent as an event, because kube-rs relists only for a 410 inside the stream.
    let start = watch.start();
    let chunks = futures::stream::unfold((watch, start), async |(mut watch, start)| {
        let mut out = Vec::new();
        let mut result = start;
        while result.is_ok() && out.is_empty() && !watch.ended {
            result = watch.step(&mut out).await;
        }
        if let Err(error) = result {
            write_event(&mut out, "ERROR", &json!(error.status()));
            watch.ended = true;
        }
        (!out.is_empty()).then_some((out, (watch, Ok(()))))
    });
    futures::StreamExt::take_until(chunks, stop.cancelled_owned())
}

struct Watch {
    view: View,
    authorization: Authorization,
    wake: watch::Receiver<()>,
    /// What the client was warned of at the start.
    gaps: Vec<Gap>,
    /// The objects that existed at the start and have not been sent yet.
    initial: VecDeque<Weak<CachedObject>>,
    /// The bookmark that ends the initial events has yet to be sent.
    needs_initial_events_end: bool,
    /// Taken from the log, and not sent yet.
    changes: VecDeque<Change<Object>>,
    /// Every change up to this version has been sent, or is in `initial` or `changes`.
    position: ResourceVersion,
    /// The last version that the client has seen.
    last_sent: Option<ResourceVersion>,
    /// A table's headings are still to be sent.
    needs_headings: bool,
    next_authorization: Instant,
    deadline: Instant,
    ended: bool,
}

impl Watch {
    fn start(&mut self) -> Result<(), ApiError> {
        let options = &self.view.options;
        if options.send_initial_events.unwrap_or(options.version.is_none()) {
            let (mut entries, version) = self.view.snapshot(usize::MAX)?;
            // Send the oldest first, so that a client that is disconnected during the initial events can resume from
            // the last version that it saw.
            entries.sort_unstable_by_key(|entry| entry.sequence);
            self.initial = entries.iter().map(Arc::downgrade).collect();
            self.position = version;
        } else if let Some(version) = options.version {
            self.position = version;
            self.last_sent = Some(version);
        }
        self.view.check_names(&self.view.scope, self.position)
    }

    /// Does a bounded amount of work, or waits until there is some.
    async fn step(&mut self, out: &mut Vec<u8>) -> Result<(), ApiError> {
        tokio::task::yield_now().await;
        let reauthorized = self.reauthorize().await?;
        let checks_gaps = self.view.reader == Reader::Wait || self.view.reader == Reader::Cache && reauthorized;
        let gaps = checks_gaps.then(|| self.view.kind.gaps(&self.view.scope));
        self.view.check_complete(gaps.as_deref().unwrap_or_default())?;
        if self.send_pending(out)? {
            return Ok(());
        }
        // Only a new response can carry a warning, and a cache resumes by itself.
        let has_new_warning = gaps.is_some_and(|gaps| gaps.iter().any(|gap| !self.gaps.contains(gap)));
        self.ended = Instant::now() >= self.deadline || has_new_warning;
        if self.needs_initial_events_end || ((reauthorized || self.ended) && self.last_sent != Some(self.position)) {
            self.bookmark(out);
        }
        if self.ended || !out.is_empty() {
            return Ok(());
        }
        let advanced = self.read_log()?;
        if !advanced {
            timeout_at(self.next_authorization.min(self.deadline), self.wake.changed()).await.ok();
        }
        Ok(())
    }

    /// Authenticates and authorizes the caller again, if that is due. Returns whether it was due.
    async fn reauthorize(&mut self) -> Result<bool, ApiError> {
        if Instant::now() < self.next_authorization {
            return Ok(false);
        }
        self.authorization.check().await?;
        self.next_authorization = Instant::now() + REVIEW_TTL;
        Ok(true)
    }

    /// Refills `changes` from the log. Returns whether the position advanced.
    fn read_log(&mut self) -> Result<bool, ApiError> {
        self.wake.mark_unchanged();
        let state = self.view.kind.read();
        let (changes, reached) = state.index.changes(self.position, &self.view.scope, CHUNK_OBJECTS)?;
        let advanced = reached != self.position;
        self.changes = changes.into();
        self.position = reached;
        if state.closed && !advanced {
            return Err(ApiError::new(http::StatusCode::GONE, "this kind is no longer registered for search"));
        }
        Ok(advanced)
    }

    /// Writes one chunk of the pending events. Returns whether any event was pending.
    fn send_pending(&mut self, out: &mut Vec<u8>) -> Result<bool, ApiError> {
        let pending = !self.initial.is_empty() || !self.changes.is_empty();
        for _ in 0..CHUNK_OBJECTS {
            if let Some(handle) = self.initial.pop_front() {
                // An object is freed only after the log has dropped the change that replaced it.
                let entry = handle.upgrade().ok_or_else(ApiError::expired)?;
                if self.view.selects(&entry) {
                    self.event(out, "ADDED", &VisibleObject::whole(&entry), entry.sequence);
                }
            } else if let Some(change) = self.changes.pop_front() {
                self.send(out, change)?;
            }
            if out.len() >= CHUNK_BYTES {
                break;
            }
        }
        Ok(pending)
    }

    fn send(&mut self, out: &mut Vec<u8>, Change { sequence, before, after }: Change<Object>) -> Result<(), ApiError> {
        if let (Some(old), None) = (&before, &after)
            && !self.view.is_registered(old)
        {
            if self.view.selects_identity(old) {
                if self.view.reader == Reader::Wait {
                    return Err(ApiError::new(
                        http::StatusCode::FORBIDDEN,
                        "the object is no longer registered for search",
                    ));
                }
                self.event(out, "DELETED", &VisibleObject::identity(old, &self.view.kind.name), sequence);
            }
            return Ok(());
        }
        let selected = |entry: Option<Arc<CachedObject>>| entry.filter(|entry| self.view.selects(entry));
        let (event, entry) = match (selected(before), selected(after)) {
            (None, Some(new)) => ("ADDED", new),
            (Some(_), Some(new)) => ("MODIFIED", new),
            (Some(old), None) => ("DELETED", old),
            (None, None) => return Ok(()),
        };
        if event != "MODIFIED" {
            self.view.check_name_of(&entry, sequence)?;
        }
        self.event(out, event, &VisibleObject::whole(&entry), sequence);
        Ok(())
    }

    fn event(&mut self, out: &mut Vec<u8>, event: &str, visible: &VisibleObject<'_>, sequence: u64) {
        let start = out.len();
        let version = ResourceVersion(sequence);
        out.extend_from_slice(format!("{{\"type\":\"{event}\",\"object\":").as_bytes());
        if let Err(error) = self.view.renderer.single(out, visible, version, self.needs_headings) {
            tracing::warn!(%error, object = ?visible.entry.key(), "search cannot encode an object");
            out.truncate(start);
            return;
        }
        // Clients split events at line ends, and a member's JSON can contain line ends.
        if out[start..].contains(&b'\n') {
            out[start..].iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = b' ');
        }
        out.extend_from_slice(b"}\n");
        self.last_sent = Some(version);
        self.needs_headings = false;
    }

    fn bookmark(&mut self, out: &mut Vec<u8>) {
        if !self.view.options.bookmarks {
            return;
        }
        let mut metadata = json!({"resourceVersion": self.position.to_string()});
        if std::mem::take(&mut self.needs_initial_events_end) {
            metadata["annotations"] = json!({"k8s.io/initial-events-end": "true"});
        }
        write_event(out, "BOOKMARK", &self.view.renderer.bookmark(&metadata));
        self.last_sent = Some(self.position);
    }
}

fn write_event(out: &mut Vec<u8>, event: &str, object: &Value) {
    out.extend_from_slice(format!("{{\"type\":\"{event}\",\"object\":{object}}}\n").as_bytes());
}
