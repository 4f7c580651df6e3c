//! Merges a manifest into a live object without the server, for the edits that server-side apply cannot make.
//!
//! The result is what server-side apply would give: the manifest's fields are set, our fields that it no longer has are
//! removed, and all others stay. `managedFields` tell how each list and map merges. Unlike the server, this takes
//! repeated keys, and lists the undeclared fields that stay, since one of them can make the result invalid.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Map, Value, json};

use crate::object::pointer::{self, escape, is_empty};
use crate::rules::{
    drift::{MERGED_LISTS, is_selector},
    fields::{self, Segment},
};

/// The fields that identify an item of a built-in list, most specific first. They are needed only if no entry names an
/// item of the list.
const USUAL_KEYS: [&str; 7] = ["containerPort", "port", "mountPath", "devicePath", "ip", "topologyKey", "name"];

#[derive(Debug, Default)]
pub(crate) struct Merged {
    pub object: Value,
    /// The JSON pointers of what stays although the manifest does not declare it: fields beside declared fields, and
    /// items of a list that lacked a declared item. Each comes with whether another manager has set it.
    leftovers: Vec<(String, bool)>,
    pub aliases: Vec<Alias>,
    /// The manifest has an empty map or list where we had set fields or items.
    pub empties_a_collection: bool,
}

/// A text field that the merge has changed or removed, beside an undeclared field with a similar name and the old text.
/// The server may copy that text back, as it does from `serviceAccount` to `serviceAccountName`.
#[derive(Debug, PartialEq)]
pub(crate) struct Alias {
    pub of_field: String,
    pub pointer: String,
    pub old_value: Value,
}

/// The parts of the `managedFields` that are about one value.
#[derive(Clone, Copy, Default)]
pub(crate) struct Owners<'a> {
    pub ours: Option<&'a Value>,
    pub others: Option<&'a Value>,
}

impl<'a> Owners<'a> {
    fn both(self) -> impl Iterator<Item = &'a Value> {
        self.ours.into_iter().chain(self.others)
    }

    fn below(self, name: &str) -> Self {
        Self {
            ours: self.ours.and_then(|ours| ours.get(name)),
            others: self.others.and_then(|others| others.get(name)),
        }
    }

    fn is_unowned(self) -> bool {
        self.both().next().is_none()
    }

    /// Whether the value is owned as a whole, and so is replaced as a whole.
    fn is_atomic(self) -> bool {
        !self.is_unowned() && self.both().all(is_empty)
    }
}

impl Merged {
    pub fn new(manifest: &Value, live: &Value, owners: Owners) -> Self {
        let mut merger =
            Merger { merged: Self::default(), path: String::new(), knows_our_fields: owners.ours.is_some() };
        let object = merger.map(manifest, live, owners);
        Self { object, ..merger.merged }
    }

    /// The object without the fields and items at `pointers`.
    pub fn without(&self, pointers: &[&str]) -> Value {
        let mut object = self.object.clone();
        for path in pointers {
            pointer::remove(&mut object, path);
        }
        for (parent, _) in pointers.iter().filter_map(|path| path.rsplit_once('/')) {
            if let Some(Value::Array(items)) = object.pointer_mut(parent) {
                items.retain(|item| !item.is_null());
            }
        }
        object
    }

    /// The leftovers that may be why the server has called `invalid_fields` invalid: first those that it names, and then
    /// also those beside them. The fields are in the server's form, such as `spec.ports[1].name`.
    ///
    /// What another manager has set is a suspect only in a repair, which undoes that manager's change anyway.
    pub fn suspects(&self, invalid_fields: &[&str], is_repair: bool) -> Vec<Vec<&str>> {
        let select = |test: fn(&[String], &[String]) -> bool| -> Vec<&str> {
            let is_suspect = |leftover: &&str| {
                let is_name = |step: &String| step.parse::<usize>().is_err();
                let names: Vec<String> = pointer::segments(leftover).map(String::from).filter(is_name).collect();
                invalid_fields.iter().any(|invalid| test(&names, &field_names(invalid)))
            };
            let removable = self.leftovers.iter().filter(|(_, is_of_others)| is_repair || !is_of_others);
            removable.map(|(pointer, _)| pointer.as_str()).filter(is_suspect).collect()
        };
        let named = select(|leftover, invalid| invalid.starts_with(leftover));
        let near = select(|leftover, invalid| {
            let parent = &leftover[..leftover.len().saturating_sub(1)];
            let is_beside = invalid.starts_with(parent) && invalid.len() <= leftover.len();
            invalid.is_empty() || invalid.starts_with(leftover) || is_beside
        });
        let mut sets = vec![named, near];
        sets.dedup();
        sets.retain(|set| !set.is_empty());
        sets
    }
}

