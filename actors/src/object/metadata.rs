//! An object's metadata, packed into one allocation.

use std::{borrow::Cow, collections::BTreeMap, fmt, sync::Arc};

use kube::core::{Selector, SelectorExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::identity::namespace_of;

/// kubectl keeps a copy of the whole object in this annotation.
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const MAX_ANNOTATION_BYTES: usize = 1024;
/// The most that [`Metadata::capped`] keeps of the annotations, of the labels, and of each list.
const MAX_PART_BYTES: usize = 4096;
/// Separates the packed fields. JSON text never contains this character unescaped.
const SEPARATOR: char = '\0';

/// The packed fields, in order. `Labels`, `Annotations` and `Rest` are JSON, or empty.
#[derive(Clone, Copy)]
enum Field {
    Key,
    Uid,
    ResourceVersion,
    Created,
    Generation,
    Labels,
    Annotations,
    Rest,
}

/// An object's metadata. This is a separate type, so that no rule can mistake it for a whole object that has no spec.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Metadata(Arc<str>);

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    metadata: WireMetadata<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireMetadata<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    namespace: Option<&'a str>,
    uid: Option<&'a str>,
    resource_version: Option<&'a str>,
    creation_timestamp: Option<&'a str>,
    generation: Option<&'a RawValue>,
    labels: Option<&'a RawValue>,
    annotations: Option<BTreeMap<&'a str, &'a RawValue>>,
    generate_name: Option<&'a RawValue>,
    deletion_timestamp: Option<&'a RawValue>,
    finalizers: Option<&'a RawValue>,
    owner_references: Option<&'a RawValue>,
}

/// The fields that few objects have.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Rest {
    pub deletion_timestamp: Option<String>,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<Owner>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

/// A resourceVersion as a number, for ordering within one resource. It is 0 if the resourceVersion is not a number.
pub(crate) fn revision(resource_version: &str) -> u64 {
    resource_version.parse().unwrap_or(0)
}

/// Decodes a reply as UTF-8. The strict check comes first, because it is several times as fast as the lossy one.
pub(crate) fn as_text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

impl Metadata {
    pub fn of_reply(reply: &[u8]) -> Option<Self> {
        Self::decode(&as_text(reply))
    }

    /// Decodes the metadata of a whole object, and skips the other fields.
    pub fn decode(object: &str) -> Option<Self> {
        let wire = serde_json::from_str::<Envelope>(object).ok()?.metadata;
        if wire.name.is_empty() || wire.name.contains(SEPARATOR) {
            return None;
        }
        let mut packed = String::with_capacity(512);
        packed.extend([wire.namespace.unwrap_or_default(), "/", &wire.name]);
        let (generation, labels) = (wire.generation.map(RawValue::get), wire.labels.map(RawValue::get));
        for field in [wire.uid, wire.resource_version, wire.creation_timestamp, generation, labels, None] {
            packed.push(SEPARATOR);
            packed.push_str(field.unwrap_or_default());
        }
        let annotations = wire.annotations.into_iter().flatten();
        let texts = annotations.filter(|(_, value)| value.get().starts_with('"'));
        push_map(&mut packed, texts.filter(|(key, value)| *key != LAST_APPLIED && is_small(value)));
        packed.push(SEPARATOR);
        let rest = [
            ("generateName", wire.generate_name),
            ("deletionTimestamp", wire.deletion_timestamp),
            ("finalizers", wire.finalizers),
            ("ownerReferences", wire.owner_references),
        ];
        push_map(&mut packed, rest.into_iter().filter_map(|(key, value)| Some((key, value?))));
        Some(Self(packed.into()))
    }

