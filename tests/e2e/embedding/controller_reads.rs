//! What a reconciler reads from its controller's caches.

use fleetcast_actors::{Controller, Objects, ReadError};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret, Service};
use kube::{
    ResourceExt,
    core::{Expression, PartialObjectMeta, Selector},
};
use serde_json::json;

use super::{
    Host, one_member,
    probe::{Probe, selected, selected_config_maps},
};
use crate::harness::{config_map, eventually, merged, secret};

fn names<K: ResourceExt>(read: Result<Vec<K>, ReadError>) -> Vec<String> {
    read.unwrap().iter().map(ResourceExt::name_any).collect()
}

#[tokio::test]
async fn objects_are_read_by_name_label_and_index_with_no_request() {
    let t = one_member().await;
    let host = Host::new(&t).await;
    for (name, tier, uses) in [("one", "web", "db"), ("two", "web", "cache"), ("three", "batch", "db")] {
        let details = json!({"metadata": {"labels": {"tier": tier}}, "data": {"uses": uses}});
        t.a.create(&merged(selected(name), details)).await;
    }
    t.a.create(&secret("login", json!({"pin": "1"}))).await;
    let indexed = selected_config_maps(&t).index("uses", |map| map.data.as_ref()?.get("uses").cloned());
    let secrets = Objects::<PartialObjectMeta<Secret>>::all().namespaces([&t.namespace]);
    let mut probe = Probe::run(Controller::new("probe", indexed).reads(secrets), &host.fleet);
    let cluster = probe.expect_all(["a/one", "a/two", "a/three"]).await[0].cluster.clone();

    let (mark, maps, here) = (t.mark(), cluster.store::<ConfigMap>(), Some(t.namespace.as_str()));
    assert_eq!(maps.get(here, "two").unwrap().unwrap().data.unwrap()["uses"], "cache");
    assert_eq!(maps.get(here, "none"), Ok(None));
    assert_eq!(names(maps.list(here, &Expression::Equal("tier".into(), "web".into()).into())), ["one", "two"]);
    assert_eq!(names(maps.by_index("uses", "db")), ["one", "three"]);
    assert_eq!(names(cluster.store::<PartialObjectMeta<Secret>>().list(None, &Selector::default())), ["login"]);
    assert!(mark.gets().is_empty());

    // The caches cannot tell, so none of these reads may say "absent".
    assert!(matches!(maps.get(Some("elsewhere"), "one"), Err(ReadError::NotWatched(_))));
    assert!(matches!(maps.get(None, "one"), Err(ReadError::NoNamespace(_))));
    assert!(matches!(cluster.store::<Service>().get(here, "one"), Err(ReadError::NotWatched(_))));
    assert!(matches!(cluster.store::<Secret>().get(here, "login"), Err(ReadError::NotWatched(_))));
    assert!(matches!(maps.by_index("typo", "db"), Err(ReadError::NoIndex(_))));

    t.a.delete(&selected("three")).await;
    t.a.patch(&selected("two"), json!({"data": {"uses": "db"}})).await;
    probe.expect("a/two").await;
    assert_eq!(names(maps.by_index("uses", "db")), ["one", "two"]);
    assert!(names(maps.by_index("uses", "cache")).is_empty());
}

#[tokio::test]
async fn a_cluster_scoped_object_is_not_called_absent_from_a_namespace() {
    let t = one_member().await;
    let host = Host::new(&t).await;
    let controller = Controller::new("probe", selected_config_maps(&t)).reads(Objects::<Namespace>::all());
    let mut probe = Probe::run(controller, &host.fleet);
    t.a.create(&selected("app")).await;
    let namespaces = probe.expect("a/app").await.cluster.store::<Namespace>();
    assert!(namespaces.get(None, "default").unwrap().is_some());
    assert!(matches!(namespaces.get(Some("default"), "default"), Err(ReadError::NotNamespaced(_))));
    assert!(matches!(namespaces.list(Some("default"), &Selector::default()), Err(ReadError::NotNamespaced(_))));
}

#[tokio::test]
async fn only_selected_objects_are_kept_whole_and_works_share_the_watch() {
    let t = one_member().await;
    let host = Host::new(&t).await;
    let mut probe = Probe::of_config_maps(&t, &host.fleet);
    let other = t.a.create(&config_map("other", json!({"big": "x".repeat(10_000)}))).await;
    t.a.create(&selected("app")).await;
    probe.expect("a/app").await;
    let wait_whole = async |expected| {
        let whole = async || host.fleet.snapshot().await.members[0].informers[0].full;
        eventually("the whole objects", whole, |whole| *whole == expected).await;
    };
    wait_whole(1).await;

    t.a.patch(&other, json!({"metadata": {"labels": {"probe": "yes"}}})).await;
    let call = probe.expect("a/other").await;
    assert_eq!(call.object.data.as_ref().unwrap()["big"].len(), 10_000);
    wait_whole(2).await;
    t.a.patch(&other, json!({"metadata": {"labels": null}})).await;
    wait_whole(1).await;
    let is_absent = async || call.cluster.store::<ConfigMap>().get(Some(&t.namespace), "other").unwrap().is_none();
    eventually("the object to leave the store", is_absent, |is_absent| *is_absent).await;

    host.deliver("web", &[&selected("delivered")]).await;
    probe.skip_to("a/delivered").await;
    t.a.wait_watches("configmaps", 1).await;
}

#[tokio::test]
async fn nothing_is_reconciled_until_every_kind_can_be_read() {
    let t = one_member().await;
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list", "watch"]}]});
    t.a.create(&merged(crate::harness::rbac("ClusterRole", &t.namespace), rules)).await;
    t.a.grant(&t.namespace).await;
    t.a.create(&selected("app")).await;
    let host = Host::new(&t).await;
    let secrets = Objects::<Secret>::all().namespaces([&t.namespace]);
    let mut probe = Probe::run(Controller::new("probe", selected_config_maps(&t)).owns(secrets), &host.fleet);
    let is_refused = |why: &String| why.starts_with("Secret: ") && why.contains("forbidden");
    probe.wait_snapshot("a", |found| found.queued == 1 && found.waiting_for.as_ref().is_some_and(is_refused)).await;
    assert!(!probe.has_call());
    t.a.grant("cluster-admin").await;
    probe.expect("a/app").await;
}
