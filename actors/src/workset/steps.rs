//! Between two passes over all members, a large set plans for only the [`Window`] of its rollout.
//!
//! Such a step can do one thing: give waiting members the current revision. Anything else takes a whole pass. Only a whole
//! pass writes the status, so the counts in the status can be a few seconds behind a rollout.

use std::{
    collections::BTreeSet,
    rc::{Rc, Weak},
    time::Duration,
};

use tokio::time::Instant;

use super::{changes::WorkChange, inputs::WorkSetSource, plan::SetPlan, spec::SetSpec};
use crate::rules::rollout::{StageRules, window::Window};

/// With fewer members, a whole pass costs little more than a step.
const FEWEST_MEMBERS: usize = 16;
/// The time between two whole passes grows with what they cost.
const TIME_FOR_EACH_MEMBER: Duration = Duration::from_millis(15);
const SHORTEST_TIME: Duration = Duration::from_millis(500);
const LONGEST_TIME: Duration = Duration::from_secs(5);

pub(super) struct Steps {
    window: Window,
    spec: Weak<SetSpec>,
    revision: u32,
    /// The highest revision that a Work or the status names.
    pub claimed: u32,
    longest_time: Duration,
    pub limits: Vec<StageRules>,
    /// When the next whole pass is due.
    pub until: Instant,
}

impl Steps {
    /// `plan` is a plan for all members that needed no write. No step is allowed before [`Self::starting_now`].
    pub fn after(plan: &SetPlan<'_>, claimed: u32) -> Option<Self> {
        let members = u32::try_from(plan.targets.len()).ok().filter(|_| plan.targets.len() >= FEWEST_MEMBERS)?;
        // With an invalid annotation, the request that is in force is read from all the Works.
        if plan.set.meta.deleting || plan.set.suspend_settings().problems("").next().is_some() {
            return None;
        }
        Some(Self {
            window: Window::of(plan.rollout_input(), &plan.rollout)?,
            spec: Rc::downgrade(&plan.set.spec),
            revision: plan.release.revision,
            limits: plan.policy.stages.clone(),
            longest_time: (TIME_FOR_EACH_MEMBER * members).clamp(SHORTEST_TIME, LONGEST_TIME),
            until: Instant::now(),
            claimed,
        })
    }

    /// Allows steps until the next whole pass is due.
    pub fn starting_now(self, next_pass: Option<Instant>) -> Self {
        let latest = Instant::now() + self.longest_time;
        Self { until: next_pass.map_or(latest, |time| time.min(latest)), ..self }
    }

    /// The members to plan for, given those whose Works have changed. `None` if a whole pass is due.
    pub fn members(&self, set: &WorkSetSource, changed: Vec<String>) -> Option<BTreeSet<String>> {
        let is_valid = Instant::now() < self.until && self.spec.ptr_eq(&Rc::downgrade(&set.spec));
        is_valid.then(|| self.window.members().map(str::to_owned).chain(changed).collect())
    }

    /// Whether `plan`, which is for the members that [`Self::members`] gave, may be carried out.
    pub fn accept(&mut self, plan: &SetPlan<'_>, changes: &[WorkChange]) -> bool {
        let is_for_same_rollout =
            plan.release.revision == self.revision && plan.policy.stages.len() == self.limits.len();
        // Each member that starts has one change. A further change, such as a suspension, needs a whole pass.
        is_for_same_rollout
            && changes.len() == plan.rollout.start.len()
            && self.window.advance(plan.rollout_input(), &plan.rollout)
    }
}
