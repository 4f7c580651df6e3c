//! Paging, and watches that miss nothing.

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PartialObjectMeta;
use kube::runtime::watcher::{self, Event};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::caller::Watch;
use super::{Search, origins, text};
use crate::harness::{config_map, member_cluster, retry};

fn map(name: &str) -> Value {
    config_map(name, json!({}))
}

#[tokio::test]
async fn pages_show_each_object_once_during_writes_and_the_watch_after_them_has_no_gap() {
    let t = Search::two_members().await;
    let mut expected = Vec::new();
    for (member, site) in t.members() {
        for number in 0..10 {
            site.create(&map(&format!("n{number}"))).await;
            expected.push(format!("{member}/n{number}"));
        }
    }
    t.serve(&[t.here("v1", "ConfigMap")]).await;
    let (me, path) = (t.admin().await, t.path("configmaps"));

    let mut live = me.watch_from_now(&path).await;
    let (mut listed, mut changes, mut token, mut versions) = (Vec::new(), Vec::new(), String::new(), Vec::new());
    for round in 0.. {
        let page = me.get(&format!("{path}?limit=3&continue={token}")).await.body;
        listed.extend(origins(&page));
        versions.push(text(&page["metadata"]["resourceVersion"]).to_owned());
        t.b().delete(&map(&format!("n{}", 9 - round))).await;
        t.a.create(&map(&format!("x{round}"))).await;
        t.a.patch(&map(&format!("n{round}")), json!({"data": {"changed": "yes"}})).await;
        changes.extend(live.take(3).await);
        let Some(next) = page["metadata"]["continue"].as_str() else { break };
        token = next.to_owned();
    }
    assert_eq!(listed, expected);
    assert_eq!(versions, vec![versions[0].clone(); 7]);

    let mut resumed = me.watch(&format!("{path}?resourceVersion={}", versions[0])).await;
    let first = resumed.event().await.unwrap();
    assert_eq!(resumed.take(changes.len() - 1).await, changes[1..]);
    let from_event = format!("{path}?resourceVersion={}", text(&first["object"]["metadata"]["resourceVersion"]));
    assert_eq!(me.watch(&from_event).await.take(changes.len() - 1).await, changes[1..]);

    t.restart_manager().await;
    let me = t.admin().await;
    me.wait_code(&path, 200).await;
    assert_eq!(me.get(&format!("{path}?limit=3&continue={token}")).await.body["code"], 410);
    assert_eq!(me.watch(&from_event).await.take(1).await, ["ERROR 410"]);
}

#[tokio::test]
async fn an_open_watch_follows_a_member_that_recovers_leaves_and_joins() {
    let t = Search::two_members().await;
    t.a.create(&map("doomed")).await;
    t.b().create(&map("kept")).await;
    t.serve(&[t.here("v1", "ConfigMap")]).await;
    let mut watch = t.admin().await.watch_from_now(&t.path("configmaps")).await;

    t.a.relay.cut();
    t.wait_reason("main", "Stale").await;
    t.a.create(&map("born")).await;
    t.a.delete(&map("doomed")).await;
    t.a.relay.restore();
    let mut events = watch.take(2).await;
    events.sort();
    assert_eq!(events, ["ADDED a/born", "DELETED a/doomed"]);

    t.hub.delete(&member_cluster("b")).await;
    assert_eq!(watch.take(1).await, ["DELETED b/kept"]);
    t.hub.wait_gone(&member_cluster("b")).await;
    t.register("b", &t.b().manager_access()).await;
    assert_eq!(watch.take(1).await, ["ADDED b/kept"]);
}

#[tokio::test]
async fn a_kube_watcher_follows_objects_into_and_out_of_its_selector() {
    let t = Search::one_member().await;
    let label = async |name, tier| t.a.patch(&map(name), json!({"metadata": {"labels": {"tier": tier}}})).await;
    for name in ["one", "two", "three"] {
        t.a.create(&map(name)).await;
    }
    t.serve(&[t.here("v1", "ConfigMap")]).await;
    let (me, selected) = (t.admin().await, format!("{}?labelSelector=tier%3Dweb", t.path("configmaps")));

    for config in [watcher::Config::default().page_size(1), watcher::Config::default().streaming_lists()] {
        label("one", "web").await;
        label("two", "web").await;
        label("three", "db").await;
        me.wait_list(&selected, &["a/one", "a/two"]).await;
        // Each watch ends after a second, so the watcher also has to resume.
        let mut events =
            watcher::watcher(Api::<ConfigMap>::all(me.client.clone()), config.labels("tier=web").timeout(1)).boxed();
        let mut next = async || match retry("an event", async || Ok(events.next().await)).await.unwrap().unwrap() {
            Event::Init => "init".to_owned(),
            Event::InitApply(_) => "listed".to_owned(),
            Event::InitDone => "done".to_owned(),
            Event::Apply(map) => format!("applied {}", map.name_any()),
            Event::Delete(map) => format!("deleted {}", map.name_any()),
        };
        assert_eq!([next().await, next().await, next().await, next().await], ["init", "listed", "listed", "done"]);
        label("three", "web").await;
        assert_eq!(next().await, "applied three");
        let mut barrier = me.watch(&format!("{}?labelSelector=none&timeoutSeconds=2", t.path("configmaps"))).await;
        assert_eq!(barrier.event().await, None);
        label("one", "db").await;
        assert_eq!(next().await, "deleted one");
    }
    let metadata = Api::<PartialObjectMeta<ConfigMap>>::all(me.client.clone()).list(&Default::default()).await.unwrap();
    assert_eq!((metadata.types.kind.as_str(), metadata.items.len()), ("PartialObjectMetadataList", 3));
}

#[tokio::test]
async fn a_watcher_that_stops_reading_is_closed_while_the_others_stay_current() {
    // Together these are far larger than the event log and a socket's buffers.
    const UPDATES: usize = 60;
    const BYTES: usize = 700 << 10;
    let t = Search::one_member().await;
    t.a.create(&config_map("large", json!({"filler": "x".repeat(BYTES)}))).await;
    t.serve(&[t.here("v1", "ConfigMap")]).await;
    let (me, path) = (t.admin().await, t.path("configmaps"));
    let mut stuck = me.watch_from_now(&path).await;
    let mut readers = futures::future::join_all([(); 4].map(|()| me.watch_from_now(&path))).await;

    for round in 0..UPDATES {
        let data = json!({"round": round.to_string()});
        t.a.patch(&map("large"), json!({"data": data})).await;
        for event in futures::future::join_all(readers.iter_mut().map(Watch::event)).await {
            assert_eq!(event.unwrap()["object"]["data"]["round"], data["round"]);
        }
        if round % 12 == 0 {
            assert_eq!(me.get(&path).await.body["items"][0]["data"]["round"], data["round"]);
        }
    }
    let mut received = 0;
    while let Some(event) = stuck.event().await {
        received += 1;
        assert!(received < UPDATES, "every event was kept for it");
        assert!(event["type"] == "MODIFIED" || event["object"]["code"] == 410);
    }
}
