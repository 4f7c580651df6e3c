//! Where a live object differs from its manifest, with no request to the server.
//!
//! A field that someone changes or removes leaves our `managedFields` entry, while the server's own normalising and
//! other people's additions do not. So a field is in sync if it is in our entry, or equal by meaning to the live one.

use serde_json::{Map, Value};

use crate::{
    api::Diff,
    object::{
        equality::{holds_quantity, same_scalar},
        pointer::{escape, is_empty},
    },
};

/// Built-in lists that merge item by item. An empty one declares nothing, and never enters our entry.
const MERGED_LISTS: [&str; 17] = [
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

/// `entry` is the `fieldsV1` of our entry, if we have one. With `secret`, the diffs hold paths only.
pub(crate) fn diffs(manifest: &Value, live: &Value, entry: Option<&Value>, secret: bool) -> Vec<Diff> {
    let mut walk = Walk { path: String::new(), diffs: Vec::new(), secret };
    let root = Place { parent: "", key: "", exact_empties: entry.is_some(), in_atomic_list: false };
    for (key, wanted) in manifest.as_object().into_iter().flatten() {
        let entry = field_entry(entry, key);
        match key.as_str() {
            "apiVersion" | "kind" => {}
            _ => walk.descend(key, |walk| walk.compare(wanted, &live[key], entry, root.below(key))),
        }
    }
    walk.diffs
}

#[derive(Clone, Copy)]
struct Place<'a> {
    parent: &'a str,
    key: &'a str,
    /// An empty or zero value that we applied is in our entry. If it has left, someone removed it, and that counts.
    exact_empties: bool,
    in_atomic_list: bool,
}

impl<'a> Place<'a> {
    fn below(self, key: &'a str) -> Self {
        Self { parent: self.key, key, ..self }
    }
}

struct Walk {
    path: String,
    diffs: Vec<Diff>,
    secret: bool,
}

impl Walk {
    fn descend(&mut self, segment: &str, step: impl FnOnce(&mut Self)) {
        let length = self.path.len();
        self.path.push('/');
        self.path.push_str(&escape(segment));
        step(self);
        self.path.truncate(length);
    }

    fn differs(&mut self, wanted: &Value, live: &Value) {
        let shown = |value: &Value| (!self.secret && !value.is_null()).then(|| value.clone());
        self.diffs.push(Diff { path: self.path.clone(), desired: shown(wanted), live: shown(live) });
    }

    fn compare(&mut self, wanted: &Value, live: &Value, entry: Option<&Value>, place: Place) {
        match wanted {
            Value::Null => {}
            // `{}` in an entry is either a map that we own whole, or one whose fields were all taken: look inside.
            Value::Object(fields) if !fields.is_empty() => self.compare_map(wanted, fields, live, entry, place),
            Value::Array(items) if entry.is_some_and(|entry| !is_empty(entry)) => {
                self.compare_merged_list(items, live, entry, place);
            }
            _ if entry.is_some() => {}
            Value::Array(items) if !place.in_atomic_list && MERGED_LISTS.contains(&place.key) => {
                self.compare_merged_list(items, live, None, place);
            }
            Value::Array(items) => self.compare_atomic_list(wanted, items, live, place),
            _ if live.is_null() => {
                let is_zero = is_empty(wanted) || *wanted == false || *wanted == 0 || *wanted == "";
                if place.exact_empties || !is_zero {
                    self.differs(wanted, live);
                }
            }
            Value::Object(_) => {
                if !is_empty(live) && (place.exact_empties || is_selector(place.key)) {
                    self.differs(wanted, live);
                }
            }
            _ if same_scalar(wanted, live, holds_quantity(place.parent, place.key)) => {}
            _ => self.differs(wanted, live),
        }
    }

    fn compare_map(
        &mut self,
        wanted: &Value,
        fields: &Map<String, Value>,
        live: &Value,
        entry: Option<&Value>,
        place: Place,
    ) {
        let owned_whole = entry.is_some_and(is_empty);
        // A selector is one value, so a key that someone added changes it.
        let gained_key = || live.as_object().is_some_and(|live| live.keys().any(|key| !fields.contains_key(key)));
        if entry.is_none() && (is_selector(place.key) || place.key == "matchLabels") && gained_key() {
            return self.differs(wanted, live);
        }
        let place = Place { exact_empties: place.exact_empties && !owned_whole, ..place };
        for (key, wanted) in fields {
            let entry = field_entry(entry, key);
            self.descend(key, |walk| walk.compare(wanted, &live[key], entry, place.below(key)));
        }
    }

    fn compare_atomic_list(&mut self, wanted: &Value, items: &[Value], live: &Value, place: Place) {
        let live_items = live.as_array().map_or(&[][..], Vec::as_slice);
        if items.len() != live_items.len() {
            return self.differs(wanted, live);
        }
        let inside = Place { exact_empties: false, in_atomic_list: true, ..place };
        for (index, (item, live)) in items.iter().zip(live_items).enumerate() {
            self.descend(&index.to_string(), |walk| match item {
                // As a rule of a policy, `{}` means "all".
                Value::Object(fields) if fields.is_empty() && !is_empty(live) => walk.differs(item, live),
                _ => walk.compare(item, live, None, inside),
            });
        }
    }

    fn compare_merged_list(&mut self, items: &[Value], live: &Value, entry: Option<&Value>, place: Place) {
        let live_items = live.as_array().map_or(&[][..], Vec::as_slice);
        let keyed = item_keys(entry);
        for (index, item) in items.iter().enumerate().filter(|(_, item)| !item.is_null()) {
            self.descend(&index.to_string(), |walk| {
                if let Some((key, entry)) = keyed.iter().find(|(key, _)| has_key(item, key)) {
                    let live = live_items.iter().find(|live| has_key(live, key));
                    return walk.compare(item, live.unwrap_or(&Value::Null), Some(entry), place);
                }
                // The item has left our entry, so which fields identify it is a guess.
                let place = Place { exact_empties: false, ..place };
                let matches = |live: &Value| {
                    let mut trial = Walk { path: String::new(), diffs: Vec::new(), secret: true };
                    trial.compare(item, live, None, place);
                    trial.diffs.is_empty()
                };
                if !live_items.iter().any(matches) {
                    match live_items.iter().find(|live| item.get("name").is_some_and(|name| live["name"] == *name)) {
                        Some(namesake) => walk.compare(item, namesake, None, place),
                        None => walk.differs(item, &Value::Null),
                    }
                }
            });
        }
    }
}

fn field_entry<'a>(entry: Option<&'a Value>, key: &str) -> Option<&'a Value> {
    entry?.get(["f:", key].concat())
}

fn is_selector(key: &str) -> bool {
    key == "selector" || key.ends_with("Selector")
}

/// The items of a list in our entry: the fields that identify each, and its own entry.
fn item_keys(entry: Option<&Value>) -> Vec<(Map<String, Value>, &Value)> {
    let items = entry.and_then(Value::as_object).into_iter().flatten();
    items.filter_map(|(key, entry)| Some((serde_json::from_str(key.strip_prefix("k:")?).ok()?, entry))).collect()
}

/// A key holds defaults too, which the manifest may leave out.
fn has_key(item: &Value, key: &Map<String, Value>) -> bool {
    let matches = |(field, value): (&String, &Value)| match item.get(field) {
        Some(found) => found == value,
        None => field != "protocol" || value == "TCP",
    };
    key.iter().all(matches) && key.keys().any(|field| item.get(field).is_some())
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
