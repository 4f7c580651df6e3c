//! Expressions in manifests, and each member's values.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::harness::*;

const PASSWORD: &str = "correct-horse";

fn entry_of(secret: &Value, key: &str) -> String {
    let bytes = STANDARD.decode(secret["data"][key].as_str().unwrap_or_default()).expect("base64");
    String::from_utf8(bytes).expect("text")
}

pub async fn secret_entry(site: &Site, name: &str, key: &str) -> String {
    entry_of(&site.read(&secret(name, json!({}))).await, key)
}

pub async fn wait_secret_entry(site: &Site, name: &str, key: &str, expected: &str) {
    site.wait(&secret(name, json!({})), "to have the value", |found| entry_of(found, key) == expected).await;
}

fn values_secret(name: &str, entries: Value) -> Value {
    merged(secret(name, entries), json!({"type": "fleetcast.io/values"}))
}

fn from(secret: &str) -> Value {
    json!([{"secretRef": {"name": secret}}])
}

fn settings(text: &str) -> Value {
    config_map("settings", json!({"text": text}))
}

async fn wait_text(site: &Site, expected: &str) {
    site.wait(&settings(""), expected, |found| found["data"]["text"] == expected).await;
}

async fn edit_member(t: &Fixture, member: &str, labels: Value, spec: Value) {
    t.hub.patch(&member_cluster(member), json!({"metadata": {"labels": labels}, "spec": spec})).await;
}

async fn declare_set(t: &Fixture, name: &str, template: Value, more: Value) {
    let template = merged(json!({"defaultNamespace": t.namespace}), template);
    let spec = merged(json!({"clusterSelector": {}, "template": template}), more);
    t.hub.apply("tests", &merged(work_set(name), json!({"spec": spec}))).await;
}

async fn wait_rollout(t: &Fixture, name: &str, reason: &str, words: &str) -> Value {
    let holds = |set: &Value| {
        let rolled_out = condition(set, "RolledOut");
        set["status"]["observedGeneration"] == set["metadata"]["generation"]
            && rolled_out["reason"] == reason
            && set["status"].to_string().contains(words)
    };
    t.hub.wait(&work_set(name), &format!("to be {reason}"), holds).await
}

#[tokio::test]
async fn a_work_follows_its_member_and_touches_nothing_while_a_value_is_missing() {
    let t = Fixture::new().await;
    let text = "${{ values.greeting }} ${{ cluster.name }} ${{ cluster.labels.code }} $${{ a }} ${HOME}";
    edit_member(&t, "a", json!({"code": "007"}), json!({"values": {"greeting": "hello"}})).await;
    t.deliver("web", &[&settings(text), &config_map("dropped", json!({}))]).await;
    wait_text(&t.a, text).await;

    t.edit_work("web", json!({"values": {"greeting": "default"}})).await;
    wait_text(&t.a, "hello a 007 ${{ a }} ${HOME}").await;
    edit_member(&t, "a", json!({"code": "008"}), json!({"values": null})).await;
    wait_text(&t.a, "default a 008 ${{ a }} ${HOME}").await;
    t.wait_condition("web", "Ready", "True").await;
    t.assert_quiet_across_restart().await;

    let mark = t.mark();
    t.edit_work("web", json!({"manifests": [settings("${{ values.db.host }}")]})).await;
    let why = "ConfigMap settings at /data/text: values.db.host is not set";
    t.wait_verdict("web", "Applied", "ManifestsUnreadable", why).await;
    assert_eq!(mark.writes_to("a"), []);
}

