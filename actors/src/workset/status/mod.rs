//! Builds a set's status from its plan. It does no I/O.

mod rolled_out;

use std::collections::{BTreeMap, BTreeSet};

use jiff::{RoundMode, TimestampRound, Unit};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use serde_json::Value;

use super::{plan::SetPlan, target::MemberTarget};
use crate::{
    api::annotations::AWAKE,
    api::{
        Health, MemberReport, MemberState, OnDelete, Phase, Reason, StageState, StageStatus, WorkSetStatus,
        WorkSetSummary, WorkStatus,
        conditions::{
            APPLIED, DRIFTED, MAY_STILL_RUN, READY, ROLLED_OUT, STATUS_TRIMMED, SUSPENDED, UNKNOWN_ANNOTATIONS,
            UNRECORDED_OBJECTS,
        },
    },
    object::{size::size_of, text::clip_to},
    rules::{
        rollout::{RolloutState, Staging, requests},
        status::{
            combine::{self, MemberStatus, Statuses, count},
            condition,
            events::EventRecord,
            summary::{join, unknown_annotation},
            trim,
        },
    },
    rules::{
        status::summary::{invalid_annotations, stalled},
        suspend::request::SuspendRequest,
    },
};

/// By member, the error of the last write to its Work.
pub(super) type WriteErrors = BTreeMap<String, String>;

