//! Charts and kustomizations as input, the choice of what `status` shows, and `version`.

use fleetcast_actors::sandbox::Tool;
use serde_json::{Value, json};

use crate::cli_process::offline;
use crate::harness::*;
use crate::terminal::Terminal;

async fn terminal(t: &Fixture, tool: Tool) -> Terminal {
    let mut terminal = Terminal::new();
    terminal.install(tool).await;
    terminal.export("KUBECONFIG", &t.hub.cluster.kubeconfig_path().to_string_lossy());
    terminal.export("HOME", &terminal.path("home").to_string_lossy());
    terminal.export("NAMESPACE", &t.namespace);
    terminal
}

#[tokio::test]
async fn a_chart_is_rendered_for_the_stored_namespace_and_the_members_kubernetes_with_its_crds_and_hooks() {
    let t = Fixture::new().await;
    t.wait_member_ready("a", "True").await;
    let mut terminal = terminal(&t, Tool::Helm).await;
    let data = json!({"in": "{{ .Release.Namespace }}", "mode": "{{ .Values.mode }}", "on": "{{ .Capabilities.KubeVersion }}"});
    let (settings, crd) = (config_map("{{ .Release.Name }}", data), widget_crd(&t.group()));
    let hook = |name, event| annotated(config_map(name, json!({})), "helm.sh/hook", event);
    terminal.write("chart/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}");
    terminal.write("chart/crds/widgets.yaml", &crd);
    terminal.write("chart/templates/settings.yaml", &settings);
    terminal.write("chart/templates/hook.yaml", hook("before", "pre-install"));
    terminal.write("chart/templates/test.yaml", hook("check", "test"));
    terminal.write("one, two.yaml", "mode: slow");
    terminal.write("fast.yaml", "mode: fast");

    let flags = r#"web --chart ./chart --chart-values 'one, two.yaml' --cluster a -n "$NAMESPACE""#;
    let applied = terminal.enter(&format!(r#"fleetcast apply {flags} --default-namespace "$NAMESPACE" --wait"#)).await;
    assert!(applied.stdout.contains("3 objects"), "{applied:#?}");
    let live = t.a.read(&config_map("web", json!({}))).await["data"].take();
    let member = t.hub.read(&member_cluster("a")).await;
    let minor = member["status"]["kubernetesVersion"].as_str().unwrap().split('.').nth(1).unwrap();
    assert_eq!(live, json!({"in": t.namespace, "mode": "slow", "on": format!("v1.{minor}.0")}));
    t.a.read(&crd).await;
    t.a.read(&hook("before", "")).await;

    terminal.enter(&format!("fleetcast diff {flags}")).await;
    for values in ["fast.yaml", "- < fast.yaml"] {
        let diff = terminal.try_enter(&format!("fleetcast diff {flags} --chart-values {values}")).await;
        assert!(diff.code == Some(1) && diff.stdout.contains("+     data.mode: fast"), "{diff:#?}");
    }
    terminal.try_enter(&format!("fleetcast apply {flags} --chart-values - -f - < fast.yaml")).await.fails_with("both");
    terminal
        .try_enter(&format!("fleetcast apply {flags} --chart-values missing.yaml"))
        .await
        .fails_with("missing.yaml");
    terminal
        .try_enter(&format!("f=$(command -v fleetcast); PATH=/nonexistent $f apply {flags}"))
        .await
        .fails_with("needs helm");
}

#[tokio::test]
async fn a_kustomization_is_built_with_kustomize_or_else_with_kubectl() {
    let t = Fixture::new().await;
    for (tool, name) in [(Tool::Kustomize, "one"), (Tool::Kubectl, "two")] {
        let mut terminal = terminal(&t, tool).await;
        let generator = json!([{"name": name, "options": {"disableNameSuffixHash": true}, "literals": ["mode=fast"]}]);
        terminal.write("prod/kustomization.yaml", json!({"namespace": t.namespace, "configMapGenerator": generator}));
        let only_this_tool = r#"PATH=$(dirname "$(command -v fleetcast)")"#;
        let flags = format!(r#"{name} -k prod --cluster a -n "$NAMESPACE""#);
        terminal.enter(&format!("{only_this_tool}; fleetcast apply {flags} --wait; fleetcast diff {flags}")).await;
        assert_eq!(t.a.read(&config_map(name, json!({}))).await["data"]["mode"], "fast");
    }
}

#[tokio::test]
async fn status_shows_some_members_or_all_namespaces_with_problems_first() {
    let t = Fixture::builder().two_members().start().await;
    t.hub.patch(&member_cluster("b"), json!({"metadata": {"labels": {"env": "prod"}}})).await;
    t.cli_apply("all --all --wait", &[&config_map("everywhere", json!({}))]).await.succeeds();
    t.create_work("broken", json!({"cluster": "b", "manifests": [reference("example.com/v1", "Unserved", "x")]})).await;
    t.wait_condition("broken", "Applied", "False").await;
    let first_words = async |words: &str| -> Vec<String> {
        let shown = t.cli(words).await.succeeds().stdout;
        shown
            .lines()
            .filter_map(|line| line.split(' ').next())
            .filter(|word| !word.is_empty())
            .map(str::to_owned)
            .collect()
    };
    assert_eq!(first_words("status").await, ["MEMBER", "a", "b", "NAME", "work/broken", "workset/all"]);
    assert_eq!(first_words("status --cluster a").await, ["MEMBER", "a", "NAME", "workset/all"]);
    assert_eq!(first_words("status -l env=prod").await, ["MEMBER", "b", "NAME", "work/broken", "workset/all"]);
    assert_eq!(first_words("status all -l env=prod").await, ["MEMBER", "b", "NAME", "workset/all"]);
    assert!(t.cli("status all --cluster a").await.succeeds().row("ConfigMap/everywhere").contains("Ready"));
    t.cli("status --cluster typo").await.fails_with("no member \"typo\"");

    let other = Site::open(t.hub.cluster.clone(), &format!("{}-other", t.namespace)).await;
    other
        .create(&merged(
            member_cluster("far"),
            json!({"spec": {"secretRef": {"name": "far"}}, "metadata": {"labels": {&t.namespace: "yes"}}}),
        ))
        .await;
    let everywhere = t.cli(&format!("status -A -l {}", t.namespace)).await.succeeds();
    assert!(everywhere.row(&other.namespace).contains("far Pending"), "{}", everywhere.stdout);
}

#[tokio::test]
async fn version_gives_the_clients_and_the_managers() {
    let version = env!("CARGO_PKG_VERSION");
    assert_eq!(offline("version --client", "").await.succeeds().stdout, format!("Client: {version}\n"));
    let t = Fixture::builder().manager_stopped().start().await;
    assert_eq!(
        t.cli("version").await.fails_with("no manager has reported").row("Client"),
        format!("Client: {version}")
    );
    t.start_manager().await;
    t.wait_member_ready("a", "True").await;
    let versions: Value = serde_json::from_str(&t.cli("version -o json").await.succeeds().stdout).unwrap();
    assert_eq!(versions, json!({"client": version, "manager": version}));
}
