//! Reads the `fieldsV1` of a `managedFields` entry: a tree whose keys name fields (`f:`), items of a list by their key
//! (`k:`), and members of a set (`v:`).

use serde_json::{Map, Value, json};

use crate::object::pointer::{escape, is_empty};

/// One step from a value to a value inside it.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Segment {
    Field(String),
    Item(Map<String, Value>),
    Member(Value),
}

impl Segment {
    /// `None` for the key `.`, which stands for the parent itself.
    pub fn parse(name: &str) -> Option<Self> {
        match name.split_at_checked(2)? {
            ("f:", field) => Some(Self::Field(field.to_owned())),
            ("k:", key) => serde_json::from_str(key).ok().map(Self::Item),
            ("v:", member) => serde_json::from_str(member).ok().map(Self::Member),
            _ => None,
        }
    }

    /// The value in `parent`, with its step in a JSON pointer.
    fn find<'a>(&self, parent: &'a Value) -> Option<(String, &'a Value)> {
        let index = match self {
            Self::Field(name) => return Some((escape(name).into_owned(), parent.get(name)?)),
            Self::Item(key) => parent.as_array()?.iter().rposition(|item| has_key(item, key))?,
            Self::Member(member) => parent.as_array()?.iter().position(|item| item == member)?,
        };
        Some((index.to_string(), &parent[index]))
    }
}

/// Names a field in any version of an object, even if the items of a list have moved.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FieldPath(Vec<(String, Segment)>);

impl FieldPath {
    /// The field's JSON pointer in `object`, and its value there.
    pub fn find<'a>(&self, object: &'a Value) -> Option<(String, &'a Value)> {
        self.0.iter().try_fold((String::new(), object), |(pointer, parent), (_, segment)| {
            segment.find(parent).map(|(step, value)| (format!("{pointer}/{step}"), value))
        })
    }

    pub fn is_in(&self, fields: &Value) -> bool {
        self.0.iter().try_fold(fields, |fields, (name, _)| fields.get(name)).is_some()
    }
}

/// Whether `item` has this key. A key also has defaulted fields, such as `protocol`, which a manifest may leave out.
pub(super) fn has_key(item: &Value, key: &Map<String, Value>) -> bool {
    let matches = |(field, value): (&String, &Value)| match item.get(field) {
        Some(found) => found == value,
        None => field != "protocol" || value == "TCP",
    };
    key.iter().all(matches) && key.keys().any(|field| item.get(field).is_some())
}

pub(super) fn children(fields: &Value) -> impl Iterator<Item = (&String, Segment, &Value)> {
    let entries = fields.as_object().into_iter().flatten();
    entries.filter_map(|(name, below)| Some((name, Segment::parse(name)?, below)))
}

/// Whether `fields` has the value at this JSON pointer into `object`, or a part of it, or an atomic value around it.
pub(super) fn covers(fields: &Value, object: &Value, pointer: &str) -> bool {
    let Some(rest) = pointer.strip_prefix('/') else { return true };
    let (step, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    children(fields).any(|(_, segment, below)| {
        let found = segment.find(object).filter(|(found, _)| found == step);
        found.is_some_and(|(_, value)| is_empty(below) || covers(below, value, rest))
    })
}

/// Where a `fieldsV1` has the field at this JSON pointer, if no list is on the way.
pub(crate) fn pointer_in_entry(pointer: &str) -> String {
    pointer.replace('/', "/f:")
}

pub(crate) fn add(fields: &mut Value, more: &Value) {
    let (Value::Object(fields), Value::Object(more)) = (fields, more) else { return };
    for (key, below) in more {
        add(fields.entry(key).or_insert_with(|| json!({})), below);
    }
}

/// The part of `fields` that `manifest` declares.
pub(crate) fn declared_part(fields: &Value, manifest: &Value) -> Value {
    let mut part = Map::new();
    for (name, segment, below) in children(fields) {
        let Some((_, declared)) = segment.find(manifest) else { continue };
        let declared_below = declared_part(below, declared);
        if is_empty(below) || !is_empty(&declared_below) {
            part.insert(name.clone(), declared_below);
        }
    }
    if !part.is_empty() && fields.get(".").is_some() {
        part.insert(".".to_owned(), json!({}));
    }
    part.into()
}

/// The leaves of `fields` that `manifest` does not declare.
pub(crate) fn undeclared(fields: &Value, manifest: &Value) -> Vec<FieldPath> {
    fn visit(fields: &Value, manifest: Option<&Value>, path: &mut FieldPath, found: &mut Vec<FieldPath>) {
        if manifest.is_none() && is_empty(fields) {
            found.push(path.clone());
        }
        for (name, segment, below) in children(fields) {
            let declared = manifest.and_then(|manifest| segment.find(manifest)).map(|(_, value)| value);
            path.0.push((name.clone(), segment));
            visit(below, declared, path, found);
            path.0.pop();
        }
    }
    let mut found = Vec::new();
    visit(fields, Some(manifest), &mut FieldPath(Vec::new()), &mut found);
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_manifest_divides_an_entry_into_what_it_declares_and_what_it_does_not() {
        let (http, dns) = (r#"k:{"port":80,"protocol":"TCP"}"#, r#"k:{"port":53,"protocol":"UDP"}"#);
        let ports = json!({http: {".": {}, "f:port": {}, "f:nodePort": {}}, dns: {".": {}, "f:port": {}}});
        let fields = json!({"f:ports": ports, "f:selector": {}, "f:a/b": {}});
        let manifest = json!({"ports": [{"port": 80}, {"port": 53}], "selector": {"app": "web"}});
        let declared = json!({"f:ports": {http: {".": {}, "f:port": {}}}, "f:selector": {}});
        assert_eq!(declared_part(&fields, &manifest), declared);

        let live = json!({"a/b": 1, "ports": [{"port": 53, "protocol": "UDP"}, {"port": 80, "nodePort": 30080}]});
        let dropped = undeclared(&fields, &manifest);
        let pointers: Vec<String> = dropped.iter().map(|path| path.find(&live).unwrap().0).collect();
        assert_eq!(pointers, ["/a~1b", "/ports/0/port", "/ports/1/nodePort"]);
        assert!(dropped.iter().all(|path| path.is_in(&fields) && !path.is_in(&declared)));
    }
}
