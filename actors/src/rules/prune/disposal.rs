//! Whether an object that is no longer wanted is deleted or left on the member.

use std::collections::BTreeMap;

use crate::{
    api::{OnDelete, annotations},
    object::identity::{Identity, Kind},
};

/// Why an object is no longer wanted. Argo CD has a separate option for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RemovalCause {
    ManifestDropped,
    WorkDeleted,
}

impl RemovalCause {
    pub fn of(work_is_deleted: bool) -> Self {
        if work_is_deleted { Self::WorkDeleted } else { Self::ManifestDropped }
    }
}

/// The labels and annotations that tell other tools to keep an object, each with the value that does so.
const KEEP_REQUESTS: [(&str, &str); 8] = [
    ("helm.sh/resource-policy", "keep"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
    ("kustomize.toolkit.fluxcd.io/reconcile", "disabled"),
    ("kustomize.toolkit.fluxcd.io/ssa", "ignore"),
    ("fluxcd.controlplane.io/prune", "disabled"),
    ("kapp.k14s.io/delete-strategy", "orphan"),
    ("cli-utils.sigs.k8s.io/on-remove", "keep"),
    ("client.lifecycle.config.k8s.io/deletion", "detach"),
];
const ARGO_SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";

/// What the labels and annotations of one manifest or object ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct OnDeleteRequests {
    /// The request in `fleetcast.io/on-delete`.
    pub own: Option<OnDelete>,
    /// Another tool would keep the object when its manifest is dropped.
    kept_when_dropped: bool,
    /// Another tool would keep the object when its bundle is deleted.
    kept_when_deleted: bool,
}

impl OnDeleteRequests {
    pub fn read(annotations: &BTreeMap<String, String>, labels: &BTreeMap<&str, &str>) -> Self {
        let asks_to_keep = |(key, keep): &(&str, &str)| {
            let values = [annotations.get(*key).map(String::as_str), labels.get(key).copied()];
            values.into_iter().flatten().any(|value| value.trim().eq_ignore_ascii_case(keep))
        };
        let always_kept = KEEP_REQUESTS.iter().any(asks_to_keep);
        // With `confirm`, Argo CD waits for a person. Fleetcast cannot ask anybody, so it keeps the object.
        let argo_keeps = |name: &str| {
            let options = annotations.get(ARGO_SYNC_OPTIONS).into_iter().flat_map(|options| options.split(','));
            let mut options = options.filter_map(|option| option.trim().split_once('='));
            options.any(|(key, value)| key == name && matches!(value, "false" | "confirm"))
        };
        Self {
            own: own_request(annotations),
            kept_when_dropped: always_kept || argo_keeps("Prune"),
            kept_when_deleted: always_kept || argo_keeps("Delete"),
        }
    }

    /// Drops other tools' requests. Karmada deletes objects that other tools would keep.
    pub fn own_only(self) -> Self {
        Self { own: self.own, ..Self::default() }
    }

    fn other_tool_keeps(self, cause: RemovalCause) -> bool {
        match cause {
            RemovalCause::ManifestDropped => self.kept_when_dropped,
            RemovalCause::WorkDeleted => self.kept_when_deleted,
        }
    }

    /// The request that applies for this cause. Our own annotation wins over those of other tools.
    pub fn on(self, cause: RemovalCause) -> Option<OnDelete> {
        self.own.or(self.other_tool_keeps(cause).then_some(OnDelete::Orphan))
    }
}

/// Reads `fleetcast.io/on-delete`. If its key or value is misspelt, the object is kept.
pub(crate) fn own_request(all: &BTreeMap<String, String>) -> Option<OnDelete> {
    if let Some(value) = all.get(annotations::ON_DELETE) {
        return Some(if value.trim() == "Delete" { OnDelete::Delete } else { OnDelete::Orphan });
    }
    let is_misspelt_request = |(key, value): (&String, &String)| {
        let meant_to_orphan = value.trim().eq_ignore_ascii_case("orphan");
        annotations::nearest_to_unknown(key).is_some()
            && (meant_to_orphan || annotations::is_typo_of(key, annotations::ON_DELETE) && value.trim() != "Delete")
    };
    all.iter().any(is_misspelt_request).then_some(OnDelete::Orphan)
}

/// Whether deleting an object of this kind also deletes data that no manifest can restore.
pub(crate) fn holds_data(kind: &Kind) -> bool {
    kind.is_namespace() || kind.is_crd() || matches!(kind.as_str(), "PersistentVolumeClaim" | "PersistentVolume")
}

