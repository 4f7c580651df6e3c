//! A member with `spec.namespaces`.
#![cfg(test)]

use serde_json::{Value, json};

use crate::harness::*;

async fn set_namespaces(t: &Fixture, namespaces: Value) {
    t.hub.patch(&member_cluster("a"), json!({"spec": {"namespaces": namespaces}})).await;
}

/// The manager is stopped.
async fn with_rights_in_one_namespace() -> Fixture {
    let t = Fixture::builder().manager_stopped().start().await;
    t.a.grant("system:basic-user").await;
    let manager = json!({"kind": "User", "name": t.a.user});
    t.a.create(&role_binding("RoleBinding", "manager", &rbac("ClusterRole", "cluster-admin"), manager)).await;
    set_namespaces(&t, json!([t.namespace])).await;
    t
}

fn cluster_role(name: &str, verb: &str) -> Value {
    merged(rbac("ClusterRole", name), json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": [verb]}]}))
}

#[tokio::test]
async fn credentials_for_one_namespace_are_enough_when_the_member_names_it() {
    let t = with_rights_in_one_namespace().await;
    let mark = t.mark();
    t.start_manager().await;

    let inside = config_map("inside", json!({"a": "1"}));
    let outside = merged(config_map("outside", json!({})), json!({"metadata": {"namespace": "default"}}));
    t.create_work("app", json!({"manifests": [inside, outside]})).await;
    t.wait_entry_says("app", "outside", "spec.namespaces").await;
    t.a.wait_exists(&inside).await;
    t.a.patch(&inside, json!({"data": {"a": "2"}})).await;
    t.a.wait(&inside, "to be repaired", |live| live["data"]["a"] == "1").await;
    t.remove_work("app").await;
    assert_eq!(t.a.get(&inside).await, None);
    let requests = mark.requests().into_iter().filter(|request| request.resource == "configmaps");
    assert_eq!(requests.filter(|request| request.namespace != t.namespace).collect::<Vec<_>>(), []);
}

#[tokio::test]
async fn an_object_that_falls_out_of_reach_is_named_and_not_called_stopped() {
    let t = Fixture::new().await;
    let elsewhere = Site::open(t.a.cluster.clone(), &format!("{}-elsewhere", t.namespace)).await;
    let (near, far) =
        (deployment("near", 1), merged(deployment("far", 1), json!({"metadata": {"namespace": elsewhere.namespace}})));
    t.deliver("web", &[&near, &far]).await;
    set_namespaces(&t, json!([t.namespace])).await;
    t.wait_entry_says("web", "far", "not in spec.namespaces").await;

    t.edit_work("web", json!({"manifests": [near]})).await;
    t.wait_entry_says("web", "far", "not in spec.namespaces").await;
    t.a.mark_ready(&near).await;
    t.wait_condition("web", "Ready", "True").await;
    t.set_suspended("web", Some("true")).await;
    t.hub.wait(&work("web"), "to wait for the far one", |work| says(condition(work, "Suspended"), "far")).await;

    set_namespaces(&t, Value::Null).await;
    elsewhere.wait_gone(&far).await;
}

#[tokio::test]
async fn no_cluster_scoped_object_is_written_or_read_whatever_the_credentials_allow() {
    let t = Fixture::builder().manager_stopped().start().await;
    let name = |suffix| format!("{}-{suffix}", t.namespace);
    let theirs = t.a.create(&cluster_role(&name("theirs"), "hidden-verb")).await;
    set_namespaces(&t, json!([t.namespace])).await;
    let mark = t.mark();
    t.start_manager().await;

    // A namespace in a cluster-scoped manifest means nothing to the member.
    let disguised = merged(cluster_role(&name("disguised"), "get"), json!({"metadata": {"namespace": t.namespace}}));
    let refused = [
        cluster_role(&name("new"), "get"),
        cluster_role(&name("theirs"), "get"),
        disguised,
        reference("v1", "Namespace", &t.namespace),
        widget_crd(&t.group()),
    ];
    let inside = config_map("inside", json!({}));
    let manifests = [&refused[..], std::slice::from_ref(&inside)].concat();
    t.create_work("app", json!({"manifests": manifests, "onConflict": "AdoptIfSame"})).await;
    for manifest in &refused {
        t.wait_entry_says("app", manifest["metadata"]["name"].as_str().unwrap(), "is cluster-scoped").await;
    }
    t.a.wait_exists(&inside).await;
    assert!(!t.hub.read(&work("app")).await.to_string().contains("hidden-verb"));
    t.remove_work("app").await;

    assert_eq!(t.a.read(&theirs).await, theirs);
    let is_cluster_scoped = |resource: &str| ["clusterroles", "customresourcedefinitions"].contains(&resource);
    let on_member = mark.requests().into_iter().filter(|request| request.cluster == "a");
    assert_eq!(on_member.filter(|request| is_cluster_scoped(&request.resource)).collect::<Vec<_>>(), []);
    assert!(mark.writes_to("a").iter().all(|write| write.resource == "configmaps"));
}

#[tokio::test]
async fn a_cluster_scoped_object_from_before_the_limit_stays_and_holds_up_nothing() {
    let t = Fixture::new().await;
    let [listed, dropped] = ["listed", "dropped"].map(|name| cluster_role(&format!("{}-{name}", t.namespace), "get"));
    let (old, web) = (config_map("old", json!({})), deployment("web", 1));
    t.deliver("kept", &[&listed, &web]).await;
    t.deliver("edited", &[&dropped, &old]).await;
    let before = [t.a.read(&listed).await, t.a.read(&dropped).await];
    let name = listed["metadata"]["name"].as_str().unwrap();

    set_namespaces(&t, json!([t.namespace])).await;
    t.wait_entry_says("kept", name, "is cluster-scoped").await;
    t.edit_work("edited", json!({"manifests": []})).await;
    t.a.wait_gone(&old).await;
    t.wait_condition("edited", "Applied", "True").await;
    t.set_suspended("kept", Some("true")).await;
    t.a.wait(&web, "to be scaled down", |live| live["spec"]["replicas"] == 0).await;
    t.a.mark_ready(&web).await;
    t.wait_condition("kept", "Suspended", "True").await;
    t.set_suspended("kept", None).await;
    t.wait_condition("kept", "Suspended", "False").await;

    // Once the limit is lifted, the Work owns the objects that it lists again. It does not own the objects that it
    // dropped meanwhile.
    set_namespaces(&t, Value::Null).await;
    t.wait_condition("kept", "Applied", "True").await;
    set_namespaces(&t, json!([t.namespace])).await;
    t.wait_entry_says("kept", name, "is cluster-scoped").await;
    t.remove_work("kept").await;
    t.remove_work("edited").await;
    assert_eq!(t.a.get(&web).await, None);
    assert_eq!([t.a.read(&listed).await, t.a.read(&dropped).await], before);
}

#[tokio::test]
async fn a_custom_kind_is_waited_for_without_the_right_to_read_its_crd() {
    let t = with_rights_in_one_namespace().await;
    let mut crd = widget_crd(&t.group());
    let fields = json!({"observedGeneration": {"type": "integer"}, "suspended": {"type": "boolean"}});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] =
        json!({"status": {"type": "object", "properties": fields}});
    t.start_manager().await;

    // The Work is waiting for the kind, so it may apply the object before the member has published the schema.
    let gadget = widget(&t.group(), "gadget", json!({}));
    t.create_work("app", json!({"manifests": [gadget]})).await;
    t.wait_entry_says("app", "gadget", "is not served").await;
    t.a.install(&crd).await;
    let applied = t.wait_condition("app", "Applied", "True").await;
    assert_eq!(entry(&applied, "gadget")["health"], "Progressing");
    t.a.patch_status(&gadget, json!({"observedGeneration": 1})).await;
    t.wait_condition("app", "Ready", "True").await;

    t.set_suspended("app", Some("true")).await;
    t.hub.wait(&work("app"), "to wait for the operator", |work| says(condition(work, "Suspended"), "gadget")).await;
    t.a.patch_status(&gadget, json!({"suspended": true})).await;
    t.wait_condition("app", "Suspended", "True").await;
}
