//! Manifests that are kept in Secrets.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fleetcast_actors::api::{MANIFESTS_SECRET_TYPE, MAX_UNPACKED_BYTES};

use super::*;
use crate::harness::payloads::{manifests_from, payload};

#[tokio::test]
async fn a_sets_works_share_one_secret_and_overrides_reach_into_it() {
    let t = Trio::new().await;
    let overrides = [replace_on("b", "ConfigMap", "/data/version", json!("b"))];
    t.create_set(json!({"template": manifests_from("bundle"), "overrides": overrides})).await;
    let set = t.wait_set("to miss the Secret", |set| set["status"]["summary"]["failed"] == 3).await;
    assert!(message(&set, "Applied").contains("bundle"), "{set}");

    let manifests = json!([settings("1"), secret("login", json!({"password": "hunter2"}))]);
    let mark = t.mark();
    t.hub.create(&payload("bundle", &manifests.to_string())).await;
    let set = t.wait_reason("RolledOut", "Complete").await;
    assert_eq!(versions(&t).await, "1 b 1");
    let encoded = STANDARD.encode("hunter2");
    assert_eq!(t.c.read(&manifests[1]).await["data"]["password"], encoded);
    let visible = format!("{set} {} {}", json!(t.works().await), t.manager.log());
    assert!(!visible.contains("hunter2") && !visible.contains(&encoded));
    let fetches =
        mark.requests().iter().filter(|request| request.resource == "secrets" && request.name == "bundle").count();
    assert!(fetches <= 2, "the Secret was fetched {fetches} times");
}

#[tokio::test]
async fn the_overrides_of_a_large_bundle_are_tried_before_a_work_is_written() {
    let t = Trio::new().await;
    let manifests = json!([settings("1"), config_map("large", json!({"version": "1", "text": "x".repeat(100_000)}))]);
    t.hub.create(&payload("bundle", &manifests.to_string())).await;
    let overrides = [
        replace_on("b", "ConfigMap", "/data/version", json!("b")),
        replace_on("c", "ConfigMap", "/absent/version", json!("c")),
    ];
    t.create_set(json!({"template": manifests_from("bundle"), "overrides": overrides})).await;
    let states = |set: &Value| [0, 1, 2].map(|member| set["status"]["clusters"][member]["state"].clone());
    let set = t.wait_set("to block one member", |set| states(set).contains(&json!("Blocked"))).await;
    assert!(set["status"].to_string().contains("/absent/version"), "{set}");
    t.b().wait(&manifests[1], "to be patched", |found| found["data"]["version"] == "b").await;
    assert_eq!(t.c.get(&manifests[1]).await, None);
}

#[tokio::test]
async fn a_secret_that_may_not_or_cannot_be_read_applies_and_prunes_nothing() {
    let t = Fixture::new().await;
    t.hub.create(&payload("good", &json!([settings("1")]).to_string())).await;
    t.create_work("web", manifests_from("good")).await;
    t.wait_condition("web", "Applied", "True").await;

    let newer = json!([settings("2")]).to_string();
    for (secret, cause) in [
        (merged(payload("opaque", &newer), json!({"type": "Opaque"})), MANIFESTS_SECRET_TYPE),
        (merged(payload("mutable", &newer), json!({"immutable": false})), "immutable"),
        (payload("garbled", "kind: List"), "JSON array"),
        (payload("huge", &(" ".repeat(MAX_UNPACKED_BYTES) + &newer)), "32 MiB"),
    ] {
        t.hub.create(&secret).await;
        t.edit_work("web", manifests_from(text(&secret["metadata"]["name"]))).await;
        t.hub.wait(&work("web"), &format!("to name {cause}"), |work| message(work, "Applied").contains(cause)).await;
        assert_eq!(t.a.read(&settings("")).await["data"]["version"], "1");
    }
}
