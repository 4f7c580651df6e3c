//! What the overlay saves and restores, and what confirms a stop.

use super::*;
use crate::api::annotations::SUSPENDED;

pub(super) fn with<T>(kind: &str, option: OnSuspend, test: impl FnOnce(Suspender) -> T) -> T {
    test(Suspender {
        rules: &RulesByKind::default(),
        policies: &KindPolicies::default(),
        marks: &crate::rules::marks::SealedMarks { hub_id: String::new() },
        suspend_key: SUSPENDED,
        kind: &Kind::parse(kind),
        option,
        writers: None,
    })
}

fn object(spec: &Value) -> Value {
    json!({"metadata": {"annotations": {"kept": "yes"}, "generation": 2}, "spec": spec})
}

#[test]
fn each_kind_stops_by_its_own_field_and_resumes_exactly() {
    let selector = |selector| json!({"template": {"spec": {"nodeSelector": selector}}});
    let cases = [
        ("Deployment.apps", OnSuspend::ByKind, json!({"replicas": 7}), json!({"replicas": 0})),
        ("Job.batch", OnSuspend::ByKind, json!({}), json!({"suspend": true})),
        ("CronJob.batch", OnSuspend::ByKind, json!({"suspend": true}), json!({"suspend": true})),
        (
            "DaemonSet.apps",
            OnSuspend::ByKind,
            selector(json!({"os": "x"})),
            selector(json!({"os": "x", NO_NODE: "true"})),
        ),
        ("Db.example.com", OnSuspend::ByKind, json!({"replicas": 3}), json!({"replicas": 3})),
        ("Db.example.com", OnSuspend::Scale, json!({"replicas": 3}), json!({"replicas": 0})),
    ];
    for (kind, option, running, expected) in cases {
        with(kind, option, |suspender| {
            let running = object(&running);
            let stopped = suspender.stopped(&running, None).unwrap();
            assert_eq!(
                (&stopped["spec"], pointer::annotation(&stopped, SUSPENDED)),
                (&expected, Some("true")),
                "{kind}"
            );
            assert_eq!(suspender.stopped(&stopped, None).unwrap(), stopped, "{kind}");
            assert_eq!(*suspender.running(&stopped), running, "{kind}");
        });
    }
}

