//! A resumption gives back what ran, whatever Kubernetes' rollouts and `kubectl rollout undo` do meanwhile.

use serde_json::{Value, json};

use crate::harness::progress::*;
use crate::harness::rollouts::broken;
use crate::harness::*;

/// Each has two Pods.
fn rolling_workloads() -> [Value; 3] {
    let db = merged(workload("StatefulSet", "db"), json!({"spec": {"replicas": 2}}));
    [deployment("web", 2), db, workload("DaemonSet", "agent")]
}

/// The Pods of [`rolling_workloads`] when their rollouts from `app:1` to `app:2` are stuck.
const STUCK: [[(&str, usize); 2]; 3] =
    [[("app:1", 2), ("app:2!", 1)], [("app:1", 1), ("app:2!", 1)], [("app:1", 1), ("app:2!", 1)]];

async fn deliver_until_ready(t: &Fixture, manifests: &[&Value]) {
    t.deliver("app", manifests).await;
    t.wait_condition("app", "Ready", "True").await;
}

#[tokio::test]
async fn a_workload_whose_rollout_is_stuck_keeps_serving_and_stops_once_that_is_reverted() {
    let t = Fixture::builder().controllers().start().await;
    let (serving, forced) = (rolling_workloads(), annotated(deployment("forced", 2), ON_SUSPEND, "Scale"));
    deliver_until_ready(&t, &[&serving[0], &serving[1], &serving[2], &forced]).await;
    let edited = serving.clone().map(|workload| broken(workload, "app:2"));
    t.redeliver("app", &[&edited[0], &edited[1], &edited[2], &broken(forced.clone(), "app:2")]).await;
    for (workload, pods) in serving.iter().zip(STUCK) {
        t.a.wait_census(workload, &pods).await;
    }

    t.suspend_until("app", "Suspending").await;
    t.a.wait_census(&forced, &[]).await;
    for (workload, pods) in serving.iter().zip(STUCK) {
        t.wait_entry_for("app", workload, |entry| says(entry, "Pods of an older revision")).await;
        assert_eq!(our_annotations(&t.a.read(workload).await), ["hash", "owner", "seal"]);
        t.a.wait_census(workload, &pods).await;
    }

    // Under OrderedReady, Kubernetes does not replace a StatefulSet's broken Pod by itself.
    t.redeliver("app", &[&serving[0], &serving[1], &serving[2], &forced]).await;
    t.a.delete(&pod("db-1")).await;
    t.wait_state("app", "Suspended").await;
    t.resume_work("app").await;
    for workload in &serving {
        t.a.wait_census(workload, &[("app:1", 2)]).await;
    }
}

#[tokio::test]
async fn a_broken_edit_during_a_suspension_does_not_replace_the_revision_that_served() {
    let t = Fixture::builder().controllers().start().await;
    let using = |workload: Value, settings: &str| {
        let volumes = json!([{"name": "settings", "configMap": {"name": settings}}]);
        merged(workload, json!({"spec": {"template": {"spec": {"volumes": volumes}}}}))
    };
    let [old, new] = ["settings-1", "settings-2"].map(|name| config_map(name, json!({})));
    let serving = rolling_workloads().map(|workload| using(workload, "settings-1"));
    deliver_until_ready(&t, &[&serving[0], &serving[1], &serving[2], &old]).await;
    t.suspend_until("app", "Suspended").await;

    let edited = rolling_workloads().map(|workload| broken(using(workload, "settings-2"), "app:2"));
    t.redeliver("app", &[&edited[0], &edited[1], &edited[2], &new]).await;
    t.wait_entry_for("app", &old, |entry| says(entry, "will resume with")).await;
    t.wait_state("app", "Suspended").await;
    t.restart_manager().await;
    t.resume_work("app").await;
    for (workload, pods) in serving.iter().zip(STUCK) {
        t.a.wait_census(workload, &pods).await;
        let resumed = t.a.read(workload).await;
        assert_eq!(our_annotations(&resumed), ["hash", "owner", "seal"]);
        assert_eq!(resumed["metadata"]["labels"], Value::Null);
    }
    t.a.read(&old).await;
}

