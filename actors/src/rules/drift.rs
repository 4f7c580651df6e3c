//! Finds where a live object differs from its manifest, with no request to the server.
//!
//! If someone changes or removes a field, the field leaves our `managedFields` entry. The server's own normalization
//! and other people's additions do not change that entry. So a field is in sync if it is in our entry, or if it is
//! semantically equal to the live field.

use serde_json::{Map, Value};

use super::fields::{self, Segment, has_key};
use crate::{
    api::Diff,
    object::{
        equality::{holds_quantity, same_scalar},
        pointer::{escape, is_empty},
    },
};

/// The built-in lists that merge item by item. If such a list is empty, it declares nothing, and never appears in our
/// entry.
pub(super) const MERGED_LISTS: [&str; 17] = [
    "claims",
    "containers",
    "env",
    "finalizers",
    "hostAliases",
    "imagePullSecrets",
    "initContainers",
    "matchConditions",
    "ports",
    "resourceClaims",
    "schedulingGates",
    "secrets",
    "topologySpreadConstraints",
    "volumeDevices",
    "volumeMounts",
    "volumes",
    "webhooks",
];

/// `entry` is the `fieldsV1` of our `managedFields` entry, if we have an entry. If `secret` is true, the diffs have
/// paths and no values.
pub(crate) fn diffs(manifest: &Value, live: &Value, entry: Option<&Value>, secret: bool) -> Vec<Diff> {
    let root = FieldContext { exact_empties: entry.is_some(), ..FieldContext::default() };
    compare_objects(manifest, live, entry, root, secret)
}

/// Like [`diffs`], for an entry that a plain create or patch has made. That entry lacks the empty and zero values that
/// the server does not store, and it still names a list after other managers have taken all its items.
pub(crate) fn diffs_after_rewrite(manifest: &Value, live: &Value, entry: Option<&Value>, secret: bool) -> Vec<Diff> {
    compare_objects(manifest, live, entry, FieldContext { rewritten: true, ..FieldContext::default() }, secret)
}

fn compare_objects(
    manifest: &Value,
    live: &Value,
    entry: Option<&Value>,
    root: FieldContext,
    secret: bool,
) -> Vec<Diff> {
    let mut comparison = Comparison { path: String::new(), diffs: Vec::new(), secret };
    for (key, wanted) in manifest.as_object().into_iter().flatten() {
        let entry = field_entry(entry, key);
        match key.as_str() {
            "apiVersion" | "kind" => {}
            _ => comparison.descend(key, |comparison| comparison.compare(wanted, &live[key], entry, root.below(key))),
        }
    }
    comparison.diffs
}

/// Where in the object a compared value is.
#[derive(Clone, Copy, Default)]
struct FieldContext<'a> {
    parent: &'a str,
    key: &'a str,
    /// Whether a missing empty or zero value counts as drift. Such a value is in our entry once we have applied it. So
    /// if the entry lacks the value, someone has removed it.
    exact_empties: bool,
    in_atomic_list: bool,
    /// See [`diffs_after_rewrite`].
    rewritten: bool,
}

impl<'a> FieldContext<'a> {
    fn below(self, key: &'a str) -> Self {
        Self { parent: self.key, key, ..self }
    }

    fn is_merged_list(self) -> bool {
        !self.in_atomic_list && MERGED_LISTS.contains(&self.key)
    }
}

struct Comparison {
    path: String,
    diffs: Vec<Diff>,
    secret: bool,
}

impl Comparison {
    fn descend(&mut self, segment: &str, step: impl FnOnce(&mut Self)) {
        let length = self.path.len();
        self.path.push('/');
        self.path.push_str(&escape(segment));
        step(self);
        self.path.truncate(length);
    }

    fn add_diff(&mut self, wanted: &Value, live: &Value) {
        let shown = |value: &Value| (!self.secret && !value.is_null()).then(|| value.clone());
        self.diffs.push(Diff { path: self.path.clone(), desired: shown(wanted), live: shown(live) });
    }

