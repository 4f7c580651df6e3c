//! The kubectl commands that people use with search.

use serde_json::{Value, json};

use super::caller::send;
use super::{Search, origin, origins, text};
use crate::harness::{deployment, merged, pod, widget, widget_crd};

#[tokio::test]
async fn kubectl_lists_selects_and_pages_the_registered_pods_of_every_member() {
    let t = Search::two_members().await;
    let other = t.beside("other").await;
    other.create(&pod("hidden")).await;
    t.a.create(&merged(pod("db"), json!({"spec": {"nodeName": "node-1"}}))).await;
    t.a.create(&pod("web")).await;
    t.b().create(&pod("web")).await;
    t.b().create(&deployment("web", 2)).await;
    t.serve(&[t.here("v1", "Pod"), t.here("apps/v1", "Deployment")]).await;
    let me = t.admin().await;

    let all = ["NAME CLUSTER", "db a", "web a", "web b"];
    let plain = me.kubectl("get pods").await;
    assert_eq!((plain.columns(&[0, 1]), plain.err.as_str()), (all.map(String::from).to_vec(), ""));
    assert_eq!(plain.columns(&[2, 3, 4])[..2], ["READY STATUS RESTARTS", "0/1 Pending 0"]);
    assert_eq!(me.kubectl("get po -A").await.columns(&[1, 2]), all);
    assert_eq!(me.kubectl("get pods --chunk-size=1").await.columns(&[0, 1]), all);
    assert_eq!(me.kubectl("get pods -l app=web --chunk-size=1").await.columns(&[0, 1])[1..], all[2..]);
    assert_eq!(
        me.kubectl("get pods --field-selector spec.nodeName=node-1 -o wide").await.columns(&[0, 7]),
        ["NAME NODE", "db node-1"]
    );
    assert_eq!(me.kubectl("get pods --sort-by=.spec.nodeName --show-labels").await.columns(&[0, 6])[3], "db app=db");
    assert!(me.kubectl("get all").await.out.contains("deployment.apps/web"));
    assert_eq!(me.kubectl("api-resources --no-headers").await.columns(&[0, 1]), ["pods po", "deployments deploy"]);
    assert!(me.kubectl("version").await.out.contains("Server Version"));

    let yaml: Value = serde_saphyr::from_str(&me.kubectl("get pods -o yaml").await.out).unwrap();
    assert_eq!(origins(&yaml), ["a/db", "a/web", "b/web"]);
    assert_eq!(yaml["items"][0]["spec"], t.a.read(&pod("db")).await["spec"]);

    let everywhere = me.kubectl("get pods -A").await;
    assert_eq!(everywhere.err, "Warning: only some namespaces are searched for Pod on a, b\n");
    me.kubectl(&format!("get pod hidden -n {}", other.namespace)).await.fails_with("cannot tell whether");
    let unregistered = me.kubectl(&format!("get pods -n {}", other.namespace)).await;
    assert_eq!((unregistered.success, unregistered.out.as_str()), (true, ""));
    assert!(unregistered.err.contains(&format!("Warning: namespace '{}' is not registered for Pod", other.namespace)));
}

