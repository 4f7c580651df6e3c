//! Reads each applied object from its member, and compares what Fleetcast would report of it with what Karmada reports.

use std::collections::{BTreeMap, btree_map::Entry};

use futures::{StreamExt, stream};
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::APIResourceList};
use serde_json::{Value, json};

use super::{
    REQUESTS_AT_ONCE,
    on_hub::{ListedWork, identity},
};
use crate::{
    client::{Call, Connection, RequestError, Resource},
    hub::karmada::{dialect::entry, interpreters::Interpreters, members::ClusterSpec, status::ReflectedStatus},
    object::{equality::same_status, pointer},
    rules::{
        dialect::{Interpreter, RuleFailure},
        kind_rules::RulesByKind,
        manifest::Manifest,
    },
    runtime::{Metrics, Target},
};

/// The member's resources, by `apiVersion`.
type Served = BTreeMap<String, Result<APIResourceList, RequestError>>;

pub(super) async fn compare(
    hub: &Connection,
    cluster: &ClusterSpec,
    interpreters: &Interpreters,
    metrics: &Metrics,
    works: &mut [ListedWork],
) {
    let mut works = Vec::from_iter(works.iter_mut().filter(|work| !work.applied.is_empty()));
    if works.is_empty() {
        return;
    }
    let member = &match connect(hub, cluster, metrics).await {
        Ok(member) => member,
        Err(why) => return works.iter_mut().for_each(|work| work.checked.not_checked = Some(why.clone())),
    };
    let mut served = Served::new();
    for (manifest, _) in works.iter().flat_map(|work| &work.applied) {
        let api_version = manifest.kind.api_version(&manifest.version);
        let path = format!("/{}/{api_version}", if manifest.kind.group().is_empty() { "api" } else { "apis" });
        if let Entry::Vacant(vacant) = served.entry(api_version) {
            vacant.insert(member.decode(Call::get(path)).await);
        }
    }

    let compare_work = async |ListedWork { checked, applied, .. }: &mut ListedWork| {
        for (manifest, reported) in applied {
            let compared = async {
                let live = read(member, &served, manifest).await?;
                compare_object(manifest, reported.as_ref(), live, interpreters).await
            };
            let object = identity(manifest);
            match compared.await {
                Ok(found) => checked.differences.extend(found.into_iter().map(|what| format!("{object} {what}"))),
                Err(why) => checked.not_checked = Some(why),
            }
        }
    };
    stream::iter(works).for_each_concurrent(REQUESTS_AT_ONCE, &compare_work).await;
}

async fn connect(hub: &Connection, cluster: &ClusterSpec, metrics: &Metrics) -> Result<Connection, String> {
    let secret = cluster.secret().ok_or("its Cluster has no secretRef")?;
    let path = Resource::of::<Secret>(true).object_path(secret.namespace(), secret.name());
    let secret: Secret =
        hub.decode(Call::get(path)).await.map_err(|error| format!("its Cluster's Secret cannot be read: {error}"))?;
    let (access, _) = cluster.access(&secret.data.unwrap_or_default())?;
    let member = Connection::open(&access, REQUESTS_AT_ONCE, metrics, Target::Member)
        .await
        .map_err(|error| error.to_string())?;
    member.probe().await.map_err(|error| format!("its member cannot be reached from here: {error}"))?;
    Ok(member)
}

async fn read(member: &Connection, served: &Served, manifest: &Manifest) -> Result<Option<Value>, String> {
    let (kind, unreadable) = (&manifest.kind, |error: &RequestError| format!("an object cannot be read: {error}"));
    let group = served.get(&kind.api_version(&manifest.version)).map(Result::as_ref);
    let group = group.filter(|group| !group.is_err_and(|error| error.code() == Some(404)));
    let resources = group.transpose().map_err(unreadable)?;
    let mut resources = resources.into_iter().flat_map(|list| &list.resources);
    let Some(found) = resources.find(|found| found.kind == kind.name() && !found.name.contains('/')) else {
        return Ok(None);
    };
    let resource = Resource::known(kind.group(), &manifest.version, kind.name(), &found.name, found.namespaced);
    let key = manifest.key(found.namespaced, "default");
    let reply = member.find(Call::get(resource.object_path(key.namespace(), key.name()))).await;
    let mut live: Option<Value> =
        reply.map_err(|error| unreadable(&error))?.and_then(|json| serde_json::from_slice(&json).ok());
    // The manager's informers leave these out.
    live.iter_mut().for_each(|live| drop(pointer::remove(live, "/metadata/managedFields")));
    Ok(live)
}

/// Each difference is the rest of a sentence that begins with the object. The error says why there is no comparison.
async fn compare_object(
    manifest: &Manifest,
    reported: Option<&ReflectedStatus>,
    live: Option<Value>,
    interpreters: &Interpreters,
) -> Result<Vec<String>, String> {
    let Some(live) = live else {
        return Ok(vec!["is missing on the member, so its health will be Unknown".to_owned()]);
    };
    if !live["metadata"]["deletionTimestamp"].is_null() {
        return Ok(vec![
            "is being deleted on the member, so the Work will report AppliedFailed until it is gone".to_owned(),
        ]);
    }
    let (interpreter, body) =
        (interpreters.for_kind(&manifest.kind, &manifest.version), serde_json::from_str(&manifest.json()));
    let retention = interpreter.retain(&body.unwrap_or_default(), &live).await.and_then(Result::err);
    let reflection = interpreter.reflect(&live).await.unwrap_or_default();
    if let Some(RuleFailure { message, .. }) =
        reflection.failures().chain(&retention).find(|failure| failure.is_temporary)
    {
        return Err(message.clone());
    }
    let mut differences = Vec::from_iter(retention.map(|failure| format!("will not be updated: {}", failure.message)));
    // The Work already has a difference for a bundled rule that is missing.
    if interpreter.warning().is_some() {
        return Ok(differences);
    }
    let ours = entry(&RulesByKind::default(), &interpreter, &manifest.kind, &live, &reflection)
        .map_err(|panic| panic.to_string())?;
    let because = |failure: Option<String>| failure.map(|why| format!(": {why}")).unwrap_or_default();
    let Some(theirs) = reported else {
        differences.push("has no status in the Work, and will get one".to_owned());
        return Ok(differences);
    };
    if ours.reflected.health != theirs.health {
        let (new, old) = (ours.reflected.health, theirs.health);
        differences.push(format!("will be {new:?}, and not {old:?}{}", because(ours.health_failure)));
    }
    if ours.status_failure.is_some() || !same_status(&json!(ours.reflected.status), &json!(theirs.status)) {
        differences.push(format!("will have another status in the Work{}", because(ours.status_failure)));
    }
    Ok(differences)
}
