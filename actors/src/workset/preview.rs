//! What a set would do with a spec that it does not have yet: which members get which Work, and in which stages.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    ImmediateSettings, WorkDetails, WorkSetSource,
    inputs::{Inputs, ObservedWork},
    plan::SetPlan,
    spec::TemplateVariant,
    state::ReconcilerState,
    target::MemberTarget,
    values::{Members, VariantCache},
    writes::work_key,
};
use crate::{
    api::{Membership, OnDelete, PreviewStage, WorkSpec},
    context::RuntimeContext,
    hub_api::WorkSource,
    object::identity::Key,
    rules::{
        rollout::{Release, RolloutState, StageRules, Staging},
        values::{SecretUse, ValuesSecrets},
    },
};

pub(crate) struct SetPreview {
    pub targets: Vec<PreviewTarget>,
    pub stages: Vec<PreviewStage>,
    /// The selector matches no member, so no Work would be changed or removed.
    pub matches_nothing: bool,
}

pub(crate) struct PreviewTarget {
    pub member: String,
    pub work: Key,
    pub membership: Membership,
    state: RolloutState,
    blocked_by: Option<String>,
    variant: Arc<TemplateVariant>,
    settings: ImmediateSettings,
}

/// What the set would do to one member's Work.
pub(crate) enum Delivery {
    Write(Box<WorkSpec>),
    Delete {
        on_delete: OnDelete,
        orphans: bool,
        is_paused: bool,
    },
    /// The text says why the member cannot be given the spec.
    Blocked(String),
}

impl SetPreview {
    /// `works` are those of the set. `Ok(None)` while a Secret of values is being read.
    pub async fn new(
        runtime: &RuntimeContext,
        set: &WorkSetSource,
        works: Vec<(Arc<WorkSource>, WorkDetails)>,
        secret_use: SecretUse,
        read_secrets: impl Fn(BTreeSet<&str>) -> Option<ValuesSecrets>,
    ) -> Result<Option<Self>, String> {
        let mut variants = VariantCache::for_preview(secret_use);
        let members = loop {
            match variants.observe_members(runtime, set, &read_secrets).await {
                Members::Observed(members) => break members,
                Members::AwaitingSecret => return Ok(None),
                Members::Outdated => {}
            }
        };
        let observe =
            |(work, details): (Arc<WorkSource>, _)| (work.member.name().to_owned(), ObservedWork::of(&work, details));
        let works = BTreeMap::from_iter(works.into_iter().map(observe));
        let now = Timestamp::now();
        let inputs = Inputs {
            set,
            members: &members,
            works: &works,
            now,
            is_name_taken: &super::reconcile::is_name_taken(runtime, set),
            check_of: &|_, _| Some(Default::default()),
        };
        let plan = SetPlan::new(inputs, Release::default(), &ReconcilerState::default());
        if let Some(error) = plan.spec_error {
            return Err(error);
        }
        let leaves = |target: &MemberTarget| target.state == RolloutState::Unselected && !plan.matches_nothing;
        let affected = Vec::from_iter(plan.targets.iter().filter(|target| target.selected || leaves(target)));
        let stages = plan.policy.stages.iter().enumerate().filter(|_| plan.policy.staging != Staging::AllAtOnce);
        Ok(Some(Self {
            stages: stages.map(|(index, rules)| stage(index, rules, &affected)).collect(),
            targets: affected.iter().map(|target| PreviewTarget::new(set, target, now)).collect(),
            matches_nothing: plan.matches_nothing,
        }))
    }
}

fn stage(index: usize, rules: &StageRules, targets: &[&MemberTarget]) -> PreviewStage {
    let members = targets.iter().filter(|target| target.stage == Some(index));
    PreviewStage {
        name: rules.name.clone(),
        clusters: members.map(|target| target.name.to_owned()).collect(),
        max_concurrent: rules.max_concurrent.try_into().unwrap_or(u32::MAX),
        approval: rules.needs_approval,
        soak: (!rules.soak.is_zero()).then(|| format!("{:#}", rules.soak)),
    }
}

impl PreviewTarget {
    fn new(set: &WorkSetSource, target: &MemberTarget, now: Timestamp) -> Self {
        Self {
            member: target.name.to_owned(),
            work: work_key(set, target.name),
            membership: match (target.selected, target.work) {
                (false, _) => Membership::Leave,
                (true, None) => Membership::Join,
                (true, Some(_)) => Membership::Stay,
            },
            state: target.state,
            blocked_by: target.blocked_by.clone(),
            variant: target.variant.clone(),
            settings: set.settings_for(target.work.map(|work| work.details.hand_edits).unwrap_or_default(), now),
        }
    }

    /// It copies the inline manifests, so call this for a few members at a time.
    pub fn delivery(&self, set: &WorkSetSource) -> Delivery {
        let ImmediateSettings { paused, on_delete, .. } = self.settings;
        match (&self.blocked_by, self.state) {
            (Some(why), _) => Delivery::Blocked(why.clone()),
            (None, RolloutState::Unselected) => {
                Delivery::Delete { on_delete, orphans: set.orphans(), is_paused: paused }
            }
            (None, _) => Delivery::Write(set.spec.work_spec(&self.member, &self.variant, &self.settings).into()),
        }
    }
}
