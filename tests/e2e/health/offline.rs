//! `fleetcast health`.

use serde_json::{Value, json};

use super::{by_state, kind_policy};
use crate::cli_process::offline;
use crate::harness::{annotated, job, merged, reference, volume_claim, widget, widget_crd};

fn file(text: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().expect("a temporary file");
    std::fs::write(&file, text).expect("write the file");
    file
}

#[tokio::test]
async fn each_object_gets_its_verdict_and_the_rule_that_decided() {
    let with_status = |object, status: Value| merged(object, json!({"status": status}));
    let mut crd = widget_crd("y.io");
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] =
        json!({"status": {"properties": {"phase": {}}}});
    let class = merged(
        reference("storage.k8s.io/v1", "StorageClass", "late"),
        json!({"volumeBindingMode": "WaitForFirstConsumer"}),
    );
    let claim = merged(volume_claim("data"), json!({"spec": {"storageClassName": "late"}}));
    let cases = [
        (with_status(widget("x.io", "db", json!({})), json!({"state": "out"})), "Failed", "KindPolicy widgets"),
        (
            annotated(widget("x.io", "db", json!({})), "fleetcast.io/ready-when", "true"),
            "Ready",
            "the manifest's annotations",
        ),
        (with_status(widget("z.io", "db", json!({})), json!({"phase": "Failed"})), "Failed", "conventions"),
        (widget("y.io", "silent", json!({})), "Progressing", "conventions"),
        (reference("keda.sh/v1alpha1", "ScaledObject", "web"), "Progressing", "built-in policy keda-scaled-object"),
        (annotated(job("test"), "helm.sh/hook", "test"), "Progressing", "the built-in rule"),
        (with_status(claim, json!({"phase": "Pending"})), "Ready", "the built-in rule"),
    ];
    let items: Vec<&Value> = cases.iter().map(|(object, ..)| object).chain([&crd, &class]).collect();
    let policy = file(format!("\u{feff}{:#}", kind_policy("widgets", "x.io", by_state())).replace('\n', "\r\n"));
    let words = format!("health -f - -o json --policy {}", policy.path().display());
    let ran =
        offline(&words, &json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()).await.succeeds();
    let verdicts: Vec<Value> = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(verdicts.len(), items.len());
    for ((object, health, rule), verdict) in cases.iter().zip(verdicts) {
        assert_eq!([&verdict["health"], &verdict["rule"]], [health, rule], "{object}");
    }
}

#[tokio::test]
async fn a_policy_that_a_hub_would_not_use_is_refused_with_its_cause() {
    let object = widget("x.io", "db", json!({})).to_string();
    let policy = |name, rules| kind_policy(name, "x.io", rules).to_string();
    for (text, cause) in [
        (policy("typo", json!({"health": {"ready": "self.("}})), "KindPolicy typo: health.ready is invalid: line 1"),
        (policy("typo", json!({"health": {"redy": "true"}})), "unknown field `redy`"),
        (policy("unquoted", json!({"health": {"ready": true}})), "expected a string"),
        (policy("version", json!({"group": "x.io/v1"})), "without a version"),
        (policy("one", by_state()) + &policy("two", by_state()), "another policy is for Widget.x.io"),
        (object.clone(), "is not a KindPolicy"),
    ] {
        let policy = file(text);
        offline(&format!("health -f - --policy {}", policy.path().display()), &object).await.fails_with(cause);
    }
}

#[tokio::test]
async fn an_empty_list_is_no_error_and_a_policy_that_matches_nothing_is_named() {
    let policy = file(kind_policy("widgets", "x.io", by_state()).to_string());
    let empty = json!({"apiVersion": "v1", "kind": "List", "items": []}).to_string();
    let ran = offline(&format!("health -f - --policy {}", policy.path().display()), &empty).await.succeeds();
    assert!(ran.stdout == "no objects\n" && ran.stderr.contains(r#"no object has the group "x.io""#), "{ran:#?}");
}

#[tokio::test]
async fn an_objects_text_cannot_act_on_the_terminal() {
    let object = merged(widget("x.io", "db", json!({})), json!({"status": {"phase": "Failed\u{1b}[2J\nx"}}));
    let table = offline("health -f -", &object.to_string()).await.succeeds().stdout;
    assert!(!table.contains('\u{1b}') && table.lines().count() == 2, "{table:?}");
}
