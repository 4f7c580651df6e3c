use serde_json::{Value, json};

use super::{
    annotated, config_map, deployment, ended, job, merged,
    rig::{Rig, with_each_crash, with_rig},
    waves::mark_ready,
};
use crate::{
    api::{
        Reason,
        conditions::{APPLIED, READY, SUSPENDED},
    },
    hub_api::OrphanRequest,
    object::identity::{Key, Kind},
    rules::{
        manifest::{Manifest, Spec},
        suspend::request::SuspendRequest,
    },
};

const NONE: [&str; 0] = [];

fn hook(object: Value, events: &str) -> Value {
    annotated(object, "helm.sh/hook", events)
}

fn deleted_on(object: Value, policy: &str) -> Value {
    annotated(object, "helm.sh/hook-delete-policy", policy)
}

fn with_ttl(job: Value) -> Value {
    merged(job, &json!({"spec": {"ttlSecondsAfterFinished": 0}}))
}

fn settings(version: u32) -> Value {
    merged(config_map("settings"), &json!({"data": {"version": version.to_string()}}))
}

/// Ends each running Job, as the Job controller and then the TTL controller would. Returns whether there was any.
fn end_jobs(rig: &Rig, condition: &str) -> bool {
    let mut running = rig.member.of_kind(&Kind::parse("Job.batch"));
    running.retain(|job| job["status"]["conditions"].is_null());
    for job in &running {
        rig.member.patch(job, &ended(condition));
        if !job["spec"]["ttlSecondsAfterFinished"].is_null() {
            rig.member.delete(job);
        }
    }
    !running.is_empty()
}

/// Settles while each Job succeeds, and again with a new manager, in case the first has crashed.
async fn run_to_end(rig: &Rig) {
    for is_restart in [false, true] {
        if is_restart {
            rig.kill_manager();
        }
        rig.settle().await;
        while end_jobs(rig, "Complete") {
            rig.settle().await;
        }
    }
}

fn delete_work(rig: &Rig) {
    rig.edit_work(|work| {
        work.meta.deleting = true;
        work.meta.generation += 1;
    });
}

fn request_retry(rig: &Rig, request: &str) {
    rig.edit_work(|work| work.meta.retry = Some(request.into()));
}

#[test]
fn whenever_the_manager_dies_each_hook_runs_once_for_each_content_and_nothing_is_left() {
    let hooks = [
        with_ttl(hook(job("before"), "pre-install,pre-upgrade")),
        deleted_on(hook(job("after-install"), "post-install"), "hook-succeeded"),
        hook(job("after-upgrade"), "post-upgrade"),
        with_ttl(hook(job("before-delete"), "pre-delete")),
        hook(job("after-delete"), "post-delete"),
        hook(job("test"), "test"),
    ];
    with_each_crash(async |rig, crash| {
        *rig.log.crash.lock() = Some(crash);
        let declare = |version| rig.declare(&Vec::from_iter(hooks.iter().chain([&settings(version)])));
        declare(1);
        run_to_end(rig).await;
        assert_eq!(rig.take_created(), ["before", "settings", "after-install"], "{crash:?}");
        assert_eq!((rig.member.names(), rig.reason(READY)), (vec!["settings".to_owned()], Reason::Ready), "{crash:?}");
        declare(2);
        run_to_end(rig).await;
        assert_eq!(rig.take_created(), ["before", "after-upgrade"], "{crash:?}");
        delete_work(rig);
        run_to_end(rig).await;
        assert_eq!(rig.take_created(), ["before-delete", "after-delete"], "{crash:?}");
        assert!(rig.source().is_none() && rig.member.names().is_empty(), "{crash:?}");
    });
}

#[test]
fn no_repair_restart_resumption_pause_or_lost_status_runs_a_hook() {
    with_rig(async |rig| {
        let migrate = hook(job("migrate"), "pre-install,pre-upgrade");
        rig.declare(&[&migrate, &settings(1)]);
        run_to_end(rig).await;
        rig.take_created();
        rig.member.delete(&migrate);
        rig.member.delete(&settings(1));
        rig.kill_manager();
        for suspend in [SuspendRequest::Suspend, SuspendRequest::Run] {
            rig.edit_work(|work| work.suspend = suspend);
            rig.settle().await;
        }
        for delivery_paused in [true, false] {
            let template = crate::api::WorkTemplate { delivery_paused, ..Default::default() };
            rig.declare_in(&rig.key, &template, &[&settings(1), &migrate]);
            rig.settle().await;
        }
        rig.kill_manager();
        rig.edit_work(|work| work.meta.status = None);
        rig.settle().await;
        // The Work is made again from Git.
        rig.kill_manager();
        rig.edit_work(|work| (work.meta.status, work.record) = Default::default());
        rig.settle().await;
        assert_eq!((rig.take_created(), rig.reason(READY)), (vec!["settings".to_owned()], Reason::Ready));
    });
}