/// `refusal` says why the revision cannot be recorded. The caller adds the revisions' numbers.
pub(super) fn build<'a>(
    plan: &'a SetPlan<'a>,
    write_errors: &'a WriteErrors,
    refusal: Option<&str>,
    custom_rules: impl Fn(&str, &str, &Statuses<'_>) -> Option<Value>,
) -> WorkSetStatus {
    let awaited_names = rolled_out::awaited(plan).iter().map(|index| plan.targets[*index].name).collect();
    let builder = StatusBuilder { plan, write_errors, awaited_names };
    let count_selected =
        |test: fn(&MemberTarget<'a>) -> bool| count(builder.selected().filter(|target| test(target)).count());
    let member_statuses: Vec<MemberStatus<'_>> = builder
        .selected()
        .map(|target| MemberStatus {
            cluster: target.name,
            status: target.status().filter(|_| target.state != RolloutState::Removing),
            current: target.current_status().is_some(),
        })
        .collect();
    let mut conditions = vec![builder.applied(), builder.ready(), builder.rolled_out(refusal), builder.suspended()];
    conditions.extend(stalled(&conditions, plan.set.meta.generation));
    conditions.extend(builder.on_any_work(DRIFTED, Reason::Differs, "objects differ from their manifests on"));
    conditions.extend(builder.on_any_work(STATUS_TRIMMED, Reason::Oversized, "the status of a Work is trimmed on"));
    conditions.extend(builder.on_any_work(
        UNRECORDED_OBJECTS,
        Reason::NoRecord,
        "a Work keeps objects that it has no record of on",
    ));
    conditions.extend(builder.unknown_annotations());
    let problems = plan.set.suspend_settings().problems("for suspension");
    let problems = problems.chain(plan.set.meta.pause.as_ref().and_then(|pause| pause.problem()));
    let asked = &plan.set.requests;
    let problems = problems.chain(requests::problems(asked.approved.as_deref(), asked.rollback.as_deref()));
    conditions.extend(invalid_annotations(problems, plan.set.meta.generation));
    WorkSetStatus {
        observed_generation: plan.set.meta.generation,
        conditions,
        revision: None,
        stable_revision: None,
        stages: stages(plan),
        summary: WorkSetSummary {
            clusters: count_selected(|_| true),
            updated: count_selected(MemberTarget::has_current_spec),
            applied: count_selected(is_applied),
            ready: count_selected(MemberTarget::is_ready),
            failed: count(builder.selected().filter(|target| builder.has_failed(target)).count()),
            suspended: count_selected(is_suspended),
        },
        clusters: plan.targets.iter().map(|target| builder.member_report(target)).collect(),
        manifests: combine::combine(&member_statuses, custom_rules),
    }
}

fn stages(plan: &SetPlan<'_>) -> Vec<StageStatus> {
    if plan.policy.staging == Staging::AllAtOnce || plan.spec_error.is_some() {
        return Vec::new();
    }
    let whole_second = TimestampRound::new().smallest(Unit::Second).mode(RoundMode::Ceil);
    let outcomes = plan.policy.stages.iter().zip(&plan.rollout.stages);
    let mut stages = Vec::from_iter(outcomes.map(|(rules, outcome)| StageStatus {
        name: rules.name.clone(),
        state: outcome.state,
        soak_ends_at: outcome.soak_ends_at.and_then(|end| end.round(whole_second).ok()).map(Time),
        ..StageStatus::default()
    }));
    for target in plan.targets.iter().filter(|target| target.selected) {
        let Some(stage) = target.stage.and_then(|stage| stages.get_mut(stage)) else { continue };
        stage.clusters += 1;
        stage.updated += u32::from(target.has_current_spec());
        stage.ready += u32::from(target.is_ready());
    }
    stages
}

/// Leaves out whole entries, if trimming alone cannot make the status fit in `room` bytes.
pub(super) fn drop_entries_to_fit(status: &mut WorkSetStatus, room: usize) {
    if size_of(status) <= room || trim::fit(&mut status.clone(), room, None) {
        return;
    }
    let message = "too many members and objects to list: manifests, the stages that hold nothing up, the members' \
                   messages and any members that do not fit are left out; read the Works, or split the set";
    let generation = status.observed_generation;
    let trimmed = condition(STATUS_TRIMMED, Some(true), Reason::Oversized, message.to_owned(), generation);
    status.conditions.retain(|found| found.type_ != STATUS_TRIMMED);
    status.conditions.push(trimmed);
    status.manifests.clear();
    status.stages =
        Vec::from_iter(std::mem::take(&mut status.stages).into_iter().find(|stage| stage.state != StageState::Passed));
    let mut members = std::mem::take(&mut status.clusters);
    let mut size = size_of(status) + r#","clusters":[]"#.len();
    members.retain_mut(|member| {
        member.message = None;
        size += size_of(member) + 1;
        size <= room
    });
    status.clusters = members;
}

/// The Event for a rollout that has just come to need someone: it fails for a new reason, or awaits an approval.
pub(super) fn event(stored: Option<&WorkSetStatus>, written: &WorkSetStatus) -> Option<EventRecord> {
    let rolled_out = written.condition(ROLLED_OUT)?;
    let earlier =
        stored.filter(|stored| stored.revision == written.revision).and_then(|stored| stored.condition(ROLLED_OUT));
    if earlier.is_some_and(|earlier| earlier.reason == rolled_out.reason) {
        return None;
    }
    match Reason::of(rolled_out)? {
        Reason::AwaitingApproval => Some(EventRecord::normal(&rolled_out.reason, rolled_out)),
        // A set may be created before its members join. That is worth no warning, unless the set already has Works.
        Reason::NoMembers if written.clusters.is_empty() => None,
        _ => (Phase::of_condition(rolled_out) == Phase::Failing)
            .then(|| EventRecord::warning(&rolled_out.reason, rolled_out)),
    }
}

struct StatusBuilder<'a> {
    plan: &'a SetPlan<'a>,
    write_errors: &'a WriteErrors,
    /// The members that a stage waits for.
    awaited_names: BTreeSet<&'a str>,
}

