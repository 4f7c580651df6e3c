//! Which callers may read which objects.

use fleetcast_actors::sandbox::Access;
use serde_json::{Value, json};

use super::caller::{Caller, send};
use super::{Search, origins, text};
use crate::harness::{Site, deployment, merged, pod, rbac, reference, retry, role_binding};

const READ: [&str; 3] = ["get", "list", "watch"];

/// Gives the group `name` one rule in the site's namespace.
async fn allow(hub: &Site, name: &str, rule: Value) {
    let rule = merged(json!({"apiGroups": ["search.fleetcast.io"], "resources": ["pods"], "verbs": READ}), rule);
    let role = hub.create(&merged(rbac("Role", name), json!({"rules": [rule]}))).await;
    hub.create(&role_binding("RoleBinding", name, &role, json!({"kind": "Group", "name": name}))).await;
}

impl Search {
    async fn with_a_pod() -> Self {
        let t = Self::one_member().await;
        t.a.create(&pod("web")).await;
        t.serve(&[t.here("v1", "Pod")]).await;
        t
    }

    async fn in_group(&self, group: &str) -> Caller {
        self.caller(&self.hub.cluster.user("someone", &[group]).unwrap(), &[]).await
    }

    /// The token of a ServiceAccount that may search Pods.
    async fn reader_token(&self) -> Access {
        self.hub.create(&reference("v1", "ServiceAccount", "reader")).await;
        allow(&self.hub, &format!("system:serviceaccounts:{}", self.namespace), json!({})).await;
        self.hub.cluster.service_account(&self.namespace, "reader").await.unwrap()
    }

    async fn assert_gets_nothing(&self, caller: &Caller, code: u16) {
        let pods = self.path("pods");
        let paths = [&pods, &format!("{pods}/web"), &format!("{pods}?watch=true"), &format!("/clusters/a{pods}")];
        for path in paths.into_iter().map(String::as_str).chain(["/api/v1/pods", "/clusters/none/api/v1/pods"]) {
            let reply = caller.get(path).await;
            assert_eq!((reply.code, text(&reply.body["kind"]), &*reply.warnings), (code, "Status", ""), "{path}");
        }
    }
}

#[tokio::test]
async fn callers_that_the_hub_does_not_know_get_nothing() {
    let t = Search::with_a_pod().await;
    let nobody = t.admin().await.with(|config| config.auth_info = Default::default());
    let bad_token = t.caller(&t.hub.cluster.admin().with_token("not-a-token"), &[]).await;
    let members_admin = t.caller(&t.a.cluster.admin(), &[]).await;
    for caller in [&nobody, &bad_token, &members_admin] {
        t.assert_gets_nothing(caller, 401).await;
        assert_eq!(caller.get("/api").await.code, 401);
    }
    assert!(!t.manager.log().contains("not-a-token"));
}

#[tokio::test]
async fn a_right_holds_only_for_its_verb_resource_member_namespace_and_hub_namespace() {
    let t = Search::one_member().await;
    let other = t.beside("other").await;
    other.create(&pod("theirs")).await;
    t.a.create(&pod("web")).await;
    t.a.create(&deployment("web", 1)).await;
    let theirs = merged(t.here("v1", "Pod"), json!({"namespace": other.namespace}));
    t.serve(&[t.here("v1", "Pod"), theirs, t.here("apps/v1", "Deployment")]).await;
    let other_hub = Site::open(t.hub.cluster.clone(), &other.namespace).await;
    allow(&other_hub, "tenant", json!({})).await;
    allow(&t.hub, "hub-pods", json!({"apiGroups": [""]})).await;
    allow(&t.hub, "limited", json!({"resourceNames": [other.namespace]})).await;
    allow(&t.hub, "lister", json!({"resources": ["deployments.apps"], "verbs": ["list"]})).await;

    let lister = t.in_group("lister").await;
    lister.wait_list("/apis/apps/v1/deployments", &["a/web"]).await;
    assert_eq!(lister.get("/apis/apps/v1/deployments?watch=true").await.code, 403);
    assert_eq!(lister.get(&format!("/apis/apps/v1/namespaces/{}/deployments/web", t.namespace)).await.code, 403);

    let limited = t.in_group("limited").await;
    assert_eq!(limited.kubectl(&format!("get pods -n {}", other.namespace)).await.columns(&[0, 1])[1..], ["theirs a"]);
    assert!(limited.kubectl("get pods -A").await.err.contains("with no resourceNames"));
    // A continue token from a wider list gives no access beyond the caller's own path.
    let first_page = t.admin().await.get("/api/v1/pods?limit=1").await.body;
    let resumed =
        format!("/api/v1/namespaces/{}/pods?continue={}", other.namespace, text(&first_page["metadata"]["continue"]));
    assert_eq!(origins(&limited.get(&resumed).await.body), ["a/theirs"]);

    let tenant = t.in_group("tenant").await;
    for caller in [&t.in_group("no-rights").await, &t.in_group("hub-pods").await, &lister, &limited, &tenant] {
        t.assert_gets_nothing(caller, 403).await;
    }
    let own_fleet = tenant.config.cluster_url.to_string().replace(&t.namespace, &other.namespace).parse().unwrap();
    assert_eq!(tenant.with(|config| config.cluster_url = own_fleet).get("/api/v1/pods").await.code, 404);
    let as_another = http::Request::get("/api/v1/pods").header("Impersonate-User", "someone");
    assert_eq!(send(&t.admin().await.client, as_another).await.code, 400);
}

