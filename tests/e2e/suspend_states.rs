//! What an edit, a pause, a deletion, orphaning and a restart do in each of the four states.

use fleetcast_actors::api::annotations::SUSPENDED;
use serde_json::{Value, json};

use crate::harness::progress::*;
use crate::harness::*;

const STATES: [&str; 4] = ["Running", "Suspending", "Suspended", "Resuming"];

/// The name of the Work that is kept in `state`, and of that Work's Deployment.
fn name(state: &str) -> String {
    state.to_lowercase()
}

fn app(state: &str) -> Value {
    deployment(&name(state), 2)
}

/// Sets or removes the label under which the member refuses to resume a Deployment.
async fn hold_back(t: &Fixture, object: &Value, held: bool) {
    t.a.patch(object, json!({"metadata": {"labels": {"held-in": held.then_some(&t.namespace)}}})).await;
}

async fn refuse_resuming_what_is_held(t: &Fixture) {
    let is_marked = |object| format!("'{SUSPENDED}' in {object}.metadata.?annotations.orValue({{}})");
    let rule =
        json!({"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"], "operations": ["UPDATE"]});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule], "objectSelector": {"matchLabels": {"held-in": t.namespace}}},
        "validations": [{"expression": format!("{} || !({})", is_marked("object"), is_marked("oldObject")), "message": "not now"}],
    });
    t.a.enforce(policy).await;
    let probe = t.a.create(&deployment("probe", 0)).await;
    hold_back(t, &probe, true).await;
    let try_to_resume = async || {
        t.a.patch(&probe, annotated(json!({}), SUSPENDED, "true")).await;
        t.a.try_patch(&probe, None, json!({"metadata": {"annotations": null}})).await.is_err()
    };
    eventually("the policy to hold", try_to_resume, |refused| *refused).await;
}

/// One Work in each state. The member keeps each Work from leaving its state.
async fn one_work_in_each_state() -> Fixture {
    let t = Fixture::new().await;
    refuse_resuming_what_is_held(&t).await;
    for state in STATES {
        t.deliver(&name(state), &[&app(state)]).await;
    }
    t.a.mark_ready(&app("Suspending")).await;
    hold_back(&t, &app("Resuming"), true).await;
    for state in &STATES[1..] {
        t.set_suspended(&name(state), Some("true")).await;
    }
    t.wait_state("resuming", "Suspended").await;
    t.set_suspended("resuming", None).await;
    t.wait_verdict("resuming", "Suspended", "Resuming", "not now").await;
    assert_each_stays(&t, 2, "app:1").await;
    t
}

/// Asserts that each Work is in its state with this image, and that only the running Work has replicas.
async fn assert_each_stays(t: &Fixture, replicas: u32, image: &str) {
    for state in STATES {
        t.wait_state(&name(state), state).await;
        let live = t.a.read(&app(state)).await;
        assert_eq!(live["spec"]["replicas"], if state == "Running" { replicas } else { 0 }, "{state}");
        assert_eq!(image_of(&live), image, "{state}");
    }
}

#[tokio::test]
async fn an_edit_a_pause_and_a_restart_leave_each_state_as_it_is() {
    let t = one_work_in_each_state().await;
    let edit_all = async |replicas, paused: bool, reason| {
        for state in STATES {
            let edited = running_image(deployment(&name(state), replicas), &format!("app:{replicas}"));
            t.edit_work(&name(state), json!({"manifests": [edited], "deliveryPaused": paused})).await;
        }
        for state in STATES {
            t.wait_verdict(&name(state), "Applied", reason, "").await;
        }
    };
    edit_all(3, false, "Applied").await;
    assert_each_stays(&t, 3, "app:3").await;
    edit_all(4, true, "DeliveryPaused").await;
    assert_each_stays(&t, 3, "app:3").await;

    t.settle().await;
    let mark = t.mark();
    t.restart_manager().await;
    t.settle().await;
    assert_each_stays(&t, 3, "app:3").await;
    let mut writes = mark.writes();
    writes.retain(|write| !(write.cluster == "a" && write.name == "resuming"));
    assert_eq!(writes, []);

    // Both transitions finish while delivery is still paused.
    hold_back(&t, &app("Resuming"), false).await;
    t.a.mark_ready(&app("Suspending")).await;
    t.wait_state("suspending", "Suspended").await;
    for state in STATES {
        t.resume_work(&name(state)).await;
        assert_eq!(t.a.read(&app(state)).await["spec"]["replicas"], 3, "{state}");
    }
    edit_all(4, false, "Applied").await;
    for state in STATES {
        assert_eq!(t.a.read(&app(state)).await["spec"]["replicas"], 4, "{state}");
    }
}

#[tokio::test]
async fn deleting_a_work_in_any_state_deletes_its_objects_without_starting_them() {
    let t = one_work_in_each_state().await;
    let mark = t.mark();
    for state in STATES {
        t.remove_work(&name(state)).await;
        assert_eq!(t.a.get(&app(state)).await, None, "{state}");
    }
    let writes = mark.writes_to("a");
    assert!(writes.iter().all(|write| write.verb == "delete" || write.name == "resuming"), "{writes:#?}");
}

#[tokio::test]
async fn an_orphan_stays_stopped_and_its_next_owner_resumes_it() {
    let t = one_work_in_each_state().await;
    for state in STATES {
        t.edit_work(&name(state), json!({"onDelete": "Orphan"})).await;
        t.remove_work(&name(state)).await;
        let orphan = t.a.read(&app(state)).await;
        let (replicas, left): (u32, &[&str]) =
            if state == "Running" { (2, &[]) } else { (0, &["resume", "suspended"]) };
        assert_eq!((&orphan["spec"]["replicas"], &*our_annotations(&orphan)), (&json!(replicas), left), "{state}");
    }

    hold_back(&t, &app("Resuming"), false).await;
    t.create_work("heir", json!({"manifests": STATES.map(app), "onConflict": "AdoptIfSame"})).await;
    t.wait_condition("heir", "Applied", "True").await;
    t.wait_state("heir", "Running").await;
    for state in STATES {
        assert_eq!(t.a.read(&app(state)).await["spec"]["replicas"], 2, "{state}");
    }
}

#[tokio::test]
async fn the_actor_tree_shows_a_works_suspend_state_and_whether_its_status_is_trimmed() {
    let t = Fixture::builder().flags(&["--status-budget", "100000", "--actors-endpoint"]).start().await;
    let large = widget(&t.serve_widgets().await, "large", json!({}));
    t.deliver("app", &[&large]).await;
    t.a.patch_status(&large, json!({"detail": {"text": "x".repeat(200_000)}})).await;
    t.set_suspended("app", Some("true")).await;
    let actor = async || t.cluster_actor("a").await["works"][0].clone();
    let shows_both = |actor: &Value| actor["suspendState"] == "Suspended" && actor["statusTrimmed"] == true;
    eventually("the actor to show both", actor, shows_both).await;
}
