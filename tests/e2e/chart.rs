//! The files in `deploy/` agree with each other and with the code, and grant enough rights.

use std::fs;

use fleetcast_actors::api;
use fleetcast_actors::sandbox::{AuditLog, Cluster, Sandbox, Tool};
use serde_json::{Value, from_value, json};

use crate::cli_process::{finish, offline};
use crate::harness::chart::*;
use crate::harness::*;

const REGENERATE: &str = "FLEETCAST_REGENERATE=1 cargo test --workspace --test e2e chart::the_plain_manifests";

fn assert_generated(file: &str, contents: &str) {
    let (path, expected) = (format!("{DEPLOY}/{file}"), format!("# Generated. To update it: {REGENERATE}\n{contents}"));
    if std::env::var_os("FLEETCAST_REGENERATE").is_some() {
        fs::write(&path, &expected).expect("write the file");
    }
    let found = fs::read_to_string(&path).unwrap_or_default();
    assert!(documents(&found) == documents(&expected), "deploy/{file} is out of date; run `{REGENERATE}`");
}

fn of_kind<'a>(objects: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| object["kind"] == kind)
}

#[tokio::test]
async fn the_plain_manifests_are_the_chart_and_its_crds_are_the_codes() {
    assert_generated("chart/files/crds.yaml", &offline("crds", "").await.succeeds().stdout);
    assert_generated("manager.yaml", &render("crds.install=false").await);

    let sorted = |yaml: String| {
        let mut objects = documents(&yaml);
        objects.retain(|object| object["kind"] != "Namespace");
        objects.sort_by_key(|object| format!("{} {}", object["kind"], object["metadata"]["name"]));
        objects
    };
    let (chart, plain) = (sorted(render("").await), sorted(tool(Tool::Kustomize, &["build", DEPLOY]).await));
    assert!(chart == plain, "helm and kustomize give different objects");
    let shipped: Vec<_> =
        of_kind(&chart, "CustomResourceDefinition").map(|crd| from_value(crd["spec"].clone()).unwrap()).collect();
    assert!(shipped.len() == api::crds().len() && api::crds().iter().all(|crd| shipped.contains(&crd.spec)));
    let (policy, binding) = api::admission_policy();
    for object in [json!(policy), json!(binding)] {
        let mut same_kind = of_kind(&chart, object["kind"].as_str().unwrap());
        assert_eq!(
            same_kind.find(|it| it["metadata"]["name"] == object["metadata"]["name"]).unwrap()["spec"],
            object["spec"]
        );
    }
    let deployment = of_kind(&chart, "Deployment").next().unwrap();
    assert_eq!(deployment["metadata"]["labels"]["app.kubernetes.io/version"], env!("CARGO_PKG_VERSION"));
}

