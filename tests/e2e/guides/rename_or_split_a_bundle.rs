//! A staged WorkSet on two members gets a new name, and then loses some objects to a second set.

use std::convert::Infallible;

use serde_json::{Value, json};

use super::{label_as_prod, owner, steps, terminal, uids};
use crate::harness::{Fixture, Site, config_map, deployment, eventually, merged, secret, service};

const KINDS: [(&str, &str); 6] = [
    ("v1", "ConfigMap"),
    ("v1", "Secret"),
    ("v1", "Service"),
    ("v1", "Pod"),
    ("apps/v1", "Deployment"),
    ("apps/v1", "ReplicaSet"),
];

/// Does the Deployment controller's part on a member that has no controllers.
async fn keep_deployments_ready(member: &Site) -> Infallible {
    loop {
        let is_behind = |live: &Value| live["status"]["observedGeneration"] != live["metadata"]["generation"];
        let behind = async || member.list("apps/v1", "Deployment").await.into_iter().find(is_behind);
        if let Some(live) = eventually("a Deployment to change", behind, Option::is_some).await {
            member.mark_ready(&live).await;
        }
    }
}

async fn assert_owned_by_set(t: &Fixture, set: &str, manifests: &[Value]) {
    for (name, member) in t.members() {
        for manifest in manifests {
            let live = member.read(manifest).await;
            assert!(owner(&live).starts_with(&format!("fleetcast/{}/{set}-{name}-", t.namespace)), "{live:#}");
        }
    }
}

async fn follow_the_guide(t: &Fixture) {
    let [create, add_new_name, delete_old_name, add_second_set, drop_from_first_set] =
        &steps("rename-or-split-a-bundle.md");
    let in_namespace = |manifest| merged(manifest, json!({"metadata": {"namespace": t.namespace}}));
    let app = [deployment("web", 2), service("web"), secret("web", json!({"password": "1"}))].map(in_namespace);
    let cache = [deployment("cache", 1), config_map("cache", json!({"size": "1"}))].map(in_namespace);
    let all = [&app[..], &cache[..]].concat();
    let mut terminal = terminal(&[("hub", &t.hub)]).await;
    terminal.write("web/app.yaml", json!({"apiVersion": "v1", "kind": "List", "items": app}));
    terminal.write("web/cache.yaml", json!({"apiVersion": "v1", "kind": "List", "items": cache}));
    label_as_prod(t, &["a", "b"]).await;
    let everything = async || [uids(&t.a, &KINDS).await, uids(t.b(), &KINDS).await];

    terminal.enter(create).await;
    let before = everything().await;
    assert_eq!(before[0].keys().filter(|name| name.starts_with("Pod/")).count(), 3);

    let status = terminal.enter(add_new_name).await;
    assert!(status.stdout.contains("halted at a") && status.row("a ").contains("web-a-"), "{status:#?}");
    assert!(status.row("b ").starts_with("b Waiting"), "{status:#?}");
    assert_owned_by_set(t, "web", &all).await;

    terminal.enter(delete_old_name).await;
    assert_owned_by_set(t, "site", &all).await;
    assert_eq!(everything().await, before);

    terminal.enter(add_second_set).await;
    assert_owned_by_set(t, "site", &all).await;

    terminal.enter(drop_from_first_set).await;
    assert_owned_by_set(t, "site", &app).await;
    assert_owned_by_set(t, "cache", &cache).await;
    t.settle().await;
    assert_eq!(everything().await, before);
}

#[tokio::test]
async fn a_renamed_and_split_set_keeps_every_uid_on_every_member() {
    let t = Fixture::builder().controllers().two_members().start().await;
    tokio::select! {
        () = follow_the_guide(&t) => {}
        never = keep_deployments_ready(t.b()) => match never {},
    }
}
