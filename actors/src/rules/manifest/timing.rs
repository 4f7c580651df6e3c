//! When a manifest is applied: its wave, or the events of a hook, from the annotations of Fleetcast, Argo CD and Helm.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::api::{ManifestStatus, annotations::WAVE};

const ARGO_WAVE: &str = "argocd.argoproj.io/sync-wave";
const ARGO_HOOK: &str = "argocd.argoproj.io/hook";
const ARGO_DELETE_POLICY: &str = "argocd.argoproj.io/hook-delete-policy";
const HELM_HOOK: &str = "helm.sh/hook";
const HELM_WEIGHT: &str = "helm.sh/hook-weight";
const HELM_DELETE_POLICY: &str = "helm.sh/hook-delete-policy";
/// Helm 2 created such a CRD before the other objects, as the order of kinds does. So it is an ordinary manifest.
const HELM_CRD_INSTALL: &str = "crd-install";

/// A stored format, by the variants' names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum HookEvent {
    PreInstall,
    PreUpgrade,
    /// The hook runs with the objects of its wave, on an install and on an upgrade.
    Sync,
    PostInstall,
    PostUpgrade,
    PreDelete,
    PostDelete,
}

/// The values of a hook annotation, each with its events. A value with no event is known and never runs.
type EventNames = [(&'static str, &'static [HookEvent])];

const HELM_EVENTS: &EventNames = &[
    ("pre-install", &[HookEvent::PreInstall]),
    ("pre-upgrade", &[HookEvent::PreUpgrade]),
    ("post-install", &[HookEvent::PostInstall]),
    ("post-upgrade", &[HookEvent::PostUpgrade]),
    ("pre-delete", &[HookEvent::PreDelete]),
    ("post-delete", &[HookEvent::PostDelete]),
    ("pre-rollback", &[]),
    ("post-rollback", &[]),
    ("test", &[]),
    ("test-success", &[]),
    ("test-failure", &[]),
];
const ARGO_EVENTS: &EventNames = &[
    ("PreSync", &[HookEvent::PreInstall, HookEvent::PreUpgrade]),
    ("Sync", &[HookEvent::Sync]),
    ("PostSync", &[HookEvent::PostInstall, HookEvent::PostUpgrade]),
    ("PreDelete", &[HookEvent::PreDelete]),
    ("PostDelete", &[HookEvent::PostDelete]),
    ("SyncFail", &[]),
    ("Skip", &[]),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Timing {
    /// For a hook, this is its weight.
    pub wave: i32,
    pub hook: Option<Hook>,
    pub invalid: Option<InvalidTiming>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hook {
    /// One bit for each [`HookEvent`].
    events: u8,
    pub tool: HookTool,
    pub is_deleted_on_success: bool,
    pub is_deleted_on_failure: bool,
}

/// Whose rules a hook follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HookTool {
    Helm,
    Argo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum InvalidTiming {
    #[error("the annotation {WAVE} must be an integer in quotes, such as \"-1\"")]
    Wave,
    #[error("the annotation {ARGO_WAVE} must be an integer in quotes, such as \"-1\"")]
    ArgoWave,
    #[error("the annotation {HELM_HOOK} must be a comma-separated list of: {}", names(HELM_EVENTS))]
    HelmHook,
    #[error("the annotation {ARGO_HOOK} must be a comma-separated list of: {}", names(ARGO_EVENTS))]
    ArgoHook,
}

fn names(events: &EventNames) -> String {
    events.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
}

impl Hook {
    pub fn runs_on(self, event: HookEvent) -> bool {
        self.events & (1 << event as u8) != 0
    }

    pub fn never_runs(self) -> bool {
        self.events == 0
    }

    fn event_names(self) -> String {
        use HookEvent::*;
        let all = [PreInstall, PreUpgrade, Sync, PostInstall, PostUpgrade, PreDelete, PostDelete];
        let names = Vec::from_iter(all.into_iter().filter(|event| self.runs_on(*event)).map(|event| event.to_string()));
        if names.is_empty() { "never".to_owned() } else { names.join(",") }
    }

    pub fn runs_on_deletion(self) -> bool {
        self.runs_on(HookEvent::PreDelete) || self.runs_on(HookEvent::PostDelete)
    }

    pub fn runs_on_delivery(self) -> bool {
        self.events & ((1 << HookEvent::PreDelete as u8) - 1) != 0
    }
}

impl Timing {
    pub fn read(annotations: &BTreeMap<String, String>) -> Self {
        let hook = read_hook(annotations);
        let known_hook = hook.ok().flatten();
        // Nothing waits for a hook that never runs, so its wave cannot be wrong.
        let wave = if known_hook.is_some_and(Hook::never_runs) { Ok(0) } else { read_wave(annotations, known_hook) };
        Self { wave: wave.unwrap_or_default(), hook: known_hook, invalid: hook.err().or(wave.err()) }
    }

    pub fn never_runs(self) -> bool {
        self.hook.is_some_and(Hook::never_runs)
    }

    /// Copies the wave and the hook to a status entry, because a reader of the status may have no right to read the manifest.
    pub fn show_in(self, entry: &mut ManifestStatus) {
        entry.wave = Some(self.wave).filter(|wave| *wave != 0);
        entry.hook = self.hook.map(Hook::event_names);
    }
}

/// Whether these annotations make an object a hook. Only a hook may have `generateName` in place of a name.
pub fn is_hook(annotations: &BTreeMap<String, String>) -> bool {
    !matches!(read_hook(annotations), Ok(None))
}

fn words<'a>(annotations: &'a BTreeMap<String, String>, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    annotations.get(key).into_iter().flat_map(|list| list.split(',')).map(str::trim).filter(|word| !word.is_empty())
}

/// As in Argo CD, its own annotation wins over Helm's, and the delete policies of both count.
fn read_hook(annotations: &BTreeMap<String, String>) -> Result<Option<Hook>, InvalidTiming> {
    let (tool, key, known, error) = match words(annotations, ARGO_HOOK).next() {
        Some(_) => (HookTool::Argo, ARGO_HOOK, ARGO_EVENTS, InvalidTiming::ArgoHook),
        None => (HookTool::Helm, HELM_HOOK, HELM_EVENTS, InvalidTiming::HelmHook),
    };
    let mut events = None;
    for word in words(annotations, key).filter(|word| *word != HELM_CRD_INSTALL) {
        let (_, named) = known.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)).ok_or(error)?;
        events = Some(named.iter().fold(events.unwrap_or(0), |bits, event| bits | (1 << *event as u8)));
    }
    let has_policy = |of_helm: &str, of_argo: &str| {
        words(annotations, HELM_DELETE_POLICY).any(|word| word.eq_ignore_ascii_case(of_helm))
            || words(annotations, ARGO_DELETE_POLICY).any(|word| word.eq_ignore_ascii_case(of_argo))
    };
    Ok(events.map(|events| Hook {
        events,
        tool,
        is_deleted_on_success: has_policy("hook-succeeded", "HookSucceeded"),
        is_deleted_on_failure: has_policy("hook-failed", "HookFailed"),
    }))
}