#[tokio::test]
async fn a_watch_ends_when_its_right_or_its_token_is_gone() {
    let t = Search::with_a_pod().await;
    allow(&t.hub, "readers", json!({})).await;
    let callers = [t.in_group("readers").await, t.caller(&t.reader_token().await, &[]).await];
    let mut watches = Vec::new();
    for caller in &callers {
        caller.wait_list("/api/v1/pods", &["a/web"]).await;
        assert_eq!(caller.kubectl("get pods").await.columns(&[0, 1])[1..], ["web a"]);
        watches.push(caller.watch_from_now("/api/v1/pods").await);
    }
    t.hub.delete(&rbac("RoleBinding", "readers")).await;
    t.hub.delete(&reference("v1", "ServiceAccount", "reader")).await;
    for (watch, expected) in watches.iter_mut().zip(["ERROR 403", "ERROR 401"]) {
        assert_eq!(watch.take(1).await, [expected]);
        assert_eq!(watch.event().await, None);
    }
}

#[tokio::test]
async fn nothing_is_served_while_the_hub_cannot_be_asked() {
    let t = Search::with_a_pod().await;
    let me = t.admin().await;
    let mut watch = me.watch_from_now("/api/v1/pods").await;
    t.hub.relay.cut();
    assert_eq!(watch.take(1).await, ["ERROR 503"]);
    t.assert_gets_nothing(&me, 503).await;
    t.hub.relay.restore();
    me.wait_list("/api/v1/pods", &["a/web"]).await;
}

#[tokio::test]
async fn a_manager_with_only_namespaced_rights_says_what_search_lacks() {
    let t = Search::with_a_pod().await;
    let token = t.reader_token().await;
    t.manager.kill();
    let binding = t.hub.read(&rbac("ClusterRoleBinding", &t.hub.user)).await;
    let namespaced = json!({"roleRef": binding["roleRef"], "subjects": binding["subjects"]});
    t.hub.create(&merged(rbac("RoleBinding", "manager"), namespaced)).await;
    t.hub.delete(&binding).await;
    t.start_manager().await;

    t.manager.wait_logged("system:auth-delegator").await;
    for (caller, advice) in [
        (t.caller(&token, &[]).await, "system:auth-delegator"),
        (t.admin().await, "extension-apiserver-authentication-reader"),
    ] {
        assert!(text(&caller.wait_code("/api/v1/pods", 503).await.body["message"]).contains(advice));
    }
}

#[tokio::test]
async fn a_renewed_serving_certificate_is_used_without_a_restart() {
    let t = Search::with_a_pod().await;
    t.renew_certificate();
    let me = t.admin().await;
    retry("the new certificate", async || me.client.apiserver_version().await.map_err(|error| error.to_string())).await;
}

#[tokio::test]
async fn only_a_caller_with_some_right_sees_which_kinds_are_registered() {
    let t = Search::one_member().await;
    let empty = t.beside("empty").await;
    t.a.create(&pod("web")).await;
    let in_empty = merged(t.here("apps/v1", "Deployment"), json!({"namespace": empty.namespace}));
    t.serve(&[json!({"apiVersion": "v1", "kind": "Pod"}), in_empty]).await;
    let other_hub = Site::open(t.hub.cluster.clone(), &empty.namespace).await;
    allow(&other_hub, "tenant", json!({"resources": ["*"]})).await;
    allow(&t.hub, "unregistered", json!({"resources": ["services"]})).await;
    let sufficient = [
        ("watcher", json!({"resources": ["deployments.apps"], "verbs": ["watch"]})),
        ("with-objects", json!({"resourceNames": [t.namespace]})),
        ("named", json!({"resources": ["deployments.apps"], "resourceNames": [empty.namespace]})),
        ("explicit", json!({"resources": ["discovery"], "verbs": ["get"]})),
    ];
    for (group, rule) in sufficient {
        allow(&t.hub, group, rule).await;
        t.in_group(group).await.wait_code("/apis/apps/v1", 200).await;
    }

    for group in ["no-rights", "tenant", "unregistered"] {
        let caller = t.in_group(group).await;
        for path in ["/api", "/api/v1", "/apis", "/apis/apps", "/apis/apps/v1", "/apis/batch/v1", "/clusters/a/apis"] {
            let reply = caller.get(path).await;
            assert_eq!((reply.code, text(&reply.body["kind"])), (403, "Status"), "{group} at {path}");
        }
        let printed = caller.kubectl("api-resources").await;
        assert!(printed.err.contains("cannot see which kinds") && !printed.out.contains("pods"), "{printed:?}");
    }
}
