//! The payload Secrets that `apply` moves manifests to, and their deletion.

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

    /// A barrier. It makes one more payload unused, and waits until that payload is collected. Every earlier payload
    /// has then been checked.
    async fn collect_another_payload(&self) {
        self.cli_apply("barrier --cluster a --wait", &[&secret("barrier", json!({}))]).await.succeeds();
        let payload = self.payload_of("barrier").await;
        self.cli("delete barrier --wait").await.succeeds();
        self.hub.wait_gone(&payload).await;
    }
}

#[tokio::test]
async fn a_secret_stays_out_of_the_work_and_its_payload_goes_when_replaced() {
    let t = Fixture::new().await;
    t.cli_apply("web --cluster a --wait", &[&login("one")]).await.succeeds();
    assert_eq!(t.hub.read(&work("web")).await["spec"]["manifests"], Value::Null);
    assert_eq!(t.a.read(&login("")).await["data"]["password"], "b25l");
    let first = t.hub.read(&t.payload_of("web").await).await;
    assert!(t.cli_apply("web --cluster a", &[&login("one")]).await.stdout.contains("unchanged"));
    assert_eq!(t.hub.read(&first).await, first);

    t.cli_apply("web --cluster a --wait", &[&login("two")]).await.succeeds();
    let second = t.payload_of("web").await;
    t.cli_apply("web --cluster a --wait", &[&login("one")]).await.succeeds();
    for replaced in [&first, &second] {
        t.hub.wait_gone(replaced).await;
    }
    t.hub.read(&t.payload_of("web").await).await;
    assert_eq!(t.a.read(&login("")).await["data"]["password"], "b25l");
}

/// The collector's unit tests show that such a payload is deleted after an hour, and that a restored copy is kept.
#[tokio::test]
async fn a_payload_that_no_manager_has_seen_in_use_has_the_time_of_its_creation() {
    let t = Fixture::builder().manager_stopped().start().await;
    t.cli_apply("web --cluster a", &[&login("one")]).await.succeeds();
    let payload = t.hub.read(&t.payload_of("web").await).await;
    let time = |time: &Value| time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let metadata = &payload["metadata"];
    let delay =
        time(&metadata["creationTimestamp"]).duration_since(time(&metadata["annotations"]["fleetcast.io/collect"]));
    assert!((0..=60).contains(&delay.as_secs()), "{payload}");
}

#[tokio::test]
async fn the_same_apply_restores_a_deleted_payload_and_a_new_key_changes_nothing_on_the_member() {
    let t = Fixture::new().await;
    t.cli_apply("web --cluster a --wait", &[&login("one")]).await.succeeds();
    let (payload, delivered) = (t.payload_of("web").await, t.a.read(&login("")).await);
    t.hub.delete(&payload).await;
    t.wait_condition("web", "Applied", "False").await;
    assert!(t.cli_apply("web --cluster a --wait", &[&login("one")]).await.succeeds().stdout.contains("unchanged"));

    t.hub.delete(&reference("v1", "Secret", "fleetcast-payload-key")).await;
    assert!(t.cli_apply("web --cluster a --wait", &[&login("one")]).await.succeeds().stdout.contains("configured"));
    t.hub.wait_gone(&payload).await;
    assert_eq!(t.a.read(&login("")).await, delivered);
}

#[tokio::test]
async fn applies_that_race_agree_on_one_key_and_one_payload() {
    let t = Fixture::new().await;
    let bundle = [&login("one")];
    let ran = futures::future::join_all((0..4).map(|_| t.cli_apply("web --cluster a --wait", &bundle))).await;
    let mut changes: Vec<String> = ran.into_iter().map(|ran| ran.succeeds().row("work/web")).collect();
    changes.retain(|change| !change.contains("unchanged"));
    assert_eq!(changes, ["work/web created (1 object)"]);
}

#[tokio::test]
async fn a_payload_whose_work_may_still_come_is_kept_and_so_is_a_users_own() {
    let t = Fixture::new().await;
    let words = format!("apply web -f - --cluster a --default-namespace {} --dry-run -o json", t.namespace);
    let list: Value =
        serde_json::from_str(&finish(t.cli_command(&words), login("one").to_string()).await.stdout).unwrap();
    let (payload, its_work) = (&list["items"][0], &list["items"][1]);
    let variant = |metadata: Value| merged(payload.clone(), json!({"metadata": metadata}));
    let restored_with_uid = variant(json!({"annotations": {"fleetcast.io/collect": "the-uid-in-the-backup"}}));
    let restored =
        variant(json!({"name": "restored", "annotations": {"fleetcast.io/collect": "2020-01-01T00:00:00Z"}}));
    let in_flight = variant(json!({"name": "in-flight", "annotations": {"fleetcast.io/collect": "later"}}));
    let own = variant(json!({"name": "own", "labels": null}));
    for secret in [&restored_with_uid, &restored, &in_flight, &own] {
        t.hub.create(secret).await;
    }
    t.create_work("own", json!({"cluster": "elsewhere", "manifestsFrom": [{"secretRef": {"name": "own"}}]})).await;
    t.collect_another_payload().await;

    t.hub.create(its_work).await;
    t.wait_condition("web", "Applied", "True").await;
    t.remove_work("own").await;
    t.collect_another_payload().await;
    t.remove_work("web").await;
    t.hub.wait_gone(&restored_with_uid).await;
    t.hub.read(&restored).await;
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
    t.hub.patch(&work_set("web"), json!({"spec": {"revisionHistoryLimit": 0}})).await;
    let old = payload_of_set("web").await;

    // The Deployment is never Ready on the first member, so the second keeps the old payload.
    t.cli_apply("web --all", &[&login("two"), &deployment("web", 1)]).await.succeeds();
    t.a.wait_exists(&deployment("web", 1)).await;
    t.collect_another_payload().await;
    t.hub.read(&old).await;
    t.hub.read(&payload_of_set("idle").await).await;

    t.cli_apply("web --all --wait", &[&config_map("settings", json!({}))]).await.succeeds();
    let payloads = async || {
        t.hub.list("v1", "Secret").await.iter().filter(|secret| secret["type"] == "fleetcast.io/manifests").count()
    };
    eventually("only the idle set's payload to be left", payloads, |left| *left == 1).await;
}

#[tokio::test]
async fn a_full_quota_of_secrets_refuses_only_a_new_payload() {
    let t = Fixture::new().await;
    t.cli_apply("web --cluster a --wait", &[&login("one")]).await.succeeds();
    // The hub runs no controller that would fill in the status.
    let limit = json!({"count/secrets": "1"});
    let quota = t.hub.create(&merged(reference("v1", "ResourceQuota", "full"), json!({"spec": {"hard": limit}}))).await;
    t.hub.patch_status(&quota, json!({"hard": limit, "used": limit})).await;
    let probe = merged(secret("", json!({})), json!({"metadata": {"generateName": "probe-"}}));
    let is_full =
        async || t.hub.try_create(&probe).await.is_err_and(|error| error.to_string().contains("exceeded quota"));
    eventually("the quota to hold", is_full, |is_full| *is_full).await;

    assert!(t.cli_apply("web --cluster a", &[&login("one")]).await.succeeds().stdout.contains("unchanged"));
    let ran = t.cli_apply("web --cluster a", &[&login("two")]).await.fails_with("exceeded quota");
    assert!(!ran.stderr.contains("fleetcast-edit"), "{ran:#?}");
}