fn read_wave(annotations: &BTreeMap<String, String>, hook: Option<Hook>) -> Result<i32, InvalidTiming> {
    let parse = |key: &str| annotations.get(key).map(|text| text.trim().parse::<i32>());
    match (parse(WAVE), parse(ARGO_WAVE)) {
        (Some(wave), _) => wave.map_err(|_| InvalidTiming::Wave),
        (None, Some(wave)) => wave.map_err(|_| InvalidTiming::ArgoWave),
        // Helm takes a weight that is no integer for 0, and charts rely on that.
        (None, None) => Ok(hook.and_then(|_| parse(HELM_WEIGHT)?.ok()).unwrap_or_default()),
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::{HookEvent::*, *};

    pub(crate) fn timing(annotations: &[(&str, &str)]) -> Timing {
        Timing::read(&annotations.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect())
    }

    #[test]
    fn the_first_annotation_that_gives_a_wave_counts() {
        let hook = (HELM_HOOK, "pre-install");
        let cases: [(&[_], _); 9] = [
            (&[], Ok(0)),
            (&[(WAVE, " -1 "), (ARGO_WAVE, "5")], Ok(-1)),
            (&[hook, (ARGO_WAVE, "+5"), (HELM_WEIGHT, "7")], Ok(5)),
            (&[hook, (HELM_WEIGHT, "7")], Ok(7)),
            (&[hook, (HELM_WEIGHT, "first")], Ok(0)),
            (&[(HELM_WEIGHT, "7")], Ok(0)),
            (&[(WAVE, "1.5")], Err(InvalidTiming::Wave)),
            (&[(ARGO_WAVE, "99999999999")], Err(InvalidTiming::ArgoWave)),
            (&[(HELM_HOOK, "test"), (ARGO_WAVE, "last")], Ok(0)),
        ];
        for (annotations, expected) in cases {
            let read = timing(annotations);
            assert_eq!(read.invalid.map_or(Ok(read.wave), Err), expected, "{annotations:?}");
        }
    }

    #[test]
    fn a_hook_has_the_events_of_argos_annotation_or_else_of_helms() {
        let all = [PreInstall, PreUpgrade, Sync, PostInstall, PostUpgrade, PreDelete, PostDelete];
        let cases: [(&[_], _); 8] = [
            (&[(HELM_HOOK, "pre-install, Post-Upgrade,test,")], Ok(Some(vec![PreInstall, PostUpgrade]))),
            (&[(HELM_HOOK, "pre-delete"), (ARGO_HOOK, "PreSync,Sync")], Ok(Some(vec![PreInstall, PreUpgrade, Sync]))),
            (&[(HELM_HOOK, "test-success,post-rollback")], Ok(Some(vec![]))),
            (&[(ARGO_HOOK, "Skip")], Ok(Some(vec![]))),
            (&[(HELM_HOOK, "crd-install")], Ok(None)),
            (&[(HELM_HOOK, " ")], Ok(None)),
            (&[(HELM_HOOK, "pre-instal")], Err(InvalidTiming::HelmHook)),
            (&[(ARGO_HOOK, "pre-install")], Err(InvalidTiming::ArgoHook)),
        ];
        for (annotations, expected) in cases {
            let read = timing(annotations);
            let events = read.hook.map(|hook| Vec::from_iter(all.into_iter().filter(|event| hook.runs_on(*event))));
            assert_eq!(read.invalid.map_or(Ok(events), Err), expected, "{annotations:?}");
        }
    }
}
