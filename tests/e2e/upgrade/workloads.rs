//! Manifests that the harness lacks, and the statuses that controllers would write.
//!
//! The members run no controllers here. A Job controller would run a restored Job before its status is written.

use serde_json::{Value, json};

use crate::harness::{Site, job, merged, reference};

const STARTED: &str = "2026-01-01T00:00:00Z";
const ENDED: &str = "2026-01-01T00:01:00Z";

/// A Namespace for a Work to own. The test's own namespace is there before any Work.
pub fn extra_namespace(namespace: &str) -> Value {
    reference("v1", "Namespace", &format!("{namespace}-extra"))
}

pub fn cron_job(name: &str) -> Value {
    let spec = json!({"schedule": "7 3 * * *", "jobTemplate": {"spec": job(name)["spec"]}});
    merged(reference("batch/v1", "CronJob", name), json!({"spec": spec}))
}

/// Writes the status of an object whose controller has carried out its current spec.
pub async fn mark_settled(site: &Site, object: &Value) {
    let live = site.wait_exists(object).await;
    let (generation, replicas) = (&live["metadata"]["generation"], &live["spec"]["replicas"]);
    let status = match live["kind"].as_str().unwrap() {
        "Deployment" => return drop(site.mark_ready(object).await),
        "StatefulSet" => json!({
            "observedGeneration": generation, "currentRevision": "one", "updateRevision": "one", "replicas": replicas,
            "currentReplicas": replicas, "updatedReplicas": replicas, "readyReplicas": replicas,
            "availableReplicas": replicas,
        }),
        "DaemonSet" => {
            let selector = &live["spec"]["template"]["spec"]["nodeSelector"];
            let nodes = if selector["fleetcast.io/suspended-no-node"].is_null() { 2 } else { 0 };
            json!({
                "observedGeneration": generation, "desiredNumberScheduled": nodes, "currentNumberScheduled": nodes,
                "updatedNumberScheduled": nodes, "numberReady": nodes, "numberAvailable": nodes,
            })
        }
        "Job" if live["spec"]["suspend"] == true => json!({"conditions": [job_condition("Suspended")]}),
        "Widget" => json!({"replicas": replicas}),
        "PersistentVolumeClaim" => json!({"phase": "Bound"}),
        _ => return,
    };
    site.patch_status(object, status).await;
}

pub async fn mark_complete(site: &Site, job: &Value) {
    let conditions = ["SuccessCriteriaMet", "Complete"].map(job_condition);
    let status = json!({"startTime": STARTED, "completionTime": ENDED, "succeeded": 1, "conditions": conditions});
    site.patch_status(job, status).await;
}

fn job_condition(type_: &str) -> Value {
    json!({"type": type_, "status": "True", "lastProbeTime": ENDED, "lastTransitionTime": ENDED})
}
