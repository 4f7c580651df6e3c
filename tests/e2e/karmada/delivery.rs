use serde_json::{Value, json};

use super::stand::{Stand, applied_conditions, timeless};
use crate::harness::*;

fn line(work: &Value, ordinal: usize) -> &Value {
    &work["status"]["manifestStatuses"][ordinal]
}

#[tokio::test]
async fn a_new_work_costs_two_writes_and_is_reported_in_karmadas_words() {
    let t = Stand::new().await;
    let mark = t.mark();
    t.manager.set_flags(&["--api=karmada", "--actors-endpoint"]);
    t.start_manager().await;
    t.a.create(&config_map("unclaimed", json!({}))).await;
    let work = t.deliver(&config_map("settings", json!({"mode": "fast"}))).await;
    let only_ours = |held: &Value| held["full"] == 1 && held["metadata"].as_u64() > Some(0);
    eventually(
        "only ours to be held whole",
        async || t.cluster_actor(&t.namespace).await["informers"][0].clone(),
        only_ours,
    )
    .await;
    let identifier = json!({"ordinal": 0, "version": "v1", "kind": "ConfigMap", "resource": "", "namespace": t.namespace, "name": "settings"});
    let entries = json!([{"identifier": identifier, "health": "Healthy"}]);
    assert_eq!(timeless(&work), json!({"conditions": applied_conditions(), "manifestStatuses": entries}));
    t.barrier().await;
    let writes = mark.writes();
    assert_eq!(writes.iter().map(|write| &*write.resource).collect::<Vec<_>>(), ["works", "configmaps"], "{writes:#?}");

    let web = deployment("web", 2);
    let work = t.deliver(&web).await;
    assert_eq!(line(&work, 0)["health"], "Unhealthy");
    t.a.mark_ready(&web).await;
    let work = t.hub.wait(&work, "to be healthy", |work| line(work, 0)["health"] == "Healthy").await;
    let reflected = json!({
        "generation": 1, "resourceTemplateGeneration": 1, "observedGeneration": 1,
        "replicas": 2, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2,
    });
    assert_eq!((&line(&work, 0)["status"], &line(&work, 0)["identifier"]["group"]), (&reflected, &json!("apps")));

    t.assert_restart_writes_nothing().await;
    assert!(t.hub.read(&t.cluster()).await["status"].is_null());
}

#[tokio::test]
async fn an_object_is_taken_only_with_the_managed_label_or_overwrite() {
    let t = Stand::new().await;
    t.start_manager().await;
    let ours = |name| config_map(name, json!({"by": "hub"}));
    let theirs = t.a.create(&config_map("theirs", json!({"by": "member"}))).await;
    let label = json!({"metadata": {"labels": {"karmada.io/managed": "true"}}});
    t.a.create(&merged(config_map("labelled", json!({"by": "member"})), label)).await;

    t.put(&t.bound(&ours("theirs"))).await;
    let refused = t.wait_applied(&t.bound(&theirs), "False").await;
    let applied = condition(&refused, "Applied");
    let message = applied["message"].as_str().unwrap();
    assert_eq!(applied["reason"], "AppliedFailed");
    assert!(
        message.starts_with("Failed to apply all manifests (0/1): ")
            && message.contains("conflict-resolution: overwrite"),
        "{message}"
    );
    eventually("an Event", async || t.announced("SyncFailed").await, |events| events == &[message]).await;
    t.hub.delete(&refused).await;
    t.hub.wait_gone(&refused).await;
    assert_eq!(t.a.read(&theirs).await, theirs);

    for template in [annotated(ours("theirs"), "work.karmada.io/conflict-resolution", "overwrite"), ours("labelled")] {
        t.deliver(&template).await;
        assert_eq!(t.a.read(&template).await["data"]["by"], "hub");
    }
}

#[tokio::test]
async fn suspended_dispatching_collects_status_and_storage_is_left_alone() {
    let t = Stand::new().await;
    t.start_manager().await;
    let paused = |template: &Value| merged(t.bound(template), json!({"spec": {"suspendDispatching": true}}));
    let stored = config_map("stored", json!({}));
    let storage = t.hub.create(&merged(paused(&stored), json!({"metadata": {"finalizers": null}}))).await;
    let web = deployment("web", 2);
    let work = t.deliver(&web).await;
    t.wait_counted_as("progressing").await;

    t.put(&paused(&deployment("web", 5))).await;
    t.wait_counted_as("paused").await;
    let work =
        t.hub.wait(&work, "to stop dispatching", |work| condition(work, "Dispatching")["status"] == "False").await;
    let expected = json!({"type": "Dispatching", "status": "False", "reason": "SuspendDispatching", "message": "Work dispatching is in a suspended state."});
    assert_eq!(timeless(&work)["conditions"], json!([expected, applied_conditions()[1]]));
    t.a.mark_ready(&web).await;
    t.hub.wait(&work, "to be healthy", |work| line(work, 0)["health"] == "Healthy").await;
    t.assert_restart_writes_nothing().await;
    assert_eq!(t.a.read(&web).await["spec"]["replicas"], 2);
    assert_eq!((t.a.get(&stored).await, t.hub.read(&storage).await), (None, storage));

    t.hub.delete(&work).await;
    t.a.wait_gone(&web).await;
}

