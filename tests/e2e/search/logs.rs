//! `kubectl logs`, against a stand-in kubelet.

use std::sync::atomic::Ordering;

use serde_json::{Value, json};

use super::{Search, text};
use crate::harness::kubelet::Kubelet;
use crate::harness::{config_map, deployment, eventually, merged, pod};

fn running(t: &Search, name: &str) -> Value {
    let containers = Value::from_iter(["app", "proxy", "flood"].map(|name| json!({"name": name, "image": "app:1"})));
    merged(pod(name), json!({"spec": {"nodeName": t.namespace, "containers": containers}}))
}

#[tokio::test]
async fn a_log_streams_from_the_member_that_has_the_pod() {
    let t = Search::two_members().await;
    let (_, on_b) = (Kubelet::start(&t.a, "a").await, Kubelet::start(t.b(), "b").await);
    t.a.create(&running(&t, "web")).await;
    t.b().create(&running(&t, "web")).await;
    t.b().create(&running(&t, "db")).await;
    let other = t.beside("other").await;
    other.create(&running(&t, "hidden")).await;
    for site in [&t.a, t.b()] {
        site.create(&deployment("web", 1)).await;
    }
    t.serve(&[t.here("v1", "Pod"), t.here("apps/v1", "Deployment")]).await;
    let (me, [context_a, _, unique]) = (t.admin_of_members().await, t.contexts());

    for (arguments, line) in [
        ("db", "b db/app \n"),
        ("db -c proxy --previous --tail=3", "b db/proxy previous=true&tailLines=3\n"),
        (&format!("web {context_a}"), "a web/app \n"),
        (&format!("-l app=web --tail=-1 {unique}"), "a web/app \nb web/app \n"),
        (&format!("deployment/web@a {unique}"), "a web/app \n"),
        (&format!("deployment/web@b {unique}"), "b web/app \n"),
    ] {
        let printed = me.kubectl(&format!("logs {arguments}")).await;
        let mut lines = Vec::from_iter(printed.stdout().split_inclusive('\n'));
        lines.sort_unstable();
        assert_eq!(lines.concat(), line);
    }
    me.kubectl("logs web").await.fails_with(&context_a);
    let pods = t.path("pods");
    for (path, code, words) in [
        (format!("{pods}/db/log?container=absent"), 400, "member b: container absent is not valid"),
        (format!("{pods}/web/log"), 409, "several members"),
        (format!("{pods}/..%2F..%2Fsecrets/log"), 404, "not found"),
        (format!("/api/v1/namespaces/{}/pods/hidden/log", other.namespace), 403, "not registered"),
    ] {
        let reply = me.get(&path).await;
        assert!(reply.code == code && text(&reply.body["message"]).contains(words), "{reply:?}");
    }

    let user = format!("{}-developer", t.namespace);
    let rule = |resources: Value| json!([{"resources": resources, "resourceNames": [t.namespace], "verbs": ["get"]}]);
    let developer = t.allow(&user, rule(json!(["pods", "pods/log"]))).await;
    eventually("the right", async || developer.kubectl("logs db").await, |printed| printed.success).await;
    let mut following = developer.spawn_kubectl("logs db -f").await;
    following.wait_line(&["follow=true"]).await;
    on_b.next_line.send_replace("later".to_owned());
    following.wait_line(&["later"]).await;
    t.allow(&user, rule(json!(["pods"]))).await;
    assert!(!following.succeeds().await);
    developer.kubectl("logs db").await.fails_with(r#"cannot get "pods/log""#);

    let mut following = me.spawn_kubectl("logs db -f").await;
    following.wait_line(&["follow=true"]).await;
    t.serve(&[json!({"apiVersion": "v1", "kind": "Pod", "namespace": other.namespace})]).await;
    assert!(!following.succeeds().await);
}

#[tokio::test]
async fn logs_that_nobody_reads_stop_their_kubelet_and_nothing_else() {
    const READERS: usize = 8;
    let t = Search::one_member().await;
    let kubelet = Kubelet::start(&t.a, "a").await;
    t.a.create(&running(&t, "web")).await;
    t.serve(&[t.here("v1", "Pod")]).await;
    let (me, mut unread) = (t.admin().await, Vec::new());
    for _ in 0..READERS {
        let request = http::Request::get(format!("{}/web/log?container=flood", t.path("pods")));
        unread.push(me.client.request_stream(request.body(Vec::new()).unwrap()).await.map(Box::pin).unwrap());
    }
    let mut round = 0;
    let sent_during_a_delivery = async || {
        round += 1;
        let before = kubelet.flooded_bytes.load(Ordering::Relaxed);
        t.deliver(&format!("app-{round}"), &[&config_map(&format!("settings-{round}"), json!({}))]).await;
        kubelet.flooded_bytes.load(Ordering::Relaxed) - before
    };
    eventually("the kubelet to be held back", sent_during_a_delivery, |bytes| *bytes == 0).await;
    t.a.create(&pod("new")).await;
    me.wait_list(&t.path("pods"), &["a/new", "a/web"]).await;
    assert_eq!(me.kubectl("logs web").await.stdout(), "a web/app \n");
}
