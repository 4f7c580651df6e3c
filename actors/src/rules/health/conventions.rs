//! The health of a custom kind that no rule describes, from the words that operators commonly use.
//!
//! A sign of failure beats a sign of progress, and both beat a sign of success.

use serde_json::Value;

use super::{Readiness, conditions, describe, failed, is_stale, not_observed, progressing, require, status_of, text};
use crate::object::{pointer, text::is_one_of};

/// The first of these conditions that an object has is its summary, and must be true.
const SUMMARIES: [&str; 3] = ["Ready", "Available", "Programmed"];
/// If one of these conditions is false, the object's controller has refused it or given up.
const REQUIRED: &str = "accepted admitted valid validated succeeded";
/// If one of these conditions is false, the object may still get there. Without a summary, so may an object with a false
/// condition that ends in one of these, such as `DatabaseReady`.
const AWAITED: &str = "ready available programmed healthy synced synchronized reconciled resolvedrefs established deployed \
    installed provisioned applied scheduled configured";
/// A field whose name ends in one of these holds a word for the object's state, as `phase` and `clusterStatus` do.
const STATE_FIELDS: &str = "phase state status health";
/// A field that begins with one of these is about something else than the object as it is now.
const OTHER_FIELDS: &str = "last previous desired target";
/// A field that holds a message only while something is wrong.
const ERROR_FIELDS: [&str; 3] = ["error", "errors", "errorMessage"];

/// A term means failure if its first or last word is one of these, as in `FailedValidation` and `SYNC_ERROR`.
const FAILURE: &str = "failed failure failing error errors errored degraded stalled invalid unhealthy aborted broken \
    rejected refused denied fatal crashloopbackoff unrecoverable";
/// A term means progress if it begins or ends with one of these.
const PROGRESS: &str = "pending progressing inprogress reconciling creating provisioning initializing initialising \
    starting deploying installing updating upgrading scaling restarting rollingout rollingupdate rollingback restoring \
    recovering migrating preparing configuring applying building issuing bootstrapping queued submitted terminating \
    deleting stopping notready unready unavailable";
/// These mean progress only on an object that has no true summary. A healthy object can wait or sync for ever.
const WEAK_PROGRESS: &str = "new init unknown waiting syncing processing";
/// A term that ends in one of these means neither, as with `ProvisioningComplete` and `FailureDomainsReady`.
const SUCCESS: &str = "ready available complete completed done succeeded success successful resolved recovered";

pub(super) fn by_convention(object: &Value, expects_status: bool) -> Readiness {
    signs_of_failure(object)?;
    signs_of_progress(object)?;
    match summary(object) {
        Some(type_) => require(object, type_),
        None => without_summary(object).and_then(|()| has_reported(object, expects_status)),
    }
}

/// For a built-in kind, whose conditions and phases have meanings of their own.
pub(super) fn by_standard_conditions(object: &Value) -> Readiness {
    if let Some(found) = super::true_condition(object, "Stalled") {
        return failed(describe(found));
    }
    if let Some(found) = super::true_condition(object, "Reconciling") {
        return progressing(describe(found));
    }
    summary(object).map_or_else(|| has_reported(object, false), |type_| require(object, type_))
}

fn summary(object: &Value) -> Option<&'static str> {
    SUMMARIES.into_iter().find(|type_| conditions(object).any(|found| found["type"] == *type_))
}

fn signs_of_failure(object: &Value) -> Readiness {
    for found in all_conditions(object).filter(|found| !is_stale(object, found)) {
        let (type_, reason) = (Term::of(&found["type"]), Term::of(&found["reason"]));
        let has_failed = match status_of(found) {
            Some(true) => type_.means_failure(),
            Some(false) if type_.is("progressing") => reason.is("progressdeadlineexceeded"),
            Some(false) => type_.is(REQUIRED) && !reason.means_progress() && !reason.begins_with("waiting"),
            None => false,
        };
        if has_failed {
            return failed(describe(found));
        }
    }
    if let Some(state) = states(object).find(|state| state.term.means_failure() || state.term.is("red")) {
        return failed(state.describe());
    }
    match ["failureReason", "failureMessage"].into_iter().find(|field| !text(&object["status"][field]).is_empty()) {
        Some(field) => failed(format!("it has a {field}")),
        None => Ok(()),
    }
}

fn signs_of_progress(object: &Value) -> Readiness {
    for found in all_conditions(object).filter(|found| !is_stale(object, found)) {
        let (type_, reason) = (Term::of(&found["type"]), Term::of(&found["reason"]));
        let is_under_way = match status_of(found) {
            // As on a Deployment, `Progressing` can stay true after a rollout has ended.
            Some(true) => type_.is(PROGRESS) && !(type_.is("progressing") && reason.means_success()),
            Some(false) => type_.is(AWAITED) || type_.is(REQUIRED),
            None => false,
        };
        if is_under_way {
            return progressing(describe(found));
        }
    }
    match states(object).find(|state| state.term.means_progress()) {
        Some(state) => progressing(state.describe()),
        None => Ok(()),
    }
}

