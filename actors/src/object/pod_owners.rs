//! Which Pods belong to which workload, by their metadata alone.

use super::{
    identity::{Key, Kind},
    metadata::Metadata,
};

/// The prefix of a workload's name that always appears in its Pods' owner references. A Deployment names its
/// ReplicaSets `<name>-<hash>`, and shortens `<name>` if the result would be too long.
pub(crate) fn name_prefix(name: &str) -> &str {
    &name[..name.floor_char_boundary(240)]
}

/// Whether `pod` belongs to the workload with this kind, name and UID. The workload must be in the Pod's namespace.
pub(crate) fn is_pod_of(pod: &Metadata, kind: &Kind, name: &str, uid: &str) -> bool {
    let is_named_after_it = |owner: &str| {
        owner
            .rsplit_once('-')
            .is_some_and(|(prefix, _)| prefix == name || owner.len() == 253 && name.starts_with(prefix))
    };
    pod.may_have_owner(name_prefix(name))
        && pod.rest().owner_references.iter().any(|owner| match kind.name() {
            "Deployment" => owner.kind == "ReplicaSet" && is_named_after_it(&owner.name),
            "CronJob" => owner.kind == "Job" && is_named_after_it(&owner.name),
            _ => owner.uid == uid,
        })
}

/// The namespace and [`stem`] of each workload that `pod` may belong to.
pub(crate) fn workloads_of(pod: &Metadata) -> Vec<Key> {
    let owners = pod.rest().owner_references;
    let deployments = owners.iter().filter_map(|owner| Some(owner.name.rsplit_once('-')?.0));
    let names = owners.iter().map(|owner| owner.name.as_str()).chain(deployments);
    names.map(|name| Key::new(pod.namespace(), name_prefix(name))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn object(name: &str, owners: &Value) -> Metadata {
        let metadata = json!({"namespace": "ns", "name": name, "uid": "ours", "ownerReferences": owners});
        Metadata::decode(&json!({"metadata": metadata}).to_string()).unwrap()
    }

    #[test]
    fn a_pod_is_matched_to_its_workload_and_names_it_among_those_to_wake() {
        let long = "a".repeat(253);
        let shortened = format!("{}-5d4f8b7c9d", &long[..242]);
        let cases = [
            ("Deployment.apps", "web", ("ReplicaSet", "web-5d4f8b7c9d", "other"), true),
            ("Deployment.apps", "web", ("ReplicaSet", "web-api-5d4f8b7c9d", "other"), false),
            ("Deployment.apps", "web", ("StatefulSet", "web-db", "other"), false),
            ("Deployment.apps", &*long, ("ReplicaSet", &*shortened, "other"), true),
            ("StatefulSet.apps", "web-db", ("StatefulSet", "web-db", "ours"), true),
            ("StatefulSet.apps", "web-db", ("StatefulSet", "web-db", "earlier"), false),
            ("CronJob.batch", "report", ("Job", "report-29400000", "other"), true),
            ("DaemonSet.apps", &*long, ("DaemonSet", &*long, "ours"), true),
        ];
        for (kind, workload, (owner_kind, owner, uid), belongs) in cases {
            let pod = object("any", &json!([{"kind": owner_kind, "name": owner, "uid": uid}]));
            assert_eq!(is_pod_of(&pod, &Kind::parse(kind), workload, "ours"), belongs, "{owner}");
            assert!(!belongs || workloads_of(&pod).contains(&Key::new("ns", name_prefix(workload))), "{owner}");
        }
    }
}
