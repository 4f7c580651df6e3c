//! Members that come from a kubeconfig's contexts or from Secrets, with no Works and no store.

use fleetcast_actors::{Fleet, KubeconfigContexts, KubeconfigSecrets, MemberEvent};
use futures::{Stream, StreamExt};
use kube::core::Expression;
use serde_json::json;

use super::{
    in_time,
    probe::{Probe, selected},
    two_members,
};
use crate::harness::{Site, eventually, merged, secret};

async fn next(events: &mut (impl Stream<Item = MemberEvent> + Unpin)) -> String {
    match in_time("a member to change", events.next()).await.unwrap() {
        MemberEvent::Joined(member) => format!("+{}", member.name()),
        MemberEvent::Changed(member) => format!("{} {:?}", member.name(), member.labels().get("tier")),
        MemberEvent::Left(member) => format!("-{}", member.name()),
        other => panic!("{other:?} is not expected"),
    }
}

#[tokio::test]
async fn members_follow_the_contexts_of_a_kubeconfig() {
    let t = two_members().await;
    let path = t.file("kubeconfig");
    let write = |sites: &[&Site]| {
        let files = sites.iter().map(|site| site.manager_access().kubeconfig());
        let merged = files.reduce(|first, second| first.merge(second).unwrap()).unwrap();
        std::fs::write(&path, format!("\u{feff}{:#}", json!(merged)).replace('\n', "\r\n")).unwrap();
    };
    let missing = KubeconfigContexts::open(&path).await.err().unwrap();
    assert!(missing.to_string().contains(path.to_str().unwrap()), "{missing}");

    write(&[&t.a]);
    let fleet = Fleet::builder().start(KubeconfigContexts::open(&path).await.unwrap()).await.unwrap();
    let (mut events, mut probe) = (fleet.member_events(), Probe::of_config_maps(&t, &fleet));
    assert_eq!(next(&mut events).await, "+a");
    t.b().create(&selected("app")).await;
    write(&[&t.a, t.b()]);
    assert_eq!(next(&mut events).await, "+b");
    probe.expect("b/app").await;
    std::fs::write(&path, "half a file: [").unwrap();
    t.a.create(&selected("app")).await;
    probe.expect("a/app").await;
    write(&[t.b()]);
    assert_eq!(next(&mut events).await, "-a");

    // A change that is still unread at the shutdown must not report `b` as gone.
    write(&[&t.a, t.b()]);
    eventually("a to join again", async || fleet.members().len(), |members| *members == 2).await;
    fleet.shutdown().await;
    assert!(in_time("the events to end", events.next()).await.is_none());
}

#[tokio::test]
async fn members_follow_labelled_secrets_and_a_secret_cannot_run_a_program() {
    let t = two_members().await;
    let member = |name, kubeconfig: String| {
        merged(secret(name, json!({"kubeconfig": kubeconfig})), json!({"metadata": {"labels": {"member": "yes"}}}))
    };
    let ran = t.file("ran");
    let mut with_plugin = json!(t.a.manager_access().kubeconfig());
    let plugin = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [ran]});
    with_plugin["users"][0]["user"] = json!({"exec": plugin});
    t.hub.create(&member("a-plugin", with_plugin.to_string())).await;
    let east = t.hub.create(&member("east", t.a.manager_access().yaml().unwrap())).await;

    let (hub, labels) = (t.hub.cluster.admin().config().unwrap(), Expression::Exists("member".into()));
    let secrets = KubeconfigSecrets::new(hub, &t.namespace, labels).await.unwrap();
    let fleet = Fleet::builder().start(secrets).await.unwrap();
    let (mut events, mut probe) = (fleet.member_events(), Probe::of_config_maps(&t, &fleet));
    assert_eq!(next(&mut events).await, "+east");
    t.hub.patch(&east, json!({"metadata": {"labels": {"tier": "prod"}}})).await;
    assert_eq!(next(&mut events).await, r#"east Some("prod")"#);

    t.b().create(&selected("app")).await;
    let west = t.hub.create(&member("west", t.b().manager_access().yaml().unwrap())).await;
    assert_eq!(next(&mut events).await, "+west");
    probe.expect("west/app").await;
    t.hub.patch(&east, json!({"metadata": {"labels": {"member": null}}})).await;
    assert_eq!(next(&mut events).await, "-east");
    t.hub.delete(&west).await;
    assert_eq!(next(&mut events).await, "-west");
    assert!(!ran.exists());
}
