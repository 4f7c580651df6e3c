//! Two Works get the same edits, undos and scaling, and only one is ever suspended. Whenever it has been resumed, its
//! workloads must have the same Pods as those of the other.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::fault_run::setting;
use crate::harness::rollouts::{Census, broken};
use crate::harness::*;

const WORKS: [&str; 2] = ["subject", "twin"];
const AUTOSCALED: usize = 1;

#[derive(Clone, Copy, Debug)]
enum Action {
    SuspendOrResume,
    Edit { is_broken: bool },
    Undo,
    Scale,
}

#[derive(Clone, Copy, Default)]
struct Workload {
    version: usize,
    is_broken: bool,
    /// A template that never ran is not a revision that a resumption could give back. So a stopped workload gets at
    /// most one edit and one undo.
    was_edited_while_stopped: bool,
    was_undone_while_stopped: bool,
}

struct Twins {
    t: Fixture,
    workloads: [Workload; 4],
    is_suspended: bool,
}

#[derive(Debug)]
struct Seen {
    live: Value,
    pods: Census,
}

impl Seen {
    fn is_stopped(&self) -> bool {
        !self.live["metadata"]["annotations"]["fleetcast.io/suspended"].is_null() && self.pods.is_empty()
    }

    fn is_stuck(&self) -> bool {
        is_gated(&self.live)
    }

    /// Whether the controller has nothing left to do.
    fn is_settled(&self) -> bool {
        let image = image_of(&self.live).as_str().expect("an image");
        let wanted = self.live["spec"]["replicas"].as_u64().unwrap_or(2) as usize;
        let surge = usize::from(self.is_stuck() && self.live["kind"] == "Deployment");
        let not_running: Vec<_> = self.pods.iter().filter(|(image, _)| image.ends_with('!')).collect();
        let has_its_pods = match self.is_stuck() {
            true => not_running == [(&format!("{image}!"), &1)],
            false => self.pods.keys().eq([image]),
        };
        let status = &self.live["status"];
        let ready = status["readyReplicas"].as_u64().or(status["numberReady"].as_u64()).unwrap_or(0) as usize;
        status["observedGeneration"] == self.live["metadata"]["generation"]
            && has_its_pods
            && self.pods.values().sum::<usize>() == wanted + surge
            && ready == wanted + surge - not_running.len()
    }
}

fn is_gated(workload: &Value) -> bool {
    !workload["spec"]["template"]["spec"]["schedulingGates"].is_null()
}

impl Twins {
    fn manifest(&self, work: &str, index: usize) -> Value {
        let one_more = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
        let (kind, spec) = [
            ("Deployment", json!({"replicas": 2, "strategy": one_more})),
            ("Deployment", json!({"strategy": one_more})),
            ("StatefulSet", json!({"replicas": 2, "podManagementPolicy": "Parallel"})),
            ("DaemonSet", json!({})),
        ][index]
            .clone();
        let Workload { version, is_broken, .. } = self.workloads[index];
        let manifest = merged(workload(kind, &format!("{work}-{index}")), json!({"spec": spec}));
        if is_broken {
            broken(manifest, &format!("app:{version}"))
        } else {
            running_image(manifest, &format!("app:{version}"))
        }
    }

    async fn declare(&self) {
        for work in WORKS {
            let manifests: Vec<_> = (0..self.workloads.len()).map(|index| self.manifest(work, index)).collect();
            self.t
                .hub
                .apply("test", &self.t.new_work(work, json!({"manifests": manifests, "onDrift": "Report"})))
                .await;
        }
    }

    async fn see(&self, work: &str, index: usize) -> Option<Seen> {
        let manifest = self.manifest(work, index);
        Some(Seen { live: self.t.a.get(&manifest).await?, pods: self.t.a.census(&manifest).await })
    }

    /// Whether an undo of the twin's Deployment would go back to a broken revision.
    async fn is_previous_revision_broken(&self, index: usize) -> bool {
        let mut revisions = self.t.a.list("apps/v1", "ReplicaSet").await;
        revisions.retain(|found| found["metadata"]["labels"]["app"] == format!("twin-{index}"));
        let number = |found: &Value| {
            found["metadata"]["annotations"]["deployment.kubernetes.io/revision"].as_str()?.parse::<u32>().ok()
        };
        revisions.sort_by_key(number);
        is_gated(&revisions[revisions.len() - 2])
    }