#[tokio::test]
async fn the_revision_that_served_comes_back_after_an_undo_a_pause_or_a_refused_edit() {
    let t = Fixture::builder().controllers().start().await;
    let with_old_setting = |web: Value| merged(web, json!({"spec": {"template": {"spec": {"hostname": "old"}}}}));
    for name in ["undone", "paused", "refused"] {
        let (serving, edited) = (with_old_setting(deployment(name, 2)), broken(deployment(name, 2), "app:2"));
        t.deliver(name, &[&serving]).await;
        t.wait_condition(name, "Ready", "True").await;
        t.suspend_until(name, "Suspended").await;
        t.redeliver(name, &[&edited]).await;
        let is_observed = |live: &Value| live["status"]["observedGeneration"] == live["metadata"]["generation"];
        t.a.wait(&edited, "to have its new revision", is_observed).await;
        match name {
            "undone" => t.a.undo(&edited).await,
            "paused" => drop(t.edit_work(name, json!({"deliveryPaused": true})).await),
            _ => drop(
                t.edit_work(
                    name,
                    json!({"manifests": [merged(edited.clone(), json!({"spec": {"minReadySeconds": -1}}))]}),
                )
                .await,
            ),
        }
        t.set_suspended(name, None).await;
        if name != "undone" {
            t.a.wait_census(&serving, &[("app:1", 2)]).await;
            t.edit_work(name, json!({"deliveryPaused": false, "manifests": [edited]})).await;
        }
        t.a.wait_census(&serving, &[("app:1", 2), ("app:2!", 1)]).await;
        // kubectl owns what its undo has put back.
        let has_old_setting = !t.a.read(&serving).await["spec"]["template"]["spec"]["hostname"].is_null();
        assert_eq!(has_old_setting, name == "undone");
    }
}

#[tokio::test]
async fn pods_below_a_partition_come_back_at_the_revision_that_they_had() {
    let t = Fixture::builder().controllers().start().await;
    let spec = json!({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 2}}});
    let db = merged(workload("StatefulSet", "db"), json!({"spec": spec}));
    deliver_until_ready(&t, &[&db]).await;
    t.suspend_until("app", "Suspended").await;
    t.redeliver("app", &[&running_image(db.clone(), "app:2")]).await;
    t.wait_state("app", "Suspended").await;
    t.resume_work("app").await;
    t.a.wait_census(&db, &[("app:1", 2), ("app:2", 1)]).await;
}

#[tokio::test]
async fn an_undo_of_a_resumed_daemon_set_goes_back_to_the_revision_before_the_edit() {
    let t = Fixture::builder().controllers().start().await;
    let agent = annotated(workload("DaemonSet", "agent"), ON_DRIFT, "Report");
    deliver_until_ready(&t, &[&agent]).await;
    t.redeliver("app", &[&running_image(agent.clone(), "app:2")]).await;
    t.a.wait_census(&agent, &[("app:2", 2)]).await;
    t.suspend_until("app", "Suspended").await;
    let stopped = t.a.read(&agent).await;
    t.resume_work("app").await;

    t.a.undo(&agent).await;
    t.a.wait_census(&agent, &[("app:1", 2)]).await;

    // Such a revision is left by a suspension of release 0.1.0, or by credentials that may not delete it.
    t.a.patch(&agent, json!({"spec": {"template": stopped["spec"]["template"]}})).await;
    t.a.wait_census(&agent, &[("app:2", 2)]).await;
}

#[tokio::test]
async fn an_undo_neither_loses_an_autoscalers_count_nor_brings_back_an_old_one() {
    let t = Fixture::builder().controllers().start().await;
    let web = annotated(workload("Deployment", "web"), ON_DRIFT, "Report");
    deliver_until_ready(&t, &[&web]).await;
    t.redeliver("app", &[&running_image(web.clone(), "app:2")]).await;
    t.a.scale(&web, 5).await;
    t.a.wait_census(&web, &[("app:2", 5)]).await;
    t.suspend_until("app", "Suspended").await;

    t.manager.kill();
    t.a.undo(&web).await;
    t.set_suspended("app", None).await;
    t.start_manager().await;
    t.a.wait_census(&web, &[("app:1", 5)]).await;
    t.wait_state("app", "Running").await;

    // The ReplicaSet of app:2 still has the annotations of the suspension.
    t.a.scale(&web, 3).await;
    t.a.undo(&web).await;
    t.a.wait(&web, "to lose them", |live| our_annotations(live) == ["hash", "on-drift", "owner", "seal"]).await;
    t.a.wait_census(&web, &[("app:2", 3)]).await;
}

