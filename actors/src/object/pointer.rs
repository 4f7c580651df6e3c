//! Edits of JSON that cannot panic, whatever shape the input has.

use std::borrow::Cow;

use serde_json::{Map, Value};

pub(crate) fn segments(pointer: &str) -> impl Iterator<Item = Cow<'_, str>> {
    pointer.split('/').skip(1).map(|segment| match segment.contains('~') {
        true => segment.replace("~1", "/").replace("~0", "~").into(),
        false => segment.into(),
    })
}

pub(crate) fn escape(key: &str) -> Cow<'_, str> {
    if key.contains(['~', '/']) { key.replace('~', "~0").replace('/', "~1").into() } else { key.into() }
}

/// Whether the pointers name the same field, or one names a field inside the other.
pub(crate) fn overlap(a: &str, b: &str) -> bool {
    segments(a).zip(segments(b)).all(|(a, b)| a == b)
}

/// Sets the value at `pointer`, and creates missing parent maps. Does nothing if a parent is a scalar, or a list that
/// is too short.
pub(crate) fn set(root: &mut Value, pointer: &str, value: Value) {
    let target = segments(pointer).try_fold(root, |parent, segment| {
        if parent.is_null() {
            *parent = Map::new().into();
        }
        match parent {
            Value::Object(map) => Some(map.entry(segment).or_insert(Value::Null)),
            Value::Array(items) => items.get_mut(segment.parse::<usize>().ok()?),
            _ => None,
        }
    });
    if let Some(target) = target {
        *target = value;
    }
}

/// Removes a field. An item of a list becomes null instead, so that pointers to later items stay valid.
pub(crate) fn remove(root: &mut Value, pointer: &str) -> Option<Value> {
    let (parent, _) = pointer.rsplit_once('/')?;
    let last = segments(pointer).last()?;
    match root.pointer_mut(parent)? {
        Value::Object(map) => map.remove(&*last),
        Value::Array(items) => items.get_mut(last.parse::<usize>().ok()?).map(Value::take),
        _ => None,
    }
}

/// The value in `live` that corresponds to `pointer` in `manifest`. A list item with a name is found by that name,
/// because another controller may have inserted items before it.
pub(crate) fn counterpart<'a>(manifest: &Value, live: &'a Value, pointer: &str) -> Option<&'a Value> {
    let (mut manifest, mut live) = (manifest, live);
    for segment in segments(pointer) {
        if let Value::Array(items) = live {
            let index = segment.parse::<usize>().ok()?;
            manifest = manifest.get(index)?;
            live = match manifest.get("name") {
                Some(name) => items.iter().find(|item| item["name"] == *name)?,
                None => items.get(index)?,
            };
        } else {
            (manifest, live) = (&manifest[&*segment], live.get(&*segment)?);
        }
    }
    Some(live)
}

/// Only the parts of `value` that `paths` lead to.
pub(crate) fn project(value: &Value, paths: &[&[String]]) -> Option<Value> {
    if paths.iter().any(|path| path.is_empty()) {
        return Some(value.clone());
    }
    let part = |key: &str, child: &Value| {
        let below: Vec<_> = paths.iter().filter(|path| path[0] == key).map(|path| &path[1..]).collect();
        if below.is_empty() { None } else { project(child, &below) }
    };
    let parts: Value = match value {
        Value::Object(map) => map.iter().filter_map(|(key, child)| Some((key.clone(), part(key, child)?))).collect(),
        Value::Array(items) => {
            items.iter().enumerate().filter_map(|(at, child)| part(&at.to_string(), child)).collect()
        }
        _ => return None,
    };
    Some(parts).filter(|parts| !is_empty(parts))
}

/// Only the parts of `value` that `paths` lead to, or all of `value` if there are no paths.
pub(crate) fn narrow(value: Value, paths: &[Vec<String>]) -> Option<Value> {
    if paths.is_empty() { Some(value) } else { project(&value, &paths.iter().map(Vec::as_slice).collect::<Vec<_>>()) }
}

/// Removes every null field, at any depth.
pub(crate) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|_, child| !child.is_null());
            map.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Null, `{}` or `[]`.
pub(crate) fn is_empty(value: &Value) -> bool {
    value.is_null() || value.as_object().is_some_and(Map::is_empty) || value.as_array().is_some_and(Vec::is_empty)
}

pub(crate) fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

pub(crate) fn annotation_pointer(key: &str) -> String {
    format!("/metadata/annotations/{}", escape(key))
}

pub(crate) fn annotate(object: &mut Value, key: &str, value: impl Into<Value>) {
    set(object, &annotation_pointer(key), value.into());
}

pub(crate) fn unannotate(object: &mut Value, key: &str) -> Option<Value> {
    object.get_mut("metadata")?.get_mut("annotations")?.as_object_mut()?.remove(key)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn set_makes_maps_and_gives_way_to_other_shapes() {
        let mut value = json!({"list": [1], "text": "x"});
        for pointer in ["/a/b~1c", "/list/0", "/list/7", "/text/below"] {
            set(&mut value, pointer, json!(2));
        }
        assert_eq!(value, json!({"a": {"b/c": 2}, "list": [2], "text": "x"}));
    }

    #[test]
    fn a_counterpart_is_found_past_an_inserted_sidecar() {
        let manifest = json!({"containers": [{"name": "app", "image": "a"}]});
        let live = json!({"containers": [{"name": "sidecar", "image": "s"}, {"name": "app", "image": "b"}]});
        assert_eq!(counterpart(&manifest, &live, "/containers/0/image"), Some(&json!("b")));
        assert_eq!(counterpart(&manifest, &live, "/containers/0/args"), None);
    }

    #[test]
    fn a_projection_keeps_only_what_is_pointed_at() {
        let status = json!({"a": 1, "b": {"c": 2, "d": 3}, "list": [{"x": 1}, {"x": 2, "y": 3}]});
        let paths: Vec<Vec<String>> =
            ["/b/c", "/list/1/x", "/none/x"].map(|path| segments(path).map(String::from).collect()).into();
        let paths: Vec<&[String]> = paths.iter().map(Vec::as_slice).collect();
        assert_eq!(project(&status, &paths), Some(json!({"b": {"c": 2}, "list": [{"x": 2}]})));
    }
}
