use serde_json::{Value, json};

use super::*;

#[tokio::test]
async fn a_wave_waits_for_the_new_generation_of_the_one_before_and_is_deleted_first() {
    let t = Fixture::new().await;
    let db = |image| annotated(running_image(deployment("db", 1), image), "argocd.argoproj.io/sync-wave", "-1");
    let app = |version| slow_to_go(in_wave(1, config_map("app", json!({"version": version}))));
    t.create_work("shop", json!({"manifests": [app("1"), db("db:1")]})).await;
    t.wait_verdict("shop", "Applied", "Waiting", "wave -1, in which Deployment").await;
    t.assert_quiet_across_restart().await;
    assert_eq!(t.a.get(&app("1")).await, None);
    assert!(t.manager.get("/metrics").await.1.contains("state=\"progressing\"} 1\n"));
    t.a.mark_ready(&db("db:1")).await;
    t.wait_condition("shop", "Ready", "True").await;

    t.edit_work("shop", json!({"manifests": [app("2"), db("db:2")]})).await;
    t.wait_verdict("shop", "Ready", "Waiting", "wave -1").await;
    assert_eq!(t.a.read(&app("2")).await["data"]["version"], "1");
    t.a.mark_ready(&db("db:2")).await;
    t.wait_condition("shop", "Ready", "True").await;
    assert_eq!(t.a.read(&app("2")).await["data"]["version"], "2");

    t.hub.delete(&work("shop")).await;
    t.wait_entry_says("shop", "db", "which is in a later wave").await;
    assert!(is_untouched(&t.a, &db("db:2")).await);
    release(&t.a, &app("2")).await;
    t.hub.wait_gone(&work("shop")).await;
}

#[tokio::test]
async fn a_webhook_comes_after_the_custom_objects_that_it_would_refuse() {
    let t = Fixture::new().await;
    let rule = json!({"apiGroups": [t.group()], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["*"]});
    let webhook = json!({
        "name": format!("check.{}", t.group()), "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule],
        "clientConfig": {"service": {"namespace": t.namespace, "name": "not-running"}},
    });
    let configuration = reference("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", &t.group());
    let configuration = merged(configuration, json!({"webhooks": [webhook]}));
    let mark = t.mark();
    t.deliver("operator", &[&configuration, &widget(&t.group(), "first", json!({})), &widget_crd(&t.group())]).await;
    let written = Vec::from_iter(mark.writes_to("a").into_iter().map(|write| write.resource.clone()));
    assert_eq!(written, ["customresourcedefinitions", "widgets", "validatingwebhookconfigurations"]);
}

#[tokio::test]
async fn the_default_namespace_is_created_on_request_and_never_deleted() {
    let t = Fixture::new().await;
    let name = format!("{}-new", t.namespace);
    let (namespace, settings) = (reference("v1", "Namespace", &name), config_map("settings", json!({})));
    let apply = async |flags: &str| {
        let command = t.cli_command(&format!("apply app --cluster a -f - --default-namespace {name}{flags}"));
        crate::cli_process::finish(command, settings.to_string()).await.succeeds();
    };
    apply("").await;
    t.wait_verdict("app", "Applied", "ApplyFailed", "not found").await;
    apply(" --create-namespace --wait").await;
    t.assert_quiet_across_restart().await;
    t.remove_work("app").await;
    assert_eq!(t.a.read(&namespace).await["metadata"]["deletionTimestamp"], Value::Null);
    t.deliver("owner", &[&namespace]).await;
}
