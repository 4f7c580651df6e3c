//! Pruning and deleting: nothing leaks, and nothing is wrongly deleted.

use serde_json::{Value, json};

use crate::harness::*;

const ON_DELETE: &str = "fleetcast.io/on-delete";

fn plain(name: &str) -> Value {
    config_map(name, json!({}))
}

/// Asserts that the object still exists, and has no owner mark.
async fn assert_orphaned(site: &Site, object: &Value) {
    let live = site.read(object).await;
    assert_eq!(live["metadata"]["deletionTimestamp"], Value::Null, "{live}");
    assert_eq!(live["metadata"]["annotations"]["fleetcast.io/owner"], Value::Null, "{live}");
}

#[tokio::test]
async fn a_manifest_dropped_just_after_creation_leaves_nothing() {
    let t = Fixture::new().await;
    let rounds = || (0..20).map(|round| format!("round-{round}"));
    for (round, name) in rounds().enumerate() {
        t.create_work(&name, json!({"manifests": [secret(&name, json!({})), plain(&name)]})).await;
        if round % 7 == 6 {
            t.restart_manager().await;
        }
        t.edit_work(&name, json!({"manifests": [plain(&name)]})).await;
    }
    for name in rounds() {
        t.wait_condition(&name, "Applied", "True").await;
    }
    eventually("every Secret to go", async || t.a.list("v1", "Secret").await, Vec::is_empty).await;
    assert_eq!(t.a.list("v1", "ConfigMap").await.len(), rounds().count());
}

#[tokio::test]
async fn objects_that_no_status_ever_named_are_found_after_a_crash() {
    let t = Fixture::new().await;
    // These kinds are already watched, so a Work needs nothing from the member before it stores its record.
    t.deliver("other", &[&secret("other", json!({})), &plain("other"), &service("other")]).await;
    t.settle().await;
    let (dropped, kept, lost) = (secret("dropped", json!({})), plain("kept"), service("lost"));

    // The record reaches the hub and the objects reach the member, but the status is never written.
    t.a.relay.hold();
    for (name, manifests) in [("edited", json!([dropped, kept])), ("deleted", json!([lost]))] {
        t.create_work(name, json!({"manifests": manifests})).await;
        t.hub.wait(&work(name), "to be held", |work| work["metadata"]["finalizers"].is_array()).await;
    }
    t.hub.relay.cut();
    t.a.relay.restore();
    for object in [&dropped, &kept, &lost] {
        t.a.wait_exists(object).await;
    }
    t.manager.kill();
    t.hub.relay.restore();

    let unreported = t.edit_work("edited", json!({"manifests": [kept]})).await["status"].take();
    assert_eq!((&unreported["observedGeneration"], &unreported["manifests"]), (&json!(-1), &Value::Null));
    t.hub.delete(&work("deleted")).await;
    t.start_manager().await;
    t.hub.wait_gone(&work("deleted")).await;
    assert_eq!(t.a.get(&lost).await, None);
    t.a.wait_gone(&dropped).await;
    let only_its_kind = |work: &Value| work["metadata"]["annotations"]["fleetcast.io/kinds"] == "ConfigMap";
    t.hub.wait(&work("edited"), "to forget the kind Secret", only_its_kind).await;
    t.a.read(&kept).await;
}

#[tokio::test]
async fn edits_while_down_apply_first_and_then_prune_in_reverse_order() {
    let t = Fixture::new().await;
    let (account, moved) = (reference("v1", "ServiceAccount", "old"), plain("moved"));
    t.deliver("app", &[&deployment("old", 1), &account, &moved]).await;
    let before = t.a.read(&moved).await;

    t.manager.kill();
    t.edit_work("app", json!({"manifests": [service("new")]})).await;
    t.create_work("heir", json!({"manifests": [moved]})).await;
    let mark = t.mark();
    t.start_manager().await;
    t.a.wait_gone(&account).await;
    t.wait_condition("heir", "Applied", "True").await;
    t.settle().await;

    let writes = mark.writes_to("a").into_iter().filter(|write| write.name != "moved");
    let writes: Vec<_> = writes.map(|write| format!("{} {}", write.verb, write.resource)).collect();
    assert_eq!(writes, ["patch services", "delete deployments", "delete serviceaccounts"]);
    assert_eq!(uid(&t.a.read(&moved).await), uid(&before));
}