#[tokio::test]
async fn the_chart_passes_lint_with_every_option_and_refuses_bad_values() {
    let monitoring = "monitoring.serviceMonitor=true,monitoring.prometheusRule=true,monitoring.dashboard=true";
    let everything = format!("{WITH_SEARCH},{monitoring},monitoring.labels.release=main,nodeSelector.disk=fast");
    tool(Tool::Helm, &["lint", "--strict", CHART, "--set", &everything]).await;
    let objects = documents(&render(&everything).await);
    for kind in ["ServiceMonitor", "PrometheusRule", "ConfigMap"] {
        assert_eq!(of_kind(&objects, kind).next().unwrap()["metadata"]["labels"]["release"], "main");
    }
    for (values, cause) in
        [("namespace=a", "namespace"), ("namespaces={A b}", "namespaces"), ("search.enabled=true", "search.tlsSecret")]
    {
        let output = try_tool(Tool::Helm, &["template", CHART, "--set", values]).await;
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
}

#[tokio::test]
async fn for_karmada_the_chart_runs_that_api_with_no_crds_or_rights_and_refuses_what_it_lacks() {
    let karmada = "api=karmada,hub.kubeconfigSecret=hub";
    let objects = documents(&render(&format!("{karmada},karmada.interpretersConfigMap=rules")).await);
    let pod = &of_kind(&objects, "Deployment").next().unwrap()["spec"]["template"]["spec"];
    let args: Vec<String> = from_value(pod["containers"][0]["args"].clone()).unwrap();
    for expected in ["run", "--api=karmada", "--kubeconfig=/etc/fleetcast/hub/kubeconfig"] {
        assert!(args.iter().any(|arg| arg == expected), "{args:?}");
    }
    let folder = pod["containers"][0]["volumeMounts"][1]["mountPath"].as_str().unwrap();
    assert!(
        args.contains(&format!("--karmada-interpreters={folder}")) && pod["volumes"][1]["configMap"]["name"] == "rules"
    );
    for kind in ["CustomResourceDefinition", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"] {
        assert_eq!(of_kind(&objects, kind).next(), None);
    }
    for (values, cause) in [
        ("api=karmada".to_owned(), "needs hub.kubeconfigSecret"),
        ("karmada.interpretersConfigMap=rules".to_owned(), "needs api=karmada"),
        (format!("{karmada},namespaces={{a}}"), "takes no namespaces"),
        (format!("{karmada},{WITH_SEARCH}"), "has no search"),
    ] {
        let output = try_tool(Tool::Helm, &["template", CHART, "--set", &values]).await;
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
}

#[tokio::test]
#[should_panic(expected = "a right that deploy/chart does not grant: list /api/v1/pods")]
async fn a_test_fails_when_its_manager_asks_for_more_than_the_chart_grants() {
    let t = Fixture::builder().manager_stopped().start().await;
    let request = http::Request::get("/api/v1/pods").body(Vec::new()).unwrap();
    t.hub.manager_access().client().unwrap().request_text(request).await.unwrap_err();
}

async fn helm(site: &Site, args: &[&str]) -> String {
    let kubeconfig = format!("--kubeconfig={}", site.cluster.kubeconfig_path().display());
    tool(Tool::Helm, &[args, &[&kubeconfig, "--namespace", &site.namespace]].concat()).await
}

/// Installs the chart in the site's namespace, and returns the Pod that the chart would run. The Pod must meet the
/// `restricted` standard.
async fn install(site: &Site, values: &str) -> Value {
    let enforce = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    site.patch(&reference("v1", "Namespace", &site.namespace), enforce).await;
    helm(site, &["install", "fleetcast", CHART, "--set", values]).await;
    let deployment = site.read(&reference("apps/v1", "Deployment", "fleetcast")).await;
    site.create(&merged(pod("manager"), deployment["spec"]["template"].clone())).await
}

/// Runs the Pod's command as the ServiceAccount in `home`, and returns that account's requests to the hub.
async fn run_pod(t: &Fixture, home: &Site, pod: &Value) -> AuditLog {
    let account = home.cluster.service_account(&home.namespace, "fleetcast").await.expect("get a token");
    account.write(&t.manager.kubeconfig).expect("write the kubeconfig");
    let args = pod["spec"]["containers"][0]["args"]
        .as_array()
        .expect("arguments")
        .iter()
        .map(|arg| arg.as_str().expect("arguments"));
    // The harness passes its own address and kubeconfig.
    let mut flags: Vec<_> =
        args.skip(1).filter(|arg| !arg.starts_with("--http-addr") && !arg.starts_with("--kubeconfig")).collect();
    flags.push("--leader-elect=true");
    t.manager.set_flags(&flags);
    t.manager.serve_all_namespaces();
    let requests = home
        .cluster
        .audit()
        .expect("open the audit log")
        .for_user(format!("system:serviceaccount:{}:fleetcast", home.namespace));
    t.start_manager().await;
    requests
}

/// Takes each of our resources from creation to deletion, with an Event on the way.
async fn assert_rights_suffice(t: &Fixture, mut requests: AuditLog) {
    let settings = config_map("settings", json!({"mode": "fast"}));
    t.deliver("web", &[&settings]).await;
    t.create_work("clash", json!({"manifests": [settings]})).await;
    eventually("an Event", async || t.hub.list("v1", "Event").await, |events| !events.is_empty()).await;
    t.remove_work("clash").await;
    t.remove_work("web").await;
    t.a.wait_gone(&settings).await;

    let set = work_set("everywhere");
    let template = json!({"manifests": [settings], "defaultNamespace": t.namespace});
    t.hub.create(&merged(set.clone(), json!({"spec": {"clusterSelector": {}, "template": template}}))).await;
    t.hub.wait(&set, "to be ready", |set| condition(set, "Ready")["status"] == "True").await;
    for object in [set, member_cluster("a")] {
        t.hub.delete(&object).await;
        t.hub.wait_gone(&object).await;
    }
    assert!(t.manager.terminate().await.success());

    let mut requests = requests.read().expect("read the audit log");
    assert!(requests.iter().any(|request| request.resource == "leases"), "the account's requests are in the log");
    requests.retain(|request| request.code == 403);
    assert_eq!(requests, []);
}

async fn may_list_secrets(hub: &Cluster, home: &str, namespace: &str) -> bool {
    let client = hub.service_account(home, "fleetcast").await.expect("get a token").client().expect("create a client");
    let secrets = kube::Api::<k8s_openapi::api::core::v1::Secret>::namespaced(client, namespace);
    secrets.list_metadata(&Default::default()).await.is_ok()
}

#[tokio::test]
async fn a_default_install_runs_on_its_own_rights_and_uninstalling_keeps_the_resources() {
    let servers = Sandbox::builder().cluster("hub").start().await.unwrap();
    let mut t = Fixture::builder().manager_stopped().start().await;
    t.hub = Site::open(servers.cluster("hub").unwrap(), &t.namespace).await;
    let home = Site::open(t.hub.cluster.clone(), "fleetcast-system").await;
    let pod = install(&home, "").await;
    let requests = run_pod(&t, &home, &pod).await;
    t.register("a", &t.a.manager_access()).await;
    assert_rights_suffice(&t, requests).await;

    t.create_work("kept", json!({"manifests": []})).await;
    helm(&home, &["upgrade", "fleetcast", CHART, "--set", "replicas=3"]).await;
    helm(&home, &["uninstall", "fleetcast"]).await;
    let deployment = reference("apps/v1", "Deployment", "fleetcast");
    assert_eq!(home.get(&deployment).await, None);
    t.hub.read(&work("kept")).await;
    let (policy, binding) = api::admission_policy();
    for kept in [json!(policy), json!(binding)] {
        t.hub.read(&kept).await;
    }

    let kubeconfig = format!("--kubeconfig={}", home.cluster.kubeconfig_path().display());
    tool(Tool::Kubectl, &["apply", "--server-side", "-k", DEPLOY, &kubeconfig]).await;
    home.read(&deployment).await;
    tool(Tool::Kubectl, &["delete", "-f", &format!("{DEPLOY}/manager.yaml"), &kubeconfig]).await;
    t.hub.read(&work("kept")).await;
}

/// The hub holds an account for one namespace, and the manager runs in the member.
#[tokio::test]
async fn a_manager_inside_a_member_pulls_its_works_with_rights_in_one_hub_namespace() {
    let t = Fixture::builder().controllers().manager_stopped().start().await;
    let namespaces = format!("namespaces={{{}}}", t.namespace);
    install(&t.hub, &format!("{namespaces},replicas=0,crds.install=false,userRoles.create=false")).await;
    let pod = install(&t.a, &format!("{namespaces},hub.kubeconfigSecret=hub")).await;
    assert!(pod["spec"]["volumes"].as_array().unwrap().iter().any(|volume| volume["secret"]["secretName"] == "hub"));

    // The relay plays the member's in-cluster address, which only the manager can reach.
    t.hub.delete(&member_cluster("a")).await;
    t.hub.delete(&secret("a", json!({}))).await;
    t.a.relay.cut();
    let mut join = t.cli_command(&format!("join a --server {}", t.a.manager_access().url()));
    join.arg("--member-kubeconfig").arg(t.a.cluster.kubeconfig_path());
    finish(join, String::new()).await.succeeds();
    t.a.relay.restore();

    let requests = run_pod(&t, &t.hub, &pod).await;
    assert_rights_suffice(&t, requests).await;
    assert!(may_list_secrets(&t.hub.cluster, &t.namespace, &t.namespace).await);
    assert!(!may_list_secrets(&t.hub.cluster, &t.namespace, "kube-system").await);
    assert!(!may_list_secrets(&t.a.cluster, &t.namespace, &t.namespace).await, "its own account has no rights");
}
