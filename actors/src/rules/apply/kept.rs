//! The fields that an edit has dropped from a manifest, and that are still on the object afterwards.
//!
//! Once the manifest is applied, our `managedFields` entry no longer shows that we had set such a field. So the object
//! gets an annotation that lists them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::managers;
use crate::{
    api::annotations::KEPT_FIELDS,
    object::{identity::Kind, pointer, text::clip},
    rules::fields::FieldPath,
};

const MAX_FIELDS: usize = 8;

/// Why a dropped field has stayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum KeptBy {
    /// A new object of the manifest would not have this value. So the object is not as declared.
    Server,
    /// The member refused the dry run that would show whether this is the default.
    Unknown,
    /// Another field manager has set the same value.
    OtherManager,
    /// The server would allocate some value to a new object too.
    Allocation,
}

/// By JSON pointer. A stored format, as JSON.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct KeptFields(BTreeMap<String, KeptBy>);

impl KeptFields {
    /// The fields in the annotation that `object` still has.
    pub fn of(object: &Value) -> Self {
        let annotation = pointer::annotation(object, KEPT_FIELDS).and_then(|json| serde_json::from_str(json).ok());
        let mut kept = Self(annotation.unwrap_or_default());
        kept.0.retain(|path, _| object.pointer(path).is_some());
        kept
    }

    /// Sorts the `dropped` fields that an apply of `manifest` has not changed. `after` has its `managedFields`.
    ///
    /// The second result has the fields that may be defaults. Give them to [`Self::add_unless_default`].
    pub fn after_apply(
        kind: &Kind,
        [manifest, before, after]: [&Value; 3],
        dropped: Vec<FieldPath>,
        field_manager: &str,
    ) -> (Self, Vec<FieldPath>) {
        let (mut kept, mut unexplained) = (Self::of(before), Vec::new());
        kept.0.retain(|path, _| manifest.pointer(path).is_none() && after.pointer(path) == before.pointer(path));
        let others = managers::fields_of_others(after, field_manager);
        for field in dropped {
            let Some((path, value)) = field.find(after) else { continue };
            let is_zero = pointer::is_empty(value) || *value == false || *value == 0 || *value == "";
            if is_zero || path.contains("fleetcast.io~1") || field.find(before).is_none_or(|(_, old)| old != value) {
                continue;
            }
            if field.is_in(&others) {
                kept.add(path, KeptBy::OtherManager);
            } else if is_allocated(kind, &path, value) {
                kept.add(path, KeptBy::Allocation);
            } else {
                unexplained.push(field);
            }
        }
        (kept, unexplained)
    }

    /// `fresh` is what the server would create from the manifest, if that is known.
    pub fn add_unless_default(&mut self, fields: &[FieldPath], after: &Value, fresh: Option<&Value>) {
        for field in fields {
            let default = fresh.and_then(|fresh| field.find(fresh)).map(|(_, value)| value);
            if let Some((path, _)) = field.find(after).filter(|(_, value)| Some(*value) != default) {
                self.add(path, if fresh.is_some() { KeptBy::Server } else { KeptBy::Unknown });
            }
        }
    }

    fn add(&mut self, path: String, by: KeptBy) {
        if self.0.len() < MAX_FIELDS || by == KeptBy::Server && self.0.len() < 2 * MAX_FIELDS {
            self.0.insert(path, by);
        }
    }

    pub fn write_to(&self, object: &mut Value) {
        if self.0.is_empty() {
            pointer::unannotate(object, KEPT_FIELDS);
        } else {
            pointer::annotate(object, KEPT_FIELDS, json!(self.0).to_string());
        }
    }

    /// The most serious cause, and a message about its fields.
    pub fn explain(&self) -> Option<(KeptBy, String)> {
        let by = self.0.values().copied().min()?;
        let paths: Vec<&str> = self.0.iter().filter(|(_, cause)| **cause == by).map(|(path, _)| &**path).collect();
        let why = match by {
            KeptBy::Server => "the member keeps the old value; declare the value that you want, or delete the object",
            KeptBy::Unknown => {
                "the value has stayed, and the member refused a dry run to show whether it is the default"
            }
            KeptBy::OtherManager => "another field manager has set it too, so it stays",
            KeptBy::Allocation => "the member keeps the value that is allocated",
        };
        Some((by, clip(format!("the manifest has dropped {}, but {why}", paths.join(", ")))))
    }
}

fn is_allocated(kind: &Kind, path: &str, value: &Value) -> bool {
    let fields = ["/nodePort", "/healthCheckNodePort", "/clusterIP", "/clusterIPs"];
    kind.as_str() == "Service"
        && fields.iter().any(|field| path.ends_with(field))
        && *value != "None"
        && value[0] != "None"
}
