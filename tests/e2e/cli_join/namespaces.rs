//! `join --namespaces`.

use serde_json::{Value, json};

use super::{Account, as_admin};
use crate::cli_process::{Ran, offline};
use crate::harness::*;

const ID: &str = "kube-system:ID";

/// A fixture, and two namespaces on its member beside the fixture's own.
struct Team {
    t: Fixture,
    staging: Site,
    other: Site,
}

impl Team {
    async fn start() -> Self {
        let t = Fixture::builder().controllers().start().await;
        let beside = async |suffix| Site::open(t.a.cluster.clone(), &format!("{}-{suffix}", t.namespace)).await;
        let (staging, other) = (beside("staging").await, beside("other").await);
        Self { t, staging, other }
    }

    /// In `flags`, `@` stands for the fixture's namespace.
    async fn join(&self, flags: &str) -> Ran {
        let words = format!("join east {} {}", as_admin(&self.t.a), flags.replace('@', &self.t.namespace));
        self.t.cli(words.trim_end()).await
    }

    async fn account(&self) -> Account {
        Account::of(&self.t.hub, "east", &self.t.a).await
    }

    /// Asserts `spec.namespaces` and all bindings. An empty list of namespaces means the whole cluster.
    async fn assert_rights(&self, role: &str, namespaces: &[&str]) {
        let namespaces: Vec<_> = namespaces.iter().map(|name| name.replace('@', &self.t.namespace)).collect();
        let first = if namespaces.is_empty() { format!("*:{role}") } else { ID.to_owned() };
        let expected: Vec<_> =
            [first].into_iter().chain(namespaces.iter().map(|name| format!("{name}:{role}"))).collect();
        let mut bindings = self.account().await.bindings().await;
        bindings.sort_by_key(|binding| binding.split(':').next().map(str::to_owned));
        assert_eq!(bindings, expected);
        let declared = self.t.hub.read(&member_cluster("east")).await["spec"]["namespaces"].take();
        assert_eq!(declared, if namespaces.is_empty() { Value::Null } else { json!(namespaces) });
    }

    async fn set_by_hand(&self, namespaces: Value) {
        self.t.hub.patch(&member_cluster("east"), json!({"spec": {"namespaces": namespaces}})).await;
    }
}

fn within(site: &Site, manifest: Value) -> Value {
    merged(manifest, json!({"metadata": {"namespace": site.namespace}}))
}

fn quota() -> Value {
    merged(reference("v1", "ResourceQuota", "limits"), json!({"spec": {"hard": {"services.nodeports": "0"}}}))
}

