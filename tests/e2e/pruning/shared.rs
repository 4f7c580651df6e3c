//! Shared objects: a Namespace that several Works list, and the objects that Kubernetes creates in each namespace.

use super::*;
use crate::harness::progress::our_annotations;

#[tokio::test]
async fn works_that_agree_on_a_namespace_and_a_crd_may_both_list_them() {
    let t = Fixture::new().await;
    let name = format!("{}-shop", t.namespace);
    let namespace = |team| merged(reference("v1", "Namespace", &name), json!({"metadata": {"labels": {"team": team}}}));
    let (deletable, crd) = (annotated(namespace("shop"), ON_DELETE, "Delete"), widget_crd(&t.group()));
    t.deliver("first", &[&deletable, &crd]).await;
    t.deliver("second", &[&namespace("shop"), &crd]).await;
    t.wait_condition("second", "Ready", "True").await;
    let before = t.a.read(&deletable).await;
    t.assert_quiet_across_restart().await;

    t.create_work("third", json!({"manifests": [namespace("other")]})).await;
    t.wait_verdict("third", "Applied", "Conflict", "it differs at /metadata/labels/team").await;
    t.remove_work("third").await;

    t.remove_work("first").await;
    t.wait_entry_for("second", &deletable, |entry| entry["uid"] == uid(&before) && entry["applied"] == true).await;
    t.remove_work("second").await;
    assert_stays(&t.a, &before).await;
}

fn default_account(namespace: &str) -> Value {
    let account =
        merged(reference("v1", "ServiceAccount", "default"), json!({"imagePullSecrets": [{"name": "registry"}]}));
    in_namespace(account, namespace)
}

#[tokio::test]
async fn a_namespace_and_its_default_account_apply_whoever_is_first_to_create_that() {
    let t = Fixture::builder().controllers().start().await;
    let names = || (0..10).map(|number| format!("{}-{number}", t.namespace));
    for name in names() {
        t.create_work(&name, json!({"manifests": [reference("v1", "Namespace", &name), default_account(&name)]})).await;
    }
    for name in names() {
        t.wait_condition(&name, "Applied", "True").await;
        assert_eq!(t.a.read(&default_account(&name)).await["imagePullSecrets"][0]["name"], "registry");
    }
}

#[tokio::test]
async fn a_default_account_loses_only_what_its_work_added() {
    let t = Fixture::builder().controllers().start().await;
    let account = default_account(&t.namespace);
    t.a.wait_exists(&account).await;
    let before = t.a.patch(&account, json!({"automountServiceAccountToken": false})).await;

    t.create_work(
        "app",
        json!({"manifests": [merged(account.clone(), json!({"automountServiceAccountToken": true}))]}),
    )
    .await;
    t.wait_entry_says("app", "default", "is not ours").await;
    t.edit_work("app", json!({"manifests": [account]})).await;
    t.wait_condition("app", "Applied", "True").await;

    // Deleting the ServiceAccount would invalidate the tokens of every Pod that uses it.
    t.remove_work("app").await;
    assert_stays(&t.a, &before).await;
    let left = t.a.read(&account).await;
    assert_eq!((&left["imagePullSecrets"], &left["automountServiceAccountToken"]), (&Value::Null, &json!(false)));
    assert_eq!(our_annotations(&left), [""; 0]);
}
