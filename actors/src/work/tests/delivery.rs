use std::sync::atomic::Ordering;

use serde_json::json;

use super::{
    annotated, config_map, deployment, merged,
    rig::{with_each_crash, with_rig},
};
use crate::{
    api::{
        OnConflict, Reason, WorkTemplate, annotations,
        conditions::{APPLIED, STATUS_TRIMMED},
    },
    informer::Retention,
    object::{
        identity::{Key, Kind},
        metadata::Metadata,
        packed::Packed,
    },
    rules::apply::Step,
    runtime::Priority,
    work::{
        context::{ReconcileContext, Requeue},
        inventory::Inventory,
        observe::observe,
        plan::plan,
    },
};

#[test]
fn a_new_work_is_recorded_then_applied_in_order_then_reported_and_a_restart_writes_nothing() {
    with_rig(async |rig| {
        rig.declare(&[&deployment("web", 1), &config_map("settings")]);
        rig.settle().await;
        assert_eq!(rig.log.take(), ["record", "apply settings", "apply web", "status"]);
        rig.kill_manager();
        rig.settle().await;
        assert_eq!((rig.log.take(), rig.reason(APPLIED)), (vec![], Reason::Applied));
    });
}

#[test]
fn a_plan_names_each_write_and_is_made_without_one() {
    with_rig(async |rig| {
        let (kept, edited, added) = (config_map("kept"), deployment("edited", 1), config_map("added"));
        rig.declare(&[&kept, &edited]);
        rig.settle().await;
        rig.log.take();
        rig.declare(&[&deployment("edited", 2), &kept, &added]);

        let ((work, claimant), source, requeue) = (&rig.new_actor(), &rig.source().unwrap(), &Requeue::default());
        let session = work.member().connection_state().session().unwrap().clone();
        let mut inventory = Inventory::default();
        inventory.update(source, &source.record, Some(&session), work, Some(claimant));
        let context = ReconcileContext {
            work,
            claimant: Some(claimant),
            source,
            member_source: None,
            kind_policies: &Default::default(),
            session: &session,
            now: jiff::Timestamp::now(),
            suspended: false,
            priority: Priority::Edit,
            requeue,
            pass: Default::default(),
        };
        let observations = observe(&context, &mut inventory, true).await.unwrap();
        let plan = plan(context.plan_input(&source.record), &inventory, observations, None, &context).unwrap();

        let first_step = |index: &usize| (*index, plan.objects[*index].first_write().map(|write| write.step));
        let steps: Vec<_> = plan.steps.iter().flat_map(|step| &step.objects).map(first_step).collect();
        assert_eq!(steps, [(1, None), (2, Some(Step::Create)), (0, Some(Step::Update))]);
        assert_eq!((plan.record.objects.len(), rig.log.take()), (3, vec![]));
    });
}

#[test]
fn no_crash_leaks_an_object_whose_manifest_is_dropped_while_the_manager_is_down() {
    with_each_crash(async |rig, crash| {
        rig.declare(&[&config_map("old")]);
        rig.settle().await;
        rig.declare(&[&config_map("kept"), &deployment("brief", 1)]);
        rig.settle_through(crash, || rig.declare(&[&config_map("kept")])).await;
        assert_eq!((rig.member.names(), rig.reason(APPLIED)), (vec!["kept".to_owned()], Reason::Applied), "{crash:?}");
        assert_eq!(*rig.source().unwrap().record.kinds, [Kind::parse("ConfigMap")], "{crash:?}");
    });
}

#[test]
fn no_crash_lets_a_deleted_work_go_before_its_objects() {
    with_each_crash(async |rig, crash| {
        rig.declare(&[&config_map("settings"), &deployment("web", 1)]);
        rig.settle().await;
        rig.edit_work(|work| work.meta.deleting = true);
        rig.settle_through(crash, || assert!(rig.source().is_some() || rig.member.names().is_empty())).await;
        assert!(rig.source().is_none() && rig.member.names().is_empty(), "{crash:?}");
    });
}

#[test]
fn a_request_to_keep_an_object_outlives_a_crash_without_being_applied_or_reported() {
    with_rig(async |rig| {
        rig.declare(&[&config_map("data")]);
        rig.settle().await;
        rig.hub.refuses_statuses.store(true, Ordering::Relaxed);
        let paused = WorkTemplate { delivery_paused: true, ..WorkTemplate::default() };
        rig.declare_in(&rig.key, &paused, &[&annotated(config_map("data"), annotations::ON_DELETE, "Orphan")]);
        rig.settle().await;

        rig.kill_manager();
        rig.hub.refuses_statuses.store(false, Ordering::Relaxed);
        rig.declare(&[]);
        rig.settle().await;
        let orphan = rig.member.get(&config_map("data")).unwrap();
        assert!(orphan["metadata"]["annotations"][annotations::OWNER].is_null(), "{orphan}");
        assert_eq!(rig.source().unwrap().record, Default::default());
    });
}