    /// Returns false if the action does not apply now.
    async fn play(&mut self, action: Action, index: usize, random: &mut Rng) -> bool {
        let subject = self.see("subject", index).await.expect("a workload");
        let (is_stopped, workload) = (subject.is_stopped(), self.workloads[index]);
        match action {
            Action::SuspendOrResume => {
                self.is_suspended ^= true;
                self.t.set_suspended("subject", self.is_suspended.then_some("true")).await;
                for workload in &mut self.workloads {
                    (workload.was_edited_while_stopped, workload.was_undone_while_stopped) = (false, false);
                }
            }
            Action::Edit { is_broken } if !workload.was_edited_while_stopped => {
                let version = workload.version + 1;
                self.workloads[index] =
                    Workload { version, is_broken, was_edited_while_stopped: is_stopped, ..workload };
                self.declare().await;
            }
            Action::Undo if workload.version > 0 && !workload.was_undone_while_stopped => {
                if is_stopped && (subject.live["kind"] != "Deployment" || self.is_previous_revision_broken(index).await)
                {
                    return false;
                }
                self.workloads[index].was_undone_while_stopped = is_stopped;
                for work in WORKS {
                    self.t.a.undo(&self.manifest(work, index)).await;
                }
            }
            Action::Scale
                if !self.is_suspended && !self.see("twin", AUTOSCALED).await.expect("a workload").is_stuck() =>
            {
                let replicas = random.u32(1..5);
                for work in WORKS {
                    self.t.a.scale(&self.manifest(work, AUTOSCALED), replicas).await;
                }
            }
            _ => return false,
        }
        true
    }

    async fn check(&self, history: &str) {
        for name in WORKS {
            let is_current = |work: &Value| work["status"]["observedGeneration"] == work["metadata"]["generation"];
            self.t.hub.wait(&work(name), "to be applied", is_current).await;
        }
        for index in 0..self.workloads.len() {
            let both = async || self.see("subject", index).await.zip(self.see("twin", index).await);
            let agree = |(subject, twin): &(Seen, Seen)| {
                let is_observed =
                    subject.live["status"]["observedGeneration"] == subject.live["metadata"]["generation"];
                let runs_alike = subject.is_settled() && subject.pods == twin.pods;
                let is_right = match self.is_suspended {
                    true => subject.is_stopped() && is_observed || runs_alike && twin.is_stuck(),
                    false => runs_alike && subject.live["spec"]["replicas"] == twin.live["spec"]["replicas"],
                };
                twin.is_settled() && image_of(&subject.live) == image_of(&twin.live) && is_right
            };
            eventually(&format!("workload {index} after {history}"), both, |seen| seen.as_ref().is_some_and(agree))
                .await;
        }
        if !self.is_suspended {
            self.t.wait_state("subject", "Running").await;
        }
    }
}

#[tokio::test]
async fn a_resumed_work_has_the_replicas_and_revisions_of_one_that_was_never_suspended() {
    let (seed, length) = (setting("SUSPEND_SEED", 1), setting("SUSPEND_ACTIONS", 30));
    let t = Fixture::builder().controllers().start().await;
    let mut twins = Twins { t, workloads: Default::default(), is_suspended: false };
    let (mut random, mut history, mut played) = (Rng::with_seed(seed), format!("seed {seed}"), 0);
    twins.declare().await;
    twins.check(&history).await;

    let [good, bad] = [false, true].map(|is_broken| Action::Edit { is_broken });
    let actions =
        [Action::SuspendOrResume, Action::SuspendOrResume, good, good, bad, Action::Undo, Action::Undo, Action::Scale];
    while played < length || twins.is_suspended {
        let action = if played < length { actions[random.usize(..actions.len())] } else { Action::SuspendOrResume };
        let index = random.usize(..twins.workloads.len());
        if twins.play(action, index, &mut random).await {
            played += 1;
            history.push_str(&format!(", {action:?} {index}"));
            if random.u8(..4) == 0 {
                history.push_str(" and a kill");
                twins.t.restart_manager().await;
            }
            twins.check(&history).await;
        }
    }
}