#[tokio::test]
async fn a_deleted_work_is_not_retried_and_its_namesake_inherits_nothing() {
    let t = Fixture::builder().flags(&["--actors-endpoint"]).start().await;
    let missing = format!("{}-missing", t.namespace);
    for name in ["deleted", "stripped"] {
        t.create_work(name, json!({"defaultNamespace": missing, "manifests": [plain(name)]})).await;
        t.wait_entry_says(name, name, "not found").await;
    }
    t.remove_work("deleted").await;

    t.hub.relay.cut();
    t.hub.patch(&work("stripped"), json!({"metadata": {"finalizers": null}})).await;
    t.remove_work("stripped").await;
    t.create_work("stripped", json!({"manifests": [plain("fresh")]})).await;
    t.hub.relay.restore();
    let namesake = t.wait_condition("stripped", "Applied", "True").await;
    assert_eq!(namesake["status"]["manifests"].as_array().unwrap().len(), 1);

    // If a retry were scheduled, the actor's state would be Waiting.
    let only_one_idle = |actor: &Value| actor["works"] == json!([{"name": "stripped", "state": "Idle"}]);
    eventually("the old actors to go", async || t.cluster_actor("a").await, only_one_idle).await;
    let mark = t.mark();
    t.a.create(&reference("v1", "Namespace", &missing)).await;
    t.settle().await;
    mark.assert_no_writes();
}

#[tokio::test]
async fn a_blocked_deletion_names_each_obstacle_and_ends_when_they_go() {
    let t = Fixture::new().await;
    let (held, guarded, free) = (plain("held"), plain("guarded"), plain("free"));
    t.deliver("app", &[&held, &guarded, &free]).await;
    t.a.patch(&held, json!({"metadata": {"finalizers": ["example.com/backup"]}})).await;

    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["UPDATE", "DELETE"]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": t.namespace}});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
        "validations": [{"expression": "oldObject.metadata.name != 'guarded'", "message": "under legal hold"}],
    });
    let binding = t.a.enforce(policy).await;
    let is_denied = async || t.a.try_patch(&guarded, None, json!({})).await.is_err();
    eventually("the policy to hold", is_denied, |denied| *denied).await;

    t.hub.delete(&work("app")).await;
    let names_both = |work: &Value| {
        ["held", "example.com/backup", "guarded", "under legal hold"].map(|text| says(condition(work, "Applied"), text))
            == [true; 4]
    };
    t.hub.wait(&work("app"), "to name both obstacles", names_both).await;
    assert_eq!(t.a.get(&free).await, None);

    t.a.delete(&binding).await;
    t.a.wait_gone(&guarded).await;
    t.hub.read(&work("app")).await;
    t.a.patch(&held, json!({"metadata": {"finalizers": null}})).await;
    t.hub.wait_gone(&work("app")).await;
}

#[tokio::test]
async fn data_is_orphaned_unless_its_own_manifest_asks_for_deletion() {
    let t = Fixture::new().await;
    let volume = json!({"spec": {
        "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/data"},
    }});
    let pruned = [volume_claim("data"), annotated(plain("helm"), "helm.sh/resource-policy", "keep")];
    let last = [
        reference("v1", "Namespace", &format!("{}-data", t.namespace)),
        widget_crd(&t.group()),
        merged(reference("v1", "PersistentVolume", &t.namespace), volume),
    ];
    let scratch = annotated(widget_crd(&format!("scratch.{}", t.group())), ON_DELETE, "Delete");
    t.deliver("app", &pruned.iter().chain(&last).chain([&scratch]).collect::<Vec<_>>()).await;

    t.edit_work("app", json!({"manifests": last})).await;
    t.wait_condition("app", "Applied", "True").await;
    t.remove_work("app").await;
    for object in pruned.iter().chain(&last) {
        assert_orphaned(&t.a, object).await;
    }
    assert_eq!(t.a.get(&scratch).await, None);
}

