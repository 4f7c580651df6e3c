//! What an object shows of its earlier health. A soak needs this for the time in which no manager has watched the object.

use jiff::Timestamp;
use serde_json::Value;

use super::{conditions, conventions, text};
use crate::object::identity::Kind;

#[derive(Clone, Copy)]
pub(crate) enum Rule {
    BuiltIn,
    /// A user's rule, which may read any field.
    Custom,
}

/// The last time at which the object's health may have changed. `None` if its status has no part in its health.
///
/// `status_written_at` is when the status last changed at all. Many controllers keep writing the status of a healthy
/// object, so the conditions' own times are used where the conditions decide.
pub(crate) fn last_possible_change(
    kind: &Kind,
    object: &Value,
    rule: Rule,
    status_written_at: Option<Timestamp>,
) -> Option<Timestamp> {
    let status_written_at = status_written_at?;
    let is_rule_conditions = match rule {
        Rule::BuiltIn if kind.is_custom() => conventions::summary(object).is_some(),
        Rule::BuiltIn => !is_rule_other_fields(kind, object),
        Rule::Custom => false,
    };
    if !is_rule_conditions {
        return Some(status_written_at);
    }
    let changed_at = |condition: &Value| text(&condition["lastTransitionTime"]).parse().unwrap_or(status_written_at);
    conditions(object).map(changed_at).max()
}

/// For a built-in kind. A Deployment can lose a Pod, and get it back, with no change of a condition.
fn is_rule_other_fields(kind: &Kind, object: &Value) -> bool {
    matches!(
        (kind.group(), kind.name()),
        ("apps", _) | ("", "ReplicationController" | "Pod" | "PersistentVolumeClaim" | "PersistentVolume" | "Service")
    ) || object["apiVersion"] == "autoscaling/v1"
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_write_of_the_status_counts_unless_conditions_show_that_health_has_not_changed() {
        let (transition, write) = ("2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z");
        let with = |type_: &str| json!([{"type": type_, "status": "True", "lastTransitionTime": transition}]);
        for (kind, conditions, rule, expected) in [
            ("Deployment.apps", with("Available"), Rule::BuiltIn, Some(write)),
            ("HorizontalPodAutoscaler.autoscaling", with("AbleToScale"), Rule::BuiltIn, Some(transition)),
            ("CronJob.batch", json!(null), Rule::BuiltIn, None),
            ("CronJob.batch", json!(null), Rule::Custom, Some(write)),
            ("Database.example.com", with("Ready"), Rule::BuiltIn, Some(transition)),
            ("Database.example.com", with("BackedUp"), Rule::BuiltIn, Some(write)),
            ("Database.example.com", json!([{"type": "Ready", "status": "True"}]), Rule::BuiltIn, Some(write)),
            ("Database.example.com", with("Ready"), Rule::Custom, Some(write)),
        ] {
            let object = json!({"status": {"conditions": conditions}});
            let changed_at = |written| last_possible_change(&Kind::parse(kind), &object, rule, written);
            assert_eq!(changed_at(write.parse().ok()).map(|time| time.to_string()).as_deref(), expected, "{kind}");
            assert_eq!(changed_at(None), None, "{kind}");
        }
    }
}
