//! Members join, change and leave while the manager runs.

use serde_json::{Value, json};

use crate::harness::*;

async fn cluster_id(site: &Site) -> String {
    uid(&site.read(&reference("v1", "Namespace", "kube-system")).await).to_owned()
}

#[tokio::test]
async fn a_member_joins_after_its_work_and_leaves_only_after_it() {
    let t = Fixture::builder().flags(&["--actors-endpoint"]).start().await;
    let settings = config_map("settings", json!({"a": "1"}));
    t.create_work("early", json!({"cluster": "late", "manifests": [settings]})).await;
    let waiting = t.wait_condition("early", "Applied", "Unknown").await;
    assert_eq!(condition(&waiting, "Applied")["reason"], "MemberNotFound");

    t.register("late", &t.a.manager_access()).await;
    t.wait_condition("early", "Applied", "True").await;
    let joined = t.wait_member("late", "Connected", "").await;
    assert_eq!(joined["status"]["clusterID"], cluster_id(&t.a).await);
    assert_eq!(joined["status"]["kubernetesVersion"], t.a.client().apiserver_version().await.unwrap().git_version);

    let mark = t.mark();
    t.hub.delete(&joined).await;
    t.hub.wait(&joined, "to name its Work", |member| says(condition(member, "Deleting"), "early")).await;
    t.settle().await;
    assert_eq!(mark.writes_to("a"), []);
    t.a.patch(&settings, json!({"data": {"a": "2"}})).await;
    t.a.wait(&settings, "to be repaired", |live| live["data"]["a"] == "1").await;

    t.remove_work("early").await;
    assert_eq!(t.a.get(&settings).await, None);
    t.hub.wait_gone(&joined).await;
    eventually("its actors to stop", async || t.cluster_actor("late").await, Value::is_null).await;
}

#[tokio::test]
async fn new_credentials_and_a_new_endpoint_take_over_without_a_write() {
    let t = Fixture::new().await;
    let settings = config_map("settings", json!({"a": "1"}));
    t.deliver("app", &[&settings]).await;
    t.settle().await;

    let (user, relay) = (format!("successor-{}", t.namespace), t.a.cluster.relay().unwrap());
    let mut successor = t.a.cluster.audit().unwrap().for_user(&user);
    let mark = t.mark();
    t.register("a", &t.a.cluster.user(&user, &["system:masters"]).unwrap().via(&relay)).await;
    eventually("the old endpoint to be left", async || t.a.relay.connections(), |open| *open == 0).await;
    t.settle().await;
    mark.assert_no_writes();

    t.a.patch(&settings, json!({"data": {"a": "2"}})).await;
    t.a.wait(&settings, "to be repaired", |live| live["data"]["a"] == "1").await;
    t.settle().await;
    let repairs = successor.read().unwrap().into_iter().filter(|event| event.is_write() && event.name == "settings");
    assert_eq!(repairs.count(), 1);
}

#[tokio::test]
async fn another_cluster_behind_the_secret_gets_no_writes_while_the_id_is_pinned() {
    let t = Fixture::builder().two_members().start().await;
    t.hub.patch(&member_cluster("a"), json!({"spec": {"clusterID": cluster_id(&t.a).await}})).await;
    let settings = config_map("settings", json!({}));
    t.deliver("app", &[&settings]).await;

    let mark = t.mark();
    t.register("a", &t.b().manager_access()).await;
    t.wait_member("a", "ClusterIDMismatch", &cluster_id(t.b()).await).await;
    t.wait_condition("app", "Ready", "Unknown").await;
    t.settle_via(&["b"]).await;
    assert_eq!((mark.writes_to("a"), mark.writes_to("b")), (vec![], vec![]));

    t.hub.patch(&member_cluster("a"), json!({"spec": {"clusterID": null}})).await;
    let moved = t.b().wait_exists(&settings).await;
    t.hub.wait(&work("app"), "to name the new object", |work| entry(work, "settings")["uid"] == uid(&moved)).await;
    t.a.read(&settings).await;
}

