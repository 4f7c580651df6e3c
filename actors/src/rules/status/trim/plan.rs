//! Chooses what to cut. Each size is measured once, and the rest is arithmetic.

use std::{cmp::Reverse, collections::HashMap};

use serde::Serialize;
use serde_json::{Map, Value};

use super::TrimmableEntry;
use crate::{
    api::{Diff, Trimmed},
    object::size::size_of,
};

/// The stages of trimming, from the least important information to the most important.
pub(super) const STAGES: [Trimmed; 5] =
    [Trimmed::DiffValues, Trimmed::Diffs, Trimmed::StatusDetail, Trimmed::Status, Trimmed::Message];

/// The bytes of `,"trimmed":[]`, which an entry gains with its first mark. One comma is subtracted, because the size of
/// each mark includes a comma.
const MARK_LIST_BYTES: usize = 12;

/// One step that makes a field smaller.
#[derive(Clone, Copy)]
struct Cut {
    mark: Trimmed,
    /// The bytes that this step saves, after the earlier steps.
    saving: usize,
}

/// One field of one entry that can be trimmed.
struct TrimmableField {
    entry: usize,
    /// The possible cuts, mildest first.
    cuts: Vec<Cut>,
    /// How many of `cuts` are made.
    depth: usize,
    /// How many of `cuts` are made in the stored status.
    inherited: usize,
}

pub(super) struct TrimPlan {
    /// Ordered by the identities of their entries, so that the order of the input does not decide a tie.
    parts: Vec<TrimmableField>,
    keys: Vec<EntryKey>,
    /// For each entry, the number of marks that it came with, plus the number of planned cuts.
    marks: Vec<usize>,
    /// The size of the status with the planned cuts.
    size: usize,
}

/// An entry's identity, and the number of earlier entries with the same identity.
type EntryKey = (String, usize);

