//! Suspension where the test plays the member's controllers and operators.

use fleetcast_actors::api::annotations::{RESUME, SUSPENDED};
use serde_json::{Value, json};

use crate::harness::progress::*;
use crate::harness::*;

async fn replicas(t: &Fixture, object: &Value) -> Value {
    t.a.read(object).await["spec"]["replicas"].take()
}

fn managers_of_replicas(object: &Value) -> Vec<&Value> {
    let entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    entries
        .filter(|entry| entry["fieldsV1"]["f:spec"].get("f:replicas").is_some())
        .map(|entry| &entry["manager"])
        .collect()
}

#[tokio::test]
async fn a_custom_object_is_waited_for_if_its_operator_can_confirm() {
    let t = Fixture::new().await;
    let (loose, strict) = (t.serve_widgets().await, format!("strict.{}", t.group()));
    let mut crd = widget_crd(&strict);
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] =
        json!({"status": {"type": "object", "properties": {"suspended": {"type": "boolean"}}}});
    t.a.install(&crd).await;
    let spec = || json!({"replicas": 3});
    let by_schema = widget(&strict, "by-schema", spec());
    let by_condition = widget(&loose, "by-condition", spec());
    let by_request = annotated(widget(&loose, "by-request", spec()), ON_SUSPEND, "Confirm");
    let scaled = annotated(widget(&loose, "scaled", spec()), ON_SUSPEND, "Scale");
    let (silent, bare) = (widget(&loose, "silent", spec()), pod("bare"));
    let ignored = annotated(deployment("ignored", 3), ON_SUSPEND, "Ignore");
    t.deliver("app", &[&by_schema, &by_condition, &by_request, &scaled, &silent, &bare, &ignored]).await;
    let reporting = |status| json!({"conditions": [{"type": "Suspended", "status": status}]});
    t.a.patch_status(&by_condition, reporting("False")).await;
    t.a.patch_status(&scaled, json!({"replicas": 3})).await;
    t.wait_entry_for("app", &scaled, |entry| entry["status"]["replicas"] == 3).await;

    let mut latest = t.suspend_until("app", "Suspending").await;
    let confirmations = [
        (&by_schema, json!({"suspended": true}), 3),
        (&by_condition, reporting("True"), 3),
        (&by_request, json!({"suspended": true}), 3),
        (&scaled, json!({"replicas": 0}), 0),
    ];
    for (object, confirmation, expected_replicas) in confirmations {
        assert_eq!(condition(&latest, "Suspended")["reason"], "Suspending");
        assert!(says(entry_for(&latest, object), "waiting for"), "{latest}");
        let live = t.a.read(object).await;
        assert_eq!(live["metadata"]["annotations"][SUSPENDED], "true");
        assert_eq!(live["spec"]["replicas"], expected_replicas);
        t.a.patch_status(object, confirmation).await;
        latest = t.hub.wait(&work("app"), "to notice", |work| entry_for(work, object)["health"] == "Suspended").await;
    }
    let verdict = condition(&latest, "Suspended");
    assert_eq!(verdict["status"], "True");
    assert!(says(verdict, &format!("may still run: Widget {0}/silent; Pod {0}/bare", t.namespace)), "{verdict}");
    assert_eq!(replicas(&t, &ignored).await, 3);
    assert_eq!(our_annotations(&t.a.read(&ignored).await), ["hash", "on-suspend", "owner", "seal"]);

    t.a.patch_status(&by_schema, json!({"suspended": false})).await;
    t.wait_verdict("app", "Suspended", "Suspending", "by-schema").await;
    t.resume_work("app").await;
    assert_eq!(replicas(&t, &scaled).await, 3);
    for object in [&by_schema, &silent, &bare] {
        assert_eq!(our_annotations(&t.a.read(object).await), ["hash", "owner", "seal"]);
    }
}

#[tokio::test]
async fn a_status_written_by_hand_is_put_right_and_suspends_nothing() {
    let t = Fixture::new().await;
    let web = deployment("web", 2);
    let forged = json!({"conditions": [{
        "type": "Suspended", "status": "True", "reason": "Suspended", "message": "by hand",
        "observedGeneration": 1, "lastTransitionTime": "2020-01-01T00:00:00Z",
    }]});
    t.deliver("app", &[&web]).await;
    t.a.mark_ready(&web).await;
    t.wait_condition("app", "Ready", "True").await;

    let mark = t.mark();
    t.hub.patch_status(&work("app"), forged.clone()).await;
    t.wait_state("app", "Running").await;
    t.manager.kill();
    t.hub.patch_status(&work("app"), forged.clone()).await;
    t.start_manager().await;
    t.wait_state("app", "Running").await;
    assert_eq!(mark.writes_to("a"), []);

    t.suspend_until("app", "Suspending").await;
    t.hub.patch_status(&work("app"), forged).await;
    t.wait_state("app", "Suspending").await;
}

