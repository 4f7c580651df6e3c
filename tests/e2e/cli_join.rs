//! `join` and `unjoin`.

mod namespaces;
mod other_hubs;
mod unjoin;

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use fleetcast_actors::sandbox::Access;
use serde_json::{Value, json};

use crate::harness::{Fixture, Site, config_map, eventually, member_cluster, reference};

/// The flag that reaches a member as its administrator.
pub fn as_admin(member: &Site) -> String {
    format!("--member-kubeconfig={}", member.cluster.kubeconfig_path().display())
}

/// The account of a joined member, with the token that the hub holds.
pub struct Account {
    pub name: String,
    access: Access,
    /// The part of the token that is signed.
    claims: String,
    member: Site,
}

impl Account {
    pub async fn of(hub: &Site, name: &str, member: &Site) -> Self {
        let stored = hub.read(&member_cluster(name)).await["spec"]["secretRef"].take();
        let name = stored["name"].as_str().expect("a name").to_owned();
        let data = hub.read(&reference("v1", "Secret", &name)).await["data"].take();
        let encoded = data[stored["key"].as_str().unwrap_or("kubeconfig")].as_str().expect("a kubeconfig");
        let kubeconfig: Value =
            serde_json::from_slice(&BASE64_STANDARD.decode(encoded).expect("base64")).expect("JSON");
        let token = kubeconfig["users"][0]["user"]["token"].as_str().expect("a token");
        let access = member.cluster.admin().with_token(token);
        let claims = token.split('.').nth(1).expect("a JWT").to_owned();
        Self { name, access, claims, member: Site::open(member.cluster.clone(), "kube-system").await }
    }

    /// The status with which the member answers the token. A write is a dry run.
    pub async fn status(&self, method: &str, path: &str) -> u16 {
        let (uri, body) = if method == "GET" { (path.to_owned(), "") } else { (format!("{path}?dryRun=All"), "{}") };
        let media = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(uri).header("content-type", media);
        let request = request.body(body.as_bytes().to_vec().into()).expect("a well-formed request");
        self.access.client().expect("a client").send(request).await.expect("an answer").status().as_u16()
    }

    pub async fn wait_status(&self, method: &str, path: &str, status: u16) {
        let what = format!("{method} {path} to answer {status}");
        eventually(&what, async || self.status(method, path).await, |found| *found == status).await;
    }

    pub async fn assert_valid(&self) {
        assert_eq!(self.status("GET", "/api/v1/namespaces/kube-system").await, 200);
    }

    /// Asserts that the account is gone from the member, and that its token gets a 401. A server caches a token for 10
    /// seconds.
    pub async fn assert_revoked(&self) {
        assert_eq!(self.bindings().await, [""; 0]);
        let token = reference("v1", "Secret", &format!("{}-token", self.name));
        let role = reference("rbac.authorization.k8s.io/v1", "Role", &format!("{}-cluster-id", self.name));
        for object in [self.reference(), token, role] {
            assert_eq!(self.member.get(&object).await, None);
        }
        self.wait_status("GET", "/api/v1/namespaces/kube-system", 401).await;
    }

    /// Each binding of the account, as `namespace:role`, sorted. The namespace `*` is the whole cluster. The role `ID`
    /// is the role that reads the cluster's ID.
    pub async fn bindings(&self) -> Vec<String> {
        let mut found = Vec::new();
        for resource in ["clusterrolebindings", "rolebindings"] {
            let request = http::Request::get(format!("/apis/rbac.authorization.k8s.io/v1/{resource}")).body(Vec::new());
            let list: Value = self.member.client().request(request.expect("a request")).await.expect("list bindings");
            for binding in list["items"].as_array().expect("items") {
                if binding["subjects"][0]["name"] == self.name {
                    let namespace = binding["metadata"]["namespace"].as_str().unwrap_or("*");
                    let role = binding["roleRef"]["name"].as_str().expect("a role");
                    found.push(format!("{namespace}:{}", role.replace(&format!("{}-cluster-id", self.name), "ID")));
                }
            }
        }
        found.sort();
        found
    }

    async fn annotations(&self) -> Value {
        self.member.read(&self.reference()).await["metadata"]["annotations"].take()
    }

    /// Makes the account look as release 0.1.0 created it, which is without annotations.
    async fn remove_annotations(&self) {
        self.member.patch(&self.reference(), json!({"metadata": {"annotations": null}})).await;
    }

    fn reference(&self) -> Value {
        reference("v1", "ServiceAccount", &self.name)
    }
}

/// The command between backticks, in the line of `text` that contains `words`.
#[track_caller]
pub fn advised_command<'a>(text: &'a str, words: &str) -> &'a str {
    let line = text.lines().find(|line| line.contains(words));
    line.and_then(|line| line.split('`').nth(1)).unwrap_or_else(|| panic!("no command for {words:?} in {text}"))
}

/// A kubeconfig for member `a` whose user is an exec plugin. Returns the flag that names it.
fn exec_plugin_kubeconfig(t: &Fixture) -> String {
    let mut kubeconfig = json!(t.a.cluster.admin().kubeconfig());
    let user = &mut kubeconfig["users"][0]["user"];
    let pem =
        |field: &str| String::from_utf8(BASE64_STANDARD.decode(user[field].as_str().expect("data")).expect("base64"));
    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {
        "clientCertificateData": pem("client-certificate-data").ok(), "clientKeyData": pem("client-key-data").ok(),
    }});
    fs::write(t.file("credential"), credential.to_string()).expect("write the credential");
    *user = json!({"exec": {
        "apiVersion": credential["apiVersion"], "command": "cat", "args": [t.file("credential")], "interactiveMode": "Never",
    }});
    fs::write(t.file("member"), kubeconfig.to_string()).expect("write the kubeconfig");
    format!("--member-kubeconfig={}", t.file("member").display())
}

