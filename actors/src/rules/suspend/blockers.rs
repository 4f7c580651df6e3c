//! When a workload must not be stopped, because something would be lost that a resumption cannot give back.

use serde_json::{Value, json};

use super::{Suspender, can_be_server, count};
use crate::object::pointer;
use crate::rules::{
    fields::{self, FieldPath},
    health::{has_finished, is_stale, pod_counters},
    manifest::options::OnSuspend,
};

pub(super) const DEPLOYMENT_REVISION: &str = "deployment.kubernetes.io/revision";
/// The Kubernetes releases that reject a resumed Job's status, so that the Job never ends: each minor version, with the
/// patch that fixed it.
const JOB_RESUMPTION_FIXED_IN: [(u32, u32); 3] = [(32, 10), (33, 6), (34, 2)];

pub(crate) const OLDER_PODS: &str = "it has Pods of an older revision, which a resumption could not bring back; finish or \
    revert its rollout, or annotate it fleetcast.io/on-suspend: Scale to stop it anyway";

impl Suspender<'_> {
    /// Why stopping `live` would destroy data.
    pub fn refusal(&self, live: &Value, manifest: Option<&Value>) -> Option<&'static str> {
        let is_scaled =
            self.kind.as_str() == "StatefulSet.apps" || self.kind.is_custom() && self.option == OnSuspend::Scale;
        if !is_scaled || live["spec"]["replicas"] == 0 {
            return None;
        }
        [Some(live), manifest].into_iter().flatten().find_map(|object| self.why_scaling_deletes_claims(object))
    }

    fn why_scaling_deletes_claims(&self, object: &Value) -> Option<&'static str> {
        let (spec, storage) = (&object["spec"], &object["spec"]["storage"]);
        let mut volumes = storage["volumes"].as_array().into_iter().flatten().chain([storage]);
        if has_when_scaled_delete(object) {
            Some(
                "refused: with whenScaled: Delete, scaling to zero would delete its volume claims; \
                 set whenScaled: Retain, or annotate it fleetcast.io/on-suspend: Ignore",
            )
        } else if self.kind.as_str() == "CloneSet.apps.kruise.io" && !spec["volumeClaimTemplates"][0].is_null() {
            Some(
                "refused: a CloneSet deletes a Pod's volume claims with the Pod; annotate it fleetcast.io/on-suspend: Ignore",
            )
        } else if volumes.any(|volume| volume["deleteClaim"] == true) {
            Some(
                "refused: with deleteClaim: true, scaling to zero would delete its volume claims; \
                 set deleteClaim: false, or annotate it fleetcast.io/on-suspend: Ignore",
            )
        } else {
            None
        }
    }

    /// Why applying `manifest` to `live`, which is stopping, would destroy data: its last Pods would take their claims
    /// with them.
    pub fn reason_to_wait(&self, live: &Value, manifest: &Value) -> Option<&'static str> {
        let begins_to_delete = has_when_scaled_delete(manifest) && !has_when_scaled_delete(live);
        (begins_to_delete && count(live, "replicas") > 0)
            .then_some("whenScaled: Delete is not applied until its Pods have stopped, or their volume claims would go")
    }

    /// Why `live`, which runs, would not come back as it is. That may pass by itself.
    pub fn reason_to_keep_running(&self, live: &Value, kubernetes_version: Option<&str>) -> Option<&'static str> {
        if self.kind.as_str() == "Job.batch" {
            let is_under_way = !live["status"]["startTime"].is_null()
                && live["spec"]["suspend"] != true
                && !has_finished("batch", "Job", live);
            return (is_under_way && kubernetes_version.is_some_and(cannot_resume_jobs)).then_some(
                "it is left to finish, since this version of Kubernetes cannot resume a Job that has started",
            );
        }
        self.why_revisions_may_differ(live)
    }

    /// Whether the workload's controller has made a revision of it. Until then, no Pod is of an older or a newer one.
    pub(super) fn has_revision(&self, live: &Value) -> bool {
        match self.kind.as_str() {
            "Deployment.apps" => pointer::annotation(live, DEPLOYMENT_REVISION).is_some(),
            "StatefulSet.apps" => !live["status"]["updateRevision"].is_null(),
            _ => can_be_server(self.kind),
        }
    }

    /// `None` if the workload has no Pod, has no revision yet, or has only Pods of its present template. The status of a
    /// ReplicaSet does not tell, so [`is_of_older_template`] is asked about each of its Pods.
    pub(super) fn why_revisions_may_differ(&self, live: &Value) -> Option<&'static str> {
        let [all, updated] = pod_counters(self.kind.name());
        if !self.kind.rolls_out() || !self.has_revision(live) || live["spec"]["replicas"] == 0 || count(live, all) == 0
        {
            None
        } else if is_stale(live, &live["status"]) {
            Some("waiting for its controller to say which revisions its Pods have")
        } else {
            (count(live, all) > count(live, updated)).then_some(OLDER_PODS)
        }
    }
}

/// The Pod that the workload's controller would ask for now.
pub(crate) fn pod_of(workload: &Value) -> Value {
    let template = &workload["spec"]["template"];
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": template["spec"], "metadata": {
        "generateName": format!("{}-", workload["metadata"]["name"].as_str().unwrap_or_default()),
        "labels": template["metadata"]["labels"],
        "annotations": template["metadata"]["annotations"],
    }});
    pointer::drop_nulls(&mut pod);
    pod
}

