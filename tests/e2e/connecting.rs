//! A kubeconfig that works with kubectl works here, and so do the oldest releases of Kubernetes that the manual names.

use std::fs;
use std::net::TcpListener;

use fleetcast_actors::api;
use fleetcast_actors::sandbox::{Access, ClusterOptions, Sandbox};
use serde_json::{Value, json};

use crate::cli_join::as_admin;
use crate::cli_process::{BINARY, Ran, finish, isolated};
use crate::harness::proxy::{Proxy, Tunnel};
use crate::harness::*;

fn with_user(access: &Access, user: Value) -> String {
    let mut kubeconfig = json!(access.kubeconfig());
    kubeconfig["users"][0]["user"] = user;
    kubeconfig.to_string()
}

/// A plugin that prints the token in the test's file `token`, and adds a line to its file `runs`.
fn token_plugin(t: &Fixture) -> Value {
    let script = r#"echo >> "$1"; printf '{"kind":"ExecCredential","status":{"token":"%s"}}' "$(cat "$0")""#;
    let args = json!(["-c", script, t.file("token"), t.file("runs")]);
    json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": args}})
}

fn plugin_runs(t: &Fixture) -> usize {
    fs::read_to_string(t.file("runs")).unwrap_or_default().len()
}

/// The token of a new ServiceAccount that may do anything.
async fn admin_token(site: &Site, name: &str) -> String {
    site.create(&reference("v1", "ServiceAccount", name)).await;
    let subject = json!({"kind": "ServiceAccount", "namespace": site.namespace, "name": name});
    let binding = format!("{}-{name}", site.namespace);
    site.create(&role_binding("ClusterRoleBinding", &binding, &rbac("ClusterRole", "cluster-admin"), subject)).await;
    let access = site.cluster.service_account(&site.namespace, name).await.expect("get a token");
    json!(access.kubeconfig())["users"][0]["user"]["token"].as_str().expect("a token").to_owned()
}

async fn fleetcast(words: &str, environment: &[(&str, &str)]) -> Ran {
    let mut command = isolated(BINARY);
    command.args(words.split(' ')).envs(environment.iter().copied());
    finish(command, String::new()).await
}

#[tokio::test]
async fn a_revoked_token_shows_in_readiness_and_is_renewed_from_its_plugin() {
    let t = Fixture::builder().manager_stopped().start().await;
    fs::write(t.file("token"), admin_token(&t.hub, "first").await).unwrap();
    fs::write(&t.manager.kubeconfig, with_user(&t.hub.manager_access(), token_plugin(&t))).unwrap();
    t.start_manager().await;
    t.deliver("app", &[&config_map("settings", json!({"mode": "1"}))]).await;
    assert_eq!(plugin_runs(&t), 1);

    t.hub.delete(&reference("v1", "ServiceAccount", "first")).await;
    let readiness = async || {
        // The server caches a token for ten seconds, and an open watch outlives it.
        t.hub.relay.drop_connections();
        t.manager.get("/readyz").await
    };
    eventually("the lockout to show", readiness, |(code, body)| {
        *code == 503 && body.contains("refuses the credentials")
    })
    .await;
    assert!(t.manager.get("/metrics").await.1.contains("fleetcast_hub_locked_out 1\n"));
    fs::write(t.file("token"), admin_token(&t.hub, "second").await).unwrap();
    t.manager.wait_ready().await;
    t.redeliver("app", &[&config_map("settings", json!({"mode": "2"}))]).await;
}