#[test]
fn a_change_to_a_hook_alone_runs_it_and_so_does_a_return_to_an_earlier_content() {
    with_rig(async |rig| {
        let migrate = |note| annotated(hook(job("migrate"), "pre-upgrade"), "note", note);
        rig.declare(&[&settings(1)]);
        run_to_end(rig).await;
        for manifests in [vec![migrate("a")], vec![migrate("b")], vec![migrate("a")], vec![], vec![migrate("a")]] {
            rig.take_created();
            rig.declare(&Vec::from_iter(manifests.iter().chain([&settings(1)])));
            run_to_end(rig).await;
            assert_eq!(rig.take_created().len(), manifests.len(), "{manifests:?}");
        }
    });
}

/// Delivers the manifests as a release without hooks would, and then gives the spec to a new manager.
async fn deliver_as_ordinary(rig: &Rig, manifests: &[&Value]) {
    let parsed = || manifests.iter().map(|manifest| Manifest::parse(&manifest.to_string()));
    let as_ordinary = parsed().map(|mut manifest| {
        std::sync::Arc::get_mut(&mut manifest).unwrap().ignore_timing();
        manifest
    });
    let spec = |manifests| Spec::new(&Default::default(), Ok(manifests)).into();
    rig.edit_work(|work| work.spec = spec(as_ordinary.collect()));
    rig.settle().await;
    rig.kill_manager();
    rig.log.take();
    rig.take_created();
    rig.edit_work(|work| {
        work.spec = spec(parsed().collect());
        work.record.objects = Default::default();
    });
}

#[test]
fn hooks_that_an_earlier_release_delivered_as_ordinary_objects_are_left_as_they_are() {
    with_rig(async |rig| {
        let (gone, running) = (hook(job("gone"), "pre-upgrade"), hook(job("running"), "pre-delete"));
        deliver_as_ordinary(rig, &[&gone, &running, &hook(job("test"), "test"), &settings(1)]).await;
        rig.member.delete(&gone);
        rig.settle().await;
        assert_eq!(rig.log.take(), ["record", "status"]);
        assert_eq!(rig.reason(READY), Reason::Ready);
    });
}

#[test]
fn an_upgrade_of_the_manager_runs_no_hook_that_had_been_refused_even_across_an_outage() {
    for has_outage in [false, true] {
        with_rig(async |rig| {
            rig.member.refused_name.set(Some("refused"));
            deliver_as_ordinary(rig, &[&hook(job("refused"), "pre-upgrade"), &settings(1)]).await;
            rig.member.refused_name.set(None);
            if has_outage {
                rig.settle_during_outage().await;
                assert_eq!(rig.reason(APPLIED), Reason::MemberUnreachable);
            }
            run_to_end(rig).await;
            assert_eq!((rig.take_created().len(), rig.reason(READY)), (0, Reason::Ready));
        });
    }
}

#[test]
fn a_hook_that_an_edit_turns_on_or_corrects_runs_for_the_right_event() {
    for (before, expected) in [("test", &["upgrade"][..]), ("pre-instal", &["install", "settings"])] {
        with_rig(async |rig| {
            rig.declare(&[&hook(job("install"), before), &hook(job("upgrade"), before), &settings(1)]);
            run_to_end(rig).await;
            rig.take_created();
            rig.declare(&[&hook(job("install"), "pre-install"), &hook(job("upgrade"), "pre-upgrade"), &settings(1)]);
            run_to_end(rig).await;
            assert_eq!(rig.take_created(), expected);
        });
    }
}

#[test]
fn a_work_that_lists_someone_elses_object_is_installed_and_runs_no_delete_hook() {
    with_rig(async |rig| {
        rig.member.put(config_map("theirs"));
        rig.take_created();
        let hooks = ["pre-install", "pre-upgrade", "pre-delete"].map(|event| hook(job(event), event));
        rig.declare(&Vec::from_iter(hooks.iter().chain([&config_map("theirs"), &settings(1)])));
        run_to_end(rig).await;
        assert_eq!(rig.reason(APPLIED), Reason::Conflict);
        delete_work(rig);
        run_to_end(rig).await;
        assert_eq!(rig.take_created(), ["pre-install", "settings"]);
        assert_eq!((rig.source().is_none(), rig.member.names()), (true, vec!["theirs".to_owned()]));
    });
}