/// Empty if the server names no field, as for a schema's `oneOf`.
fn field_names(invalid_field: &str) -> Vec<String> {
    let names = invalid_field.split('.').filter_map(|step| step.split('[').next());
    names.filter(|name| !["", "<nil>"].contains(name)).map(str::to_owned).collect()
}

struct Merger {
    merged: Merged,
    /// Where in the result the merge is.
    path: String,
    /// False if nothing says which fields are ours. Lists are then replaced, since a dropped item could not be told from
    /// another writer's.
    knows_our_fields: bool,
}

impl Merger {
    fn value(&mut self, step: &str, manifest: &Value, live: &Value, owners: Owners) -> Value {
        let length = self.path.len();
        self.path = self.pointer_to(step);
        self.merged.empties_a_collection |=
            is_empty(manifest) && !manifest.is_null() && owners.ours.is_some_and(|ours| !is_empty(ours));
        let is_atomic = owners.is_atomic() || owners.is_unowned() && is_selector(step);
        let value = match (manifest, live) {
            (Value::Object(_), Value::Object(_)) if !is_atomic => self.map(manifest, live, owners),
            (Value::Array(items), Value::Array(live)) if !is_atomic => self.list(step, items, live, owners).into(),
            _ => manifest.clone(),
        };
        self.path.truncate(length);
        value
    }

    fn pointer_to(&self, step: &str) -> String {
        format!("{}/{}", self.path, escape(step))
    }

    /// What remains of a value that the manifest does not declare.
    fn undeclared(&mut self, step: &str, live: &Value, owners: Owners) -> Option<Value> {
        match (owners.ours, owners.others, live) {
            (Some(_), None, _) => None,
            (Some(_), Some(_), Value::Object(_) | Value::Array(_)) if !owners.is_atomic() => {
                let nothing = if live.is_object() { Value::Object(Map::new()) } else { Value::Array(Vec::new()) };
                Some(self.value(step, &nothing, live, owners))
            }
            _ => Some(live.clone()),
        }
    }

    fn note_leftover(&mut self, step: &str, owners: Owners) {
        let pointer = self.pointer_to(step);
        let is_off_limits =
            pointer.starts_with("/metadata/") || ["/status", "/spec/replicas"].contains(&pointer.as_str());
        if !is_off_limits {
            self.merged.leftovers.push((pointer, owners.others.is_some()));
        }
    }

    fn map(&mut self, manifest: &Value, live: &Value, owners: Owners) -> Value {
        let owners_of = |name: &str| owners.below(&format!("f:{name}"));
        let mut merged = Map::new();
        for (name, declared) in manifest.as_object().into_iter().flatten() {
            merged.insert(name.clone(), self.value(name, declared, &live[name], owners_of(name)));
        }
        let mut undeclared_texts = Vec::new();
        for (name, value) in live.as_object().into_iter().flatten().filter(|(name, _)| manifest.get(name).is_none()) {
            if let Some(remaining) = self.undeclared(name, value, owners_of(name)) {
                undeclared_texts.extend(value.is_string().then_some((name, value)));
                merged.insert(name.clone(), remaining);
                self.note_leftover(name, owners_of(name));
            }
        }
        for (name, old) in live.as_object().into_iter().flatten().filter(|(name, old)| merged.get(*name) != Some(old)) {
            for (alias, _) in undeclared_texts.iter().filter(|(_, text)| *text == old) {
                if alias.starts_with(name) || name.starts_with(*alias) {
                    let (of_field, pointer) = (self.pointer_to(name), self.pointer_to(alias));
                    self.merged.aliases.push(Alias { of_field, pointer, old_value: old.clone() });
                }
            }
        }
        merged.into()
    }

