//! `kubectl describe` and `kubectl auth`.

use serde_json::json;

use super::Search;
use crate::harness::{eventually, merged, pod, reference, service};

#[tokio::test]
async fn describe_shows_one_members_events_whether_or_not_they_are_registered() {
    let t = Search::two_members().await;
    for (member, site) in t.members() {
        let web = site.create(&pod("web")).await;
        let about = json!({"kind": "Pod", "name": "web", "namespace": t.namespace, "uid": web["metadata"]["uid"]});
        let event = json!({"involvedObject": about, "type": "Warning", "reason": "BackOff", "message": format!("fails on {member}")});
        site.create(&merged(reference("v1", "Event", "web.1"), event)).await;
    }
    for kinds in [&["Pod"][..], &["Pod", "Event"]] {
        t.serve(&Vec::from_iter(kinds.iter().map(|kind| t.here("v1", kind)))).await;
        let (me, [on_a, on_b, unique]) = (t.admin_of_members().await, t.contexts());
        for command in ["describe pod web", "describe pod -l app=web"] {
            me.kubectl(command).await.fails_with(&on_a);
        }
        for (command, expected) in [
            (format!("web {on_b}"), [false, true]),
            (format!("web@a {unique}"), [true, false]),
            (format!("-l app=web {unique}"), [true, true]),
        ] {
            let described = me.kubectl(&format!("describe pod {command}")).await;
            assert_eq!(
                ["fails on a", "fails on b"].map(|message| described.stdout().contains(message)),
                expected,
                "{described:?}"
            );
            assert!(described.err.is_empty() || command.starts_with("-l"), "{described:?}");
        }
    }

    t.b().delete(&pod("web")).await;
    let reader =
        t.allow(&format!("{}-reader", t.namespace), json!([{"resources": ["pods"], "verbs": ["get", "list"]}])).await;
    let described =
        eventually("a description", async || reader.kubectl("describe pod web").await, |printed| printed.success).await;
    assert!(
        described.err.contains("Warning: events are not shown: user") && !described.out.contains("fails on"),
        "{described:?}"
    );
}

#[tokio::test]
async fn a_node_and_a_claim_are_described_under_unique_names_and_events_show_no_more_than_their_object() {
    let t = Search::one_member().await;
    let storage = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    t.a.create(&merged(reference("v1", "PersistentVolumeClaim", "data"), json!({"spec": storage}))).await;
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    t.a.create(&merged(pod("db"), json!({"spec": {"volumes": volumes}}))).await;
    let node = &t.namespace;
    t.a.create(&reference("v1", "Node", node)).await;
    for (name, namespace, of_object) in [("kubelet", "default", ""), ("other-kind", node, node)] {
        let about = json!({"kind": "Node", "name": node, "uid": node, "namespace": of_object});
        let event =
            json!({"metadata": {"namespace": namespace}, "involvedObject": about, "message": format!("from {name}")});
        t.a.create(&merged(reference("v1", "Event", &format!("{node}.{name}")), event)).await;
    }
    t.serve(&["Pod", "PersistentVolumeClaim", "Node"].map(|kind| t.here("v1", kind))).await;
    let (me, [.., unique]) = (t.admin().await, t.contexts());
    let claim = me.kubectl(&format!("describe pvc data@a {unique}")).await;
    assert!(claim.stdout().lines().any(|line| line.starts_with("Used By:") && line.ends_with("db@a")), "{claim:?}");
    assert!(me.kubectl(&format!("describe node {node}@a {unique}")).await.stdout().contains("from kubelet"));
    let of_node = me.get(&format!("/api/v1/events?fieldSelector=involvedObject.name%3D{node}")).await;
    assert_eq!(super::origins(&of_node.body), [format!("a/{node}.kubelet")]);

    let curious = t.allow(&format!("{node}-curious"), json!([{"resources": ["events"], "verbs": ["list"]}])).await;
    for name in ["absent", "db"] {
        curious.wait_code(&format!("{}?fieldSelector=involvedObject.name%3D{name}", t.path("events")), 404).await;
    }
}

#[tokio::test]
async fn a_service_is_described_with_its_own_members_endpoints() {
    let t = Search::two_members().await;
    for (site, address) in [(&t.a, "192.0.2.1"), (t.b(), "192.0.2.2")] {
        site.create(&service("web")).await;
        let slice = json!({
            "metadata": {"labels": {"kubernetes.io/service-name": "web"}},
            "addressType": "IPv4", "endpoints": [{"addresses": [address]}], "ports": [{"name": "http", "port": 80}],
        });
        site.create(&merged(reference("discovery.k8s.io/v1", "EndpointSlice", "web-1"), slice)).await;
    }
    t.serve(&[t.here("v1", "Service"), t.here("discovery.k8s.io/v1", "EndpointSlice")]).await;
    let (me, [.., unique]) = (t.admin().await, t.contexts());
    let described = me.kubectl(&format!("describe service web@b {unique}")).await;
    let has = |address| described.stdout().contains(address);
    assert!(has("192.0.2.2") && !has("192.0.2.1"), "{described:?}");
    let others = me.kubectl(&format!("get service -l fleetcast.io/cluster!=b {unique}")).await;
    assert_eq!(others.columns(&[0])[1..], ["web@a"]);
}

#[tokio::test]
async fn can_i_answers_with_the_callers_rights_in_search() {
    let t = Search::one_member().await;
    t.serve(&[t.here("v1", "Pod"), t.here("apps/v1", "Deployment"), t.here("v1", "Node")]).await;
    let user = format!("{}-developer", t.namespace);
    let rules = json!([
        {"resources": ["pods", "pods/log", "secrets", "nodes"], "resourceNames": [t.namespace], "verbs": ["*"]},
        {"resources": ["deployments.apps"], "verbs": ["list"]},
    ]);
    let me = t.allow(&user, rules).await;
    eventually(
        "the rights",
        async || me.kubectl("auth can-i list pods").await,
        |printed| printed.success && printed.err.is_empty(),
    )
    .await;
    for (question, answer) in [
        ("get pods/web", "yes"),
        ("get pods --subresource=log", "yes"),
        ("list deploy -A", "yes"),
        ("get pods --subresource=exec", "no"),
        ("delete pods", "no"),
        ("list pods -A", "no"),
        ("watch deploy", "no"),
        ("list secrets", "no"),
        ("list nodes", "no"),
        ("* *", "no"),
    ] {
        let printed = me.kubectl(&format!("auth can-i {question}")).await;
        assert!(printed.out.starts_with(answer) && printed.success == (answer == "yes"), "{question}: {printed:?}");
    }
    assert_eq!(
        me.kubectl("auth can-i --list --no-headers").await.columns(&[0]),
        ["pods", "pods/log", "deployments.apps"]
    );
    assert!(me.kubectl("auth whoami").await.stdout().contains(&user));

    let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
    let ask = async |body: Vec<u8>| {
        me.client.request::<serde_json::Value>(http::Request::post(path).body(body).unwrap()).await
    };
    let as_json = json!({"spec": {"resourceAttributes": {"verb": "list", "group": "apps", "resource": "deployments"}}});
    assert_eq!(ask(as_json.to_string().into()).await.unwrap()["status"]["allowed"], true);
    for body in [b"k8s\0\xff".to_vec(), vec![b' '; 17 << 10]] {
        assert!(matches!(ask(body).await, Err(kube::Error::Api(status)) if status.code == 400));
    }
}
