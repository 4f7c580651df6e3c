//! A standby takes over while its watch of one hub resource is behind the others.

use serde_json::{Value, json};

use crate::harness::*;
use crate::leadership::{ELECT, LONG_TERM, led, settings, wait_leads};

const WATCHED: [&str; 5] = ["kindpolicies", "memberclusters", "secrets", "works", "worksets"];

/// A standby with its own user on the hub. That user's rights decide which of the standby's watches work.
struct Laggard {
    manager: Manager,
    site: Site,
}

impl Laggard {
    /// The standby has seen all that the hub holds now, and gets no further event for `resource`.
    async fn missing(t: &Fixture, resource: &str) -> Self {
        let name = format!("{}-rival", t.namespace);
        let site = Site::open(t.hub.cluster.clone(), &name).await;
        let manager = Manager::new(t.sandbox(), &name, &site.manager_access(), &t.namespace);
        let laggard = Self { manager, site };
        laggard.watch_all_but("none").await;
        laggard.manager.set_flags(&[&ELECT[..], &LONG_TERM, &["--actors-endpoint"]].concat());
        laggard.manager.spawn(t.sandbox()).await;
        laggard.manager.wait_ready().await;
        let knows_sets = async || laggard.manager.actors().await["workSets"].as_array().map_or(0, Vec::len);
        let sets = t.hub.list("fleetcast.io/v1alpha1", "WorkSet").await.len();
        eventually("the standby to list the sets", knows_sets, |known| *known == sets).await;

        laggard.watch_all_but(resource).await;
        let mut requests = laggard.site.audit();
        laggard.site.relay.drop_connections();
        let is_refused = async || {
            requests.read().expect("read the audit log").iter().any(|it| it.resource == resource && it.code == 403)
        };
        eventually("its watch to be refused", is_refused, |refused| *refused).await;
        laggard
    }

    async fn watch_all_but(&self, resource: &str) {
        let name = format!("{}-{resource}", self.site.namespace);
        let watched: Vec<_> = WATCHED.into_iter().filter(|watched| *watched != resource).collect();
        // A cut watch lists again once its newest object has changed, and would catch up by chance. The members stay
        // listable, because a list is how a new leader checks them.
        let rules = json!([
            {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "create", "update", "patch", "delete"]},
            {"apiGroups": ["*"], "resources": ["memberclusters", "controllerrevisions"], "verbs": ["list"]},
            {"apiGroups": ["*"], "resources": watched, "verbs": ["list", "watch"]},
        ]);
        self.site.apply("tests", &merged(rbac("ClusterRole", &name), json!({"rules": rules}))).await;
        self.site.grant(&name).await;
    }

    async fn take_over(&self, t: &Fixture) {
        assert!(t.manager.terminate().await.success());
        wait_leads(&self.manager, &t.namespace).await;
    }
}

async fn declare_set(t: &Fixture, selector: Value, version: &str) {
    let manifests = [config_map("shared", json!({"version": version}))];
    let template = json!({"defaultNamespace": t.namespace, "manifests": manifests});
    t.hub
        .apply("tests", &merged(work_set("set"), json!({"spec": {"clusterSelector": selector, "template": template}})))
        .await;
}

async fn wait_set_on(t: &Fixture, members: usize) {
    let is_ready = |set: &Value| {
        set["status"]["observedGeneration"] == set["metadata"]["generation"]
            && set["status"]["summary"]["ready"] == members
    };
    t.hub.wait(&work_set("set"), "to be ready", is_ready).await;
}

/// Asserts that the takeover changes nothing, and that the standby rolls out an edit once it has caught up.
async fn assert_set_is_left_as_it_is(t: &Fixture, standby: &Laggard, selector: Value, members: usize) {
    t.settle().await;
    let (mark, mut requests) = (t.mark(), standby.site.audit());
    standby.take_over(t).await;
    t.settle().await;
    let mut writes = requests.read().expect("read the audit log");
    writes.retain(|request| request.is_write() && request.name.starts_with("set"));
    assert_eq!((writes, mark.writes_to("a"), mark.writes_to("b")), (vec![], vec![], vec![]));

    standby.watch_all_but("none").await;
    declare_set(t, selector, "last").await;
    wait_set_on(t, members).await;
}

#[tokio::test]
async fn a_missed_edit_of_a_set_is_not_rolled_back() {
    let t = led(LONG_TERM).await;
    declare_set(&t, json!({}), "1").await;
    wait_set_on(&t, 1).await;
    let standby = Laggard::missing(&t, "worksets").await;
    declare_set(&t, json!({}), "2").await;
    wait_set_on(&t, 1).await;
    assert_set_is_left_as_it_is(&t, &standby, json!({}), 1).await;
}

#[tokio::test]
async fn a_missed_label_does_not_take_a_set_off_its_member() {
    let t = Fixture::builder().two_members().flags(&[ELECT, LONG_TERM].concat()).start().await;
    let (label, selector) = (json!({"metadata": {"labels": {"env": "prod"}}}), json!({"matchLabels": {"env": "prod"}}));
    t.hub.patch(&member_cluster("a"), label.clone()).await;
    declare_set(&t, selector.clone(), "1").await;
    wait_set_on(&t, 1).await;
    t.wait_member_ready("b", "True").await;
    let standby = Laggard::missing(&t, "memberclusters").await;
    t.hub.patch(&member_cluster("b"), label).await;
    wait_set_on(&t, 2).await;
    assert_set_is_left_as_it_is(&t, &standby, selector, 2).await;
}

#[tokio::test]
async fn a_job_that_came_and_went_unseen_is_not_run_again() {
    let t = led(LONG_TERM).await;
    let standby = Laggard::missing(&t, "works").await;
    t.edit_work("web", json!({"manifests": [settings("first"), job("once")]})).await;
    t.wait_condition("web", "Applied", "True").await;
    t.a.delete(&job("once")).await;
    t.wait_entry_says("web", "once", "vanished before its end").await;

    let mark = t.mark();
    standby.take_over(&t).await;
    let runs_work = async || standby.manager.actors().await["members"][0]["works"][0]["state"].clone();
    eventually("the standby to run the Work", runs_work, |state| state == "Idle").await;
    standby.watch_all_but("none").await;
    t.settle().await;
    assert_eq!(mark.writes_to("a"), []);
}