    /// This metadata with only as many annotations, finalizers and owners as fit in 4 KiB each. With `caps_labels`, the
    /// same goes for labels. The keys of Fleetcast and Karmada come first, since they say whose the object is.
    pub fn capped(self, caps_labels: bool) -> Self {
        if !self.is_over_cap() {
            return self;
        }
        let mut fields: Vec<String> = self.0.split(SEPARATOR).map(str::to_owned).collect();
        for map in [Field::Annotations].into_iter().chain(caps_labels.then_some(Field::Labels)) {
            let entries: BTreeMap<&str, &RawValue> = serde_json::from_str(self.field(map)).unwrap_or_default();
            let mut entries: Vec<_> = entries.into_iter().collect();
            entries.sort_by_key(|(key, _)| !(key.contains("fleetcast.io/") || key.contains("karmada.io/")));
            fields[map as usize].clear();
            push_map(
                &mut fields[map as usize],
                fitting(entries, |(key, value)| key.len() + value.get().len() + 4).into_iter(),
            );
        }
        let mut rest: BTreeMap<&str, Box<RawValue>> = serde_json::from_str(self.field(Field::Rest)).unwrap_or_default();
        for value in rest.values_mut().filter(|value| value.get().len() > MAX_PART_BYTES) {
            let items: Vec<&RawValue> = serde_json::from_str(value.get()).unwrap_or_default();
            *value = serde_json::value::to_raw_value(&fitting(items, |item| item.get().len() + 1)).unwrap_or_default();
        }
        fields[Field::Rest as usize].clear();
        push_map(&mut fields[Field::Rest as usize], rest.iter().map(|(key, value)| (*key, &**value)));
        Self(fields.join(&SEPARATOR.to_string()).into())
    }

    /// Whether [`Self::capped`] may leave anything out.
    pub fn is_over_cap(&self) -> bool {
        self.size() > MAX_PART_BYTES
    }

    /// Whether [`Self::capped`] may leave out labels.
    pub fn has_many_labels(&self) -> bool {
        self.is_over_cap() && self.field(Field::Labels).len() >= MAX_PART_BYTES
    }

    fn field(&self, field: Field) -> &str {
        self.0.split(SEPARATOR).nth(field as usize).unwrap_or_default()
    }

    /// `namespace/name`.
    pub fn key(&self) -> &str {
        self.field(Field::Key)
    }

    pub fn namespace(&self) -> &str {
        namespace_of(self.key())
    }

    pub fn name(&self) -> &str {
        self.key().split_once('/').map_or("", |(_, name)| name)
    }

    pub fn uid(&self) -> &str {
        self.field(Field::Uid)
    }

    pub fn resource_version(&self) -> &str {
        self.field(Field::ResourceVersion)
    }

    pub fn revision(&self) -> u64 {
        revision(self.resource_version())
    }

    pub fn generation(&self) -> Option<i64> {
        self.field(Field::Generation).parse().ok()
    }

    /// Valid labels need no escapes in JSON, so the keys and values can be borrowed.
    pub fn labels(&self) -> BTreeMap<&str, &str> {
        serde_json::from_str(self.field(Field::Labels)).unwrap_or_default()
    }

    pub fn matches(&self, selector: &Selector) -> bool {
        selector.selects_all() || selector.matches(&serde_json::from_str(self.field(Field::Labels)).unwrap_or_default())
    }

    pub fn annotation(&self, key: &str) -> Option<String> {
        let json = self.field(Field::Annotations);
        // All values are strings, there is no white space between them, and a quote within a string follows a backslash.
        // So only a key can match.
        let value = memchr::memmem::find_iter(json.as_bytes(), key).find_map(|at| {
            let begins_key = json[..at].ends_with("{\"") || json[..at].ends_with(",\"");
            json[at + key.len()..].strip_prefix("\":").filter(|_| begins_key)
        })?;
        String::deserialize(&mut serde_json::Deserializer::from_str(value)).ok()
    }

    pub fn annotations(&self) -> BTreeMap<String, String> {
        serde_json::from_str(self.field(Field::Annotations)).unwrap_or_default()
    }

    pub fn rest(&self) -> Rest {
        serde_json::from_str(self.field(Field::Rest)).unwrap_or_default()
    }

    /// A quick test that decodes nothing. If it is false, no owner's name contains `text`.
    pub fn may_have_owner(&self, text: &str) -> bool {
        self.field(Field::Rest).contains(text)
    }

