//! A `Controller` whose members change their settings, or come from a hub.

use fleetcast_actors::{Controller, Fleet, InProcessHub, MemberConfig, MemoryStore, NativeHub, Objects, ReadError};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::Expression;
use serde_json::json;

use super::{
    Host, in_time, one_member,
    probe::{Probe, selected, selected_config_maps},
    two_members,
};
use crate::harness::{merged, secret, uid};

#[tokio::test]
async fn the_objects_and_the_client_of_one_cluster_are_never_used_for_another() {
    let t = two_members().await;
    let host = Host::new(&t).await;
    host.hub.remove_member("b");
    t.a.create(&selected("first")).await;
    t.b().create(&selected("second")).await;
    let mut probe = Probe::of_config_maps(&t, &host.fleet);
    let mut old = probe.expect("a/first").await;

    host.hub.add_member("a", t.b().manager_access().config().unwrap()).unwrap();
    old.wait_cancelled().await;
    let new = probe.expect("a/second").await;
    let refused = old.cluster.client().apiserver_version().await.unwrap_err();
    assert!(refused.to_string().contains("another cluster"), "{refused}");
    new.cluster.client().apiserver_version().await.unwrap();
    assert_eq!(new.cluster.store::<ConfigMap>().get(Some(&t.namespace), "first"), Ok(None));
}

#[tokio::test]
async fn an_object_is_not_absent_while_its_namespace_is_added_or_its_member_leaves() {
    let t = one_member().await;
    let host = Host::new(&t).await;
    let limit_to = |namespaces: &[&str]| {
        let config = MemberConfig::from(t.a.manager_access().config().unwrap());
        host.hub.add_member("a", config.namespaces(namespaces.iter().copied())).unwrap();
    };
    let authentication = |call: &super::probe::Call<ConfigMap>| {
        let found = call.cluster.store::<ConfigMap>().get(Some("kube-system"), "extension-apiserver-authentication");
        found.map(|found| found.is_some())
    };
    limit_to(&[&t.namespace]);
    t.a.create(&selected("app")).await;
    let system = Objects::<ConfigMap>::all().namespaces(["kube-system"]);
    let mut probe = Probe::run(Controller::new("probe", selected_config_maps(&t)).reads(system), &host.fleet);
    let mut narrow = probe.expect("a/app").await;

    limit_to(&[&t.namespace, "kube-system"]);
    assert!(matches!(authentication(&narrow), Err(ReadError::NotWatched(_))));
    narrow.wait_cancelled().await;
    let mut wide = probe.expect("a/app").await;
    assert_eq!(authentication(&wide), Ok(true));

    host.hub.remove_member("a");
    assert_ne!(authentication(&wide), Ok(false));
    wide.wait_cancelled().await;
    assert!(matches!(authentication(&wide), Err(ReadError::NotSynced { .. })));
}

#[tokio::test]
async fn an_owned_object_that_comes_and_goes_unseen_wakes_its_owner() {
    let t = one_member().await;
    let host = Host::new(&t).await;
    let secrets = Objects::<Secret>::all().namespaces([&t.namespace]);
    let mut probe = Probe::run(Controller::new("probe", selected_config_maps(&t)).owns(secrets), &host.fleet);
    let owner = t.a.create(&selected("app")).await;
    probe.expect("a/app").await;
    probe.wait_snapshot("a", |found| (found.running, found.queued) == (0, 0)).await;

    let reference = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "app", "uid": uid(&owner)});
    t.a.relay.hold();
    let owned = merged(secret("brief", json!({})), json!({"metadata": {"ownerReferences": [reference]}}));
    t.a.create(&owned).await;
    t.a.delete(&owned).await;
    t.a.relay.restore();
    probe.expect("a/app").await;
}

#[tokio::test]
async fn a_controller_runs_on_the_members_of_a_native_hub_and_ends_when_the_fleet_is_dropped() {
    let t = one_member().await;
    let hub = NativeHub::new(t.hub.cluster.admin().config().unwrap()).namespaces([&t.namespace]);
    let fleet = Fleet::builder().start(hub).await.unwrap();
    let objects = Objects::<ConfigMap>::all().namespaces([&t.namespace]).labels(Expression::Exists("probe".into()));
    let (report, mut calls) = tokio::sync::mpsc::unbounded_channel();
    let running = tokio::spawn(Controller::new("probe", objects).run(&fleet, move |cluster, _| {
        let sent = report.send(cluster.name().to_owned());
        async { sent.map(|()| kube::runtime::controller::Action::await_change()) }
    }));
    t.a.create(&selected("app")).await;
    assert_eq!(in_time("a reconcile", calls.recv()).await.unwrap(), "a");
    drop(fleet);
    in_time("the controller to end", running).await.unwrap();
}

#[tokio::test]
async fn a_provider_gives_an_in_process_hub_its_members() {
    let t = one_member().await;
    let hub = InProcessHub::open(MemoryStore::default()).await.unwrap();
    let fleet = Fleet::builder().start(&hub).await.unwrap();
    hub.follow(vec![("a".to_owned(), t.a.manager_access().config().unwrap().into())]).await;
    t.a.create(&selected("app")).await;
    Probe::of_config_maps(&t, &fleet).expect("a/app").await;
}