#[test]
fn a_delete_hook_waits_while_the_objects_may_be_moving_to_a_bundle_that_cannot_be_read() {
    for (lists_them, expected) in [(true, &["settings"][..]), (false, &["settings", "uninstall"])] {
        with_rig(async |rig| {
            rig.declare(&[&hook(job("uninstall"), "pre-delete"), &settings(1)]);
            run_to_end(rig).await;
            let other = Key::new("fleet", "other");
            rig.create_work(&other);
            rig.hub.edit(&other, |work| work.spec = Spec::new(&Default::default(), Err("lost".to_owned())).into());
            delete_work(rig);
            run_to_end(rig).await;
            assert!(rig.message(APPLIED).contains("Work other, which cannot be read"), "{}", rig.message(APPLIED));
            rig.declare_in(&other, &Default::default(), &[&if lists_them { settings(1) } else { config_map("more") }]);
            run_to_end(rig).await;
            assert_eq!(rig.take_created(), expected);
        });
    }
}

#[test]
fn a_return_to_a_content_without_hooks_waits_for_the_hook_that_runs() {
    with_rig(async |rig| {
        let migrate = hook(job("migrate"), "pre-upgrade");
        rig.declare(&[&settings(1)]);
        rig.settle().await;
        rig.declare(&[&migrate, &settings(2)]);
        rig.settle().await;
        rig.member.patch(&migrate, &json!({"status": {"active": 1, "ready": 1}}));
        rig.declare(&[&settings(3)]);
        rig.settle().await;
        let version = || rig.member.get(&settings(1)).unwrap()["data"]["version"].clone();
        assert_eq!((version(), rig.member.get(&migrate).is_some()), (json!("1"), true));
        run_to_end(rig).await;
        assert_eq!((version(), rig.member.names()), (json!("3"), vec!["settings".to_owned()]));
    });
}

#[test]
fn after_a_resumption_a_pre_hook_waits_for_the_workloads_that_it_may_need() {
    with_rig(async |rig| {
        let (db, migrate) = (deployment("db", 1), hook(job("migrate"), "pre-upgrade"));
        rig.declare(&[&db, &migrate, &settings(1)]);
        rig.settle().await;
        rig.edit_work(|work| work.suspend = SuspendRequest::Suspend);
        rig.settle().await;
        rig.take_created();
        rig.declare(&[&deployment("db", 2), &migrate, &settings(2)]);
        rig.edit_work(|work| work.suspend = SuspendRequest::Run);
        run_to_end(rig).await;
        assert_eq!((rig.take_created().len(), &rig.member.get(&db).unwrap()["spec"]["replicas"]), (0, &json!(1)));
        assert!(rig.message(APPLIED).contains("the resumed workloads"), "{}", rig.message(APPLIED));
        mark_ready(rig, &db);
        run_to_end(rig).await;
        assert_eq!(rig.take_created(), ["migrate"]);
    });
}

#[test]
fn a_job_that_cannot_be_resumed_holds_no_pre_hook_for_ever() {
    with_rig(async |rig| {
        let migrate = hook(job("migrate"), "pre-upgrade");
        rig.declare(&[&job("long"), &migrate, &settings(1)]);
        rig.settle().await;
        rig.edit_work(|work| work.suspend = SuspendRequest::Suspend);
        rig.declare(&[&job("long"), &migrate, &settings(2)]);
        rig.settle().await;
        rig.member.refused_name.set(Some("long"));
        rig.edit_work(|work| work.suspend = SuspendRequest::Run);
        rig.settle().await;
        assert_eq!(
            (rig.take_created().pop().unwrap(), rig.reason(SUSPENDED)),
            ("migrate".to_owned(), Reason::Resuming)
        );
    });
}

#[test]
fn a_failed_hook_stops_the_rest_until_a_retry_runs_it_again_with_what_it_needs() {
    with_rig(async |rig| {
        let on_success = |object| deleted_on(hook(object, "pre-install"), "hook-succeeded");
        let failing = deleted_on(hook(job("c-failing"), "pre-install"), "hook-failed");
        rig.declare(&[&on_success(config_map("a-script")), &on_success(job("b-passing")), &failing, &settings(1)]);
        for condition in ["Complete", "Failed"] {
            rig.settle().await;
            end_jobs(rig, condition);
        }
        rig.settle().await;
        rig.kill_manager();
        rig.settle().await;
        assert_eq!(rig.take_created(), ["a-script", "b-passing", "c-failing"]);
        assert_eq!((rig.reason(APPLIED), rig.reason(READY)), (Reason::Waiting, Reason::Failed));
        assert!(rig.message(APPLIED).contains("pre-install hook Job default/c-failing, which has failed"));
        assert_eq!(rig.member.names(), NONE);

        request_retry(rig, "first");
        run_to_end(rig).await;
        assert_eq!(rig.take_created(), ["a-script", "c-failing", "settings"]);
        request_retry(rig, "second");
        run_to_end(rig).await;
        assert_eq!((rig.take_created().len(), rig.reason(READY)), (0, Reason::Ready));
    });
}