fn without_summary(object: &Value) -> Readiness {
    let status = &object["status"];
    for found in all_conditions(object) {
        let type_ = Term::of(&found["type"]);
        let is_awaited = (type_.ends_with(AWAITED) || type_.ends_with(REQUIRED)) && !type_.is_negated();
        if is_awaited && is_stale(object, found) {
            return not_observed();
        }
        let is_unmet = status_of(found) != Some(true) && !type_.means_failure();
        if is_unmet && (is_awaited || Term::of(&found["reason"]).means_failure()) {
            return progressing(describe(found));
        }
    }
    if let Some(state) = states(object).find(|state| state.term.begins_with(WEAK_PROGRESS)) {
        return progressing(state.describe());
    }
    if let Some(field) = ["ready", "healthy"].into_iter().find(|field| status[field] == false) {
        return progressing(format!("status.{field} is false"));
    }
    if let Some(field) = ERROR_FIELDS.into_iter().find(|field| !is_blank(&status[field]) && status[field] != 0) {
        return progressing(format!("it reports status.{field}"));
    }
    let ready_replicas = status["readyReplicas"].as_i64().or(status["availableReplicas"].as_i64());
    match ready_replicas.zip(object["spec"]["replicas"].as_i64()) {
        Some((ready, wanted)) if ready < wanted => progressing(format!("{ready} of {wanted} replicas are ready")),
        _ => Ok(()),
    }
}

fn has_reported(object: &Value, expects_status: bool) -> Readiness {
    let is_silent = object["status"].as_object().is_none_or(|status| status.values().all(is_blank));
    if super::has_only_stale_conditions(object) || (expects_status && is_silent) { not_observed() } else { Ok(()) }
}

fn is_blank(value: &Value) -> bool {
    value.is_null() || value == "" || value == false || pointer::is_empty(value)
}

/// With the conditions that a route or a policy has for each of its gateways.
fn all_conditions(object: &Value) -> impl Iterator<Item = &Value> {
    let holders = ["parents", "ancestors"].into_iter().filter_map(|list| object["status"][list].as_array()).flatten();
    conditions(object).chain(holders.filter_map(|holder| holder["conditions"].as_array()).flatten())
}

struct State<'a> {
    /// Such as `jobStatus.state`.
    path: String,
    written: &'a str,
    term: Term,
}

impl State<'_> {
    fn describe(&self) -> String {
        format!("status.{} is {}", self.path, self.written)
    }
}

/// The states in the status, and those in a part of it that is itself named like a state.
fn states(object: &Value) -> impl Iterator<Item = State<'_>> {
    fn state_fields(parent: &Value) -> impl Iterator<Item = (&String, &Value)> {
        parent.as_object().into_iter().flatten().filter(|(name, _)| {
            let name = Term::new(name);
            name.ends_with(STATE_FIELDS) && !name.begins_with(OTHER_FIELDS)
        })
    }
    state_fields(&object["status"]).flat_map(|(name, value)| {
        let nested = state_fields(value).map(move |(inner, value)| (format!("{name}.{inner}"), value));
        let candidates = [(name.clone(), value)].into_iter().chain(nested);
        candidates.filter_map(|(path, value)| Some(State { path, written: value.as_str()?, term: Term::of(value) }))
    })
}

/// A condition's type or reason, or a state, as lower-case words. `In Progress`, `IN_PROGRESS` and
/// `example.com/InProgress` are the same.
struct Term(Vec<String>);

impl Term {
    const MAX_LETTERS: usize = 128;

    fn of(value: &Value) -> Self {
        Self::new(text(value))
    }

    fn new(text: &str) -> Self {
        let name = text.split_once('/').filter(|(prefix, _)| prefix.contains('.')).map_or(text, |(_, name)| name);
        let letters: Vec<char> = name.chars().take(Self::MAX_LETTERS).collect();
        let mut words = vec![String::new()];
        for (index, letter) in letters.iter().enumerate() {
            let is_lower_case =
                |index: Option<usize>| index.and_then(|index| letters.get(index)).is_some_and(char::is_ascii_lowercase);
            let is_capital =
                letter.is_ascii_uppercase() && (is_lower_case(index.checked_sub(1)) || is_lower_case(Some(index + 1)));
            if is_capital || !letter.is_ascii_alphabetic() {
                words.push(String::new());
            }
            if let Some(word) = words.last_mut().filter(|_| letter.is_ascii_alphabetic()) {
                word.push(letter.to_ascii_lowercase());
            }
        }
        words.retain(|word| !word.is_empty());
        Self(words)
    }

    fn is(&self, known: &str) -> bool {
        is_one_of(known, &self.0.concat())
    }

    /// An item of `known` may stand for up to four words.
    fn begins_with(&self, known: &str) -> bool {
        (1..=self.0.len().min(4)).any(|count| is_one_of(known, &self.0[..count].concat()))
    }

    fn ends_with(&self, known: &str) -> bool {
        self.0.last().is_some_and(|last| is_one_of(known, last))
    }

    fn is_negated(&self) -> bool {
        self.0.iter().rev().skip(1).any(|word| is_one_of("no not non without", word))
    }

    fn means_success(&self) -> bool {
        self.ends_with(SUCCESS) && !self.is_negated()
    }

    fn means_failure(&self) -> bool {
        self.begins_with(FAILURE) && !self.means_success() || self.ends_with(FAILURE) && !self.is_negated()
    }

    fn means_progress(&self) -> bool {
        let ends_in_progress =
            self.ends_with(PROGRESS) && !self.is_negated() || self.ends_with(AWAITED) && self.is_negated();
        self.begins_with(PROGRESS) && !self.means_success() || ends_in_progress
    }
}
