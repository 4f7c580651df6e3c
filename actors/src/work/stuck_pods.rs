//! Adds its Pods' reason to the entry of a workload that is not becoming Ready.
//!
//! Pods are listed only while a workload has made no progress for a while, and less often as that goes on.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    context::{ReconcileContext, ReconcileError},
    inventory::{Inventory, ListedObject},
    member_api::ListQuery,
};
use crate::{
    informer::Object,
    object::{
        identity::{Kind, fingerprint},
        metadata::Metadata,
        pod_owners::is_pod_of,
        text::clip,
    },
    rules::{health::pods::reason_of_pod, status::summary::ObjectReport},
};

const STUCK_AFTER: Duration = Duration::from_secs(5);
const LONGEST_INTERVAL: Duration = Duration::from_secs(120);
/// Most causes leave a Pod pending, so those Pods are found even among thousands.
const QUERIES: [(&str, u32); 2] = [("status.phase=Pending", 50), ("status.phase=Running", 200)];

/// A workload that has Pods that are not ready.
#[derive(Clone)]
pub(super) struct UnreadyWorkload {
    generation: Option<i64>,
    /// A fingerprint of the workload's own message, which has its counts.
    progress: u64,
    since: Instant,
    next_list: Instant,
    reason: Option<String>,
}

/// `reports` are in spec order.
pub(super) async fn explain(
    context: &ReconcileContext<'_>,
    inventory: &mut Inventory,
    reports: &mut [ObjectReport],
) -> Result<(), ReconcileError> {
    for (listed, report) in inventory.listed.iter_mut().zip(reports) {
        let is_unready = report.has_unready_pods && report.entry.applied;
        let unready = match is_unready.then(|| listed.cached(context)).flatten() {
            Some(workload) => Some(Box::pin(explain_one(context, listed, &workload, report)).await?),
            None => None,
        };
        listed.state.set_unready_workload(unready);
        listed.state.was_reported = true;
    }
    Ok(())
}

async fn explain_one(
    context: &ReconcileContext<'_>,
    ListedObject { declared, state, .. }: &ListedObject,
    workload: &Object,
    report: &mut ObjectReport,
) -> Result<UnreadyWorkload, ReconcileError> {
    let (now, generation, progress) =
        (Instant::now(), workload.metadata.generation(), fingerprint(&report.entry.message));
    // After a restart the stored status may have a reason, which must not be dropped and then written again.
    let may_be_stuck_already = !state.was_reported && state.is_uid_from_status;
    let next_list = if may_be_stuck_already { now } else { now + STUCK_AFTER };
    // The counts of a workload with crashing Pods go up and down, which is no progress.
    let is_unchanged =
        |old: &&UnreadyWorkload| old.generation == generation && (old.progress == progress || old.reason.is_some());
    let earlier = state.unready_workload().filter(is_unchanged).cloned();
    let mut unready = earlier.unwrap_or(UnreadyWorkload { generation, progress, since: now, next_list, reason: None });
    if now >= unready.next_list {
        unready.reason = find_reason(context, &declared.identity.kind, workload).await?;
        unready.next_list = now + ((now - unready.since) / 4).clamp(STUCK_AFTER, LONGEST_INTERVAL);
    }
    context.requeue.at(unready.next_list);
    if let (Some(message), Some(reason)) = (&mut report.entry.message, &unready.reason) {
        *message = clip(format!("{message}; in a Pod, {reason}"));
    }
    Ok(unready)
}

/// The reason of the newest Pod that shows one. Credentials that may not list Pods get none.
async fn find_reason(
    context: &ReconcileContext<'_>,
    kind: &Kind,
    workload: &Object,
) -> Result<Option<String>, ReconcileError> {
    let (Ok(pods), Some(labels)) = (context.session.discovery.resolve(&Kind::parse("Pod"), None), selector(workload))
    else {
        return Ok(None);
    };
    let is_own = |pod: &&Value| {
        Metadata::decode(&pod.to_string()).is_some_and(|pod| is_pod_of(&pod, kind, workload.name(), workload.uid()))
    };
    for (fields, page_size) in QUERIES {
        let in_namespace = ListQuery::whole_objects(workload.metadata.namespace(), page_size);
        let query = ListQuery { field_selector: Some(fields), label_selector: Some(&labels), ..in_namespace };
        let Ok(page) = context.first_page(pods, query).await? else { return Ok(None) };
        let with_reason = page.iter().filter_map(|pod| Some((pod, reason_of_pod(pod)?))).filter(|(pod, _)| is_own(pod));
        if let Some((_, reason)) = with_reason.max_by_key(|(pod, _)| pod["metadata"]["creationTimestamp"].as_str()) {
            return Ok(Some(reason));
        }
    }
    Ok(None)
}

fn selector(workload: &Object) -> Option<String> {
    let mut workload: Value = workload.parse().ok()?;
    let mut selector = workload.pointer_mut("/spec/selector")?.take();
    if workload["kind"] == "ReplicationController" {
        selector = serde_json::json!({"matchLabels": selector});
    }
    let selector: LabelSelector = serde_json::from_value(selector).ok()?;
    Some(kube::core::Selector::try_from(selector).ok()?.to_string())
}
