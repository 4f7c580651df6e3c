//! One run of a Work's hooks: for one content on one cluster, or for the Work's deletion. It is a stored format, as JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    object::identity::digest,
    rules::manifest::{content::Content, timing::HookEvent},
};

const INSTALL: [HookEvent; 3] = [HookEvent::PreInstall, HookEvent::Sync, HookEvent::PostInstall];

/// How far a run has got. It never goes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Stage {
    PreHooks,
    /// The waves are being applied. In a deletion, the objects are being removed.
    Objects,
    PostHooks,
    Complete,
}

impl Stage {
    pub fn of(event: HookEvent) -> Self {
        match event {
            HookEvent::PreInstall | HookEvent::PreUpgrade | HookEvent::PreDelete => Self::PreHooks,
            HookEvent::Sync => Self::Objects,
            HookEvent::PostInstall | HookEvent::PostUpgrade | HookEvent::PostDelete => Self::PostHooks,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum HookState {
    /// If its object exists with this attempt's token, the manager has died just after the create.
    #[default]
    Due,
    Started,
    Succeeded,
    Failed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Attempt {
    state: HookState,
    /// How many attempts came before this one.
    #[serde(default, skip_serializing_if = "crate::object::is_default")]
    retries: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HookRun {
    /// The cluster's id. It is absent if it could not be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cluster: Option<String>,
    /// Rises with each run, since an edit can bring back an earlier content.
    number: u32,
    /// [`Content::manifests`]. It is empty while the Work has no hooks.
    manifests: String,
    /// [`Content::secrets`].
    secrets: String,
    /// The events whose hooks run.
    pub events: Vec<HookEvent>,
    pub stage: Stage,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_deletion: bool,
    /// For a deletion that cannot read the manifests.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_delete_hooks: bool,
    /// Some object that the Work lists is someone else's, so a delete hook could uninstall someone else's software.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_conflict: bool,
    /// The Work was suspended before its pre-hooks were through, and its workloads have not come back yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_workloads: bool,
    /// By event and by the id of the hook's object. A hook that is not here is due.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    hooks: BTreeMap<HookEvent, BTreeMap<String, Attempt>>,
}

/// What the member and the hub show of a Work that has no run on this cluster yet.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct History {
    /// The Work has some object on the member, or will take one over.
    pub has_objects: bool,
    /// Every object has had its present manifest.
    pub is_as_declared: bool,
    /// The Work has a record, and a hook that the record does not know.
    pub has_new_hook: bool,
}

/// How a spec compares with that of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ContentChange {
    None,
    /// Only the member can tell whether a value has changed.
    MaybeSecrets,
    Manifests,
}

impl HookRun {
    /// A Work's first run on a cluster. If the content is there already, as after an upgrade of the manager, a restore of
    /// the hub or a rename, no hook runs.
    pub fn first(content: &Content, cluster: Option<&str>, history: History) -> Self {
        let events = match history {
            History { has_objects: false, .. } => INSTALL.to_vec(),
            History { is_as_declared: true, has_new_hook: false, .. } => Vec::new(),
            _ => vec![HookEvent::PreUpgrade, HookEvent::Sync, HookEvent::PostUpgrade],
        };
        Self::new(0, content, cluster, events)
    }

    /// A first run in which no hook is due.
    pub fn without_hooks(content: &Content, cluster: Option<&str>) -> Self {
        Self::new(0, content, cluster, Vec::new())
    }

    fn new(number: u32, content: &Content, cluster: Option<&str>, events: Vec<HookEvent>) -> Self {
        Self {
            cluster: cluster.map(str::to_owned),
            number,
            manifests: content.manifests.clone(),
            secrets: content.secrets.clone(),
            stage: if events.is_empty() { Stage::Complete } else { Stage::PreHooks },
            events,
            is_deletion: false,
            has_delete_hooks: false,
            has_conflict: false,
            awaits_workloads: false,
            hooks: BTreeMap::new(),
        }
    }

    /// The run for a new content. What an install has not got past is still an install.
    ///
    /// `has_objects` is as in [`History`]. A run with no hooks, or with a conflict, does not prove an install by itself.
    pub fn next(&self, content: &Content, has_objects: bool) -> Self {
        use HookEvent::{PostInstall, PostUpgrade, PreInstall, PreUpgrade, Sync};
        let pre = if self.has_installed() { PreUpgrade } else { PreInstall };
        let post =
            if self.events.contains(&PostInstall) && self.stage < Stage::Complete { PostInstall } else { PostUpgrade };
        let events = if content.manifests.is_empty() {
            Vec::new()
        } else if !has_objects && (self.has_conflict || self.manifests.is_empty()) {
            INSTALL.to_vec()
        } else {
            vec![pre, Sync, post]
        };
        Self::new(self.number.wrapping_add(1), content, self.cluster.as_deref(), events)
    }

    /// The run that follows `last` when the Work is deleted.
    pub fn of_deletion(last: Option<&Self>, cluster: Option<&str>, runs_hooks: bool) -> Self {
        let number = last.map_or(0, |last| last.number.wrapping_add(1));
        let events = if runs_hooks { vec![HookEvent::PreDelete, HookEvent::PostDelete] } else { Vec::new() };
        Self {
            is_deletion: true,
            has_delete_hooks: runs_hooks,
            ..Self::new(number, &Content::default(), cluster, events)
        }
    }

    /// If either cluster's id is unknown, they count as the same cluster.
    pub fn is_on(&self, cluster: Option<&str>) -> bool {
        self.cluster.as_deref().zip(cluster).is_none_or(|(stored, current)| stored == current)
    }

    pub fn has_installed(&self) -> bool {
        !self.events.contains(&HookEvent::PreInstall) || self.stage > Stage::PreHooks
    }

    pub fn is_same_run(&self, other: &Self) -> bool {
        self.number == other.number
    }

    /// Whether the Work had its content before this run, as after a restore. No hook of an earlier edit can be running then.
    pub fn is_first_without_hooks(&self) -> bool {
        self.number == 0 && self.events.is_empty()
    }

    pub fn has_begun(&self) -> bool {
        self.stage > Stage::PreHooks || !self.hooks.is_empty()
    }

    pub fn has_failed_hook(&self) -> bool {
        self.hooks.values().flat_map(BTreeMap::values).any(|hook| hook.state == HookState::Failed)
    }

    pub fn is_finished_deletion(&self) -> bool {
        self.is_deletion && self.stage == Stage::Complete
    }

    pub fn change_to(&self, content: &Content) -> ContentChange {
        if self.manifests != content.manifests {
            ContentChange::Manifests
        } else if self.secrets != content.secrets {
            ContentChange::MaybeSecrets
        } else {
            ContentChange::None
        }
    }

    /// For a content whose Secrets have turned out to be the same.
    pub fn keep_for(&mut self, content: &Content) {
        self.secrets.clone_from(&content.secrets);
    }

    /// The events whose hooks may be acted on now. The objects of a deletion are pruned between its two events.
    pub fn current_events(&self) -> &[HookEvent] {
        match self.events.as_slice() {
            [HookEvent::PreDelete, later @ ..] if self.stage >= Stage::PostHooks => later,
            [HookEvent::PreDelete, ..] => &[HookEvent::PreDelete],
            all => all,
        }
    }

    /// The stage that follows the steps of [`Self::current_events`].
    pub fn stage_after_steps(&self) -> Stage {
        if self.is_deletion && self.stage < Stage::PostHooks { Stage::Objects } else { Stage::Complete }
    }

    fn attempt(&self, event: HookEvent, hook: &str) -> Attempt {
        self.hooks.get(&event).and_then(|hooks| hooks.get(hook)).copied().unwrap_or_default()
    }

    pub fn state(&self, event: HookEvent, hook: &str) -> HookState {
        self.attempt(event, hook).state
    }

    pub fn set_state(&mut self, event: HookEvent, hook: &str, state: HookState) {
        if self.state(event, hook) != state {
            self.hooks.entry(event).or_default().entry(hook.to_owned()).or_default().state = state;
        }
    }

    /// Whether some hook of the event has failed, and none is running.
    pub fn has_stopped_at(&self, event: HookEvent) -> bool {
        let has = |state| self.hooks.get(&event).is_some_and(|hooks| hooks.values().any(|hook| hook.state == state));
        has(HookState::Failed) && !has(HookState::Started)
    }

    /// What the hook's object has as its hash. It tells this attempt's object from that of any other attempt.
    pub fn token(&self, event: HookEvent, hook: &str) -> String {
        let retries = self.attempt(event, hook).retries;
        digest(&format!("{}\n{}\n{event}\n{hook}\n{retries}", self.number, self.manifests))
    }

    /// Makes the failed hooks due again. So are the hooks of their events that `may_be_needed`, such as an account that
    /// its delete policy has removed.
    pub fn retry(&mut self, may_be_needed: impl Fn(&str) -> bool) {
        self.awaits_workloads = false;
        let has_failed = |hook: &Attempt| hook.state == HookState::Failed;
        for hooks in self.hooks.values_mut().filter(|hooks| hooks.values().any(has_failed)) {
            for (id, hook) in hooks {
                if has_failed(hook) {
                    *hook = Attempt { state: HookState::Due, retries: hook.retries.wrapping_add(1) };
                } else if may_be_needed(id) {
                    hook.state = HookState::Due;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{HookEvent::*, *};

    fn content(manifests: &str) -> Content {
        Content { manifests: manifests.to_owned(), secrets: "s".to_owned() }
    }

    fn install() -> HookRun {
        HookRun::first(&content("a"), Some("east"), History::default())
    }

    #[test]
    fn a_first_run_tells_an_install_from_an_upgrade_and_from_what_is_delivered() {
        let existing = History { has_objects: true, ..History::default() };
        let cases: [(_, &[_]); 5] = [
            (History::default(), &[PreInstall, Sync, PostInstall]),
            (History { is_as_declared: true, ..History::default() }, &[PreInstall, Sync, PostInstall]),
            (existing, &[PreUpgrade, Sync, PostUpgrade]),
            (History { is_as_declared: true, ..existing }, &[]),
            (History { is_as_declared: true, has_new_hook: true, ..existing }, &[PreUpgrade, Sync, PostUpgrade]),
        ];
        for (history, expected) in cases {
            assert_eq!(HookRun::first(&content("a"), None, history).events, expected, "{history:?}");
        }
    }

    #[test]
    fn an_edit_repeats_only_the_part_of_an_install_that_has_not_passed() {
        for (stage, expected) in [
            (Stage::PreHooks, [PreInstall, Sync, PostInstall]),
            (Stage::Objects, [PreUpgrade, Sync, PostInstall]),
            (Stage::PostHooks, [PreUpgrade, Sync, PostInstall]),
            (Stage::Complete, [PreUpgrade, Sync, PostUpgrade]),
        ] {
            assert_eq!(HookRun { stage, ..install() }.next(&content("b"), true).events, expected, "{stage:?}");
        }
    }

    #[test]
    fn a_run_has_a_fixed_format() {
        let mut run = install();
        run.set_state(PreInstall, "hook", HookState::Failed);
        run.retry(|_| false);
        let stored = concat!(
            r#"{"cluster":"east","number":0,"manifests":"a","secrets":"s","events":["PreInstall","Sync","PostInstall"],"#,
            r#""stage":"PreHooks","hooks":{"PreInstall":{"hook":{"state":"Due","retries":1}}}}"#
        );
        assert_eq!(serde_json::to_string(&run).unwrap(), stored);
        assert_eq!(
            serde_json::from_str::<HookRun>(stored).unwrap().token(PreInstall, "hook"),
            "ed0d96ce77a5338aa6243ade411add7b"
        );
    }

    #[test]
    fn each_run_event_and_retry_has_a_token_of_its_own() {
        let mut retried = install();
        retried.set_state(PreInstall, "hook", HookState::Failed);
        retried.retry(|_| false);
        let reverted = install().next(&content("b"), true).next(&content("a"), true);
        let mut tokens = [install(), retried, reverted].map(|run| run.token(PreInstall, "hook")).to_vec();
        tokens.push(install().token(PostInstall, "hook"));
        assert_eq!(std::collections::BTreeSet::from_iter(tokens).len(), 4);
    }

    #[test]
    fn a_retry_repeats_what_has_failed_and_what_that_may_need() {
        let mut run = install();
        for (event, hook) in [(PreInstall, "account"), (PostInstall, "account"), (PostInstall, "first")] {
            run.set_state(event, hook, HookState::Succeeded);
        }
        run.set_state(PostInstall, "second", HookState::Failed);
        run.retry(|hook| hook == "account");
        let hooks =
            [(PreInstall, "account"), (PostInstall, "account"), (PostInstall, "first"), (PostInstall, "second")];
        let is_due = hooks.map(|(event, hook)| run.state(event, hook) == HookState::Due);
        assert_eq!(is_due, [false, true, false, true]);
    }
}