    fn list(&mut self, name: &str, manifest: &[Value], live: &[Value], owners: Owners) -> Vec<Value> {
        let usual_key = || ItemKey::usual(name, manifest.first()?).filter(|_| self.knows_our_fields);
        let Some(key) = ItemKey::of(owners).or_else(usual_key) else { return manifest.to_vec() };
        let entry_names = key.entry_names(owners);
        let owners_of = |id: &str| entry_names.get(id).map_or_else(Owners::default, |name| owners.below(name));
        let (declared_by_id, live_by_id) = (key.group(manifest), key.group(live));

        // Each item of the result, with the manifest's item if there is one. An undeclared item keeps its position.
        let mut order: Vec<(Option<&Value>, Option<&Value>, String)> = Vec::new();
        for declared in manifest {
            let id = key.id(declared);
            // Items that share a key cannot be told apart, so the manifest's replace the live ones.
            let only_live = live_by_id.get(&id).filter(|items| items.len() == 1 && declared_by_id[&id].len() == 1);
            order.push((Some(declared), only_live.map(|items| items[0]), id));
        }
        for (index, item) in live.iter().enumerate() {
            let id = key.id(item);
            let is_dropped = matches!(owners_of(&id), Owners { ours: Some(_), others: None });
            if !declared_by_id.contains_key(&id) && !is_dropped {
                order.insert(index.min(order.len()), (None, Some(item), id));
            }
        }

        let has_lost_an_item = declared_by_id.keys().any(|id| !live_by_id.contains_key(id));
        let mut merged = Vec::with_capacity(order.len());
        for (index, (declared, live, id)) in order.into_iter().enumerate() {
            let (step, live) = (index.to_string(), live.unwrap_or(&Value::Null));
            if declared.is_none() && has_lost_an_item {
                self.note_leftover(&step, owners_of(&id));
            }
            merged.push(declared.map_or_else(|| live.clone(), |item| self.value(&step, item, live, owners_of(&id))));
        }
        merged
    }
}

/// The fields that `manifest` declares, in the form of a `managedFields` entry.
pub(crate) fn declared_fields(manifest: &Value) -> Value {
    fn below(name: &str, value: &Value) -> Value {
        let mut fields = json!({});
        match value {
            Value::Object(_) if !is_selector(name) => fields = declared_fields(value),
            Value::Array(items) => {
                let Some(key) = items.first().and_then(|first| ItemKey::usual(name, first)) else { return fields };
                for item in items {
                    fields::add(&mut fields, &json!({key.entry_name(item): declared_fields(item)}));
                }
            }
            _ => {}
        }
        fields
    }
    let entries = manifest.as_object().into_iter().flatten();
    Value::Object(entries.map(|(name, value)| (format!("f:{name}"), below(name, value))).collect())
}

/// What identifies the items of a list.
enum ItemKey {
    Fields(Vec<String>),
    /// The list is a set.
    WholeValue,
}

impl ItemKey {
    fn of(owners: Owners) -> Option<Self> {
        owners.both().flat_map(fields::children).find_map(|(_, segment, _)| match segment {
            Segment::Item(key) => Some(Self::Fields(key.keys().cloned().collect())),
            Segment::Member(_) => Some(Self::WholeValue),
            Segment::Field(_) => None,
        })
    }

    fn usual(list: &str, item: &Value) -> Option<Self> {
        if !MERGED_LISTS.contains(&list) {
            return None;
        }
        let Some(field) = USUAL_KEYS.into_iter().find(|field| item.get(field).is_some()) else {
            return item.is_string().then_some(Self::WholeValue);
        };
        let protocol = (list == "ports").then_some("protocol");
        Some(Self::Fields([field].into_iter().chain(protocol).map(str::to_owned).collect()))
    }

    fn id(&self, item: &Value) -> String {
        let Self::Fields(names) = self else { return item.to_string() };
        Value::from_iter(names.iter().map(|name| Self::part(item, name))).to_string()
    }

    fn entry_name(&self, item: &Value) -> String {
        let Self::Fields(names) = self else { return format!("v:{item}") };
        format!("k:{}", Value::from_iter(names.iter().map(|name| (name.clone(), Self::part(item, name)))))
    }

    fn part(item: &Value, name: &str) -> Value {
        match item.get(name) {
            None if name == "protocol" => "TCP".into(),
            value => value.cloned().unwrap_or_default(),
        }
    }

