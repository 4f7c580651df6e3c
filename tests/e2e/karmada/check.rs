//! `fleetcast check-karmada`.

use serde_json::{Value, json};

use super::stand::Stand;
use crate::harness::*;

#[tokio::test]
async fn the_check_lists_each_work_that_would_be_treated_differently_and_writes_nothing() {
    let t = Stand::new().await;
    t.a.install(&widget_crd(&t.group())).await;
    let (plain, judged) = (config_map("plain", json!({})), widget(&t.group(), "judged", json!({})));
    // The manager stands in for Karmada, and leaves its statuses.
    t.start_manager().await;
    t.deliver(&plain).await;
    t.wait_health(&t.deliver(&judged).await, "Healthy").await;
    t.manager.kill();
    assert_eq!(t.cli("check-karmada").await.succeeds().stdout, "0 of 2 Works would be treated differently\n");

    t.customize(&judged, &[("healthInterpretation", "function InterpretHealth() return ('a'):rep(2) end")]).await;
    let asleep = annotated(deployment("asleep", 1), "fleetcast.io/suspended", "true");
    for work in
        [t.bound(&asleep), t.bound(&reference("ray.io/v1", "RayJob", "train")), t.bare_work("by-hand", &[&plain])]
    {
        t.put(&work).await;
    }
    let before = [t.hub.read(&t.bound(&judged)).await, t.a.read(&judged).await];
    let ran = t.cli("check-karmada -o json").await;
    let found: Value = serde_json::from_str(&ran.stdout).unwrap();
    let differences = |name: &str| {
        let mut works = found["works"].as_array().unwrap().iter();
        works.find(|work| work["name"] == name).map(|work| work["differences"].to_string()).unwrap_or_default()
    };
    for (work, expected) in [
        ("asleep-deployment", "will take effect: fleetcast.io/suspended"),
        ("asleep-deployment", "Karmada has not applied it"),
        ("by-hand", "lacks Karmada's managed label"),
        ("plain-configmap", "another Work lists"),
        ("judged-widget", "will be Unknown, and not Healthy: InterpretHealth has failed"),
        ("train-rayjob", "--karmada-interpreters"),
    ] {
        assert!(ran.code == Some(1) && differences(work).contains(expected), "{work}: {found:#}");
    }
    assert_eq!([t.hub.read(&t.bound(&judged)).await, t.a.read(&judged).await], before);
    assert_eq!(t.a.get(&asleep).await, None);

    t.hub.delete(&reference("v1", "Secret", &t.namespace)).await;
    assert!(t.cli("check-karmada").await.stdout.contains("2 not checked in full"));
    let unread = t.cli("check-karmada --karmada-interpreters missing").await;
    assert!(unread.code == Some(2) && unread.stderr.contains("\"missing\""), "{unread:#?}");
}