#[tokio::test]
async fn a_name_that_several_members_hold_is_a_conflict_until_one_member_is_chosen() {
    let t = Search::two_members().await;
    t.a.create(&pod("db")).await;
    t.a.create(&pod("web")).await;
    t.b().create(&pod("web")).await;
    t.serve(&[t.here("v1", "Pod")]).await;
    let me = t.admin().await;

    assert_eq!(me.kubectl("get pod db").await.columns(&[0, 1])[1..], ["db a"]);
    let conflict = me.kubectl("get pod web").await;
    assert!(conflict.err.contains("(Conflict)") && conflict.err.contains("several members (a, b)"), "{conflict:?}");
    let missing = me.kubectl("get pod nothing").await;
    assert!(missing.err.contains(r#"(NotFound): pods "nothing" not found"#), "{missing:?}");

    let only_b = t.caller(&t.hub.cluster.admin(), &["--cluster", "b"]).await;
    assert_eq!(origin(&serde_json::from_str(&only_b.kubectl("get pod web -o json").await.out).unwrap()), "b/web");
    assert_eq!(only_b.kubectl("get pods -A").await.columns(&[1, 2])[1..], ["web b"]);
    let unknown = me.get(&format!("/clusters/c{}", t.path("pods"))).await;
    assert!(unknown.code == 404 && text(&unknown.body["message"]).contains("no member \"c\""), "{unknown:?}");
}

#[tokio::test]
async fn writes_and_malformed_requests_get_a_status_that_says_why() {
    let t = Search::one_member().await;
    t.a.create(&pod("web")).await;
    t.serve(&[t.here("v1", "Pod")]).await;
    let (me, pods) = (t.admin().await, t.path("pods"));

    for command in ["delete pod web", "label pod web a=b"] {
        let refused = me.kubectl(command).await;
        assert!(!refused.success && refused.err.contains("search is read-only"), "{refused:?}");
    }
    for method in ["POST", "PUT", "PATCH", "DELETE"] {
        assert_eq!(send(&me.client, http::Request::builder().method(method).uri(&pods)).await.code, 405);
    }
    for (suffix, code, hint) in [
        ("?labelSelector=a+in+(b", 400, "label selector"),
        ("?fieldSelector=status.phase", 400, "field selector"),
        ("?fieldSelector=spec.color%3Dred", 400, "spec.nodeName"),
        ("?continue=nonsense", 400, "continue token"),
        ("?resourceVersion=nonsense&watch=true", 400, "resourceVersion"),
        ("?resourceVersion=12345", 410, "list again"),
        ("?limit=-1", 400, "limit"),
        ("/web/exec", 404, "subresources"),
    ] {
        let reply = me.get(&format!("{pods}{suffix}")).await;
        assert_eq!((reply.code, text(&reply.body["kind"])), (code, "Status"), "{suffix}");
        assert!(text(&reply.body["message"]).contains(hint), "{reply:?}");
    }
    assert_eq!(me.get(&t.path("services")).await.code, 404);
    assert_eq!(t.a.read(&pod("web")).await["metadata"]["labels"], json!({"app": "web"}));
}

#[tokio::test]
async fn a_member_that_hangs_or_lacks_the_kind_is_named_and_holds_nothing_up() {
    let t = Search::two_members().await;
    t.b().install(&widget_crd(&t.group())).await;
    crate::harness::retry("a widget", async || {
        t.b().try_create(&widget(&t.group(), "gear", json!({}))).await.map_err(|error| error.to_string())
    })
    .await;
    t.a.create(&pod("old")).await;
    t.serve(&[t.here("v1", "Pod")]).await;
    t.declare("widgets", &[t.here(&format!("{}/v1", t.group()), "Widget")]).await;
    let me = t.admin().await;

    let states = |live: &Value| {
        live["status"]["clusters"][1]["state"] == "Synced" && live["status"]["clusters"][0]["state"] == "NotServed"
    };
    t.hub.wait(&super::registry("widgets"), "to be served by b alone", states).await;
    let widgets = me.kubectl("get widgets").await;
    assert_eq!(widgets.columns(&[0, 1])[1..], ["gear b"]);
    assert!(widgets.err.contains("Warning: member a: this kind is not served there"), "{widgets:?}");

    t.a.relay.hold();
    assert_eq!(me.kubectl("get pods").await.columns(&[0, 1])[1..], ["old a"]);
    let stale = t.wait_reason("main", "Stale").await;
    assert_eq!(stale["status"]["summary"], json!({"clusters": 2, "synced": 1}));
    assert!(text(&stale["status"]["clusters"][0]["message"]).starts_with("v1 Pod: "));
    assert_eq!(
        me.get(&t.path("pods")).await.warnings,
        r#"299 - "member a: stale, so objects may be out of date or missing; the registry's status says why""#
    );

    let watching = me.spawn_kubectl("get pods -w --output-watch-events").await;
    watching.wait_line(&["Warning", "member", "a", "stale"]).await;
    watching.wait_line(&["ADDED", "old", "a"]).await;
    t.b().create(&pod("new")).await;
    watching.wait_line(&["ADDED", "new", "b", "Pending"]).await;
    t.b().patch_status(&pod("new"), json!({"phase": "Running"})).await;
    watching.wait_line(&["MODIFIED", "new", "b", "Running"]).await;

    t.a.relay.restore();
    t.wait_reason("main", "Synced").await;
    assert_eq!(me.kubectl("get pods").await.err, "");
}
