//! Turns a stored object into what a client asked for, one object at a time.

use std::borrow::Cow;
use std::collections::BTreeMap;

use fleetcast_actors::api::annotations::CLUSTER;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::options::{Format, RowObject};
use super::references;
use crate::search::cache::kind::CachedObject;
use crate::search::cache::version::ResourceVersion;
use crate::search::kind_name::KindName;
use crate::search::table::Table;

const META: &str = "meta.k8s.io/v1";
const PARTIAL: &str = "PartialObjectMetadata";

/// The JSON of an object that a caller may see.
pub struct VisibleObject<'a> {
    pub entry: &'a CachedObject,
    json: Cow<'a, str>,
}

impl<'a> VisibleObject<'a> {
    pub fn whole(entry: &'a CachedObject) -> Self {
        Self { entry, json: entry.object.json().unwrap_or("{}").into() }
    }

    /// Only the fields that a client needs to remove the object from its cache.
    pub fn identity(entry: &'a CachedObject, kind: &KindName) -> Self {
        let object = &entry.object;
        let mut metadata = json!({"name": object.name(), "uid": object.uid(), "labels": object.labels()});
        if let Some(namespace) = object.namespace() {
            metadata["namespace"] = namespace.into();
        }
        let json = json!({"apiVersion": kind.api_version(), "kind": kind.kind, "metadata": metadata});
        Self { entry, json: json.to_string().into() }
    }
}

pub struct Renderer {
    pub kind: KindName,
    pub format: Format,
    /// Used only by `Format::Table`.
    pub table: Table,
    /// Each object is named `NAME@MEMBER`.
    pub has_unique_names: bool,
}

impl Renderer {
    /// Writes a list up to its first item. If a table has no `headings`, the client uses the headings of the previous
    /// table.
    pub fn begin_list(&self, out: &mut Vec<u8>, headings: bool) -> serde_json::Result<()> {
        let (head, items) = match self.format {
            Format::Whole => {
                (json!({"apiVersion": self.kind.api_version(), "kind": format!("{}List", self.kind.kind)}), "items")
            }
            Format::Metadata => (json!({"apiVersion": META, "kind": format!("{PARTIAL}List")}), "items"),
            Format::Table(_) => {
                let columns = headings.then(|| self.table.headings());
                (json!({"apiVersion": META, "kind": "Table", "columnDefinitions": columns}), "rows")
            }
        };
        serde_json::to_writer(&mut *out, &head)?;
        out.pop();
        out.extend_from_slice(format!(",\"{items}\":[").as_bytes());
        Ok(())
    }

    /// The metadata is written last, because the continue token is known only at the end of the page.
    pub fn end_list(&self, out: &mut Vec<u8>, metadata: &Value) {
        out.extend_from_slice(format!("],\"metadata\":{metadata}}}").as_bytes());
    }

    /// One item of a list, with `version` as its resourceVersion.
    pub fn item(
        &self,
        out: &mut Vec<u8>,
        visible: &VisibleObject<'_>,
        version: ResourceVersion,
    ) -> serde_json::Result<()> {
        let VisibleObject { entry, json } = visible;
        let version = version.to_string();
        let renamed =
            self.has_unique_names.then(|| references::within_member(&self.kind, json, &entry.cluster)).flatten();
        let json = renamed.as_deref().unwrap_or(json);
        let unique_name = self.has_unique_names.then(|| format!("{}@{}", entry.object.name(), entry.cluster));
        let object = |whole| with_search_metadata(json, &entry.cluster, unique_name.as_deref(), &version, whole);
        let Format::Table(row_object) = self.format else {
            return serde_json::to_writer(out, &object(self.format == Format::Whole)?);
        };
        #[derive(Serialize)]
        struct Row<'a> {
            cells: Vec<Value>,
            object: Option<Fields<'a>>,
        }
        let cells = self.table.cells(unique_name.as_deref().unwrap_or(entry.object.name()), &entry.cluster, json);
        let object = (row_object != RowObject::Nothing).then(|| object(row_object == RowObject::Whole)).transpose()?;
        serde_json::to_writer(out, &Row { cells, object })
    }

    /// Writes one object outside a list, for a get or a watch event.
    pub fn single(
        &self,
        out: &mut Vec<u8>,
        visible: &VisibleObject<'_>,
        version: ResourceVersion,
        headings: bool,
    ) -> serde_json::Result<()> {
        if !matches!(self.format, Format::Table(_)) {
            return self.item(out, visible, version);
        }
        self.begin_list(out, headings)?;
        self.item(out, visible, version)?;
        self.end_list(out, &json!({"resourceVersion": version.to_string()}));
        Ok(())
    }

    /// The object of a bookmark event, which has only `metadata`.
    pub fn bookmark(&self, metadata: &Value) -> Value {
        match self.format {
            Format::Whole => {
                json!({"apiVersion": self.kind.api_version(), "kind": self.kind.kind, "metadata": metadata})
            }
            Format::Metadata => json!({"apiVersion": META, "kind": PARTIAL, "metadata": metadata}),
            Format::Table(_) => json!({"apiVersion": META, "kind": "Table", "metadata": metadata, "rows": []}),
        }
    }
}

