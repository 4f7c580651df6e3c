//! Which changes of a Work's status deserve an Event: warnings and transitions, and nothing when all goes well.

use crate::api::{
    WorkStatus,
    conditions::{APPLIED, DRIFTED, READY, STATUS_TRIMMED, SUSPENDED, UNKNOWN_ANNOTATIONS, UNRECORDED_OBJECTS},
};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct EventRecord {
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

pub(crate) fn events(before: Option<&WorkStatus>, after: &WorkStatus) -> Vec<EventRecord> {
    let mut events = Vec::new();
    for condition in &after.conditions {
        let earlier =
            before.and_then(|before| before.condition(&condition.type_)).map(|earlier| earlier.reason.as_str());
        let (warning, reason) = match (condition.type_.as_str(), condition.reason.as_str()) {
            (_, reason) if earlier == Some(reason) => continue,
            (APPLIED, reason @ ("ApplyFailed" | "Conflict" | "ManifestsUnreadable" | "TooLarge")) => (true, reason),
            (READY, "Failed") if after.is_true(APPLIED) => (true, "Failed"),
            (DRIFTED | STATUS_TRIMMED | UNRECORDED_OBJECTS | UNKNOWN_ANNOTATIONS, _) => {
                (true, condition.type_.as_str())
            }
            (SUSPENDED, "Suspended") => (false, "Suspended"),
            (SUSPENDED, "Running") if earlier.is_some() => (false, "Resumed"),
            _ => continue,
        };
        events.push(EventRecord { warning, reason: reason.to_owned(), message: condition.message.clone() });
    }
    events
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::status::condition;

    #[test]
    fn only_a_new_warning_or_a_transition_is_announced() {
        let status = |applied, suspended| WorkStatus {
            conditions: [(APPLIED, applied), (SUSPENDED, suspended)]
                .map(|(type_, reason)| condition(type_, None, reason, String::new(), 1))
                .into(),
            ..WorkStatus::default()
        };
        let (well, failing, suspended) =
            (status("Applied", "Running"), status("Conflict", "Running"), status("Applied", "Suspended"));
        let cases: [(Option<&WorkStatus>, &WorkStatus, &[&str]); 5] = [
            (None, &well, &[]),
            (None, &failing, &["Conflict"]),
            (Some(&failing), &failing, &[]),
            (Some(&well), &suspended, &["Suspended"]),
            (Some(&suspended), &well, &["Resumed"]),
        ];
        for (before, after, expected) in cases {
            assert_eq!(events(before, after).iter().map(|event| &event.reason).collect::<Vec<_>>(), expected);
        }
    }
}
