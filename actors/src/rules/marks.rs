//! How a member object shows which Work owns it.

use serde_json::Value;

use crate::{
    api::annotations::{HASH, OWNER, RETAINED_FROM, SEAL},
    object::{
        identity::{Identity, Key, Kind, digest},
        metadata::Metadata,
        pointer::{annotate, annotation, unannotate},
    },
};

/// One hub's way of marking objects. An owner is the text that names a Work in a mark.
pub(crate) trait Marks: Send + Sync {
    fn owner(&self, work: &Key) -> String;

    /// The Work that `owner` names, unless `owner` belongs to another hub.
    fn work(&self, owner: &str) -> Option<Key>;

    /// The owner that the object's marks name, even if the marks were copied from another object.
    fn named_owner(&self, object: &Metadata) -> Option<String>;

    /// The owner that the object's marks name, unless the marks were copied from another object.
    fn true_owner(&self, kind: &Kind, object: &Metadata) -> Option<String>;

    fn stamp(&self, object: &mut Value, identity: &Identity, owner: &str);

    fn erase(&self, object: &mut Value);

    /// Marks a retained object, so that `owner` can take it back. The object's other marks must be erased first.
    fn stamp_retained(&self, _object: &mut Value, _identity: &Identity, _owner: &str) {}

    /// The owner that [`Self::stamp_retained`] named, unless that mark was copied from another object.
    fn retained_from(&self, _kind: &Kind, _object: &Metadata) -> Option<String> {
        None
    }

    /// Whether the marks have a seal. Marks without a seal may be a copy, so they count only for an object that a
    /// manifest names.
    fn is_sealed(&self, _object: &Metadata) -> bool {
        true
    }

    /// Whether the object belongs to the hub as a whole. Any Work that lists such an object may take it, unless another
    /// Work owns it.
    fn belongs_to_hub(&self, _object: &Metadata) -> bool {
        false
    }

    /// The hash of the manifest that was applied last.
    fn hash<'a>(&self, object: &'a Value) -> Option<&'a str> {
        annotation(object, HASH)
    }

    fn stamp_hash(&self, object: &mut Value, hash: &str) {
        annotate(object, HASH, hash);
    }
}

/// Marks with the owner `<hub id>/<namespace>/<name>`, and a seal. They contain no UID, so a hub that is restored from
/// a backup still owns its objects.
pub(crate) struct SealedMarks {
    pub hub_id: String,
}

impl Marks for SealedMarks {
    fn owner(&self, work: &Key) -> String {
        format!("{}/{}", self.hub_id, work.as_str())
    }

    fn work(&self, owner: &str) -> Option<Key> {
        owner.strip_prefix(&self.hub_id)?.strip_prefix('/').map(Key::parse)
    }

    fn named_owner(&self, object: &Metadata) -> Option<String> {
        object.annotation(OWNER)
    }

    fn true_owner(&self, kind: &Kind, object: &Metadata) -> Option<String> {
        sealed_owner(OWNER, kind, object)
    }

    fn stamp(&self, object: &mut Value, identity: &Identity, owner: &str) {
        annotate(object, OWNER, owner);
        annotate(object, SEAL, seal(owner, &identity.kind, identity.key.as_str()));
    }

    fn erase(&self, object: &mut Value) {
        for key in [OWNER, SEAL, HASH, RETAINED_FROM] {
            unannotate(object, key);
        }
    }

    fn stamp_retained(&self, object: &mut Value, identity: &Identity, owner: &str) {
        annotate(object, RETAINED_FROM, owner);
        annotate(object, SEAL, seal(owner, &identity.kind, identity.key.as_str()));
    }

    fn retained_from(&self, kind: &Kind, object: &Metadata) -> Option<String> {
        sealed_owner(RETAINED_FROM, kind, object)
    }
}

fn sealed_owner(annotation: &str, kind: &Kind, object: &Metadata) -> Option<String> {
    object.annotation(annotation).filter(|owner| object.annotation(SEAL) == Some(seal(owner, kind, object.key())))
}

/// The digest of three lines: the owner, `Kind.group` and `namespace/name`. This is a stored format.
pub(crate) fn seal(owner: &str, kind: &Kind, key: &str) -> String {
    digest(&format!("{owner}\n{kind}\n{key}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mark_has_a_fixed_format_and_is_void_on_any_other_object() {
        let marks = SealedMarks { hub_id: "hub".into() };
        let identity = Identity { kind: Kind::parse("Deployment.apps"), key: Key::new("ns", "web") };
        let mut object = json!({"metadata": {"namespace": "ns", "name": "web"}});
        marks.stamp(&mut object, &identity, &marks.owner(&Key::new("fleet", "w")));
        assert_eq!(
            object["metadata"]["annotations"],
            json!({OWNER: "hub/fleet/w", SEAL: "ec55da4b42111e7b8271a48c092ea2a8"})
        );

        let owner = |kind, object: &Value| {
            marks.true_owner(&Kind::parse(kind), &Metadata::decode(&object.to_string()).unwrap())
        };
        assert_eq!(owner("Deployment.apps", &object).as_deref(), Some("hub/fleet/w"));
        assert_eq!(owner("ReplicaSet.apps", &object), None);
        object["metadata"]["name"] = json!("copy");
        assert_eq!(owner("Deployment.apps", &object), None);
    }
}
