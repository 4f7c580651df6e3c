//! The fields in which two versions of an object differ. Unchanged fields are not shown, even as context, so members
//! whose objects differ only in those have the same diff.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use serde_json::{Map, Value};
use similar::TextDiff;

use crate::{
    api::{FieldChange, FieldOp, RUN_FINALIZER, annotations},
    object::{extent::depth, identity::Kind, metadata::LAST_APPLIED, pointer},
};

/// A deeper value is left out, since the status around it could not be decoded.
const MAX_DEPTH: usize = 64;
/// A field with a longer path is shown whole, since each change below it would hold a copy of that path.
const MAX_PARENT_PATH_BYTES: usize = 512;
/// After this time for one object, the rest of its texts is shown as replaced. Other members share the thread.
const TEXT_DIFF_TIME: Duration = Duration::from_millis(25);
const CONTEXT_LINES: usize = 2;

/// What names an object, and what a server changes with each write.
const HIDDEN_FIELDS: [&str; 10] = [
    "/apiVersion",
    "/kind",
    "/status",
    "/metadata/name",
    "/metadata/namespace",
    "/metadata/uid",
    "/metadata/resourceVersion",
    "/metadata/generation",
    "/metadata/creationTimestamp",
    "/metadata/managedFields",
];
const HIDDEN_ANNOTATIONS: [&str; 10] = [
    annotations::OWNER,
    annotations::SEAL,
    annotations::HASH,
    annotations::RETAINED_FROM,
    annotations::DECLARED_FIELDS,
    annotations::KEPT_FIELDS,
    annotations::RESUME,
    annotations::RESUME_TEMPLATE,
    LAST_APPLIED,
    "deprecated.daemonset.template.generation",
];

/// `before` is null for a new object. For a Secret, the result has no value of any field.
pub(crate) fn changed_fields(kind: &Kind, before: Value, after: Value) -> Vec<FieldChange> {
    let mut differ =
        Differ { is_secret: kind.is_secret(), deadline: Instant::now() + TEXT_DIFF_TIME, changes: Vec::new() };
    differ.compare("", Some(&shown_part(before)), Some(&shown_part(after)));
    differ.changes
}

fn shown_part(mut object: Value) -> Value {
    // With these maps on both sides, a first label is shown by its own path.
    for map in ["/metadata/labels", "/metadata/annotations"] {
        if !object.pointer(map).is_some_and(Value::is_object) {
            pointer::set(&mut object, map, Map::new().into());
        }
    }
    for field in HIDDEN_FIELDS {
        pointer::remove(&mut object, field);
    }
    for key in HIDDEN_ANNOTATIONS {
        pointer::unannotate(&mut object, key);
    }
    if let Some(finalizers) = object.pointer_mut("/metadata/finalizers").and_then(Value::as_array_mut) {
        finalizers.retain(|finalizer| finalizer != RUN_FINALIZER);
        if finalizers.is_empty() {
            pointer::remove(&mut object, "/metadata/finalizers");
        }
    }
    object
}

struct Differ {
    is_secret: bool,
    deadline: Instant,
    changes: Vec<FieldChange>,
}

impl Differ {
    fn compare(&mut self, path: &str, before: Option<&Value>, after: Option<&Value>) {
        let no_fields = Map::new();
        match (before, after) {
            _ if before == after => {}
            _ if path.len() > MAX_PARENT_PATH_BYTES => self.note(path, before, after),
            (Some(Value::Object(before)), Some(Value::Object(after))) => self.compare_maps(path, before, after),
            (Some(Value::Object(before)), None) if self.is_secret => self.compare_maps(path, before, &no_fields),
            (None, Some(Value::Object(after))) if self.is_secret => self.compare_maps(path, &no_fields, after),
            (Some(Value::Array(before)), Some(Value::Array(after))) if !self.is_secret => {
                self.compare_lists(path, before, after);
            }
            _ => self.note(path, before, after),
        }
    }

    fn compare_maps(&mut self, path: &str, before: &Map<String, Value>, after: &Map<String, Value>) {
        for key in BTreeSet::from_iter(before.keys().chain(after.keys())) {
            let is_plain = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            let path = match (is_plain, path) {
                (true, "") => key.clone(),
                (true, _) => format!("{path}.{key}"),
                (false, _) => format!("{path}[{}]", Value::from(key.as_str())),
            };
            self.compare(&path, before.get(key), after.get(key));
        }
    }

    fn compare_lists(&mut self, path: &str, before: &[Value], after: &[Value]) {
        if let Some((old_names, new_names)) = names_in_same_order(before, after) {
            let old_items = BTreeMap::from_iter(old_names.iter().zip(before));
            for (name, item) in new_names.iter().zip(after) {
                self.compare(&format!("{path}[name={name}]"), old_items.get(name).copied(), Some(item));
            }
            let kept = BTreeSet::from_iter(&new_names);
            for (name, item) in old_items.iter().filter(|(name, _)| !kept.contains(**name)) {
                self.note(&format!("{path}[name={name}]"), Some(item), None);
            }
            return;
        }
        // Without the items that are the same at each end, one new item does not show all later items as changed.
        let head = before.iter().zip(after).take_while(|(old, new)| old == new).count();
        let (before, after) = (&before[head..], &after[head..]);
        let tail = before.iter().rev().zip(after.iter().rev()).take_while(|(old, new)| old == new).count();
        let (before, after) = (&before[..before.len() - tail], &after[..after.len() - tail]);
        for index in 0..before.len().max(after.len()) {
            self.compare(&format!("{path}[{}]", head + index), before.get(index), after.get(index));
        }
    }

    fn note(&mut self, path: &str, before: Option<&Value>, after: Option<&Value>) {
        let op = match (before, after) {
            (None, _) => FieldOp::Add,
            (_, None) => FieldOp::Remove,
            _ => FieldOp::Change,
        };
        let mut change = FieldChange { op, path: path.to_owned(), ..FieldChange::default() };
        let shown = |value: Option<&Value>| value.filter(|value| depth(value) <= MAX_DEPTH).cloned();
        match (before, after) {
            _ if self.is_secret => {}
            (Some(Value::String(before)), Some(Value::String(after)))
                if before.contains('\n') && after.contains('\n') =>
            {
                let diff = TextDiff::configure().deadline(self.deadline).diff_lines(before.as_str(), after.as_str());
                change.lines = Some(diff.unified_diff().context_radius(CONTEXT_LINES).to_string());
            }
            _ => (change.before, change.after) = (shown(before), shown(after)),
        }
        self.changes.push(change);
    }
}

/// The names of the items of both lists, if each item has its own, and the names that both lists have are in one order.
/// The order can matter, as that of variables or init containers does.
fn names_in_same_order<'a>(before: &'a [Value], after: &'a [Value]) -> Option<(Vec<&'a str>, Vec<&'a str>)> {
    let names = |items: &'a [Value]| items.iter().map(|item| item["name"].as_str()).collect::<Option<Vec<_>>>();
    let (old, new) = (names(before)?, names(after)?);
    let (old_set, new_set) = (BTreeSet::from_iter(&old), BTreeSet::from_iter(&new));
    let are_unique = old_set.len() == old.len() && new_set.len() == new.len();
    let are_in_order =
        old.iter().filter(|name| new_set.contains(name)).eq(new.iter().filter(|name| old_set.contains(name)));
    (are_unique && are_in_order).then(|| (old.clone(), new.clone()))
}
