//! The differences that a Work and its Cluster show by themselves.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;
use tokio::time::Instant;

use super::CheckedWork;
use crate::{
    api::annotations,
    hub::{
        api_server::Stored,
        karmada::{
            FINALIZER,
            interpreters::Interpreters,
            marks::KarmadaMarks,
            members::ClusterSpec,
            status::{ReflectedStatus, Status},
            works::{only_stores_data, read_spec},
        },
        watch::Watched,
    },
    object::{
        identity::{Identity, Key},
        metadata::Metadata,
    },
    rules::{manifest::Manifest, marks::Marks},
};

pub(super) struct ListedWork {
    pub checked: CheckedWork,
    objects: Vec<Identity>,
    /// The manifests that Karmada has applied, each with what Karmada reports of its object.
    pub applied: Vec<(Arc<Manifest>, Option<ReflectedStatus>)>,
}

impl ListedWork {
    /// `None` for a Work that neither Karmada nor Fleetcast applies.
    pub fn read(metadata: &Metadata, json: &str, interpreters: &Interpreters) -> Option<Self> {
        let key = Key::parse(metadata.key());
        let stored = Stored::read(key.clone(), metadata, Watched { json, list_began: Instant::now() }, FINALIZER);
        let (spec, status) = (read_spec(stored.spec), stored.meta.status::<Status>().unwrap_or_default());
        if only_stores_data(metadata, &stored.meta, &spec) {
            return None;
        }
        let mut differences = Vec::from_iter(own_annotations(metadata, "the Work"));
        let is_applied = status.is_applied() && !stored.meta.deleting;
        if stored.meta.deleting {
            differences.push("Karmada has not finished its deletion; Fleetcast will try to".to_owned());
        } else if !is_applied && !spec.paused {
            differences.push("Karmada has not applied it; Fleetcast will try to, and may succeed".to_owned());
        }
        match &spec.manifests {
            Err(why) => differences.push(format!("nothing will be applied: {why}")),
            Ok(manifests) if manifests.len() > 1 => {
                differences.push("its status will have an entry for each manifest, and not only for one".to_owned());
            }
            Ok(_) => {}
        }
        differences.extend(spec.readable().iter().flat_map(|manifest| of_manifest(manifest, &key, interpreters)));

        let named = Vec::from_iter(spec.readable().iter().filter(|manifest| manifest.invalid.is_none()));
        let applied =
            named.iter().filter(|_| is_applied).map(|manifest| ((*manifest).clone(), status.reflected(manifest)));
        Some(Self {
            checked: CheckedWork { name: key.name().to_owned(), differences, ..CheckedWork::default() },
            applied: applied.collect(),
            objects: named.into_iter().map(|manifest| identity(manifest)).collect(),
        })
    }
}

pub(super) fn identity(manifest: &Manifest) -> Identity {
    Identity { kind: manifest.kind.clone(), key: Key::new(&manifest.namespace, &manifest.name) }
}

fn of_manifest(manifest: &Manifest, work: &Key, interpreters: &Interpreters) -> Vec<String> {
    let object = identity(manifest);
    let refusal = manifest.invalid.map(|why| why.to_string()).or(manifest.oversized.map(|why| format!("it is {why}")));
    let metadata = match (refusal, Metadata::decode(&manifest.json())) {
        (None, Some(metadata)) => metadata,
        (why, _) => {
            return vec![format!("{object} will not be applied: {}", why.unwrap_or("its metadata is invalid".into()))];
        }
    };
    let is_unmarked = KarmadaMarks.true_owner(&manifest.kind, &metadata).as_deref() != Some(work.as_str());
    let unmarked = is_unmarked.then(|| {
        format!(
            "{object} lacks Karmada's managed label or this Work's annotations; Fleetcast will add them, and manage it"
        )
    });
    let lacking = interpreters.for_kind(&manifest.kind, &manifest.version).warning();
    [unmarked, lacking, own_annotations(&metadata, &object.to_string())].into_iter().flatten().collect()
}

pub(super) fn of_cluster(metadata: &Metadata, spec: &ClusterSpec) -> Vec<String> {
    let insecure = (!spec.api_endpoint.starts_with("https://"))
        .then(|| "nothing will be applied, since its Cluster's apiEndpoint does not begin with https://".to_owned());
    insecure.into_iter().chain(own_annotations(metadata, "its Cluster")).collect()
}

/// Karmada ignores these annotations.
fn own_annotations(metadata: &Metadata, subject: &str) -> Option<String> {
    let all = serde_json::from_value::<BTreeMap<String, Value>>(metadata.to_value()["annotations"].take()).ok()?;
    // An earlier switch may have left the marks and the record.
    let left = [annotations::HASH, annotations::SEAL, annotations::KINDS, annotations::OBJECTS];
    let ours =
        Vec::from_iter(all.into_keys().filter(|key| key.starts_with("fleetcast.io/") && !left.contains(&&**key)));
    (!ours.is_empty()).then(|| format!("{subject} has annotations that will take effect: {}", ours.join(", ")))
}

/// Adds a difference to each of one member's Works that lists the same object as another.
pub(super) fn mark_shared_objects(works: &mut [ListedWork]) {
    let mut listers = BTreeMap::<Identity, BTreeSet<usize>>::new();
    for (index, work) in works.iter_mut().enumerate() {
        for object in work.objects.drain(..) {
            listers.entry(object).or_default().insert(index);
        }
    }
    for (object, indices) in listers.into_iter().filter(|(_, indices)| indices.len() > 1) {
        let difference =
            format!("another Work lists {object} too; only the Work that the object names will be applied");
        indices.into_iter().for_each(|index| works[index].checked.differences.push(difference.clone()));
    }
}
