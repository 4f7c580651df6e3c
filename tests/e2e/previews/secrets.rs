//! A preview shows no value of a Secret, and the right to preview is no right to deliver.

use fleetcast_actors::api::MAX_UNPACKED_BYTES;
use futures::{StreamExt, stream};
use serde_json::{Value, json};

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
async fn a_new_use_of_a_secret_value_has_the_same_preview_whatever_the_value_is() {
    let t = Fixture::new().await;
    t.hub.create(&merged(secret("db", json!({"pin": "73"})), json!({"type": "fleetcast.io/values"}))).await;
    t.hub.patch(&member_cluster("a"), json!({"spec": {"valuesFrom": [{"secretRef": {"name": "db"}}]}})).await;
    let login = |expression: &str| {
        let entries = json!({"kept": "${{ values.pin }}", ".dockerconfigjson": format!("${{{{ {expression} }}}}")});
        merged(secret("login", entries), json!({"type": "kubernetes.io/dockerconfigjson"}))
    };
    let delivered = login("json.encode({'auths': {'pin': {'auth': values.pin}}})");
    for (name, members) in [("one", "--cluster a"), ("many", "--all")] {
        let flags = &format!("{name} {members} --substitute");
        t.cli_apply(&format!("{flags} --wait"), &[&delivered]).await.succeeds();
        t.diff(flags, &[&delivered], 0).await;
        let mut changes = Vec::new();
        // With the real value, these give a result that is valid, an error, and a result that the member refuses.
        for probe in ["values.pin.matches('^7') ? '{}' : '!'", "string(1 / (int(values.pin) - 73))", "values.pin"] {
            changes.push(change_of(&t.diff(flags, &[&login(probe)], 1).await, &delivered).clone());
        }
        assert!(changes.iter().all(|change| *change == changes[0]), "{changes:#?}");
        assert_eq!(fields(&changes[0]), [r#"Change data[".dockerconfigjson"]"#]);
        assert!(
            changes[0]["message"].as_str().unwrap().ends_with("from a secret value: .dockerconfigjson"),
            "{}",
            changes[0]
        );
        let typo = t.cli_diff(flags, &[&login("values.usr + values.pin")]).await;
        assert!(typo.code == Some(2) && typo.stdout.contains("values.usr is not set"), "{typo:#?}");
        t.cli(&format!("delete {name} --wait")).await.succeeds();
    }
}

#[tokio::test]
async fn a_placeholder_is_named_and_gives_no_false_failure_or_deletion() {
    let t = Fixture::new().await;
    t.hub.create(&merged(secret("db", json!({"pin": "73"})), json!({"type": "fleetcast.io/values"}))).await;
    t.hub.patch(&member_cluster("a"), json!({"spec": {"valuesFrom": [{"secretRef": {"name": "db"}}]}})).await;
    let sealed = |pin: &str| merged(secret("sealed", json!({"pin": pin})), json!({"immutable": true}));
    let (flags, delivered) =
        ("web --all --substitute", sealed("${{ values.pin == '73' ? values.pin : values.unset }}"));
    let message = |diff: &Value| change_of(diff, &delivered)["message"].as_str().unwrap().to_owned();
    assert!(message(&t.diff(flags, &[&delivered], 1).await).starts_with("tried with a placeholder"));
    t.cli_apply(&format!("{flags} --wait"), &[&delivered]).await.succeeds();
    t.diff(flags, &[&delivered], 0).await;
    assert!(message(&t.diff(flags, &[&sealed("${{ values.pin }}")], 1).await).starts_with("it is immutable"));
    t.diff(flags, &[&sealed("74")], 2).await;
    for refused in [json!({"immutable": false}), json!({"type": "example.com/pin"})] {
        t.diff(flags, &[&merged(sealed("${{ values.pin }}"), refused)], 2).await;
    }
}

#[tokio::test]
async fn after_a_hundred_wrong_guesses_a_right_guess_has_the_preview_of_a_wrong_one() {
    let t = Fixture::new().await;
    let login = |word: &str| secret("login", json!({"user": "admin", "word": word}));
    let hook =
        merged(config_map("migrate", json!({})), json!({"metadata": {"annotations": {"helm.sh/hook": "pre-upgrade"}}}));
    t.cli_apply("web --cluster a --wait", &[&login("hunter2"), &hook]).await.succeeds();
    t.diff("web --cluster a", &[&login("hunter2"), &hook], 0).await;

    let stored = t.hub.read(&work("web")).await["spec"].take();
    let guess = async |number: u32| {
        let spec = merged(stored.clone(), json!({"manifestsFrom": null, "manifests": [login(&number.to_string())]}));
        let name = format!("guess-{number}");
        let preview = merged(
            reference("fleetcast.io/v1alpha1", "Preview", &name),
            json!({"spec": {"name": "web", "work": spec}}),
        );
        t.hub.create(&preview).await;
        t.hub.wait(&preview, "to be answered", |found| found["status"].is_object()).await;
    };
    stream::iter(0..100).for_each_concurrent(10, guess).await;

    let right = t.diff("web --cluster a", &[&login("hunter2"), &hook], 1).await;
    assert_eq!(right, t.diff("web --cluster a", &[&login("wrong"), &hook], 1).await);
    let change = change_of(&right, &login(""));
    assert_eq!(fields(change), ["Change data.word"]);
    assert!(change["message"].as_str().unwrap().ends_with("too many values within a day: word"), "{change}");
}

#[tokio::test]
async fn no_padding_shows_the_length_of_a_value() {
    let t = Fixture::new().await;
    let words = [("short", "abc"), ("long", "correct horse battery staple")];
    for (name, word) in words {
        t.a.create(&secret(name, json!({"word": word}))).await;
    }
    // With 10 bytes to spare, the member would take the padding beside the short word, and not beside the long one.
    for (spare_bytes, code) in [(3000, 1), (10, 3), (0, 3)] {
        let mut results = Vec::new();
        for (name, _) in words {
            let padded = secret(name, json!({"padding": "x".repeat((1 << 20) - spare_bytes)}));
            let diff = t.diff("web --cluster a --on-conflict Adopt", &[&padded], code).await;
            results.push(diff["results"].to_string().replace(name, "any"));
        }
        assert_eq!(results[0], results[1]);
        assert_eq!(results[0].contains("over or near a limit of size"), code == 3, "{}", results[0]);
    }
}

#[tokio::test]
async fn new_values_are_put_into_a_secrets_text_only_for_an_author_who_has_that_text() {
    let t = Fixture::new().await;
    let login = secret("login", json!({"url": "db://app:hunter2@${{ values.host }}"}));
    t.cli_apply("web --cluster a --set host=one --wait", &[&login]).await.succeeds();
    let diff = t.diff("web --cluster a --set host=two", &[&login], 1).await;
    assert_eq!(change_of(&diff, &login)["message"], Value::Null);

    let stored = t.hub.read(&work("web")).await["spec"].take();
    for (host, has_placeholder) in [("one", false), ("two", true)] {
        let spec = json!({"name": "web", "work": merged(stored.clone(), json!({"values": {"host": host}}))});
        let preview = merged(reference("fleetcast.io/v1alpha1", "Preview", host), json!({"spec": spec}));
        t.hub.create(&preview).await;
        let status = t.hub.wait(&preview, "to be answered", |found| found["status"].is_object()).await["status"].take();
        assert_eq!(status.to_string().contains("tried with a placeholder"), has_placeholder, "{status}");
    }
}

#[tokio::test]
async fn no_value_of_a_preview_tests_a_literal_in_an_expression_of_a_stored_secret() {
    let t = Fixture::new().await;
    let login = secret("login", json!({"word": "${{ values.env < 'hunter2' ? 'hunter2' : {'a': 'b'}['hunter2'] }}"}));
    for (name, members, field, stored) in
        [("one", "--cluster a", "work", work("one")), ("many", "--all", "workSet", work_set("many"))]
    {
        t.cli_apply(&format!("{name} {members} --set env=dev --wait"), &[&login]).await.succeeds();
        let stored = t.hub.read(&stored).await["spec"].take();
        let mut results = Vec::new();
        for guess in ["dev", "early", "late"] {
            let values = json!({"values": {"env": guess}});
            let edit = if field == "work" { values } else { json!({"template": values}) };
            let spec = json!({"name": name, field: merged(stored.clone(), edit)});
            let preview = reference("fleetcast.io/v1alpha1", "Preview", &format!("{name}-{guess}"));
            t.hub.create(&merged(preview.clone(), json!({"spec": spec}))).await;
            let mut answered = t.hub.wait(&preview, "to be answered", |found| found["status"].is_object()).await;
            results.push(answered["status"]["results"].take().to_string());
        }
        assert!(!results[0].contains("placeholder") && results[1].contains("tried with a placeholder"), "{results:#?}");
        assert_eq!(results[1], results[2]);
        t.cli(&format!("delete {name} --wait")).await.succeeds();
    }
}

#[tokio::test]
async fn a_stored_secret_with_a_map_as_an_entry_is_not_previewed() {
    let t = Fixture::new().await;
    t.hub.create(&payload("stored", &json!([nested_secret()]).to_string())).await;
    let status = preview_of_payloads(&t, &["stored"]).await;
    assert!(status["error"].to_string().contains("has an entry that is no string"), "{status}");
}

#[tokio::test]
async fn payloads_over_the_limit_of_a_work_are_refused_before_a_later_one_is_unpacked() {
    let t = Fixture::new().await;
    t.hub.create(&payload("half", &format!("[{}]", " ".repeat(MAX_UNPACKED_BYTES / 2)))).await;
    t.hub.create(&payload("nested", &json!([nested_secret()]).to_string())).await;
    let status = preview_of_payloads(&t, &["half", "half", "nested"]).await;
    assert!(status["error"].to_string().contains("32 MiB"), "{status}");
}

fn nested_secret() -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"db": {"word": "x"}}})
}

/// The status of a Preview of a Work that names these payloads.
async fn preview_of_payloads(t: &Fixture, names: &[&str]) -> Value {
    let sources = Vec::from_iter(names.iter().map(|name| json!({"secretRef": {"name": name}})));
    let spec = json!({"name": "web", "work": {"cluster": "a", "manifestsFrom": sources}});
    let preview = merged(reference("fleetcast.io/v1alpha1", "Preview", "payloads"), json!({"spec": spec}));
    t.hub.create(&preview).await;
    t.hub.wait(&preview, "to be answered", |found| found["status"].is_object()).await["status"].take()
}
