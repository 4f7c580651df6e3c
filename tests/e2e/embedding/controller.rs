//! `Controller`: its queues, what wakes it, and its members.

use std::time::Duration;

use fleetcast_actors::{Cluster, Controller, Fleet, MemberConfig, Objects, prometheus_client};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    core::Expression,
    runtime::{controller::Action, finalizer, reflector::ObjectRef},
};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Host, in_time, one_member,
    probe::{Ending, Probe, selected, selected_config_maps},
    two_members,
};
use crate::harness::{config_map, merged, secret, uid, widget, widget_crd};

#[tokio::test]
async fn changes_are_merged_and_no_object_runs_twice_at_once_or_beyond_the_concurrency() {
    let t = one_member().await;
    let host = Host::new(&t).await;
    let mut probe = Probe::run(Controller::new("probe", selected_config_maps(&t)).concurrency(2), &host.fleet);
    t.a.create(&selected("busy")).await;
    let busy = probe.expect("a/busy").await;
    for number in 1..=5 {
        t.a.patch(&selected("busy"), json!({"data": {"n": number.to_string()}})).await;
    }
    t.a.create(&selected("second")).await;
    let second = probe.expect("a/second").await;
    t.a.create(&selected("third")).await;
    probe.wait_snapshot("a", |found| (found.objects, found.running, found.queued) == (3, 2, 2)).await;
    assert!(!probe.has_call());

    drop(second);
    probe.expect("a/third").await;
    drop(busy);
    let again = probe.expect("a/busy").await;
    assert_eq!(again.object.data.as_ref().unwrap()["n"], "5");
    again.end(Ending::With(Action::requeue(Duration::from_millis(50))));
    probe.expect("a/busy").await;
    probe.wait_snapshot("a", |found| (found.running, found.queued) == (0, 0)).await;
    assert!(!probe.has_call());

    host.stop().await;
    in_time("the controller to end with its fleet", probe.task).await.unwrap();
}

#[tokio::test]
async fn an_error_or_a_panic_fails_one_object_which_is_retried_and_counted() {
    let t = one_member().await;
    let host = Host::new(&t).await;
    let mut registry = prometheus_client::registry::Registry::default();
    host.fleet.register_metrics(&mut registry);
    let mut probe = Probe::of_config_maps(&t, &host.fleet);
    t.a.create(&selected("bad")).await;
    t.a.create(&selected("good")).await;
    let [bad, good] = probe.expect_all(["a/bad", "a/good"]).await;
    bad.end(Ending::Panic);
    probe.expect("a/bad").await.end(Ending::Error);
    let last = probe.expect("a/bad").await;
    probe.wait_snapshot("a", |found| (found.running, found.failing) == (2, 1)).await;
    for call in [good, last] {
        call.end(Ending::With(Action::await_change()));
    }
    probe.wait_snapshot("a", |found| (found.running, found.failing) == (0, 0)).await;

    let mut metrics = String::new();
    prometheus_client::encoding::text::encode(&mut metrics, &registry).unwrap();
    for series in [
        r#"reconciles_total{controller="probe",outcome="success"} 2"#,
        r#"reconciles_total{controller="probe",outcome="error"} 1"#,
        r#"reconciles_total{controller="probe",outcome="panic"} 1"#,
        r#"retries_total{controller="probe"} 2"#,
        r#"queue_depth{controller="probe"} 0"#,
        r#"reconcile_duration_seconds_count{controller="probe"} 4"#,
    ] {
        assert!(metrics.contains(&format!("fleetcast_controller_{series}\n")), "{series} is not in {metrics}");
    }
    assert_eq!(host.fleet.snapshot().await.restarts, 0);
}

#[tokio::test]
async fn a_controller_runs_on_a_member_only_while_it_is_registered_and_selected() {
    let t = two_members().await;
    let host = Host::new(&t).await;
    let label_b = |tier| {
        let config = MemberConfig::from(t.b().manager_access().config().unwrap());
        host.hub.add_member("b", config.label("tier", tier)).unwrap();
    };
    for (_, member) in t.members() {
        member.create(&selected("app")).await;
    }
    let production = Expression::Equal("tier".into(), "prod".into());
    let mut probe = Probe::run(Controller::new("probe", selected_config_maps(&t)).members(production), &host.fleet);
    label_b("prod");
    let mut call = probe.expect("b/app").await;
    assert_eq!(call.cluster.member().labels()["tier"], "prod");
    label_b("dev");
    call.wait_cancelled().await;

    label_b("prod");
    let mut call = probe.expect("b/app").await;
    host.hub.remove_member("b");
    call.wait_cancelled().await;
    t.b().wait_watches("configmaps", 0).await;

    // Another cluster may take the name, so the client of the member that left must not reach it.
    label_b("prod");
    probe.expect("b/app").await;
    let refused = call.cluster.client().apiserver_version().await.unwrap_err();
    assert!(refused.to_string().contains("the member has left the fleet"), "{refused}");
    assert!(t.a.open_watches().iter().all(|watch| watch.resource != "configmaps"));
}