#[test]
fn what_is_saved_has_a_fixed_format_and_survives_someone_scaling_up() {
    with("Deployment.apps", OnSuspend::ByKind, |suspender| {
        let running = object(&json!({"replicas": 7}));
        let stopped = suspender.stopped(&running, Some(&running)).unwrap();
        assert_eq!(pointer::annotation(&stopped, RESUME), Some(r#"{"/spec/replicas":{"declared":true,"value":7}}"#));
        let mut scaled = stopped.clone();
        scaled["spec"]["replicas"] = json!(2);
        assert_eq!(suspender.stopped(&scaled, None).unwrap(), stopped);
    });
}

#[test]
fn an_edit_while_suspended_resumes_as_it_would_have_run() {
    let (seven, omitted) = (object(&json!({"replicas": 7})), object(&json!({})));
    let cases = [
        (&seven, object(&json!({"replicas": 3})), json!(3)),
        (&seven, omitted.clone(), json!(7)),
        (&omitted, omitted.clone(), json!(7)),
    ];
    for (first_manifest, edited, expected) in cases {
        with("Deployment.apps", OnSuspend::ByKind, |suspender| {
            let live = suspender.stopped(&seven, Some(first_manifest)).unwrap();
            let applied = suspender.stopped_manifest(edited, Some(&live), true).unwrap();
            assert_eq!(applied["spec"]["replicas"], 0);
            assert_eq!(suspender.running(&applied)["spec"]["replicas"], expected);
        });
    }
}

#[test]
fn an_undo_neither_loses_what_is_saved_nor_brings_back_what_was() {
    with("Deployment.apps", OnSuspend::ByKind, |suspender| {
        let earlier = suspender.stopped(&object(&json!({"replicas": 2})), None).unwrap();
        let undone = Live { has_foreign_resume: true, ..Live::default() };
        let suspender = Suspender { writers: Some(&undone), ..suspender };
        let running = object(&json!({"replicas": 5}));
        let stopped = suspender.stopped(&running, None).unwrap();
        assert_eq!(stopped.pointer(STATE_LABEL).unwrap(), "5");
        for (mut live, is_stopped) in [(stopped, true), (running.clone(), false)] {
            for annotations in [&running, &earlier].map(|object| &object["metadata"]["annotations"]) {
                live["metadata"]["annotations"] = annotations.clone();
                assert_eq!((&*suspender.running(&live), suspender.is_stopped(&live)), (&running, is_stopped));
            }
        }
    });
    with("DaemonSet.apps", OnSuspend::ByKind, |suspender| {
        let running = object(&json!({"template": {"spec": {"hostPID": true}}}));
        let undone = object(&suspender.stopped(&running, None).unwrap()["spec"]);
        assert!(!suspender.is_stopped(&undone));
        let resumed = suspender.resumed(&undone);
        assert!(suspender.has_revisions_to_delete(&resumed) && !suspender.is_stopped(&resumed));
        assert_eq!(*suspender.running(&resumed), running);
    });
}

#[test]
fn the_template_that_served_is_saved_by_the_first_edit_and_by_no_other() {
    let version = |image: &str| object(&json!({"replicas": 2, "template": {"image": image}}));
    with("Deployment.apps", OnSuspend::ByKind, |suspender| {
        let mut serving = version("1");
        serving["status"] = json!({"readyReplicas": 2});
        pointer::annotate(&mut serving, blockers::DEPLOYMENT_REVISION, "1");
        let mut live = suspender.stopped(&serving, Some(&serving)).unwrap();
        assert_eq!(live.pointer(STATE_LABEL).unwrap(), "2.declared.serving");
        for (image, expected) in [("2", Some("1")), ("3", Some("1")), ("1", None), ("4", Some("1"))] {
            live = suspender.stopped_manifest(version(image), Some(&live), true).unwrap();
            assert_eq!(suspender.template_to_restore(&live), expected.map(|image| json!({"image": image})));
            assert_eq!(suspender.stopped(&live, None).unwrap(), live);
        }
        let mut undone = live.clone();
        undone["metadata"]["annotations"] = json!({});
        undone["spec"]["template"] = json!({"image": "1"});
        let repaired = suspender.stopped_manifest(version("4"), Some(&undone), false).unwrap();
        assert_eq!(suspender.template_to_restore(&repaired), Some(json!({"image": "1"})));

        pointer::annotate(&mut live, RESUME_TEMPLATE, r#"{"image":"of a past suspension"}"#);
        assert_eq!(suspender.template_to_restore(&live), None);

        let idle = suspender.stopped(&version("1"), None).unwrap();
        let edited = suspender.stopped_manifest(version("2"), Some(&idle), true).unwrap();
        assert_eq!(suspender.template_to_restore(&edited), None);
    });
}

#[test]
fn only_the_members_status_confirms_a_stop() {
    let stop = |kind, option, status: Value| {
        let live = json!({"metadata": {"generation": 2}, "status": status});
        with(kind, option, |suspender| suspender.stop(&live, false).unwrap())
    };
    let condition = |status| json!({"conditions": [{"type": "Suspended", "status": status}]});
    let pending = [
        ("Deployment.apps", OnSuspend::ByKind, json!({"observedGeneration": 1})),
        ("StatefulSet.apps", OnSuspend::ByKind, json!({"observedGeneration": 2, "replicas": 1})),
        ("Job.batch", OnSuspend::ByKind, json!({"terminating": 1})),
        ("CronJob.batch", OnSuspend::ByKind, json!({"active": [{}]})),
        ("Db.example.com", OnSuspend::Confirm, json!({})),
        ("Db.example.com", OnSuspend::ByKind, condition("False")),
    ];
    for (kind, option, status) in pending {
        assert!(matches!(stop(kind, option, status), Stop::Pending(_)), "{kind}");
    }
    assert_eq!(stop("Deployment.apps", OnSuspend::ByKind, json!({"observedGeneration": 2})), Stop::OnceItsPodsAreGone);
    assert_eq!(stop("Db.example.com", OnSuspend::ByKind, condition("True")), Stop::Confirmed);
    assert_eq!(stop("Db.example.com", OnSuspend::ByKind, json!({})), Stop::MayStillRun);
    assert_eq!(stop("ConfigMap", OnSuspend::ByKind, json!(null)), Stop::NotWaitedFor);
}
