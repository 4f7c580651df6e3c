//! Suspending whole members, by an annotation or by a schedule.

use fleetcast_actors::api::annotations::{AWAKE, AWAKE_UNTIL, SUSPENDED};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::harness::*;

const ALWAYS: &str = "Mon-Sun 00:00-24:00 Europe/Berlin";

/// A schedule that stays asleep for the next hours.
pub fn asleep_now() -> String {
    let [start, end] = [6, 7].map(|hours| (Timestamp::now() + SignedDuration::from_hours(hours)).strftime("%H:%M"));
    format!("Mon-Sun {start}-{end} UTC")
}

async fn annotate(t: &Fixture, resource: &Value, key: &str, value: Option<&str>) {
    t.hub.patch(resource, json!({"metadata": {"annotations": {key: value}}})).await;
}

async fn wait_replicas(site: &Site, name: &str, replicas: u32) {
    let what = format!("to have {replicas} replicas");
    site.wait(&deployment(name, 1), &what, |live| live["spec"]["replicas"] == replicas).await;
}

/// Returns the name of its Work for member `a`.
async fn create_set(t: &Fixture, name: &str, manifests: &[Value]) -> String {
    let template = json!({"defaultNamespace": t.namespace, "manifests": manifests});
    t.hub.create(&merged(work_set(name), json!({"spec": {"clusterSelector": {}, "template": template}}))).await;
    t.work_of_set(name).await
}

#[tokio::test]
async fn a_suspended_member_stops_every_work_on_it_but_those_that_are_exempt() {
    let t = Fixture::builder().two_members().start().await;
    for name in ["app", "own", "cni"] {
        t.deliver(name, &[&deployment(name, 2)]).await;
    }
    create_set(&t, "web", &[deployment("web", 2)]).await;
    let dns = create_set(&t, "dns", &[deployment("dns", 2)]).await;
    for exempt in [work("cni"), work_set("dns")] {
        annotate(&t, &exempt, ON_SUSPEND, Some("Ignore")).await;
    }
    t.hub.wait(&work(&dns), "to be exempt", |work| work["metadata"]["annotations"][ON_SUSPEND] == "Ignore").await;
    t.suspend_until("own", "Suspended").await;
    t.b().wait_exists(&deployment("web", 2)).await;
    t.b().mark_ready(&deployment("web", 2)).await;

    annotate(&t, &member_cluster("a"), SUSPENDED, Some("true")).await;
    let app = t.wait_verdict("app", "Suspended", "Suspended", "asked by the MemberCluster a;").await;
    assert_eq!(app["metadata"]["annotations"][SUSPENDED], Value::Null);
    t.wait_verdict("own", "Suspended", "Suspended", "asked by its own annotation and the MemberCluster a").await;
    let set = t.hub.wait(&work_set("web"), "to notice", |set| says(condition(set, "Ready"), "suspended on a")).await;
    assert_eq!(condition(&set, "RolledOut")["status"], "True");
    assert_eq!(condition(&set, "Suspended")["reason"], "Running");
    t.deliver("late", &[&deployment("late", 2)]).await;
    for (name, replicas) in [("app", 0), ("web", 0), ("late", 0), ("cni", 2), ("dns", 2)] {
        wait_replicas(&t.a, name, replicas).await;
    }
    wait_replicas(t.b(), "web", 2).await;
    t.restart_manager().await;
    t.settle().await;
    wait_replicas(&t.a, "app", 0).await;

    annotate(&t, &member_cluster("a"), SUSPENDED, None).await;
    for (name, replicas) in [("app", 2), ("web", 2), ("late", 2), ("own", 0)] {
        wait_replicas(&t.a, name, replicas).await;
    }
}

#[tokio::test]
async fn a_schedule_on_a_member_a_set_or_a_work_is_compared_with_the_present() {
    let t = Fixture::new().await;
    t.deliver("app", &[&deployment("app", 2)]).await;
    let web = create_set(&t, "web", &[deployment("web", 2), pod("bare")]).await;
    t.a.wait_exists(&pod("bare")).await;
    let cases = [
        (work("app"), "app", "app", "its schedule"),
        (work_set("web"), &web, "web", "its schedule"),
        (member_cluster("a"), "app", "app", "the schedule of the MemberCluster a"),
    ];
    for (holder, work, name, who) in cases {
        // No manager sees the boundary pass.
        t.manager.kill();
        annotate(&t, &holder, AWAKE, Some(&asleep_now())).await;
        t.start_manager().await;
        t.wait_verdict(work, "Suspended", "Suspended", &format!("asked by {who}")).await;
        wait_replicas(&t.a, name, 0).await;
        if holder["kind"] == "WorkSet" {
            let set = t.hub.wait(&holder, "to confirm", |set| condition(set, "Suspended")["status"] == "True").await;
            assert!(says(condition(&set, "Suspended"), "may still run: on a, Pod"), "{set}");
        }

        for (schedule, replicas) in [(asleep_now().as_str(), 0), (ALWAYS, 2)] {
            annotate(&t, &holder, AWAKE, Some(schedule)).await;
            t.hub.wait(&holder, "to be valid", |found| condition(found, "InvalidAnnotations").is_null()).await;
            wait_replicas(&t.a, name, replicas).await;
            annotate(&t, &holder, AWAKE, Some("Mon-Fri 08:00-20:00 Europe/Bonn")).await;
            let is_reported = |found: &Value| says(condition(found, "InvalidAnnotations"), "is not a time zone");
            t.hub.wait(&holder, "to report its schedule", is_reported).await;
            t.restart_manager().await;
            t.settle().await;
            t.wait_state(work, if replicas == 0 { "Suspended" } else { "Running" }).await;
            assert_eq!(t.a.read(&deployment(name, 1)).await["spec"]["replicas"], replicas);
        }
        annotate(&t, &holder, AWAKE, None).await;
    }
}

