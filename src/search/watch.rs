//! A watch is a position in the index's log. It has no queue of its own, so a slow reader costs no memory: it falls
//! off the end of the log, and is told to list again.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fleetcast_actors::Object;
use futures::Stream;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::access::{ANSWER_LIFETIME, Credentials, Right};
use super::endpoint::Endpoint;
use super::index::Change;
use super::kind::Entry;
use super::refusal::Refusal;
use super::render::Shown;
use super::token::Version;
use super::view::{CHUNK_BYTES, CHUNK_OBJECTS, View};

/// Also frees the connection of a client that vanished without a word.
const MAX_DURATION: Duration = Duration::from_secs(3600);

/// What a watch needs in order to ask again whether it may go on.
pub struct Permit {
    pub endpoint: Arc<Endpoint>,
    pub credentials: Credentials,
    pub right: Right,
}

pub fn watch(view: View, permit: Permit) -> impl Stream<Item = Vec<u8>> {
    let (stop, now) = (permit.endpoint.stop.clone(), Instant::now());
    let position = view.kind.read().index.version();
    let mut watch = Watch {
        wake: view.kind.changes(),
        position,
        told: None,
        initial: VecDeque::new(),
        marks_initial_end: view.options.send_initial_events == Some(true) && view.options.bookmarks,
        changes: VecDeque::new(),
        headings: true,
        next_review: now + ANSWER_LIFETIME,
        deadline: now + view.options.timeout.unwrap_or(MAX_DURATION).min(MAX_DURATION),
        ended: false,
        view,
        permit,
    };
    // Even a bad start is reported in the stream: kube-rs lists again only for a 410 that comes this way.
    let start = watch.start();
    let chunks = futures::stream::unfold((watch, start), async |(mut watch, start)| {
        let mut out = Vec::new();
        let mut result = start;
        while result.is_ok() && out.is_empty() && !watch.ended {
            result = watch.step(&mut out).await;
        }
        if let Err(refusal) = result {
            notice(&mut out, "ERROR", &refusal.status());
            watch.ended = true;
        }
        (!out.is_empty()).then_some((out, (watch, Ok(()))))
    });
    futures::StreamExt::take_until(chunks, stop.cancelled_owned())
}

struct Watch {
    view: View,
    permit: Permit,
    wake: watch::Receiver<()>,
    /// The objects that were there at the start, and are not sent yet.
    initial: VecDeque<Arc<Entry>>,
    marks_initial_end: bool,
    /// Taken from the log, and not sent yet.
    changes: VecDeque<Change<Object>>,
    /// Everything up to here is sent, or is in `initial` or `changes`.
    position: Version,
    /// The last version that the client has seen.
    told: Option<Version>,
    /// A table's headings are still to be sent.
    headings: bool,
    next_review: Instant,
    deadline: Instant,
    ended: bool,
}

impl Watch {
    fn start(&mut self) -> Result<(), Refusal> {
        let options = &self.view.options;
        if options.send_initial_events.unwrap_or(options.version.is_none()) {
            let (mut entries, version) = self.view.snapshot(usize::MAX)?;
            // Oldest first, so that a client that is cut off among them can resume from the last one it saw.
            entries.sort_unstable_by_key(|entry| entry.sequence);
            (self.initial, self.position) = (entries.into(), version);
        } else if let Some(version) = options.version {
            (self.position, self.told) = (version, Some(version));
        }
        Ok(())
    }

    /// Does a bounded amount of work, or waits until there is some.
    async fn step(&mut self, out: &mut Vec<u8>) -> Result<(), Refusal> {
        tokio::task::yield_now().await;
        let reviewed = self.review().await?;
        if self.send_pending(out) {
            return Ok(());
        }
        self.ended = Instant::now() >= self.deadline;
        if self.marks_initial_end || ((reviewed || self.ended) && self.told != Some(self.position)) {
            self.bookmark(out);
        }
        if !self.ended && out.is_empty() && !self.read_log()? {
            drop(timeout_at(self.next_review.min(self.deadline), self.wake.changed()).await);
        }
        Ok(())
    }