impl<'a> StatusBuilder<'a> {
    fn selected(&self) -> impl Iterator<Item = &'a MemberTarget<'a>> + Clone + use<'a> {
        self.plan.targets.iter().filter(|target| target.selected)
    }

    fn condition(&self, type_: &str, status: Option<bool>, reason: Reason, message: impl Into<String>) -> Condition {
        condition(type_, status, reason, message.into(), self.plan.set.meta.generation)
    }

    /// Whether the rollout has `stages` or `orderByLabel`.
    fn has_stages(&self) -> bool {
        self.plan.policy.staging == Staging::Declared || self.order_label().is_some()
    }

    fn order_label(&self) -> Option<&'a str> {
        self.plan.set.spec.declared.rollout.as_ref()?.order_by_label.as_deref().filter(|_| !self.plan.set.meta.deleting)
    }

    fn stage_name(&self, stage: usize) -> &'a str {
        &self.plan.policy.stages[stage].name
    }

    fn has_write_error(&self, target: &MemberTarget<'_>) -> bool {
        self.write_errors.contains_key(target.name)
    }

    fn has_failed(&self, target: &MemberTarget<'_>) -> bool {
        matches!(target.state, RolloutState::Failed | RolloutState::Blocked)
            || target.state == RolloutState::Outdated && self.has_write_error(target)
    }

    fn member_report(&self, target: &MemberTarget<'_>) -> MemberReport {
        let state = match target.state {
            RolloutState::Outdated if self.has_write_error(target) => MemberState::Blocked,
            RolloutState::Outdated if target.is_reachable() || self.awaited_names.contains(target.name) => {
                MemberState::Waiting
            }
            RolloutState::Outdated => MemberState::Skipped,
            RolloutState::Blocked => MemberState::Blocked,
            RolloutState::Unselected | RolloutState::Retained => MemberState::Leaving,
            RolloutState::Removing => MemberState::Removing,
            RolloutState::Unobserved | RolloutState::Updating | RolloutState::Failed | RolloutState::Done => {
                MemberState::Updated
            }
        };
        MemberReport {
            name: target.name.to_owned(),
            state,
            revision: target.revision(),
            stage: target
                .stage
                .filter(|_| target.selected && self.has_stages())
                .map(|stage| self.stage_name(stage).to_owned()),
            applied: is_applied(target),
            health: health(target),
            failed_spec: target.failed_spec.as_ref().map(|failed| failed.digest.clone()),
            message: self.member_message(target),
            trimmed: Vec::new(),
        }
    }

    /// Why the member is not done, and which settings of its Work were made by hand.
    fn member_message(&self, target: &MemberTarget<'_>) -> Option<String> {
        let set = self.plan.set;
        let pause = (target.is_paused_by_hand && !set.meta.deleting)
            .then(|| format!("its Work is paused; to lift that, run: {}", self.unpause_command(target)));
        let is_orphaning = target.work.is_some_and(|work| work.details.hand_edits.orphan)
            && set.spec.declared.template.on_delete != OnDelete::Orphan;
        let orphan = is_orphaning.then(|| "its Work keeps onDelete: Orphan, which the set did not set".to_owned());
        let parts: Vec<String> = [self.why_not_done(target), orphan, pause].into_iter().flatten().collect();
        (!parts.is_empty()).then(|| parts.join("; "))
    }

    fn why_not_done(&self, target: &MemberTarget<'_>) -> Option<String> {
        if let Some(error) = self.write_errors.get(target.name) {
            return Some(format!("its Work cannot be written: {error}"));
        }
        let work_message = || target.work_message().map(str::to_owned);
        match target.state {
            RolloutState::Blocked => target.blocked_by.clone(),
            RolloutState::Failed if target.failed_earlier => {
                let now = work_message().map(|why| format!("; {why}")).unwrap_or_default();
                Some(match target.failed_spec.as_ref().is_some_and(|failed| failed.is_overdue) {
                    true => format!("it was not Ready within the progressDeadline{now}"),
                    false => format!("the current spec failed on it, and has not been Ready since{now}"),
                })
            }
            RolloutState::Retained if target.member.is_none() => {
                Some("its MemberCluster is missing; register it again, or delete its Work".to_owned())
            }
            RolloutState::Retained => {
                Some("its MemberCluster is being deleted; unselect it, or delete its Work".to_owned())
            }
            RolloutState::Outdated if self.plan.rollout.progress.rolled_back.is_some() => {
                target.member?.unreachable.clone().or_else(work_message)
            }
            RolloutState::Outdated | RolloutState::Unselected => target.member?.unreachable.clone(),
            _ => work_message().or_else(|| target.member?.unreachable.clone()),
        }
    }

    /// Names the members, each with the reason why it is not done.
    fn explain<'t>(&self, targets: impl Iterator<Item = &'t MemberTarget<'t>>) -> String {
        join(targets.map(|target| match self.why_not_done(target) {
            Some(why) => format!("{} ({})", target.name, shorten(&why)),
            None => target.name.to_owned(),
        }))
    }

    /// If the set selects no member, the condition of this type that says why.
    fn without_members(&self, type_: &str) -> Option<Condition> {
        let SetPlan { set, targets, spec_error, matches_nothing, .. } = self.plan;
        let (reason, message) = if set.meta.deleting {
            (Reason::Deleting, format!("deletion waits for the Works on {}", self.explain(targets.iter())))
        } else if let Some(error) = spec_error {
            (Reason::InvalidSpec, format!("{error}; the Works are held as they are"))
        } else if *matches_nothing && !targets.is_empty() {
            let kept = names(targets.iter());
            let advice = "to remove them, delete them or the WorkSet";
            (Reason::NoMembers, format!("clusterSelector matches no member, so the Works on {kept} are held; {advice}"))
        } else if self.selected().next().is_none() {
            (Reason::NoMembers, "no member is selected".to_owned())
        } else {
            return None;
        };
        Some(self.condition(type_, Some(false), reason, message))
    }

    /// A condition that is true if `holds` is true of every selected member. It then has the reason `met`. It has the
    /// reason `pending` while it waits for a reachable member and no member has failed.
    fn on_every_member(
        &self,
        type_: &str,
        holds: fn(&MemberTarget<'a>) -> bool,
        met: Reason,
        pending: Reason,
    ) -> Condition {
        if let Some(condition) = self.without_members(type_) {
            return condition;
        }
        if let Some(rolled_back) = self.rolled_back() {
            return self.condition(type_, Some(false), Reason::RolledBack, rolled_back);
        }
        let lacking = self.selected().filter(|target| !holds(target));
        let failed = lacking.clone().filter(|target| self.has_failed(target));
        if lacking.clone().next().is_none() {
            self.condition(type_, Some(true), met, format!("every member is {}", type_.to_lowercase()))
        } else if failed.clone().next().is_some() {
            self.condition(type_, Some(false), Reason::Failed, format!("failed on {}", self.explain(failed)))
        } else if lacking.clone().all(|target| !target.is_reachable() || target.reports_outage()) {
            self.condition(type_, None, Reason::Unreachable, format!("no word from {}", names(lacking)))
        } else {
            self.condition(type_, Some(false), pending, format!("not yet on {}", names(lacking)))
        }
    }

    fn applied(&self) -> Condition {
        let applied = self.on_every_member(APPLIED, is_applied, Reason::Applied, Reason::Pending);
        let lacking = self.selected().filter(|target| !is_applied(target) && target.is_reachable());
        if Reason::of(&applied) == Some(Reason::Pending) && lacking.clone().all(has_drifted) {
            let message = format!("drift is reported on {}", names(lacking));
            return self.condition(APPLIED, Some(false), Reason::Drifted, message);
        }
        applied
    }

    fn ready(&self) -> Condition {
        let ready = self.on_every_member(READY, MemberTarget::is_ready, Reason::Ready, Reason::Progressing);
        if self.plan.suspended && Reason::of(&ready) == Some(Reason::Progressing) {
            return self.condition(READY, Some(false), Reason::Suspended, "the WorkSet is suspended");
        }
        let unready = self.selected().filter(|target| !target.is_ready());
        let is_asleep = |target: &MemberTarget<'_>| target.is_done_without_running() && target.is_meant_to_stop();
        if Reason::of(&ready) == Some(Reason::Progressing) && unready.clone().all(is_asleep) {
            return self.condition(READY, Some(false), Reason::Suspended, format!("suspended on {}", names(unready)));
        }
        ready
    }

    /// The Works of unselected members count too, since their workloads run until the Works are gone.
    fn suspended(&self) -> Condition {
        let SetPlan { set, targets, rollout, suspended, may_be_stopped, .. } = self.plan;
        let starting = BTreeSet::from_iter(rollout.start.iter().map(|(index, _)| *index));
        let has_resumed = |target: &MemberTarget<'_>| {
            let Some(status) = target.status() else { return true };
            let is_running = status.condition(SUSPENDED).is_none_or(|found| Reason::of(found) == Some(Reason::Running));
            is_running && !(*may_be_stopped && target.reports_outage())
        };
        let unconfirmed = names(targets.iter().enumerate().filter_map(|(index, target)| {
            let confirmed = match (suspended, target.work) {
                (true, Some(_)) => is_suspended(target),
                (true, None) => !starting.contains(&index) || self.has_write_error(target),
                (false, _) => target.is_meant_to_stop() || has_resumed(target),
            };
            (!confirmed).then_some(target)
        }));
        let running = join(targets.iter().filter_map(|target| {
            let objects = &target.status()?.condition(MAY_STILL_RUN)?.message;
            Some(format!("on {}, {}", target.name, shorten(objects)))
        }));
        let (reason, mut message) = match (suspended, unconfirmed.is_empty()) {
            (true, true) if running.is_empty() => (Reason::Suspended, "every member has confirmed".to_owned()),
            (true, true) => {
                (Reason::Suspended, format!("the workloads have stopped, but these may still run: {running}"))
            }
            (false, true) => (Reason::Running, "the WorkSet is not suspended".to_owned()),
            (true, false) => (Reason::Suspending, format!("waiting for {unconfirmed}")),
            (false, false) => (Reason::Resuming, format!("waiting for {unconfirmed}")),
        };
        if *suspended && set.suspend == SuspendRequest::Run {
            message = format!("asked by its schedule ({AWAKE}); {message}");
        }
        if set.suspend.is_requested().is_none() {
            message =
                format!("the suspend annotation is neither \"true\" nor \"false\", and changes nothing; {message}");
        }
        self.condition(SUSPENDED, Some(reason == Reason::Suspended), reason, message)
    }

    /// Every Work has the same manifests, so the message of the first Work is enough.
    fn unknown_annotations(&self) -> Option<Condition> {
        let on_set =
            self.plan.set.meta.unknown_annotation.as_deref().and_then(|key| unknown_annotation("the WorkSet", key));
        let on_works = self.plan.targets.iter().find_map(|target| target.status()?.condition(UNKNOWN_ANNOTATIONS));
        let message = join(on_set.into_iter().chain(on_works.map(|found| found.message.clone())));
        (!message.is_empty()).then(|| self.condition(UNKNOWN_ANNOTATIONS, Some(true), Reason::NotRecognized, message))
    }

    /// A condition that is present if it is true on any Work. It copies the reason of the first such Work, or has
    /// `default_reason` if this release does not know that reason.
    fn on_any_work(&self, type_: &str, default_reason: Reason, preface: &str) -> Option<Condition> {
        let on_work =
            |target: &'a MemberTarget<'a>| target.status()?.condition(type_).filter(|found| found.status == "True");
        let first = self.plan.targets.iter().find_map(on_work)?;
        let members = names(self.plan.targets.iter().filter(|target| on_work(target).is_some()));
        Some(self.condition(
            type_,
            Some(true),
            Reason::of(first).unwrap_or(default_reason),
            format!("{preface} {members}"),
        ))
    }
}

