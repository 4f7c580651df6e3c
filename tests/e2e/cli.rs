//! `apply`, `status`, `suspend`, `resume` and `delete`.

use std::fs::{self, File};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::cli_process::{BINARY, finish, isolated, offline};
use crate::harness::{
    Fixture, config_map, deployment, eventually, merged, rbac, reference, role_binding, secret, work,
};

#[tokio::test]
async fn a_dry_run_needs_no_cluster_and_gives_the_same_objects_each_time() {
    let input = format!("{}{}", config_map("settings", json!({})), secret("login", json!({"password": "hunter2"})));
    let key = tempfile::NamedTempFile::new().unwrap();
    fs::write(&key, [7; 32]).unwrap();
    let words =
        "apply web -f - -l env=prod,tier!=edge --max-concurrent 2 --on-delete orphan -n fleet --dry-run -o json";
    let words = &format!("{words} --payload-key={}", key.path().display());
    let ran = offline(words, &input).await.succeeds();
    assert_eq!(ran.stdout, offline(words, &input).await.stdout);
    assert!(ran.stderr.contains(r#"ConfigMap/settings, Secret/login will land in "default""#), "{ran:#?}");

    let list: Value = serde_json::from_str(&ran.stdout).unwrap();
    let (payload, set) = (&list["items"][0], &list["items"][1]);
    assert_eq!((&payload["immutable"], &payload["metadata"]["namespace"]), (&json!(true), &json!("fleet")));
    let selector = json!({
        "matchLabels": {"env": "prod"},
        "matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["edge"]}],
    });
    assert_eq!(set["spec"]["clusterSelector"], selector);
    assert_eq!(set["spec"]["rollout"], json!({"maxConcurrent": 2}));
    let template = &set["spec"]["template"];
    assert_eq!(template["manifests"], json!([config_map("settings", json!({}))]));
    assert_eq!(template["manifestsFrom"], json!([{"secretRef": {"name": payload["metadata"]["name"]}}]));
    assert_eq!(template["onDelete"], "Orphan");
}

#[tokio::test]
async fn wrong_usage_exits_with_2_and_a_failure_with_1() {
    for words in ["apply web -f -", "apply ../web -f - --all", "apply web -f - --selector=", "suspend web --timeout 1s"]
    {
        assert_eq!(offline(words, "").await.code, Some(2), "{words}");
    }
    offline("apply web -f - --all", "").await.fails_with("standard input is empty");
    offline("status", "").await.fails_with("no kubeconfig found");
}

#[tokio::test]
async fn a_closed_pipe_ends_the_output_quietly() {
    for words in ["crds", "completions zsh"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = isolated(BINARY).args(words.split(' ')).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[tokio::test]
async fn a_bad_file_sends_nothing() {
    let t = Fixture::builder().manager_stopped().start().await;
    let input = format!("{}\n---\nkind: [\n", secret("login", json!({})));
    finish(t.cli_command("apply web -f - --cluster a"), input).await.fails_with("<stdin>:3: invalid YAML");
    assert_eq!(t.hub.get(&work("web")).await, None);
    assert_eq!(t.hub.list("v1", "Secret").await.len(), 1, "only the member's kubeconfig");
}

#[tokio::test]
async fn an_update_keeps_a_suspension_and_the_settings_that_it_does_not_name() {
    let t = Fixture::new().await;
    let (first, second) = (config_map("first", json!({})), config_map("second", json!({})));
    let ran = t.cli_apply("web --cluster a --on-drift Report --wait", &[&first]).await.succeeds();
    assert_eq!(ran.stdout, "work/web created (1 object)\n");
    t.cli("suspend web --wait").await.succeeds();

    let ran = t.cli_apply("web --cluster a --wait", &[&second]).await.succeeds();
    assert!(ran.stdout.contains("configured") && ran.stderr.contains("stays suspended"), "{ran:#?}");
    assert_eq!(t.a.get(&first).await, None);
    assert_eq!(t.a.read(&second).await["metadata"]["annotations"]["fleetcast.io/suspended"], "true");
    assert_eq!(t.hub.read(&work("web")).await["spec"]["onDrift"], "Report");
    assert!(t.cli_apply("web --cluster a", &[&second]).await.stdout.contains("unchanged"));
    assert_eq!(t.cli("status").await.row("work/web").split(' ').nth(2), Some("Suspended"));
    // A value that is neither true nor false changes nothing.
    t.set_suspended("web", Some("True")).await;
    assert_eq!(t.cli("status").await.row("work/web").split(' ').nth(2), Some("Suspended"));

    t.cli_apply("web --cluster b", &[&second]).await.fails_with("takes --cluster a");
    t.cli_apply("web --all", &[&second]).await.fails_with("takes --cluster a");
    t.cli("resume work/web --wait").await.succeeds();
    t.cli("delete web --wait").await.succeeds();
    assert_eq!(t.a.get(&second).await, None);
    t.cli("delete web").await.fails_with("has no Work or WorkSet \"web\"");
    t.cli("delete web --ignore-not-found").await.succeeds();
}

#[tokio::test]
async fn waiting_does_not_take_an_earlier_specs_status_for_success() {
    let t = Fixture::new().await;
    let (one, two) = (deployment("web", 1), deployment("web", 2));
    let manifests = [&one];
    let (ran, _) = tokio::join!(t.cli_apply("web --cluster a --wait", &manifests), t.a.mark_ready(&one));
    ran.succeeds();

    t.manager.kill();
    let ran = t.cli_apply("web --cluster a --wait --timeout 2s", &[&two]).await;
    ran.fails_with("timed out after 2s");
    assert_eq!(t.cli("status web").await.row("work/web").split(' ').nth(3), Some("Pending"));
}

#[tokio::test]
async fn waiting_ends_with_the_reason_when_a_member_refuses_an_object() {
    let t = Fixture::builder().two_members().start().await;
    let (good, bad) = (config_map("good", json!({})), deployment("bad", 1));
    let bad = merged(bad, json!({"spec": {"replicas": -1}}));
    let manifests = [&good, &bad];
    let (work, set) = tokio::join!(t.cli_apply("one --cluster a --wait", &manifests[1..]), async {
        t.hub.patch(&crate::harness::member_cluster("b"), json!({"metadata": {"labels": {"env": "b"}}})).await;
        t.cli_apply("many -l env=b --wait", &manifests).await
    },);
    for ran in [work, set] {
        let ran = ran.fails_with("must be greater than or equal to 0");
        assert!(!ran.stderr.contains("timed out"), "{ran:#?}");
    }
    assert!(t.cli("status many").await.stdout.contains("must be greater than or equal to 0"));

    let works = t.hub.list("fleetcast.io/v1alpha1", "Work").await;
    let kept = works.iter().find(|work| work["spec"]["cluster"] == "b").unwrap()["metadata"]["name"].as_str().unwrap();
    t.cli(&format!("suspend {kept}")).await.fails_with("is kept by workset/many");
}

#[tokio::test]
async fn a_watched_status_shows_drift_as_it_happens_with_no_escape_codes() {
    let t = Fixture::new().await;
    let settings = config_map("settings", json!({"mode": "fast"}));
    t.cli_apply("web --cluster a --on-drift Report --wait", &[&settings]).await.succeeds();
    let path = t.file("status");
    let mut command = t.cli_command("status web --watch");
    let mut watcher = t.sandbox().spawn(command.stdin(Stdio::null()).stdout(File::create(&path).unwrap())).unwrap();
    let shown = async || fs::read_to_string(&path).unwrap();
    eventually("the first view", shown, |shown| shown.contains("ConfigMap/settings")).await;

    t.a.patch(&reference("v1", "ConfigMap", "settings"), json!({"data": {"mode": "\u{1b}[2J\u{9b}"}})).await;
    let shown = eventually("the drift", shown, |shown| shown.contains("/data/mode is")).await;
    watcher.kill().unwrap();
    watcher.wait().unwrap();
    assert!(shown.contains(r#"not "fast""#) && !shown.contains(['\u{1b}', '\u{9b}']), "{shown}");
    let listed: Value = serde_json::from_str(&t.cli("status -o json").await.stdout).unwrap();
    assert_eq!((&listed["items"][0]["kind"], &listed["items"][1]["kind"]), (&json!("MemberCluster"), &json!("Work")));
}

#[tokio::test]
async fn a_kind_that_may_not_be_read_does_not_pass_for_absent() {
    let t = Fixture::builder().manager_stopped().start().await;
    let rule = json!({"apiGroups": ["fleetcast.io"], "resources": ["works"], "verbs": ["get", "delete"]});
    let role = t.hub.create(&merged(rbac("Role", "works"), json!({"rules": [rule]}))).await;
    t.hub.create(&role_binding("RoleBinding", "works", &role, json!({"kind": "User", "name": "limited"}))).await;
    t.hub.cluster.user("limited", &[]).unwrap().write(t.file("limited")).unwrap();
    let kubeconfig = t.file("limited").display().to_string();
    let delete = async |name| t.cli(&format!("delete {name} --ignore-not-found --kubeconfig {kubeconfig}")).await;

    eventually("the role to hold", async || delete("work/web").await, |ran| ran.code == Some(0)).await;
    for name in ["web", "workset/web"] {
        delete(name).await.fails_with("cannot read WorkSet \"web\"");
    }
}
