//! Karmada's marks on member objects. They keep the form that Karmada reads, so that Karmada can take the objects back.

use serde_json::Value;

use crate::{
    api::annotations::{HASH, SEAL, UNKNOWN_FIELDS},
    object::{
        identity::{Identity, Key, Kind},
        metadata::Metadata,
        pointer::{self, annotate, unannotate},
    },
    rules::marks::{Marks, seal},
};

const MANAGED: &str = "karmada.io/managed";
pub(super) const WORK_NAME: &str = "work.karmada.io/name";
const WORK_NAMESPACE: &str = "work.karmada.io/namespace";
pub(super) const TEMPLATE_UID: &str = "resourcetemplate.karmada.io/uid";
pub(super) const TEMPLATE_GENERATION: &str = "resourcetemplate.karmada.io/generation";

/// What is removed from an object that outlives its Work: the marks that Karmada would remove, and our own marks.
const ERASED_LABELS: [&str; 5] =
    [MANAGED, "work.karmada.io/permanent-id", "resourcebinding.karmada.io/permanent-id", SEAL, HASH];
const ERASED_ANNOTATIONS: [&str; 11] = [
    WORK_NAME,
    WORK_NAMESPACE,
    "resourcebinding.karmada.io/name",
    "resourcebinding.karmada.io/namespace",
    TEMPLATE_UID,
    TEMPLATE_GENERATION,
    "resourcetemplate.karmada.io/managed-labels",
    "resourcetemplate.karmada.io/managed-annotations",
    SEAL,
    HASH,
    UNKNOWN_FIELDS,
];

/// An owner is the `<namespace>/<name>` of a Work. Karmada's marks have no seal, so our first apply adds a seal.
pub(super) struct KarmadaMarks;

/// The keys of the `labels` or `annotations` of the last manifest that was written to `live`.
pub(super) fn managed_keys<'a>(live: &'a Value, map: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    pointer::annotation(live, &format!("resourcetemplate.karmada.io/managed-{map}")).unwrap_or_default().split(',')
}

fn label_pointer(key: &str) -> String {
    format!("/metadata/labels/{}", pointer::escape(key))
}

/// The pointer to a mark of our own. On a Deployment the mark is a label. A new annotation would raise the Deployment's
/// generation, and Karmada would take that for a rollout.
fn own_mark_pointer(object: &Value, key: &str) -> String {
    let is_deployment = object["kind"] == "Deployment" && object["apiVersion"] == "apps/v1";
    if is_deployment { label_pointer(key) } else { pointer::annotation_pointer(key) }
}

fn found_seal(object: &Metadata) -> Option<String> {
    object.labels().get(SEAL).map(ToString::to_string).or_else(|| object.annotation(SEAL))
}

impl Marks for KarmadaMarks {
    fn owner(&self, work: &Key) -> String {
        work.as_str().to_owned()
    }

    fn work(&self, owner: &str) -> Option<Key> {
        Some(Key::parse(owner))
    }

    fn named_owner(&self, object: &Metadata) -> Option<String> {
        Some(format!("{}/{}", object.annotation(WORK_NAMESPACE)?, object.annotation(WORK_NAME)?))
    }

    fn true_owner(&self, kind: &Kind, object: &Metadata) -> Option<String> {
        let owner = self.named_owner(object).filter(|_| self.belongs_to_hub(object))?;
        found_seal(object).is_none_or(|found| found == seal(&owner, kind, object.key())).then_some(owner)
    }

    fn is_sealed(&self, object: &Metadata) -> bool {
        found_seal(object).is_some()
    }

    fn belongs_to_hub(&self, object: &Metadata) -> bool {
        object.labels().get(MANAGED) == Some(&"true")
    }

    fn stamp(&self, object: &mut Value, identity: &Identity, owner: &str) {
        let work = Key::parse(owner);
        pointer::set(object, &label_pointer(MANAGED), "true".into());
        annotate(object, WORK_NAMESPACE, work.namespace());
        annotate(object, WORK_NAME, work.name());
        pointer::set(
            object,
            &own_mark_pointer(object, SEAL),
            seal(owner, &identity.kind, identity.key.as_str()).into(),
        );
    }

    fn hash<'a>(&self, object: &'a Value) -> Option<&'a str> {
        object.pointer(&own_mark_pointer(object, HASH))?.as_str()
    }

    fn stamp_hash(&self, object: &mut Value, hash: &str) {
        pointer::set(object, &own_mark_pointer(object, HASH), hash.into());
    }

    fn erase(&self, object: &mut Value) {
        let namespaced = object["metadata"]["namespace"].is_string();
        let policy = if namespaced { "propagationpolicy.karmada.io" } else { "clusterpropagationpolicy.karmada.io" };
        let [id, name, namespace] = ["permanent-id", "name", "namespace"].map(|key| format!("{policy}/{key}"));
        for key in ERASED_LABELS.into_iter().chain([&*id]) {
            pointer::remove(object, &label_pointer(key));
        }
        for key in ERASED_ANNOTATIONS.into_iter().chain([&*name, &*namespace]) {
            unannotate(object, key);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mark_needs_the_managed_label_and_is_void_under_a_copied_seal() {
        let identity = Identity { kind: Kind::parse("Secret"), key: Key::new("ns", "tls") };
        let owner =
            |object: &Value| KarmadaMarks.true_owner(&identity.kind, &Metadata::decode(&object.to_string()).unwrap());
        let mut object = json!({"metadata": {"namespace": "ns", "name": "tls"}});
        KarmadaMarks.stamp(&mut object, &identity, "karmada-es-a/w");
        assert_eq!(owner(&object).as_deref(), Some("karmada-es-a/w"));

        object["metadata"]["namespace"] = json!("copy");
        assert_eq!(owner(&object), None);
        unannotate(&mut object, SEAL);
        assert_eq!(owner(&object).as_deref(), Some("karmada-es-a/w"));
        object["metadata"]["labels"] = json!({});
        assert_eq!(owner(&object), None);
    }
}
