//! Reads and formats the values in cells. Nothing here fails: a field of the wrong type reads as absent.

use jiff::Timestamp;
use serde_json::Value;

pub const NONE: &str = "<none>";
pub const UNKNOWN: &str = "<unknown>";

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Clamps to 32 bits, the width of Kubernetes' counts, so that sums cannot overflow.
pub fn count(value: &Value) -> i64 {
    value.as_i64().unwrap_or_default().clamp(0, i32::MAX.into())
}

pub fn items(value: &Value) -> std::slice::Iter<'_, Value> {
    value.as_array().map(|items| items.iter()).unwrap_or_default()
}

pub fn text_or(value: &Value, absent: &str) -> Value {
    join([text(value)], absent)
}

/// The parts that are not empty, with commas between.
pub fn join(parts: impl IntoIterator<Item = impl AsRef<str>>, absent: &str) -> Value {
    let parts: Vec<_> =
        parts.into_iter().map(|part| part.as_ref().to_owned()).filter(|part| !part.is_empty()).collect();
    if parts.is_empty() { absent.into() } else { parts.join(",").into() }
}

pub fn pairs(labels: &Value) -> impl Iterator<Item = String> {
    labels.as_object().into_iter().flatten().map(|(key, value)| format!("{key}={}", text(value)))
}

pub fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

pub fn has_condition(object: &Value, name: &str) -> bool {
    items(&object["status"]["conditions"]).any(|condition| condition["type"] == name && condition["status"] == "True")
}

pub fn time(value: &Value) -> Option<Timestamp> {
    text(value).parse().ok()
}

pub fn age(value: &Value) -> String {
    time(value).map_or_else(|| UNKNOWN.to_owned(), |time| between(time, Timestamp::now()))
}

pub fn between(start: Timestamp, end: Timestamp) -> String {
    duration(end.duration_since(start).as_secs())
}

/// Formats a duration as kubectl does. A second, smaller unit is shown only while the first number is small.
fn duration(seconds: i64) -> String {
    const SECOND: (i64, char) = (1, 's');
    const MINUTE: (i64, char) = (60, 'm');
    const HOUR: (i64, char) = (3600, 'h');
    const DAY: (i64, char) = (86_400, 'd');
    const YEAR: (i64, char) = (365 * DAY.0, 'y');
    let steps = [
        (2 * MINUTE.0, SECOND, None),
        (10 * MINUTE.0, MINUTE, Some(SECOND)),
        (3 * HOUR.0, MINUTE, None),
        (8 * HOUR.0, HOUR, Some(MINUTE)),
        (2 * DAY.0, HOUR, None),
        (8 * DAY.0, DAY, Some(HOUR)),
        (2 * YEAR.0, DAY, None),
        (8 * YEAR.0, YEAR, Some(DAY)),
    ];
    // A member's clock may be ahead of ours.
    let seconds = seconds.max(0);
    let step = steps.into_iter().find(|(limit, _, _)| seconds < *limit);
    let (_, (size, unit), smaller_unit) = step.unwrap_or((0, YEAR, None));
    let whole = seconds / size;
    if let Some((smaller_size, smaller_unit)) = smaller_unit {
        let rest = seconds % size / smaller_size;
        if rest > 0 {
            return format!("{whole}{unit}{rest}{smaller_unit}");
        }
    }
    format!("{whole}{unit}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_in_kubectl() {
        let day = 86_400;
        let seconds = [-5, 119, 120, 125, 659, 10_860, 30_000, 2 * day + 3600, 9 * day + 3600, 731 * day, 3000 * day];
        assert_eq!(seconds.map(duration).join(" "), "0s 119s 2m 2m5s 10m 3h1m 8h 2d1h 9d 2y1d 8y");
    }
}