#[tokio::test]
async fn only_a_used_label_or_value_changes_a_work_and_it_does_so_through_the_rollout() {
    let t = Fixture::builder().two_members().start().await;
    for member in ["a", "b"] {
        edit_member(&t, member, json!({"zone": "1"}), json!({"values": {"db": {"host": member}}})).await;
    }
    let text = settings("${{ values.db.host }}:${{ values.db.port }} ${{ cluster.labels.zone }}");
    let web = merged(deployment("web", 1), json!({"spec": {"replicas": "${{ int(cluster.labels.zone) }}"}}));
    let template = json!({"manifests": [text, web], "values": {"db": {"host": "default", "port": 1}}});
    declare_set(&t, "web", template, json!({"rollout": {"maxConcurrent": 1}})).await;
    for (site, expected) in [(&t.a, "a:1 1"), (t.b(), "b:1 1")] {
        wait_text(site, expected).await;
        site.wait_exists(&web).await;
        site.mark_ready(&web).await;
    }
    wait_rollout(&t, "web", "Complete", "").await;

    t.settle().await;
    let mark = t.mark();
    edit_member(&t, "a", json!({"unused": "1"}), json!({"values": {"db": {"unused": 1}}})).await;
    t.assert_quiet_across_restart().await;
    assert!(mark.writes_to("hub").iter().all(|write| write.resource == "memberclusters"), "{:?}", mark.writes());

    edit_member(&t, "a", json!({"zone": "2"}), json!({})).await;
    t.a.wait(&web, "to be scaled", |found| found["spec"]["replicas"] == 2).await;
    edit_member(&t, "b", json!({}), json!({"values": {"db": {"port": 2}}})).await;
    t.hub
        .wait(&work_set("web"), "to have a member waiting", |set| set["status"]["clusters"][1]["state"] == "Waiting")
        .await;
    t.assert_quiet_across_restart().await;
    assert_eq!(mark.writes_to("b"), []);
    t.a.mark_ready(&web).await;
    wait_text(t.b(), "b:2 1").await;

    edit_member(&t, "b", json!({"zone": null}), json!({})).await;
    let set =
        wait_rollout(&t, "web", "Blocked", "ConfigMap settings at /data/text: the member has no label zone").await;
    assert_eq!(set["status"]["clusters"][1]["state"], "Blocked");
    t.b().delete(&text).await;
    wait_text(t.b(), "b:2 1").await;
}

#[tokio::test]
async fn a_new_secret_value_goes_through_the_rollout_runs_the_hooks_and_shows_nowhere() {
    let t = Fixture::builder().two_members().start().await;
    t.hub.create(&values_secret("shared", json!({"password": "first", "unused": "1"}))).await;
    let hook = annotated(pod("migrate"), "helm.sh/hook", "pre-upgrade");
    for site in [&t.a, t.b()] {
        site.create(&reference("v1", "ServiceAccount", "default")).await;
    }
    let manifests = json!([secret("db", json!({"url": "db://${{ values.password }}"})), settings("fixed"), hook]);
    let template = json!({"manifests": manifests, "valuesFrom": from("shared")});
    declare_set(&t, "db", template, json!({"rollout": {"maxConcurrent": 1}})).await;
    wait_rollout(&t, "db", "Complete", "").await;

    t.settle().await;
    let mark = t.mark();
    t.hub.patch(&secret("shared", json!({})), json!({"stringData": {"unused": "2"}})).await;
    t.assert_quiet_across_restart().await;
    assert_eq!(mark.writes_to("hub"), []);

    t.hub.patch(&secret("shared", json!({})), json!({"stringData": {"password": PASSWORD}})).await;
    t.a.wait_exists(&hook).await;
    let is_held =
        async || json!(t.hub.list("fleetcast.io/v1alpha1", "Work").await).to_string().contains("new secret values");
    eventually("the other member to wait for the rollout", is_held, |is_held| *is_held).await;
    t.assert_quiet_across_restart().await;
    t.b().delete(&settings("")).await;
    wait_text(t.b(), "fixed").await;
    assert_eq!((secret_entry(t.b(), "db", "url").await, t.b().get(&hook).await), ("db://first".to_owned(), None));

    for site in [&t.a, t.b()] {
        site.wait_exists(&hook).await;
        site.patch_status(&hook, json!({"phase": "Succeeded"})).await;
        wait_secret_entry(site, "db", "url", &format!("db://{PASSWORD}")).await;
    }
    wait_rollout(&t, "db", "Complete", "").await;
    let mut visible = t.manager.log();
    for (api_version, kind) in
        [("fleetcast.io/v1alpha1", "Work"), ("fleetcast.io/v1alpha1", "WorkSet"), ("v1", "Event")]
    {
        visible += &json!(t.hub.list(api_version, kind).await).to_string();
    }
    for form in [PASSWORD.to_owned(), STANDARD.encode(PASSWORD), STANDARD.encode(format!("db://{PASSWORD}"))] {
        assert!(!visible.contains(&form), "{visible}");
    }
}

