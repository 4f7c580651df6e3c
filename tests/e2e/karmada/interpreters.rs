//! Lua customizations, from the hub and from a folder.

use serde_json::{Value, json};

use super::stand::{Stand, applied_conditions, entry, timeless};
use crate::harness::*;

const KEEP_PAUSED: &str = "function Retain(desired, live) desired.spec.paused = live.spec.paused return desired end";
const IS_READY: &str = "function InterpretHealth(object) return object.status.ready == object.spec.size end";

fn role(name: &str) -> Value {
    reference("rbac.authorization.k8s.io/v1", "ClusterRole", name)
}

/// A kind for which Karmada has a bundled customization. The member's other tests do not use it.
async fn install_kustomizations(t: &Stand) -> impl Fn(Value) -> Value + use<> {
    let group = "kustomize.toolkit.fluxcd.io";
    let names = json!({"kind": "Kustomization", "plural": "kustomizations"});
    let crd = merged(
        widget_crd(group),
        json!({"metadata": {"name": format!("kustomizations.{group}")}, "spec": {"names": names}}),
    );
    t.a.install(&crd).await;
    move |spec| merged(widget(group, "apps", spec), json!({"kind": "Kustomization"}))
}

#[tokio::test]
async fn a_customization_retains_reflects_and_judges_and_each_edit_of_it_takes_effect() {
    let t = Stand::new().await;
    t.a.install(&widget_crd(&t.group())).await;
    let version = |size: u32| widget(&t.group(), "one", json!({"size": size, "paused": false}));
    let reflect =
        "function ReflectStatus(object) return {ready = object.status.ready, seen = object.metadata.generation} end";
    let scripts = [("retention", KEEP_PAUSED), ("healthInterpretation", IS_READY), ("statusReflection", reflect)];
    let rule = t.customize(&version(1), &scripts).await;
    let work = t.bound(&version(1));
    t.put(&work).await;
    let live = t.write_as_karmada(&work).await;
    t.a.patch_status(&live, json!({"ready": 0, "noise": 1})).await;
    t.a.patch(&live, json!({"spec": {"paused": true}})).await;
    t.start_manager().await;
    let reported = t.wait_health(&work, "Unhealthy").await;
    assert_eq!(
        (&entry(&reported)["status"], &timeless(&reported)["conditions"]),
        (&json!({"ready": 0, "seen": 2}), &applied_conditions())
    );

    t.put(&t.bound(&version(2))).await;
    t.a.wait(&live, "to be edited", |live| live["spec"] == json!({"size": 2, "paused": true})).await;
    t.a.patch_status(&live, json!({"ready": 2})).await;
    t.wait_health(&work, "Healthy").await;
    t.a.patch(&live, json!({"spec": {"size": 9}})).await;
    t.a.wait(&live, "to be repaired", |live| live["spec"] == json!({"size": 2, "paused": true})).await;
    t.assert_restart_writes_nothing().await;

    let never = "function InterpretHealth() return false end";
    t.customize(&live, &[("retention", KEEP_PAUSED), ("healthInterpretation", never)]).await;
    assert_eq!(entry(&t.wait_health(&work, "Unhealthy").await)["status"], json!({"ready": 2, "noise": 1}));
    t.hub.delete(&rule).await;
    t.a.wait(&live, "to lose its retained value", |live| live["spec"]["paused"] == false).await;
    t.wait_health(&work, "Healthy").await;
}

#[tokio::test]
async fn a_retained_field_stays_with_its_manager_on_the_member() {
    let t = Stand::new().await;
    let web = |replicas: u32| deployment("web", replicas);
    let keep = "function Retain(d, live) d.spec.minReadySeconds = live.spec.minReadySeconds return d end";
    t.customize(&web(1), &[("retention", keep)]).await;
    let work = t.bound(&web(1));
    t.put(&work).await;
    t.write_as_karmada(&work).await;
    let tuned = |spec: Value| merged(reference("apps/v1", "Deployment", "web"), json!({"spec": spec}));
    t.a.apply("tuner", &tuned(json!({"minReadySeconds": 1}))).await;
    t.start_manager().await;
    t.wait_applied(&work, "True").await;
    t.put(&t.bound(&web(2))).await;
    let edited = t.a.wait(&web(2), "to be edited", |live| live["spec"]["replicas"] == 2).await;
    assert_eq!(edited["spec"]["minReadySeconds"], 1);
    t.assert_restart_writes_nothing().await;

    // An apply removes a field only if no other manager owns it.
    assert_eq!(t.a.apply("tuner", &tuned(json!({}))).await["spec"]["minReadySeconds"], Value::Null);
}

#[tokio::test]
async fn a_rule_that_retains_replicas_does_not_retain_a_suspension() {
    let t = Stand::new().await;
    let web = deployment("web", 2);
    t.customize(&web, &[("retention", "function Retain(d, live) d.spec.replicas = live.spec.replicas return d end")])
        .await;
    t.start_manager().await;
    t.deliver(&web).await;
    t.a.scale(&web, 7).await;
    t.put(&t.bound(&annotated(web.clone(), "fleetcast.io/suspended", "true"))).await;
    t.a.wait(&web, "to be stopped", |live| live["spec"]["replicas"] == 0).await;
    t.put(&t.bound(&annotated(web.clone(), "edited", "yes"))).await;
    let is_resumed = |live: &Value| live["spec"]["replicas"] == 7 && live["metadata"]["annotations"]["edited"] == "yes";
    t.a.wait(&web, "to have its replicas again", is_resumed).await;
    t.assert_restart_writes_nothing().await;
}

