//! What an object shows of its earlier health. A soak needs this for the time in which no manager has watched the object.

use jiff::Timestamp;
use serde_json::Value;

use super::{conditions, text};
use crate::object::identity::Kind;

/// What an object's `managedFields` say, by the member's clock.
#[derive(Clone, Copy, Default)]
pub(crate) struct WriteTimes {
    /// Our last write. If that was a repair, the object was missing or wrong until then.
    pub ours: Option<Timestamp>,
    /// The last write that added to the status, or changed a part of it. A write that only removes a field has no time.
    pub status: Option<Timestamp>,
}

/// The last sign that the object's health may have changed. A break that began then may have lasted until now.
///
/// `has_built_in_rule` is false for a custom kind, and if a user's rule decides. Either may read any field.
pub(crate) fn last_sign_of_change(
    kind: &Kind,
    object: &Value,
    has_built_in_rule: bool,
    written: WriteTimes,
) -> Option<Timestamp> {
    let time = |field: &Value| text(field).parse::<Timestamp>().ok();
    // The status of a healthy autoscaler, CronJob or quota changes all the time.
    let of_status = if has_built_in_rule && !is_decided_by_other_fields(kind, object) {
        conditions(object).filter_map(|condition| time(&condition["lastTransitionTime"]).or(written.status)).max()
    } else {
        written.status
    };
    of_status.max(written.ours).max(time(&object["metadata"]["creationTimestamp"]))
}

/// Whether more than conditions decides. A Deployment can lose a Pod, and get it back, with no change of a condition.
fn is_decided_by_other_fields(kind: &Kind, object: &Value) -> bool {
    matches!(
        (kind.group(), kind.name()),
        ("apps", _) | ("", "ReplicationController" | "Pod" | "PersistentVolumeClaim" | "PersistentVolume" | "Service")
    ) || object["apiVersion"] == "autoscaling/v1"
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn day(number: i64) -> Option<Timestamp> {
        Timestamp::from_second(number * 86_400).ok()
    }

    #[test]
    fn a_write_of_the_status_counts_unless_a_built_in_rule_reads_only_conditions() {
        let ready = json!([{"type": "Ready", "status": "True", "lastTransitionTime": day(1)}]);
        for (kind, conditions, has_built_in_rule, expected) in [
            ("Deployment.apps", &ready, true, day(2)),
            ("HorizontalPodAutoscaler.autoscaling", &ready, true, day(1)),
            ("HorizontalPodAutoscaler.autoscaling", &json!([{"type": "AbleToScale"}]), true, day(2)),
            ("CronJob.batch", &json!(null), true, None),
            ("CronJob.batch", &json!(null), false, day(2)),
            ("Database.example.com", &ready, false, day(2)),
        ] {
            let (object, written) =
                (json!({"status": {"conditions": conditions}}), WriteTimes { ours: None, status: day(2) });
            assert_eq!(
                last_sign_of_change(&Kind::parse(kind), &object, has_built_in_rule, written),
                expected,
                "{kind}"
            );
        }
    }

    #[test]
    fn a_repair_or_a_new_object_counts_for_a_kind_without_a_status() {
        for (created, repaired) in [(1, 2), (2, 1)] {
            let object = json!({"metadata": {"creationTimestamp": day(created)}});
            let written = WriteTimes { ours: day(repaired), status: None };
            assert_eq!(last_sign_of_change(&Kind::parse("ConfigMap"), &object, true, written), day(2));
        }
    }
}