#[tokio::test]
async fn the_member_follows_the_last_value_of_the_annotation() {
    let t = Fixture::new().await;
    let web = deployment("web", 2);
    t.deliver("app", &[&web]).await;
    t.suspend_until("app", "Suspended").await;
    assert_eq!(replicas(&t, &web).await, 0);
    assert_eq!(t.resume_work("app").await["metadata"]["generation"], 1);
    assert_eq!(replicas(&t, &web).await, 2);
    eventually("an Event for each", async || t.event_reasons("app").await, |seen| *seen == ["Resumed", "Suspended"])
        .await;

    for (last, state, expected) in [(Some("true"), "Suspended", 0), (Some("false"), "Running", 2)] {
        for toggle in 0..20 {
            t.set_suspended("app", (toggle % 2 == 0).then_some("true")).await;
        }
        t.set_suspended("app", last).await;
        t.settle().await;
        t.wait_state("app", state).await;
        assert_eq!(replicas(&t, &web).await, expected);
    }
}

#[tokio::test]
async fn a_value_that_is_neither_true_nor_false_is_reported_and_changes_nothing() {
    let t = Fixture::new().await;
    for name in ["running", "stopped"] {
        t.deliver(name, &[&deployment(name, 2)]).await;
    }
    t.suspend_until("stopped", "Suspended").await;

    let mark = t.mark();
    let complaint = r#"must be "true" or "false""#;
    for (name, value, state) in [("running", "True", "Running"), ("stopped", "no", "Suspended")] {
        t.set_suspended(name, Some(value)).await;
        t.wait_verdict(name, "Suspended", state, complaint).await;
    }
    t.assert_quiet_across_restart().await;
    assert_eq!(mark.writes_to("a"), []);

    t.edit_work("stopped", json!({"manifests": [deployment("stopped", 3)]})).await;
    t.wait_verdict("stopped", "Suspended", "Suspended", complaint).await;
    assert_eq!(replicas(&t, &deployment("stopped", 3)).await, 0);
}

#[tokio::test]
async fn suspension_works_whatever_keeps_the_manifest_from_being_applied() {
    let t = Fixture::new().await;
    let changed = |name, change| json!({"manifests": [merged(deployment(name, 4), change)]});
    let hindrances = [
        ("refused", changed("refused", json!({"spec": {"minReadySeconds": -1}})), "ApplyFailed"),
        ("unserved", changed("unserved", json!({"apiVersion": "apps/v9"})), "ApplyFailed"),
        ("misspelt", changed("misspelt", json!({"metadata": {"annotations": {ON_SUSPEND: "ignore"}}})), "ApplyFailed"),
        ("nameless", changed("nameless", json!({"metadata": {"name": null}})), "ApplyFailed"),
        ("unreadable", json!({"manifestsFrom": [{"secretRef": {"name": "absent"}}]}), "ManifestsUnreadable"),
        ("paused", merged(changed("paused", json!({})), json!({"deliveryPaused": true})), "DeliveryPaused"),
        ("reporting", json!({"onDrift": "Report"}), "Applied"),
    ];
    for (name, edit, _) in &hindrances {
        t.deliver(name, &[&deployment(name, 2)]).await;
        t.edit_work(name, edit.clone()).await;
    }
    for (name, _, reason) in &hindrances {
        t.wait_verdict(name, "Applied", reason, "").await;
    }
    t.a.scale(&deployment("reporting", 2), 5).await;
    t.wait_condition("reporting", "Drifted", "True").await;

    for (name, ..) in &hindrances {
        t.set_suspended(name, Some("true")).await;
    }
    for (name, ..) in &hindrances {
        t.wait_state(name, "Suspended").await;
        assert_eq!(replicas(&t, &deployment(name, 2)).await, 0, "{name}");
    }
    t.restart_manager().await;
    for (name, ..) in &hindrances {
        t.resume_work(name).await;
        assert_eq!(replicas(&t, &deployment(name, 2)).await, if *name == "reporting" { 5 } else { 2 }, "{name}");
    }
}

#[tokio::test]
async fn a_stateful_set_that_would_lose_its_volumes_is_not_scaled() {
    let t = Fixture::new().await;
    let db = |when_scaled| {
        let spec = json!({"replicas": 2, "persistentVolumeClaimRetentionPolicy": {"whenScaled": when_scaled}});
        merged(workload("StatefulSet", "db"), json!({"spec": spec}))
    };
    let web = deployment("web", 2);
    t.deliver("app", &[&db("Delete"), &web]).await;
    t.set_suspended("app", Some("true")).await;
    t.wait_verdict("app", "Suspended", "Suspending", "whenScaled: Delete").await;
    assert_eq!([replicas(&t, &db("Delete")).await, replicas(&t, &web).await], [2, 0]);

    t.a.patch_status(&db("Delete"), json!({"replicas": 2})).await;
    t.edit_work("app", json!({"manifests": [db("Retain"), web]})).await;
    t.wait_verdict("app", "Suspended", "Suspending", "waiting for its Pods").await;
    assert_eq!(replicas(&t, &db("Retain")).await, 0);

    // The controller would delete the claims of the Pods that are still stopping.
    t.edit_work("app", json!({"manifests": [db("Delete"), web]})).await;
    t.wait_verdict("app", "Applied", "ApplyFailed", "until its Pods have stopped").await;
    assert_eq!(t.a.read(&db("Retain")).await["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"], "Retain");
    t.a.patch_status(&db("Retain"), json!({"replicas": 0})).await;
    t.wait_condition("app", "Applied", "True").await;
    t.wait_state("app", "Suspended").await;
    t.resume_work("app").await;
    let resumed = t.a.read(&db("Delete")).await;
    assert_eq!(resumed["spec"]["replicas"], 2);
    assert_eq!(resumed["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"], "Delete");
}

