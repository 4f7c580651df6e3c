//! The search endpoint, driven by the real kubectl and by kube-rs.
#![cfg(test)]

mod access;
mod caller;
mod describe;
mod joined_member;
mod kubectl;
mod logs;
mod namesakes;
mod registries;
mod rotation;
mod slow_readers;
mod tables;
mod watches;

use std::fs;
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};

use fleetcast_actors::sandbox::Access;
use serde_json::{Value, json};

use self::caller::Caller;
use crate::cli_process::{BINARY, finish, isolated};
use crate::harness::{Fixture, Site, condition, merged, rbac, reference, role_binding};

/// A fixture whose manager serves search.
pub struct Search(Fixture);

impl Deref for Search {
    type Target = Fixture;

    fn deref(&self) -> &Fixture {
        &self.0
    }
}

impl Search {
    async fn one_member() -> Self {
        Self::start(Fixture::builder().manager_stopped().start().await).await
    }

    pub async fn two_members() -> Self {
        Self::start(Fixture::builder().two_members().manager_stopped().start().await).await
    }

    async fn start(fixture: Fixture) -> Self {
        let search = Self(fixture);
        search.renew_certificate();
        search.restart_with(&[]).await;
        search
    }

    fn renew_certificate(&self) {
        let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fs::write(self.file("search.crt"), pair.cert.pem()).unwrap();
        fs::write(self.file("search.key"), pair.signing_key.serialize_pem()).unwrap();
    }

    async fn restart_with(&self, more: &[&str]) {
        let mut flags = vec![
            "--search-addr=127.0.0.1:0".to_owned(),
            format!("--search-tls-cert={}", self.file("search.crt").display()),
            format!("--search-tls-key={}", self.file("search.key").display()),
        ];
        flags.extend(more.iter().map(ToString::to_string));
        self.manager.set_flags(&flags);
        self.restart_manager().await;
    }

    /// Someone with these hub credentials and the kubeconfig that `fleetcast kubeconfig` gives them.
    async fn caller(&self, hub: &Access, flags: &[&str]) -> Caller {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let folder = self.file(&format!("caller-{}", NEXT.fetch_add(1, Ordering::Relaxed)));
        fs::create_dir(&folder).unwrap();
        hub.write(folder.join("hub")).unwrap();
        let mut command = isolated(BINARY);
        command.args(["kubeconfig", "-n", &self.namespace, "--default-namespace", &self.namespace]).args(flags);
        command.arg(format!("--server=https://127.0.0.1:{}", self.manager.logged_port("serving search").unwrap()));
        command.arg("--kubeconfig").arg(folder.join("hub")).arg("--certificate-authority").arg(self.file("search.crt"));
        let ran = finish(command, String::new()).await.succeeds();
        Caller::new(folder, ran.stdout.as_bytes()).await
    }

    async fn admin(&self) -> Caller {
        self.caller(&self.hub.cluster.admin(), &[]).await
    }

    /// An admin who also has a context for each member.
    async fn admin_of_members(&self) -> Caller {
        self.caller(&self.hub.cluster.admin(), &["--all-members"]).await
    }

    /// kubectl's flags for the context of member `a`, of member `b`, and of the fleet with unique names.
    fn contexts(&self) -> [String; 3] {
        ["fleetcast/{}/a", "fleetcast/{}/b", "fleetcast-unique/{}"]
            .map(|name| format!("--context {}", name.replace("{}", &self.namespace)))
    }

    /// Gives `user` exactly these rules for search.
    async fn allow(&self, user: &str, rules: Value) -> Caller {
        let with_group = |rule: &Value| merged(rule.clone(), json!({"apiGroups": ["search.fleetcast.io"]}));
        let rules = Value::from_iter(rules.as_array().unwrap().iter().map(with_group));
        let role = merged(rbac("Role", user), json!({"rules": rules}));
        self.hub.apply("tests", &role).await;
        self.hub.apply("tests", &role_binding("RoleBinding", user, &role, json!({"kind": "User", "name": user}))).await;
        self.caller(&self.hub.cluster.user(user, &[]).unwrap(), &[]).await
    }

    /// A selector of this kind in the test's namespace.
    pub fn here(&self, api_version: &str, kind: &str) -> Value {
        json!({"apiVersion": api_version, "kind": kind, "namespace": self.namespace})
    }

    /// The path of a core resource in the test's namespace.
    fn path(&self, plural: &str) -> String {
        format!("/api/v1/namespaces/{}/{plural}", self.namespace)
    }

    /// Creates or changes a registry for every member.
    async fn declare(&self, name: &str, selectors: &[Value]) {
        let spec = json!({"spec": {"clusterSelector": {}, "resourceSelectors": selectors}});
        self.hub.apply("tests", &merged(registry(name), spec)).await;
    }

    /// Declares the registry `main`, and waits until every member is synced.
    pub async fn serve(&self, selectors: &[Value]) -> Value {
        self.declare("main", selectors).await;
        self.wait_reason("main", "Synced").await
    }

    async fn wait_reason(&self, name: &str, reason: &str) -> Value {
        let reached = |live: &Value| {
            condition(live, "Ready")["reason"] == reason
                && live["status"]["observedGeneration"] == live["metadata"]["generation"]
        };
        self.hub.wait(&registry(name), &format!("to be {reason}"), reached).await
    }

    /// Another namespace of this test's, on member `a`.
    async fn beside(&self, suffix: &str) -> Site {
        Site::open(self.a.cluster.clone(), &format!("{}-{suffix}", self.namespace)).await
    }
}

fn registry(name: &str) -> Value {
    reference("fleetcast.io/v1alpha1", "ResourceRegistry", name)
}

/// `member/name`.
fn origin(object: &Value) -> String {
    let metadata = &object["metadata"];
    format!("{}/{}", text(&metadata["annotations"]["fleetcast.io/cluster"]), text(&metadata["name"]))
}

fn origins(list: &Value) -> Vec<String> {
    list["items"].as_array().unwrap_or_else(|| panic!("not a list: {list}")).iter().map(origin).collect()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("not text: {value}"))
}
