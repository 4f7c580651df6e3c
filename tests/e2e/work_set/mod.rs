//! WorkSets, on three members.

mod bundles;
mod hand_edits;
mod membership;
mod rollout;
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