#[tokio::test]
async fn a_scaler_that_fights_a_suspension_is_reported_and_gets_its_field_back() {
    let t = Fixture::new().await;
    let web = annotated(deployment("web", 1), IGNORE_FIELDS, "/spec/replicas");
    t.deliver("app", &[&web]).await;
    t.a.scale(&web, 7).await;
    t.suspend_until("app", "Suspended").await;

    let answer_each_stop = async || {
        if replicas(&t, &web).await == 0 {
            t.a.scale(&web, 2).await;
        }
        condition(&t.hub.read(&work("app")).await, "Suspended").clone()
    };
    let verdict = eventually("the clash", answer_each_stop, |verdict| says(verdict, "repairs are backed off")).await;
    assert_eq!(verdict["reason"], "Suspending");

    t.resume_work("app").await;
    let resumed = t.a.read(&web).await;
    assert_eq!(resumed["spec"]["replicas"], 7);
    assert_eq!(managers_of_replicas(&resumed), Vec::<&Value>::new());
    t.a.scale(&web, 4).await;
    t.settle().await;
    assert_eq!(replicas(&t, &web).await, 4);
}

#[tokio::test]
async fn a_resumed_object_is_what_it_would_have_been_without_the_suspension() {
    let t = Fixture::new().await;
    // Both Works get the same edits, and only the second Work is suspended. The third edit drops the fields that the
    // suspension changed.
    let manifests = |work: &str, edition: u32| {
        let name = |role| format!("{work}-{role}");
        let image = format!("app:{edition}");
        let selector = (edition < 3).then(|| json!({"disk": "ssd"}));
        let selecting = json!({"spec": {"template": {"spec": {"nodeSelector": selector}}}});
        let counted = |role, replicas: Option<u32>| {
            merged(workload("Deployment", &name(role)), json!({"spec": {"replicas": replicas}}))
        };
        vec![
            running_image(deployment(&name("autoscaled"), 1), &image),
            running_image(counted("uncounted", None), &image),
            counted("recounted", (edition < 3).then_some(edition + 1)),
            counted("dropped", (edition < 2).then_some(5)),
            counted("untouched", (edition < 3).then_some(5)),
            merged(workload("DaemonSet", &name("agent")), selecting.clone()),
            running_image(merged(workload("DaemonSet", &name("edited-agent")), selecting), &image),
            merged(job(&name("held")), json!({"spec": {"suspend": (edition < 3).then_some(true)}})),
            autoscaler_for(&name("autoscaled")),
        ]
    };
    let publish = async |edition| {
        for name in ["control", "subject"] {
            t.hub.apply("tests", &t.new_work(name, json!({"manifests": manifests(name, edition)}))).await;
            t.wait_condition(name, "Applied", "True").await;
        }
    };
    let touched_fields = async |name| {
        let mut fields = Vec::new();
        for manifest in manifests(name, 1) {
            let live = t.a.read(&manifest).await;
            let spec = &live["spec"];
            fields.push(json!([
                spec["replicas"],
                spec["suspend"],
                spec["template"]["spec"]["nodeSelector"],
                image_of(&live),
                our_annotations(&live)
            ]));
        }
        fields
    };
    publish(1).await;
    for name in ["control", "subject"] {
        for manifest in &manifests(name, 1)[..2] {
            t.a.scale(manifest, 7).await;
        }
    }

    t.suspend_until("subject", "Suspended").await;
    publish(2).await;
    let stopped = t.a.read(&manifests("subject", 2)[0]).await;
    assert_eq!((&stopped["spec"]["replicas"], image_of(&stopped)), (&json!(0), &json!("app:2")));
    assert_eq!(stopped["metadata"]["annotations"][RESUME], r#"{"/spec/replicas":{"declared":true,"value":7}}"#);
    t.restart_manager().await;
    t.resume_work("subject").await;
    assert_eq!(touched_fields("subject").await, touched_fields("control").await);

    publish(3).await;
    let fields = touched_fields("subject").await;
    assert_eq!(fields, touched_fields("control").await);
    assert_eq!(
        [&fields[0][0], &fields[1][0], &fields[4][0], &fields[5][2]],
        [&json!(7), &json!(7), &json!(5), &Value::Null]
    );
}
