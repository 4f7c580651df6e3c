//! Turns a stored object into what a client asked for, one object at a time.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::kind::{Entry, KindName};
use super::options::{Format, RowObject};
use super::table::Table;
use super::token::Version;

const META: &str = "meta.k8s.io/v1";
const PARTIAL: &str = "PartialObjectMetadata";

/// As much of an object as a caller gets.
pub struct Shown<'a> {
    pub entry: &'a Entry,
    json: Cow<'a, str>,
}

impl<'a> Shown<'a> {
    pub fn whole(entry: &'a Entry) -> Self {
        Self { entry, json: entry.object.json().unwrap_or("{}").into() }
    }

    /// Just enough for a client to drop it from its cache.
    pub fn identity(entry: &'a Entry, kind: &KindName) -> Self {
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
}

impl Renderer {
    /// Opens a list, up to where its first item goes. A table without `headings` takes those of the one before it.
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

    /// The metadata comes last, since only then is it known where the next page begins.
    pub fn end_list(&self, out: &mut Vec<u8>, metadata: &Value) {
        out.extend_from_slice(format!("],\"metadata\":{metadata}}}").as_bytes());
    }

    /// One item of a list, with `version` as its resourceVersion.
    pub fn item(&self, out: &mut Vec<u8>, shown: &Shown<'_>, version: Version) -> serde_json::Result<()> {
        let (entry, json, version) = (shown.entry, &*shown.json, version.to_string());
        let object = |whole| stamped(json, &entry.cluster, &version, whole);
        let Format::Table(carried) = self.format else {
            return serde_json::to_writer(out, &object(self.format == Format::Whole)?);
        };
        #[derive(Serialize)]
        struct Row<'a> {
            cells: Vec<Value>,
            object: Option<Fields<'a>>,
        }
        let cells = self.table.cells(entry.object.name(), &entry.cluster, json);
        let object = (carried != RowObject::Nothing).then(|| object(carried == RowObject::Whole)).transpose()?;
        serde_json::to_writer(out, &Row { cells, object })
    }

    /// An object by itself, as a get or a watch event has it.
    pub fn single(
        &self,
        out: &mut Vec<u8>,
        shown: &Shown<'_>,
        version: Version,
        headings: bool,
    ) -> serde_json::Result<()> {
        if !matches!(self.format, Format::Table(_)) {
            return self.item(out, shown, version);
        }
        self.begin_list(out, headings)?;
        self.item(out, shown, version)?;
        self.end_list(out, &json!({"resourceVersion": version.to_string()}));
        Ok(())
    }

    /// An object that is only `metadata`.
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
    Kept(&'a RawValue),
    Text(&'a str),
    Opened(Fields<'a>),
}

impl Serialize for Field<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Kept(raw) => raw.serialize(serializer),
            Self::Text(text) => text.serialize(serializer),
            Self::Opened(fields) => fields.serialize(serializer),
        }
    }
}

fn open(json: &str) -> serde_json::Result<Fields<'_>> {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json)?;
    Ok(fields.into_iter().map(|(name, raw)| (name, Field::Kept(raw))).collect())
}

/// Takes a child out to change it. One that is absent or no object counts as empty.
fn take<'a>(fields: &mut Fields<'a>, name: &str) -> Fields<'a> {
    match fields.remove(name) {
        Some(Field::Kept(raw)) => open(raw.get()).unwrap_or_default(),
        _ => Fields::new(),
    }
}

/// The object, or only its metadata, marked with its member and with our resourceVersion in place of the member's.
fn stamped<'a>(json: &'a str, cluster: &'a str, version: &'a str, whole: bool) -> serde_json::Result<Fields<'a>> {
    let mut object = open(json)?;
    let mut metadata = take(&mut object, "metadata");
    let mut annotations = take(&mut metadata, "annotations");
    annotations.insert(fleetcast_actors::api::annotations::CLUSTER.into(), Field::Text(cluster));
    metadata.insert("annotations".into(), Field::Opened(annotations));
    metadata.insert("resourceVersion".into(), Field::Text(version));
    if !whole {
        object = [("apiVersion".into(), Field::Text(META)), ("kind".into(), Field::Text(PARTIAL))].into();
    }
    object.insert("metadata".into(), Field::Opened(metadata));
    Ok(object)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(json: &str, whole: bool) -> String {
        serde_json::to_string(&stamped(json, "east", "7", whole).unwrap()).unwrap()
    }

    #[test]
    fn a_member_cannot_claim_another_origin_and_the_rest_is_untouched() {
        let json = r#"{"spec":{"z":1e400,"a":"\u003c"},"metadata":{"annotations":{"a":"b","fleetcast.io\/cluster":"west"},"resourceVersion":"1"}}"#;
        let expected = r#"{"metadata":{"annotations":{"a":"b","fleetcast.io/cluster":"east"},"resourceVersion":"7"},"spec":{"z":1e400,"a":"\u003c"}}"#;
        assert_eq!(stamp(json, true), expected);
    }

    #[test]
    fn metadata_alone_has_no_body() {
        let json = r#"{"kind":"Secret","data":{"a":"Yg=="},"metadata":{"name":"n","annotations":null}}"#;
        let metadata = json!({"name": "n", "resourceVersion": "7", "annotations": {"fleetcast.io/cluster": "east"}});
        let expected = json!({"apiVersion": META, "kind": PARTIAL, "metadata": metadata});
        assert_eq!(serde_json::from_str::<Value>(&stamp(json, false)).unwrap(), expected);
    }
}
