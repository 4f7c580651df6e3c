//! One name on several members: no client may take one member's object for another's.

use std::pin::pin;

use futures::StreamExt;
use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;
use kube::runtime::wait::{await_condition, conditions};
use kube::runtime::{WatchStreamExt, reflector, watcher};
use serde_json::{Value, json};

use super::{Search, origins, registry, text};
use crate::harness::{Site, config_map, deployment, eventually, merged, retry};

const GATES: [&str; 3] = [
    "wait deploy -l app=web --for=condition=Available --timeout=60s",
    "rollout status deploy -l app=web --timeout=60s",
    "wait deploy -l app=web --for=jsonpath={.status.readyReplicas}=1 --timeout=60s",
];

fn web() -> Value {
    merged(deployment("web", 1), json!({"metadata": {"labels": {"app": "web"}}}))
}

async fn make_available(site: &Site) {
    site.mark_ready(&web()).await;
    site.patch_status(&web(), json!({"conditions": [{"type": "Available", "status": "True"}]})).await;
}

/// `web` is available on `a`, and not on `b`.
async fn half_broken() -> Search {
    let t = Search::two_members().await;
    t.a.create(&web()).await;
    t.b().create(&web()).await;
    make_available(&t.a).await;
    t.serve(&[t.here("apps/v1", "Deployment")]).await;
    t
}

#[tokio::test]
async fn kubectl_passes_no_gate_on_one_members_object_for_anothers() {
    let t = half_broken().await;
    let (me, [on_a, on_b, unique]) = (t.admin_of_members().await, t.contexts());
    for gate in GATES.into_iter().chain(["wait deploy -l app=web --for=delete", "wait deploy/web --for=delete"]) {
        me.kubectl(gate).await.fails_with(&format!("(a, b). For one member, repeat the command with {on_a}"));
    }
    for gate in GATES {
        me.kubectl(&format!("{gate} {on_a}")).await.stdout();
        for context in [&on_b, &unique] {
            me.kubectl(&format!("{} {context}", gate.replace("60s", "1s"))).await.fails_with("timed out");
        }
    }
    let named = me.kubectl("get deploy --field-selector metadata.name=web -o json").await;
    assert_eq!(origins(&serde_json::from_str(named.stdout()).unwrap()), ["a/web", "b/web"]);
    assert_eq!(me.kubectl(&format!("get deploy {unique}")).await.columns(&[0, 2])[1..], ["web@a 1/1", "web@b 0/1"]);

    let mut waiting = me.spawn_kubectl(&format!("{} {unique}", GATES[1])).await;
    waiting.wait_line(&["Waiting"]).await;
    make_available(t.b()).await;
    assert!(waiting.succeeds().await);
    assert!(me.kubectl(&format!("{} {unique}", GATES[0])).await.stdout().contains("web@b condition met"));
}

#[tokio::test]
async fn nothing_is_called_done_or_absent_on_a_member_that_is_stale_or_not_registered() {
    let t = half_broken().await;
    let (me, [on_a, ..]) = (t.admin_of_members().await, t.contexts());
    let deletion =
        format!("/clusters/a/apis/apps/v1/namespaces/{}/deployments?fieldSelector=metadata.name%3Dweb", t.namespace);
    let mut waiting = me.watch(&format!("{deletion}&allowWatchBookmarks=true")).await;
    assert_eq!(waiting.take(1).await, ["ADDED a/web"]);
    t.a.relay.cut();
    t.wait_reason("main", "Stale").await;
    assert_eq!(waiting.take(1).await, ["ERROR 503"]);
    for gate in GATES.into_iter().chain(["get deploy/other --ignore-not-found", "wait deploy/other --for=delete"]) {
        me.kubectl(&format!("{gate} {on_a}")).await.fails_with("search cannot tell");
    }
    me.kubectl("wait deploy -l app=none --for=delete -A").await.fails_with("only some namespaces");
    me.kubectl("wait deploy -l app=web --for=delete -n elsewhere").await.fails_with("is not registered");

    t.hub.patch(&registry("main"), json!({"spec": {"clusterSelector": {"matchLabels": {"searched": "yes"}}}})).await;
    t.hub.patch(&crate::harness::member_cluster("b"), json!({"metadata": {"labels": {"searched": "yes"}}})).await;
    let warning = "Warning: Deployment is not searched on a, which no ResourceRegistry selects\n";
    eventually("a warning", async || me.kubectl("get deploy").await.err, |printed| printed == warning).await;
}

#[tokio::test]
async fn a_kube_cache_gets_an_error_or_every_members_object() {
    let t = half_broken().await;
    let me = t.admin().await;
    let deployments = Api::<Deployment>::default_namespaced(me.client.clone());
    let refusal = await_condition(deployments.clone(), "web", conditions::is_deployment_completed()).await.unwrap_err();
    assert!(refusal.to_string().contains("several members"), "{refusal}");
    for config in [watcher::Config::default(), watcher::Config::default().streaming_lists()] {
        let mut objects = pin!(watcher(deployments.clone(), config).applied_objects());
        assert!(objects.next().await.unwrap().unwrap_err().to_string().contains("several members"));
    }
    assert_eq!(deployments.list(&Default::default()).await.unwrap().items.len(), 2);

    let as_k9s = http::Request::get("/apis/apps/v1/deployments?resourceVersion=0").header("user-agent", "k9s/v0.0.0");
    assert_eq!(origins(&super::caller::send(&me.client, as_k9s).await.body), ["a/web@a", "b/web@b"]);
    assert!(Api::<Deployment>::default_namespaced(me.client.clone()).get_opt("other").await.unwrap().is_none());
    Api::<k8s_openapi::api::core::v1::Pod>::default_namespaced(me.client.clone()).get_opt("web").await.unwrap_err();

    let unique = me.with(|config| config.cluster_url = format!("{}/unique-names", config.cluster_url).parse().unwrap());
    let (store, writer) = reflector::store();
    let events = watcher(Api::<Deployment>::default_namespaced(unique.client), watcher::Config::default());
    events
        .reflect(writer)
        .take_while(|event| std::future::ready(!matches!(event, Ok(watcher::Event::InitDone))))
        .count()
        .await;
    let mut names = Vec::from_iter(store.state().iter().filter_map(|cached| cached.metadata.name.clone()));
    names.sort();
    assert_eq!(names, ["web@a", "web@b"]);
}

#[tokio::test]
async fn a_caches_watch_ends_before_a_second_members_object_of_the_same_name() {
    let t = Search::two_members().await;
    let map = config_map("settings", json!({}));
    t.a.create(&map).await;
    t.serve(&[t.here("v1", "ConfigMap")]).await;
    let (me, path) = (t.admin().await, t.path("configmaps"));
    let (mut plain, mut cache) =
        (me.watch(&format!("{path}?")).await, me.watch(&format!("{path}?allowWatchBookmarks=true")).await);
    assert_eq!(cache.take(1).await, ["ADDED a/settings"]);
    t.b().create(&map).await;
    assert_eq!(plain.take(2).await, ["ADDED a/settings", "ADDED b/settings"]);
    let next = retry("an event", async || {
        cache.event().await.filter(|event| event["type"] != "BOOKMARK").ok_or(String::new())
    })
    .await;
    assert_eq!(next["object"]["code"], 409);

    let list = me.get(&path).await.body;
    let version = |object: &Value| text(&object["metadata"]["resourceVersion"]).parse::<i64>().unwrap();
    assert!(version(&list["items"][0]) < version(&list["items"][1]) && version(&list["items"][1]) <= version(&list));
}
