//! How the answer of a retain rule differs from the manifest.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::object::pointer;

/// The JSON pointer and the new value of each field that a rule has changed. Null is for a field that it has removed.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct RetainedValues(Vec<(String, Value)>);

impl RetainedValues {
    pub fn between(manifest: &Value, answer: &Value) -> Self {
        let mut values = Self::default();
        values.add(String::new(), manifest, answer);
        values
    }

    fn add(&mut self, path: String, declared: &Value, retained: &Value) {
        match (declared, retained) {
            _ if declared == retained => {}
            // A script never sees a null, so `{creationTimestamp: null}` comes back as nothing.
            (Value::Object(fields), Value::Null) if !fields.is_empty() && fields.values().all(Value::is_null) => {}
            (Value::Object(_) | Value::Null, Value::Object(fields)) if !fields.is_empty() => {
                let declared_keys = declared.as_object().into_iter().flat_map(|declared| declared.keys());
                for key in BTreeSet::from_iter(fields.keys().chain(declared_keys)) {
                    self.add(format!("{path}/{}", pointer::escape(key)), &declared[key], &retained[key]);
                }
            }
            (Value::Array(declared), Value::Array(retained)) if declared.len() == retained.len() => {
                for (index, (declared, retained)) in declared.iter().zip(retained).enumerate() {
                    self.add(format!("{path}/{index}"), declared, retained);
                }
            }
            _ => self.0.push((path, retained.clone())),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn set_in(&self, manifest: &mut Value) {
        for (path, value) in &self.0 {
            match value {
                Value::Null => drop(pointer::remove(manifest, path)),
                value => pointer::set(manifest, path, value.clone()),
            }
        }
    }

    pub fn overlap(&self, path: &str) -> bool {
        self.0.iter().any(|(changed, _)| pointer::overlap(changed, path))
    }

    /// The fields whose value the rule has taken from `live`.
    pub fn taken_from<'a>(&'a self, live: &'a Value) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(|(path, value)| live.pointer(path) == Some(value)).map(|(path, _)| path.as_str())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_values_name_only_what_has_changed_and_give_the_answer_back() {
        let manifest = json!({"a": 1, "map": {"b/c": 1}, "list": [{"d": 1}, {"d": 2}]});
        for (change, paths) in [
            (json!({}), &[][..]),
            (json!({"a": 2, "map": {"b/c": 2}}), &["/a", "/map/b~1c"]),
            (json!({"map": null}), &["/map"]),
            (json!({"new": {"deep": {"e": 1}, "empty": {}}}), &["/new/deep/e", "/new/empty"]),
            (json!({"list": [{"d": 1}, {"e": 2}]}), &["/list/1/d", "/list/1/e"]),
            (json!({"list": [{"d": 1}]}), &["/list"]),
        ] {
            let (mut answer, mut rebuilt) = (manifest.clone(), manifest.clone());
            json_patch::merge(&mut answer, &change);
            let values = RetainedValues::between(&manifest, &answer);
            values.set_in(&mut rebuilt);
            assert_eq!(Vec::from_iter(values.0.iter().map(|(path, _)| path.as_str())), paths);
            assert_eq!(rebuilt, answer);
        }
        let with_nulls = json!({"a": 1, "b": null, "metadata": {"creationTimestamp": null}});
        assert!(RetainedValues::between(&with_nulls, &json!({"a": 1})).is_empty());
    }
}