impl TrimPlan {
    pub(super) fn new(entries: &[TrimmableEntry<'_>], size: usize) -> Self {
        let keys = keys(entries);
        let mut parts: Vec<TrimmableField> =
            entries.iter().enumerate().flat_map(|(index, entry)| parts(index, entry)).collect();
        parts.sort_by_key(|part| &keys[part.entry]);
        Self { parts, keys, marks: entries.iter().map(|entry| entry.trimmed.len()).collect(), size }
    }

    /// Starts from the cuts of the stored status. Returns whether any of them still applies.
    pub(super) fn inherit(&mut self, stored: &[TrimmableEntry<'_>]) -> bool {
        let stored: HashMap<EntryKey, &TrimmableEntry<'_>> = keys(stored).into_iter().zip(stored).collect();
        for index in 0..self.parts.len() {
            let part = &mut self.parts[index];
            let Some(entry) = stored.get(&self.keys[part.entry]) else { continue };
            part.inherited = part.cuts.iter().rposition(|cut| entry.trimmed.contains(&cut.mark)).map_or(0, |at| at + 1);
            for _ in 0..part.inherited {
                self.cut(index);
            }
        }
        self.parts.iter().any(|part| part.inherited > 0)
    }

    /// Cuts until the size is within `room`, and then undoes each cut that a later cut made needless. Returns whether
    /// the status fits.
    pub(super) fn cut_to_fit(&mut self, room: usize, room_with_margin: usize) -> bool {
        for stage in STAGES {
            let mut next = self.candidates(stage, |part| Some(part.depth));
            next.sort_by_key(|&(saving, _)| Reverse(saving));
            for (_, index) in next {
                if self.size > room {
                    self.cut(index);
                }
            }
        }
        while self.undo_needless_cuts(room, room_with_margin) {}
        self.size <= room
    }

    /// Undoes the cuts for which there is room. Returns whether any was undone.
    fn undo_needless_cuts(&mut self, room: usize, room_with_margin: usize) -> bool {
        let mut changed = false;
        for stage in STAGES.into_iter().rev() {
            let mut last = self.candidates(stage, |part| part.depth.checked_sub(1));
            last.sort_unstable();
            for (saving, index) in last {
                let part = &mut self.parts[index];
                let limit = if part.depth > part.inherited { room } else { room_with_margin };
                let mark_list = if self.marks[part.entry] == 1 { MARK_LIST_BYTES } else { 0 };
                let size = self.size + saving - mark_list;
                if size <= limit {
                    part.depth -= 1;
                    self.marks[part.entry] -= 1;
                    self.size = size;
                    changed = true;
                }
            }
        }
        changed
    }

    /// The saving and index of each part whose cut at `position` belongs to `stage`.
    fn candidates(&self, stage: Trimmed, position: impl Fn(&TrimmableField) -> Option<usize>) -> Vec<(usize, usize)> {
        let found = self.parts.iter().enumerate().filter_map(|(index, part)| {
            let &Cut { mark, saving } = part.cuts.get(position(part)?)?;
            (mark == stage).then_some((saving, index))
        });
        found.collect()
    }

    fn cut(&mut self, index: usize) {
        let part = &mut self.parts[index];
        self.size += if self.marks[part.entry] == 0 { MARK_LIST_BYTES } else { 0 };
        self.size -= part.cuts[part.depth].saving;
        self.marks[part.entry] += 1;
        part.depth += 1;
    }

    pub(super) fn apply(&self, entries: &mut [TrimmableEntry<'_>]) {
        for part in self.parts.iter().filter(|part| part.depth > 0) {
            let entry = &mut entries[part.entry];
            let mark = part.cuts[part.depth - 1].mark;
            match (mark, &mut entry.diffs, &mut entry.status, &mut entry.message) {
                (Trimmed::DiffValues, Some(diffs), _, _) => **diffs = paths_only(diffs),
                (Trimmed::Diffs, Some(diffs), _, _) => diffs.clear(),
                (Trimmed::StatusDetail, _, Some(Some(status)), _) => *status = outline(status),
                (Trimmed::Status, _, Some(status), _) => **status = None,
                (Trimmed::Message, _, _, Some(message)) => **message = None,
                _ => continue,
            }
            entry.trimmed.retain(|earlier| *earlier != mark && Some(*earlier) != milder(mark));
            entry.trimmed.push(mark);
            entry.trimmed.sort_unstable();
        }
    }
}

fn keys(entries: &[TrimmableEntry<'_>]) -> Vec<EntryKey> {
    let mut seen = HashMap::new();
    let key = |entry: &TrimmableEntry<'_>| {
        let identity = entry.identity.join(" ");
        let count = seen.entry(identity.clone()).and_modify(|count| *count += 1).or_insert(0);
        (identity, *count)
    };
    entries.iter().map(key).collect()
}

fn parts(index: usize, entry: &TrimmableEntry<'_>) -> Vec<TrimmableField> {
    let mark_size = |mark: Trimmed| size_of(&mark) + 1;
    let part = |mark: Trimmed, whole: usize, reduced: Option<usize>| {
        let mut cuts = Vec::new();
        let mut size = whole;
        if let Some((milder, reduced)) = milder(mark).zip(reduced) {
            size += if entry.trimmed.contains(&milder) { mark_size(milder) } else { 0 };
            let reduced = reduced + mark_size(milder);
            if reduced < size {
                cuts.push(Cut { mark: milder, saving: size - reduced });
                size = reduced;
            }
        }
        cuts.push(Cut { mark, saving: size.saturating_sub(mark_size(mark)) });
        TrimmableField { entry: index, cuts, depth: 0, inherited: 0 }
    };

    let mut parts = Vec::new();
    if let Some(diffs) = entry.diffs.as_deref().filter(|diffs| !diffs.is_empty()) {
        parts.push(part(Trimmed::Diffs, field_size("diffs", diffs), Some(field_size("diffs", &paths_only(diffs)))));
    }
    if let Some(Some(status)) = entry.status.as_deref() {
        parts.push(part(Trimmed::Status, field_size("status", status), Some(field_size("status", &outline(status)))));
    }
    if let Some(Some(message)) = entry.message.as_deref() {
        parts.push(part(Trimmed::Message, field_size("message", message), None));
    }
    parts
}

/// The milder cut of the same field, if there is one.
fn milder(mark: Trimmed) -> Option<Trimmed> {
    match mark {
        Trimmed::Diffs => Some(Trimmed::DiffValues),
        Trimmed::Status => Some(Trimmed::StatusDetail),
        _ => None,
    }
}

fn field_size(name: &str, value: &impl Serialize) -> usize {
    r#","":"#.len() + name.len() + size_of(value)
}

fn paths_only(diffs: &[Diff]) -> Vec<Diff> {
    diffs.iter().map(|diff| Diff { path: diff.path.clone(), desired: None, live: None }).collect()
}

/// The scalars and conditions of a status.
fn outline(status: &Value) -> Value {
    let fields = status.as_object().into_iter().flatten();
    let kept = fields.filter(|(name, value)| *name == "conditions" || !(value.is_array() || value.is_object()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect::<Map<_, _>>().into()
}