#[tokio::test]
async fn under_report_an_undo_is_drift_and_an_edit_is_still_delivered() {
    let t = Fixture::builder().controllers().start().await;
    let first = annotated(deployment("web", 1), ON_DRIFT, "Report");
    let second = running_image(first.clone(), "app:2");
    // The Deployment's first revision has the mark of another Work.
    t.deliver("old", &[&first]).await;
    t.wait_condition("old", "Ready", "True").await;
    t.create_work("app", json!({"manifests": [second]})).await;
    t.remove_work("old").await;
    t.a.wait_census(&first, &[("app:2", 1)]).await;
    t.wait_condition("app", "Ready", "True").await;

    t.a.undo(&first).await;
    t.wait_verdict("app", "Applied", "Drifted", "differs from its manifest").await;
    t.restart_manager().await;
    t.settle().await;
    assert_eq!(image_of(&t.a.read(&first).await), "app:1");
    t.wait_verdict("app", "Applied", "Drifted", "differs from its manifest").await;

    t.redeliver("app", &[&first]).await;
    assert!(t.a.read(&first).await["metadata"]["annotations"][OWNER].as_str().unwrap().ends_with("/app"));
}

#[tokio::test]
async fn a_stateful_set_that_kubernetes_cannot_scale_down_says_what_blocks_it() {
    let t = Fixture::builder().controllers().start().await;
    let db = merged(workload("StatefulSet", "db"), json!({"spec": {"replicas": 3}}));
    deliver_until_ready(&t, &[&db]).await;
    let unready = [pod("db-1"), pod("db-2")];
    for pod in &unready {
        t.a.patch_status(pod, json!({"conditions": [{"type": "Ready", "status": "False"}]})).await;
    }
    t.a.wait(&db, "to count one ready Pod", |live| live["status"]["readyReplicas"] == 1).await;

    t.set_suspended("app", Some("true")).await;
    t.wait_verdict("app", "Suspended", "Suspending", "delete the Pods that are not ready").await;
    t.a.delete(&unready[0]).await;
    t.wait_state("app", "Suspended").await;
}

#[tokio::test]
async fn what_a_work_does_not_run_does_not_keep_it_suspending() {
    let t = Fixture::builder().controllers().start().await;
    let labelled = json!({"matchLabels": {"app": "stranger"}});
    let spec = json!({"selector": labelled, "template": {"metadata": {"labels": {"app": "stranger"}}}});
    t.a.create(&merged(workload("ReplicaSet", "web-6d4cf56db6"), json!({"spec": spec}))).await;
    t.a.wait_census(&deployment("stranger", 1), &[("app:1", 1)]).await;
    let (web, full, guarded) = (deployment("web", 1), config_map("full", json!({})), config_map("guarded", json!({})));
    deliver_until_ready(&t, &[&web, &full, &guarded]).await;
    let annotations = t.a.read(&full).await["metadata"]["annotations"].take();
    let used: usize =
        annotations.as_object().unwrap().iter().map(|(key, text)| key.len() + text.as_str().unwrap().len()).sum();
    t.a.patch(&full, json!({"metadata": {"annotations": {"x": "x".repeat(256 * 1024 - used - 1)}}})).await;
    t.a.enforce(json!({
        "matchConstraints": {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": t.namespace}}, "resourceRules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["configmaps"], "resourceNames": ["guarded"]},
        ]},
        "validations": [{"expression": "false", "message": "read-only"}],
    }))
    .await;
    let edit = async || t.a.try_patch(&guarded, None, json!({"data": {"edited": "yes"}})).await.is_err();
    eventually("the policy to take effect", edit, |is_refused| *is_refused).await;

    t.suspend_until("app", "Suspended").await;
    t.resume_work("app").await;
    t.a.wait_census(&web, &[("app:1", 1)]).await;
}