#[tokio::test]
async fn credentials_are_never_values_and_a_secret_value_leaves_no_secret() {
    let t = Fixture::new().await;
    let credentials = t.hub.read(&member_cluster("a")).await["spec"]["secretRef"]["name"].take();
    let leak = secret("leak", json!({"all": "${{ json.encode(values) }}"}));
    let spec = json!({"manifests": [leak], "valuesFrom": from(credentials.as_str().expect("a name"))});
    t.create_work("leak", spec).await;
    t.wait_verdict("leak", "Applied", "ManifestsUnreadable", "of type fleetcast.io/values").await;

    t.hub.create(&values_secret("values", json!({"kubeconfig": PASSWORD}))).await;
    t.edit_work("leak", json!({"manifests": [settings("${{ values.kubeconfig }}")], "valuesFrom": from("values")}))
        .await;
    t.wait_verdict("leak", "Applied", "ManifestsUnreadable", "values.kubeconfig is secret").await;
    assert_eq!([t.a.get(&leak).await, t.a.get(&settings("")).await], [None, None]);

    t.hub.create(&merged(member_cluster("other"), json!({"spec": {"secretRef": {"name": "values"}}}))).await;
    let is_refused = |member: &Value| condition(member, "Ready")["message"].to_string().contains("any Work may read");
    t.hub.wait(&member_cluster("other"), "to refuse the Secret", is_refused).await;
}

#[tokio::test]
async fn an_object_with_a_computed_name_moves_to_a_set_that_has_not_reached_the_member() {
    let t = Fixture::new().await;
    let (computed, named) =
        (config_map("${{ cluster.name }}-settings", json!({})), config_map("a-settings", json!({})));
    t.create_work("old", json!({"manifests": [computed, settings("")], "values": {}})).await;
    t.wait_condition("old", "Applied", "True").await;
    let before = t.a.read(&named).await;
    let blocked = json!({"manifests": [computed, config_map("more", json!({"a": "${{ values.a }}"}))], "values": {}});
    declare_set(&t, "new", blocked.clone(), json!({})).await;
    wait_rollout(&t, "new", "Blocked", "values.a is not set").await;
    t.hub.delete(&work("old")).await;
    t.a.wait_gone(&settings("")).await;
    t.wait_entry_says("old", "a-settings", "WorkSet new").await;
    declare_set(&t, "new", merged(blocked, json!({"values": {"a": "1"}})), json!({})).await;
    t.hub.wait_gone(&work("old")).await;
    assert_eq!(uid(&t.a.read(&named).await), uid(&before));
}