    /// The `metadata` field as the server sent it, without the parts that [`Self::decode`] drops.
    pub fn to_value(&self) -> Value {
        let json = |field| serde_json::from_str::<Value>(self.field(field)).unwrap_or_default();
        let mut fields = json(Field::Rest).as_object().cloned().unwrap_or_default();
        let texts = [
            ("name", self.name()),
            ("namespace", self.namespace()),
            ("uid", self.uid()),
            ("resourceVersion", self.resource_version()),
            ("creationTimestamp", self.field(Field::Created)),
        ];
        fields.extend(
            texts.into_iter().filter(|(_, text)| !text.is_empty()).map(|(key, text)| (key.into(), text.into())),
        );
        let others =
            [("generation", Field::Generation), ("labels", Field::Labels), ("annotations", Field::Annotations)];
        fields.extend(
            others.map(|(key, field)| (key.into(), json(field))).into_iter().filter(|(_, value)| !value.is_null()),
        );
        fields.into()
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// The first `length` bytes of the packed text. With the length of the key, this is a faster [`Self::key`].
    pub fn prefix(&self, length: usize) -> &str {
        self.0.get(..length).unwrap_or_default()
    }
}

impl fmt::Debug for Metadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.key(), self.resource_version())
    }
}

/// The first of `items` that fit in [`MAX_PART_BYTES`] together.
fn fitting<T>(mut items: Vec<T>, size: impl Fn(&T) -> usize) -> Vec<T> {
    let mut total = 0;
    items.retain(|item| {
        total += size(item);
        total <= MAX_PART_BYTES
    });
    items
}

fn is_small(json_string: &RawValue) -> bool {
    // In JSON, one byte can take up to six.
    match json_string.get().len().saturating_sub(2) {
        ..=MAX_ANNOTATION_BYTES => true,
        length if length > 6 * MAX_ANNOTATION_BYTES => false,
        _ => serde_json::from_str::<String>(json_string.get()).is_ok_and(|text| text.len() <= MAX_ANNOTATION_BYTES),
    }
}

/// Appends the entries as a JSON object, or nothing if there are none. The keys must need no escapes.
fn push_map<'a>(packed: &mut String, entries: impl Iterator<Item = (&'a str, &'a RawValue)>) {
    let start = packed.len();
    for (key, value) in entries {
        packed.extend([if packed.len() == start { "{\"" } else { ",\"" }, key, "\":", value.get()]);
    }
    if packed.len() > start {
        packed.push('}');
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn all_metadata_is_kept_except_fields_that_can_copy_the_body() {
        let kept = json!({
            "name": "a<b", "namespace": "ns", "uid": "u", "resourceVersion": "7", "generation": 2, "generateName": "a",
            "creationTimestamp": "2026-01-01T00:00:00Z", "labels": {"x": "y"}, "finalizers": ["f"],
            "annotations": {"small": "line\n\0", "escaped": "\n".repeat(1024)},
            "ownerReferences": [{"kind": "ReplicaSet", "name": "r", "uid": "v", "controller": true}],
        });
        let mut object = json!({"metadata": kept, "data": "body"});
        object["metadata"]["managedFields"] = json!([{"manager": "m"}]);
        object["metadata"]["annotations"][LAST_APPLIED] = json!("{}");
        object["metadata"]["annotations"]["large"] = json!("x".repeat(1025));

        let metadata = Metadata::decode(&object.to_string()).unwrap();
        assert_eq!(metadata.to_value(), kept);
        assert_eq!((metadata.key(), metadata.revision()), ("ns/a<b", 7));
        assert_eq!(metadata.annotation("small").as_deref(), Some("line\n\0"));
        assert_eq!(metadata.rest().owner_references[0].uid, "v");
    }

    #[test]
    fn no_other_key_and_no_value_passes_for_an_annotation() {
        let others = json!({"a": r#"{"owner":"x","owner":"y"}"#, "b": "owner", "c": ",", "d": {"owner": "w"}, "my-owner": "z", "owners": "z"});
        let owner = |annotations: &Value| {
            let object = json!({"metadata": {"name": "n", "annotations": annotations}});
            Metadata::decode(&format!("{object:#}")).unwrap().annotation("owner")
        };
        assert_eq!(owner(&others), None);
        for mut annotations in [others, json!({})] {
            annotations["owner"] = json!("a \"team\"");
            assert_eq!(owner(&annotations).as_deref(), Some("a \"team\""));
        }
    }

    #[test]
    fn what_has_no_usable_name_is_not_decoded() {
        for object in
            ["7", "{}", r#"{"metadata":{}}"#, r#"{"metadata":{"name":1}}"#, r#"{"metadata":{"name":"a\u0000"}}"#]
        {
            assert_eq!(Metadata::decode(object), None, "{object}");
        }
    }
}
