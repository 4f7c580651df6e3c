//! What registries make the manager watch and serve, and what their status says.

use serde_json::{Value, json};

use super::{Search, origin, origins, registry, text};
use crate::harness::{condition, config_map, eventually, member_cluster, merged, pod, says, secret};
use crate::leadership::{ELECT, LONG_TERM, lease};

impl Search {
    /// Waits until the manager's watches of Pods on member `a` are in just these namespaces.
    async fn wait_pod_watches(&self, namespaces: &[&str]) {
        let open = async || {
            let watches = self.a.open_watches().into_iter().filter(|watch| watch.resource == "pods");
            let mut namespaces: Vec<_> = watches.map(|watch| watch.namespace).collect();
            namespaces.sort();
            namespaces
        };
        eventually(&format!("watches in {namespaces:?}"), open, |open| open == namespaces).await;
    }
}

#[tokio::test]
async fn registries_add_up_and_an_unregistered_namespace_is_neither_served_nor_read() {
    let t = Search::one_member().await;
    let (one, two, three) = (t.beside("1").await, t.beside("2").await, t.beside("3").await);
    for (site, name) in [(&one, "one"), (&two, "two"), (&three, "three")] {
        site.create(&pod(name)).await;
    }
    let mark = t.mark();
    let pods_in = |namespace: &str| json!({"apiVersion": "v1", "kind": "Pod", "namespace": namespace});
    t.declare("first", &[pods_in(&one.namespace)]).await;
    t.serve(&[pods_in(&two.namespace), t.here("v1", "Namespace")]).await;
    t.wait_reason("first", "Synced").await;
    let me = t.admin().await;

    assert_eq!(origins(&me.get("/api/v1/pods").await.body), ["a/one", "a/two"]);
    let hidden = format!("/api/v1/namespaces/{}/pods", three.namespace);
    for path in [hidden.clone(), format!("/api/v1/pods?fieldSelector=metadata.namespace%3D{}", three.namespace)] {
        assert_eq!(origins(&me.get(&path).await.body), [""; 0]);
    }
    let by_name = me.get(&format!("{hidden}/three")).await;
    assert!(by_name.code == 403 && by_name.warnings.contains("is not registered"), "{by_name:?}");
    assert_eq!(
        origin(&me.get(&format!("/api/v1/namespaces/{}", two.namespace)).await.body),
        format!("a/{}", two.namespace)
    );
    t.wait_pod_watches(&[&one.namespace, &two.namespace]).await;

    let mut watch = me.watch("/api/v1/pods?resourceVersion=0").await;
    let mut initial = watch.take(2).await;
    initial.sort();
    assert_eq!(initial, ["ADDED a/one", "ADDED a/two"]);
    let before = me.get("/api/v1/pods").await.body;
    three.create(&pod("unseen")).await;
    t.hub.delete(&registry("first")).await;
    assert_eq!(watch.take(1).await, ["DELETED a/one"]);
    // The event does not reveal the object's content. Nor does the fact that the event passes a selector.
    let since = format!("resourceVersion={}", text(&before["metadata"]["resourceVersion"]));
    let mut late = me.watch(&format!("/api/v1/pods?{since}&fieldSelector=spec.nodeName%3Dguess")).await;
    let (gone, was) = (late.event().await.unwrap(), &before["items"][0]["metadata"]);
    let identity = json!({
        "namespace": one.namespace, "name": "one", "uid": was["uid"], "labels": was["labels"],
        "annotations": {"fleetcast.io/cluster": "a"}, "resourceVersion": gone["object"]["metadata"]["resourceVersion"],
    });
    assert_eq!(gone, json!({"type": "DELETED", "object": {"apiVersion": "v1", "kind": "Pod", "metadata": identity}}));
    t.wait_pod_watches(&[&two.namespace]).await;
    one.create(&pod("unseen")).await;
    two.create(&pod("seen")).await;
    assert_eq!(watch.take(1).await, ["ADDED a/seen"]);

    t.hub.delete(&registry("main")).await;
    assert_eq!(watch.take(3).await, ["DELETED a/seen", "DELETED a/two", "ERROR 410"]);
    assert_eq!(me.get("/api/v1/pods").await.code, 404);
    t.wait_pod_watches(&[]).await;
    let wider = |namespace: &String| ![&one.namespace, &two.namespace].contains(&namespace);
    assert!(!mark.requests().iter().any(|request| request.resource == "pods" && wider(&request.namespace)));
}