#[tokio::test]
async fn a_kubeconfig_with_more_than_inline_credentials_is_refused_unused() {
    const TOKEN: &str = "marker-of-a-token";
    let t = Fixture::new().await;
    let (relay, trace, token_file) = (t.a.cluster.relay().unwrap(), t.file("plugin-ran"), t.file("token"));
    std::fs::write(&token_file, TOKEN).unwrap();
    let good = json!(t.a.manager_access().with_token(TOKEN).via(&relay).kubeconfig());
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [trace]});
    let loopback = format!("http://{}", relay.addr());
    let cases = [
        ("exec", "/users/0/user", json!({"exec": exec}), "--allow-exec-plugins"),
        ("file", "/users/0/user", json!({"tokenFile": token_file}), "`tokenFile`"),
        ("proxy", "/clusters/0/cluster", json!({"proxy-url": loopback}), "--allow-proxy"),
        ("insecure", "/clusters/0/cluster", json!({"insecure-skip-tls-verify": true}), "--allow-insecure-tls"),
        ("plain", "/clusters/0/cluster", json!({"server": loopback}), "https://"),
        ("garbled", "", json!(TOKEN), "not a kubeconfig"),
    ];
    let join = async |name: &str| {
        t.hub.create(&merged(member_cluster(name), json!({"spec": {"secretRef": {"name": name}}}))).await;
    };
    for (name, pointer, patch, advice) in cases {
        let mut kubeconfig = good.clone();
        let part = kubeconfig.pointer_mut(pointer).unwrap();
        *part = merged(part.take(), patch);
        t.hub.create(&secret(name, json!({"kubeconfig": kubeconfig.to_string()}))).await;
        join(name).await;
        let refused = t.wait_member(name, "BadCredentials", advice).await;
        assert!(!refused.to_string().contains(TOKEN), "{refused}");
    }
    assert!(!trace.exists() && relay.connections() == 0 && !t.manager.log().contains(TOKEN));

    join("cluster-api").await;
    t.wait_member("cluster-api", "BadCredentials", "no Secret named cluster-api").await;
    t.hub.create(&secret("cluster-api", json!({"value": t.a.manager_access().yaml().unwrap()}))).await;
    t.wait_member("cluster-api", "Connected", "").await;
}

#[tokio::test]
async fn a_member_that_hangs_from_the_start_holds_up_no_other() {
    let t = Fixture::builder().two_members().manager_stopped().flags(&["--actors-endpoint"]).start().await;
    let backlog = || (0..20).map(|n| format!("backlog-{n}"));
    for name in backlog() {
        t.create_work(&name, json!({"manifests": [config_map(&name, json!({}))]})).await;
    }
    t.a.relay.hold();
    t.start_manager().await;

    // More members than the manager has threads, so that one shares the thread of `a`.
    for name in (0..=t.manager.threads()).map(|n| format!("neighbour-{n}")) {
        t.register(&name, &t.b().manager_access()).await;
        t.create_work(&name, json!({"cluster": name, "manifests": [config_map(&name, json!({}))]})).await;
        t.wait_condition(&name, "Applied", "True").await;
    }
    assert_eq!(t.cluster_actor("a").await["works"].as_array().unwrap().len(), backlog().count());
    assert_eq!(t.a.list("v1", "ConfigMap").await.len(), 0);

    t.a.relay.restore();
    for name in backlog() {
        t.wait_condition(&name, "Applied", "True").await;
    }
}

#[tokio::test]
async fn members_and_kinds_that_come_and_go_leave_nothing_behind() {
    let t = Fixture::builder().flags(&["--actors-endpoint"]).start().await;
    t.deliver("resident", &[&config_map("resident", json!({}))]).await;
    let visit = async || {
        t.register("visitor", &t.a.manager_access()).await;
        t.create_work("guest", json!({"cluster": "visitor", "manifests": [config_map("guest", json!({}))]})).await;
        t.deliver("kind", &[&secret("only-one", json!({}))]).await;
        t.wait_condition("guest", "Applied", "True").await;
        tokio::join!(t.remove_work("guest"), t.remove_work("kind"));
        t.hub.delete(&member_cluster("visitor")).await;
        t.hub.wait_gone(&member_cluster("visitor")).await;
    };
    let only_the_resident = async || {
        let count = |list: &Value| list.as_array().map_or(0, Vec::len);
        let census = async || {
            let (actors, a) = (t.manager.actors().await, t.cluster_actor("a").await);
            let (watches, connections) = (t.a.open_watches().len(), t.a.relay.connections());
            [count(&actors["members"]), count(&a["works"]), count(&a["informers"]), watches, connections]
        };
        eventually("one member, Work, informer, watch and connection", census, |census| *census == [1; 5]).await;
    };
    only_the_resident().await;
    let (descriptors, threads) = (t.manager.descriptors(), t.manager.threads());
    for _ in 0..8 {
        visit().await;
    }
    only_the_resident().await;
    let usage = async || (t.manager.descriptors(), t.manager.threads());
    eventually("descriptors and threads to be returned", usage, |now| now.0 <= descriptors && now.1 <= threads).await;
    assert_eq!(t.manager.actors().await["restarts"], 0);
}
