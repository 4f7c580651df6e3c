//! A preview shows no value of a Secret, and the right to preview is no right to deliver.

use serde_json::json;

use super::{change_of, fields};
use crate::harness::payloads::payload;
use crate::harness::*;
use crate::roles::{Users, bind};

#[tokio::test]
async fn a_diff_names_the_keys_of_a_secret_that_change_and_no_patch_can_show_more() {
    let t = Fixture::new().await;
    let before = secret("login", json!({"same": "alpha", "changed": "bravo", "gone": "charlie"}));
    t.cli_apply("web --cluster a --wait", &[&before]).await.succeeds();
    let after = secret("login", json!({"same": "alpha", "changed": "delta", "new": "echo"}));
    let diff = t.diff("web --cluster a", &[&after], 1).await;
    assert_eq!(fields(change_of(&diff, &after)), ["Change data.changed", "Remove data.gone", "Add data.new"]);
    assert!(!diff.to_string().contains("before") && !diff.to_string().contains("after"), "{diff:#}");

    let mut spec = t.hub.read(&work("web")).await["spec"].take();
    spec["patches"] =
        json!([{"target": {"kind": "Secret"}, "patch": [{"op": "replace", "path": "/kind", "value": "ConfigMap"}]}]);
    let preview =
        merged(reference("fleetcast.io/v1alpha1", "Preview", "sly"), json!({"spec": {"name": "any", "work": spec}}));
    t.hub.create(&preview).await;
    let status = t.hub.wait(&preview, "to be answered", |found| found["status"].is_object()).await["status"].take();
    assert!(status["error"].to_string().contains("changes its kind") && status["results"] == json!([]), "{status}");
}

#[tokio::test]
async fn the_preview_role_can_diff_any_bundle_and_can_deliver_none() {
    let t = Fixture::new().await;
    let users = Users::bind(&t.hub).await;
    let previewer = bind(&t.hub, "fleetcast-preview").await;
    let (login, settings) = (secret("login", json!({"word": "hunter2"})), config_map("settings", json!({})));
    let flags = format!("web -f - --all --default-namespace {}", t.namespace);
    let diff = async |user| t.cli_as(user, &format!("diff {flags}"), &[&login, &settings]).await;
    eventually("the binding to hold", async || diff(&previewer).await, |ran| ran.code == Some(1)).await;
    assert_eq!(diff(&users.edit).await.code, Some(1));
    let refused = diff(&users.view).await;
    assert!(refused.code == Some(2) && refused.stderr.contains("fleetcast-preview"), "{refused:#?}");

    for manifest in [&login, &settings] {
        t.cli_as(&previewer, &format!("apply {flags}"), &[manifest]).await.fails_with("forbidden");
    }
    let secrets =
        kube::Api::<k8s_openapi::api::core::v1::Secret>::namespaced(previewer.client().unwrap(), &t.namespace);
    for manifest in [payload("web-missing", "[]"), secret("preview.fleetcast.io-opaque", json!({}))] {
        let refusal =
            secrets.create(&Default::default(), &serde_json::from_value(manifest).unwrap()).await.unwrap_err();
        assert!(refusal.to_string().contains("may create only"), "{refusal}");
    }
    assert_eq!(t.a.get(&settings).await, None);
}

#[tokio::test]
async fn a_new_expression_that_could_test_a_part_of_a_secret_value_is_not_previewed() {
    let t = Fixture::new().await;
    t.hub.create(&merged(secret("db", json!({"pin": "73"})), json!({"type": "fleetcast.io/values"}))).await;
    t.hub.patch(&member_cluster("a"), json!({"spec": {"valuesFrom": [{"secretRef": {"name": "db"}}]}})).await;
    let login = |expression: &str| secret("login", json!({"pin": format!("${{{{ {expression} }}}}")}));
    let (delivered, probe) = (login("string(values.pin.size())"), login("values.pin.matches('^7') ? 'a' : 'b'"));
    for (name, members) in [("one", "--cluster a"), ("many", "--all")] {
        let flags = &format!("{name} {members} --substitute");
        t.cli_apply(&format!("{flags} --wait"), &[&delivered]).await.succeeds();
        t.diff(flags, &[&delivered], 0).await;
        t.diff(flags, &[&login("'pin ' + values.pin")], 1).await;
        let refused = t.cli_diff(flags, &[&probe]).await;
        assert!(refused.code == Some(2) && refused.stderr.contains("computes with a secret value"), "{refused:#?}");
        t.cli(&format!("delete {name} --wait")).await.succeeds();
    }
}