#[tokio::test]
async fn a_widened_registry_is_synced_only_once_the_new_namespace_is_listed() {
    let t = Search::one_member().await;
    let other = t.beside("other").await;
    other.create(&pod("late")).await;
    t.serve(&[t.here("v1", "Pod")]).await;

    t.a.relay.hold();
    t.declare("main", &[t.here("v1", "Pod"), merged(t.here("v1", "Pod"), json!({"namespace": other.namespace}))]).await;
    let seen = t.hub.wait(&registry("main"), "to be seen", |live| live["status"]["observedGeneration"] == 2).await;
    assert_eq!(condition(&seen, "Ready")["status"], "False");
    let me = t.admin().await;
    assert!(me.get("/api/v1/pods").await.warnings.contains("member a"));
    t.a.relay.restore();
    t.wait_reason("main", "Synced").await;
    assert_eq!(origins(&me.get("/api/v1/pods").await.body), ["a/late"]);
}

#[tokio::test]
async fn search_and_works_share_one_watch() {
    let t = Search::one_member().await;
    t.deliver("web", &[&pod("delivered")]).await;
    t.a.create(&pod("foreign")).await;
    t.serve(&[t.here("v1", "Pod")]).await;
    t.admin().await.wait_list("/api/v1/pods", &["a/delivered", "a/foreign"]).await;
    t.a.wait_watches("pods", 1).await;
}

#[tokio::test]
async fn a_registry_follows_member_labels_and_a_bad_one_fails_alone() {
    let t = Search::two_members().await;
    t.a.create(&pod("web")).await;
    t.b().create(&pod("web")).await;
    let declare = async |name, selector: Value| {
        let spec = json!({"clusterSelector": selector, "resourceSelectors": [t.here("v1", "Pod")]});
        t.hub.create(&merged(registry(name), json!({"spec": spec}))).await;
    };
    declare("bad", json!({"matchExpressions": [{"key": "env", "operator": "In"}]})).await;
    declare("prod", json!({"matchLabels": {"env": "prod"}})).await;
    assert!(text(&condition(&t.wait_reason("bad", "Invalid").await, "Ready")["message"]).contains("clusterSelector"));
    t.wait_reason("prod", "NoClusters").await;
    let me = t.admin().await;
    let discovery = me.get("/apis").await;
    assert_eq!((discovery.code, &*discovery.warnings), (200, ""));

    let label =
        async |member, env| t.hub.patch(&member_cluster(member), json!({"metadata": {"labels": {"env": env}}})).await;
    label("b", "prod").await;
    assert_eq!(t.wait_reason("prod", "Synced").await["status"]["clusters"], json!([{"name": "b", "state": "Synced"}]));
    assert_eq!(me.kubectl("get pods").await.columns(&[0, 1])[1..], ["web b"]);
    label("a", "prod").await;
    label("b", "test").await;
    me.wait_list("/api/v1/pods", &["a/web"]).await;

    for selectors in [json!([]), json!([{"apiVersion": "/v1", "kind": "Pod"}]), json!([{"apiVersion": "v1"}])] {
        let spec = json!({"spec": {"clusterSelector": {}, "resourceSelectors": selectors}});
        assert!(t.hub.try_create(&merged(registry("refused"), spec)).await.is_err());
    }
}

#[tokio::test]
async fn secrets_are_served_only_with_the_managers_flag() {
    let t = Search::one_member().await;
    t.a.create(&secret("password", json!({"value": "x"}))).await;
    t.a.create(&config_map("settings", json!({}))).await;
    let mark = t.mark();
    t.declare("main", &[t.here("v1", "Secret"), t.here("v1", "ConfigMap")]).await;
    t.wait_reason("main", "SecretsNotAllowed").await;
    let me = t.admin().await;
    me.wait_list(&t.path("configmaps"), &["a/settings"]).await;
    assert_eq!(me.get(&t.path("secrets")).await.code, 404);
    assert!(!mark.requests().iter().any(|request| request.cluster == "a" && request.resource == "secrets"));

    t.restart_with(&["--search-allow-secrets"]).await;
    t.wait_reason("main", "Synced").await;
    assert_eq!(origins(&t.admin().await.get(&t.path("secrets")).await.body), ["a/password"]);
}