#[tokio::test]
async fn the_plugin_of_a_member_that_is_down_runs_once_and_a_failing_one_is_named() {
    let t = Fixture::builder().flags(&["--allow-exec-plugins", "--unreachable-after=3s"]).start().await;
    let use_user = async |user| {
        t.hub.apply("tests", &secret("a", json!({"kubeconfig": with_user(&t.a.manager_access(), user)}))).await;
    };
    fs::write(t.file("token"), admin_token(&t.a, "plugin").await).unwrap();
    t.a.relay.cut();
    use_user(token_plugin(&t)).await;
    eventually("the plugin to run", async || plugin_runs(&t), |runs| *runs > 0).await;
    t.wait_member("a", "Unreachable", "").await;
    t.a.relay.restore();
    t.wait_member_ready("a", "True").await;
    assert_eq!(plugin_runs(&t), 1);

    use_user(merged(token_plugin(&t), json!({"exec": {"args": ["-c", "echo hunter2; exit 3"]}}))).await;
    let member = t.wait_member("a", "BadCredentials", "the exec plugin \"sh\" failed (exit status: 3)").await;
    assert!(!member.to_string().contains("hunter2"));
}

#[tokio::test]
async fn a_token_file_may_end_in_a_newline_and_flags_may_come_before_the_command() {
    let t = Fixture::builder().manager_stopped().flags(&["--leader-elect=true"]).start().await;
    fs::write(t.file("token"), admin_token(&t.hub, "file").await + "\n").unwrap();
    fs::write(&t.manager.kubeconfig, with_user(&t.hub.manager_access(), json!({"tokenFile": t.file("token")})))
        .unwrap();
    t.start_manager().await;
    t.deliver("app", &[&config_map("settings", json!({}))]).await;
    let words = format!("--kubeconfig {} -n {} --context=hub status", t.manager.kubeconfig.display(), t.namespace);
    assert!(fleetcast(&words, &[]).await.succeeds().stdout.contains("app"));
}

#[tokio::test]
async fn a_server_whose_certificate_is_its_own_ca_is_trusted_under_its_own_name_only() {
    let t = Fixture::builder().flags(&["--unreachable-after=3s"]).start().await;
    let (_proxy, kubeconfig) = Proxy { is_its_own_ca: true, ..Proxy::default() }.start(&t.a).await;
    let mut misnamed: Value = serde_json::from_str(&kubeconfig).unwrap();
    misnamed["clusters"][0]["cluster"]["tls-server-name"] = json!("other.example.com");
    t.hub.apply("tests", &secret("a", json!({"kubeconfig": misnamed.to_string()}))).await;
    t.wait_member("a", "Unreachable", "not valid for name").await;
    t.hub.apply("tests", &secret("a", json!({"kubeconfig": kubeconfig}))).await;
    t.deliver("app", &[&config_map("settings", json!({}))]).await;
    fs::write(t.file("own-ca"), kubeconfig).unwrap();
    fleetcast(&format!("status --kubeconfig {}", t.file("own-ca").display()), &[])
        .await
        .fails_with("not a Fleetcast hub");
}

#[tokio::test]
async fn proxies_are_chosen_as_kubectl_chooses_them_and_join_keeps_a_proxy_url() {
    let t = Fixture::builder().controllers().flags(&["--allow-proxy"]).start().await;
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let hub = format!("--kubeconfig {} -n {}", t.hub.cluster.kubeconfig_path().display(), t.namespace);
    let environment = [("HTTPS_PROXY", &*format!("http://{closed}")), ("NO_PROXY", "example.com,")];
    fleetcast(&format!("status {hub}"), &environment).await.succeeds();

    let tunnel = Tunnel::start(t.a.relay.addr()).await;
    let mut kubeconfig = json!(t.a.cluster.admin().kubeconfig());
    kubeconfig["clusters"][0]["cluster"]["server"] = json!(format!("https://{closed}"));
    kubeconfig["clusters"][0]["cluster"]["proxy-url"] = json!(tunnel.url);
    fs::write(t.file("proxied"), kubeconfig.to_string()).unwrap();
    let join = format!("join proxied {hub} --member-kubeconfig {} --wait", t.file("proxied").display());
    let environment = [("NO_PROXY", "*"), ("HTTPS_PROXY", &tunnel.url)];
    assert!(fleetcast(&join, &environment).await.succeeds().stderr.contains("--allow-proxy"));
    t.wait_member_ready("proxied", "True").await;

    // The hub reaches this address directly, and only the user needs the proxy.
    kubeconfig["clusters"][0]["cluster"]["server"] = json!(format!("https://{}", t.a.relay.addr()));
    fs::write(t.file("proxied"), kubeconfig.to_string()).unwrap();
    for command in [format!("{join} --server https://{}", t.a.relay.addr()), join] {
        assert!(!fleetcast(&command, &[]).await.succeeds().stderr.contains("--allow-proxy"), "{command}");
    }
}

