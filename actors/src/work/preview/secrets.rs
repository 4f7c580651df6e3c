//! Keeps a preview from showing a Secret's values, by its answers to guesses or by a refusal for size.

use serde_json::Value;

use crate::{
    object::{
        identity::fingerprint,
        secret_size::{may_be_oversized, may_be_too_large},
        text::clip,
    },
    rules::{manifest::Spec, preview::guesses::Guess, values::StandIn},
    work::{
        context::ReconcileContext,
        inventory::{Declared, Inventory},
        observe::Observation,
        plan::decode,
    },
};

/// Why the member cannot be checked, if a Secret is so large that a refusal could depend on the length of a value.
pub(super) fn too_large_to_try(
    context: &ReconcileContext,
    inventory: &Inventory,
    observations: &[Observation],
    only_removals: bool,
) -> Option<String> {
    let is_too_large = |declared: &Declared, observation: &Observation| {
        // The result must not show on which side of the exact limit of a manifest the Secret is.
        let (None, Ok(manifest)) = (declared.manifest.oversized, serde_json::from_str(&declared.manifest.json()))
        else {
            return true;
        };
        let desired = declared.desired(context.policy(), &context.source.spec).ok();
        if only_removals && !desired.as_ref().is_some_and(|desired| desired.options.recreate) {
            return may_be_oversized(&manifest);
        }
        let desired = desired.map(|desired| desired.body).unwrap_or_default();
        may_be_too_large(&manifest, &desired, &live_object(observation).unwrap_or_default())
    };
    let (declared, _) =
        secrets(inventory, observations).find(|(declared, observed)| is_too_large(declared, observed))?;
    Some(format!(
        "{} is nested too deeply, or is over or near a limit of size, with the keys that it has on the member: \
         1 MiB of values, each rounded up to a whole KiB, 256 KiB of annotations, or 1 MiB of other fields",
        declared.identity
    ))
}

fn secrets<'a>(
    inventory: &'a Inventory,
    observations: &'a [Observation],
) -> impl Iterator<Item = (&'a Declared, &'a Observation)> {
    let declared = inventory.listed.iter().map(|listed| &listed.declared);
    declared.zip(observations).filter(|(declared, _)| declared.identity.kind.is_secret())
}

fn live_object(observation: &Observation) -> Option<Value> {
    let Observation::Read(observed) = observation else { return None };
    Some(decode(observed).ok()??.object)
}

/// The spec to preview instead, if some value must not be compared with the member's. With a stand-in for that value,
/// nothing in the preview depends on whether the value was right.
pub(super) fn without_surplus_guesses(
    context: &ReconcileContext,
    inventory: &Inventory,
    observations: &[Observation],
    only_removals: bool,
) -> Option<Spec> {
    let (spec, mut replaced) = (&context.source.spec, None);
    for (declared, observation) in secrets(inventory, observations) {
        let stand_in = StandIn::TooManyGuesses.encoded();
        let keys = surplus_guesses(context, declared, observation, only_removals).unwrap_or_default();
        if !keys.is_empty() {
            let (work, secret) = (&context.work.key, &declared.identity);
            tracing::warn!(%work, %secret, "previews have proposed too many values for a Secret, so it is not compared");
            replaced.get_or_insert_with(|| Spec::clone(spec)).replace_secret_values(
                &declared.manifest,
                &keys,
                &stand_in,
            );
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
    let (live, desired) = (live_object(observation)?, declared.desired(context.policy(), &context.source.spec).ok()?);
    // Among removals, a change of a value shows only as a re-creation.
    if only_removals && !desired.options.recreate {
        return None;
    }
    let (namespace, name) = (context.work.key.namespace(), declared.identity.key.name());
    let stand_ins = StandIn::ALL.map(StandIn::encoded);
    let is_surplus = |(key, proposed): &(&String, &Value)| {
        let Some(present) = live["data"].get(key).filter(|_| !stand_ins.contains(proposed)) else {
            return false;
        };
        let guess = Guess {
            target: fingerprint((name, key, present)),
            wrong_value: (*proposed != present).then(|| fingerprint(proposed)),
        };
        !context.member().runtime.guesses.lock().may_compare(namespace, guess, context.now)
    };
    Some(desired.body["data"].as_object()?.iter().filter(is_surplus).map(|(key, _)| key.clone()).collect())
}

/// Whether the Secret is immutable, and has a stand-in without which the Secret might stay as it is.
pub(super) fn may_be_unchanged_and_immutable(manifest: &Value, live: &Value) -> bool {
    let stand_ins = StandIn::ALL.map(StandIn::encoded);
    let Some((entries, present)) = manifest["data"].as_object().zip(live["data"].as_object()) else { return false };
    let may_be_same = |(key, value): (&String, &Value)| {
        present.get(key).is_some_and(|present| present == value || stand_ins.contains(value))
    };
    let keeps = |field: &str| manifest.get(field).is_none_or(|proposed| *proposed == live[field]);
    live["immutable"] == true
        && keeps("immutable")
        && keeps("type")
        && entries.len() == present.len()
        && entries.values().any(|value| stand_ins.contains(value))
        && entries.iter().all(may_be_same)
}

/// Names the keys of a Secret's `manifest` that have a stand-in.
pub(super) fn explain_stand_ins(manifest: &Value) -> Option<String> {
    let explain = |stand_in: StandIn| {
        let (entries, encoded) = (manifest["data"].as_object()?.iter(), stand_in.encoded());
        let keys = Vec::from_iter(entries.filter(|(_, value)| **value == encoded).map(|(key, _)| key.as_str()));
        let why = match stand_in {
            StandIn::NewUseOfSecretValue => {
                "a preview computes nothing new from a stored Secret or from a secret value"
            }
            StandIn::TooManyGuesses => "previews have proposed too many values within a day",
        };
        (!keys.is_empty()).then(|| format!("tried with a placeholder, since {why}: {}", keys.join(", ")))
    };
    let lines = Vec::from_iter(StandIn::ALL.into_iter().filter_map(explain));
    (!lines.is_empty()).then(|| clip(lines.join("; ")))
}
