//! Counts each value that a preview proposes for a Secret as a guess, and says which keys have no real comparison.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    object::{identity::fingerprint, text::clip},
    rules::{
        manifest::Spec,
        preview::guesses::{Guess, MAX_GUESSES},
        values::StandIn,
    },
    work::{
        context::ReconcileContext,
        inventory::{Declared, Inventory},
        observe::Observation,
        plan::decode,
    },
};

/// The spec to preview instead, if some value must not be compared with the member's. With a stand-in for that value,
/// nothing in the preview depends on whether the value was right.
pub(super) fn without_surplus_guesses(
    context: &ReconcileContext,
    inventory: &Inventory,
    observations: &[Observation],
    only_removals: bool,
) -> Option<Spec> {
    let (spec, mut replaced) = (&context.source.spec, None);
    let secrets =
        inventory.listed.iter().zip(observations).filter(|(listed, _)| listed.declared.identity.kind.is_secret());
    for (listed, observation) in secrets {
        for key in surplus_guesses(context, &listed.declared, observation, only_removals).unwrap_or_default() {
            let index = spec.readable().iter().position(|found| Arc::ptr_eq(found, &listed.declared.manifest))?;
            let replaced = replaced.get_or_insert_with(|| Spec::clone(spec));
            replaced.replace_secret_value(index, &key, StandIn::TooManyGuesses.encoded());
        }
    }
    replaced
}

/// The keys of one Secret that must not be compared.
fn surplus_guesses(
    context: &ReconcileContext,
    declared: &Declared,
    observation: &Observation,
    only_removals: bool,
) -> Option<Vec<String>> {
    let Observation::Read(observed) = observation else { return None };
    let (live, desired) = (decode(observed).ok()??, declared.desired(context.policy(), &context.source.spec).ok()?);
    // Among removals, a change of a value shows only as a re-creation.
    if only_removals && !desired.options.recreate {
        return None;
    }
    let (runtime, namespace, name) =
        (&context.member().runtime, context.work.key.namespace(), declared.identity.key.name());
    let stand_ins = StandIn::ALL.map(StandIn::encoded);
    let is_surplus = |(key, proposed): &(&String, &Value)| {
        let Some(present) = live.object["data"].get(key).filter(|_| !stand_ins.contains(proposed)) else {
            return false;
        };
        let guess = Guess {
            target: fingerprint((namespace, name, key, present)),
            wrong_value: (*proposed != present).then(|| fingerprint(proposed)),
        };
        !runtime.may_compare(guess, namespace, || format!("{}, key {key}", declared.identity))
    };
    Some(desired.body["data"].as_object()?.iter().filter(is_surplus).map(|(key, _)| key.clone()).collect())
}

/// Names the keys of a Secret's `manifest` that have a stand-in.
pub(super) fn explain_stand_ins(manifest: &Value) -> Option<String> {
    let explain = |stand_in: StandIn| {
        let (entries, encoded) = (manifest["data"].as_object()?.iter(), stand_in.encoded());
        let keys = Vec::from_iter(entries.filter(|(_, value)| **value == encoded).map(|(key, _)| key.as_str()));
        let why = match stand_in {
            StandIn::NewUseOfSecretValue => "a preview computes nothing new from a secret value".to_owned(),
            StandIn::TooManyGuesses => format!("previews have proposed {MAX_GUESSES} other values within a day"),
        };
        (!keys.is_empty()).then(|| format!("not compared, since {why}: {}", keys.join(", ")))
    };
    let lines = Vec::from_iter(StandIn::ALL.into_iter().filter_map(explain));
    (!lines.is_empty()).then(|| clip(lines.join("; ")))
}
