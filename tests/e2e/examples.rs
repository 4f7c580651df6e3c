//! Runs each program in `examples/` as its reader would.
#![cfg(test)]

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::LazyLock;

use fleetcast_actors::sandbox::Tool;
use serde_json::{Value, json};

use crate::cli_process::isolated;
use crate::harness::{Fixture, config_map, eventually, merged, reference, uid};

/// Builds the examples, which cargo does not do for a single test target. After a run of all targets, they are already
/// built.
static BUILT: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--workspace", "--examples", "--offline", "--message-format=json-render-diagnostics"]);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    // Some build scripts run again if they see the environment variables that cargo sets for a test.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    let built = cargo.output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    serde_json::Deserializer::from_slice(&built.stdout).into_iter().map(Result::unwrap).collect()
});

/// An example that runs in a folder of the test's, with the fixture's hub as its current context.
struct Example {
    child: Child,
    output: PathBuf,
}

impl Example {
    fn start(t: &Fixture, name: &str, members: &[&str]) -> Self {
        let built = BUILT.iter().find(|built| built["target"]["name"] == name && built["executable"].is_string());
        let (folder, output) = (t.file("folder"), t.file("output"));
        fs::create_dir_all(&folder).unwrap();
        t.hub.manager_access().write(folder.join("hub")).unwrap();
        let mut command = isolated(built.unwrap()["executable"].as_str().unwrap());
        for (member, site) in t.members().filter(|(member, _)| members.contains(member)) {
            site.manager_access().write(folder.join(member)).unwrap();
            command.arg(format!("{member}={member}"));
        }
        let file = File::create(&output).unwrap();
        command.current_dir(&folder).env("KUBECONFIG", folder.join("hub"));
        command.stdout(file.try_clone().unwrap()).stderr(file);
        Self { child: t.sandbox().spawn(&mut command).unwrap(), output }
    }

    async fn wait_to_print(&self, text: &str) {
        let read = async || fs::read_to_string(&self.output).unwrap();
        eventually(&format!("the example to print {text:?}"), read, |output| output.contains(text)).await;
    }

    async fn succeeds(mut self) -> String {
        let probe = async || (self.child.try_wait().unwrap(), fs::read_to_string(&self.output).unwrap());
        let (exit, output) = eventually("the example to end", probe, |(exit, _)| exit.is_some()).await;
        assert!(exit.unwrap().success(), "{output}");
        output
    }
}

