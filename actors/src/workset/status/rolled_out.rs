//! The condition `RolledOut`: what the rollout waits for, and what a user can do about it.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::{StatusBuilder, names};
use crate::{
    api::{OnFailure, Reason, conditions::ROLLED_OUT},
    rules::rollout::{Hold, RolloutState, Staging, requests::Approval, why_no_rollback},
    workset::{plan::SetPlan, target::MemberTarget},
};

/// One sentence in the message. The first sentence gives the condition its reason.
struct Clause {
    reason: Reason,
    text: String,
}

/// `None` if there are no members to name.
fn clause(reason: Reason, preface: &str, members: &str) -> Option<Clause> {
    (!members.is_empty()).then(|| Clause { reason, text: format!("{preface} {members}") })
}

/// The members that a stage waits for, if that is worth saying. Without `stages`, it is only if other members wait.
pub(super) fn awaited<'a>(plan: &'a SetPlan<'_>) -> &'a [usize] {
    let Some((stage, Hold::Members(members))) = &plan.rollout.hold else { return &[] };
    let waits = |target: &MemberTarget<'_>| target.stage > Some(*stage) && is_yet_to_change(target);
    if plan.policy.staging == Staging::Declared || plan.targets.iter().any(waits) { members } else { &[] }
}

fn is_yet_to_change(target: &MemberTarget<'_>) -> bool {
    matches!(target.state, RolloutState::Outdated | RolloutState::Unselected)
}

