//! What a member would refuse shows in the diff, and what only a dry run refuses does not.

use serde_json::{Value, json};

use super::{actions, change_of, text};
use crate::harness::*;

fn in_namespace(object: Value, namespace: &str) -> Value {
    merged(object, json!({"metadata": {"namespace": namespace}}))
}

#[tokio::test]
async fn validation_admission_a_quota_and_a_conflict_each_fail_their_object() {
    let t = Fixture::new().await;
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]});
    t.a.enforce(json!({
        "matchConstraints": {"resourceRules": [rule]},
        "matchConditions": [{"name": "here", "expression": format!("request.namespace == '{}'", t.namespace)}],
        "validations": [{"expression": "!object.metadata.name.startsWith('banned')", "message": "not that name"}],
    }))
    .await;
    let probe =
        async || t.a.try_create(&config_map(&format!("banned-{}", fastrand::u32(..)), json!({}))).await.is_err();
    eventually("the policy to hold", probe, |refused| *refused).await;
    let quota = merged(reference("v1", "ResourceQuota", "none"), json!({"spec": {"hard": {"services": "0"}}}));
    t.a.create(&quota).await;
    t.a.patch_status(&quota, json!({"hard": {"services": "0"}, "used": {"services": "0"}})).await;
    t.a.create(&config_map("theirs", json!({"private": "words"}))).await;

    let bad_hook =
        annotated(merged(job("migrate"), json!({"spec": {"parallelism": -1}})), "helm.sh/hook", "pre-install");
    let cases = [
        (merged(deployment("web", 1), json!({"spec": {"replicas": -1}})), "spec.replicas"),
        (merged(config_map("typo", json!({})), json!({"dta": {}})), "dta"),
        (config_map("banned", json!({})), "not that name"),
        (service("web"), "exceeded quota"),
        (config_map("theirs", json!({})), "is not ours"),
        (reference("example.com/v1", "Unserved", "web"), "Unserved"),
        (bad_hook, "spec.parallelism"),
    ];
    let diff = t.diff("web --cluster a", &Vec::from_iter(cases.iter().map(|(object, _)| object)), 2).await;
    for (object, why) in &cases {
        assert!(text(&change_of(&diff, object)["error"]).contains(why), "{why}: {diff:#}");
    }
    assert!(!diff.to_string().contains("words"), "{diff:#}");
}

#[tokio::test]
async fn a_namespace_or_crd_of_the_same_change_causes_no_error_and_hides_no_invalid_manifest() {
    let t = Fixture::new().await;
    let (new, group) = (format!("{}-new", t.namespace), t.group());
    let (namespace, crd) = (reference("v1", "Namespace", &new), widget_crd(&group));
    let (web, custom) = (in_namespace(deployment("web", 1), &new), widget(&group, "one", json!({"size": 1})));
    let diff = t.diff("web --cluster a", &[&custom, &web, &crd, &namespace], 1).await;
    assert_eq!(actions(&diff, "a").len(), 4, "{diff:#}");
    let invalid = merged(web.clone(), json!({"spec": {"replicas": -1}}));
    let diff = t.diff("web --cluster a", &[&namespace, &invalid], 2).await;
    assert!(text(&change_of(&diff, &invalid)["error"]).contains("spec.replicas"), "{diff:#}");
    let diff = t.diff("web --cluster a", &[&web], 2).await;
    assert!(text(&change_of(&diff, &web)["error"]).contains("not found"), "{diff:#}");

    let mut command = t.cli_command(&format!("diff web --cluster a -f - --default-namespace {new} --create-namespace"));
    command.args(["-o", "json"]);
    let ran = crate::cli_process::finish(command, service("web").to_string()).await;
    let diff = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(
        (ran.code, actions(&diff, "a")),
        (Some(1), vec![format!("Create Namespace/{new}"), "Create Service/web".into()])
    );
    assert_eq!((t.a.get(&namespace).await, t.a.get(&crd).await), (None, None));
}

#[tokio::test]
async fn a_refusal_that_another_part_of_the_change_ends_is_no_error() {
    let t = Fixture::new().await;
    let group = t.group();
    let crd_with = |properties: Value| {
        let mut crd = widget_crd(&group);
        let spec = json!({"type": "object", "properties": properties});
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
            json!({"type": "object", "properties": {"spec": spec}});
        crd
    };
    let open = |name| merged(service(name), json!({"spec": {"type": "NodePort"}}));
    let number = json!({"type": "integer"});
    t.deliver("web", &[&crd_with(json!({"size": number})), &widget(&group, "one", json!({"size": 1})), &open("old")])
        .await;

    let ports = t.a.read(&open("old")).await["spec"]["ports"].take();
    let renamed = merged(open("new"), json!({"spec": {"ports": ports}}));
    let crd = crd_with(json!({"size": number, "weight": number}));
    let custom = widget(&group, "one", json!({"size": 1, "weight": 2}));
    let class = merged(reference("scheduling.k8s.io/v1", "PriorityClass", &t.namespace), json!({"value": 1}));
    let account = reference("v1", "ServiceAccount", "app");
    let user = merged(pod("user"), json!({"spec": {"priorityClassName": t.namespace, "serviceAccountName": "app"}}));
    let bundle = [&crd, &custom, &renamed, &class, &account, &user];
    let diff = t.diff("web --cluster a", &bundle, 1).await;
    for object in [&custom, &renamed, &user] {
        assert!(text(&change_of(&diff, object)["message"]).starts_with("not checked"), "{object}: {diff:#}");
    }
    assert_eq!(super::fields(change_of(&diff, &custom)), ["Add spec.weight"]);
    t.redeliver("web", &bundle).await;
}
