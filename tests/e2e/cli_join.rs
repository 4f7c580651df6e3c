//! `join` and `unjoin`.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::{Fixture, Site, config_map, member_cluster, reference};

/// A kubeconfig for member `a` whose user is an exec plugin. Returns the flag that names it.
fn exec_plugin_kubeconfig(t: &Fixture) -> String {
    let mut kubeconfig = json!(t.a.cluster.admin().kubeconfig());
    let user = &mut kubeconfig["users"][0]["user"];
    let pem =
        |field: &str| String::from_utf8(BASE64_STANDARD.decode(user[field].as_str().expect("data")).expect("base64"));
    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {
        "clientCertificateData": pem("client-certificate-data").ok(), "clientKeyData": pem("client-key-data").ok(),
    }});
    fs::write(t.file("credential"), credential.to_string()).expect("write the credential");
    *user = json!({"exec": {
        "apiVersion": credential["apiVersion"], "command": "cat", "args": [t.file("credential")], "interactiveMode": "Never",
    }});
    fs::write(t.file("member"), kubeconfig.to_string()).expect("write the kubeconfig");
    format!("--member-kubeconfig={}", t.file("member").display())
}

/// What `join` has on a member for `name`.
async fn traces(member: &Site, name: &str) -> Vec<Value> {
    let system = Site::open(member.cluster.clone(), "kube-system").await;
    let mut found = system.list("rbac.authorization.k8s.io/v1", "ClusterRoleBinding").await;
    found.extend(system.list("v1", "ServiceAccount").await);
    found.extend(system.list("v1", "Secret").await);
    found.retain(|object| object["metadata"]["name"].to_string().contains(&format!("fleetcast-{name}-")));
    found
}

#[tokio::test]
async fn a_joined_member_gets_works_through_its_own_token_and_unjoin_leaves_nothing() {
    let t = Fixture::builder().controllers().two_members().start().await;
    let member = exec_plugin_kubeconfig(&t);
    let ran = t.cli(&format!("join east {member} --labels env=prod --wait")).await.succeeds();
    assert!(ran.stderr.contains("has the role cluster-admin"), "{ran:#?}");
    let registered = t.hub.read(&member_cluster("east")).await;
    let system = t.a.read(&reference("v1", "Namespace", "kube-system")).await;
    assert_eq!(registered["spec"]["clusterID"], system["metadata"]["uid"]);
    let stored = reference("v1", "Secret", registered["spec"]["secretRef"]["name"].as_str().unwrap());
    let encoded = t.hub.read(&stored).await["data"]["kubeconfig"].as_str().unwrap().to_owned();
    let kubeconfig: Value = serde_json::from_slice(&BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
    assert_eq!(kubeconfig["users"][0]["user"].as_object().unwrap().keys().collect::<Vec<_>>(), ["token"]);

    let settings = config_map("settings", json!({}));
    t.cli_apply("web --cluster east --wait", &[&settings]).await.succeeds();
    t.a.read(&settings).await;
    t.cli(&format!("unjoin east {member}")).await.fails_with("still used by work/web");
    t.cli("delete web --wait").await.succeeds();

    t.cli(&format!("join east {member} --labels wave=1 --role view")).await.succeeds();
    assert_eq!(t.hub.read(&member_cluster("east")).await["metadata"]["labels"], json!({"env": "prod", "wave": "1"}));
    let other = format!("--member-kubeconfig={}", t.b().cluster.kubeconfig_path().display());
    t.cli(&format!("join east {other}")).await.fails_with("is a different cluster");
    t.cli(&format!("unjoin east {other}")).await.fails_with("is a different cluster");
    let mark = async |value: Value| {
        t.hub.patch(&stored, json!({"metadata": {"labels": {"fleetcast.io/joined": value}}})).await
    };
    mark(Value::Null).await;
    t.cli(&format!("join east {member} --role edit")).await.fails_with("was not made by `fleetcast join`");
    mark(json!("true")).await;
    let made = traces(&t.a, "east").await;
    assert_eq!((made.len(), &made[0]["roleRef"]["name"]), (3, &json!("view")));

    t.cli(&format!("unjoin east {member} --wait")).await.succeeds();
    assert_eq!(traces(&t.a, "east").await, [] as [Value; 0]);
    assert_eq!((t.hub.get(&member_cluster("east")).await, t.hub.get(&stored).await), (None, None));
}

#[tokio::test]
async fn a_join_that_fails_leaves_nothing_and_others_registrations_are_left_alone() {
    let t = Fixture::builder().controllers().manager_stopped().start().await;
    let member = exec_plugin_kubeconfig(&t);
    t.cli("join west").await.fails_with("has no context \"west\" (it has hub)");
    t.cli(&format!("join west {member} --role missing")).await.fails_with("has no ClusterRole \"missing\"");
    t.cli(&format!("join west {member} --role system:discovery")).await.fails_with("the new credentials do not work");
    assert_eq!(traces(&t.a, "west").await, [] as [Value; 0]);
    assert_eq!(t.hub.get(&member_cluster("west")).await, None);

    t.cli(&format!("join a {member}")).await.fails_with("was not registered by `fleetcast join`");
    t.cli(&format!("unjoin a {member}")).await.fails_with("was not registered by `fleetcast join`");
}

#[tokio::test]
async fn the_hub_is_given_the_server_flag_and_an_abandoned_member_is_not_contacted() {
    let t = Fixture::builder().controllers().start().await;
    let relayed = t.a.cluster.admin().via(&t.a.relay).url();
    let ran = t.cli(&format!("join north {} --server {relayed} --wait", exec_plugin_kubeconfig(&t))).await.succeeds();
    assert_eq!(ran.stdout, format!("membercluster/north joined ({relayed})\n"));

    let closed = t.a.cluster.relay().unwrap();
    closed.cut();
    let again = format!("join north {} --wait --server", exec_plugin_kubeconfig(&t));
    t.cli(&format!("{again} {} --timeout 2s", t.a.cluster.admin().via(&closed).url())).await.fails_with("timed out");
    t.cli(&format!("{again} {relayed}")).await.succeeds();

    t.cli("unjoin north --abandon --wait").await.succeeds();
    assert_eq!(traces(&t.a, "north").await.len(), 3);
}
