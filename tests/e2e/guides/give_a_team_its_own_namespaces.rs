//! Two teams share one hub and one member. Each team delivers its bundle, and can reach nothing of the other team's.

use fleetcast_actors::sandbox::Access;
use serde_json::{Value, json};

use super::{steps, terminal};
use crate::cli_join::Account;
use crate::harness::*;
use crate::roles::{Users, assert_roles_are_as_documented};
use crate::terminal::Terminal;

struct Team {
    name: &'static str,
    /// Its hub namespace, as the administrator.
    hub: Site,
    /// Its namespace on the member, as the administrator.
    member: Site,
    user: Access,
    /// Has only the credentials of `user`.
    terminal: Terminal,
}

impl Team {
    /// Opens the namespaces that the guide has made.
    async fn new(t: &Fixture, name: &'static str) -> Self {
        let hub = Site::open(t.hub.cluster.clone(), &format!("team-{name}")).await;
        let user = hub.cluster.user(&format!("developer-{name}"), &[&hub.namespace]).expect("issue a certificate");
        let mut terminal = terminal(&[("hub", &hub)]).await;
        terminal.write("home/kubeconfig", user.yaml().expect("write a kubeconfig"));
        terminal.export("TEAM", name);
        Self { name, hub, member: Site::open(t.a.cluster.clone(), name).await, user, terminal }
    }

    /// A value that only this team knows.
    fn private_value(&self) -> String {
        format!("known-to-{}-alone", self.name)
    }

    async fn deliver(&mut self, block: &str) {
        let data = json!({"value": self.private_value()});
        self.terminal.write("web/settings.yaml", config_map("settings", data.clone()));
        self.terminal.write("web/login.yaml", secret("login", data));
        self.terminal.write("web/web.yaml", deployment("web", 1));
        assert!(self.terminal.enter(block).await.stderr.contains("work/web is ready on east"));
        self.member.read(&secret("login", json!({}))).await;
        assert_eq!(self.member.list("v1", "Pod").await.len(), 1);
    }

    async fn assert_hub_refuses(&mut self, other: &Team) {
        let account = Account::of(&self.hub, "east", &self.member).await.name;
        let (own, theirs) = (&self.hub.namespace, &other.hub.namespace);
        let second = merged(member_cluster("second"), json!({"spec": {"secretRef": {"name": account}}}));
        self.terminal.write("second.yaml", second);
        for command in [
            format!(r#"kubectl -n {own} patch membercluster east --type=merge -p '{{"spec":{{"namespaces":null}}}}'"#),
            format!("kubectl -n {own} delete membercluster east"),
            format!("kubectl -n {own} create -f second.yaml"),
            format!("kubectl -n {own} get secret {account}"),
            format!("kubectl -n {own} get secrets"),
            format!("kubectl -n {own} create rolebinding more --clusterrole fleetcast-admin --group {own}"),
            format!("fleetcast status web -n {theirs}"),
            format!("fleetcast apply web -f web/ -n {theirs} --cluster east"),
        ] {
            self.terminal.try_enter(&command).await.fails_with("forbidden");
        }
    }

    /// Applies the manifests as a Work of this name. Asserts that each manifest fails, and that the status reveals
    /// nothing of `other`.
    async fn assert_not_delivered(&mut self, name: &str, on_conflict: &str, manifests: &[Value], other: &Team) {
        self.terminal.write("attempt.yaml", json!({"apiVersion": "v1", "kind": "List", "items": manifests}));
        let flags = format!("-n {} --cluster east --default-namespace {}", self.hub.namespace, self.name);
        self.terminal
            .enter(&format!("fleetcast apply {name} -f attempt.yaml {flags} --on-conflict {on_conflict}"))
            .await;
        let all_failed = |work: &Value| work["status"]["summary"]["failed"] == manifests.len();
        let refused = self.hub.wait(&work(name), "to fail in each manifest", all_failed).await;
        for entry in refused["status"]["manifests"].as_array().expect("entries") {
            assert!(says(entry, "spec.namespaces") || says(entry, "forbidden"), "{entry}");
            assert_eq!((&entry["diffs"], &entry["status"], &entry["uid"]), (&Value::Null, &Value::Null, &Value::Null));
        }
        let readable = format!("kubectl -n {} get works,memberclusters,events -o yaml", self.hub.namespace);
        assert!(!self.terminal.enter(&readable).await.stdout.contains(&other.private_value()));
    }

    async fn assert_member_refuses(&mut self, round: &str, other: &Team) {
        let theirs = |manifest| merged(manifest, json!({"metadata": {"namespace": other.name}}));
        let everything = json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]});
        let account = Account::of(&self.hub, "east", &self.member).await.name;
        let account = json!({"kind": "ServiceAccount", "namespace": "kube-system", "name": account});
        let wide_role = rbac("ClusterRole", "cluster-admin");
        let privileged = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}});
        let new = [
            merged(rbac("ClusterRole", "more"), everything),
            role_binding("ClusterRoleBinding", "more", &wide_role, account.clone()),
            role_binding("RoleBinding", "more", &wide_role, account),
            theirs(config_map("planted", json!({}))),
        ];
        let existing = [
            merged(reference("v1", "Namespace", self.name), privileged),
            theirs(config_map("settings", json!({"value": "overwritten"}))),
        ];
        let quota = merged(reference("v1", "ResourceQuota", "team"), json!({"spec": {"hard": {"pods": "5000"}}}));
        let attempts = [&new[..], &existing[..], std::slice::from_ref(&quota)].concat();
        self.assert_not_delivered(&format!("write-{round}"), "Adopt", &attempts, other).await;
        let guess = theirs(config_map("settings", json!({"value": "guess"})));
        self.assert_not_delivered(&format!("read-{round}"), "AdoptIfSame", &[guess], other).await;

        for object in &new {
            assert_eq!(self.member.get(object).await, None);
        }
        let labels = self.member.read(&existing[0]).await["metadata"]["labels"].take();
        assert_eq!(labels["pod-security.kubernetes.io/enforce"], "baseline");
        assert_eq!(self.member.read(&existing[1]).await["data"]["value"], other.private_value());
        assert_eq!(self.member.read(&quota).await["spec"]["hard"]["pods"], "50");
    }
}