#[tokio::test]
async fn a_pull_cluster_is_left_alone_until_it_is_in_push_mode() {
    let t = Stand::new().await;
    t.hub.patch(&t.cluster(), json!({"spec": {"syncMode": "Pull"}})).await;
    let (settings, mark) = (config_map("settings", json!({})), t.mark());
    t.put(&t.bound(&settings)).await;
    t.manager.set_flags(&["--api=karmada", "--actors-endpoint"]);
    t.start_manager().await;
    assert_eq!(t.manager.actors().await["members"], json!([]));
    mark.assert_no_writes();

    t.hub.patch(&t.cluster(), json!({"spec": {"syncMode": "Push"}})).await;
    t.wait_applied(&t.bound(&settings), "True").await;
    t.hub.patch(&t.cluster(), json!({"spec": {"syncMode": "Pull"}})).await;
    eventually("the member to leave", async || t.manager.actors().await, |tree| tree["members"] == json!([])).await;
    t.a.read(&settings).await;
}

#[tokio::test]
async fn the_suspend_annotation_acts_from_a_template_a_work_and_a_cluster() {
    let t = Stand::new().await;
    t.start_manager().await;
    let (web, key) = (deployment("web", 3), "fleetcast.io/suspended");
    let work = t.deliver(&web).await;
    for suspended in [t.bound(&annotated(web.clone(), key, "true")), annotated(t.bound(&web), key, "true")] {
        t.put(&suspended).await;
        t.a.wait(&web, "to stop", |web| web["spec"]["replicas"] == 0).await;
        t.hub.wait(&work, "to be suspended", |work| condition(work, "Suspended")["status"] == "True").await;
        t.put(&t.bound(&web)).await;
        t.a.wait(&web, "to resume", |web| web["spec"]["replicas"] == 3).await;
        t.hub.wait(&work, "to run", |work| timeless(work)["conditions"] == applied_conditions()).await;
    }
    for (key, value) in [(key, "true"), ("fleetcast.io/awake", &crate::suspend_environments::asleep_now())] {
        for (value, replicas) in [(Some(value), 0), (None, 3)] {
            t.hub.patch(&t.cluster(), json!({"metadata": {"annotations": {key: value}}})).await;
            t.a.wait(&web, "to follow its Cluster", |web| web["spec"]["replicas"] == replicas).await;
        }
    }
}

#[tokio::test]
async fn every_manifest_is_reported_and_an_oversized_status_is_trimmed() {
    let t = Stand::new().await;
    t.a.create(&widget_crd(&t.group())).await;
    t.start_manager().await;
    let [small, large] = ["small", "large"].map(|name| widget(&t.group(), name, json!({})));
    let work = t.bare_work("pair", &[&small, &large]);
    t.put(&work).await;
    t.wait_applied(&work, "True").await;
    t.a.patch_status(&small, json!({"rows": ["x"]})).await;
    t.a.patch_status(&large, json!({"phase": "Up", "rows": ["x".repeat(600 << 10)]})).await;

    let trimmed = t.hub.wait(&work, "to be trimmed", |work| condition(work, "StatusTrimmed")["status"] == "True").await;
    assert_eq!(
        (&line(&trimmed, 0)["status"], &line(&trimmed, 1)["status"]),
        (&json!({"rows": ["x"]}), &json!({"phase": "Up"}))
    );
    assert_eq!(
        (&line(&trimmed, 1)["identifier"]["ordinal"], &line(&trimmed, 1)["health"]),
        (&json!(1), &json!("Healthy"))
    );
    assert!(says(condition(&trimmed, "StatusTrimmed"), "were cut: 1;"));
    t.assert_restart_writes_nothing().await;
    t.a.patch_status(&large, json!({"rows": []})).await;
    t.hub.wait(&work, "to be whole", |work| timeless(work)["conditions"] == applied_conditions()).await;
}

#[tokio::test]
async fn a_failure_to_apply_and_its_end_are_events_on_the_template() {
    let t = Stand::new().await;
    t.start_manager().await;
    let on_template = async || {
        let events =
            t.hub.list("v1", "Event").await.into_iter().filter(|event| event["involvedObject"]["uid"] == "t-id");
        Vec::from_iter(
            events.map(|event| format!("{} {} {}", event["involvedObject"]["kind"], event["reason"], event["message"])),
        )
    };
    t.put(&t.bound(&config_map("settings", json!({"not a key": ""})))).await;
    let events = eventually("the failure", &on_template, |events| events.len() == 1).await;
    let start = format!(r#""ConfigMap" "SyncFailed" "In the member cluster {}: Failed to apply"#, t.namespace);
    assert!(events[0].starts_with(&start), "{events:?}");
    t.put(&t.bound(&config_map("settings", json!({})))).await;
    eventually("the recovery", &on_template, |events| events.iter().any(|event| event.contains("SyncSucceed"))).await;
}
