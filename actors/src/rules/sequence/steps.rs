//! Sorts a Work's manifests into steps. A step starts when the earlier steps are done.

use std::collections::BTreeMap;

use super::run::Stage;
use crate::{
    object::identity::{Identity, Kind},
    rules::{
        manifest::timing::{HookEvent, HookTool, Timing},
        order::{Rank, rank},
        prune::{contains, is_container},
    },
};

/// The numbers are the indices of manifests. Each list is sorted by the rank of their kinds.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct DeliveryStep {
    pub stage: Stage,
    pub wave: i32,
    pub objects: Vec<usize>,
    pub hooks: Vec<(usize, HookEvent)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position<'a> {
    stage: Stage,
    wave: i32,
    turn: Turn<'a>,
}

/// The order within a wave.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn<'a> {
    /// A Namespace or CRD of a later step, without which something in this wave could not be created.
    Container,
    Together,
    /// Helm runs one hook at a time: by name, then by kind, and then as they are listed.
    HelmHook(&'a str, Rank, usize),
}

/// The objects of a step go in batches, and those of one batch go together. Jobs and Pods are a batch of their own, so
/// that no slow write of another workload delays the record of their runs.
pub(crate) fn batch_of(kind: &Kind) -> (Rank, bool) {
    (rank(kind), !kind.runs_once())
}

/// `events` are those whose hooks are to run. A hook is in one step for each of them that it has.
pub(crate) fn steps(manifests: &[(&Identity, Timing)], events: &[HookEvent]) -> Vec<DeliveryStep> {
    let mut placed = Vec::with_capacity(manifests.len());
    for (index, (identity, Timing { wave, hook, .. })) in manifests.iter().enumerate() {
        let Some(hook) = hook else {
            placed.push((Position { stage: Stage::Objects, wave: *wave, turn: Turn::Together }, index, None));
            continue;
        };
        let turn = match hook.tool {
            HookTool::Helm => Turn::HelmHook(identity.key.name(), rank(&identity.kind), index),
            HookTool::Argo => Turn::Together,
        };
        for event in events.iter().filter(|event| hook.runs_on(**event)) {
            placed.push((Position { stage: Stage::of(*event), wave: *wave, turn }, index, Some(*event)));
        }
    }

    let mut steps = BTreeMap::new();
    for &(mut position, index, event) in &placed {
        let identity = manifests[index].0;
        if event.is_none() && is_container(&identity.kind) {
            let earlier = placed.iter().filter(|(other, ..)| *other < position);
            let contents = earlier.filter(|(_, other, _)| contains(identity, manifests[*other].0));
            let first_use = contents.map(|(other, ..)| Position { turn: Turn::Container, ..*other }).min();
            position = first_use.unwrap_or(position);
        }
        let Position { stage, wave, .. } = position;
        let empty = || DeliveryStep { stage, wave, objects: Vec::new(), hooks: Vec::new() };
        let step = steps.entry(position).or_insert_with(empty);
        match event {
            Some(event) => step.hooks.push((index, event)),
            None => step.objects.push(index),
        }
    }
    for step in steps.values_mut() {
        step.objects.sort_by_cached_key(|index| batch_of(&manifests[*index].0.kind));
        step.hooks.sort_by_cached_key(|(index, _)| rank(&manifests[*index].0.kind));
    }
    steps.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::{HookEvent::*, *};
    use crate::{object::identity::Key, rules::manifest::timing::tests::timing};

    const HELM: &str = "helm.sh/hook";
    const ARGO: &str = "argocd.argoproj.io/hook";
    const WAVE: &str = "fleetcast.io/wave";

    /// Each manifest is `Kind.group namespace/name` with its annotations. Returns each step's indices.
    fn order(manifests: &[(&str, &[(&str, &str)])], events: &[HookEvent]) -> Vec<Vec<usize>> {
        let identity = |text: &str| {
            let (kind, key) = text.split_once(' ').unwrap();
            Identity { kind: Kind::parse(kind), key: Key::parse(key) }
        };
        let identities: Vec<_> = manifests.iter().map(|(text, _)| identity(text)).collect();
        let timed: Vec<_> = identities.iter().zip(manifests.iter().map(|(_, all)| timing(all))).collect();
        let indices =
            |step: DeliveryStep| step.objects.into_iter().chain(step.hooks.iter().map(|hook| hook.0)).collect();
        steps(&timed, events).into_iter().map(indices).collect()
    }

    #[test]
    fn waves_come_between_the_hooks_and_are_sorted_by_kind() {
        let manifests: [(_, &[_]); 7] = [
            ("Job.batch ns/smoke", &[(ARGO, "PostSync"), (WAVE, "-9")]),
            ("Deployment.apps ns/web", &[]),
            ("ConfigMap ns/web", &[]),
            ("Job.batch ns/seed", &[(ARGO, "Sync")]),
            ("StatefulSet.apps ns/db", &[(WAVE, "-1")]),
            ("Job.batch ns/migrate", &[(HELM, "pre-upgrade,post-upgrade"), (WAVE, "9")]),
            ("Pod ns/test", &[(HELM, "test")]),
        ];
        let upgrade = order(&manifests, &[PreUpgrade, Sync, PostUpgrade]);
        assert_eq!(upgrade, [vec![5], vec![4], vec![2, 1, 3], vec![0], vec![5]]);
        assert_eq!(order(&manifests, &[PreInstall, Sync, PostInstall]), [vec![4], vec![2, 1, 3], vec![0]]);
        assert_eq!(order(&manifests, &[]), [vec![4], vec![2, 1]]);
    }

    #[test]
    fn helms_hooks_go_one_at_a_time_and_argos_of_one_wave_together() {
        let of = |key, value| {
            let (plain, light) = ([(key, value)], [(key, value), ("helm.sh/hook-weight", "-5")]);
            let manifests: [(_, &[_]); 4] = [
                ("Job.batch ns/b", &plain),
                ("ServiceAccount ns/b", &plain),
                ("Job.batch ns/a", &plain),
                ("Job.batch ns/z", &light),
            ];
            order(&manifests, &[PreInstall])
        };
        assert_eq!(of(HELM, "pre-install"), [[3], [2], [1], [0]]);
        assert_eq!(of(ARGO, "PreSync"), [vec![3], vec![1, 0, 2]]);
    }

    #[test]
    fn a_namespace_or_a_crd_comes_before_the_first_thing_that_needs_it() {
        let manifests: [(_, &[_]); 6] = [
            ("Namespace /ns", &[]),
            ("Namespace /other", &[]),
            ("CustomResourceDefinition.apiextensions.k8s.io /widgets.example.com", &[(WAVE, "3")]),
            ("Widget.example.com other/widget", &[(WAVE, "1")]),
            ("Job.batch ns/migrate", &[(HELM, "pre-install")]),
            ("ConfigMap ns/web", &[]),
        ];
        assert_eq!(order(&manifests, &[PreInstall]), [vec![0], vec![4], vec![1, 5], vec![2], vec![3]]);
    }
}
