//! What to do about one object: `(desired, observed) -> plan`.

pub(crate) mod drift;
pub(crate) mod managers;

use super::{dialect::SkippedUpdate, policy::Policy};
use crate::object::Live;
use serde_json::Value;

use super::{
    kind_rules::RulePanic,
    manifest::{desired::Desired, options::OnSuspend},
    suspend::Suspender,
};
use crate::{
    api::{Diff, OnConflict, OnDrift, annotations},
    object::pointer,
};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Found<'a> {
    Absent,
    /// Another Work has it. It is whole only if Works may share objects of its kind.
    Taken(Option<&'a Live>),
    /// It was kept when a Work let go of it, and this Work may take it back.
    Retained(&'a Live),
    /// No Work has it, and Kubernetes creates it in every namespace.
    CreatedByKubernetes(&'a Live),
    /// No Work has it. It is whole only if the manifest may adopt it.
    Foreign(Option<&'a Live>),
    /// `marked` is false if only its UID shows that it is ours.
    Ours {
        live: &'a Live,
        marked: bool,
    },
}

pub(crate) struct Situation<'a> {
    /// None if the manifest was dropped or cannot be used. Its object is still suspended and resumed.
    pub desired: Option<&'a Desired>,
    pub found: Found<'a>,
    pub policy: &'a Policy,
    pub suspender: &'a Suspender<'a>,
    pub suspended: bool,
    pub paused: bool,
    /// This very manifest has been on this cluster before.
    pub delivered: bool,
    /// Differences that remained even just after an apply, so that another would not help.
    pub accepted: &'a [Diff],
}

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    Create,
    Update,
    Adopt,
    /// Patch the object into this.
    Suspend(Value),
    Resume(Value),
    /// Undo what suspending did to `managedFields`.
    HandBack,
}

/// How the object stands if no step is taken.
#[derive(Debug, PartialEq)]
pub(crate) enum SyncStatus {
    InSync,
    /// Another Work owns it, and it is as this Work's manifest declares.
    Shared,
    /// The manifest has not reached the member.
    Undelivered,
    Drifted(Vec<Diff>),
    /// Someone deleted it.
    Deleted,
    /// A Job or Pod that is gone, and must not run again.
    Ran,
    /// A bare Pod cannot be created stopped.
    Deferred,
    /// With the differences that stop `AdoptIfSame`, if that is why.
    Conflict(Vec<Diff>),
    Terminating,
    /// It is not updated, for this reason.
    Withheld(String),
}

#[derive(Debug, PartialEq)]
pub(crate) struct Plan {
    pub sync_status: SyncStatus,
    /// In order. Take the first that is not backed off, and then plan again.
    pub steps: Vec<Step>,
    /// Whether the object is meant to be stopped, which it is not if it opts out or stopping is refused.
    pub stops: bool,
    pub refusal: Option<&'static str>,
}

pub(crate) fn plan(situation: &Situation) -> Result<Plan, RulePanic> {
    let Situation { desired, suspender, .. } = *situation;
    let manifest = desired.map(|desired| &desired.body);
    let mut stops = situation.suspended && suspender.option != OnSuspend::Ignore;
    let (sync_status, delivery) =
        desired.map_or((SyncStatus::Undelivered, None), |desired| deliver(situation, desired, stops));
    let is_update = |_: &&Desired| matches!(delivery, Some(Step::Update | Step::Adopt));
    let ours = match situation.found {
        Found::Ours { live, .. } => Some(live),
        _ => None,
    };
    let skipped = desired
        .filter(is_update)
        .and_then(|desired| situation.policy.dialect.skip_update(suspender.kind, desired, ours));
    let (sync_status, delivery) = match skipped {
        Some(SkippedUpdate::AlreadyDelivered) => (SyncStatus::InSync, None),
        Some(SkippedUpdate::Withheld(why)) => (SyncStatus::Withheld(why), None),
        None => (sync_status, delivery),
    };
    let mut steps: Vec<Step> = delivery.into_iter().filter(|_| !situation.paused).collect();
    let mut refusal = None;

    if let Found::Ours { live: live @ Live { object, has_suspender_entry, .. }, .. } = situation.found
        && !is_terminating(live)
    {
        refusal = suspender.refusal(object, manifest).filter(|_| stops);
        stops &= refusal.is_none();
        if stops {
            // First, so that a manifest which no longer applies cannot defeat it.
            let stopped = suspender.stopped(object, manifest)?;
            if stopped != *object {
                steps.insert(0, Step::Suspend(stopped));
            }
        } else if suspender.is_marked(object) {
            // Last, so that what starts is the newest manifest.
            steps.push(Step::Resume(suspender.running(object).into_owned()));
        } else if *has_suspender_entry && desired.is_some() {
            steps.insert(0, Step::HandBack);
        }
    }
    Ok(Plan { sync_status, steps, stops, refusal })
}

fn is_terminating(live: &Live) -> bool {
    !live.object["metadata"]["deletionTimestamp"].is_null()
}

fn deliver(situation: &Situation, desired: &Desired, stops: bool) -> (SyncStatus, Option<Step>) {
    let (kind, policy) = (situation.suspender.kind, situation.policy);
    let repair = |step| (desired.options.on_drift == OnDrift::Correct).then_some(step);
    let diffs = |live: &Live, entry| {
        drift::diffs(
            &desired.enforced_on(&live.object),
            &situation.suspender.running(&live.object),
            entry,
            kind.is_secret(),
        )
    };
    // Our own settings cannot be on an object that is not ours.
    let diffs_from_unowned = |live| {
        let mut diffs = diffs(live, None);
        diffs.retain(|diff| !diff.path.starts_with("/metadata/annotations/fleetcast.io~1"));
        diffs
    };
    match situation.found {
        Found::Absent if situation.delivered && kind.runs_once() && !policy.dialect.reruns() => (SyncStatus::Ran, None),
        Found::Absent if situation.delivered => (SyncStatus::Deleted, repair(Step::Create)),
        Found::Absent if stops && kind.as_str() == "Pod" => (SyncStatus::Deferred, None),
        Found::Absent => (SyncStatus::Undelivered, Some(Step::Create)),
        // A TTL deletes a Job in the foreground, and what it shows until it is gone is still its result.
        Found::Ours { live, .. }
            if kind.runs_once() && is_terminating(live) && policy.marks.hash(&live.object) == Some(&desired.hash) =>
        {
            (SyncStatus::InSync, None)
        }
        Found::Foreign(Some(live)) | Found::Taken(Some(live)) | Found::Retained(live) | Found::Ours { live, .. }
            if is_terminating(live) =>
        {
            (SyncStatus::Terminating, None)
        }
        Found::Taken(None) | Found::Foreign(None) => (SyncStatus::Conflict(Vec::new()), None),
        Found::Taken(Some(live)) => match diffs_from_unowned(live) {
            diffs if diffs.is_empty() => (SyncStatus::Shared, None),
            diffs => (SyncStatus::Conflict(diffs), None),
        },
        Found::Retained(_) => (SyncStatus::Undelivered, Some(Step::Adopt)),
        // It can exist before its Work gets to create it. Adding fields to it takes nothing from anybody.
        Found::CreatedByKubernetes(live) if diffs(live, None).iter().all(|diff| diff.live.is_none()) => {
            (SyncStatus::Undelivered, Some(Step::Adopt))
        }
        Found::Foreign(Some(live)) | Found::CreatedByKubernetes(live) => {
            match (desired.options.on_conflict, diffs_from_unowned(live)) {
                (OnConflict::Refuse, _) => (SyncStatus::Conflict(Vec::new()), None),
                (OnConflict::AdoptIfSame, diffs) if !diffs.is_empty() => (SyncStatus::Conflict(diffs), None),
                (OnConflict::Adopt | OnConflict::AdoptIfSame, _) => (SyncStatus::Undelivered, Some(Step::Adopt)),
            }
        }
        Found::Ours { live, .. } if live.has_predecessor_entry => (SyncStatus::Undelivered, Some(Step::Adopt)),
        Found::Ours { live, marked } => {
            let hash = policy.marks.hash(&live.object);
            let has_our_hash = hash == Some(&desired.hash);
            // If another hub's Work of the same name applies its own manifest, that is drift, and repairs are backed off.
            let was_overwritten = hash.is_none() || desired.options.on_drift == OnDrift::Correct;
            if !(has_our_hash || situation.delivered && was_overwritten) {
                return (SyncStatus::Undelivered, Some(Step::Update));
            }
            // That hub has our field manager's name too, so the entry shows only whose manifest was applied last.
            let our_fields = live.our_fields.as_ref().filter(|_| has_our_hash || hash.is_none());
            let mut diffs = diffs(live, our_fields);
            diffs.retain(|diff| !situation.accepted.contains(diff));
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
        let suspender = policy.suspender(&kind, desired.options.on_suspend);
        let mut object = desired.body.clone();
        pointer::annotate(&mut object, annotations::HASH, if world.edited { "older" } else { &desired.hash });
        object["spec"]["replicas"] = json!(if world.drifted { 5 } else { 2 });
        if world.marked_suspended {
            object = suspender.stopped(&object, None).unwrap();
        }
        let live = Live { object, ..Live::default() };
        let found = match world.state {
            State::Absent => Found::Absent,
            State::Taken => Found::Taken(None),
            State::Foreign => Found::Foreign(Some(&live)),
            State::Ours => Found::Ours { live: &live, marked: true },
        };
        let World { suspended, paused, delivered, .. } = world;
        let situation = Situation {
            desired: Some(&desired),
            found,
            policy: &policy,
            suspender: &suspender,
            suspended,
            paused,
            delivered: delivered && !world.edited,
            accepted: &[],
        };
        let name = |step: &Step| match step {
            Step::Create => "create",
            Step::Update => "update",
            Step::Adopt => "adopt",
            Step::Suspend(_) => "suspend",
            Step::Resume(_) => "resume",
            Step::HandBack => "hand back",
        };
        plan(&situation).unwrap().steps.iter().map(name).collect()
    }

    #[test]
    fn each_situation_has_its_steps() {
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