#[tokio::test]
async fn a_frozen_member_delays_no_other_and_catches_up_with_the_same_client() {
    let t = two_members().await;
    let host = Host::with(&t, Fleet::builder().unreachable_after(Duration::from_secs(3))).await;
    let mut probe = Probe::run(Controller::new("probe", selected_config_maps(&t)).concurrency(1), &host.fleet);
    t.b().create(&selected("stuck")).await;
    let stuck = probe.expect("b/stuck").await;
    let (cluster, client) = (stuck.cluster.clone(), stuck.cluster.client());
    t.b().relay.hold();
    t.b().create(&selected("missed")).await;
    let requests = futures::future::join_all((0..100).map(|_| client.apiserver_version()));
    let meanwhile = async {
        t.a.create(&selected("app")).await;
        probe.expect("a/app").await.cluster.client().apiserver_version().await.unwrap();
        host.barrier().await;
    };
    assert!(tokio::join!(requests, meanwhile).0.iter().all(Result::is_err));
    probe.wait_snapshot("b", |found| found.state == "Waiting").await;
    let unknown = cluster.store::<ConfigMap>().get(Some(&t.namespace), "missed");
    assert!(matches!(unknown, Err(fleetcast_actors::ReadError::NotSynced { .. })), "{unknown:?}");

    drop(stuck);
    t.b().relay.restore();
    probe.skip_to("b/missed").await;
    client.apiserver_version().await.unwrap();
}

#[tokio::test]
async fn a_client_outlives_a_rotation_and_uses_the_new_credentials() {
    let t = one_member().await;
    let host = Host::new(&t).await;
    let mut probe = Probe::of_config_maps(&t, &host.fleet);
    t.a.create(&selected("app")).await;
    let client = probe.expect("a/app").await.cluster.client();
    let user = async || {
        let reviews = Api::<k8s_openapi::api::authentication::v1::SelfSubjectReview>::all(client.clone());
        let review = reviews.create(&Default::default(), &Default::default()).await;
        review.map(|review| json!(review)["status"]["userInfo"]["username"].take()).map_err(|error| error.to_string())
    };
    assert_eq!(user().await.unwrap(), t.a.user);
    host.hub.add_member("a", t.a.cluster.user("rotated", &["system:masters"]).unwrap().config().unwrap()).unwrap();
    crate::harness::eventually("the new user", user, |user| *user == Ok(json!("rotated"))).await.unwrap();
    t.a.create(&selected("later")).await;
    probe.skip_to("a/later").await;
}

#[tokio::test]
async fn a_kind_whose_crd_comes_late_is_reconciled_and_wakes_those_that_read_it() {
    let t = one_member().await;
    let host = Host::new(&t).await;
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(&t.group(), "v1", "Widget"));
    let mut widgets = Probe::run(Controller::new("probe", Objects::<DynamicObject>::all_with(&kind)), &host.fleet);
    let reader = Controller::new("reader", selected_config_maps(&t)).reads(Objects::<DynamicObject>::all_with(&kind));
    let mut reader = Probe::run(reader, &host.fleet);
    t.a.create(&selected("app")).await;
    let read = |cluster: &Cluster| cluster.store_with::<DynamicObject>(&kind).get(Some(&t.namespace), "none");
    let before = read(&reader.expect("a/app").await.cluster);
    assert!(matches!(before, Err(fleetcast_actors::ReadError::NotServed(_))), "{before:?}");

    t.a.install(&widget_crd(&t.group())).await;
    t.a.create(&widget(&t.group(), "late", json!({"size": 3}))).await;
    assert_eq!(widgets.expect("a/late").await.object.data["spec"]["size"], 3);
    assert_eq!(read(&reader.expect("a/app").await.cluster), Ok(None));
}