#[tokio::test]
async fn the_token_reaches_its_namespaces_and_the_clusters_id_and_nothing_else() {
    let team = Team::start().await;
    let ran = team.join("--namespaces @-staging,@ --wait").await.succeeds();
    assert!(ran.stderr.contains("has the role admin in the namespaces"), "{ran:#?}");
    team.assert_rights("admin", &["@", "@-staging"]).await;
    team.t.a.create(&quota()).await;

    let account = team.account().await;
    let cases = [
        ("GET", "/api/v1/namespaces/@/secrets", 200),
        ("GET", "/api/v1/namespaces/@-staging/pods", 200),
        ("GET", "/api/v1/namespaces/kube-system", 200),
        ("PATCH", "/api/v1/namespaces/@", 403),
        ("DELETE", "/api/v1/namespaces/@", 403),
        ("PATCH", "/api/v1/namespaces/@/resourcequotas/limits", 403),
        ("DELETE", "/api/v1/namespaces/@/resourcequotas/limits", 403),
        ("POST", "/api/v1/namespaces/@/limitranges", 403),
        ("GET", "/api/v1/namespaces/@-other/configmaps", 403),
        ("POST", "/api/v1/namespaces/@-other/configmaps", 403),
        ("GET", "/api/v1/namespaces/@-other", 403),
        ("GET", "/api/v1/namespaces", 403),
        ("GET", "/api/v1/configmaps", 403),
        ("GET", "/api/v1/nodes", 403),
        ("PATCH", "/api/v1/namespaces/kube-system", 403),
        ("GET", "/api/v1/namespaces/kube-system/secrets", 403),
        ("GET", "/api/v1/namespaces/kube-system/serviceaccounts", 403),
        ("POST", "/apis/rbac.authorization.k8s.io/v1/clusterroles", 403),
        ("GET", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", 403),
    ];
    for (method, path, expected) in cases {
        assert_eq!(account.status(method, &path.replace('@', &team.t.namespace)).await, expected, "{method} {path}");
    }

    team.t.cli(&format!("unjoin east {} --wait", as_admin(&team.t.a))).await.succeeds();
    account.assert_revoked().await;
}

#[tokio::test]
async fn delivery_health_drift_suspension_and_pruning_work_with_those_rights() {
    let team = Team::start().await;
    let t = &team.t;
    team.join("--namespaces @,@-staging --wait").await.succeeds();
    let account = team.account().await;
    let user = format!("system:serviceaccount:kube-system:{}", account.name);
    let mut requests = t.a.cluster.audit().unwrap().for_user(&user);

    let (web, login) = (deployment("web", 2), secret("login", json!({"password": "1"})));
    let staged = within(&team.staging, config_map("staged", json!({"mode": "fast"})));
    let rule = json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]});
    let role = merged(rbac("Role", "web"), json!({"rules": [rule]}));
    let binding = role_binding("RoleBinding", "web", &role, json!({"kind": "ServiceAccount", "name": "default"}));
    t.cli_apply("web --cluster east --wait", &[&web, &login, &staged, &role, &binding]).await.succeeds();
    assert_eq!(t.a.list("v1", "Pod").await.len(), 2);

    t.a.patch(&staged, json!({"data": {"mode": "slow"}})).await;
    t.a.wait(&staged, "to be repaired", |live| live["data"]["mode"] == "fast").await;
    t.cli("suspend web --wait").await.succeeds();
    assert_eq!(t.a.list("v1", "Pod").await, [] as [Value; 0]);
    t.cli("resume web --wait").await.succeeds();
    assert_eq!(t.a.read(&web).await["status"]["readyReplicas"], 2);

    t.cli_apply("web --cluster east --wait", &[&web]).await.succeeds();
    for dropped in [&login, &staged, &role, &binding] {
        assert_eq!(t.a.get(dropped).await, None);
    }
    t.cli("delete web --wait").await.succeeds();
    assert_eq!(t.a.get(&web).await, None);

    let requests = requests.read().unwrap();
    assert!(requests.iter().any(|request| request.verb == "delete"), "the audit log has the account's requests");
    let refused: Vec<_> = requests.iter().filter(|request| request.code == 403).map(ToString::to_string).collect();
    assert_eq!(refused, [""; 0]);
}

#[tokio::test]
async fn joining_again_changes_the_list_and_leaves_no_old_binding() {
    let team = Team::start().await;
    team.join("").await.succeeds();
    team.assert_rights("cluster-admin", &[]).await;
    let steps: [(&str, &str, &[&str]); 8] = [
        ("--namespaces @", "admin", &["@"]),
        ("--namespaces @,@-staging", "admin", &["@", "@-staging"]),
        ("--role edit", "edit", &["@", "@-staging"]),
        ("--namespaces @-staging", "edit", &["@-staging"]),
        ("--labels env=prod", "edit", &["@-staging"]),
        ("--role admin", "admin", &["@-staging"]),
        ("--all-namespaces", "cluster-admin", &[]),
        ("--namespaces @-other --role cluster-admin", "cluster-admin", &["@-other"]),
    ];
    for (flags, role, namespaces) in steps {
        let ran = team.join(flags).await.succeeds();
        assert_eq!(ran.stderr.contains("--role admin does not"), flags.ends_with("cluster-admin"), "{ran:#?}");
        team.assert_rights(role, namespaces).await;
    }
    team.account().await.wait_status("GET", "/api/v1/nodes", 403).await;
}

#[tokio::test]
async fn joining_again_without_the_flag_widens_nothing_whatever_was_edited() {
    let team = Team::start().await;
    let t = &team.t;
    team.join("").await.succeeds();
    team.account().await.remove_annotations().await;
    team.set_by_hand(json!([t.namespace, team.staging.namespace])).await;
    team.join("--role edit").await.succeeds();
    team.assert_rights("edit", &["@", "@-staging"]).await;

    team.set_by_hand(json!([t.namespace, team.other.namespace])).await;
    team.join("").await.succeeds();
    team.assert_rights("edit", &["@"]).await;

    // Even with no binding and no list of namespaces left, the ServiceAccount still records which rights it was given.
    team.set_by_hand(Value::Null).await;
    t.a.delete(&rbac("RoleBinding", &team.account().await.name)).await;
    team.join("").await.succeeds();
    team.assert_rights("edit", &["@"]).await;

    team.set_by_hand(json!([team.other.namespace])).await;
    team.join("").await.fails_with("choose the namespaces with --namespaces");
    assert_eq!(team.account().await.bindings().await, [ID.to_owned(), format!("{}:edit", t.namespace)]);
}

