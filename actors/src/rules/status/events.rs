//! Which changes of a Work's status get an Event: new warnings, suspensions and resumptions. Success gets none.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use crate::api::{
    Phase, Reason, WorkStatus,
    conditions::{
        APPLIED, DRIFTED, INVALID_ANNOTATIONS, READY, STATUS_TRIMMED, SUSPENDED, UNKNOWN_ANNOTATIONS,
        UNRECORDED_OBJECTS,
    },
};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct EventRecord {
    pub warning: bool,
    pub reason: String,
    pub message: String,
    /// Tells apart Events with the same text that must each be recorded.
    pub occurrence: u64,
}

impl EventRecord {
    pub fn new(warning: bool, reason: &str, message: String) -> Self {
        Self { warning, reason: reason.to_owned(), message, occurrence: 0 }
    }

    pub fn warning(reason: &str, condition: &Condition) -> Self {
        Self::new(true, reason, condition.message.clone())
    }

    pub fn normal(reason: &str, condition: &Condition) -> Self {
        Self { warning: false, ..Self::warning(reason, condition) }
    }
}

pub(crate) fn events(before: Option<&WorkStatus>, after: &WorkStatus) -> Vec<EventRecord> {
    let is_waiting = after.condition(APPLIED).and_then(Reason::of) == Some(Reason::Waiting);
    let event = |condition: &Condition| {
        let earlier = before.and_then(|before| before.condition(&condition.type_));
        if earlier.is_some_and(|earlier| earlier.reason == condition.reason) {
            return None;
        }
        let is_failing = Phase::of_condition(condition) == Phase::Failing;
        match (condition.type_.as_str(), Reason::of(condition)) {
            (APPLIED, _) if is_failing => Some(EventRecord::warning(&condition.reason, condition)),
            // A failure to apply also shows in `Ready`, and must not get a second Event.
            (READY, _) if is_failing && (after.is_true(APPLIED) || is_waiting) => {
                Some(EventRecord::warning(&condition.reason, condition))
            }
            (DRIFTED | STATUS_TRIMMED | UNRECORDED_OBJECTS | UNKNOWN_ANNOTATIONS | INVALID_ANNOTATIONS, _) => {
                Some(EventRecord::warning(&condition.type_, condition))
            }
            (SUSPENDED, Some(Reason::Suspended)) => Some(EventRecord::normal("Suspended", condition)),
            (SUSPENDED, Some(Reason::Running)) if earlier.is_some() => Some(EventRecord::normal("Resumed", condition)),
            _ => None,
        }
    };
    after.conditions.iter().filter_map(event).collect()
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

    #[test]
    fn a_failure_of_the_whole_work_gets_one_warning() {
        for reason in [Reason::TooLarge, Reason::ManifestsUnreadable, Reason::IntentNotRecorded] {
            let unmet = |type_| condition(type_, Some(false), reason, String::new(), 1);
            let status = WorkStatus { conditions: [APPLIED, READY].map(unmet).into(), ..WorkStatus::default() };
            assert_eq!(events(None, &status), [EventRecord::warning(reason.as_str(), &unmet(APPLIED))]);
        }
    }
}
