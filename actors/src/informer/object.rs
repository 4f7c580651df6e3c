//! An object as informers and subscriptions hold it.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock},
};

use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{
    api::annotations,
    client::Resource,
    object::{
        Live,
        metadata::Metadata,
        packed::{Packed, PackedObject},
    },
    rules::{apply::managers, fields, health::history::WriteTimes, policy::Policy},
};

/// An object on a member. It always has its metadata, and has its body if whole objects were asked for. Clones share
/// the same bytes.
#[derive(Clone)]
pub struct Object {
    pub(crate) metadata: Metadata,
    pub(crate) body: Option<Arc<Body>>,
}

/// A whole object as JSON text, which takes a fraction of the memory of a `Value`.
pub(crate) struct Body {
    /// Without `managedFields`.
    json: Json,
    /// The `fieldsV1` of our own `managedFields` entries.
    our_fields: Option<Packed>,
    /// The time of our newest `managedFields` entry, in seconds since 1970. Zero if there is none.
    written_at: u32,
    /// The same for the entries that own a part of the status. `u32::MAX` if the server keeps no entries.
    status_written_at: u32,
    is_rewritten: bool,
    has_suspender_entry: bool,
    has_suspender_replicas: bool,
    has_predecessor_entry: bool,
    has_foreign_hash: bool,
    has_foreign_resume: bool,
}

enum Json {
    /// For subscribers, which borrow the text.
    Plain(Box<str>),
    /// For a Work, which reads the object only when it changes. The text is kept too if a later subscriber asks for it.
    Packed(PackedObject, OnceLock<Box<str>>),
}

impl Json {
    fn text(&self) -> &str {
        match self {
            Self::Plain(text) => text,
            Self::Packed(packed, text) => text.get_or_init(|| packed.text().into()),
        }
    }

    fn uncached_text(&self) -> Cow<'_, str> {
        match self {
            Self::Plain(text) => Cow::Borrowed(text),
            Self::Packed(packed, _) => packed.text().into(),
        }
    }
}

#[derive(Deserialize)]
struct ManagedFieldsEntry<'a> {
    manager: Option<String>,
    operation: Option<&'a str>,
    subresource: Option<&'a str>,
    time: Option<&'a str>,
    #[serde(borrow, rename = "fieldsV1")]
    fields: Option<&'a RawValue>,
}

/// In seconds since 1970. Zero if no entry has a time.
fn newest_time<'a>(entries: impl Iterator<Item = &'a ManagedFieldsEntry<'a>>) -> u32 {
    let newest = entries.filter_map(|entry| entry.time).max();
    newest.and_then(|time| time.parse::<Timestamp>().ok()?.as_second().try_into().ok()).unwrap_or_default()
}

fn timestamp(seconds: u32) -> Option<Timestamp> {
    Timestamp::from_second(seconds.into()).ok().filter(|_| seconds != 0)
}

impl Body {
    /// `json` is the object as it was served. With `metadata_to_pack_with`, it is kept compressed.
    pub(super) fn new(
        json: &str,
        resource: &Resource,
        policy: &Policy,
        metadata_to_pack_with: Option<&Metadata>,
    ) -> serde_json::Result<Self> {
        let (field_manager, predecessors) = (&*policy.field_manager, policy.dialect.predecessors());
        let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(json)?;
        let mut metadata: BTreeMap<&str, &RawValue> =
            serde_json::from_str(fields.get("metadata").map_or("{}", |metadata| metadata.get()))?;
        let entries: Option<Vec<ManagedFieldsEntry>> =
            metadata.remove("managedFields").and_then(|entries| serde_json::from_str(entries.get()).ok());
        let entries = entries.unwrap_or_default();
        let is_by = |manager: &str, entry: &ManagedFieldsEntry| {
            entry.manager.as_deref() == Some(manager) && entry.subresource.is_none()
        };
        let our_entry = |operation| {
            let entry = entries.iter().find(|entry| is_by(field_manager, entry) && entry.operation == Some(operation));
            entry?.fields.map(RawValue::get)
        };
        let rewritten =
            our_entry("Update").and_then(|json| serde_json::from_str(json).ok()).filter(managers::is_rewrite);
        let is_rewritten = rewritten.is_some();
        let our_fields = match rewritten {
            Some(mut all) => {
                fields::add(&mut all, &serde_json::from_str(our_entry("Apply").unwrap_or("{}"))?);
                Packed::of(&all)
            }
            None => our_entry("Apply").map(Packed::new),
        };
        let suspender = managers::suspender(field_manager);
        let is_foreign = |annotation: &str| {
            let key = format!("\"f:{annotation}\"");
            let owns = |entry: &&ManagedFieldsEntry| entry.fields.is_some_and(|fields| fields.get().contains(&key));
            let mut owners = entries.iter().filter(owns).peekable();
            owners.peek().is_some() && !owners.any(|entry| is_by(field_manager, entry) || is_by(&suspender, entry))
        };
        let mark = policy.dialect.mark_of_predecessors().map(|annotation| format!("\"f:{annotation}\""));
        let is_of_predecessor = |entry: &ManagedFieldsEntry| {
            let has_set_mark =
                mark.as_ref().zip(entry.fields).is_some_and(|(mark, fields)| fields.get().contains(mark));
            let is_other_update =
                entry.operation == Some("Update") && entry.subresource.is_none() && !is_by(field_manager, entry);
            has_set_mark && is_other_update || predecessors.iter().any(|name| is_by(name, entry))
        };
        let written_at = newest_time(entries.iter().filter(|entry| is_by(field_manager, entry)));
        let owns_status =
            |entry: &&ManagedFieldsEntry| entry.fields.is_some_and(|fields| fields.get().contains("\"f:status\""));
        let is_status_undated = entries.is_empty() && fields.contains_key("status");
        let status_written_at =
            if is_status_undated { u32::MAX } else { newest_time(entries.iter().filter(owns_status)) };
        let is_deployment = resource.kind.as_str() == "Deployment.apps";

        // In a list of a built-in kind, the items have no `apiVersion` and no `kind`.
        let raw = serde_json::value::to_raw_value;
        let (api_version, kind) = (raw(&resource.api_version())?, raw(&resource.kind.name().to_owned())?);
        let metadata = serde_json::value::to_raw_value(&metadata)?;
        fields.extend([("apiVersion".into(), &*api_version), ("kind".into(), &*kind), ("metadata".into(), &*metadata)]);
        let text = serde_json::to_string(&fields)?;
        let stopped_replicas = |entry: &ManagedFieldsEntry| {
            is_by(&suspender, entry) && entry.fields.is_some_and(|fields| fields.get().contains("\"f:replicas\""))
        };
        Ok(Self {
            // Copy into an allocation of the exact size. Shrinking in place would leave a gap in the heap after each
            // object.
            json: match metadata_to_pack_with {
                Some(metadata) => Json::Packed(PackedObject::new(&text, metadata.clone()), OnceLock::new()),
                None => Json::Plain(text.as_str().into()),
            },
            has_suspender_replicas: is_deployment && entries.iter().any(stopped_replicas),
            our_fields,
            written_at,
            status_written_at,
            is_rewritten,
            has_suspender_entry: entries.iter().any(|entry| is_by(&suspender, entry)),
            has_predecessor_entry: entries.iter().any(is_of_predecessor),
            has_foreign_hash: is_deployment && is_foreign(annotations::HASH),
            has_foreign_resume: is_deployment && is_foreign(annotations::RESUME),
        })
    }