    /// Asks the hub again if that is due, and says whether it was.
    async fn review(&mut self) -> Result<bool, Refusal> {
        if Instant::now() < self.next_review {
            return Ok(false);
        }
        let access = &self.permit.endpoint.access;
        access.authorize(&access.authenticate(&self.permit.credentials).await?, &self.permit.right).await?;
        self.next_review = Instant::now() + ANSWER_LIFETIME;
        Ok(true)
    }

    /// Says whether there was anything to read.
    fn read_log(&mut self) -> Result<bool, Refusal> {
        self.wake.mark_unchanged();
        let state = self.view.kind.read();
        let (changes, reached) = state.index.changes(self.position, &self.view.scope, CHUNK_OBJECTS)?;
        let advanced = reached != self.position;
        (self.changes, self.position) = (changes.into(), reached);
        if state.closed && !advanced {
            return Err(Refusal::new(http::StatusCode::GONE, "this kind is no longer registered for search"));
        }
        Ok(advanced)
    }

    /// Says whether anything was pending.
    fn send_pending(&mut self, out: &mut Vec<u8>) -> bool {
        let pending = !self.initial.is_empty() || !self.changes.is_empty();
        for _ in 0..CHUNK_OBJECTS {
            let Some(change) = self.initial.pop_front().map(added).or_else(|| self.changes.pop_front()) else { break };
            self.send(out, change);
            if out.len() >= CHUNK_BYTES {
                break;
            }
        }
        pending
    }

    fn send(&mut self, out: &mut Vec<u8>, Change { sequence, before, after }: Change<Object>) {
        if let (Some(old), None) = (&before, &after)
            && !self.view.is_registered(old)
        {
            if self.view.selects_identity(old) {
                self.event(out, "DELETED", &Shown::identity(old, &self.view.kind.name), sequence);
            }
            return;
        }
        let selected = |entry: Option<Arc<Entry>>| entry.filter(|entry| self.view.selects(entry));
        let (event, entry) = match (selected(before), selected(after)) {
            (None, Some(new)) => ("ADDED", new),
            (Some(_), Some(new)) => ("MODIFIED", new),
            (Some(old), None) => ("DELETED", old),
            (None, None) => return,
        };
        self.event(out, event, &Shown::whole(&entry), sequence);
    }

    fn event(&mut self, out: &mut Vec<u8>, event: &str, shown: &Shown<'_>, sequence: u64) {
        let (start, version) = (out.len(), Version { sequence, ..self.position });
        out.extend_from_slice(format!("{{\"type\":\"{event}\",\"object\":").as_bytes());
        if let Err(error) = self.view.renderer.single(out, shown, version, self.headings) {
            tracing::warn!(%error, object = ?shown.entry.key(), "search cannot encode an object");
            return out.truncate(start);
        }
        // Clients split events at line ends, and a member may have laid its JSON out over several lines.
        if out[start..].contains(&b'\n') {
            out[start..].iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = b' ');
        }
        out.extend_from_slice(b"}\n");
        (self.told, self.headings) = (Some(version), false);
    }

    fn bookmark(&mut self, out: &mut Vec<u8>) {
        if !self.view.options.bookmarks {
            return;
        }
        let mut metadata = json!({"resourceVersion": self.position.to_string()});
        if std::mem::take(&mut self.marks_initial_end) {
            metadata["annotations"] = json!({"k8s.io/initial-events-end": "true"});
        }
        notice(out, "BOOKMARK", &self.view.renderer.bookmark(&metadata));
        self.told = Some(self.position);
    }
}

fn added(entry: Arc<Entry>) -> Change<Object> {
    Change { sequence: entry.sequence, before: None, after: Some(entry) }
}

fn notice(out: &mut Vec<u8>, event: &str, object: &Value) {
    out.extend_from_slice(format!("{{\"type\":\"{event}\",\"object\":{object}}}\n").as_bytes());
}
