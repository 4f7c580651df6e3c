//! The Secrets that `apply` moves manifests to, and their end.

use serde_json::{Value, json};

use crate::cli_process::finish;
use crate::harness::{Fixture, config_map, deployment, eventually, merged, reference, secret, work, work_set};

fn login(password: &str) -> Value {
    secret("login", json!({"password": password}))
}

fn first_payload(template: &Value) -> Value {
    reference("v1", "Secret", template["manifestsFrom"][0]["secretRef"]["name"].as_str().expect("a payload"))
}

impl Fixture {
    async fn payload_of(&self, name: &str) -> Value {
        first_payload(&self.hub.read(&work(name)).await["spec"])
    }

    /// A barrier: a payload that falls out of use after all before it, and is then collected.
    async fn collect_another_payload(&self) {
        self.cli_apply("barrier --cluster a --wait", &[&secret("barrier", json!({}))]).await.succeeds();
        let payload = self.payload_of("barrier").await;
        self.cli("delete barrier --wait").await.succeeds();
        self.hub.wait_gone(&payload).await;
    }
}

#[tokio::test]
async fn a_secret_stays_out_of_the_work_and_its_payload_goes_when_replaced_even_while_no_manager_runs() {
    let t = Fixture::new().await;
    t.cli_apply("web --cluster a --wait", &[&login("one")]).await.succeeds();
    assert_eq!(t.hub.read(&work("web")).await["spec"]["manifests"], Value::Null);
    assert_eq!(t.a.read(&login("")).await["data"]["password"], "b25l");
    let first = t.hub.read(&t.payload_of("web").await).await;
    assert!(t.cli_apply("web --cluster a", &[&login("one")]).await.stdout.contains("unchanged"));
    assert_eq!(t.hub.read(&first).await, first);

    t.manager.kill();
    t.cli_apply("web --cluster a", &[&login("two")]).await.succeeds();
    let second = t.payload_of("web").await;
    t.cli_apply("web --cluster a", &[&login("one")]).await.succeeds();
    t.start_manager().await;
    t.hub.wait_gone(&second).await;
    assert_eq!(t.hub.read(&first).await["metadata"]["uid"], first["metadata"]["uid"]);
}

#[tokio::test]
async fn a_payload_whose_work_may_still_come_is_kept_and_so_is_a_users_own() {
    let t = Fixture::new().await;
    let words = format!("apply web -f - --cluster a --default-namespace {} --dry-run -o json", t.namespace);
    let list: Value =
        serde_json::from_str(&finish(t.cli_command(&words), login("one").to_string()).await.stdout).unwrap();
    let (payload, its_work) = (&list["items"][0], &list["items"][1]);
    let variant = |metadata: Value| merged(payload.clone(), json!({"metadata": metadata}));
    let restored = variant(json!({"annotations": {"fleetcast.io/collect": "the-uid-in-the-backup"}}));
    let in_flight = variant(json!({"name": "in-flight", "annotations": {"fleetcast.io/collect": "later"}}));
    let own = variant(json!({"name": "own", "labels": null}));
    for secret in [&restored, &in_flight, &own] {
        t.hub.create(secret).await;
    }
    t.create_work("own", json!({"cluster": "elsewhere", "manifestsFrom": [{"secretRef": {"name": "own"}}]})).await;
    t.collect_another_payload().await;

    t.hub.create(its_work).await;
    t.wait_condition("web", "Applied", "True").await;
    t.remove_work("own").await;
    t.collect_another_payload().await;
    t.remove_work("web").await;
    t.hub.wait_gone(&restored).await;
    t.hub.read(&in_flight).await;
    t.hub.read(&own).await;
}

#[tokio::test]
async fn a_payload_is_kept_for_a_staged_rollout_and_for_a_set_with_no_member() {
    let t = Fixture::builder().two_members().start().await;
    let payload_of_set = async |name| first_payload(&t.hub.read(&work_set(name)).await["spec"]["template"]);
    let ran = t.cli_apply("idle -l env=none", &[&login("idle")]).await.succeeds();
    assert!(ran.stderr.contains("no member matches yet"), "{ran:#?}");
    t.cli_apply("web --all --max-concurrent 1 --wait", &[&login("one")]).await.succeeds();
    let old = payload_of_set("web").await;

    // The Deployment is never Ready on the first member, so the second keeps the old payload.
    t.cli_apply("web --all", &[&login("two"), &deployment("web", 1)]).await.succeeds();
    t.a.wait_exists(&deployment("web", 1)).await;
    t.collect_another_payload().await;
    t.hub.read(&old).await;
    t.hub.read(&payload_of_set("idle").await).await;

    t.cli_apply("web --all --wait", &[&config_map("settings", json!({}))]).await.succeeds();
    let payloads =
        async || t.hub.list("v1", "Secret").await.iter().filter(|secret| secret["immutable"] == true).count();
    eventually("only the idle set's payload to be left", payloads, |left| *left == 1).await;
}
