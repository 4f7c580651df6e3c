//! Watching a kind across the fleet.

use std::sync::Arc;

use fleetcast_actors::{Event, FleetStore, FleetSubscription, Interest, SyncState};
use futures::{FutureExt, StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::{DynamicObject, GroupVersionKind};
use kube::runtime::controller::{Action, trigger_self};
use kube::runtime::{Controller, WatchStreamExt, applier, reflector};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::sync::watch;

use super::{Host, in_time, one_member};
use crate::harness::{Fixture, config_map, eventually};

fn config_maps(t: &Fixture) -> Interest {
    Interest::full_of::<ConfigMap>().namespaces([&t.namespace])
}

/// The next event that is about an object, as `member +name` or `member -name`.
async fn next(subscription: &mut FleetSubscription) -> String {
    loop {
        match in_time("an event", subscription.next()).await.unwrap() {
            (member, Event::Applied(object)) => return format!("{} +{}", member.name(), object.name()),
            (member, Event::Deleted(object)) => return format!("{} -{}", member.name(), object.name()),
            _ => {}
        }
    }
}

async fn wait_to_hold(store: &FleetStore, expected: &[&str]) {
    let path = |(member, object): (fleetcast_actors::Member, fleetcast_actors::Object)| {
        format!("{}/{}", member.name(), object.name())
    };
    let held = async || store.list().into_iter().map(path).collect::<Vec<_>>();
    eventually("the store to catch up", held, |held| held == expected).await;
}

#[tokio::test]
async fn a_subscription_follows_members_that_join_and_leave_and_ends_quietly_with_the_runtime() {
    let t = Fixture::builder().two_members().manager_stopped().start().await;
    let host = Host::new(&t).await;
    host.hub.remove_member("b");
    for (name, member) in t.members() {
        member.create(&config_map("settings", json!({"on": name}))).await;
    }
    let mut whole = host.fleet.subscribe(config_maps(&t));
    let kind = GroupVersionKind::gvk("", "v1", "ConfigMap");
    let unread = host.fleet.subscribe(Interest::metadata(kind).namespaces([&t.namespace])).store();
    assert_eq!(next(&mut whole).await, "a +settings");

    host.join("b");
    assert_eq!(next(&mut whole).await, "b +settings");
    wait_to_hold(&unread, &["a/settings", "b/settings"]).await;
    let b = host.fleet.members().remove(1);
    let object = whole.store().get(&b, Some(&t.namespace), "settings").unwrap();
    assert_eq!(object.parse::<ConfigMap>().unwrap().data.unwrap()["on"], "b");
    assert_eq!(object.parse::<DynamicObject>().unwrap().data["data"]["on"], "b");
    assert_eq!(unread.get(&b, Some(&t.namespace), "settings").unwrap().json(), None);
    let states = async || unread.states().into_iter().map(|(_, state)| state).collect::<Vec<_>>();
    eventually("both to be synced", states, |states| *states == [SyncState::Synced, SyncState::Synced]).await;

    host.hub.remove_member("b");
    host.join("b");
    assert_eq!([next(&mut whole).await, next(&mut whole).await], ["b -settings", "b +settings"]);

    drop(unread);
    let subscribers = async || host.fleet.snapshot().await.members[0].informers[0].subscribers;
    eventually("the dropped interest to end", subscribers, |count| *count == 1).await;
    host.fleet.shutdown().await;
    assert!(in_time("the end", whole.next()).await.is_none());
}

#[tokio::test]
async fn two_subscribers_on_one_watch_hear_of_a_deletion_and_of_one_that_only_a_relist_shows() {
    let t = Fixture::builder().private().manager_stopped().start().await;
    let host = Host::new(&t).await;
    let (first, second) = (config_map("first", json!({})), config_map("second", json!({})));
    t.a.create(&first).await;
    t.a.create(&second).await;
    let metadata = Interest::metadata_of::<ConfigMap>().namespaces([&t.namespace]);
    let mut both = [host.fleet.subscribe(config_maps(&t)), host.fleet.subscribe(metadata)];
    for subscription in &mut both {
        let mut heard = [next(subscription).await, next(subscription).await];
        heard.sort();
        assert_eq!(heard, ["a +first", "a +second"]);
    }
    t.a.wait_watches("configmaps", 1).await;
    t.a.delete(&first).await;
    for subscription in &mut both {
        assert_eq!(next(subscription).await, "a -first");
    }

    // The restart empties the server's watch cache, so the watch cannot resume.
    t.a.relay.cut();
    t.a.delete(&second).await;
    t.a.restart().await;
    let mark = t.mark();
    t.a.relay.restore();
    for subscription in &mut both {
        assert_eq!(next(subscription).await, "a -second");
    }
    assert!(mark.requests().iter().any(|request| request.verb == "list" && request.resource == "configmaps"));
    t.a.wait_watches("configmaps", 1).await;
}

#[tokio::test]
async fn a_subscriber_that_does_not_read_stalls_nobody_and_owes_one_event_for_each_object() {
    let t = one_member().await;
    let host = Host::new(&t).await;
    let (busy, doomed) = (config_map("busy", json!({})), config_map("doomed", json!({})));
    let mut slow = host.fleet.subscribe(config_maps(&t));
    t.a.create(&doomed).await;
    assert_eq!(next(&mut slow).await, "a +doomed");

    t.a.create(&busy).await;
    for round in 0..40 {
        let brief = config_map(&format!("brief-{round}"), json!({}));
        t.a.create(&brief).await;
        t.a.patch(&busy, json!({"data": {"round": round.to_string()}})).await;
        t.a.delete(&brief).await;
    }
    t.a.delete(&doomed).await;
    host.deliver("web", &[&config_map("delivered", json!({}))]).await;
    wait_to_hold(&slow.store(), &["a/busy", "a/delivered"]).await;

    let backlog = std::iter::from_fn(|| slow.next().now_or_never()?).filter_map(|(_, event)| match event {
        Event::Applied(object) => Some(json!([object.name(), object.parse::<ConfigMap>().unwrap().data])),
        Event::Deleted(object) => Some(json!([object.name(), "deleted"])),
        _ => None,
    });
    let mut backlog: Vec<_> = backlog.collect();
    backlog.sort_by_key(ToString::to_string);
    assert_eq!(json!(backlog), json!([["busy", {"round": "39"}], ["delivered", null], ["doomed", "deleted"]]));
}

#[tokio::test]
async fn a_controller_on_another_cluster_is_woken_by_a_subscription_and_reads_its_store() {
    let t = one_member().await;
    let host = Host::new(&t).await;
    let subscription = host.fleet.subscribe(config_maps(&t));
    let (store, seen) = (subscription.store(), watch::Sender::new(None));
    t.hub.create(&config_map("parent", json!({}))).await;
    let reconcile = |_, _| {
        seen.send_replace(Some(store.list().len()));
        std::future::ready(Ok::<_, kube::Error>(Action::await_change()))
    };
    let controller = Controller::new(Api::<ConfigMap>::namespaced(t.hub.client(), &t.namespace), Default::default())
        .reconcile_all_on(subscription.map(drop))
        .run(reconcile, |_, _, _| Action::await_change(), Arc::new(()));
    let children = async {
        let child = config_map("child", json!({}));
        seen.subscribe().wait_for(|seen| *seen == Some(0)).await.unwrap();
        t.a.create(&child).await;
        seen.subscribe().wait_for(|seen| *seen == Some(1)).await.unwrap();
        t.a.delete(&child).await;
        seen.subscribe().wait_for(|seen| *seen == Some(0)).await.unwrap();
    };
    tokio::select! {
        _ = controller.count() => panic!("the controller ended"),
        () = in_time("each reconcile", children) => {}
    }
}

#[tokio::test]
async fn a_members_subscription_fills_a_kube_reflector_and_drives_its_reconciler() {
    let t = one_member().await;
    let host = Host::new(&t).await;
    let (early, late) = (config_map("early", json!({})), config_map("late", json!({})));
    t.a.create(&early).await;
    let (store, writer) = reflector::store();
    let events = reflector(writer, host.fleet.members()[0].subscribe(config_maps(&t)).into_watcher::<ConfigMap>());
    let reconcile = |_, _| std::future::ready(Ok::<_, kube::Error>(Action::await_change()));
    let queue = trigger_self(events.applied_objects(), ());
    let reconciled =
        applier(reconcile, |_, _, _| Action::await_change(), Arc::new(()), store.clone(), queue, Default::default());
    let mut reconciled = std::pin::pin!(reconciled.map_ok(|(object, _)| object.name));

    assert_eq!(in_time("a reconcile", reconciled.try_next()).await.unwrap().unwrap(), "early");
    t.a.delete(&early).await;
    t.a.create(&late).await;
    assert_eq!(in_time("a reconcile", reconciled.try_next()).await.unwrap().unwrap(), "late");
    assert_eq!(store.state().iter().map(|object| object.name_any()).collect::<Vec<_>>(), ["late"]);

    host.fleet.shutdown().await;
    in_time("the end", reconciled.count()).await;
    assert_eq!(store.len(), 1, "a shutdown is not a deletion");
}
