//! A set that is released in stages, with approvals and rollbacks, while things break.
//!
//! `a` is the canary. The bundle is one Lease, whose holder is the version. Some versions fail on one member.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{MEMBERS, World};
use crate::harness::*;

pub const SET: &str = "staged";

fn lease() -> Value {
    reference("coordination.k8s.io/v1", "Lease", SET)
}

fn version_of(lease: &Value) -> usize {
    lease["spec"]["holderIdentity"].as_str().and_then(|version| version.parse().ok()).unwrap_or(usize::MAX)
}

#[derive(Default)]
pub struct Release {
    /// By version, the member on which it fails.
    failing_members: Vec<Option<&'static str>>,
    approved: BTreeSet<usize>,
    /// The version that every member had at the last check.
    checked: usize,
}

impl Release {
    pub async fn start(world: &World) -> Self {
        let hub = &world.t.hub;
        for member in MEMBERS {
            hub.patch(&member_cluster(member), json!({"metadata": {"labels": {"name": member}}})).await;
        }
        let canary = json!({"name": "canary", "clusterSelector": {"matchLabels": {"name": "a"}}, "soak": "1s"});
        let stages = [canary, json!({"name": "prod", "clusterSelector": {}, "approval": true})];
        let mut release = Self::default();
        let spec = json!({
            "clusterSelector": {},
            "template": {"defaultNamespace": hub.namespace, "values": {}, "manifests": [release.next_version(None)]},
            "rollout": {"stages": stages, "onFailure": "RollBack"},
            "revisionHistoryLimit": 1,
        });
        hub.create(&merged(work_set(SET), json!({"spec": spec}))).await;
        release.check(world).await;
        release
    }

    fn next_version(&mut self, fails_on: Option<&'static str>) -> Value {
        let manifest = merged(lease(), json!({"spec": {"holderIdentity": self.failing_members.len().to_string()}}));
        self.failing_members.push(fails_on);
        let has_failed = format!("${{{{ cluster.name == '{}' ? 'true' : 'false' }}}}", fails_on.unwrap_or_default());
        annotated(manifest, "fleetcast.io/failed-when", &has_failed)
    }

    pub async fn edit(&mut self, hub: &Site, random: &mut Rng) {
        let manifest = self.next_version(MEMBERS.get(random.usize(..2 * MEMBERS.len())).copied());
        hub.patch(&work_set(SET), json!({"spec": {"template": {"manifests": [manifest]}}})).await;
    }

    /// Approves the newest version, whether or not it has passed the canary.
    pub async fn approve(&mut self, hub: &Site) {
        let set = hub.read(&work_set(SET)).await;
        if set["status"]["observedGeneration"] == set["metadata"]["generation"] {
            let approval = format!("{}/prod", set["status"]["revision"]);
            hub.patch(&set, json!({"metadata": {"annotations": {"fleetcast.io/approved": approval}}})).await;
            self.approved.insert(self.failing_members.len() - 1);
        }
    }

    pub async fn retry(hub: &Site, random: &mut Rng) {
        let request = random.u64(..).to_string();
        hub.patch(&work_set(SET), json!({"metadata": {"annotations": {"fleetcast.io/retry": request}}})).await;
    }

    /// Production must never be told to run a version that has no approval, or that fails on the canary.
    pub async fn assert_gates_hold(&self, hub: &Site) {
        for work in hub.list("fleetcast.io/v1alpha1", "Work").await {
            if work["metadata"]["labels"]["fleetcast.io/work-set"] == SET && work["spec"]["cluster"] != "a" {
                let version = version_of(&work["spec"]["manifests"][0]);
                assert!(self.approved.contains(&version) && self.failing_members[version] != Some("a"), "{work}");
            }
        }
    }

    /// Every member must end on the newest version, or else on one earlier version that fails nowhere.
    pub async fn check(&mut self, world: &World) {
        let (hub, newest) = (&world.t.hub, self.failing_members.len() - 1);
        let reason = if self.failing_members[newest].is_some() { "RolledBack" } else { "Complete" };
        self.checked = retry("the release to end", async || {
            self.approve(hub).await;
            let (set, mut versions) = (hub.read(&work_set(SET)).await, BTreeSet::new());
            for member in 0..MEMBERS.len() {
                versions.insert(version_of(&world.member(member).get(&lease()).await.unwrap_or_default()));
            }
            let may_stay = |version: usize| match reason {
                "Complete" => version == newest,
                _ => version >= self.checked && self.failing_members.get(version) == Some(&None),
            };
            let has_ended = set["status"]["observedGeneration"] == set["metadata"]["generation"]
                && condition(&set, "RolledOut")["reason"] == reason;
            match versions.first() {
                Some(&version) if has_ended && versions.len() == 1 && may_stay(version) => Ok(version),
                _ => Err(format!("the members have {versions:?} of {:?}; {}", self.failing_members, set["status"])),
            }
        })
        .await;
        self.assert_gates_hold(hub).await;
    }
}
