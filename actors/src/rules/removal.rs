//! Whether an object that is no longer wanted is deleted or left.

use super::identity::Kind;
use crate::api::{OnDelete, annotations};

/// What an object's or manifest's own annotations ask for. A misspelt request errs on the side of keeping.
pub(crate) fn request(annotation: impl Fn(&str) -> Option<String>) -> Option<OnDelete> {
    match annotation(annotations::ON_DELETE) {
        Some(value) if value.trim() == "Delete" => Some(OnDelete::Delete),
        Some(_) => Some(OnDelete::Orphan),
        None => {
            annotation("helm.sh/resource-policy").filter(|policy| policy.trim() == "keep").map(|_| OnDelete::Orphan)
        }
    }
}

/// These hold other people's data.
pub(crate) fn holds_data(kind: &Kind) -> bool {
    matches!(
        kind.as_str(),
        "Namespace" | "CustomResourceDefinition.apiextensions.k8s.io" | "PersistentVolumeClaim" | "PersistentVolume"
    )
}

/// What is known of the wishes for one object.
#[derive(Clone, Copy)]
pub(crate) struct Wishes {
    /// What its last manifest asked for, if that manifest is remembered. It may never have reached the member.
    pub manifest: Option<Option<OnDelete>>,
    pub live: Option<OnDelete>,
    pub protected: bool,
    pub work: OnDelete,
}

pub(crate) fn fate(wishes: Wishes) -> OnDelete {
    match (wishes.manifest, wishes.live) {
        (Some(Some(asked)), _) | (None, Some(asked)) | (_, Some(asked @ OnDelete::Orphan)) => asked,
        _ if wishes.protected => OnDelete::Orphan,
        _ => wishes.work,
    }
}

#[cfg(test)]
mod tests {
    use OnDelete::{Delete, Orphan};

    use super::*;

    #[test]
    fn data_is_deleted_only_when_its_own_manifest_asks() {
        let cases = [
            (Some(None), None, false, Delete, Delete),
            (Some(None), None, false, Orphan, Orphan),
            (Some(None), None, true, Delete, Orphan),
            (Some(Some(Delete)), Some(Orphan), true, Orphan, Delete),
            (Some(Some(Orphan)), None, false, Delete, Orphan),
            (Some(None), Some(Orphan), false, Delete, Orphan),
            (Some(None), Some(Delete), true, Delete, Orphan),
            (None, Some(Delete), true, Delete, Delete),
            (None, Some(Orphan), false, Delete, Orphan),
        ];
        for (row, (manifest, live, protected, work, expected)) in cases.into_iter().enumerate() {
            assert_eq!(fate(Wishes { manifest, live, protected, work }), expected, "row {row}");
        }
    }

    #[test]
    fn a_misspelt_request_and_helms_keep_both_orphan() {
        let only =
            |key: &'static str, value: &'static str| request(move |asked| (asked == key).then(|| value.to_owned()));
        assert_eq!(only(annotations::ON_DELETE, "delete"), Some(Orphan));
        assert_eq!(only("helm.sh/resource-policy", "keep"), Some(Orphan));
        assert_eq!(only("other", "keep"), None);
    }
}