fn is_applied(target: &MemberTarget<'_>) -> bool {
    target.current_status().is_some_and(|status| status.is_true(APPLIED))
}

fn has_drifted(target: &MemberTarget<'_>) -> bool {
    let applied = target.current_status().and_then(|status| status.condition(APPLIED));
    applied.and_then(Reason::of) == Some(Reason::Drifted)
}

fn is_suspended(target: &MemberTarget<'_>) -> bool {
    let confirms = |status: &WorkStatus| status.is_true(SUSPENDED);
    target.is_meant_to_stop() && target.work.is_some_and(|work| work.fresh_status().is_some_and(confirms))
}

/// The health of the member's Work, whichever spec the Work has.
fn health(target: &MemberTarget<'_>) -> Health {
    let Some(work) = target.work else { return Health::Missing };
    let Some(ready) = target.status().and_then(|status| status.condition(READY)) else { return Health::Unknown };
    match Phase::of_condition(ready) {
        Phase::Unknown => Health::Unknown,
        _ if work.fresh_status().is_none() => Health::Progressing,
        _ if target.state == RolloutState::Failed && !target.failed_earlier => Health::Failed,
        Phase::Failing => Health::Failed,
        Phase::Ready => Health::Ready,
        Phase::Suspended => Health::Suspended,
        _ if Reason::of(ready) == Some(Reason::Missing) => Health::Missing,
        _ => Health::Progressing,
    }
}

fn names<'t>(targets: impl Iterator<Item = &'t MemberTarget<'t>>) -> String {
    join(targets.map(|target| target.name.to_owned()))
}

/// Leaves room in a condition's message for the other members. The member's own entry has the whole text.
fn shorten(text: &str) -> String {
    clip_to(text.to_owned(), 160)
}