#[tokio::test]
async fn later_members_wait_for_a_suspended_member_only_if_it_has_not_run_the_spec() {
    let t = Fixture::builder().two_members().start().await;
    let spec = |version: &str| {
        let template = json!({"defaultNamespace": t.namespace, "manifests": [config_map("settings", json!({"version": version}))]});
        json!({"spec": {"clusterSelector": {"matchExpressions": [{"key": "wave", "operator": "Exists"}]}, "template": template, "rollout": {"orderByLabel": "wave"}}})
    };
    let label = async |member, wave| {
        t.hub.patch(&member_cluster(member), json!({"metadata": {"labels": {"wave": wave}}})).await
    };
    label("a", "1").await;
    t.hub.create(&merged(work_set("web"), spec("1"))).await;
    t.hub.wait(&work_set("web"), "to be Ready", |set| condition(set, "Ready")["status"] == "True").await;
    annotate(&t, &member_cluster("a"), SUSPENDED, Some("true")).await;
    t.hub.wait(&work_set("web"), "to notice", |set| condition(set, "Ready")["reason"] == "Suspended").await;

    t.restart_manager().await;
    label("b", "2").await;
    let settings = t.b().wait_exists(&config_map("settings", json!({}))).await;

    t.hub.patch(&work_set("web"), spec("2")).await;
    t.hub.wait(&work_set("web"), "to wait", |set| says(condition(set, "RolledOut"), "resume a member")).await;
    assert_eq!(t.b().read(&settings).await["data"]["version"], "1");
    annotate(&t, &member_cluster("a"), SUSPENDED, None).await;
    t.b().wait(&settings, "to get the edit", |live| live["data"]["version"] == "2").await;
}

#[tokio::test]
async fn a_rollout_halts_on_a_suspended_member_whose_running_workload_fails() {
    let t = Fixture::new().await;
    annotate(&t, &member_cluster("a"), SUSPENDED, Some("true")).await;
    let server = annotated(deployment("server", 1), ON_SUSPEND, "Ignore");
    create_set(&t, "web", std::slice::from_ref(&server)).await;
    t.a.wait_exists(&server).await;
    let stuck = json!([{"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}]);
    t.a.patch_status(&server, json!({"observedGeneration": 1, "conditions": stuck})).await;
    t.hub.wait(&work_set("web"), "to fail", |set| condition(set, "RolledOut")["reason"] == "Failed").await;
}

#[tokio::test]
async fn a_work_that_is_woken_for_a_while_stops_again_by_itself() {
    let t = Fixture::new().await;
    t.deliver("app", &[&deployment("app", 2)]).await;
    annotate(&t, &member_cluster("a"), AWAKE, Some(&asleep_now())).await;
    t.wait_state("app", "Suspended").await;

    t.cli("resume app").await.fails_with("stays suspended with its member");
    t.cli("resume --cluster a").await.fails_with("add --for 2h");
    for (subject, holder) in [("app", work("app")), ("--cluster a", member_cluster("a"))] {
        t.cli(&format!("resume {subject} --for 2h")).await.succeeds();
        t.wait_verdict("app", "Suspended", "Running", "kept awake until").await;
        wait_replicas(&t.a, "app", 2).await;
        let soon = Timestamp::now() + SignedDuration::from_secs(1);
        annotate(&t, &holder, AWAKE_UNTIL, Some(&soon.to_string())).await;
        t.wait_state("app", "Suspended").await;
        assert!(Timestamp::now() >= soon);
    }
    t.cli("suspend --selector env=none").await.fails_with("has no member with the labels env=none");
}

#[tokio::test]
async fn a_delivered_member_cluster_is_not_suspended_with_its_work() {
    let t = Fixture::new().await;
    t.register("hub", &t.hub.cluster.admin()).await;
    let registration = merged(member_cluster("other"), json!({"spec": {"secretRef": {"name": "other"}}}));
    t.create_work("members", json!({"cluster": "hub", "manifests": [registration]})).await;
    t.hub.wait_exists(&registration).await;
    t.suspend_until("members", "Suspended").await;
    assert_eq!(t.hub.read(&registration).await["metadata"]["annotations"][SUSPENDED], Value::Null);
}
