//! The sandbox does what the other tests rely on.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::{Command, Stdio};
use std::time::Duration;

use fleetcast_actors::sandbox::{Access, AuditStage, ClusterOptions, Error, Sandbox, Tool};
use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ListParams, PostParams, WatchEvent, WatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::harness::*;

async fn shared_site(cluster: &str, namespace: &str) -> Site {
    Site::open(shared_sandbox().await.cluster(cluster).expect("a shared cluster"), namespace).await
}

fn client(access: &Access) -> Client {
    access.client().expect("create a client")
}

fn config_maps(access: &Access, namespace: &str) -> Api<ConfigMap> {
    Api::namespaced(client(access), namespace)
}

fn refusal<T: std::fmt::Debug>(result: kube::Result<T>) -> u16 {
    match result {
        Err(kube::Error::Api(status)) => status.code,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

async fn watch(api: &Api<ConfigMap>) -> BoxStream<'static, kube::Result<WatchEvent<ConfigMap>>> {
    let now = api.list(&ListParams::default()).await.expect("list").metadata.resource_version.expect("a version");
    api.watch(&WatchParams::default().disable_bookmarks(), &now).await.expect("watch").boxed()
}

/// A stalled request never ends, so a slow machine cannot make this test fail.
async fn stalls(request: impl Future) -> bool {
    tokio::time::timeout(Duration::from_millis(300), request).await.is_err()
}

#[tokio::test]
async fn tls_and_rbac_are_enforced() {
    let site = shared_site("a", "sandbox-rbac").await;
    let user = site.cluster.user(&site.user, &["red", "green", "blue"]).unwrap();
    let me = Api::<SelfSubjectReview>::all(client(&user)).create(&PostParams::default(), &Default::default()).await;
    let me = me.unwrap().status.unwrap().user_info.unwrap();
    assert_eq!(me.username.unwrap(), site.user);
    assert_eq!(me.groups.unwrap(), ["red", "green", "blue", "system:authenticated"]);

    let list = async |access: &Access| config_maps(access, &site.namespace).list(&ListParams::default()).await;
    assert_eq!(refusal(list(&user).await), 403);
    site.grant("cluster-admin").await;
    list(&user).await.unwrap();
    assert_eq!(refusal(list(&user.with_token("wrong")).await), 401);

    site.create(&reference("v1", "ServiceAccount", "robot")).await;
    let robot = site.cluster.service_account(&site.namespace, "robot").await.unwrap();
    assert!(list(&robot).await.unwrap_err().to_string().contains("system:serviceaccount:sandbox-rbac:robot"));

    let trusts_another_ca = shared_sandbox().await.cluster("b").unwrap().admin().via(&site.relay);
    assert!(format!("{:?}", list(&trusts_another_ca).await).contains("InvalidCertificate"));
}

#[tokio::test]
async fn clusters_are_separate_and_kubectl_reaches_them() {
    let (a, b) = (shared_site("a", "sandbox-kubectl").await, shared_site("b", "sandbox-kubectl").await);
    a.create(&pod("only-on-a")).await;
    assert_eq!(b.get(&pod("only-on-a")).await, None);

    let mut kubectl = Command::new(Tool::Kubectl.path().await.unwrap());
    kubectl.arg("--kubeconfig").arg(a.cluster.kubeconfig_path());
    kubectl.arg("--cache-dir").arg(shared_sandbox().await.dir().join("kubectl.cache"));
    let output = kubectl.args(["get", "pods", "-n", &a.namespace, "-o", "name"]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "pod/only-on-a\n", "{output:?}");

    for name in ["a", "", "../up"] {
        assert!(matches!(shared_sandbox().await.add_cluster(name).await, Err(Error::ClusterName { .. })));
    }
}

#[tokio::test]
async fn the_audit_log_shows_one_users_requests_and_watches() {
    let t = Fixture::builder().manager_stopped().start().await;
    let (mut log, mark) = (t.a.audit(), t.mark());
    let api = config_maps(&t.a.manager_access(), &t.namespace);
    t.a.create(&config_map("by-admin", json!({}))).await;
    api.create(&PostParams::default(), &serde_json::from_value(config_map("x", json!({}))).unwrap()).await.unwrap();
    api.get("missing").await.unwrap_err();

    let events = log.read().unwrap();
    let seen: Vec<_> = events.iter().map(|e| (&*e.verb, &*e.resource, &*e.namespace, &*e.name, e.code)).collect();
    let namespace = &*t.namespace;
    assert_eq!(seen, [("create", "configmaps", namespace, "x", 201), ("get", "configmaps", namespace, "missing", 404)]);
    assert!(events.iter().all(|event| event.stage == AuditStage::Complete));
    assert_eq!(log.read().unwrap(), []);
    assert_eq!((mark.writes_to("a").len(), mark.writes_to("hub").len(), mark.gets().len()), (1, 0, 1));

    let events = watch(&api).await;
    eventually("the watch to open", async || t.a.open_watches(), |open| open.len() == 1).await;
    drop(events);
    eventually("the watch to close", async || t.a.open_watches(), Vec::is_empty).await;
}

#[tokio::test]
async fn a_relay_cuts_holds_swallows_and_restores() {
    let site = shared_site("b", "sandbox-relay").await;
    let (relay, access) = (&site.relay, site.cluster.admin().via(&site.relay));
    let ask = async || client(&access).apiserver_version().await;
    let connections = async |count| eventually("connections", async || relay.connections(), |n| *n == count).await;
    let api = config_maps(&access, &site.namespace);

    let mut events = watch(&api).await;
    assert_ne!(relay.connections(), 0);
    relay.hold();
    site.create(&config_map("held", json!({}))).await;
    let mut held = pin!(ask());
    assert!(stalls(&mut held).await && stalls(events.next()).await);
    relay.restore();
    held.await.unwrap();
    events.next().await.unwrap().unwrap();

    relay.swallow();
    site.create(&config_map("swallowed", json!({}))).await;
    ask().await.unwrap();
    assert!(stalls(events.next()).await);
    relay.drop_connections();
    assert!(!matches!(events.next().await, Some(Ok(_))));
    connections(0).await;

    let _events = watch(&api).await;
    relay.cut();
    connections(0).await;
    ask().await.unwrap_err();
    relay.restore();
    ask().await.unwrap();
}

#[tokio::test]
async fn a_cluster_freezes_stops_and_restarts_with_its_data() {
    let start = Sandbox::builder().cluster("solo").etcd_request_limit(200_000).start();
    // Start on a runtime that ends at once, to show that the sandbox does not need that runtime.
    let elsewhere = || tokio::runtime::Runtime::new().unwrap().block_on(start);
    let sandbox = tokio::task::spawn_blocking(elsewhere).await.unwrap().unwrap();
    let site = Site::open(sandbox.cluster("solo").unwrap(), "default").await;
    let (cluster, first_admin) = (&site.cluster, site.cluster.admin());
    let api = config_maps(&first_admin.via(&site.relay), "default");
    let kept = site.create(&config_map("kept", json!({}))).await;
    let too_large = site.try_create(&config_map("large", json!({"text": "x".repeat(250_000)}))).await;
    assert!(too_large.unwrap_err().to_string().contains("too large"));

    cluster.freeze().unwrap();
    let mut frozen = pin!(api.get("kept"));
    assert!(stalls(&mut frozen).await);
    cluster.thaw().unwrap();
    frozen.await.unwrap();

    let mut log = cluster.audit().unwrap();
    let _events = watch(&api).await;
    let mut open_watches = async || log.read().map(|_| log.open_watches().count()).unwrap();
    eventually("the watch to open", &mut open_watches, |count| *count == 1).await;
    cluster.stop().unwrap();
    assert_eq!(open_watches().await, 0);
    api.get("kept").await.unwrap_err();
    assert!(matches!(cluster.freeze(), Err(Error::Stopped { .. })));

    sandbox.compact().await.unwrap();
    site.restart().await;
    config_maps(&first_admin, "default").get("kept").await.unwrap();
    let then = ListParams::default().at(kept["metadata"]["resourceVersion"].as_str().unwrap());
    let then = then.matching(kube::api::VersionMatch::Exact);
    assert_eq!(refusal(config_maps(&first_admin, "default").list(&then).await), 410);

    cluster.restart_with_new_ca().await.unwrap();
    site.reconnect();
    assert_eq!(cluster.admin().url(), first_admin.url());
    assert_eq!(site.read(&kept).await, kept);
    config_maps(&first_admin, "default").get("kept").await.unwrap_err();

    let dir = sandbox.dir().to_owned();
    drop(sandbox);
    wait_nothing_left(&dir).await;
}

#[tokio::test]
async fn workloads_get_running_pods_that_go_when_deleted() {
    let site = Site::open(shared_workloads().await.clone(), "sandbox-pods").await;
    let (web, agent, task) = (deployment("web", 2), workload("DaemonSet", "agent"), job("task"));
    let held = merged(pod("held"), json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    for object in [&web, &agent, &task, &held] {
        site.create(object).await;
    }
    site.wait(&web, "to be available", |web| web["status"]["availableReplicas"] == 2).await;
    site.wait(&agent, "to be ready on both Nodes", |agent| agent["status"]["numberReady"] == 2).await;
    site.wait(&task, "to run", |task| task["status"]["ready"] == 1).await;
    let pods = async || site.list("v1", "Pod").await;
    let is_running = |pod: &Value| pod["status"]["phase"] == "Running" && pod["status"]["podIP"].is_null();
    eventually("six running Pods", pods, |pods| pods.len() == 6 && pods.iter().all(is_running)).await;

    for object in [&held, &web, &agent, &task] {
        site.delete(object).await;
    }
    let left = eventually("one Pod to be left", pods, |pods| pods.len() == 1).await;
    assert!(left[0]["metadata"]["name"] == "held" && is_running(&left[0]));
    site.patch(&held, json!({"metadata": {"finalizers": null}})).await;
    site.wait_gone(&held).await;
}

#[tokio::test]
async fn nothing_is_left_after_the_parent_is_killed() {
    const AS_PARENT: &str = "FLEETCAST_TEST_AS_PARENT";
    if std::env::var_os(AS_PARENT).is_some() {
        let sandbox = Sandbox::builder().cluster(ClusterOptions::new("solo").without_audit()).start().await.unwrap();
        sandbox.cluster("solo").unwrap().freeze().unwrap();
        println!("\nsandbox={}", sandbox.dir().display());
        // This returns only if the parent test has gone.
        std::io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }

    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "sandbox::nothing_is_left_after_the_parent_is_killed", "--nocapture"]);
    let mut parent = command.env(AS_PARENT, "1").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(parent.stdout.take().unwrap()).lines().map(Result::unwrap);
    let dir = lines.find_map(|line| line.strip_prefix("sandbox=").map(PathBuf::from)).unwrap();
    assert_eq!(processes_in(&dir).len(), 2, "etcd and the API server run there");

    parent.kill().unwrap();
    parent.wait().unwrap();
    wait_nothing_left(&dir).await;
}

async fn wait_nothing_left(dir: &Path) {
    retry("the folder and the processes to go", async || match (dir.exists(), processes_in(dir)) {
        (false, processes) if processes.is_empty() => Ok(()),
        left => Err(format!("{left:?}")),
    })
    .await;
}

/// The processes whose working folder is or was in `dir`.
fn processes_in(dir: &Path) -> Vec<PathBuf> {
    let name = dir.file_name().expect("a named folder").to_string_lossy();
    let works_there =
        |process: &PathBuf| process.join("cwd").read_link().is_ok_and(|cwd| cwd.to_string_lossy().contains(&*name));
    std::fs::read_dir("/proc").expect("read /proc").flatten().map(|entry| entry.path()).filter(works_there).collect()
}