/// A JSON object of which only the changed parts are decoded.
type Fields<'a> = BTreeMap<String, Field<'a>>;

enum Field<'a> {
    Raw(&'a RawValue),
    Text(&'a str),
    Object(Fields<'a>),
}

impl Serialize for Field<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Raw(raw) => raw.serialize(serializer),
            Self::Text(text) => text.serialize(serializer),
            Self::Object(fields) => fields.serialize(serializer),
        }
    }
}

fn parse_fields(json: &str) -> serde_json::Result<Fields<'_>> {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json)?;
    Ok(fields.into_iter().map(|(name, raw)| (name, Field::Raw(raw))).collect())
}

/// Removes a field and parses it as an object. A field that is absent or is not an object gives an empty map.
fn take_object<'a>(fields: &mut Fields<'a>, name: &str) -> Fields<'a> {
    match fields.remove(name) {
        Some(Field::Raw(raw)) => parse_fields(raw.get()).unwrap_or_default(),
        _ => Fields::new(),
    }
}

/// The object, or only its metadata. Adds the annotation that names the member, and replaces the member's
/// resourceVersion with the index's. With a `new_name`, a label names the member too.
fn with_search_metadata<'a>(
    json: &'a str,
    cluster: &'a str,
    new_name: Option<&'a str>,
    version: &'a str,
    whole: bool,
) -> serde_json::Result<Fields<'a>> {
    let mut object = parse_fields(json)?;
    let mut metadata = take_object(&mut object, "metadata");
    let mut annotations = take_object(&mut metadata, "annotations");
    annotations.insert(CLUSTER.into(), Field::Text(cluster));
    metadata.insert("annotations".into(), Field::Object(annotations));
    metadata.insert("resourceVersion".into(), Field::Text(version));
    if let Some(name) = new_name {
        let mut labels = take_object(&mut metadata, "labels");
        labels.insert(CLUSTER.into(), Field::Text(cluster));
        metadata.extend([("name".into(), Field::Text(name)), ("labels".into(), Field::Object(labels))]);
    }
    if !whole {
        object = [("apiVersion".into(), Field::Text(META)), ("kind".into(), Field::Text(PARTIAL))].into();
    }
    object.insert("metadata".into(), Field::Object(metadata));
    Ok(object)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(json: &str, whole: bool) -> String {
        serde_json::to_string(&with_search_metadata(json, "east", None, "7", whole).unwrap()).unwrap()
    }

    #[test]
    fn a_member_cannot_claim_another_origin_and_the_rest_is_untouched() {
        let json = r#"{"spec":{"z":1e400,"a":"\u003c"},"metadata":{"annotations":{"a":"b","fleetcast.io\/cluster":"west"},"resourceVersion":"1"}}"#;
        let expected = r#"{"metadata":{"annotations":{"a":"b","fleetcast.io/cluster":"east"},"resourceVersion":"7"},"spec":{"z":1e400,"a":"\u003c"}}"#;
        assert_eq!(render(json, true), expected);
    }

    #[test]
    fn metadata_alone_has_no_body() {
        let json = r#"{"kind":"Secret","data":{"a":"Yg=="},"metadata":{"name":"n","annotations":null}}"#;
        let metadata = json!({"name": "n", "resourceVersion": "7", "annotations": {"fleetcast.io/cluster": "east"}});
        let expected = json!({"apiVersion": META, "kind": PARTIAL, "metadata": metadata});
        assert_eq!(serde_json::from_str::<Value>(&render(json, false)).unwrap(), expected);
    }
}
