//! A Work's status fits what the hub's etcd stores, whatever its objects report.

use std::fmt::Debug;
use std::ops::Deref;

use fleetcast_actors::sandbox::AuditEvent;
use serde_json::{Value, json};

use crate::harness::progress::*;
use crate::harness::*;

const KIB: usize = 1024;

fn widgets(group: &str, count: usize) -> Vec<Value> {
    (0..count).map(|number| widget(group, &format!("w{number:02}"), json!({}))).collect()
}

/// Gives each widget a status with `filler` in its details.
async fn report(t: &Fixture, widgets: &[Value], phase: &str, filler: &str) {
    let status =
        json!({"phase": phase, "conditions": [{"type": "Ready", "status": "True"}], "detail": {"log": filler}});
    for widget in widgets {
        t.a.patch_status(widget, status.clone()).await;
    }
}

/// Waits until the Work shows `phase` for all `count` widgets. Returns it, and how many statuses are whole.
async fn wait_mirrored(t: &Fixture, count: usize, phase: &str) -> (Value, usize) {
    let mirrors = |work: &Value| -> Vec<Value> {
        let entries = work["status"]["manifests"].as_array().into_iter().flatten();
        entries.filter(|entry| entry["status"]["phase"] == phase).cloned().collect()
    };
    let work = t.hub.wait(&work("big"), "to mirror each widget", |work| mirrors(work).len() == count).await;
    let mut whole = 0;
    for entry in mirrors(&work) {
        assert!(entry["health"] == "Ready" && entry["uid"].is_string() && entry["status"]["conditions"].is_array());
        let is_whole = entry["status"]["detail"].is_object();
        assert_eq!(entry["trimmed"], if is_whole { Value::Null } else { json!(["statusDetail"]) });
        whole += usize::from(is_whole);
    }
    assert_eq!(condition(&work, "Ready")["status"], "True");
    let trimmed = condition(&work, "StatusTrimmed");
    if whole == count {
        assert_eq!(*trimmed, Value::Null);
    } else {
        assert!(trimmed["status"] == "True" && trimmed["reason"] == "Oversized", "{trimmed}");
        assert!(says(trimmed, "status details") && says(trimmed, "fleetcast.io/status-fields"), "{trimmed}");
    }
    (work, whole)
}

async fn deliver_all(t: &Fixture, manifests: &[Value]) {
    t.deliver("big", &manifests.iter().collect::<Vec<_>>()).await;
}

fn ballast(name: &str, bytes: usize) -> Value {
    config_map(name, json!({"text": "x".repeat(bytes)}))
}

#[track_caller]
fn assert_none_refused(writes: &[impl Deref<Target = AuditEvent> + Debug]) {
    assert!(writes.iter().all(|write| write.code < 300), "{writes:#?}");
}

#[tokio::test]
async fn thirty_large_statuses_keep_every_entry_and_leave_room_for_an_edit() {
    let t = Fixture::new().await;
    let widgets = widgets(&t.serve_widgets().await, 30);
    let mark = t.mark();
    deliver_all(&t, &widgets).await;
    report(&t, &widgets, "Large", &"x".repeat(100_000)).await;
    let (work, whole) = wait_mirrored(&t, 30, "Large").await;
    assert!((4..30).contains(&whole), "{whole} statuses are whole");
    assert_eq!(work["status"]["summary"], json!({"total": 30, "applied": 30, "ready": 30, "failed": 0, "drifted": 0}));
    assert!(work["status"].to_string().len() <= 512 * KIB);
    t.assert_quiet_across_restart().await;
    assert_eq!(t.event_reasons("big").await, ["StatusTrimmed"]);

    let grown = [&widgets[..], &[ballast("more", 200_000)]].concat();
    t.edit_work("big", json!({"manifests": grown})).await;
    t.wait_condition("big", "Applied", "True").await;
    report(&t, &widgets, "Small", "x").await;
    assert_eq!(wait_mirrored(&t, 30, "Small").await.1, 30);
    assert_none_refused(&mark.writes_to("hub"));
}

#[tokio::test]
async fn markup_is_measured_as_the_server_stores_it() {
    let t = Fixture::new().await;
    let widgets = widgets(&t.serve_widgets().await, 10);
    let mark = t.mark();
    deliver_all(&t, &widgets).await;
    // Together 300 KB as we send them, and 1.8 MB as they are stored.
    report(&t, &widgets, "Markup", &"<".repeat(30_000)).await;
    assert_eq!(wait_mirrored(&t, 10, "Markup").await.1, 2);
    assert_none_refused(&mark.writes_to("hub"));
}

#[tokio::test]
async fn a_huge_spec_leaves_less_for_the_status_and_detail_returns_when_it_fits() {
    let t = Fixture::new().await;
    let widgets = widgets(&t.serve_widgets().await, 10);
    let mark = t.mark();
    deliver_all(&t, &[&widgets[..], &[ballast("one", 614 * KIB), ballast("two", 614 * KIB)]].concat()).await;
    report(&t, &widgets, "Large", &"x".repeat(200 * KIB)).await;
    assert_eq!(wait_mirrored(&t, 10, "Large").await.1, 0);

    t.edit_work("big", json!({"manifests": widgets})).await;
    t.wait_condition("big", "Applied", "True").await;
    assert_eq!(wait_mirrored(&t, 10, "Large").await.1, 2);
    assert_none_refused(&mark.writes_to("hub"));
}

#[tokio::test]
async fn a_lower_limit_in_etcd_is_learnt_once_and_remembered_across_a_restart() {
    let t = Fixture::builder().etcd_request_limit(256 * KIB).start().await;
    let widgets = widgets(&t.serve_widgets().await, 8);
    deliver_all(&t, &widgets).await;
    report(&t, &widgets, "Large", &"x".repeat(60 * KIB)).await;
    let (work, whole) = wait_mirrored(&t, 8, "Large").await;
    assert!((1..=4).contains(&whole), "{whole} statuses are whole");
    assert!(says(condition(&work, "StatusTrimmed"), "the budget in bytes was lowered"));
    t.assert_quiet_across_restart().await;
}

#[tokio::test]
async fn under_a_small_budget_diffs_go_first_and_an_inventory_that_cannot_fit_is_refused() {
    let t = Fixture::builder().flags(&["--status-budget", "100000"]).start().await;
    let widgets = widgets(&t.serve_widgets().await, 1);
    let settings = ballast("settings", 1);
    t.create_work("big", json!({"manifests": [settings, widgets[0]], "onDrift": "Report"})).await;
    t.wait_condition("big", "Applied", "True").await;
    report(&t, &widgets, "Large", &"x".repeat(60_000)).await;
    t.a.patch(&settings, ballast("settings", 50_000)).await;
    let work = t.wait_verdict("big", "StatusTrimmed", "Oversized", "diff values").await;
    let drifted = entry_for(&work, &settings);
    assert_eq!((&drifted["diffs"], &drifted["trimmed"]), (&json!([{"path": "/data/text"}]), &json!(["diffValues"])));
    assert!(entry_for(&work, &widgets[0])["status"]["detail"].is_object());

    let mark = t.mark();
    let many: Vec<_> = (0..400).map(|number| ballast(&format!("c{number}"), 1)).collect();
    t.create_work("many", json!({"manifests": many})).await;
    t.wait_verdict("many", "Applied", "TooLarge", "split the Work").await;
    t.edit_work("big", json!({"manifests": many})).await;
    t.wait_verdict("big", "Applied", "TooLarge", "split the Work").await;
    t.assert_quiet_across_restart().await;
    assert_eq!(mark.writes_to("a"), []);
}