    fn group<'a>(&self, items: &'a [Value]) -> BTreeMap<String, Vec<&'a Value>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for item in items {
            groups.entry(self.id(item)).or_default().push(item);
        }
        groups
    }

    /// The name that each item has in the entries, by the item's id.
    fn entry_names<'a>(&self, owners: Owners<'a>) -> HashMap<String, &'a String> {
        let named = owners.both().flat_map(fields::children).filter_map(|(name, segment, _)| match segment {
            Segment::Item(key) => Some((self.id(&key.into()), name)),
            Segment::Member(member) => Some((self.id(&member), name)),
            Segment::Field(_) => None,
        });
        named.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merge(manifest: &Value, live: &Value, ours: &Value, others: &Value) -> Merged {
        Merged::new(manifest, live, Owners { ours: Some(ours), others: Some(others) })
    }

    fn item(name: &str) -> String {
        format!(r#"k:{{"name":"{name}"}}"#)
    }

    fn variable(name: &str, value: &str) -> Value {
        json!({"name": name, "value": value})
    }

    #[test]
    fn declared_fields_are_set_dropped_ones_go_and_all_others_stay() {
        let live = json!({"set": 1, "dropped": 1, "shared": 1, "default": 1, "theirs": 1, "map": {"ours": 1, "theirs": 1},
            "selector": {"a": "1", "b": "1"}, "args": ["a", "b"], "finalizers": ["theirs", "ours"]});
        let ours = json!({"f:set": {}, "f:dropped": {}, "f:shared": {}, "f:map": {"f:ours": {}}, "f:args": {},
            "f:finalizers": {r#"v:"ours""#: {}}});
        let others = json!({"f:shared": {}, "f:theirs": {}, "f:map": {"f:theirs": {}}, "f:selector": {}});
        let manifest = json!({"set": 2, "selector": {"a": "2"}, "args": ["c"], "finalizers": ["new"]});
        let expected = json!({"set": 2, "shared": 1, "default": 1, "theirs": 1, "map": {"theirs": 1},
            "selector": {"a": "2"}, "args": ["c"], "finalizers": ["theirs", "new"]});
        assert_eq!(merge(&manifest, &live, &ours, &others).object, expected);
    }

    #[test]
    fn repeated_keys_arrive_in_order_beside_another_writers_items() {
        let [first, middle, last, theirs] = [("MODE", "a"), ("COPY", "$(MODE)"), ("MODE", "b"), ("THEIRS", "x")]
            .map(|(name, value)| variable(name, value));
        let ours = json!({"f:env": {item("MODE"): {}, item("OLD"): {".": {}}}});
        let others = json!({"f:env": {item("THEIRS"): {".": {}}}});
        let live = json!({"env": [theirs, variable("MODE", "0"), variable("OLD", "0"), variable("MODE", "1")]});
        for declared in [vec![&first, &middle, &last], vec![&last]] {
            let merged = merge(&json!({"env": declared}), &live, &ours, &others);
            assert_eq!(merged.object, json!({"env": ([vec![&theirs], declared].concat())}));
        }
    }

    #[test]
    fn only_leftovers_near_an_invalid_field_are_suspected() {
        let live = json!({"status": {}, "spec": {"replicas": 5, "paused": true,
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {}, "other": 1},
            "containers": [{"name": "app", "ports": [{"name": "http", "port": 81}]}, {"name": "sidecar"}]}});
        let manifest = json!({"spec": {"strategy": {"type": "Recreate"},
            "containers": [{"name": "app", "ports": [{"name": "http", "port": 80}]}]}});
        let merged = merge(&manifest, &live, &json!({}), &json!({}));
        let (union, beside, port) =
            ("/spec/strategy/rollingUpdate", "/spec/strategy/other", "/spec/containers/0/ports/0");
        for (invalid, expected) in [
            ("spec.strategy.rollingUpdate", vec![vec![union], vec![beside, union]]),
            ("spec.strategy.type", vec![vec![beside, union]]),
            ("spec.containers[0].ports[1].name", vec![vec![port]]),
            ("spec.containers[1].volumeMounts[0].name", vec![]),
            ("<nil>", vec![vec![port, beside, union, "/spec/paused"]]),
        ] {
            assert_eq!(merged.suspects(&[invalid], false), expected, "{invalid}");
        }
        assert_eq!(merged.without(&[port])["spec"]["containers"][0], manifest["spec"]["containers"][0]);
    }

    #[test]
    fn an_alias_and_an_emptied_map_are_noticed() {
        let live = json!({"serviceAccountName": "a", "serviceAccount": "a", "hostname": "a", "config": {"x": 1}});
        let ours = json!({"f:serviceAccountName": {}, "f:config": {"f:x": {}}});
        let merged = merge(&json!({"config": {}}), &live, &ours, &json!({}));
        let alias =
            Alias { of_field: "/serviceAccountName".into(), pointer: "/serviceAccount".into(), old_value: json!("a") };
        assert_eq!((merged.aliases, merged.empties_a_collection), (vec![alias], true));
        let unchanged = merge(&json!({"serviceAccountName": "a", "config": {"x": 2}}), &live, &ours, &json!({}));
        assert_eq!((unchanged.aliases, unchanged.empties_a_collection), (vec![], false));
    }
}
