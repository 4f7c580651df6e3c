//! KindPolicies and the annotations `ready-when` and `failed-when`.

use std::sync::Arc;

use fleetcast_actors::{
    Fleet, InProcessHub, KindRules, MemoryStore,
    api::{Health, KindPolicySpec, WorkSpec, WorkStatus, WorkTemplate},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{by_state, kind_policy};
use crate::harness::{
    Fixture, Site, annotated, condition, config_map, entry, eventually, merged, reference, says, widget, widget_crd,
    work,
};

const READY_WHEN: &str = "fleetcast.io/ready-when";

async fn wait_policy(hub: &Site, policy: &Value, reason: &str, words: &str) {
    let holds = |live: &Value| {
        let ready = condition(live, "Ready");
        ready["reason"] == reason && says(ready, words) && ready["observedGeneration"] == live["metadata"]["generation"]
    };
    hub.wait(policy, &format!("to have the reason {reason} and {words:?}"), holds).await;
}

#[tokio::test]
async fn creating_editing_and_deleting_a_policy_judges_a_settled_work_again() {
    let t = Fixture::new().await;
    let group = t.serve_widgets().await;
    let db = widget(&group, "db", json!({}));
    t.deliver("app", &[&db]).await;
    t.wait_condition("app", "Ready", "True").await;
    t.settle().await;

    let mark = t.mark();
    let policy = t.hub.create(&kind_policy("widgets", &group, by_state())).await;
    t.wait_verdict("app", "Ready", "Progressing", "there is no field status").await;
    wait_policy(&t.hub, &policy, "Ready", "in use").await;
    assert!(mark.writes_to("a").is_empty());
    t.a.patch_status(&db, json!({"state": "out", "detail": "disk full"})).await;
    t.wait_verdict("app", "Ready", "Failed", "disk full").await;
    t.assert_quiet_across_restart().await;

    t.hub.patch(&policy, json!({"spec": {"health": {"failed": null}}})).await;
    t.wait_verdict("app", "Ready", "Progressing", "disk full").await;
    t.hub.delete(&policy).await;
    t.wait_condition("app", "Ready", "True").await;
}

#[tokio::test]
async fn a_policy_reports_a_bad_expression_or_a_rival_and_lets_nothing_pass_meanwhile() {
    let t = Fixture::new().await;
    let group = t.serve_widgets().await;
    let first = t.hub.create(&kind_policy("widgets", &group, json!({"health": {"ready": "status.ok"}}))).await;
    wait_policy(&t.hub, &first, "InvalidSpec", "health.ready is invalid: there is no variable status").await;
    t.deliver("app", &[&widget(&group, "db", json!({}))]).await;
    t.wait_verdict("app", "Ready", "HealthUnknown", "KindPolicy widgets").await;

    t.hub.patch(&first, json!({"spec": {"health": {"ready": "false"}}})).await;
    wait_policy(&t.hub, &first, "Ready", "in use").await;
    let rival = t.hub.create(&kind_policy("another", &group, json!({"health": {"ready": "true"}}))).await;
    wait_policy(&t.hub, &rival, "Conflict", "KindPolicy widgets").await;
    t.wait_verdict("app", "Ready", "Progressing", "health.ready is false").await;
    t.hub.delete(&first).await;
    wait_policy(&t.hub, &rival, "Ready", "in use").await;
    t.wait_condition("app", "Ready", "True").await;
}

#[tokio::test]
async fn a_policy_applies_only_in_its_own_hub_namespace() {
    let t = Fixture::builder().manager_stopped().private().start().await;
    let group = t.serve_widgets().await;
    let elsewhere = Site::open(t.hub.cluster.clone(), &format!("{}-other", t.namespace)).await;
    let policy = elsewhere.create(&kind_policy("widgets", &group, json!({"health": {"ready": "false"}}))).await;
    t.hub.grant("cluster-admin").await;
    t.manager.serve_all_namespaces();
    t.start_manager().await;
    wait_policy(&elsewhere, &policy, "Ready", "in use").await;
    t.deliver("app", &[&widget(&group, "db", json!({}))]).await;
    t.wait_condition("app", "Ready", "True").await;
}

#[tokio::test]
async fn a_manifests_annotations_come_before_a_policy_and_a_bad_one_fails_only_its_object() {
    let t = Fixture::new().await;
    let group = t.serve_widgets().await;
    wait_policy(&t.hub, &t.hub.create(&kind_policy("widgets", &group, by_state())).await, "Ready", "").await;
    let manifests = [
        annotated(widget(&group, "exempt", json!({})), READY_WHEN, "true"),
        annotated(widget(&group, "doomed", json!({"size": 0})), "fleetcast.io/failed-when", "self.spec.size < 1"),
        annotated(widget(&group, "typo", json!({})), READY_WHEN, "self.status.("),
        widget(&group, "plain", json!({})),
    ];
    let delivered = t.deliver("app", &Vec::from_iter(&manifests)).await;
    let healths = ["exempt", "doomed", "typo", "plain"].map(|name| entry(&delivered, name)["health"].clone());
    assert_eq!(healths, ["Ready", "Failed", "Failed", "Progressing"]);
    assert!(
        says(entry(&delivered, "typo"), "ready-when is invalid")
            && condition(&delivered, "UnknownAnnotations").is_null()
    );
}

#[tokio::test]
async fn costly_expressions_fail_their_own_objects_and_hold_no_slot() {
    let t = Fixture::builder().flags(&["--member-concurrency=1"]).start().await;
    let group = t.serve_widgets().await;
    let sized =
        |name: &str, test| annotated(widget(&group, name, json!({"items": Vec::from_iter(0..300)})), READY_WHEN, test);
    let cubic = "self.spec.items.all(a, self.spec.items.all(b, self.spec.items.all(c, a + b + c >= 0)))";
    let mut manifests: Vec<Value> = (0..20).map(|number| sized(&format!("cubic-{number}"), cubic)).collect();
    manifests.push(sized("linear", "self.spec.items.all(item, item >= 0 && item * 2 < 1000)"));
    t.create_work("costly", json!({"manifests": manifests})).await;
    t.a.wait_exists(&manifests[0]).await;

    // A Work that kept the only slot would have created its last object first.
    let other = config_map("other", json!({}));
    t.deliver("other", &[&other]).await;
    let judged = t.wait_verdict("costly", "Ready", "Failed", "too costly").await;
    let mut revisions = Vec::new();
    for object in [&other, &manifests[20]] {
        revisions.push(t.a.read(object).await["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap());
    }
    assert!(revisions.is_sorted(), "{revisions:?}");
    assert_eq!(
        (&entry(&judged, "linear")["health"], &judged["status"]["summary"]["failed"]),
        (&json!("Ready"), &json!(20))
    );
}

#[tokio::test]
async fn a_policy_stops_an_object_which_stays_stopped_if_the_policy_is_deleted() {
    let t = Fixture::new().await;
    let group = t.serve_widgets().await;
    let suspend =
        json!({"suspend": {"set": {"/spec/paused": true, "/spec/size": 0}, "stopped": "self.status.running == 0"}});
    let policy = t.hub.create(&kind_policy("widgets", &group, suspend)).await;
    wait_policy(&t.hub, &policy, "Ready", "").await;
    let db = widget(&group, "db", json!({"size": 3}));
    t.deliver("app", &[&db]).await;
    t.a.patch_status(&db, json!({"running": 3})).await;

    t.set_suspended("app", Some("true")).await;
    t.wait_verdict("app", "Suspended", "Suspending", "suspend.stopped is false").await;
    t.a.patch_status(&db, json!({"running": 0})).await;
    assert!(condition(&t.wait_state("app", "Suspended").await, "MayStillRun").is_null());

    t.hub.delete(&policy).await;
    t.wait_condition("app", "MayStillRun", "True").await;
    t.redeliver("app", &[&widget(&group, "db", json!({"size": 5}))]).await;
    assert_eq!(t.a.read(&db).await["spec"], json!({"paused": true, "size": 0}));
    t.resume_work("app").await;
    assert_eq!(t.a.read(&db).await["spec"], json!({"size": 5}));
    t.assert_at_rest().await;
}

#[tokio::test]
async fn editing_or_breaking_a_policy_during_a_suspension_starts_nothing() {
    let t = Fixture::new().await;
    let group = t.serve_widgets().await;
    let suspend = json!({"suspend": {"set": {"/spec/sleep/enabled": true}, "stopped": "true"}});
    let policy = t.hub.create(&kind_policy("widgets", &group, suspend)).await;
    wait_policy(&t.hub, &policy, "Ready", "").await;
    let (db, added) = (widget(&group, "db", json!({"size": 3})), widget(&group, "added", json!({})));
    t.deliver("app", &[&db]).await;
    t.suspend_until("app", "Suspended").await;

    t.hub
        .patch(&policy, json!({"spec": {"suspend": {"set": {"/spec/sleep/enabled": null, "/spec/typo": true}}}}))
        .await;
    let stopped = json!({"size": 3, "sleep": {"enabled": true}, "typo": true});
    assert_eq!(t.a.wait(&db, "to get the new field", |live| live["spec"]["typo"] == true).await["spec"], stopped);
    t.hub.patch(&policy, json!({"spec": {"suspend": {"stopped": "self.("}}})).await;
    t.wait_verdict("app", "Suspended", "Suspending", "suspend.stopped is invalid").await;
    t.edit_work("app", json!({"manifests": [db, added]})).await;
    t.wait_verdict("app", "Applied", "ApplyFailed", "cannot be created stopped").await;
    assert_eq!((t.a.get(&added).await, &t.a.read(&db).await["spec"]), (None, &stopped));

    t.resume_work("app").await;
    t.a.wait_exists(&added).await;
    assert_eq!(t.a.read(&db).await["spec"], json!({"size": 3}));
}

#[tokio::test]
async fn a_manager_without_the_crd_touches_nothing_and_names_the_step() {
    let t = Fixture::builder().manager_stopped().private().flags(&["--leader-elect=true"]).start().await;
    let crd = json!(<fleetcast_actors::api::KindPolicy as kube::CustomResourceExt>::crd());
    t.hub.delete(&crd).await;
    t.hub.wait_gone(&crd).await;
    let (settings, mark) = (config_map("settings", json!({})), t.mark());
    t.create_work("app", json!({"manifests": [settings]})).await;
    t.manager.spawn(t.sandbox()).await;
    t.manager.wait_logged("fleetcast crds | kubectl apply").await;
    t.manager.wait_logged("connected to the member").await;
    assert!(mark.writes_to("a").is_empty() && t.hub.read(&work("app")).await["status"]["conditions"].is_null());
    assert_eq!(t.hub.get(&reference("coordination.k8s.io/v1", "Lease", "fleetcast")).await, None);

    t.hub.install(&crd).await;
    t.wait_condition("app", "Ready", "True").await;
}

#[tokio::test]
async fn an_embedder_passes_policies_and_changes_them_while_it_runs() {
    let t = Fixture::builder().manager_stopped().start().await;
    t.a.install(&widget_crd(&t.group())).await;
    let hub = InProcessHub::open(MemoryStore::default()).await.unwrap();
    let ready_when = |test| [KindPolicySpec::new(t.group(), "Widget").ready_when(test)];
    hub.set_kind_policies(ready_when("self.spec.size > 3")).unwrap();
    let _fleet = Fleet::builder().start(&hub).await.unwrap();
    hub.add_member("a", t.a.manager_access().config().unwrap()).unwrap();
    let db = merged(widget(&t.group(), "db", json!({"size": 3})), json!({"metadata": {"namespace": t.namespace}}));
    hub.submit("app", WorkSpec::new("a", WorkTemplate::new([db]))).await.unwrap();
    hub.all_submitted();
    let wait_health = async |health| {
        let has_it = |status: &Option<WorkStatus>| {
            status.iter().flat_map(|status| &status.manifests).any(|entry| entry.health == health)
        };
        eventually("the Work's health", async || hub.status("app"), has_it).await;
    };
    wait_health(Health::Progressing).await;

    let refused = hub.set_kind_policies(ready_when("size > 2")).unwrap_err().to_string();
    assert!(refused.contains("policy for Widget: health.ready is invalid"), "{refused}");
    hub.set_kind_policies(ready_when("self.spec.size > 2")).unwrap();
    wait_health(Health::Ready).await;
}

#[tokio::test]
async fn an_object_is_judged_only_when_it_changes() {
    /// These rules are asked right after the policy's test for failure has been evaluated.
    struct Recorder(Arc<Mutex<Vec<Value>>>);
    impl KindRules for Recorder {
        fn health(&self, object: &Value) -> Option<(Health, Option<String>)> {
            self.0.lock().push(object["metadata"]["name"].clone());
            None
        }
    }
    let t = Fixture::builder().manager_stopped().start().await;
    t.a.install(&widget_crd(&t.group())).await;
    let (hub, judged) =
        (InProcessHub::open(MemoryStore::default()).await.unwrap(), Arc::<Mutex<Vec<Value>>>::default());
    hub.set_kind_policies([KindPolicySpec::new(t.group(), "Widget").failed_when("self.status.out")]).unwrap();
    let _fleet = Fleet::builder().kind_rules(&t.group(), "Widget", Recorder(judged.clone())).start(&hub).await.unwrap();
    hub.add_member("a", t.a.manager_access().config().unwrap()).unwrap();
    let in_namespace = json!({"metadata": {"namespace": t.namespace}});
    let manifests = ["busy", "quiet"].map(|name| merged(widget(&t.group(), name, json!({})), in_namespace.clone()));
    hub.submit("app", WorkSpec::new("a", WorkTemplate::new(manifests.clone()))).await.unwrap();
    hub.all_submitted();
    let wait_ready = async |is_ready| {
        let has_it =
            |status: &Option<WorkStatus>| status.as_ref().is_some_and(|status| status.is_true("Ready") == is_ready);
        eventually("the Work's health", async || hub.status("app"), has_it).await;
    };
    wait_ready(true).await;

    judged.lock().clear();
    for is_out in [true, false] {
        t.a.patch_status(&manifests[0], json!({"out": is_out})).await;
        wait_ready(!is_out).await;
    }
    assert_eq!(*judged.lock(), ["busy"]);
}
