//! WorkSets, on three members.

mod bundles;
mod hand_edits;
mod large;
mod membership;
mod pauses;
mod revisions;
mod rollback;
mod rollout;
mod stages;
mod status;

use std::ops::Deref;

use fleetcast_actors::sandbox::{Cluster, ClusterOptions};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::harness::*;

const SUSPENDED: &str = "fleetcast.io/suspended";

/// Members `a`, `b` and `c`, all labelled `env=prod`, for one set named `web`.
struct Trio {
    fixture: Fixture,
    c: Site,
}

impl Deref for Trio {
    type Target = Fixture;

    fn deref(&self) -> &Fixture {
        &self.fixture
    }
}

impl Trio {
    async fn new() -> Self {
        static THIRD: OnceCell<Cluster> = OnceCell::const_new();
        let add = async || shared_sandbox().await.add_cluster(ClusterOptions::new("c")).await.expect("start a cluster");
        let fixture = Fixture::builder().two_members().flags(&["--unreachable-after=5s"]).start().await;
        let c = fixture.add_member("c", THIRD.get_or_init(add).await.clone()).await;
        let trio = Self { fixture, c };
        for name in ["a", "b", "c"] {
            trio.label(name, json!({"env": "prod", "name": name})).await;
            trio.wait_member_ready(name, "True").await;
        }
        trio
    }

    /// With a set that has delivered version 1 of the settings.
    async fn delivered() -> Self {
        let t = Self::new().await;
        t.create_set(template(&[settings("1")])).await;
        t.wait_reason("RolledOut", "Complete").await;
        t
    }

    fn sites(&self) -> [&Site; 3] {
        [&self.a, self.b(), &self.c]
    }

    async fn label(&self, member: &str, labels: Value) {
        self.hub.patch(&member_cluster(member), json!({"metadata": {"labels": labels}})).await;
    }

    fn new_set(&self, spec: Value) -> Value {
        let defaults = json!({"clusterSelector": {"matchLabels": {"env": "prod"}}, "template": {"defaultNamespace": self.namespace}});
        merged(set(), json!({"spec": merged(defaults, spec)}))
    }

    async fn create_set(&self, spec: Value) {
        self.hub.create(&self.new_set(spec)).await;
    }

    async fn edit_set(&self, spec: Value) {
        self.hub.patch(&set(), json!({"spec": spec})).await;
    }

    async fn suspend_set(&self, value: Value) {
        self.hub.patch(&set(), json!({"metadata": {"annotations": {SUSPENDED: value}}})).await;
    }

    /// Waits until the set's status is for its current generation, and `accept` is true for the set.
    async fn wait_set(&self, what: &str, accept: impl Fn(&Value) -> bool) -> Value {
        let holds = |set: &Value| set["status"]["observedGeneration"] == set["metadata"]["generation"] && accept(set);
        self.hub.wait(&set(), what, holds).await
    }

    async fn wait_reason(&self, kind: &str, reason: &str) -> Value {
        self.wait_set(&format!("to have {kind} with reason {reason}"), |set| condition(set, kind)["reason"] == reason)
            .await
    }

    /// Waits for the lines to be as `expected`, such as `a=Updated b=Waiting`.
    async fn wait_states(&self, expected: &str) -> Value {
        self.wait_set(&format!("to show {expected}"), |set| states(set) == expected).await
    }

    /// Lets the manager settle, and asserts that the lines are still as `expected`.
    async fn assert_states_hold(&self, expected: &str) -> Value {
        self.wait_states(expected).await;
        self.settle().await;
        let set = self.hub.read(&set()).await;
        assert_eq!(states(&set), expected);
        set
    }

    /// Version 1 of a [`release`] is stable. The set then gets a [`canary_then_prod`] with these settings.
    async fn released(of_canary: Value, of_prod: Value, of_rollout: Value) -> Self {
        let t = Self::new().await;
        t.create_set(release("1")).await;
        for site in t.sites() {
            finish(site, "1").await;
        }
        t.wait_reason("RolledOut", "Complete").await;
        t.edit_set(json!({"rollout": merged(canary_then_prod(of_canary, of_prod), of_rollout)})).await;
        t
    }

    /// Waits until the members have these revisions, such as `2 1 -`, and asserts that they keep them.
    async fn assert_revisions_hold(&self, expected: &str) -> Value {
        self.wait_set(&format!("to show the revisions {expected}"), |set| revisions(set) == expected).await;
        self.settle().await;
        let set = self.hub.read(&set()).await;
        assert_eq!(revisions(&set), expected, "{set}");
        set
    }

