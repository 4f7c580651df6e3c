//! What to do about one hook: `(recorded state, object) -> action`.

use super::run::{HookRun, HookState, Stage};
use crate::{
    object::identity::Identity,
    rules::{
        manifest::timing::{Hook, HookEvent, HookTool},
        prune::disposal::{holds_data, is_created_by_kubernetes},
    },
};

/// What the member has under a hook's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HookObject {
    Absent,
    /// The object of this attempt, with the state that it shows.
    Current(HookState),
    /// The object of an earlier attempt, or one that the Work may take over.
    Earlier,
    /// Such an object, while it is being deleted.
    Terminating,
    SomeoneElses,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HookAction {
    /// Nothing is to be written, and the hook is in this state.
    Rest(HookState),
    Create,
    /// Apply the manifest over the existing object.
    Update,
    /// Delete the existing object, so that a new one can be created.
    Delete,
}

/// A hook of several events is dealt with at the first that it has not got past, or else at its last.
pub(crate) fn current_event(hook: Hook, id: &str, run: &HookRun) -> Option<HookEvent> {
    let mut events = run.current_events().iter().copied().filter(|event| hook.runs_on(*event));
    let unfinished = events.clone().find(|event| run.state(*event, id) != HookState::Succeeded);
    unfinished.or(events.next_back())
}

/// Whether no run and no delete policy may delete the hook's object, since no manifest could bring back what it holds.
pub(crate) fn is_never_deleted(hook: &Identity) -> bool {
    holds_data(&hook.kind) || is_created_by_kubernetes(hook)
}

/// Whether the hook does some work. Any other hook, such as an account, only supports those that do.
pub(crate) fn does_work(hook: &Identity) -> bool {
    hook.kind.runs_once() || hook.kind.is_custom()
}

pub(crate) fn decide(hook: &Identity, recorded: HookState, object: HookObject, may_start: bool) -> HookAction {
    match (recorded, object) {
        (HookState::Succeeded | HookState::Failed, _) => HookAction::Rest(recorded),
        (_, HookObject::Current(shown)) => HookAction::Rest(shown),
        // It has vanished. It may have done half of its work, so only a person can ask to run it again.
        (HookState::Started, _) => HookAction::Rest(HookState::Failed),
        (HookState::Due, HookObject::Absent) if may_start => HookAction::Create,
        (HookState::Due, HookObject::Earlier) if may_start && is_never_deleted(hook) => HookAction::Update,
        (HookState::Due, HookObject::Earlier) if may_start => HookAction::Delete,
        (HookState::Due, _) => HookAction::Rest(HookState::Due),
    }
}

/// Whether the hook's delete policy removes the object that it had for `event`.
///
/// A hook that has succeeded may be the account of a later hook. So Helm keeps it until its event is over, and Argo CD
/// until the whole delivery is.
pub(crate) fn is_due_for_deletion(hook: Hook, id: &str, event: HookEvent, run: &HookRun) -> bool {
    match (run.state(event, id), hook.tool) {
        (HookState::Failed, _) => hook.is_deleted_on_failure,
        (HookState::Succeeded, HookTool::Helm) => {
            hook.is_deleted_on_success && (run.stage > Stage::of(event) || run.has_stopped_at(event))
        }
        (HookState::Succeeded, HookTool::Argo) => hook.is_deleted_on_success && run.stage == Stage::Complete,
        (HookState::Due | HookState::Started, _) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::{HookAction::*, HookObject::*, HookState::*, *};
    use crate::{
        object::identity::{Key, Kind},
        rules::{
            manifest::{content::Content, timing::tests::timing},
            sequence::run::History,
        },
    };

    fn hook(kind: &str) -> Identity {
        Identity { kind: Kind::parse(kind), key: Key::new("ns", "hook") }
    }

    #[test]
    fn only_a_hook_that_is_due_and_may_start_is_written() {
        let objects = [Absent, Current(Started), Current(Succeeded), Earlier, Terminating, SomeoneElses];
        let (running, done) = (Rest(Started), Rest(Succeeded));
        let cases = [
            (Due, true, [Create, running, done, Delete, Rest(Due), Rest(Due)]),
            (Due, false, [Rest(Due), running, done, Rest(Due), Rest(Due), Rest(Due)]),
            (Started, true, [Rest(Failed), running, done, Rest(Failed), Rest(Failed), Rest(Failed)]),
            (Succeeded, true, [done; 6]),
            (Failed, true, [Rest(Failed); 6]),
        ];
        for (recorded, may_start, expected) in cases {
            let actions = objects.map(|object| decide(&hook("Job.batch"), recorded, object, may_start));
            assert_eq!(actions, expected, "{recorded:?}, {may_start}");
        }
        for kind in ["PersistentVolumeClaim", "Namespace", "CustomResourceDefinition.apiextensions.k8s.io"] {
            assert_eq!(decide(&hook(kind), Due, Earlier, true), Update, "{kind}");
        }
    }

    #[test]
    fn a_hook_that_has_succeeded_outlives_the_hooks_that_may_need_it() {
        let policy = ("helm.sh/hook-delete-policy", "hook-succeeded");
        let tools = [("helm.sh/hook", "pre-install"), ("argocd.argoproj.io/hook", "PreSync")];
        let cases = [
            (Stage::PreHooks, Started, [false, false]),
            (Stage::PreHooks, Failed, [true, false]),
            (Stage::Objects, Succeeded, [true, false]),
            (Stage::Complete, Succeeded, [true, true]),
        ];
        for (stage, later_hook, expected) in cases {
            let mut run = HookRun::first(&Content::default(), None, History::default());
            run.stage = stage;
            run.set_state(HookEvent::PreInstall, "account", Succeeded);
            run.set_state(HookEvent::PreInstall, "job", later_hook);
            let is_due =
                |tool, id| is_due_for_deletion(timing(&[tool, policy]).hook.unwrap(), id, HookEvent::PreInstall, &run);
            assert_eq!(tools.map(|tool| is_due(tool, "account")), expected, "{stage:?}, {later_hook:?}");
            assert!(later_hook == Succeeded || !is_due(tools[0], "job"));
        }
    }
}