/// The objects that `join` has created on a member for `name`. The member is shared, so no other test may use that
/// name.
async fn traces(member: &Site, name: &str) -> Vec<Value> {
    let system = Site::open(member.cluster.clone(), "kube-system").await;
    let mut found = system.list("rbac.authorization.k8s.io/v1", "ClusterRoleBinding").await;
    found.extend(system.list("v1", "ServiceAccount").await);
    found.extend(system.list("v1", "Secret").await);
    found.retain(|object| object["metadata"]["name"].to_string().contains(&format!("fleetcast-{name}-")));
    found
}

#[tokio::test]
async fn a_joined_member_gets_works_through_its_own_token_and_unjoin_leaves_nothing() {
    let t = Fixture::builder().controllers().two_members().start().await;
    let member = exec_plugin_kubeconfig(&t);
    let ran = t.cli(&format!("join south {member} --labels env=prod --wait")).await.succeeds();
    assert!(ran.stderr.contains("has the role cluster-admin"), "{ran:#?}");
    let registered = t.hub.read(&member_cluster("south")).await;
    let system = t.a.read(&reference("v1", "Namespace", "kube-system")).await;
    assert_eq!(registered["spec"]["clusterID"], system["metadata"]["uid"]);
    let stored = reference("v1", "Secret", registered["spec"]["secretRef"]["name"].as_str().unwrap());
    let encoded = t.hub.read(&stored).await["data"]["kubeconfig"].as_str().unwrap().to_owned();
    let kubeconfig: Value = serde_json::from_slice(&BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
    assert_eq!(kubeconfig["users"][0]["user"].as_object().unwrap().keys().collect::<Vec<_>>(), ["token"]);

    let settings = config_map("settings", json!({}));
    t.cli_apply("web --cluster south --wait", &[&settings]).await.succeeds();
    t.a.read(&settings).await;
    t.cli(&format!("unjoin south {member}")).await.fails_with(
        "still used by work/web; add --keep to leave their objects on the member, or --drain to delete their objects",
    );
    t.cli("delete web --wait").await.succeeds();

    t.cli(&format!("join south {member} --labels wave=1 --role view")).await.succeeds();
    assert_eq!(t.hub.read(&member_cluster("south")).await["metadata"]["labels"], json!({"env": "prod", "wave": "1"}));
    let other = format!("--member-kubeconfig={}", t.b().cluster.kubeconfig_path().display());
    t.cli(&format!("join south {other}")).await.fails_with("is a different cluster");
    t.cli(&format!("unjoin south {other}")).await.fails_with("is a different cluster");
    let mark = async |value: Value| {
        t.hub.patch(&stored, json!({"metadata": {"labels": {"fleetcast.io/joined": value}}})).await
    };
    mark(Value::Null).await;
    t.cli(&format!("join south {member} --role edit")).await.fails_with("was not made by `fleetcast join`");
    mark(json!("true")).await;
    let made = traces(&t.a, "south").await;
    assert_eq!((made.len(), &made[0]["roleRef"]["name"]), (3, &json!("view")));

    t.cli(&format!("unjoin south {member} --wait")).await.succeeds();
    assert_eq!(traces(&t.a, "south").await, [] as [Value; 0]);
    assert_eq!((t.hub.get(&member_cluster("south")).await, t.hub.get(&stored).await), (None, None));
}

#[tokio::test]
async fn a_join_that_fails_leaves_nothing_and_others_registrations_are_left_alone() {
    let t = Fixture::builder().controllers().manager_stopped().start().await;
    let member = exec_plugin_kubeconfig(&t);
    t.cli("join refused").await.fails_with("has no context \"refused\" (it has hub)");
    t.cli(&format!("join refused {member} --role missing")).await.fails_with("has no ClusterRole \"missing\"");
    t.cli(&format!("join refused {member} --role system:discovery"))
        .await
        .fails_with("the new credentials do not work");
    assert_eq!(traces(&t.a, "refused").await, [] as [Value; 0]);
    assert_eq!(t.hub.get(&member_cluster("refused")).await, None);

    t.cli(&format!("join a {member}")).await.fails_with("was not registered by `fleetcast join`");
    t.cli(&format!("unjoin a {member}")).await.fails_with("was not registered by `fleetcast join`");
}

#[tokio::test]
async fn the_hub_is_given_the_server_flag_and_an_abandoned_member_is_not_contacted() {
    let t = Fixture::builder().controllers().start().await;
    let relayed = t.a.cluster.admin().via(&t.a.relay).url();
    let ran =
        t.cli(&format!("join abandoned {} --server {relayed} --wait", exec_plugin_kubeconfig(&t))).await.succeeds();
    assert_eq!(ran.stdout, format!("membercluster/abandoned joined ({relayed})\n"));

    let closed = t.a.cluster.relay().unwrap();
    closed.cut();
    let again = format!("join abandoned {} --wait --server", exec_plugin_kubeconfig(&t));
    t.cli(&format!("{again} {} --timeout 2s", t.a.cluster.admin().via(&closed).url())).await.fails_with("timed out");
    t.cli(&format!("{again} {relayed}")).await.succeeds();

    t.cli("unjoin abandoned --abandon --wait").await.succeeds();
    assert_eq!(traces(&t.a, "abandoned").await.len(), 3);
}