    /// The ControllerRevisions on the hub, by number.
    async fn stored_revisions(&self) -> Vec<Value> {
        let mut stored = self.hub.list("apps/v1", "ControllerRevision").await;
        stored.sort_by_key(|revision| revision["revision"].as_u64());
        stored
    }

    /// Each revision's number, outcome and message, as `fleetcast history` gives them.
    async fn history(&self) -> Vec<String> {
        let entries: Vec<Value> =
            serde_json::from_str(&self.cli("history web -o json").await.succeeds().stdout).expect("JSON");
        let line =
            |entry: &Value| format!("{} {} {}", entry["revision"], text(&entry["outcome"]), text(&entry["message"]));
        entries.iter().map(|entry| line(entry).trim_end().to_owned()).collect()
    }

    /// The set's Works, in the order of their members.
    async fn works(&self) -> Vec<Value> {
        let mut works = self.hub.list("fleetcast.io/v1alpha1", "Work").await;
        works.retain(|work| work["metadata"]["labels"]["fleetcast.io/work-set"] == "web");
        works
    }
}

fn set() -> Value {
    work_set("web")
}

fn states(set: &Value) -> String {
    let lines = set["status"]["clusters"].as_array().into_iter().flatten();
    lines.map(|line| format!("{}={}", text(&line["name"]), text(&line["state"]))).collect::<Vec<_>>().join(" ")
}

fn revisions(set: &Value) -> String {
    let lines = set["status"]["clusters"].as_array().into_iter().flatten();
    Vec::from_iter(lines.map(|line| line["revision"].to_string().replace("null", "-"))).join(" ")
}

/// The state of each stage, such as `canary=Passed prod=Waiting`.
fn stages(set: &Value) -> String {
    let stages = set["status"]["stages"].as_array().into_iter().flatten();
    Vec::from_iter(stages.map(|stage| format!("{}={}", text(&stage["name"]), text(&stage["state"])))).join(" ")
}

/// A rollout with `a` in the stage `canary`, and the other members in `prod`.
fn canary_then_prod(of_canary: Value, of_prod: Value) -> Value {
    let canary = merged(json!({"name": "canary", "clusterSelector": {"matchLabels": {"name": "a"}}}), of_canary);
    json!({"stages": [canary, merged(json!({"name": "prod", "clusterSelector": {}}), of_prod)]})
}

fn message<'a>(set: &'a Value, kind: &str) -> &'a str {
    text(&condition(set, kind)["message"])
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn settings(version: &str) -> Value {
    config_map("settings", json!({"version": version}))
}

fn template(manifests: &[Value]) -> Value {
    json!({"template": {"manifests": manifests}})
}

/// An override that sets `path` in each manifest of `kind`, for one member.
fn replace_on(member: &str, kind: &str, path: &str, value: Value) -> Value {
    json!({
        "clusterSelector": {"matchLabels": {"name": member}},
        "target": {"kind": kind},
        "patch": [{"op": "replace", "path": path, "value": value}],
    })
}

/// The version of the settings on each member, such as `2 1 -`.
async fn versions(t: &Trio) -> String {
    let mut versions = Vec::new();
    for site in t.sites() {
        versions.push(
            site.get(&settings("")).await.map_or("-".to_owned(), |live| text(&live["data"]["version"]).to_owned()),
        );
    }
    versions.join(" ")
}

/// The settings and a Deployment, both at `version`. The Deployment is ready only when a test says so.
fn release(version: &str) -> Value {
    let pods = json!({"spec": {"template": {"metadata": {"annotations": {"version": version}}}}});
    template(&[settings(version), merged(deployment("web", 1), pods)])
}

async fn finish(site: &Site, version: &str) {
    let arrived = |live: &Value| live["spec"]["template"]["metadata"]["annotations"]["version"] == version;
    site.mark_ready(&site.wait(&deployment("web", 1), "to be updated", arrived).await).await;
}

async fn fail(site: &Site) {
    let live = site.read(&deployment("web", 1)).await;
    let stuck = json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"});
    let generation = &live["metadata"]["generation"];
    site.patch_status(&live, json!({"observedGeneration": generation, "updatedReplicas": 0, "conditions": [stuck]}))
        .await;
}