#[tokio::test]
async fn a_request_to_orphan_outlives_the_manifest_that_made_it() {
    let t = Fixture::new().await;
    let (asked, unasked) = (annotated(plain("asked"), ON_DELETE, "Orphan"), plain("unasked"));
    let (dropped, last) = (plain("dropped"), plain("last"));
    let exception = annotated(plain("exception"), ON_DELETE, "Delete");
    t.deliver("by-manifest", &[&asked, &unasked]).await;
    t.create_work("by-work", json!({"onDelete": "Orphan", "manifests": [dropped, last, exception]})).await;
    t.wait_condition("by-work", "Applied", "True").await;

    t.manager.kill();
    t.edit_work("by-manifest", json!({"manifests": []})).await;
    t.edit_work("by-work", json!({"manifests": [last, exception]})).await;
    t.start_manager().await;
    t.wait_condition("by-work", "Applied", "True").await;
    t.remove_work("by-manifest").await;
    t.remove_work("by-work").await;
    for object in [&asked, &dropped, &last] {
        assert_orphaned(&t.a, object).await;
    }
    assert_eq!((t.a.get(&unasked).await, t.a.get(&exception).await), (None, None));
}

#[tokio::test]
async fn manifests_that_cannot_be_read_prune_nothing() {
    let t = Fixture::new().await;
    let settings = plain("settings");
    t.deliver("app", &[&settings]).await;
    let mark = t.mark();
    let mistakes = [
        json!({"manifests": [merged(settings.clone(), json!({"kind": null}))]}),
        json!({"manifests": [merged(settings.clone(), json!({"metadata": null}))]}),
        json!({"manifests": [merged(settings.clone(), json!({"kind": "Configmap"}))]}),
        json!({"manifests": [], "manifestsFrom": [{"secretRef": {"name": "missing"}}]}),
    ];
    for mistake in mistakes {
        t.edit_work("app", mistake).await;
        let waiting = t.wait_condition("app", "Applied", "False").await;
        let entries = waiting["status"]["manifests"].as_array().unwrap();
        assert!(says(entries.last().unwrap(), "it is kept"), "{waiting}");
    }
    t.restart_manager().await;
    t.settle().await;
    assert_eq!(mark.writes_to("a"), []);

    t.edit_work("app", json!({"manifestsFrom": null})).await;
    t.a.wait_gone(&settings).await;
}

#[tokio::test]
async fn a_work_whose_deletion_overtakes_its_finalizer_leaves_nothing() {
    let t = Fixture::new().await;
    // The hub has looked for finalizers by the time that it calls this webhook, which never answers.
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a port");
    let webhook = json!({
        "name": t.group(), "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Ignore",
        "timeoutSeconds": 30, "clientConfig": {"url": format!("https://{}", listener.local_addr().expect("an address"))},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": t.namespace}},
        "rules": [{"apiGroups": ["fleetcast.io"], "apiVersions": ["*"], "operations": ["DELETE"], "resources": ["works"]}],
    });
    let configuration = reference("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", &t.group());
    t.hub.create(&merged(configuration.clone(), json!({"webhooks": [webhook]}))).await;
    t.hub.relay.hold();

    let web = work("web");
    // A deletion goes straight through until the hub has loaded the webhook.
    let (deletion, call) = loop {
        t.create_work("web", json!({"manifests": [plain("settings")]})).await;
        let mut deletion = Box::pin(t.hub.delete(&web));
        tokio::select! {
            () = &mut deletion => {}
            call = listener.accept() => break (deletion, call),
        }
    };
    t.hub.relay.restore();
    t.a.wait_exists(&plain("settings")).await;
    drop((listener, call));
    deletion.await;
    assert_eq!(t.hub.get(&web).await, None);
    t.a.wait_gone(&plain("settings")).await;
    t.hub.delete(&configuration).await;
    t.deliver("web", &[&plain("again")]).await;
}