#[tokio::test]
async fn a_replica_set_comes_back_with_the_template_that_its_pods_had() {
    let t = Fixture::builder().controllers().start().await;
    let serving = merged(workload("ReplicaSet", "web"), json!({"spec": {"replicas": 2}}));
    let edited = running_image(serving.clone(), "app:2");
    deliver_until_ready(&t, &[&serving]).await;
    t.redeliver("app", &[&edited]).await;
    t.set_suspended("app", Some("true")).await;
    t.wait_verdict("app", "MayStillRun", "NotConfirmed", "Pods of an older revision").await;
    t.a.wait_census(&serving, &[("app:1", 2)]).await;

    t.redeliver("app", &[&serving]).await;
    t.wait_state("app", "Suspended").await;
    t.redeliver("app", &[&edited]).await;
    t.resume_work("app").await;
    t.a.wait(&edited, "to have its edit", |live| image_of(live) == "app:2").await;
    t.a.wait_census(&serving, &[("app:1", 2)]).await;
}

#[tokio::test]
async fn a_replica_set_is_held_for_what_its_template_dropped_and_not_for_what_admission_changed() {
    let t = Fixture::builder().controllers().start().await;
    // Admission adds this to the Pods' own selector, and a toleration to their own list.
    let scheduling = json!({"handler": "runc", "scheduling": {"nodeSelector": {"kubernetes.io/os": "linux"}}});
    t.a.create(&merged(reference("node.k8s.io/v1", "RuntimeClass", &t.namespace), scheduling)).await;
    let pod_spec = json!({
        "runtimeClassName": t.namespace, "nodeSelector": {"kubernetes.io/hostname": "node-1"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "volumes": [{"name": "settings", "configMap": {"name": "settings"}}],
    });
    let with = |spec: Value| merged(workload("ReplicaSet", "web"), json!({"spec": {"template": {"spec": spec}}}));
    let (serving, settings) = (with(pod_spec.clone()), config_map("settings", json!({})));
    deliver_until_ready(&t, &[&serving, &settings]).await;
    let without = |field: &str| with(merged(pod_spec.clone(), json!({field: null})));
    for field in ["volumes", "tolerations"] {
        t.redeliver("app", &[&without(field), &settings]).await;
        t.set_suspended("app", Some("true")).await;
        t.wait_verdict("app", "MayStillRun", "NotConfirmed", "Pods of an older revision").await;
        t.redeliver("app", &[&serving, &settings]).await;
        t.wait_state("app", "Suspended").await;
        t.resume_work("app").await;
        t.wait_condition("app", "Ready", "True").await;
    }

    t.suspend_until("app", "Suspended").await;
    t.redeliver("app", &[&without("volumes")]).await;
    t.settle().await;
    t.a.read(&settings).await;
}

#[tokio::test]
async fn a_deployment_resumes_to_zero_replicas() {
    let t = Fixture::builder().controllers().start().await;
    for image in ["app:1", "app:2"] {
        deliver_until_ready(&t, &[&deployment("web", 3)]).await;
        t.suspend_until("app", "Suspended").await;
        let idle = running_image(deployment("web", 0), image);
        t.redeliver("app", &[&idle]).await;
        t.resume_work("app").await;
        t.wait_condition("app", "Ready", "True").await;
        let live = t.a.read(&idle).await;
        assert_eq!((&live["spec"]["replicas"], image_of(&live)), (&json!(0), &json!(image)));
        t.remove_work("app").await;
    }
}

#[tokio::test]
async fn an_undo_does_not_lose_the_replicas_that_release_0_1_0_saved() {
    let t = Fixture::builder().controllers().start().await;
    let web = workload("Deployment", "web");
    deliver_until_ready(&t, &[&web]).await;
    // The newest ReplicaSet keeps a copy of what this earlier suspension saved.
    for (image, replicas) in [("app:2", 1), ("app:3", 2), ("app:2", 3)] {
        t.resume_work("app").await;
        t.redeliver("app", &[&running_image(web.clone(), image)]).await;
        t.a.scale(&web, replicas).await;
        t.a.wait_census(&web, &[(image, replicas as usize)]).await;
        t.suspend_until("app", "Suspended").await;
    }
    t.manager.kill();

    t.a.patch(&web, json!({"metadata": {"labels": {"fleetcast.io/resume-state": null}}})).await;
    t.a.undo(&web).await;
    t.set_suspended("app", None).await;
    t.start_manager().await;
    t.a.wait_census(&web, &[("app:2", 3)]).await;
}