    pub fn size(&self) -> usize {
        let json = match &self.json {
            Json::Plain(text) => text.len(),
            Json::Packed(packed, _) => packed.size(),
        };
        json + self.our_fields.as_ref().map_or(0, Packed::size)
    }

    /// When a write of ours last changed the object, by the member's clock.
    pub fn written_at(&self) -> Option<Timestamp> {
        timestamp(self.written_at)
    }

    /// The time of the status is far in the future if the member does not say.
    pub fn write_times(&self) -> WriteTimes {
        WriteTimes { ours: self.written_at(), status: timestamp(self.status_written_at) }
    }

    pub fn decode(&self) -> serde_json::Result<Live> {
        Ok(Live {
            // `FromStr` is compiled with serde_json's opt-level, and the generic `from_str` with this crate's.
            object: self.json.uncached_text().parse()?,
            our_fields: self.our_fields.as_ref().map(|fields| fields.text().parse()).transpose()?,
            is_rewritten: self.is_rewritten,
            has_suspender_entry: self.has_suspender_entry,
            has_suspender_replicas: self.has_suspender_replicas,
            has_predecessor_entry: self.has_predecessor_entry,
            has_foreign_hash: self.has_foreign_hash,
            has_foreign_resume: self.has_foreign_resume,
        })
    }
}

impl Object {
    pub(crate) fn without_body(&self) -> Self {
        Self { metadata: self.metadata.clone(), body: None }
    }

    /// The namespace, or `None` for a cluster-scoped object.
    pub fn namespace(&self) -> Option<&str> {
        Some(self.metadata.namespace()).filter(|namespace| !namespace.is_empty())
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.metadata.name()
    }

    /// Its UID.
    pub fn uid(&self) -> &str {
        self.metadata.uid()
    }

    pub(crate) fn resource_version(&self) -> &str {
        self.metadata.resource_version()
    }

    /// Its labels.
    pub fn labels(&self) -> BTreeMap<&str, &str> {
        self.metadata.labels()
    }

    /// The whole object without `managedFields`, or `None` if only its metadata was asked for.
    pub fn json(&self) -> Option<&str> {
        self.body.as_ref().map(|body| body.json.text())
    }

    /// Decodes the whole object, or `{"metadata": …}` if only its metadata was asked for. That metadata lacks
    /// `managedFields`, kubectl's last-applied annotation and annotation values over 1 KiB. Of an object that no Work
    /// owns, it has at most 4 KiB each of annotations, finalizers and owner references.
    pub fn parse<K: DeserializeOwned>(&self) -> serde_json::Result<K> {
        match &self.body {
            Some(body) => serde_json::from_str(&body.json.uncached_text()),
            None => serde_json::from_value(serde_json::json!({"metadata": self.metadata.to_value()})),
        }
    }
}

/// Shows only the key and the resourceVersion, since the object may be a Secret.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.metadata.fmt(f)
    }
}