#[tokio::test]
async fn owned_and_watched_objects_and_a_trigger_wake_the_right_objects() {
    let t = one_member().await;
    let host = Host::new(&t).await;
    let [first, _] = [t.a.create(&selected("first")).await, t.a.create(&selected("second")).await];
    let secrets =
        |label: &str| Objects::<Secret>::all().namespaces([&t.namespace]).labels(Expression::Exists(label.into()));
    let named_by_label = |_: &Cluster, secret: &Secret| {
        let name = &secret.metadata.labels.as_ref().unwrap()["for"];
        Some(ObjectRef::new(name).within(secret.metadata.namespace.as_ref().unwrap()))
    };
    let (trigger, triggers) = futures::channel::mpsc::unbounded();
    let controller = Controller::new("probe", selected_config_maps(&t))
        .owns(secrets("owned"))
        .watches(secrets("for"), named_by_label)
        .reconcile_all_on(triggers);
    let mut probe = Probe::run(controller, &host.fleet);
    probe.expect_all(["a/first", "a/second"]).await;

    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "first", "uid": uid(&first)});
    let owned = json!({"metadata": {"labels": {"owned": "yes"}, "ownerReferences": [owner]}});
    let owned = t.a.create(&merged(secret("owned", json!({})), owned)).await;
    probe.expect("a/first").await;
    t.a.delete(&owned).await;
    probe.expect("a/first").await;

    let labelled = |name| json!({"metadata": {"labels": {"for": name}}});
    let watched = t.a.create(&merged(secret("watched", json!({})), labelled("second"))).await;
    probe.expect("a/second").await;
    t.a.patch(&watched, labelled("first")).await;
    probe.expect_all(["a/first", "a/second"]).await;

    trigger.unbounded_send(()).unwrap();
    probe.expect_all(["a/first", "a/second"]).await;
    t.a.create(&config_map("unselected", json!({}))).await;
    t.a.create(&selected("last")).await;
    probe.expect("a/last").await;
}

#[tokio::test]
async fn kubes_finalizer_helper_cleans_up_even_after_a_deletion_while_the_controller_was_stopped() {
    let t = one_member().await;
    let host = Host::new(&t).await;
    let start = || {
        let namespace = t.namespace.clone();
        let reconcile = move |cluster: Cluster, object| {
            let api = Api::<ConfigMap>::namespaced(cluster.client(), &namespace);
            async move {
                let on_event = async |event| {
                    if let finalizer::Event::Cleanup(_) = event {
                        api.delete("outside", &Default::default()).await?;
                    }
                    Ok::<_, kube::Error>(Action::await_change())
                };
                finalizer(&api, "example.com/clean-up", object, on_event).await
            }
        };
        let controller = Controller::new("cleaner", selected_config_maps(&t));
        AbortOnDropHandle::new(tokio::spawn(controller.run(&host.fleet, reconcile)))
    };
    let outside = t.a.create(&config_map("outside", json!({}))).await;
    let app = t.a.create(&selected("app")).await;
    let running = start();
    t.a.wait(&app, "to have the finalizer", |app| app["metadata"]["finalizers"] == json!(["example.com/clean-up"]))
        .await;
    drop(running);
    t.a.wait_watches("configmaps", 0).await;

    t.a.delete(&app).await;
    t.a.read(&outside).await;
    let _running = start();
    t.a.wait_gone(&app).await;
    assert_eq!(t.a.get(&outside).await, None);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_reconciler_that_blocks_its_thread_stalls_no_delivery() {
    let t = one_member().await;
    let host = Host::new(&t).await;
    let (began, mut has_begun) = tokio::sync::mpsc::unbounded_channel();
    let (release, released) = std::sync::mpsc::channel::<()>();
    let released = parking_lot::Mutex::new(released);
    let blocking = Controller::new("blocking", selected_config_maps(&t)).run(&host.fleet, move |_, _| {
        began.send(()).ok();
        tokio::task::block_in_place(|| released.lock().recv().ok());
        std::future::ready(Ok::<_, String>(Action::await_change()))
    });
    let _running = AbortOnDropHandle::new(tokio::spawn(blocking));
    t.a.create(&selected("slow")).await;
    in_time("the reconcile to begin", has_begun.recv()).await;
    host.deliver("app", &[&config_map("delivered", json!({}))]).await;
    release.send(()).unwrap();
}
