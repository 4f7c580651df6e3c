//! How a status is put together, compared, trimmed to fit, and turned into Events.

pub(crate) mod combine;
pub(crate) mod events;
pub(crate) mod summary;
pub(crate) mod trim;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

/// A condition whose transition time is still to be set by [`keep_transition_times`].
pub(crate) fn condition(
    type_: &str,
    status: Option<bool>,
    reason: impl Into<&'static str>,
    message: String,
    generation: i64,
) -> Condition {
    Condition {
        type_: type_.to_owned(),
        status: status.map_or("Unknown", |status| if status { "True" } else { "False" }).to_owned(),
        reason: reason.into().to_owned(),
        message: crate::object::text::clip(message),
        observed_generation: Some(generation),
        last_transition_time: Time(jiff::Timestamp::UNIX_EPOCH),
    }
}

/// A condition keeps its stored time until its status changes.
pub(crate) fn keep_transition_times(conditions: &mut [Condition], stored: &[Condition], now: jiff::Timestamp) {
    for condition in conditions {
        let unchanged = stored.iter().find(|old| old.type_ == condition.type_ && old.status == condition.status);
        condition.last_transition_time = unchanged.map_or(Time(now), |old| old.last_transition_time.clone());
    }
}