impl Drop for Example {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

async fn two_members() -> Fixture {
    Fixture::builder().two_members().manager_stopped().start().await
}

#[tokio::test]
async fn deliver_reaches_each_member_and_writes_nothing_on_a_second_run() {
    let t = two_members().await;
    let output = Example::start(&t, "deliver", &["a", "b"]).succeeds().await;
    assert_eq!(output, "a: 1 of 1 ready\nb: 1 of 1 ready\n");
    let hello = merged(reference("v1", "ConfigMap", "hello"), json!({"metadata": {"namespace": "default"}}));
    for (_, member) in t.members() {
        assert_eq!(member.read(&hello).await["data"]["to"], "all");
    }
    let mark = t.mark();
    assert_eq!(Example::start(&t, "deliver", &["a", "b"]).succeeds().await, output);
    mark.assert_no_writes();
}

#[tokio::test]
async fn member_actor_reports_what_comes_and_goes_on_each_member() {
    let t = two_members().await;
    let example = Example::start(&t, "member_actor", &["a", "b"]);
    let counted = config_map("counted", json!({}));
    for (name, member) in t.members() {
        example.wait_to_print(&format!("{name}: synced, with ")).await;
        member.create(&counted).await;
        example.wait_to_print(&format!("{name}: + {}/counted\n", t.namespace)).await;
        member.delete(&counted).await;
        example.wait_to_print(&format!("{name}: - {}/counted\n", t.namespace)).await;
    }
}

#[tokio::test]
async fn fleet_controller_keeps_a_quota_in_each_teams_namespace_and_then_rests() {
    let t = two_members().await;
    let (namespace, quota) = (reference("v1", "Namespace", &t.namespace), reference("v1", "ResourceQuota", "team"));
    let label = json!({"metadata": {"labels": {"team": "shop"}}});
    t.a.patch(&namespace, label.clone()).await;
    let example = Example::start(&t, "fleet_controller", &["a", "b"]);
    let first = t.a.wait_exists(&quota).await;
    t.a.delete(&quota).await;
    t.a.wait(&quota, "to be restored", |live| uid(live) != uid(&first)).await;
    t.a.patch(&quota, json!({"spec": {"hard": {"pods": "1"}}})).await;
    t.a.wait(&quota, "to be repaired", |live| live["spec"]["hard"]["pods"] == "100").await;
    assert_eq!(t.b().get(&quota).await, None);

    drop(example);
    let (mark, example) = (t.mark(), Example::start(&t, "fleet_controller", &["a", "b"]));
    t.a.wait_watches("resourcequotas", 1).await;
    t.b().patch(&namespace, label).await;
    example.wait_to_print(&format!("b: set the quota of {}\n", t.namespace)).await;
    assert_eq!(t.b().read(&quota).await["spec"]["hard"]["pods"], "100");
    assert!(mark.writes_to("a").is_empty(), "{:#?}", mark.writes());
}

#[tokio::test]
async fn project_operator_delivers_suspends_and_reports_only_changes() {
    let t = two_members().await;
    t.hub.grant("cluster-admin").await;
    let operator = Example::start(&t, "project_operator", &["a", "b"]);
    let project = |name| {
        let spec = json!({"clusters": ["a", "b"], "image": "app:1", "replicas": 2});
        merged(reference("example.com/v1", "Project", name), json!({"spec": spec}))
    };
    let app = merged(reference("apps/v1", "Deployment", "app"), json!({"metadata": {"namespace": "project-shop"}}));
    let (shop, barrier) = (project("project-shop"), project("barrier-project"));
    eventually("the CRD to be served", async || t.hub.try_create(&shop).await, Result::is_ok).await.unwrap();
    for (_, member) in t.members() {
        member.mark_ready(&app).await;
    }
    let ready = t.hub.wait(&shop, "to be ready", |shop| shop["status"]["ready"] == true).await;
    assert_eq!(ready["status"]["objects"][1]["status"]["readyReplicas"], 4);

    // Both a restart and another Project's statuses make the operator reconcile this Project.
    drop(operator);
    let mark = t.mark();
    let _operator = Example::start(&t, "project_operator", &["a", "b"]);
    t.hub.create(&barrier).await;
    for generation in 1..=2 {
        t.hub.patch(&barrier, json!({"spec": {"replicas": generation + 1}})).await;
        t.hub.wait(&barrier, "to have a status", |live| live["status"]["observedGeneration"] == generation).await;
    }
    let writes: Vec<_> = mark.writes().into_iter().filter(|write| write.name == "project-shop").collect();
    assert!(writes.is_empty(), "{writes:#?}");

    t.hub.patch(&shop, json!({"metadata": {"annotations": {"example.com/suspended": "true"}}})).await;
    for (_, member) in t.members() {
        let stopped = member.wait(&app, "to be scaled down", |app| app["spec"]["replicas"] == 0).await;
        assert_eq!(stopped["metadata"]["annotations"]["example.com/suspended"], "true");
        member.mark_ready(&app).await;
    }
    t.hub.wait(&shop, "to be suspended", |shop| shop["status"]["suspended"] == true).await;

    let resume = json!({"metadata": {"annotations": {"example.com/suspended": null}}, "spec": {"clusters": ["a"]}});
    t.hub.patch(&shop, resume).await;
    t.a.wait(&app, "to be scaled up", |app| app["spec"]["replicas"] == 2).await;
    t.b().wait_gone(&app).await;
    t.hub.delete(&shop).await;
    t.hub.wait_gone(&shop).await;
    assert_eq!(t.a.get(&app).await, None);
}

#[tokio::test]
async fn single_cluster_finishes_its_tour_in_a_sandbox_of_its_own() {
    let t = Fixture::builder().manager_stopped().start().await;
    // The example has no proxy settings, so it could not download this program. The fixture has installed the other
    // servers.
    Tool::KubeControllerManager.path().await.unwrap();
    let example = Example::start(&t, "single_cluster", &[]);
    for step in ["the member is Ready", "the Service is back", "2 Pods run", "it is pruned"] {
        example.wait_to_print(step).await;
    }
    assert!(example.succeeds().await.contains("the member has left"));
}
