//! An object stays for as long as Pods may use it. The member runs the real workload controllers.

use super::*;

/// The workload's new Pods are never scheduled, so its old Pods stay.
fn stuck(workload: Value) -> Value {
    with_pod_spec(workload, json!({"nodeSelector": {"disk": "none"}}))
}

async fn hold_only_pod(t: &Fixture) -> Value {
    let pods = eventually("one Pod", async || t.a.list("v1", "Pod").await, |pods| pods.len() == 1).await;
    t.a.patch(&pods[0], finalizers(&["example.com/slow-to-stop"])).await
}

#[tokio::test]
async fn what_an_edit_dropped_stays_until_the_workloads_that_it_changed_have_no_old_pods() {
    let t = Fixture::builder().controllers().start().await;
    // No Pod's spec names the Service, but old Pods may still call it.
    let (old, new, backend, spare) = (plain("settings-a1"), plain("settings-b2"), service("backend"), plain("spare"));
    t.deliver("app", &[&old, &backend, &spare, &mounting("web", "settings-a1")]).await;
    t.wait_condition("app", "Ready", "True").await;
    let (before, old_pod) = ([t.a.read(&old).await, t.a.read(&backend).await], hold_only_pod(&t).await);

    let web = mounting("web", "settings-b2");
    t.edit_work("app", json!({"manifests": [new, spare, stuck(web.clone())]})).await;
    let old_pods = format!("until the old Pods of Deployment {}/web have gone", t.namespace);
    t.wait_entry_says("app", "backend", &old_pods).await;
    t.a.wait(&web, "to have a new Pod", |web| web["status"]["updatedReplicas"] == 1 && web["status"]["replicas"] == 2)
        .await;
    t.assert_quiet_across_restart().await;

    // A later edit changes no workload, so the objects that it drops do not wait for the stuck rollout.
    t.edit_work("app", json!({"manifests": [new, stuck(web.clone())]})).await;
    t.a.wait_gone(&spare).await;

    // The rollout ends, and the old Pod is still terminating.
    t.edit_work("app", json!({"manifests": [new, web]})).await;
    t.wait_condition("app", "Ready", "True").await;
    t.wait_verdict("app", "Applied", "Pruning", &old_pods).await;
    for object in &before {
        assert_stays(&t.a, object).await;
    }

    t.a.patch(&old_pod, finalizers(&[])).await;
    let done = t.wait_condition("app", "Applied", "True").await;
    assert_eq!((t.a.get(&old).await, t.a.get(&backend).await), (None, None));
    assert_eq!(done["metadata"]["annotations"]["fleetcast.io/prune-after-rollout"], Value::Null);
}

#[tokio::test]
async fn an_object_stays_while_the_pods_of_an_earlier_edit_or_of_another_work_use_it() {
    let t = Fixture::builder().controllers().start().await;
    let (old, new) = (plain("settings-a1"), plain("settings-b2"));
    t.deliver("config", &[&old, &new]).await;
    t.deliver("app", &[&mounting("web", "settings-a1")]).await;
    t.wait_condition("app", "Ready", "True").await;
    let before = t.a.read(&old).await;

    t.edit_work("app", json!({"manifests": [stuck(mounting("web", "settings-b2"))]})).await;
    t.edit_work("config", json!({"manifests": [new]})).await;
    t.wait_entry_says("config", "settings-a1", "it is kept while the Pod web-").await;
    assert_stays(&t.a, &before).await;

    t.edit_work("app", json!({"manifests": [mounting("web", "settings-b2")]})).await;
    t.a.wait_gone(&old).await;
}

#[tokio::test]
async fn an_object_stays_while_a_listed_workload_cannot_start_without_it() {
    let t = Fixture::new().await;
    let (settings, web) = (plain("settings"), mounting("web", "settings"));
    t.deliver("app", &[&settings, &web]).await;
    t.edit_work("app", json!({"manifests": [web]})).await;
    t.wait_entry_says("app", "settings", &format!("the manifest of Deployment {}/web refers to it", t.namespace)).await;

    let optional = json!({"volumes": [{"name": "settings", "configMap": {"name": "settings", "optional": true}}]});
    t.edit_work("app", json!({"manifests": [with_pod_spec(web, optional)]})).await;
    t.a.wait_gone(&settings).await;
}

#[tokio::test]
async fn a_deleted_workloads_pods_keep_their_rights_until_they_have_gone() {
    let t = Fixture::builder().controllers().start().await;
    let (web, role) = (deployment("web", 1), rbac("Role", "drain"));
    t.deliver("app", &[&web, &role]).await;
    t.wait_condition("app", "Ready", "True").await;
    let (before, pod) = (t.a.read(&role).await, hold_only_pod(&t).await);

    t.hub.delete(&work("app")).await;
    t.wait_verdict("app", "Applied", "Deleting", "has not gone yet").await;
    assert_eq!(t.a.get(&web).await, None);
    t.assert_quiet_across_restart().await;
    assert_stays(&t.a, &before).await;

    t.a.patch(&pod, finalizers(&[])).await;
    t.hub.wait_gone(&work("app")).await;
    assert_eq!(t.a.get(&role).await, None);
}

#[tokio::test]
async fn credentials_that_may_not_list_pods_go_by_the_workloads_status() {
    let t = Fixture::new().await;
    let rules =
        json!([{"apiGroups": ["", "apps"], "resources": ["configmaps", "deployments", "namespaces"], "verbs": ["*"]}]);
    t.a.create(&merged(rbac("ClusterRole", &t.namespace), json!({"rules": rules}))).await;
    t.a.grant(&t.namespace).await;
    t.deliver("app", &[&plain("a1"), &mounting("web", "a1")]).await;
    t.a.mark_ready(&deployment("web", 1)).await;
    t.wait_condition("app", "Ready", "True").await;

    t.edit_work("app", json!({"manifests": [plain("b2"), mounting("web", "b2")]})).await;
    t.wait_entry_says("app", "a1", "the old Pods").await;
    t.a.mark_ready(&deployment("web", 1)).await;
    t.a.wait_gone(&plain("a1")).await;
}

#[tokio::test]
async fn an_object_stays_while_a_suspended_workload_of_another_work_needs_it_to_resume() {
    let t = Fixture::new().await;
    t.deliver("config", &[&plain("settings")]).await;
    t.deliver("app", &[&mounting("web", "settings")]).await;
    t.suspend_until("app", "Suspended").await;
    t.hub.delete(&work("config")).await;
    t.wait_entry_says("config", "settings", "/web refers to it").await;
    t.remove_work("app").await;
    t.hub.wait_gone(&work("config")).await;
}
