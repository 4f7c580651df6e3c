//! Karmada's resource interpreters for retention, status and health: which one serves a kind, and running it.
//!
//! For each operation, the first of these that has a rule decides: a customization on the hub, a webhook, a bundled
//! customization. If none has, Karmada's built-in rule applies. Karmada itself still runs the other operations.

mod bundled;
mod kind;
#[cfg(feature = "lua")]
mod lua;
mod queue;
mod retention;
#[cfg(test)]
mod tests;
mod thread;
mod webhook;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::Value;

pub use self::bundled::InterpreterFolderError;
pub(super) use self::{bundled::read_folder, kind::KindInterpreter};
use self::{
    kind::Rule,
    thread::InterpreterThread,
    webhook::{Services, Webhook},
};
use crate::{
    client::{Connection, Resource},
    object::identity::Kind,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operation {
    Retain,
    Status,
    Health,
}

impl Operation {
    const ALL: [Self; 3] = [Self::Retain, Self::Status, Self::Health];

    /// As webhooks know it.
    fn name(self) -> &'static str {
        match self {
            Self::Retain => "Retain",
            Self::Status => "InterpretStatus",
            Self::Health => "InterpretHealth",
        }
    }

    fn field_of_customization(self) -> &'static str {
        match self {
            Self::Retain => "retention",
            Self::Status => "statusReflection",
            Self::Health => "healthInterpretation",
        }
    }
}

/// Why a script or a webhook has given no answer.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
enum Failure {
    #[error("it has not answered within {} s", .0.as_secs())]
    TimedOut(Duration),
    /// Asking again may help.
    #[error("{0}")]
    Unavailable(String),
    /// The same input would fail again.
    #[error("{0}")]
    Invalid(String),
}

/// What Fleetcast needs of a ResourceInterpreterCustomization.
#[derive(Clone, Debug)]
pub(super) struct Customization {
    name: String,
    kind: Kind,
    version: String,
    /// By [`Operation`].
    scripts: [Option<Arc<str>>; 3],
}

impl Customization {
    const KIND: &str = "ResourceInterpreterCustomization";

    fn read(object: &Value) -> Option<Self> {
        let (target, rules) = (&object["spec"]["target"], &object["spec"]["customizations"]);
        let (kind, version) = Kind::of(target["apiVersion"].as_str()?, target["kind"].as_str()?);
        let script = |operation: Operation| {
            let script = rules[operation.field_of_customization()]["luaScript"].as_str();
            script.filter(|script| !script.is_empty()).map(Arc::from)
        };
        let name = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        Some(Self { name, kind, version: version.to_owned(), scripts: Operation::ALL.map(script) })
    }

    fn targets(&self, kind: &Kind, version: &str) -> bool {
        self.kind == *kind && self.version == version
    }
}

/// The two kinds of hub resource that hold interpreters.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Customizations,
    Webhooks,
}

impl Source {
    pub const ALL: [Self; 2] = [Self::Customizations, Self::Webhooks];

    pub fn resource(self) -> Resource {
        let kind = match self {
            Self::Customizations => Customization::KIND,
            Self::Webhooks => "ResourceInterpreterWebhookConfiguration",
        };
        Resource::known("config.karmada.io", "v1alpha1", kind, &(kind.to_lowercase() + "s"), false)
    }
}

#[derive(Default)]
struct Rules {
    /// By name, which is their order of precedence.
    customizations: BTreeMap<String, Customization>,
    /// By the name of their configuration.
    webhooks: BTreeMap<String, Vec<Arc<Webhook>>>,
    /// Sorted by name.
    bundled: Vec<Customization>,
}

impl Rules {
    fn find(&self, kind: &Kind, version: &str, operation: Operation) -> Option<Rule> {
        let script = |customization: &Customization, origin: &str| {
            let text =
                customization.scripts[operation as usize].as_ref().filter(|_| customization.targets(kind, version))?;
            Some(Rule::Script { origin: format!("{origin} {}", customization.name), text: text.clone() })
        };
        let webhook = || {
            let covering = self.webhooks.values().flatten().filter(|webhook| webhook.covers(kind, version, operation));
            covering.min_by_key(|webhook| &webhook.id).cloned().map(Rule::Webhook)
        };
        let of_hub = self.customizations.values().find_map(|found| script(found, Customization::KIND));
        of_hub.or_else(webhook).or_else(|| self.bundled.iter().find_map(|found| script(found, "bundled customization")))
    }

    fn for_kind(&self, kind: &Kind, version: &str) -> [Option<Rule>; 3] {
        Operation::ALL.map(|operation| self.find(kind, version, operation))
    }
}

#[derive(Default)]
struct State {
    rules: Rules,
    /// For each kind that a Work has, one for each version.
    in_use: HashMap<Kind, Vec<Arc<KindInterpreter>>>,
}

pub(super) struct Interpreters {
    state: Mutex<State>,
    thread: Arc<InterpreterThread>,
    services: Arc<Services>,
}

impl Interpreters {
    pub fn new(mut bundled: Vec<Customization>) -> Self {
        bundled.sort_by(|left, right| left.name.cmp(&right.name));
        let state = State { rules: Rules { bundled, ..Rules::default() }, ..State::default() };
        Self { state: state.into(), thread: Arc::default(), services: Arc::default() }
    }

    /// The Services that webhooks name are read from this hub.
    pub fn use_hub(&self, hub: &Connection) {
        self.services.use_hub(hub);
    }

    /// Replaces the rules of one hub resource. `object` is null if that was deleted. Returns the kinds in use whose rules
    /// have changed.
    pub fn set(&self, source: Source, name: &str, object: &Value) -> BTreeSet<Kind> {
        let State { rules, in_use } = &mut *self.state.lock();
        match source {
            Source::Customizations => match Customization::read(object) {
                Some(customization) => drop(rules.customizations.insert(name.to_owned(), customization)),
                None => drop(rules.customizations.remove(name)),
            },
            Source::Webhooks if object.is_null() => drop(rules.webhooks.remove(name)),
            Source::Webhooks => drop(rules.webhooks.insert(name.to_owned(), Webhook::read_all(object, &self.services))),
        }
        let mut changed = BTreeSet::new();
        for (kind, versions) in in_use {
            for outdated in versions.extract_if(.., |old| !old.has_rules(&rules.for_kind(kind, &old.version))) {
                outdated.retire();
                changed.insert(kind.clone());
            }
        }
        changed
    }

    /// The names of the hub resources that [`Self::set`] has been given.
    pub fn names(&self, source: Source) -> Vec<String> {
        let rules = &self.state.lock().rules;
        match source {
            Source::Customizations => rules.customizations.keys().cloned().collect(),
            Source::Webhooks => rules.webhooks.keys().cloned().collect(),
        }
    }

    pub fn for_kind(&self, kind: &Kind, version: &str) -> Arc<KindInterpreter> {
        let State { rules, in_use } = &mut *self.state.lock();
        if let Some(known) = in_use.get(kind).into_iter().flatten().find(|known| known.version == version) {
            return known.clone();
        }
        let lacks_bundled =
            bundled::exists_for(kind, version) && !rules.bundled.iter().any(|found| found.targets(kind, version));
        let new =
            KindInterpreter::new(kind, version, rules.for_kind(kind, version), lacks_bundled, self.thread.clone());
        in_use.entry(kind.clone()).or_default().push(new.clone());
        new
    }
}
