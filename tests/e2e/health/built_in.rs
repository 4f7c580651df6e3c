//! The built-in rules that need more than the object itself, and the built-in policies on a real member.

use serde_json::{Value, json};

use crate::harness::{
    Fixture, autoscaler_for, deployment, entry, member_cluster, merged, pod, reference, running_image, says, uid,
    volume_claim, widget_crd, work,
};

fn storage_class(name: &str, mode: &str) -> Value {
    merged(
        reference("storage.k8s.io/v1", "StorageClass", name),
        json!({"provisioner": "example.com/none", "volumeBindingMode": mode}),
    )
}

fn claim(name: &str, class: &str) -> Value {
    merged(volume_claim(name), json!({"spec": {"storageClassName": class}}))
}

/// A CRD whose schema promises conditions.
fn crd_with_conditions(group: &str, kind: &str) -> Value {
    let plural = kind.to_lowercase() + "s";
    let mut crd = merged(
        widget_crd(group),
        json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": {"names": {"kind": kind, "plural": plural}}}),
    );
    let any = json!({"x-kubernetes-preserve-unknown-fields": true});
    let status = json!({"type": "object", "properties": {"conditions": any, "phase": any}});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = json!({"status": status});
    crd
}

#[tokio::test]
async fn an_unused_claim_is_ready_only_if_its_class_waits_for_a_pod() {
    let t = Fixture::new().await;
    let [late, early] = ["late", "early"].map(|name| format!("{}-{name}", t.namespace));
    t.a.create(&storage_class(&early, "Immediate")).await;
    let delivered = t.deliver("app", &[&claim("late", &late), &claim("early", &early)]).await;
    assert_eq!(entry(&delivered, "late")["health"], "Progressing");

    t.a.create(&storage_class(&late, "WaitForFirstConsumer")).await;
    t.wait_entry_for("app", &claim("late", ""), |entry| entry["health"] == "Ready").await;
    assert_eq!(entry(&t.hub.read(&work("app")).await, "early")["health"], "Progressing");
    t.assert_quiet_across_restart().await;

    t.a.patch(&claim("late", ""), json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": "n"}}}))
        .await;
    t.wait_entry_for("app", &claim("late", ""), |entry| entry["health"] == "Progressing").await;
}

#[tokio::test]
async fn a_member_that_cannot_read_storage_classes_learns_that_from_the_claims_event() {
    let t = Fixture::builder().controllers().start().await;
    t.hub.patch(&member_cluster("a"), json!({"spec": {"namespaces": [t.namespace]}})).await;
    t.settle().await;
    t.a.create(&storage_class(&t.namespace, "WaitForFirstConsumer")).await;
    let data = claim("data", &t.namespace);
    t.deliver("app", &[&data]).await;
    let about = json!({"kind": "PersistentVolumeClaim", "namespace": t.namespace, "name": "data", "uid": uid(&t.a.read(&data).await)});
    t.a.create(&merged(
        reference("v1", "Event", "waits"),
        json!({"involvedObject": about, "reason": "WaitForFirstConsumer"}),
    ))
    .await;
    t.wait_condition("app", "Ready", "True").await;
}

#[tokio::test]
async fn an_autoscaler_is_ready_until_it_says_that_it_cannot_scale() {
    let t = Fixture::new().await;
    let autoscaler = autoscaler_for("web");
    t.deliver("app", &[&autoscaler]).await;
    t.wait_condition("app", "Ready", "True").await;
    let conditions = json!([{"type": "AbleToScale", "status": "False", "reason": "FailedGetScale"}]);
    t.a.patch_status(&autoscaler, json!({"desiredReplicas": 0, "conditions": conditions})).await;
    t.wait_verdict("app", "Ready", "Progressing", "FailedGetScale").await;
}

#[tokio::test]
async fn a_stuck_workload_names_its_pods_reason_and_a_ready_one_lists_no_pod() {
    let t = Fixture::new().await;
    let web = deployment("web", 1);
    t.deliver("app", &[&web]).await;
    let pod_of = |name, replica_set| {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": replica_set, "uid": "1"});
        merged(pod(name), json!({"metadata": {"labels": {"app": "web"}, "ownerReferences": [owner]}}))
    };
    let waiting = |reason| {
        let container = json!({"name": "web", "image": "web", "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": {"reason": reason}}});
        json!({"containerStatuses": [container]})
    };
    let own = t.a.create(&pod_of("own", "web-abc")).await;
    t.a.patch_status(&t.a.create(&pod_of("stranger", "other-abc")).await, waiting("CrashLoopBackOff")).await;
    t.a.patch_status(
        &own,
        json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}),
    )
    .await;
    t.a.patch_status(&web, json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1})).await;
    t.wait_verdict(
        "app",
        "Ready",
        "Progressing",
        "0 of 1 Pods are available; in a Pod, PodScheduled is False: Unschedulable",
    )
    .await;
    t.a.patch_status(&own, waiting("ImagePullBackOff")).await;
    t.wait_verdict("app", "Ready", "Progressing", "container web cannot get its image: ImagePullBackOff").await;
    t.assert_quiet_across_restart().await;

    t.a.mark_ready(&web).await;
    t.wait_condition("app", "Ready", "True").await;
    let mark = t.mark();
    t.restart_manager().await;
    t.settle().await;
    assert!(mark.lists().iter().all(|list| list.resource != "pods" || !list.uri.contains("labelSelector")));
}