#[tokio::test]
async fn two_teams_share_a_hub_and_a_member_and_neither_reaches_the_other_or_lifts_its_limit() {
    let [prepare, join, deliver, narrow] = &steps("give-a-team-its-own-namespaces.md");
    let t = Fixture::builder().private().controllers().manager_stopped().start().await;
    t.manager.serve_all_namespaces();
    t.start_manager().await;
    // This installs the chart's roles.
    Users::bind(&t.hub).await;
    let mut admin = terminal(&[("hub", &t.hub), ("east", &t.a)]).await;
    for name in ["a", "b"] {
        admin.export("TEAM", name);
        admin.enter(prepare).await;
        assert!(!admin.enter(join).await.stderr.contains("warning"));
    }
    let mut teams = [Team::new(&t, "a").await, Team::new(&t, "b").await];
    for team in &mut teams {
        team.deliver(deliver).await;
    }

    for _ in 0..teams.len() {
        let [team, other] = &mut teams;
        let users = Users { edit: team.user.clone(), ..Users::bind(&team.hub).await };
        assert_roles_are_as_documented(&team.hub, &other.hub, &users).await;
        team.assert_hub_refuses(other).await;
        team.assert_member_refuses("limited", other).await;
        teams.reverse();
    }

    // The member's RBAC still applies if an administrator removes the limit on the hub.
    let [a, b] = &mut teams;
    b.hub.patch(&member_cluster("east"), json!({"spec": {"namespaces": null}})).await;
    let has_seen_it =
        |member: &Value| condition(member, "Ready")["observedGeneration"] == member["metadata"]["generation"];
    b.hub.wait(&member_cluster("east"), "to be connected again", has_seen_it).await;
    b.assert_member_refuses("unlimited", a).await;

    admin.enter(narrow).await;
    let account = Account::of(&b.hub, "east", &b.member).await;
    assert_eq!(account.bindings().await, ["b:admin", "kube-system:ID"]);
    b.deliver(deliver).await;

    admin.enter("fleetcast unjoin east -n team-b --drain --wait --timeout 2m").await;
    account.assert_revoked().await;
    a.deliver(deliver).await;
}
