//! `--spec FILE`: the parts of a spec that have no flag.

use std::path::Path;

use fleetcast_actors::api::{Work, WorkSet};
use kube::CustomResourceExt;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use crate::cli::{files, output};

/// The fields that the command sets itself, each with where it comes from.
const SET_BY_FLAGS: [(&str, &str); 5] = [
    ("cluster", "--cluster"),
    ("clusterSelector", "--selector or --all"),
    ("manifests", "-f"),
    ("manifestsFrom", "-f"),
    ("pinned", "a WorkSet"),
];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    File(#[from] files::Error),
    #[error("{file}: the spec of a {kind} has no field {path:?}; the fields there are {known}")]
    UnknownField { file: String, kind: &'static str, path: String, known: String },
    #[error("{file}: remove {field}, which comes from {flag}")]
    SetByFlag { file: String, field: &'static str, flag: &'static str },
    #[error("{file} does not fit the spec")]
    Invalid {
        file: String,
        #[source]
        source: serde_path_to_error::Error<serde_json::Error>,
    },
}

pub struct SpecFile {
    name: String,
    fields: Map<String, Value>,
}

impl SpecFile {
    pub fn read(path: &Path, is_set: bool) -> Result<Self, Error> {
        let (fields, warnings) = files::read_mapping(path)?;
        warnings.iter().for_each(|warning| output::warn(warning));
        Self::checked(path.display().to_string(), fields, is_set)
    }

    fn checked(file: String, fields: Map<String, Value>, is_set: bool) -> Result<Self, Error> {
        let (kind, crd) = if is_set { ("WorkSet", WorkSet::crd()) } else { ("Work", Work::crd()) };
        let schema = json!(crd)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"].take();
        let whole = Value::from(fields.clone());
        if let Some((path, known)) = unknown_field(&whole, &schema) {
            return Err(Error::UnknownField { file, kind, path: path.trim_start_matches('.').to_owned(), known });
        }
        let is_given = |field: &str| whole.get(field).or(whole["template"].get(field)).is_some();
        match SET_BY_FLAGS.into_iter().find(|(field, _)| is_given(field)) {
            Some((field, flag)) => Err(Error::SetByFlag { file, field, flag }),
            None => Ok(Self { name: file, fields }),
        }
    }

    /// Each field of the file, or of its `template`, replaces that field of `spec`. A null removes it.
    pub fn edit<Spec: Serialize + DeserializeOwned>(&self, spec: &mut Spec) -> Result<(), Error> {
        let mut edited = json!(spec);
        for (field, value) in &self.fields {
            match value {
                Value::Object(template) if field == "template" => {
                    template.iter().for_each(|(field, value)| replace(&mut edited["template"], field, value));
                }
                Value::Null if field == "template" => {}
                _ => replace(&mut edited, field, value),
            }
        }
        let invalid = |source| Error::Invalid { file: self.name.clone(), source };
        *spec = serde_path_to_error::deserialize(edited).map_err(invalid)?;
        Ok(())
    }
}

fn replace(parent: &mut Value, field: &str, value: &Value) {
    let Some(parent) = parent.as_object_mut() else { return };
    match value {
        Value::Null => parent.remove(field),
        _ => parent.insert(field.to_owned(), value.clone()),
    };
}

/// The path of the first field that `schema` lacks, and the fields that it has there. Decoding would drop it silently.
fn unknown_field(value: &Value, schema: &Value) -> Option<(String, String)> {
    let below = |step: String, (path, known): (String, String)| (step + &path, known);
    if let Some(items) = value.as_array() {
        let in_item = |(index, item)| Some(below(format!("[{index}]"), unknown_field(item, &schema["items"])?));
        return items.iter().enumerate().find_map(in_item);
    }
    let properties = schema["properties"].as_object()?;
    value.as_object()?.iter().find_map(|(field, value)| match properties.get(field) {
        Some(schema) => Some(below(format!(".{field}"), unknown_field(value, schema)?)),
        None => Some((format!(".{field}"), Vec::from_iter(properties.keys().map(String::as_str)).join(", "))),
    })
}

#[cfg(test)]
mod tests {
    use fleetcast_actors::{api::WorkSetSpec, internal::error_chain};

    use super::*;

    fn edited(fields: Value) -> Result<Value, String> {
        let stored =
            json!({"clusterSelector": {}, "rollout": {}, "template": {"values": {"a": 1}, "defaultNamespace": "shop"}});
        let mut spec: WorkSetSpec = serde_json::from_value(stored).unwrap();
        let file = SpecFile::checked("spec.yaml".to_owned(), serde_json::from_value(fields).unwrap(), true);
        file.and_then(|file| file.edit(&mut spec)).map(|()| json!(spec)).map_err(|error| error_chain(&error))
    }

    #[test]
    fn a_field_of_the_file_replaces_that_field_and_no_other() {
        let spec = edited(json!({"rollout": null, "template": {"values": {"any": {"key": 2}}}})).unwrap();
        assert_eq!((spec.get("rollout"), &spec["template"]["values"]), (None, &json!({"any": {"key": 2}})));
        assert_eq!(spec["template"]["defaultNamespace"], "shop");
    }

    #[test]
    fn a_mistake_is_named() {
        for (fields, expected) in [
            (
                json!({"spec": {}}),
                r#"no field "spec"; the fields there are clusterSelector, overrides, revisionHistoryLimit, rollout, template"#,
            ),
            (json!({"overrides": [{"clusterSelector": {"env": "prod"}}]}), r#""overrides[0].clusterSelector.env""#),
            (json!({"overrides": [{"values": {}}]}), "overrides[0]: missing field `clusterSelector`"),
            (json!({"template": {"manifests": []}}), "remove manifests, which comes from -f"),
        ] {
            let error = edited(fields).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
