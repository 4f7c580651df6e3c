//! Custom kinds, which each member resolves for itself.

use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn a_custom_object_waits_for_its_crd_wherever_that_comes_from() {
    let t = Fixture::builder().two_members().start().await;
    let (crd, home) = (widget_crd(&t.group()), format!("{}-home", t.namespace));
    let housed = merged(widget(&t.group(), "housed", json!({})), json!({"metadata": {"namespace": home}}));
    t.deliver("together", &[&housed, &crd, &reference("v1", "Namespace", &home)]).await;
    t.a.read(&housed).await;

    let early = widget(&t.group(), "early", json!({}));
    t.create_work("early", json!({"cluster": "b", "manifests": [early]})).await;
    t.wait_entry_says("early", "early", "is not served").await;
    t.create_work("late", json!({"cluster": "b", "manifests": [crd]})).await;
    t.wait_condition("early", "Applied", "True").await;
    t.b().read(&early).await;
}

#[tokio::test]
async fn each_member_is_asked_which_versions_it_serves() {
    let t = Fixture::builder().two_members().start().await;
    let mut crd = widget_crd(&t.group());
    t.a.install(&crd).await;
    crd["spec"]["versions"][0]["name"] = json!("v2");
    t.b().install(&crd).await;

    let old = widget(&t.group(), "old", json!({}));
    let new = merged(widget(&t.group(), "new", json!({})), json!({"apiVersion": format!("{}/v2", t.group())}));
    t.deliver("for-a", &[&old]).await;
    t.create_work("for-b", json!({"cluster": "b", "manifests": [old, new]})).await;
    t.wait_entry_says("for-b", "old", "is not served by this member, which serves v2").await;
    t.b().wait_exists(&new).await;
    assert_eq!(t.hub.get(&crd).await, None);
}

#[tokio::test]
async fn an_ill_typed_object_fails_no_other_of_its_kind() {
    let t = Fixture::builder().manager_stopped().flags(&["--actors-endpoint"]).start().await;
    t.a.install(&widget_crd(&t.group())).await;
    let nested = (0..200).fold("1".to_owned(), |inner, _| format!("[{inner}]"));
    let store_odd_one = async |name: &str| {
        let object = widget(&t.group(), name, json!("NESTED")).to_string().replace("\"NESTED\"", &nested);
        let path = format!("/apis/{}/v1/namespaces/{}/widgets", t.group(), t.namespace);
        let request = http::Request::post(path).header("content-type", "application/json").body(object.into_bytes());
        t.a.client().request_text(request.unwrap()).await.unwrap();
    };
    store_odd_one("before").await;
    t.start_manager().await;
    let widgets: Vec<Value> = (0..20).map(|n| widget(&t.group(), &format!("w{n}"), json!({"size": n}))).collect();
    t.deliver("widgets", &widgets.iter().collect::<Vec<_>>()).await;
    store_odd_one("after").await;
    t.a.patch_status(&widgets[0], json!({"conditions": "none", "observedGeneration": [], "suspended": 3})).await;

    t.a.patch(&widgets[19], json!({"spec": {"size": "huge"}})).await;
    t.a.wait(&widgets[19], "to be repaired", |live| live["spec"]["size"] == 19).await;
    t.hub.wait(&work("widgets"), "to mirror it", |work| entry(work, "w0")["status"]["conditions"] == "none").await;
    t.wait_holdings("Widget", 20, 2).await;
    assert_eq!(t.manager.actors().await["restarts"], 0);
}

#[tokio::test]
async fn deleting_one_crd_leaves_the_other_kinds_watched() {
    let t = Fixture::builder().flags(&["--actors-endpoint"]).start().await;
    let (crd, gadget) = (widget_crd(&t.group()), widget(&t.group(), "gadget", json!({})));
    let settings = config_map("settings", json!({"a": "1"}));
    t.a.install(&crd).await;
    let applied = t.deliver("both", &[&gadget, &settings]).await;

    t.a.delete(&crd).await;
    let bereft = t.wait_entry_says("both", "gadget", "is not served").await;
    assert_eq!(entry(&bereft, "settings"), entry(&applied, "settings"));
    t.a.patch(&settings, json!({"data": {"a": "2"}})).await;
    t.a.wait(&settings, "to be repaired", |live| live["data"]["a"] == "1").await;

    t.a.wait_gone(&crd).await;
    t.a.install(&crd).await;
    t.a.wait_exists(&gadget).await;
    t.wait_condition("both", "Applied", "True").await;
    assert_eq!(t.manager.actors().await["restarts"], 0);
}