    fn compare(&mut self, wanted: &Value, live: &Value, entry: Option<&Value>, context: FieldContext) {
        match wanted {
            Value::Null => {}
            // In an entry, `{}` is either a map that we own as a whole, or a map whose fields were all taken by other
            // managers. So always compare the fields.
            Value::Object(fields) if !fields.is_empty() => self.compare_map(wanted, fields, live, entry, context),
            Value::Array(items) if entry.is_some_and(|entry| !is_empty(entry)) => {
                self.compare_merged_list(items, live, entry, context);
            }
            Value::Array(items) if context.is_merged_list() && (entry.is_none() || context.rewritten) => {
                self.compare_merged_list(items, live, None, context);
            }
            _ if entry.is_some() => {}
            Value::Array(items) => self.compare_atomic_list(wanted, items, live, context),
            _ if live.is_null() => {
                let is_zero = is_empty(wanted) || *wanted == false || *wanted == 0 || *wanted == "";
                if context.exact_empties || !is_zero {
                    self.add_diff(wanted, live);
                }
            }
            Value::Object(_) => {
                if !is_empty(live) && (context.exact_empties || is_selector(context.key)) {
                    self.add_diff(wanted, live);
                }
            }
            _ if same_scalar(wanted, live, holds_quantity(context.parent, context.key)) => {}
            _ => self.add_diff(wanted, live),
        }
    }

    fn compare_map(
        &mut self,
        wanted: &Value,
        fields: &Map<String, Value>,
        live: &Value,
        entry: Option<&Value>,
        context: FieldContext,
    ) {
        let owned_whole = entry.is_some_and(is_empty);
        // A selector is atomic, so a key that someone has added is drift.
        let gained_key = || live.as_object().is_some_and(|live| live.keys().any(|key| !fields.contains_key(key)));
        if entry.is_none() && (is_selector(context.key) || context.key == "matchLabels") && gained_key() {
            return self.add_diff(wanted, live);
        }
        let context = FieldContext { exact_empties: context.exact_empties && !owned_whole, ..context };
        for (key, wanted) in fields {
            let entry = field_entry(entry, key);
            self.descend(key, |comparison| comparison.compare(wanted, &live[key], entry, context.below(key)));
        }
    }

    fn compare_atomic_list(&mut self, wanted: &Value, items: &[Value], live: &Value, context: FieldContext) {
        let live_items = live.as_array().map_or(&[][..], Vec::as_slice);
        if items.len() != live_items.len() {
            return self.add_diff(wanted, live);
        }
        let inside = FieldContext { exact_empties: false, in_atomic_list: true, ..context };
        for (index, (item, live)) in items.iter().zip(live_items).enumerate() {
            self.descend(&index.to_string(), |comparison| match item {
                // In a policy's list of rules, `{}` means "allow all". So a live rule with any field differs.
                Value::Object(fields) if fields.is_empty() && !is_empty(live) => comparison.add_diff(item, live),
                _ => comparison.compare(item, live, None, inside),
            });
        }
    }

    fn compare_merged_list(&mut self, items: &[Value], live: &Value, entry: Option<&Value>, context: FieldContext) {
        let live_items = live.as_array().map_or(&[][..], Vec::as_slice);
        let keyed = item_keys(entry);
        for (index, item) in items.iter().enumerate().filter(|(_, item)| !item.is_null()) {
            self.descend(&index.to_string(), |comparison| {
                if let Some((key, entry)) = keyed.iter().find(|(key, _)| has_key(item, key)) {
                    let live: Vec<&Value> = live_items.iter().filter(|live| has_key(live, key)).collect();
                    let repeats = |items: &[Value]| items.iter().filter(|other| has_key(other, key)).count();
                    return match (repeats(items), &live[..]) {
                        (1, []) => comparison.compare(item, &Value::Null, Some(entry), context),
                        (1, [live]) => comparison.compare(item, live, Some(entry), context),
                        // An entry does not tell apart items that share a key, so those are compared in their order.
                        (count, live) if count == live.len() => {
                            let context = FieldContext { exact_empties: false, ..context };
                            comparison.compare(item, live[repeats(&items[..index])], None, context);
                        }
                        (_, live) => comparison.add_diff(item, live.last().unwrap_or(&&Value::Null)),
                    };
                }
                // The item has left our entry, so the fields that identify the item are unknown and must be guessed.
                let context = FieldContext { exact_empties: false, ..context };
                let matches = |live: &Value| {
                    let mut trial = Comparison { path: String::new(), diffs: Vec::new(), secret: true };
                    trial.compare(item, live, None, context);
                    trial.diffs.is_empty()
                };
                if !live_items.iter().any(matches) {
                    match live_items.iter().find(|live| item.get("name").is_some_and(|name| live["name"] == *name)) {
                        Some(same_name) => comparison.compare(item, same_name, None, context),
                        None => comparison.add_diff(item, &Value::Null),
                    }
                }
            });
        }
    }
}

fn field_entry<'a>(entry: Option<&'a Value>, key: &str) -> Option<&'a Value> {
    entry?.get(["f:", key].concat())
}