#[tokio::test]
async fn an_istio_object_needs_no_status_and_keda_is_paused_before_its_workload_stops() {
    let t = Fixture::builder().private().start().await;
    t.a.install(&crd_with_conditions("networking.istio.io", "VirtualService")).await;
    t.a.install(&crd_with_conditions("keda.sh", "ScaledObject")).await;
    t.deliver("mesh", &[&reference("networking.istio.io/v1", "VirtualService", "web")]).await;
    t.wait_condition("mesh", "Ready", "True").await;

    let scaler =
        merged(reference("keda.sh/v1", "ScaledObject", "web"), json!({"spec": {"scaleTargetRef": {"name": "web"}}}));
    let web = deployment("web", 1);
    let report =
        |paused| json!({"conditions": [{"type": "Ready", "status": "True"}, {"type": "Paused", "status": paused}]});
    let paused = async || t.a.read(&scaler).await["metadata"]["annotations"]["autoscaling.keda.sh/paused"].take();
    t.deliver("app", &[&web, &scaler]).await;
    t.a.patch_status(&scaler, report("False")).await;
    t.a.scale(&web, 4).await;

    t.set_suspended("app", Some("true")).await;
    t.wait_verdict("app", "Suspended", "Suspending", "ScaledObject").await;
    assert_eq!((paused().await, &t.a.read(&web).await["spec"]["replicas"]), (json!("true"), &json!(4)));
    t.a.patch_status(&scaler, report("True")).await;
    t.a.wait(&web, "to stop", |live| live["spec"]["replicas"] == 0).await;

    t.resume_work("app").await;
    assert_eq!((paused().await, &t.a.read(&web).await["spec"]["replicas"]), (Value::Null, &json!(4)));
}

#[tokio::test]
async fn a_canarys_phase_is_not_believed_until_flagger_can_have_seen_the_change_of_its_target() {
    let t = Fixture::new().await;
    t.a.install(&crd_with_conditions("flagger.app", "Canary")).await;
    let spec = json!({"targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "analysis": {"interval": "10s"}});
    let canary = merged(reference("flagger.app/v1", "Canary", "canary"), json!({"spec": spec}));
    t.deliver("app", &[&deployment("web", 0), &canary]).await;
    t.a.patch_status(&canary, json!({"phase": "Succeeded"})).await;
    t.wait_entry_for("app", &canary, |entry| entry["health"] == "Ready").await;

    let edited = t.redeliver("app", &[&running_image(deployment("web", 0), "app:2"), &canary]).await;
    assert_eq!(entry(&edited, "canary")["health"], "Progressing", "{edited}");
    assert!(says(entry(&edited, "canary"), "waiting for Flagger"), "{edited}");
}