#[tokio::test]
async fn a_member_that_names_a_new_key_is_never_reported_to_lack_it() {
    let t = Fixture::new().await;
    let mut seen_by_manager = 0;
    for key in ["kubeconfig-1", "kubeconfig-2", "kubeconfig-3"] {
        // Both changes reach the manager at once, and it has to fetch the Secret's content.
        t.hub.relay.hold();
        t.hub.patch(&secret("a", json!({})), json!({"stringData": {key: t.a.manager_access().yaml().unwrap()}})).await;
        t.hub.patch(&member_cluster("a"), json!({"spec": {"secretRef": {"key": key}}})).await;
        t.hub.relay.restore();
        t.wait_member_ready("a", "True").await;
        seen_by_manager += t.manager.log().matches("has no key").count();
    }
    assert_eq!(seen_by_manager, 0);
}

#[tokio::test]
async fn the_oldest_hub_and_member_work_and_an_older_hub_is_told_so() {
    let release = |name, version| ClusterOptions::new(name).kubernetes_version(version);
    let builder = Sandbox::builder().cluster(release("hub", "1.30.3")).cluster(release("too-old", "1.29.4"));
    let servers = builder.cluster(release("member", "1.25.3").controllers()).start().await.unwrap();
    let [hub, too_old, member] = ["hub", "too-old", "member"].map(|name| servers.cluster(name).unwrap());
    for command in ["status", "run --http-addr=127.0.0.1:0"] {
        let words = format!("{command} --kubeconfig {}", too_old.kubeconfig_path().display());
        fleetcast(&words, &[]).await.fails_with("runs Kubernetes 1.29, and needs 1.30 or later");
    }

    let (hub, member) = (Site::open(hub, "fleet").await, Site::open(member, "shop").await);
    let (policy, binding) = api::admission_policy();
    hub.create(&json!(policy)).await;
    hub.create(&json!(binding)).await;
    for crd in api::crds() {
        hub.install(&json!(crd)).await;
    }
    let manager = Manager::new(&servers, "oldest", &hub.cluster.admin(), "fleet");
    manager.spawn(&servers).await;
    let run = async |words: &str| {
        fleetcast(&format!("{words} -n fleet --kubeconfig {}", hub.cluster.kubeconfig_path().display()), &[])
            .await
            .succeeds()
    };
    run(&format!("join old {} --wait", as_admin(&member))).await;
    let file = servers.dir().join("web.json");
    for (spec, modes) in [
        (json!({}), &["a"][..]),
        (json!({"strategy": {"type": "Recreate"}}), &["a"]),
        (json!({"minReadySeconds": 1}), &["a", "b"]),
        (json!({}), &["a", "c"]),
        (json!({"minReadySeconds": 1}), &["c"]),
        (json!({}), &["d"]),
    ] {
        let mut web = merged(deployment("web", 1), json!({"spec": spec}));
        let env = "/spec/template/spec/containers/0/env";
        web["spec"]["template"]["spec"]["containers"][0]["env"] =
            modes.iter().map(|mode| json!({"name": "MODE", "value": mode})).collect();
        fs::write(&file, web.to_string()).unwrap();
        run(&format!("apply web -f {} --all --default-namespace shop --wait", file.display())).await;
        let live = member.read(&web).await;
        for field in [env, "/spec/minReadySeconds"] {
            assert_eq!(live.pointer(field), web.pointer(field), "{field}");
        }
    }
    run("suspend web --wait").await;
    run("resume web --wait").await;
    run(&format!("unjoin old {} --drain", as_admin(&member))).await;
    assert_eq!(member.get(&deployment("web", 1)).await, None);
}