impl<'a> StatusBuilder<'a> {
    fn targets_at(&self, indices: &'a [usize]) -> impl Iterator<Item = &'a MemberTarget<'a>> + Clone + use<'a> {
        let targets = &self.plan.targets;
        indices.iter().map(move |index| &targets[*index])
    }

    pub(super) fn rolled_out(&self, refusal: Option<&str>) -> Condition {
        if let Some(condition) = self.without_members(ROLLED_OUT) {
            return condition;
        }
        let SetPlan { targets, rollout, policy, .. } = self.plan;
        let blocked = targets.iter().filter(|target| target.blocked_by.is_some() || self.has_write_error(target));
        let changing = self.targets_at(&rollout.changing).filter(|target| !target.is_paused_by_hand);
        let skipped = self.targets_at(&rollout.unreachable).filter(|target| !self.awaited_names.contains(target.name));
        let skipped_names: BTreeSet<&str> = skipped.clone().map(|target| target.name).collect();
        let waiting = targets.iter().filter(|target| {
            is_yet_to_change(target) && !skipped_names.contains(target.name) && !self.has_write_error(target)
        });
        let retained = targets.iter().filter(|target| target.state == RolloutState::Retained);
        let leaving = retained.clone().filter(|target| target.member.is_some());
        let missing = retained.filter(|target| target.member.is_none());

        let problems = [
            refusal.map(|refusal| Clause { reason: Reason::Blocked, text: refusal.to_owned() }),
            clause(Reason::Blocked, "cannot update", &self.explain(blocked)),
            clause(Reason::Paused, "the Work is paused on", &self.paused_members()),
        ];
        let mut clauses = Vec::new();
        if let Some(text) = self.rolled_back() {
            let has_failed_revision = |target: &&MemberTarget<'_>| target.revision() > rollout.progress.stable;
            let returning =
                clause(Reason::RolledBack, "yet to return:", &names(targets.iter().filter(has_failed_revision)));
            clauses.push(Clause { reason: Reason::RolledBack, text });
            clauses.extend(returning.into_iter().chain(problems.into_iter().flatten()));
        } else {
            let changing = clause(Reason::Progressing, "changing", &names(changing));
            let hold = self.hold_clause();
            // A member that the revision has not changed may be busy while a stage needs someone's decision.
            let needs_decision = matches!(rollout.hold, Some((_, Hold::Approval | Hold::Empty)));
            let mut steps = Vec::from_iter(if needs_decision { [hold, changing] } else { [changing, hold] });
            steps.push(clause(Reason::Progressing, "yet to change", &names(waiting)));
            let unless_paused =
                |step: Clause| Clause { reason: if policy.paused { Reason::Paused } else { step.reason }, ..step };
            clauses.extend(self.failure_clause().into_iter().chain(problems.into_iter().flatten()));
            clauses.extend(steps.into_iter().flatten().map(unless_paused));
            clauses.extend(clause(Reason::Unreachable, "skipped as unreachable:", &names(skipped)));
        }
        clauses.extend(clause(Reason::MemberLeaving, "holding up the deletion of", &names(leaving)));
        clauses.extend(clause(Reason::MemberMissing, "keeping the Works of missing members:", &names(missing)));
        let Some(reason) = clauses.first().map(|first| first.reason) else {
            return self.condition(
                ROLLED_OUT,
                Some(true),
                Reason::Complete,
                "every member is done with the current spec",
            );
        };
        let sentences = Vec::from_iter(clauses.into_iter().map(|clause| clause.text));
        self.condition(ROLLED_OUT, Some(false), reason, sentences.join(". "))
    }

    /// If the current revision is rolled back, why, and how to try it again.
    pub(super) fn rolled_back(&self) -> Option<String> {
        let (progress, key) = (&self.plan.rollout.progress, &self.plan.set.meta.key);
        let (failure, stable) = progress.rolled_back.as_ref().zip(progress.stable)?;
        let has_returned = self.plan.targets.iter().all(|target| target.revision() <= Some(stable));
        let is = if has_returned { "was" } else { "is being" };
        Some(format!(
            "revision {} {is} rolled back to revision {stable}, because it failed on {} ({}); edit the set, or run: \
             fleetcast retry {} -n {}",
            self.plan.release.revision,
            failure.member,
            super::shorten(&failure.cause),
            key.name(),
            key.namespace(),
        ))
    }

    fn failure_clause(&self) -> Option<Clause> {
        let SetPlan { rollout, policy, release, .. } = self.plan;
        let failed = self.explain(self.targets_at(&rollout.failed));
        if policy.staging == Staging::AllAtOnce {
            return clause(Reason::Failed, "failed on", &failed);
        }
        let mut halted = clause(Reason::Halted, "halted at", &failed)?;
        if policy.on_failure == OnFailure::RollBack && rollout.progress.stable != Some(release.revision) {
            halted.text.extend(why_no_rollback(release, &rollout.progress).into_iter().flat_map(|why| ["; ", why]));
        }
        Some(halted)
    }

    fn hold_clause(&self) -> Option<Clause> {
        let (stage, hold) = self.plan.rollout.hold.as_ref()?;
        let (name, key) = (self.stage_name(*stage), &self.plan.set.meta.key);
        let waits = match self.order_label() {
            Some(label) => format!("later values of {label} wait for"),
            None => format!("the stage {name} waits for"),
        };
        let (reason, text) = match hold {
            Hold::Members(_) => return self.awaited_clause(&waits),
            Hold::Empty => {
                (Reason::Blocked, format!("the stage {name} has no member; label one for it, or remove the stage"))
            }
            Hold::NotProven => self.unproven(*stage, &waits),
            Hold::Soak => (Reason::Soaking, format!("the stage {name} is soaking")),
            Hold::Approval => {
                let approval = Approval { revision: self.plan.release.revision, stage: name.to_owned() };
                let command = approval.command(key.namespace(), key.name());
                (Reason::AwaitingApproval, format!("the stage {name} needs an approval (run: {command})"))
            }
            Hold::Unchecked if self.plan.release.is_unrecorded => return None,
            Hold::Unchecked => (Reason::Progressing, "checking the Works against their members".to_owned()),
        };
        Some(Clause { reason, text })
    }

    fn unproven(&self, stage: usize, waits: &str) -> (Reason, String) {
        let members = self.selected().filter(|target| target.stage == Some(stage));
        let (reason, advice) = match self.plan.suspended {
            _ if !members.clone().any(MemberTarget::is_done_without_running) => {
                (Reason::Unreachable, "none of them answers")
            }
            true => (Reason::Suspended, "a suspended member does not run it; to go on, resume the set"),
            false => (Reason::Suspended, "a suspended member does not run it; to go on, resume a member"),
        };
        (reason, format!("{waits} one of {} to run the revision ({advice})", names(members)))
    }

    /// Names the members that a stage waits for, and says how to continue without them.
    fn awaited_clause(&self, preface: &str) -> Option<Clause> {
        let awaited = self.targets_at(awaited(self.plan));
        let is_stuck = |target: &MemberTarget<'_>| {
            target.is_paused_by_hand || target.state == RolloutState::Blocked || self.has_write_error(target)
        };
        let reason = if awaited.clone().any(|target| !target.is_reachable()) {
            Reason::Unreachable
        } else if awaited.clone().any(is_stuck) {
            Reason::Progressing
        } else {
            return clause(Reason::Progressing, preface, &names(awaited));
        };
        let advice = match (self.order_label(), reason) {
            (Some(_), _) => "unselect it or give it a later value",
            (None, Reason::Unreachable) => "unselect it or raise maxUnreachable",
            (None, _) => "unselect it or move it to a later stage",
        };
        clause(reason, preface, &format!("{} (to go on without a member, {advice})", self.explain(awaited)))
    }

    /// The command that lifts the pause of one member.
    pub(super) fn unpause_command(&self, target: &MemberTarget<'_>) -> String {
        let set = &self.plan.set.meta.key;
        format!("fleetcast unpause {} --cluster {} -n {}", set.name(), target.name, set.namespace())
    }

    /// Names the members whose Works are paused by hand, with the command that unpauses the first. Empty if none is.
    fn paused_members(&self) -> String {
        let paused = self.plan.targets.iter().filter(|target| target.is_paused_by_hand);
        let Some(first) = paused.clone().next() else { return String::new() };
        format!("{} (to lift it on {}, run: {})", names(paused), first.name, self.unpause_command(first))
    }
}