/// Whether Kubernetes creates this object in every namespace, and creates it again after a deletion.
pub(crate) fn is_created_by_kubernetes(object: &Identity) -> bool {
    matches!(
        (object.kind.as_str(), object.key.name()),
        ("ServiceAccount", "default") | ("ConfigMap", "kube-root-ca.crt")
    )
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Disposal {
    Delete,
    /// Remove the fields that the Work applied, and leave the object.
    RemoveFields,
    /// Leave the object with no mark.
    Orphan,
    /// Leave the object with a mark, so that the same Work can take the object back.
    Retain(RetainedFor),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RetainedFor {
    /// The object's kind holds data.
    Kind,
    /// Another tool's annotation asks to keep the object, or the object contains another object that must be kept.
    Request,
}

/// The settings that decide the disposal of one object.
#[derive(Clone, Copy)]
pub(crate) struct DisposalInput<'a> {
    pub identity: &'a Identity,
    pub cause: RemovalCause,
    /// What the object's last manifest asked for. That manifest may never have reached the member.
    pub manifest: Option<OnDelete>,
    /// What the object on the member asks for.
    pub live: OnDeleteRequests,
    pub work: OnDelete,
    /// The Work was deleted with a request to keep every object.
    pub orphan_all: bool,
    pub protects_data: bool,
}

pub(crate) fn disposal(input: DisposalInput) -> Disposal {
    let live = input.live;
    // Someone may have annotated the object on the member. Such an annotation can keep the object, but cannot cause its
    // deletion.
    let asked = input.manifest.or(live.on(input.cause).filter(|asked| *asked == OnDelete::Orphan));
    let only_another_tool_asks = live.own.is_none() && live.other_tool_keeps(input.cause);
    match asked {
        _ if input.orphan_all => Disposal::Orphan,
        Some(OnDelete::Delete) => Disposal::Delete,
        _ if input.work == OnDelete::Orphan => Disposal::Orphan,
        Some(OnDelete::Orphan) if only_another_tool_asks => Disposal::Retain(RetainedFor::Request),
        Some(OnDelete::Orphan) => Disposal::Orphan,
        None if input.protects_data && holds_data(&input.identity.kind) => Disposal::Retain(RetainedFor::Kind),
        None if input.protects_data && is_created_by_kubernetes(input.identity) => Disposal::RemoveFields,
        None => Disposal::Delete,
    }
}

#[cfg(test)]
mod tests {
    use OnDelete::{Delete, Orphan};

    use super::*;
    use crate::object::identity::Key;

    fn annotated(key: &str, value: &str) -> OnDeleteRequests {
        OnDeleteRequests::read(&[(key.to_owned(), value.to_owned())].into(), &BTreeMap::new())
    }

    #[test]
    fn data_is_deleted_only_when_its_own_manifest_asks() {
        let none = OnDeleteRequests::default();
        let [delete, orphan] = ["Delete", "Orphan"].map(|value| annotated(annotations::ON_DELETE, value));
        let helm = annotated("helm.sh/resource-policy", "keep");
        let cases = [
            ("Secret", None, none, Delete, Disposal::Delete),
            ("Secret", None, none, Orphan, Disposal::Orphan),
            ("Secret", Some(Orphan), none, Delete, Disposal::Orphan),
            ("Secret", None, orphan, Delete, Disposal::Orphan),
            ("Secret", Some(Orphan), helm, Delete, Disposal::Retain(RetainedFor::Request)),
            ("Secret", Some(Orphan), helm, Orphan, Disposal::Orphan),
            ("Namespace", None, none, Delete, Disposal::Retain(RetainedFor::Kind)),
            ("Namespace", None, none, Orphan, Disposal::Orphan),
            ("Namespace", Some(Orphan), orphan, Delete, Disposal::Orphan),
            ("Namespace", Some(Delete), orphan, Orphan, Disposal::Delete),
            ("Namespace", None, delete, Delete, Disposal::Retain(RetainedFor::Kind)),
            ("ServiceAccount", None, none, Delete, Disposal::RemoveFields),
        ];
        for (row, (kind, manifest, live, work, expected)) in cases.into_iter().enumerate() {
            let identity = &Identity { kind: Kind::parse(kind), key: Key::new("", "default") };
            let cause = RemovalCause::WorkDeleted;
            let input = DisposalInput { identity, cause, manifest, live, work, orphan_all: false, protects_data: true };
            assert_eq!(disposal(input), expected, "row {row}");
            assert_eq!(disposal(DisposalInput { orphan_all: true, ..input }), Disposal::Orphan, "row {row}");
        }
    }

    #[test]
    fn a_request_to_keep_is_read_as_its_own_tool_reads_it() {
        // Whether it is kept when its manifest is dropped, and when its Work is deleted.
        let cases = [
            (ARGO_SYNC_OPTIONS, "Prune=false,Delete=false", [true, true]),
            (ARGO_SYNC_OPTIONS, "ServerSideApply=true, Prune=false", [true, false]),
            (ARGO_SYNC_OPTIONS, "Delete=confirm", [false, true]),
            (ARGO_SYNC_OPTIONS, "PruneLast=false,Prune=true", [false, false]),
            ("kustomize.toolkit.fluxcd.io/prune", "Disabled", [true, true]),
            ("kustomize.toolkit.fluxcd.io/prune", "enabled", [false, false]),
            ("helm.sh/resource-policy", " Keep", [true, true]),
            ("kapp.k14s.io/delete-strategy", "orphan", [true, true]),
            ("client.lifecycle.config.k8s.io/deletion", "detach", [true, true]),
            ("example.com/resource-policy", "keep", [false, false]),
            (annotations::ON_DELETE, "delete", [true, true]),
            ("fleetcast.io/on-delet", "Orphan", [true, true]),
            ("fleetcast.io/onDelete", "keep", [true, true]),
            ("fleetcats.io/on-delete", "Orphan", [true, true]),
            ("fleetcast.io/deletion-policy", "Orphan", [true, true]),
            ("fleetcast.io/on-delet", "Delete", [false, false]),
            ("fleetcast.io/on-drif", "Report", [false, false]),
        ];
        for (key, value, expected) in cases {
            let kept = [RemovalCause::ManifestDropped, RemovalCause::WorkDeleted]
                .map(|cause| annotated(key, value).on(cause).is_some());
            assert_eq!(kept, expected, "{key}: {value}");
        }
        let labelled =
            OnDeleteRequests::read(&BTreeMap::new(), &[("kustomize.toolkit.fluxcd.io/prune", "disabled")].into());
        assert_eq!(labelled.on(RemovalCause::ManifestDropped), Some(Orphan));
    }
}
