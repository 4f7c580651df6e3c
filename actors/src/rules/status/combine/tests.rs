use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;
use crate::api::WorkSummary;

const MEMBERS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

/// The status of a Work with one Ready object of `type_`, such as `apps/v1/Deployment`.
fn work(type_: &str, status: &Value) -> WorkStatus {
    let (api_version, kind) = type_.rsplit_once('/').unwrap();
    let entry = ManifestStatus {
        api_version: api_version.into(),
        kind: kind.into(),
        name: "web".into(),
        applied: true,
        health: Health::Ready,
        status: Some(status.clone()),
        ..ManifestStatus::default()
    };
    let summary = WorkSummary { total: 1, ..WorkSummary::default() };
    WorkStatus { manifests: vec![entry], summary, ..WorkStatus::default() }
}

fn member_statuses(works: &[WorkStatus]) -> Vec<MemberStatus<'_>> {
    works
        .iter()
        .zip(MEMBERS)
        .map(|(work, cluster)| MemberStatus { cluster, status: Some(work), current: true })
        .collect()
}

fn only(member_statuses: &[MemberStatus<'_>]) -> CombinedStatus {
    let [combined] = combine(member_statuses, |_, _, _| None).try_into().unwrap();
    combined
}

fn job(type_: &str, start: &str) -> Value {
    json!({"startTime": start, "completionTime": start, "conditions": [{"type": type_, "status": "True"}]})
}

#[test]
fn each_kind_combines_by_its_rule() {
    let ingress = |entries: Value| json!({"loadBalancer": {"ingress": entries}});
    let cases = json!([
        ["apps/v1/Deployment", {"replicas": 2, "readyReplicas": 2, "observedGeneration": 7}, {"replicas": 3},
            {"replicas": 5, "readyReplicas": 2}],
        ["apps/v1/DaemonSet", {"numberReady": 1}, {"numberReady": 4}, {"numberReady": 5}],
        ["autoscaling/v2/HorizontalPodAutoscaler", {"desiredReplicas": 1}, {"desiredReplicas": 2}, {"desiredReplicas": 3}],
        ["batch/v1/CronJob", {"active": [{"name": "x"}], "lastScheduleTime": "T2"}, {"active": [{"name": "y"}], "lastScheduleTime": "T1"},
            {"active": [{"name": "x"}, {"name": "y"}], "lastScheduleTime": "T2"}],
        ["batch/v1/Job", job("Complete", "T2"), job("Complete", "T1"),
            {"startTime": "T1", "completionTime": "T2", "conditions": [{"type": "Complete", "status": "True", "reason": "Completed"}]}],
        ["batch/v1/Job", job("Complete", "T2"), {"active": 1}, {"startTime": "T2", "active": 1}],
        ["batch/v1/Job", job("Failed", "T2"), job("Complete", "T1"), {"startTime": "T1", "conditions": [
            {"type": "FailureTarget", "status": "True", "reason": "JobFailed"},
            {"type": "Failed", "status": "True", "reason": "JobFailed"}]}],
        ["policy/v1/PodDisruptionBudget", {"expectedPods": 1, "disruptedPods": {"p": "T1"}}, {"expectedPods": 1},
            {"expectedPods": 2, "disruptedPods": {"a/p": "T1"}}],
        ["v1/Service", ingress(json!([{"ip": "192.0.2.1", "ports": [{"port": 443}]}])),
            ingress(json!([{"ip": "192.0.2.1", "ports": [{"port": 80}]}, {"hostname": "example.com"}])),
            ingress(json!([{"hostname": "example.com"}, {"ip": "192.0.2.1", "ports": [{"port": 80}, {"port": 443}]}]))],
        ["v1/Service", {"loadBalancer": {}}, {}, null],
        ["v1/Pod", {"phase": "Succeeded"}, {"phase": "Running", "containerStatuses": [{"ready": true, "restartCount": 9}]},
            {"phase": "Running", "containerStatuses": [{"ready": true}]}],
        ["v1/PersistentVolumeClaim", {"phase": "Bound"}, {}, {"phase": "Pending"}],
        ["v1/PersistentVolume", {"phase": "Bound"}, {"phase": "Failed"}, {"phase": "Failed"}],
        ["example.com/v1/Deployment", {"replicas": 1}, {"replicas": 1}, null],
    ]);
    for case in cases.as_array().unwrap() {
        let type_ = case[0].as_str().unwrap();
        let combined = only(&member_statuses(&[work(type_, &case[1]), work(type_, &case[2])]));
        assert_eq!(combined.status.unwrap_or_default(), case[3], "{case}");
        assert_eq!((combined.clusters, combined.covered), (2, 2));
    }
}

#[test]
fn a_member_that_is_trimmed_unknown_or_silent_is_neither_zero_nor_complete() {
    let done = work("batch/v1/Job", &job("Complete", "T1"));
    let (mut trimmed, mut unknown) = (done.clone(), done.clone());
    trimmed.manifests[0].trimmed = vec![Trimmed::StatusDetail];
    unknown.manifests[0].health = Health::Unknown;
    for (status, health) in
        [(Some(&trimmed), Health::Ready), (Some(&unknown), Health::Unknown), (None, Health::Progressing)]
    {
        let other = MemberStatus { cluster: "b", status, current: status.is_some() };
        let combined = only(&[MemberStatus { cluster: "a", status: Some(&done), current: true }, other]);
        assert_eq!((combined.clusters, combined.covered, combined.health), (2, 1, health));
        assert_eq!(combined.status, Some(json!({"startTime": "T1"})));
    }
    assert_eq!(only(&member_statuses(&[unknown])).status, None);
}

#[test]
fn a_member_with_an_older_spec_is_counted_but_completes_nothing() {
    let works = [0, 1].map(|_| work("v1/Pod", &json!({"phase": "Succeeded"})));
    let mut member_statuses = member_statuses(&works);
    member_statuses[0].current = false;
    let combined = only(&member_statuses);
    assert_eq!((combined.covered, combined.health), (2, Health::Progressing));
    assert_eq!(combined.status, Some(json!({"phase": "Pending"})));
}

#[test]
fn a_member_that_does_not_list_an_object_is_behind_unless_it_has_applied() {
    let mut done = work("batch/v1/Job", &job("Complete", "T1"));
    let mut never_reached = done.clone();
    (never_reached.manifests[0].health, never_reached.manifests[0].applied) = (Health::Unknown, false);
    done.manifests[0].namespace = Some("shop".into());
    let conditions = vec![crate::rules::status::condition(APPLIED, Some(true), "Applied", String::new(), 1)];
    let without_it = WorkStatus { conditions, ..WorkStatus::default() };
    for (other, clusters, health) in [
        (never_reached, 2, Health::Unknown),
        (WorkStatus::default(), 2, Health::Progressing),
        (without_it, 1, Health::Ready),
    ] {
        let combined = only(&member_statuses(&[other, done.clone()]));
        assert_eq!((combined.clusters, combined.covered, combined.health), (clusters, 1, health));
        assert_eq!(combined.namespace.as_deref(), Some("shop"));
        assert_eq!(combined.status.unwrap().get("completionTime").is_some(), clusters == 1);
    }
}

#[test]
fn objects_that_are_being_removed_are_left_out() {
    let mut work = work("v1/Pod", &json!({}));
    work.summary.total = 0;
    assert_eq!(combine(&member_statuses(&[work]), |_, _, _| None), []);
}

#[test]
fn a_custom_rule_sees_every_member() {
    let works = [1, 2].map(|size| work("example.com/v1/Widget", &json!({"size": size})));
    let combined = combine(&member_statuses(&works), |group, kind, statuses| {
        Some(json!({"of": [group, kind], "all": statuses.is_complete(), "sizes": statuses.iter().collect::<Vec<_>>()}))
    });
    let expected =
        json!({"of": ["example.com", "Widget"], "all": true, "sizes": [["a", {"size": 1}], ["b", {"size": 2}]]});
    assert_eq!(combined[0].status, Some(expected));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_sum_covers_exactly_the_known_members_in_any_order(members in prop::collection::vec((0..99_i64, any::<bool>()), 1..6)) {
        let mut works: Vec<_> = members.iter().map(|(ready, _)| work("apps/v1/Deployment", &json!({"readyReplicas": ready}))).collect();
        for (work, (_, known)) in works.iter_mut().zip(&members) {
            work.manifests[0].health = if *known { Health::Ready } else { Health::Unknown };
        }
        let known: Vec<i64> = members.iter().filter(|(_, known)| *known).map(|(ready, _)| *ready).collect();
        let mut member_statuses = member_statuses(&works);
        let combined = only(&member_statuses);
        prop_assert_eq!(combined.covered, count(known.len()));
        prop_assert_eq!(&combined.status, &known.into_iter().reduce(|a, b| a + b).map(|sum| json!({"readyReplicas": sum})));
        member_statuses.reverse();
        prop_assert_eq!(only(&member_statuses), combined);
    }
}
