//! The chart's roles for people: what each may do, and that an editor cannot reach a member's credentials.

mod request;
mod table;
mod users;

use fleetcast_actors::api::{PAYLOAD_KEY_SECRET, PAYLOAD_KEY_SECRET_TYPE};
use fleetcast_actors::sandbox::Access;
use serde_json::{Value, json};

use self::request::{Target, Verb};
pub use self::table::assert_roles_are_as_documented;
pub use self::users::{Users, bind};
use crate::cli_process::{Ran, finish};
use crate::harness::chart::{documents, render};
use crate::harness::payloads::{manifests_from, payload};
use crate::harness::*;

impl Fixture {
    /// `fleetcast` with these words as `user`, with `manifests` on standard input.
    pub async fn cli_as(&self, user: &Access, words: &str, manifests: &[&Value]) -> Ran {
        let kubeconfig = self.file(&format!("user-{}", fastrand::u64(..)));
        user.write(&kubeconfig).expect("write the kubeconfig");
        let mut command = self.cli_command(words);
        command.env("KUBECONFIG", kubeconfig);
        finish(command, manifests.iter().map(ToString::to_string).collect()).await
    }
}

#[tokio::test]
async fn each_role_may_do_what_the_table_says_and_nothing_in_another_namespace() {
    let t = Fixture::new().await;
    let other = Site::open(t.hub.cluster.clone(), &format!("{}-other", t.namespace)).await;
    assert_roles_are_as_documented(&t.hub, &other, &Users::bind(&t.hub).await).await;
}

#[tokio::test]
async fn an_admin_joins_a_member_an_editor_runs_any_bundle_on_it_and_a_viewer_watches() {
    let t = Fixture::builder().controllers().start().await;
    let Users { view, edit, admin } = Users::bind(&t.hub).await;
    let member = format!("team --member-kubeconfig={}", t.a.cluster.kubeconfig_path().display());
    t.cli_as(&edit, &format!("join {member}"), &[]).await.fails_with("forbidden");
    t.cli_as(&admin, &format!("join {member} --wait"), &[]).await.succeeds();
    t.cli_as(&admin, &format!("join {member} --labels env=prod --wait"), &[]).await.succeeds();

    let login = secret("login", json!({"password": "hunter2"}));
    let large = config_map("large", json!({"text": "x".repeat(200 << 10)}));
    for target in ["--cluster team", "--selector env=prod"] {
        let apply = format!("apply web -f - {target} --default-namespace {} --wait", t.namespace);
        t.cli_as(&view, &apply, &[&login]).await.fails_with("fleetcast-edit");
        t.cli_as(&edit, &apply, &[&login, &large]).await.succeeds();
        assert_eq!(t.a.read(&login).await["data"]["password"], "aHVudGVyMg==");
        t.a.read(&large).await;
        let again = t.cli_as(&admin, &apply, &[&login, &large]).await.succeeds();
        assert!(again.stdout.contains("unchanged"), "{again:#?}");

        let shown = t.cli_as(&view, "status web -o json", &[]).await.succeeds().stdout;
        assert!(shown.contains("login") && !shown.contains("hunter2") && !shown.contains("aHVudGVy"), "{shown}");
        for verb in ["suspend", "resume", "delete"] {
            t.cli_as(&view, &format!("{verb} web"), &[]).await.fails_with("forbidden");
            t.cli_as(&edit, &format!("{verb} web --wait"), &[]).await.succeeds();
        }
        t.a.wait_gone(&login).await;
    }
    t.cli_as(&edit, "unjoin team --abandon", &[]).await.fails_with("forbidden");
    t.cli_as(&admin, &format!("unjoin {member} --wait"), &[]).await.succeeds();
}

#[tokio::test]
async fn an_editor_creates_no_secret_but_payloads_and_the_key_and_other_users_are_not_limited() {
    let t = Fixture::builder().manager_stopped().start().await;
    let editor = Users::bind(&t.hub).await.edit.client().unwrap();
    let rules = json!([
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["create"]},
        {"apiGroups": ["fleetcast.io"], "resources": ["*"], "verbs": ["*"]},
    ]);
    t.hub.create(&merged(rbac("ClusterRole", &t.namespace), json!({"rules": rules}))).await;
    let other_user = bind(&t.hub, &t.namespace).await.client().unwrap();

    let typed = |name, type_: &str, data| merged(secret(name, data), json!({"type": type_, "immutable": true}));
    let token = |name| {
        let token = typed(name, "kubernetes.io/service-account-token", json!({}));
        annotated(token, "kubernetes.io/service-account.name", "default")
    };
    for manifest in [
        typed("missing", "Opaque", json!({"kubeconfig": "{}"})),
        typed("missing", "Opaque", json!({"manifests.json.gz": "{}"})),
        typed("missing", PAYLOAD_KEY_SECRET_TYPE, json!({"key": "{}"})),
        merged(payload("missing", "[]"), json!({"stringData": {"kubeconfig": "{}"}})),
        merged(payload("missing", "[]"), json!({"immutable": false})),
        payload(PAYLOAD_KEY_SECRET, "[]"),
        token(PAYLOAD_KEY_SECRET),
        token("token"),
    ] {
        let target = Target::new(&t.hub, "secrets", manifest);
        eventually("the other user to create it", async || target.allows(&other_user, Verb::Create).await, |ok| *ok)
            .await;
        assert!(!target.allows(&editor, Verb::Create).await, "{}", target.manifest);
    }
}

#[tokio::test]
async fn the_manager_takes_neither_a_payload_for_credentials_nor_credentials_for_a_payload() {
    let t = Fixture::new().await;
    let kubeconfig = t.a.manager_access().yaml().unwrap();
    let disguised = merged(payload("disguised", "[]"), json!({"stringData": {"kubeconfig": kubeconfig}}));
    let readable = secret(PAYLOAD_KEY_SECRET, json!({"kubeconfig": kubeconfig}));
    for (credentials, why) in [(disguised, "editors may create"), (readable, "editors may read")] {
        let name = credentials["metadata"]["name"].as_str().unwrap();
        t.hub.create(&merged(member_cluster(name), json!({"spec": {"secretRef": {"name": name}}}))).await;
        t.wait_member(name, "BadCredentials", "there is no Secret").await;
        t.hub.create(&credentials).await;
        t.wait_member(name, "BadCredentials", why).await;
    }
    t.cli_apply("web --cluster a", &[&secret("login", json!({}))]).await.fails_with("is not a key");

    t.create_work("web", manifests_from("a")).await;
    let work = t.wait_condition("web", "Applied", "False").await;
    assert!(says(condition(&work, "Applied"), "there is no Secret named a of type"), "{work}");
}

#[tokio::test]
async fn aggregation_adds_each_role_to_its_namesake_only_on_request() {
    for (values, expected) in
        [("", [vec![], vec![], vec![]]), ("userRoles.aggregate=true", [vec!["view"], vec!["edit"], vec!["admin"]])]
    {
        let objects = documents(&render(values).await);
        let aggregated_to = users::ROLES.map(|name| {
            let role = objects.iter().find(|it| it["kind"] == "ClusterRole" && it["metadata"]["name"] == name).unwrap();
            let labels = role["metadata"]["labels"].as_object().unwrap().keys();
            labels.filter_map(|key| key.strip_prefix("rbac.authorization.k8s.io/aggregate-to-")).collect::<Vec<_>>()
        });
        assert_eq!(aggregated_to, expected);
    }
}