#[test]
fn a_hook_that_is_deleted_before_its_end_has_failed() {
    with_rig(async |rig| {
        let migrate = hook(job("migrate"), "pre-install");
        rig.declare(&[&migrate, &settings(1)]);
        rig.settle().await;
        rig.member.delete(&migrate);
        rig.settle().await;
        assert_eq!((rig.take_created(), rig.reason(READY)), (vec!["migrate".to_owned()], Reason::Failed));
    });
}

#[test]
fn a_suspension_lets_a_running_hook_finish_and_starts_no_other() {
    with_rig(async |rig| {
        let (first, second) = (hook(job("first"), "pre-install"), hook(job("second"), "pre-install"));
        rig.declare(&[&first, &second, &settings(1)]);
        rig.settle().await;
        rig.edit_work(|work| work.suspend = SuspendRequest::Suspend);
        rig.settle().await;
        assert_eq!(rig.member.get(&first).unwrap()["spec"]["suspend"], Value::Null);
        assert_eq!(rig.reason(SUSPENDED), Reason::Suspending);
        run_to_end(rig).await;
        assert_eq!((rig.take_created(), rig.reason(SUSPENDED)), (vec!["first".to_owned()], Reason::Suspended));
        assert!(rig.message(APPLIED).contains("a resumption"), "{}", rig.message(APPLIED));
        rig.edit_work(|work| work.suspend = SuspendRequest::Run);
        run_to_end(rig).await;
        assert_eq!(rig.take_created(), ["second", "settings"]);
    });
}

#[test]
fn an_edit_waits_for_a_hook_that_runs_and_replaces_one_that_cannot_start() {
    let generated = merged(job(""), &json!({"metadata": {"name": null, "generateName": "migrate-"}}));
    for (migrate, ready_pods) in [(job("migrate"), 1), (job("migrate"), 0), (generated.clone(), 1), (generated, 0)] {
        with_rig(async |rig| {
            let migrate = hook(migrate, "pre-install,pre-upgrade");
            rig.declare(&[&migrate, &settings(1)]);
            rig.settle().await;
            let first = job(&rig.take_created()[0]);
            rig.member.patch(&first, &json!({"status": {"active": 1, "ready": ready_pods}}));
            rig.declare(&[&migrate, &settings(2)]);
            rig.settle().await;
            assert_eq!(rig.member.created.borrow().len(), 1 - ready_pods, "{}", rig.message(APPLIED));
            run_to_end(rig).await;
            let created = rig.take_created();
            assert!(created.len() == 2 && created[0].starts_with("migrate"), "{created:?}");
            assert_eq!(rig.member.names(), ["settings", &created[0]]);
        });
    }
}

#[test]
fn no_delete_hook_runs_unless_the_work_is_what_uninstalls() {
    type Prepare = fn(&Rig);
    let cases: [(&str, Prepare); 3] = [
        ("orphaned", |rig| rig.edit_work(|work| work.meta.orphan_request = OrphanRequest::Annotation)),
        ("skipped", |rig| rig.edit_work(|work| work.meta.skips_delete_hooks = true)),
        ("renamed", |rig| {
            let renamed = Key::new("fleet", "renamed");
            rig.create_work(&renamed);
            rig.declare_in(&renamed, &Default::default(), &[&settings(1)]);
        }),
    ];
    let uninstall = hook(job("uninstall"), "pre-delete,post-delete");
    for (name, prepare) in cases {
        with_rig(async |rig| {
            rig.declare(&[&uninstall, &settings(1)]);
            run_to_end(rig).await;
            prepare(rig);
            delete_work(rig);
            run_to_end(rig).await;
            assert_eq!(rig.take_created(), ["settings"], "{name}");
            assert_eq!(rig.source().is_some(), name == "renamed");
        });
    }
    with_rig(async |rig| {
        rig.declare(&[&uninstall, &hook(job("install"), "pre-install"), &settings(1)]);
        rig.settle().await;
        delete_work(rig);
        run_to_end(rig).await;
        assert_eq!((rig.take_created(), rig.source().is_none()), (vec!["install".to_owned()], true));
    });
}

#[test]
fn a_failed_delete_hook_keeps_the_objects_until_it_is_skipped() {
    with_rig(async |rig| {
        rig.declare(&[&hook(job("uninstall"), "pre-delete"), &settings(1)]);
        rig.settle().await;
        delete_work(rig);
        rig.settle().await;
        end_jobs(rig, "Failed");
        rig.settle().await;
        assert!(rig.message(APPLIED).contains("pre-delete hook Job default/uninstall, which has failed"));
        assert_eq!(rig.member.names(), ["settings", "uninstall"]);
        rig.edit_work(|work| work.meta.skips_delete_hooks = true);
        rig.settle().await;
        assert!(rig.source().is_none() && rig.member.names().is_empty());
    });
}