#[tokio::test]
async fn apply_keeps_values_between_runs_and_fills_them_into_a_shared_payload() {
    let t = Fixture::new().await;
    let file = t.file("values.yaml");
    std::fs::write(&file, "\u{feff}db:\r\n  host: h\r\nitems: [x]\r\n").expect("write the values");
    let (text, large) =
        (settings("${{ json.encode(values) }}"), config_map("large", json!({"a": "x".repeat(200_000)})));
    let hint = t.cli_apply("web --all --wait", &[&text]).await.succeeds().stderr;
    assert!(hint.contains("--substitute"), "{hint}");
    for (flags, expected) in [
        ("--substitute".to_owned(), "{}"),
        ("--set old=1".to_owned(), r#"{"old":1}"#),
        (format!("--values {} --set db.port=1", file.display()), r#"{"db":{"host":"h","port":1},"items":["x"]}"#),
        ("--set items=null --set-string db.port=1".to_owned(), r#"{"db":{"host":"h","port":"1"}}"#),
        ("--substitute=false".to_owned(), "${{ json.encode(values) }}"),
    ] {
        t.cli_apply(&format!("web --all --wait {flags}"), &[&text, &large]).await.succeeds();
        assert_eq!(t.a.read(&text).await["data"]["text"], expected, "{flags}");
        assert_eq!(t.hub.read(&work(&t.work_of_set("web").await)).await["spec"]["manifests"], Value::Null);
    }
}

#[tokio::test]
async fn a_member_can_take_values_from_256_secrets_and_no_more() {
    let t = Fixture::new().await;
    t.hub.create(&values_secret("values", json!({}))).await;
    let entry = json!({"clusterSelector": {}, "valuesFrom": vec![from("values")[0].clone(); 16]});
    let (template, overrides) = (json!({"manifests": [settings("1")]}), json!({"overrides": vec![entry; 16]}));
    declare_set(&t, "web", template.clone(), overrides.clone()).await;
    wait_text(&t.a, "1").await;

    declare_set(&t, "web", merged(template, json!({"valuesFrom": from("values")})), overrides).await;
    let is_refused = |set: &Value| set["status"].to_string().contains("name over 256 Secrets");
    t.hub.wait(&work_set("web"), "to name the limit", is_refused).await;
}

#[tokio::test]
async fn the_hub_refuses_an_override_that_is_incomplete() {
    let t = Fixture::new().await;
    let (file, target) = (t.file("spec.json"), json!({"kind": "ConfigMap"}));
    for (entry, expected) in [
        (json!({}), "give a target, values or valuesFrom"),
        (json!({"target": target}), "either patch or merge"),
        (json!({"values": {}, "merge": {}}), "give a target with"),
    ] {
        let spec = json!({"overrides": [merged(entry, json!({"clusterSelector": {}}))]});
        std::fs::write(&file, spec.to_string()).expect("write the spec");
        t.cli_apply(&format!("web --all --spec {}", file.display()), &[&settings("")]).await.fails_with(expected);
    }
}

#[tokio::test]
async fn apply_fails_where_an_outdated_crd_would_drop_the_values() {
    let t = Fixture::builder().private().manager_stopped().start().await;
    let crd = reference("apiextensions.k8s.io/v1", "CustomResourceDefinition", "works.fleetcast.io");
    let mut versions = t.hub.read(&crd).await["spec"]["versions"].take();
    let fields = &mut versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
    fields.as_object_mut().expect("fields").remove("values");
    t.hub.patch(&crd, json!({"spec": {"versions": versions}})).await;
    // The server takes a moment to serve the new schema.
    let apply = async || {
        t.cli("delete web --ignore-not-found").await.succeeds();
        t.cli_apply("web --cluster a --set a=1", &[&settings("")]).await.stderr
    };
    eventually("a refusal", apply, |error| error.contains("CRDs are too old") && error.contains("spec.values")).await;
    assert_eq!(t.hub.get(&work("web")).await, None);
}

#[tokio::test]
async fn a_secret_value_that_is_removed_and_put_back_changes_nothing_that_the_rollout_had_not_reached() {
    for has_hook in [false, true] {
        let t = Fixture::builder().two_members().start().await;
        t.hub.create(&values_secret("shared", json!({"password": "first"}))).await;
        let hook = annotated(config_map("hook", json!({})), "helm.sh/hook", "pre-upgrade");
        let db = secret("db", json!({"password": "${{ values.?password.orValue('default') }}"}));
        let manifests = if has_hook { json!([db, hook]) } else { json!([db]) };
        let template = json!({"manifests": manifests, "valuesFrom": from("shared")});
        declare_set(&t, "db", template, json!({"rollout": {"orderByLabel": "wave"}})).await;
        for (member, wave) in [("a", "1"), ("b", "2")] {
            edit_member(&t, member, json!({"wave": wave}), json!({})).await;
        }
        wait_rollout(&t, "db", "Complete", "").await;
        t.edit_work(&t.work_of_set("db").await, json!({"deliveryPaused": true})).await;
        wait_rollout(&t, "db", "Paused", "").await;

        let mark = t.mark();
        for (change, is_held) in
            [(json!({"data": {"password": null}}), true), (json!({"stringData": {"password": "first"}}), false)]
        {
            t.hub.patch(&reference("v1", "Secret", "shared"), change).await;
            let works = async || json!(t.hub.list("fleetcast.io/v1alpha1", "Work").await).to_string();
            eventually("the Works to follow", works, |works| works.contains("new secret values") == is_held).await;
            t.settle().await;
        }
        assert_eq!(mark.writes_to("b"), []);
    }
}

#[tokio::test]
async fn a_change_of_a_members_value_waits_for_the_dependency_that_uses_it_too() {
    let t = Fixture::new().await;
    let db = merged(deployment("db", 1), json!({"spec": {"replicas": "${{ values.size }}"}}));
    edit_member(&t, "a", json!({}), json!({"values": {"size": 1}})).await;
    t.create_work("db", json!({"manifests": [db], "values": {}})).await;
    let app = json!({"manifests": [settings("size ${{ values.size }}")], "values": {}, "dependsOn": [{"work": "db"}]});
    t.create_work("app", app).await;
    t.a.wait_exists(&db).await;
    t.a.mark_ready(&db).await;
    wait_text(&t.a, "size 1").await;

    edit_member(&t, "a", json!({}), json!({"values": {"size": 2}})).await;
    t.a.wait(&db, "to be scaled", |found| found["spec"]["replicas"] == 2).await;
    t.wait_verdict("app", "Applied", "Waiting", "the Work db").await;
    assert_eq!(t.a.read(&settings("")).await["data"]["text"], "size 1");
    t.a.mark_ready(&db).await;
    wait_text(&t.a, "size 2").await;
}