#[test]
fn nothing_is_applied_or_pruned_while_the_hub_refuses_the_record() {
    with_rig(async |rig| {
        rig.declare(&[&config_map("old")]);
        rig.settle().await;
        rig.log.take();
        rig.hub.refuses_records.store(true, Ordering::Relaxed);
        rig.declare(&[&config_map("new")]);
        rig.settle().await;
        assert_eq!((rig.log.take(), rig.reason(APPLIED)), (vec!["status".to_owned()], Reason::IntentNotRecorded));

        rig.hub.refuses_records.store(false, Ordering::Relaxed);
        rig.settle().await;
        assert_eq!((rig.member.names(), rig.reason(APPLIED)), (vec!["new".to_owned()], Reason::Applied));
    });
}

#[test]
fn a_refused_manifest_fails_alone_and_keeps_the_dropped_object() {
    with_rig(async |rig| {
        rig.declare(&[&config_map("old")]);
        rig.settle().await;
        rig.member.refused_name.set(Some("refused"));
        rig.declare(&[&config_map("refused"), &config_map("second")]);
        rig.settle().await;
        assert_eq!(rig.member.names(), ["old", "second"]);
        let applied: Vec<bool> = rig.status().manifests.iter().map(|entry| entry.applied).collect();
        assert_eq!((applied, rig.reason(APPLIED)), (vec![false, true, false], Reason::ApplyFailed));
    });
}

#[test]
fn an_object_that_loses_every_race_is_reported_and_holds_no_other() {
    with_rig(async |rig| {
        rig.declare(&[&config_map("busy")]);
        rig.settle().await;
        rig.member.contested_name.set(Some("busy"));
        rig.declare(&[&annotated(config_map("busy"), "edited", "yes"), &config_map("second")]);
        rig.settle().await;
        let entries = rig.status().manifests;
        assert_eq!((entries[0].applied, entries[1].applied, rig.reason(APPLIED)), (false, true, Reason::ApplyFailed));
        assert!(format!("{:?}", entries[0].message).contains("another writer changes the object"), "{entries:?}");
    });
}

#[test]
fn an_object_without_a_mark_belongs_to_the_work_that_reported_its_uid_and_to_no_work_that_only_quotes_it() {
    let cases = [("uid", Reason::Conflict), ("status", Reason::Applied)];
    for (field, expected) in cases {
        with_rig(async |rig| {
            let (settings, other) = (config_map("settings"), Key::new("fleet", "other"));
            let uid = rig.member.put(settings.clone())["metadata"]["uid"].clone();
            let entry = json!({field: if field == "uid" { uid } else { json!({"uid": uid}) }});
            rig.create_work(&other);
            rig.declare_in(&other, &WorkTemplate::default(), &[&settings]);
            rig.hub.edit(&other, |work| work.meta.status = Packed::of(&json!({"manifests": [entry]})));

            let adopting = WorkTemplate { on_conflict: OnConflict::Adopt, ..WorkTemplate::default() };
            rig.declare_in(&rig.key, &adopting, &[&settings]);
            rig.settle().await;
            assert_eq!(rig.reason(APPLIED), expected, "{field}");
        });
    }
}

#[test]
fn an_informer_is_told_to_keep_only_what_the_work_owns() {
    with_rig(async |rig| {
        let (ours, unmarked, theirs) = (config_map("ours"), config_map("unmarked"), config_map("theirs"));
        rig.member.put(theirs.clone());
        rig.declare(&[&ours, &annotated(unmarked.clone(), annotations::ON_DRIFT, "Report"), &theirs]);
        rig.settle().await;
        rig.member.patch(&unmarked, &json!({"metadata": {"annotations": {annotations::OWNER: null}}}));
        rig.settle().await;

        let retention = |manifest| {
            let metadata = Metadata::decode(&rig.member.get(manifest).unwrap().to_string()).unwrap();
            rig.work().retention_of(&Kind::parse("ConfigMap"), &metadata)
        };
        assert_eq!(
            [&ours, &unmarked, &theirs].map(retention),
            [Retention::Keep, Retention::Keep, Retention::MetadataOnly]
        );
    });
}

#[test]
fn the_actor_shows_whether_its_status_is_trimmed() {
    with_rig(async |rig| {
        let web = deployment("web", 1);
        rig.declare(&[&web]);
        for (bytes, expected) in [(10, false), (200_000, true), (10, false)] {
            rig.settle().await;
            rig.member.put(merged(rig.member.get(&web).unwrap(), &json!({"status": {"detail": ["x".repeat(bytes)]}})));
            rig.settle().await;
            assert_eq!(
                (rig.work().is_status_trimmed.get(), rig.status().is_true(STATUS_TRIMMED)),
                (expected, expected)
            );
        }
    });
}
