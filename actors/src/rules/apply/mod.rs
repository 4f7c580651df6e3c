//! What to do about one object: `(desired, observed) -> plan`.

pub(crate) mod kept;
pub(crate) mod managers;
pub(crate) mod merge;

use jiff::Timestamp;
use serde_json::Value;

use super::{
    drift,
    kind_rules::RulePanic,
    manifest::{
        desired::{Desired, Retention},
        options::OnSuspend,
    },
    policy::Policy,
    suspend::{StopHold, Suspender, can_be_server},
};
use crate::{
    api::{Diff, OnConflict, OnDrift, annotations},
    object::{Live, pointer},
};

/// What the member has under the manifest's name.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Existing<'a> {
    Absent,
    /// Another Work owns the object. It is given only if Works may share objects of its kind.
    OtherWork(Option<&'a Live>),
    /// A Work left the object on the member when it stopped listing it, and this Work may take it back.
    Retained(&'a Live),
    /// No Work owns the object, and Kubernetes creates it in every namespace.
    CreatedByKubernetes(&'a Live),
    /// No Work owns the object. It is given only if the manifest may adopt it.
    Unowned(Option<&'a Live>),
    /// `marked` is false if only its UID shows that the object is ours.
    Ours {
        live: &'a Live,
        marked: bool,
    },
}

pub(crate) struct ApplyInput<'a> {
    /// `None` if the manifest was dropped or cannot be used. Its object is still suspended and resumed.
    pub desired: Option<&'a Desired>,
    pub existing: Existing<'a>,
    pub policy: &'a Policy,
    pub suspender: &'a Suspender<'a>,
    pub suspended: bool,
    pub stop_hold: Option<&'a StopHold>,
    pub kubernetes_version: Option<&'a str>,
    pub now: Timestamp,
    pub paused: bool,
    /// A gate holds changes. It holds no repair, no suspension and no resumption.
    pub is_gate_closed: bool,
    /// This version of the manifest has been on this cluster before.
    pub delivered: bool,
    /// Differences that remained just after an apply, so that another apply would not help.
    pub accepted: &'a [Diff],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Create,
    Update,
    Adopt,
    Suspend,
    /// Get back the saved replicas that `kubectl rollout undo` has removed.
    RecoverReplicas,
    /// Before a resumption, put back the Pod template that the workload ran.
    RestoreTemplate,
    Resume,
    /// Delete the ControllerRevisions that a suspension made.
    DeleteRevisions,
    /// Undo what a suspension did to `managedFields`.
    RestoreFieldOwners,
}

impl Step {
    pub fn applies_manifest(self) -> bool {
        matches!(self, Self::Create | Self::Update | Self::Adopt)
    }

    /// Whether a suspension or a resumption is unfinished while this step is due.
    pub fn is_of_suspension(self) -> bool {
        matches!(
            self,
            Self::Suspend | Self::RecoverReplicas | Self::RestoreTemplate | Self::Resume | Self::DeleteRevisions
        )
    }
}

/// How the object compares with its manifest, before any step is taken.
#[derive(Debug, PartialEq)]
pub(crate) enum SyncStatus {
    InSync,
    /// Another Work owns the object, which is as this Work's manifest declares.
    Shared,
    /// The manifest has not reached the member.
    Undelivered,
    /// The same, while a gate holds it.
    Held,
    Drifted(Vec<Diff>),
    /// Someone has deleted the object.
    Deleted,
    /// A Job or Pod has run and gone, and must not run again.
    Ran,
    /// A bare Pod waits for the Work to be resumed, since it cannot be created stopped.
    Deferred,
    /// A resumed workload is starting the Pod template that it ran. Its manifest follows by this time.
    AwaitsRestoredPods(Timestamp),
    /// The object is someone else's. Any diffs are what keeps it from being adopted or shared.
    Conflict(Vec<Diff>),
    Terminating,
    /// The write would not be safe, for this reason.
    Withheld(String),
}

#[derive(Debug, PartialEq)]
pub(crate) struct ApplyPlan {
    pub sync_status: SyncStatus,
    /// In order. Take the first step that is not backed off, and then plan again.
    pub steps: Vec<Step>,
    /// Whether the object is meant to be stopped. It is not if it opts out, or if stopping it is refused.
    pub stops: bool,
    /// Set if the object is not stopped although it is asked to.
    pub stop_hold: Option<StopHold>,
}

impl ApplyPlan {
    pub fn applies_manifest(&self) -> bool {
        self.steps.iter().any(|step| step.applies_manifest())
    }
}

pub(crate) fn plan(input: &ApplyInput) -> Result<ApplyPlan, RulePanic> {
    let ApplyInput { desired, suspender, .. } = *input;
    let ours = match input.existing {
        Existing::Ours { live, .. } => Some(live),
        _ => None,
    };
    let changeable = ours.filter(|live| !is_terminating(live));
    let is_asked_to_stop = input.suspended && suspender.option != OnSuspend::Ignore;
    let stop_hold = if is_asked_to_stop { stop_hold(input, changeable) } else { None };
    let stops = is_asked_to_stop && stop_hold.is_none();

    let is_restored = changeable.is_some_and(|live| suspender.template_restored_at(&live.object).is_some());
    let (sync_status, delivery) = match (desired, changeable) {
        (None, _) => (SyncStatus::Undelivered, None),
        (Some(_), Some(Live { object, .. })) if is_restored => {
            match suspender.wait_for_restored_pods(object, input.now).filter(|_| !stops && !input.paused) {
                Some(until) => (SyncStatus::AwaitsRestoredPods(until), None),
                None => (SyncStatus::Undelivered, Some(Step::Update)),
            }
        }
        // It would start, although its Work is suspended.
        (Some(desired), _)
            if stops
                && matches!(input.existing, Existing::Absent)
                && let Some(why) = suspender.policy_problem(&desired.body)? =>
        {
            (SyncStatus::Withheld(format!("it cannot be created stopped: {why}")), None)
        }
        (Some(desired), _) => deliver_unless_retention_failed(input, desired, stops),
    };
    let is_held = input.is_gate_closed && !input.paused && !input.delivered && delivery.is_some();
    let (sync_status, delivery) = match sync_status {
        SyncStatus::Undelivered if is_held => (SyncStatus::Held, None),
        other => (other, delivery),
    };
    let mut steps: Vec<Step> = delivery.into_iter().filter(|_| !input.paused).collect();

    if let Some(Live { object, has_suspender_entry, .. }) = changeable {
        if suspender.has_lost_saved_replicas(object) {
            steps = vec![Step::RecoverReplicas];
        } else if stops {
            // First, so that a manifest which no longer applies cannot defeat it.
            if suspender.stopped(object, desired.map(|desired| &desired.body))? != *object {
                steps.insert(0, Step::Suspend);
            }
        } else if suspender.is_marked(object) {
            // Last, so that the object has the newest manifest when it starts.
            steps.extend(resumption_step(input, object, &sync_status));
        } else if *has_suspender_entry && desired.is_some() && !is_restored {
            steps.insert(0, Step::RestoreFieldOwners);
        }
    }
    Ok(ApplyPlan { sync_status, steps, stops, stop_hold })
}

fn stop_hold(input: &ApplyInput, ours: Option<&Live>) -> Option<StopHold> {
    if let Some(StopHold::ServesWebhook(_)) = input.stop_hold {
        return input.stop_hold.cloned();
    }
    // An object that does not exist yet is created stopped, and loses nothing.
    let (suspender, live) = (input.suspender, &ours?.object);
    let wait = |why: &str| StopHold::Wait(why.to_owned());
    match suspender.refusal(live, input.desired.map(|desired| &desired.body)) {
        Some(why) => Some(wait(why)),
        None if suspender.is_stopped(live) => None,
        None if suspender.option == OnSuspend::Scale && can_be_server(suspender.kind) => None,
        None => suspender.reason_to_keep_running(live, input.kubernetes_version).map(wait).or(input.stop_hold.cloned()),
    }
}

fn resumption_step(input: &ApplyInput, live: &Value, sync_status: &SyncStatus) -> Option<Step> {
    let suspender = input.suspender;
    // Under `onDrift: Report`, a template that someone has set on the member is left alone.
    let is_set_on_member = matches!(sync_status, SyncStatus::Drifted(diffs) if diffs.iter().any(|diff| diff.path.starts_with("/spec/template")))
        && input.desired.is_some_and(|desired| desired.options.on_drift == OnDrift::Report);
    if suspender.has_revisions_to_delete(live) {
        Some(Step::DeleteRevisions)
    } else if !is_set_on_member && suspender.template_to_restore(live).is_some() {
        Some(Step::RestoreTemplate)
    } else {
        (!suspender.must_be_observed_before_it_starts(live, input.now)).then_some(Step::Resume)
    }
}

fn deliver_unless_retention_failed(input: &ApplyInput, desired: &Desired, stops: bool) -> (SyncStatus, Option<Step>) {
    match (deliver(input, desired, stops), &desired.retention) {
        ((_, Some(Step::Update | Step::Adopt)), Retention::Failed(failure)) => {
            (SyncStatus::Withheld(format!("it is not updated, because {}", failure.message)), None)
        }
        (planned, _) => planned,
    }
}

fn is_terminating(live: &Live) -> bool {
    !live.object["metadata"]["deletionTimestamp"].is_null()
}

fn deliver(input: &ApplyInput, desired: &Desired, stops: bool) -> (SyncStatus, Option<Step>) {
    let (kind, policy) = (input.suspender.kind, input.policy);
    let repair = |step| (desired.options.on_drift == OnDrift::Correct).then_some(step);
    let diffs = |live: &Live, entry| {
        let compare = if live.is_rewritten { drift::diffs_after_rewrite } else { drift::diffs };
        compare(&desired.enforced_on(&live.object), &input.suspender.running(&live.object), entry, kind.is_secret())
    };
    // Our own settings cannot be on an object that is not ours.
    let diffs_from_unowned = |live| {
        let mut diffs = diffs(live, None);
        diffs.retain(|diff| !diff.path.starts_with("/metadata/annotations/fleetcast.io~1"));
        diffs
    };
    match input.existing {
        Existing::Absent if input.delivered && kind.runs_once() && !policy.dialect.reruns() => (SyncStatus::Ran, None),
        Existing::Absent if input.delivered => (SyncStatus::Deleted, repair(Step::Create)),
        Existing::Absent if stops && kind.as_str() == "Pod" => (SyncStatus::Deferred, None),
        Existing::Absent => (SyncStatus::Undelivered, Some(Step::Create)),
        // A TTL deletes a Job in the foreground, and what it shows until it is gone is still its result.
        Existing::Ours { live, .. }
            if kind.runs_once() && is_terminating(live) && policy.marks.hash(&live.object) == Some(&desired.hash) =>
        {
            (SyncStatus::InSync, None)
        }
        Existing::Unowned(Some(live))
        | Existing::OtherWork(Some(live))
        | Existing::Retained(live)
        | Existing::Ours { live, .. }
            if is_terminating(live) =>
        {
            (SyncStatus::Terminating, None)
        }
        Existing::OtherWork(None) | Existing::Unowned(None) => (SyncStatus::Conflict(Vec::new()), None),
        Existing::OtherWork(Some(live)) => match diffs_from_unowned(live) {
            diffs if diffs.is_empty() => (SyncStatus::Shared, None),
            diffs => (SyncStatus::Conflict(diffs), None),
        },
        Existing::Retained(_) => (SyncStatus::Undelivered, Some(Step::Adopt)),
        // It can exist before its Work gets to create it. Adding fields to it takes nothing from anybody.
        Existing::CreatedByKubernetes(live) if diffs(live, None).iter().all(|diff| diff.live.is_none()) => {
            (SyncStatus::Undelivered, Some(Step::Adopt))
        }
        Existing::Unowned(Some(live)) | Existing::CreatedByKubernetes(live) => {
            match (desired.options.on_conflict, diffs_from_unowned(live)) {
                (OnConflict::Refuse, _) => (SyncStatus::Conflict(Vec::new()), None),
                (OnConflict::AdoptIfSame, diffs) if !diffs.is_empty() => (SyncStatus::Conflict(diffs), None),
                (OnConflict::Adopt | OnConflict::AdoptIfSame, _) => (SyncStatus::Undelivered, Some(Step::Adopt)),
            }
        }
        Existing::Ours { live, .. } if live.has_predecessor_entry => (SyncStatus::Undelivered, Some(Step::Adopt)),
        Existing::Ours { live, marked } => {
            let hash = policy.marks.hash(&live.object);
            // A hash that an undo has brought back does not show that its manifest is applied.
            let has_our_hash =
                hash.is_some_and(|hash| desired.is_stamped_as(hash)) && (input.delivered || !live.has_foreign_hash);
            let has_lost_hash = hash.is_none() || live.has_foreign_hash;
            // If another hub's Work of the same name applies its own manifest, that is drift, and repairs are backed off.
            let was_overwritten = has_lost_hash || desired.options.on_drift == OnDrift::Correct;
            if !(has_our_hash || input.delivered && was_overwritten) {
                return (SyncStatus::Undelivered, Some(Step::Update));
            }
            // That hub has our field manager's name too, so the entry shows only whose manifest was applied last.
            let our_fields = live.our_fields.as_ref().filter(|_| has_our_hash || has_lost_hash);
            // That we own a field does not show that it has the value that a rule retains now.
            let of_retained_fields = desired
                .retained_values()
                .map(|retained| diffs(live, None).into_iter().filter(|diff| retained.overlap(&diff.path)));
            let mut diffs = diffs(live, our_fields);
            for diff in of_retained_fields.into_iter().flatten() {
                if !diffs.contains(&diff) {
                    diffs.push(diff);
                }
            }
            diffs.retain(|diff| !input.accepted.contains(diff));
            if !marked || !has_our_hash {
                let lost = if marked { annotations::HASH } else { annotations::OWNER };
                diffs.push(Diff { path: pointer::annotation_pointer(lost), ..Diff::default() });
            }
            if diffs.is_empty() {
                (SyncStatus::InSync, None)
            } else {
                (SyncStatus::Drifted(diffs), repair(Step::Update))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;
    use crate::{
        object::identity::Kind,
        rules::{manifest::desired::tests::desired, policy::Policy},
    };

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum State {
        Absent,
        Taken,
        Foreign,
        Ours,
    }

    #[derive(Clone, Copy, Debug)]
    struct World {
        kind: &'static str,
        state: State,
        annotation: (&'static str, &'static str),
        edited: bool,
        drifted: bool,
        marked_suspended: bool,
        suspended: bool,
        paused: bool,
        delivered: bool,
    }

    const SETTLED: World = World {
        kind: "Deployment.apps",
        state: State::Ours,
        annotation: ("note", ""),
        edited: false,
        drifted: false,
        marked_suspended: false,
        suspended: false,
        paused: false,
        delivered: true,
    };
    const REPORT: (&str, &str) = (annotations::ON_DRIFT, "Report");
    const ADOPT: (&str, &str) = (annotations::ON_CONFLICT, "Adopt");
    const IF_SAME: (&str, &str) = (annotations::ON_CONFLICT, "AdoptIfSame");

    fn steps(world: World) -> Vec<&'static str> {
        let (kind, policy) = (Kind::parse(world.kind), Policy::sample());
        let desired = desired(&json!({
            "apiVersion": kind.api_version("v1"), "kind": kind.name(), "spec": {"replicas": 2},
            "metadata": {"name": "x", "annotations": {world.annotation.0: world.annotation.1}},
        }));
        let policies = Default::default();
        let suspender = policy.suspender(&policies, &kind, desired.options.on_suspend, None);
        let mut object = desired.body.clone();
        pointer::annotate(&mut object, annotations::HASH, if world.edited { "older" } else { &desired.hash });
        object["spec"]["replicas"] = json!(if world.drifted { 5 } else { 2 });
        if world.marked_suspended {
            object = suspender.stopped(&object, None).unwrap();
        }
        let live = Live { object, ..Live::default() };
        let existing = match world.state {
            State::Absent => Existing::Absent,
            State::Taken => Existing::OtherWork(None),
            State::Foreign => Existing::Unowned(Some(&live)),
            State::Ours => Existing::Ours { live: &live, marked: true },
        };
        let World { suspended, paused, delivered, .. } = world;
        let input = ApplyInput {
            desired: Some(&desired),
            existing,
            policy: &policy,
            suspender: &suspender,
            suspended,
            stop_hold: None,
            kubernetes_version: None,
            now: Timestamp::UNIX_EPOCH,
            paused,
            is_gate_closed: false,
            delivered: delivered && !world.edited,
            accepted: &[],
        };
        let name = |step: &Step| match step {
            Step::Create => "create",
            Step::Update => "update",
            Step::Adopt => "adopt",
            Step::Suspend => "suspend",
            Step::RecoverReplicas => "recover replicas",
            Step::RestoreTemplate => "restore template",
            Step::Resume => "resume",
            Step::DeleteRevisions => "delete revisions",
            Step::RestoreFieldOwners => "restore field owners",
        };
        plan(&input).unwrap().steps.iter().map(name).collect()
    }

    #[test]
    fn each_input_has_its_steps() {
        let (absent, foreign) = (World { state: State::Absent, ..SETTLED }, World { state: State::Foreign, ..SETTLED });
        let cases: [(World, &[&str]); 16] = [
            (SETTLED, &[]),
            (World { drifted: true, ..SETTLED }, &["update"]),
            (World { drifted: true, annotation: REPORT, ..SETTLED }, &[]),
            (World { edited: true, annotation: REPORT, ..SETTLED }, &["update"]),
            (absent, &["create"]),
            (World { annotation: REPORT, ..absent }, &[]),
            (World { kind: "Job.batch", ..absent }, &[]),
            (World { kind: "Job.batch", delivered: false, ..absent }, &["create"]),
            (World { kind: "Pod", delivered: false, suspended: true, ..absent }, &[]),
            (foreign, &[]),
            (World { annotation: ADOPT, drifted: true, ..foreign }, &["adopt"]),
            (World { annotation: IF_SAME, drifted: true, ..foreign }, &[]),
            (World { annotation: IF_SAME, ..foreign }, &["adopt"]),
            (World { suspended: true, edited: true, ..SETTLED }, &["suspend", "update"]),
            (World { marked_suspended: true, edited: true, ..SETTLED }, &["update", "resume"]),
            (World { suspended: true, annotation: (annotations::ON_SUSPEND, "Ignore"), ..SETTLED }, &[]),
        ];
        for (world, expected) in cases {
            assert_eq!(steps(world), expected, "{world:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_plan_breaks_a_promise(
            kind in prop::sample::select(vec!["Deployment.apps", "Job.batch", "Pod", "ConfigMap"]),
            state in prop::sample::select(vec![State::Absent, State::Taken, State::Foreign, State::Ours]),
            annotation in prop::sample::select(vec![SETTLED.annotation, REPORT, ADOPT, IF_SAME]),
            [edited, drifted, marked_suspended, suspended, paused, delivered] in any::<[bool; 6]>(),
        ) {
            let steps = steps(World { kind, state, annotation, edited, drifted, marked_suspended, suspended, paused, delivered });
            prop_assert!(state != State::Taken || steps.is_empty());
            prop_assert!(state != State::Foreign || steps.iter().all(|step| *step == "adopt"));
            prop_assert!(!paused || steps.iter().all(|step| ["suspend", "resume"].contains(step)));
            if state == State::Ours {
                prop_assert_eq!(steps.first() == Some(&"suspend"), suspended && !marked_suspended);
                prop_assert_eq!(steps.contains(&"resume"), !suspended && marked_suspended);
            }
        }
    }
}
