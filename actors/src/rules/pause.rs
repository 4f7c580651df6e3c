//! A request to pause delivery, as the annotation `fleetcast.io/paused` makes it.

use jiff::Timestamp;
use kube::api::ObjectMeta;

use crate::api::annotations::PAUSED;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pause {
    Lasting,
    Until(Timestamp),
    /// This pauses too. Whoever wrote the value may be about to change the member by hand.
    Invalid,
}

impl Pause {
    /// `None` if the annotation is missing or `"false"`.
    pub fn read(annotation: Option<&str>) -> Option<Self> {
        match annotation?.trim() {
            "false" => None,
            "true" => Some(Self::Lasting),
            time => Some(time.parse().map_or(Self::Invalid, Self::Until)),
        }
    }

    pub fn holds_at(self, now: Timestamp) -> bool {
        !matches!(self, Self::Until(end) if end <= now)
    }

    /// When the pause ends by itself, if that is still to come.
    pub fn end_after(self, now: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Until(end) if end > now => Some(end),
            _ => None,
        }
    }

    /// A sentence for the condition `InvalidAnnotations`.
    pub fn problem(self) -> Option<String> {
        (self == Self::Invalid).then(|| {
            format!(
                "{PAUSED} must be \"true\", \"false\" or a time such as 2030-01-02T15:04:05Z, and counts as \"true\""
            )
        })
    }
}

/// Whether the annotation of a Work or WorkSet pauses it now.
pub fn asks_to_be_paused(metadata: &ObjectMeta) -> bool {
    let annotation = metadata.annotations.as_ref().and_then(|all| all.get(PAUSED));
    Pause::read(annotation.map(String::as_str)).is_some_and(|pause| pause.holds_at(Timestamp::now()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_false_or_a_past_time_lets_delivery_go_on() {
        let now = "2030-01-01T12:00:00Z".parse().unwrap();
        for (value, holds) in [
            ("true", true),
            ("false", false),
            ("2030-01-01T12:00:01Z", true),
            ("2030-01-01T13:00:00+01:00", false),
            ("1h", true),
            ("", true),
        ] {
            assert_eq!(Pause::read(Some(value)).is_some_and(|pause| pause.holds_at(now)), holds, "{value:?}");
        }
    }
}