#[tokio::test]
async fn a_restarted_manager_writes_no_status_even_while_a_member_is_slow() {
    let t = Search::two_members().await;
    t.a.create(&pod("web")).await;
    t.b().create(&pod("web")).await;
    let before = t.serve(&[t.here("v1", "Pod")]).await;
    t.settle().await;
    let mark = t.mark();

    t.manager.kill();
    t.a.relay.hold();
    t.start_manager().await;
    let me = t.admin().await;
    let partial =
        eventually("b's Pod", async || me.get("/api/v1/pods").await, |reply| reply.body["items"][0].is_object()).await;
    assert!(partial.warnings.contains("member a"), "{partial:?}");
    t.a.relay.restore();
    me.wait_list("/api/v1/pods", &["a/web", "b/web"]).await;
    t.settle().await;
    assert!(!mark.writes().iter().any(|write| write.resource == "resourceregistries"), "{:?}", mark.writes());
    assert_eq!(t.hub.read(&registry("main")).await, before);
}

#[tokio::test]
async fn a_takeover_does_not_report_the_list_that_its_works_cause_by_widening_a_watch() {
    let t = Search::one_member().await;
    t.restart_with(&[ELECT, LONG_TERM].concat()).await;
    t.deliver("web", &[&pod("web")]).await;
    t.serve(&[t.here("v1", "Pod")]).await;

    // The Lease of a killed manager keeps the next manager in standby.
    t.restart_manager().await;
    let me = t.admin().await;
    let list = async || me.get(&t.path("pods")).await;
    eventually("a whole list", list, |reply| reply.body["items"][0].is_object() && reply.warnings.is_empty()).await;
    t.a.relay.hold();
    t.hub.patch(&lease(), json!({"spec": {"holderIdentity": null}})).await;
    eventually("the wider list to begin", list, |reply| reply.warnings.contains("member a")).await;
    // Statuses are written in the order of their names.
    t.declare("other", &[t.here("v1", "Pod")]).await;
    t.hub.wait(&registry("other"), "to have a status", |live| live["status"]["conditions"].is_array()).await;
    // If the relay has held traffic for longer than a probe allows, the member is rightly Stale.
    assert_ne!(condition(&t.hub.read(&registry("main")).await, "Ready")["reason"], "Syncing");
}

#[tokio::test]
async fn a_limited_member_shows_only_its_namespaces_and_says_what_it_leaves_out() {
    let t = Search::one_member().await;
    let other = t.beside("other").await;
    t.a.create(&pod("ours")).await;
    other.create(&pod("theirs")).await;
    let theirs = merged(t.here("v1", "Pod"), json!({"namespace": other.namespace}));
    t.serve(&[t.here("v1", "Pod"), theirs]).await;
    t.declare("namespaces", &[json!({"apiVersion": "v1", "kind": "Namespace"})]).await;
    t.wait_reason("namespaces", "Synced").await;
    let me = t.admin().await;
    let warnings = me.wait_list("/api/v1/pods", &["a/ours", "a/theirs"]).await.warnings;
    assert_eq!(warnings, r#"299 - "only some namespaces are searched for Pod on a""#);

    t.hub.patch(&member_cluster("a"), json!({"spec": {"namespaces": [t.namespace]}})).await;
    let refused = t.wait_reason("namespaces", "NotServed").await;
    assert!(text(&refused["status"]["clusters"][0]["message"]).contains("is cluster-scoped"));
    me.wait_list("/api/v1/namespaces", &[]).await;
    let names_it = |live: &Value| {
        live["status"]["clusters"][0]["state"] == "Synced" && says(&live["status"]["clusters"][0], &other.namespace)
    };
    t.hub.wait(&registry("main"), "to name the namespace", names_it).await;
    assert!(
        me.wait_list("/api/v1/pods", &["a/ours"]).await.warnings.contains("a registered namespace is not searched")
    );
    let printed = me.kubectl(&format!("get pods -n {}", other.namespace)).await;
    assert!(printed.out.is_empty() && printed.err.contains("is not searched on a"), "{printed:?}");
    assert_eq!(me.wait_list(&t.path("pods"), &["a/ours"]).await.warnings, "");
}