#[tokio::test]
async fn a_narrowing_names_the_objects_that_it_strands_and_keep_still_ends() {
    let team = Team::start().await;
    let t = &team.t;
    team.join("--wait").await.succeeds();
    let (inside, outside) = (config_map("inside", json!({})), within(&team.other, config_map("outside", json!({}))));
    let role = rbac("ClusterRole", &t.namespace);
    t.cli_apply("web --cluster east --wait", &[&inside, &outside, &role]).await.succeeds();
    t.cli_apply("limits --cluster east --wait", &[&quota()]).await.succeeds();
    let running = within(&team.other, merged(job("running"), json!({"spec": {"ttlSecondsAfterFinished": 0}})));
    t.cli_apply("runner --cluster east", &[&running]).await.succeeds();
    t.wait_condition("runner", "Applied", "True").await;
    assert_eq!(t.a.read(&running).await["metadata"]["finalizers"], json!(["fleetcast.io/record-run"]));
    assert!(!team.join("").await.succeeds().stderr.contains("cannot update"));

    let said = team.join("--namespaces @ --wait").await.succeeds().stderr.replace(&t.namespace, "@");
    assert!(said.contains("work/web cannot update or delete ConfigMap @-other/outside, ClusterRole @;"), "{said}");
    assert!(said.contains("work/limits cannot update or delete ResourceQuota @/limits;"), "{said}");
    assert_eq!(t.a.read(&running).await["metadata"]["finalizers"], Value::Null);

    t.wait_entry_says("web", "outside", "spec.namespaces").await;
    let (account, unjoin) = (team.account().await, format!("unjoin east {} --wait", as_admin(&t.a)));
    t.cli(&format!("{unjoin} --drain")).await.fails_with("leaves out ResourceQuota").fails_with("-other/outside");
    t.cli(&format!("{unjoin} --keep --timeout 1m")).await.succeeds();
    assert_eq!(t.hub.list("fleetcast.io/v1alpha1", "Work").await, [] as [Value; 0]);
    assert_eq!(progress::our_annotations(&t.a.read(&inside).await), [""; 0]);
    for object in [&outside, &role, &quota()] {
        t.a.read(object).await;
    }
    account.assert_revoked().await;
}

#[tokio::test]
async fn a_join_that_fails_restores_the_bindings_and_the_hubs_secret() {
    let team = Team::start().await;
    let t = &team.t;
    team.join("--namespaces @,@-missing").await.fails_with(&format!("no namespace \"{}-missing\"", t.namespace));
    assert_eq!(t.hub.get(&member_cluster("east")).await, None);
    assert_eq!(t.a.get(&reference("v1", "Namespace", &format!("{}-missing", t.namespace))).await, None);

    // The hub refuses the last write of a `join` with this label.
    let rule = json!({"apiGroups": ["fleetcast.io"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"]});
    let labelled = json!({"matchLabels": {"refuse": t.namespace}});
    let constraints = json!({"resourceRules": [rule], "objectSelector": labelled});
    t.hub.enforce(json!({"matchConstraints": constraints, "validations": [{"expression": "false"}]})).await;
    let refused = async || {
        let probe = merged(t.new_work("", json!({})), json!({"metadata": {"generateName": "probe-"}}));
        t.hub.try_create(&merged(probe, json!({"metadata": {"labels": labelled["matchLabels"]}}))).await.is_err()
    };
    eventually("the policy to hold", refused, |is_refused| *is_refused).await;

    let relayed = t.a.cluster.admin().via(&t.a.relay).url();
    let starts: [(&str, &str, &[&str]); 2] = [("", "cluster-admin", &[]), ("--namespaces @", "admin", &["@"])];
    for (flags, role, namespaces) in starts {
        team.join(flags).await.succeeds();
        let account = team.account().await;
        let stored = reference("v1", "Secret", &account.name);
        let state = async || (account.annotations().await, t.hub.read(&stored).await["data"].take());
        let before = state().await;
        for change in ["--namespaces @,@-other --role view", "--all-namespaces --role edit"] {
            team.join(&format!("{change} --server {relayed} --labels refuse=@")).await.fails_with("denied request");
            team.assert_rights(role, namespaces).await;
            assert_eq!(state().await, before);
        }
    }
}

#[tokio::test]
async fn flags_that_could_be_misread_are_wrong_usage() {
    let cases = [
        "join east --namespaces=",
        "join east --namespaces a,,b",
        "join east --namespaces ../b",
        "join east --namespaces a --all-namespaces",
        "unjoin east --keep --drain",
        "unjoin east --drain --abandon",
        "unjoin east --keep --revoke account",
    ];
    for words in cases {
        assert_eq!(offline(words, "").await.code, Some(2), "{words}");
    }
}