#[tokio::test]
async fn a_failing_script_holds_only_its_kind_and_says_why() {
    let t = Stand::new().await;
    t.a.install(&widget_crd(&t.group())).await;
    let version = |size: u32| widget(&t.group(), "one", json!({"size": size}));
    t.start_manager().await;
    let work = t.deliver(&version(1)).await;
    t.a.patch_status(&version(1), json!({"ready": 1})).await;
    t.hub.wait(&work, "to reflect", |work| entry(work)["status"]["ready"] == 1).await;

    let endless = "function InterpretHealth() while true do pcall(function() while true do end end) end end";
    let broken = [("retention", "function Retain() error('no') end"), ("statusReflection", "function ReflectStatus(")];
    t.customize(&version(1), &[broken[0], broken[1], ("healthInterpretation", endless)]).await;
    let failed = t.wait_health(&work, "Unknown").await;
    assert_eq!(
        (&entry(&failed)["status"], &condition(&failed, "Applied")["status"]),
        (&json!({"ready": 1}), &json!("True"))
    );
    assert!(
        says(condition(&failed, "InterpreterFailed"), "InterpretStatus has failed in the script in the"),
        "{failed:#}"
    );
    eventually("an Event", async || t.announced("ReflectStatusFailed").await, |events| events.len() == 1).await;

    t.put(&t.bound(&version(2))).await;
    assert!(says(condition(&t.wait_applied(&work, "False").await, "Applied"), "line:1: no"));
    t.wait_health(&t.deliver(&config_map("other", json!({}))).await, "Healthy").await;
    assert_eq!(t.a.read(&version(1)).await["spec"]["size"], 1);

    t.customize(&version(1), &[("retention", KEEP_PAUSED), ("healthInterpretation", IS_READY)]).await;
    t.hub.wait(&work, "to recover", |work| timeless(work)["conditions"] == applied_conditions()).await;
    assert_eq!(t.a.read(&version(1)).await["spec"]["size"], 2);

    let login = |word: &str| secret("login", json!({"word": word}));
    t.customize(&login(""), &[("retention", "function Retain(_, live) error(live.data.word) end")]).await;
    t.put(&t.bound(&login("hunter2"))).await;
    t.a.wait_exists(&login("")).await;
    t.put(&t.bound(&login("other"))).await;
    assert!(says(condition(&t.wait_applied(&t.bound(&login("")), "False").await, "Applied"), "could quote a Secret"));
}

#[tokio::test]
async fn a_bundled_kind_is_never_healthy_or_resumed_until_its_customization_is_supplied() {
    let t = Stand::new().await;
    let kustomization = install_kustomizations(&t).await;
    let version = |size: u32| kustomization(json!({"size": size, "suspend": false}));
    t.start_manager().await;
    let work = t.deliver(&version(1)).await;
    t.a.patch(&version(1), json!({"spec": {"suspend": true}})).await;
    t.a.patch_status(&version(1), json!({"ready": 2})).await;
    t.put(&t.bound(&version(2))).await;
    t.a.wait(&version(2), "to stay suspended", |live| live["spec"] == json!({"size": 2, "suspend": true})).await;
    t.assert_restart_writes_nothing().await;
    assert_eq!(entry(&t.hub.read(&work).await)["health"], "Unknown");
    let warnings = t.announced("InterpreterNotRun").await;
    assert!(warnings.len() == 1 && t.manager.log().contains(&warnings[0]), "{warnings:?}");
    assert!(warnings[0].contains("Kustomization.kustomize") && warnings[0].contains("--karmada-interpreters"));

    let folder = t.file("bundled");
    let flag = format!("--karmada-interpreters={}", folder.display());
    std::fs::create_dir_all(folder.join("v1")).unwrap();
    let keep = KEEP_PAUSED.replace("paused", "suspend");
    let rule = t.customization(&version(1), &[("healthInterpretation", IS_READY), ("retention", &keep)]);
    std::fs::write(folder.join("v1/customizations.yaml"), rule.to_string()).unwrap();
    t.manager.set_flags(&["--api=karmada", &flag]);
    t.restart_manager().await;
    t.wait_health(&work, "Healthy").await;
    t.customize(&version(1), &[("healthInterpretation", "function InterpretHealth() return false end")]).await;
    t.wait_health(&work, "Unhealthy").await;
    assert_eq!(t.a.read(&version(2)).await["spec"]["suspend"], true);
}

#[tokio::test]
async fn a_warning_whose_event_is_refused_is_recorded_with_a_later_status() {
    let t = Stand::new().await;
    let with = |rules: &Value| merged(role(&t.namespace), json!({"rules": rules}));
    let all = t.hub.read(&role("fleetcast-karmada")).await["rules"].clone();
    let mut fewer = all.clone();
    let events = fewer.as_array_mut().unwrap().iter_mut().find(|rule| rule["resources"][0] == "events");
    events.unwrap()["verbs"] = json!(["list"]);
    t.hub.apply("tests", &with(&fewer)).await;
    t.hub.grant(&t.namespace).await;
    t.start_manager().await;

    let mut round = 0;
    let mut report = async || {
        round += 1;
        let work = t.bound(&reference("kubeflow.org/v1", "TFJob", &format!("train-{round}")));
        t.put(&work).await;
        t.wait_applied(&work, "False").await;
        t.announced("InterpreterNotRun").await
    };
    assert!(report().await.is_empty());
    t.hub.apply("tests", &with(&all)).await;
    eventually("the Event", report, |events| events.len() == 1).await;
    assert_eq!(t.manager.log().matches("an interpreter is not run").count(), 1);
}
