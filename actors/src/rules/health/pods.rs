//! Why a Pod does not become ready, and which workloads wait for Pods.

use serde_json::Value;

use super::{
    NotReady, Readiness, condition, counter, describe, failed, phase, progressing, require, text, with_reason,
};
use crate::object::identity::Kind;

pub(super) fn pod(object: &Value) -> Readiness {
    match phase(object) {
        "Succeeded" => Ok(()),
        "Failed" => failed(with_reason("the Pod failed", &object["status"])),
        _ => cannot_start(object).and_then(|()| require(object, "Ready")),
    }
}

/// The kubelet alternates between some reasons, such as `ErrImagePull` and `ImagePullBackOff`. The message names the one
/// that lasts, so that it does not change with each try.
fn cannot_start(pod: &Value) -> Readiness {
    for container in containers(pod) {
        let problem = match text(&container["state"]["waiting"]["reason"]) {
            "CrashLoopBackOff" => keeps_crashing(container),
            "ErrImagePull" | "ImagePullBackOff" => "cannot get its image: ImagePullBackOff".to_owned(),
            reason @ ("ErrImageNeverPull" | "InvalidImageName") => format!("cannot get its image: {reason}"),
            reason @ ("CreateContainerConfigError" | "CreateContainerError") => format!("cannot be created: {reason}"),
            _ => continue,
        };
        return failed(format!("container {} {problem}", text(&container["name"])));
    }
    match condition(pod, "PodScheduled").filter(|found| found["status"] == "False") {
        Some(found) => progressing(describe(found)),
        None => Ok(()),
    }
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    ["initContainerStatuses", "containerStatuses"]
        .into_iter()
        .filter_map(|list| pod["status"][list].as_array())
        .flatten()
}

fn keeps_crashing(container: &Value) -> String {
    let is_out_of_memory = container["lastState"]["terminated"]["reason"] == "OOMKilled";
    format!("keeps crashing: CrashLoopBackOff{}", if is_out_of_memory { " after OOMKilled" } else { "" })
}

/// What holds back a workload's Pod, if the Pod shows a cause.
pub(crate) fn reason_of_pod(pod: &Value) -> Option<String> {
    if !pod["metadata"]["deletionTimestamp"].is_null() || matches!(phase(pod), "Succeeded" | "Failed") {
        return None;
    }
    if let Err(NotReady { message, .. }) = cannot_start(pod) {
        return Some(message);
    }
    // A crashing container is not waiting while it is tried again.
    let is_crashing = |container: &&Value| container["ready"] == false && container["restartCount"].as_i64() > Some(1);
    let container = containers(pod).find(is_crashing)?;
    Some(format!("container {} {}", text(&container["name"]), keeps_crashing(container)))
}

/// Whether the workload's controller has made Pods that are not ready.
pub(crate) fn has_unready_pods(kind: &Kind, workload: &Value) -> bool {
    let (all, ready) = match kind.as_str() {
        "Deployment.apps" | "StatefulSet.apps" | "ReplicaSet.apps" | "ReplicationController" => {
            ("replicas", "readyReplicas")
        }
        "DaemonSet.apps" => ("currentNumberScheduled", "numberReady"),
        "Job.batch" => ("active", "ready"),
        _ => return false,
    };
    !super::is_stale(workload, &workload["status"]) && counter(workload, ready) < counter(workload, all)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reason_stays_the_same_through_the_kubelets_retries() {
        let reason = |container: Value| reason_of_pod(&json!({"status": {"containerStatuses": [container]}}));
        let waiting = |reason| json!({"name": "app", "state": {"waiting": {"reason": reason}}});
        let running =
            |restarts| json!({"name": "app", "ready": false, "restartCount": restarts, "state": {"running": {}}});
        assert_eq!(reason(waiting("ErrImagePull")).unwrap(), "container app cannot get its image: ImagePullBackOff");
        assert_eq!(reason(waiting("ImagePullBackOff")), reason(waiting("ErrImagePull")));
        assert_eq!(reason(waiting("CrashLoopBackOff")).unwrap(), "container app keeps crashing: CrashLoopBackOff");
        assert_eq!(reason(running(5)), reason(waiting("CrashLoopBackOff")));
        assert_eq!([reason(running(0)), reason(waiting("ContainerCreating"))], [None, None]);
    }
}
