//! Turns a set's `rollout` into stages, and says which stage each member is in.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::core::{Selector, SelectorExt};

use super::target::MemberTarget;
use crate::{
    api::{Rollout, Stage},
    rules::rollout::{RolloutPolicy, StageRules, Staging},
};

/// The name of the stage of a rollout that has neither `stages` nor `orderByLabel`.
const ONLY_STAGE: &str = "all";
/// The name of the stage of the members that lack the label. No value of a label looks like this.
const WITHOUT_LABEL: &str = "<none>";

/// A value of the label. Whole numbers sort first and by value, so that 10 follows 9. Text follows, and then no label.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LabelValue<'a> {
    Number(u64),
    Text(&'a str),
    Missing,
}

impl<'a> LabelValue<'a> {
    fn of(target: &MemberTarget<'a>, label: &str) -> Self {
        let Some(text) = target.member.and_then(|member| member.labels.get(label)) else { return Self::Missing };
        text.parse().map_or(Self::Text(text), Self::Number)
    }

    fn stage_name(self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Text(text) => text.to_owned(),
            Self::Missing => WITHOUT_LABEL.to_owned(),
        }
    }
}

/// Sets each target's `stage`. `selectors` are those of `rollout.stages`. The policy that is returned is not paused.
pub(super) fn assign(
    rollout: Option<&Rollout>,
    selectors: &[Selector],
    targets: &mut [MemberTarget<'_>],
) -> RolloutPolicy {
    let Some(rollout) = rollout else {
        targets.iter_mut().for_each(|target| target.stage = Some(0));
        // An unreachable member's Work has the revision too, so that member does not keep it from being the stable one.
        let stage = StageRules { max_unreachable: usize::MAX, ..StageRules::default() };
        return RolloutPolicy { stages: vec![stage], ..RolloutPolicy::default() };
    };
    let implied = |name: String| Stage { name, ..Stage::default() };
    let (staging, stages) = match &rollout.order_by_label {
        _ if !rollout.stages.is_empty() => {
            for target in targets.iter_mut() {
                let selecting =
                    target.member.and_then(|member| selectors.iter().position(|stage| stage.matches(&member.labels)));
                // A Work that is to go takes its turn in some stage, whatever its member's labels are now.
                target.stage = selecting.or((!target.selected).then_some(rollout.stages.len() - 1));
            }
            (Staging::Declared, rollout.stages.clone())
        }
        Some(label) => {
            let values = BTreeSet::from_iter(targets.iter().map(|target| LabelValue::of(target, label)));
            let numbers = BTreeMap::from_iter(values.iter().copied().zip(0..));
            targets.iter_mut().for_each(|target| target.stage = numbers.get(&LabelValue::of(target, label)).copied());
            (Staging::Implied, values.into_iter().map(|value| implied(value.stage_name())).collect())
        }
        None => {
            targets.iter_mut().for_each(|target| target.stage = Some(0));
            (Staging::Implied, vec![implied(ONLY_STAGE.to_owned())])
        }
    };
    let mut sizes = vec![0; stages.len()];
    targets
        .iter()
        .filter(|target| target.selected)
        .filter_map(|target| target.stage)
        .for_each(|stage| sizes[stage] += 1);
    RolloutPolicy {
        staging,
        stages: stages.into_iter().zip(sizes).map(|(stage, size)| rules_of(stage, rollout, size)).collect(),
        progress_deadline: rollout.progress_deadline.as_deref().map(duration),
        on_failure: rollout.on_failure,
        ..RolloutPolicy::default()
    }
}

fn rules_of(stage: Stage, rollout: &Rollout, size: usize) -> StageRules {
    let max_unreachable = stage.max_unreachable.as_ref().or(rollout.max_unreachable.as_ref());
    StageRules {
        max_concurrent: members(stage.max_concurrent.as_ref().unwrap_or(&rollout.max_concurrent), size).max(1),
        max_unreachable: max_unreachable.map_or(0, |amount| members(amount, size)),
        soak: stage.soak.as_deref().map_or(SignedDuration::ZERO, duration),
        needs_approval: stage.approval,
        name: stage.name,
    }
}

/// A percentage is of the stage's `size`, rounded down. The hub refuses other text, which would count as 0.
fn members(amount: &IntOrString, size: usize) -> usize {
    match amount {
        IntOrString::Int(count) => usize::try_from(*count).unwrap_or(0),
        IntOrString::String(text) => {
            let percent = text.strip_suffix('%').and_then(|number| number.parse::<u8>().ok());
            size * usize::from(percent.unwrap_or(0)) / 100
        }
    }
}

/// The hub refuses text that is no duration. Such a soak or deadline would never end.
fn duration(text: &str) -> SignedDuration {
    text.parse().ok().filter(|duration: &SignedDuration| !duration.is_negative()).unwrap_or(SignedDuration::MAX)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stage_takes_its_limits_from_itself_and_then_from_the_rollout() {
        for (of_rollout, of_stage, size, expected) in [
            (json!({}), json!({}), 10, (1, 0)),
            (json!({"maxConcurrent": 3, "maxUnreachable": "20%"}), json!({}), 10, (3, 2)),
            (
                json!({"maxConcurrent": 3, "maxUnreachable": 1}),
                json!({"maxConcurrent": "25%", "maxUnreachable": 0}),
                11,
                (2, 0),
            ),
            (json!({}), json!({"maxConcurrent": "25%", "maxUnreachable": "25%"}), 3, (1, 0)),
            (json!({}), json!({"maxConcurrent": "100%", "maxUnreachable": "many"}), 7, (7, 0)),
        ] {
            let mut stage = json!({"name": "prod", "clusterSelector": {}});
            json_patch::merge(&mut stage, &of_stage);
            let rules =
                rules_of(serde_json::from_value(stage).unwrap(), &serde_json::from_value(of_rollout).unwrap(), size);
            assert_eq!((rules.max_concurrent, rules.max_unreachable), expected, "{of_stage}");
        }
    }

    #[test]
    fn every_duration_that_the_hub_takes_is_read() {
        for (text, seconds) in
            [("0s", 0), ("90s", 90), ("10m", 600), ("1h30m5s", 5405), ("99999h999999m9999999s", 429_996_339)]
        {
            assert_eq!(duration(text).as_secs(), seconds, "{text}");
        }
        assert_eq!([duration("soon"), duration("-1m")], [SignedDuration::MAX; 2]);
    }
}