pub(super) fn is_selector(key: &str) -> bool {
    key == "selector" || key.ends_with("Selector")
}

/// For each list item in our entry, the fields that identify the item, and the item's own part of the entry.
fn item_keys(entry: Option<&Value>) -> Vec<(Map<String, Value>, &Value)> {
    let items = entry.into_iter().flat_map(fields::children);
    items
        .filter_map(|(_, segment, entry)| if let Segment::Item(key) = segment { Some((key, entry)) } else { None })
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn paths(manifest: &Value, live: &Value, entry: Option<&Value>) -> Vec<String> {
        diffs(manifest, live, entry, false).into_iter().map(|diff| diff.path).collect()
    }

    #[test]
    fn drift_is_what_left_our_entry_and_differs_by_meaning() {
        let none = json!({});
        let port = json!({"f:ports": {r#"k:{"port":80,"protocol":"TCP"}"#: {".": {}, "f:port": {}, "f:name": {}}}});
        let http = json!({"ports": [{"port": 80, "name": "http"}]});
        let cases = [
            ("normalised, and still ours", json!({"a": "1000m"}), json!({"a": "1"}), json!({"f:a": {}}), vec![]),
            ("changed", json!({"a": 2}), json!({"a": 5}), none.clone(), vec!["/a"]),
            ("changed back", json!({"a": 2}), json!({"a": 2}), none.clone(), vec![]),
            ("same amount", json!({"limits": {"cpu": 1}}), json!({"limits": {"cpu": "1000m"}}), none.clone(), vec![]),
            ("a key removed", json!({"data": {"a/b": "x"}}), json!({}), none.clone(), vec!["/data/a~1b"]),
            ("false removed", json!({"mount": false}), json!({}), none.clone(), vec!["/mount"]),
            ("added by others", json!({"m": {"a": 1}}), json!({"m": {"a": 1, "b": 2}}), none.clone(), vec![]),
            (
                "only field of a custom map",
                json!({"m": {"a": 1}}),
                json!({"m": {"a": 2}}),
                json!({"f:m": {}}),
                vec!["/m/a"],
            ),
            ("empty merged list", json!({"env": []}), json!({"env": [{"name": "X"}]}), none.clone(), vec![]),
            (
                "empty atomic list filled",
                json!({"ingress": []}),
                json!({"ingress": [{}]}),
                none.clone(),
                vec!["/ingress"],
            ),
            (
                "all narrowed",
                json!({"podSelector": {}}),
                json!({"podSelector": {"x": 1}}),
                none.clone(),
                vec!["/podSelector"],
            ),
            (
                "selector grew",
                json!({"selector": {"a": 1}}),
                json!({"selector": {"a": 1, "b": 2}}),
                none.clone(),
                vec!["/selector"],
            ),
            ("atomic item", json!({"args": ["a", "b"]}), json!({"args": ["a", "c"]}), none.clone(), vec!["/args/1"]),
            (
                "item inserted before ours",
                http.clone(),
                json!({"ports": [{"port": 1}, {"port": 80, "name": "http"}]}),
                port,
                vec![],
            ),
            (
                "item's key edited",
                http.clone(),
                json!({"ports": [{"port": 81, "name": "http"}]}),
                none.clone(),
                vec!["/ports/0/port"],
            ),
            ("item removed", http, json!({"ports": []}), none, vec!["/ports/0"]),
        ];
        for (case, manifest, live, entry, expected) in cases {
            assert_eq!(paths(&manifest, &live, Some(&entry)), expected, "{case}");
        }
    }

    #[test]
    fn without_an_entry_defaults_and_dropped_zeros_are_no_difference() {
        let manifest = json!({"hostNetwork": false, "resources": {}, "strategy": {}, "containers": [{"name": "a"}]});
        let live =
            json!({"strategy": {"type": "Rolling"}, "containers": [{"name": "side"}, {"name": "a", "pull": "Always"}]});
        assert_eq!(paths(&manifest, &live, None), Vec::<String>::new());
    }

    #[test]
    fn a_diff_shows_both_values_except_for_a_secret() {
        let (manifest, live) = (json!({"data": {"a": "new"}}), json!({"data": {"a": "old"}}));
        let diff = |desired, live| vec![Diff { path: "/data/a".into(), desired, live }];
        assert_eq!(diffs(&manifest, &live, None, false), diff(Some(json!("new")), Some(json!("old"))));
        assert_eq!(diffs(&manifest, &live, None, true), diff(None, None));
    }
}