/// Whether `pod` runs for `workload`, and differs from `fresh`, which is what the member would make of [`pod_of`].
///
/// Only the fields that either Pod was created with are compared, since admission adds others that differ for each Pod.
pub(crate) fn is_of_older_template(pod: &Value, workload: &Value, fresh: &Value) -> bool {
    let runs = pod["metadata"]["ownerReferences"][0]["uid"] == workload["metadata"]["uid"]
        && pod["metadata"]["deletionTimestamp"].is_null()
        && !has_finished("", "Pod", pod);
    let entries = [pod, fresh].into_iter().filter_map(|pod| pod["metadata"]["managedFields"].as_array()).flatten();
    let mut requested = json!({});
    for entry in entries.filter(|entry| !entry["fieldsV1"]["f:metadata"]["f:generateName"].is_null()) {
        fields::add(&mut requested, &entry["fieldsV1"]);
    }
    for not_from_template in ["f:generateName", "f:ownerReferences", "f:finalizers"] {
        pointer::remove(&mut requested, &format!("/f:metadata/{not_from_template}"));
    }
    let differs =
        |field: &FieldPath| field.find(pod).map(|(_, value)| value) != field.find(fresh).map(|(_, value)| value);
    runs && fields::undeclared(&requested, &Value::Null).iter().any(differs)
}

fn has_when_scaled_delete(object: &Value) -> bool {
    object["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete"
}

/// `version` is such as `v1.33.5-eks-113cf36`.
fn cannot_resume_jobs(version: &str) -> bool {
    let mut numbers = version.split(['.', '-', '+']).skip(1).map_while(|part| part.parse::<u32>().ok());
    let Some((minor, patch)) = numbers.next().zip(numbers.next()) else { return false };
    JOB_RESUMPTION_FIXED_IN.iter().any(|fixed| minor == fixed.0 && patch < fixed.1)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::tests::with, *};

    #[test]
    fn no_kind_is_scaled_to_zero_if_that_deletes_its_claims() {
        let when_scaled = json!({"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}});
        let claims = json!({"volumeClaimTemplates": [{}]});
        let cases = [
            ("StatefulSet.apps", OnSuspend::ByKind, &when_scaled, true),
            ("StatefulSet.apps", OnSuspend::ByKind, &claims, false),
            ("StatefulSet.apps.kruise.io", OnSuspend::Scale, &when_scaled, true),
            ("StatefulSet.apps.kruise.io", OnSuspend::ByKind, &when_scaled, false),
            ("CloneSet.apps.kruise.io", OnSuspend::Scale, &claims, true),
            ("CloneSet.apps.kruise.io", OnSuspend::Scale, &json!({"volumeClaimTemplates": []}), false),
            ("Pool.example.com", OnSuspend::Scale, &json!({"storage": {"deleteClaim": true}}), true),
            ("Pool.example.com", OnSuspend::Scale, &json!({"storage": {"volumes": [{"deleteClaim": true}]}}), true),
            ("Pool.example.com", OnSuspend::Scale, &json!({"storage": {"deleteClaim": false}}), false),
        ];
        for (kind, option, spec, is_refused) in cases {
            let (object, harmless) = (json!({"spec": spec}), json!({"spec": {"replicas": 1}}));
            with(kind, option, |suspender| {
                assert_eq!(suspender.refusal(&object, None).is_some(), is_refused, "{kind} {spec}");
                assert_eq!(suspender.refusal(&harmless, Some(&object)).is_some(), is_refused, "{kind} {spec}");
            });
        }
    }

    #[test]
    fn a_workload_keeps_running_while_a_resumption_would_not_give_it_back() {
        let stuck = json!({"observedGeneration": 2, "replicas": 4, "updatedReplicas": 1, "updateRevision": "db-2"});
        let started = json!({"startTime": "2026-01-05T12:00:00Z"});
        let complete =
            json!({"startTime": "2026-01-05T12:00:00Z", "conditions": [{"type": "Complete", "status": "True"}]});
        let cases = [
            ("Deployment.apps", &stuck, "", true),
            ("StatefulSet.apps", &stuck, "", true),
            ("Deployment.apps", &json!({"observedGeneration": 2, "replicas": 3, "updatedReplicas": 3}), "", false),
            ("Deployment.apps", &json!({"observedGeneration": 1, "replicas": 3, "updatedReplicas": 3}), "", true),
            ("Deployment.apps", &json!({"observedGeneration": 1}), "", false),
            ("DaemonSet.apps", &json!({"currentNumberScheduled": 2, "updatedNumberScheduled": 1}), "", true),
            ("Job.batch", &started, "v1.33.5-eks-113cf36", true),
            ("Job.batch", &started, "v1.32.9+k3s1", true),
            ("Job.batch", &started, "v1.34.2", false),
            ("Job.batch", &started, "v1.31.0", false),
            ("Job.batch", &started, "v1.35.0", false),
            ("Job.batch", &complete, "v1.33.0", false),
            ("Job.batch", &json!({}), "v1.33.0", false),
        ];
        for (kind, status, version, keeps_running) in cases {
            let live =
                json!({"metadata": {"generation": 2, "annotations": {DEPLOYMENT_REVISION: "2"}}, "status": status});
            let reason =
                with(kind, OnSuspend::ByKind, |suspender| suspender.reason_to_keep_running(&live, Some(version)));
            assert_eq!(reason.is_some(), keeps_running, "{kind} {status} {version}");
        }
    }
}
