//! Semantic equality, so that a difference in spelling alone causes no write.

use serde_json::Value;

use super::pointer::is_empty;

/// Maps in which the value of a resource is a quantity. Elsewhere `1000m` and `1` are different texts.
const QUANTITY_MAPS: [&str; 12] = [
    "limits",
    "requests",
    "hard",
    "used",
    "capacity",
    "allocatable",
    "overhead",
    "max",
    "min",
    "default",
    "defaultRequest",
    "maxLimitRequestRatio",
];
/// The other quantities, each with the name of its parent.
const QUANTITY_FIELDS: [(&str, &str); 4] = [
    ("emptyDir", "sizeLimit"),
    ("target", "averageValue"),
    ("current", "averageValue"),
    ("resourceFieldRef", "divisor"),
];
/// How the names of resources and quotas begin. An extended resource has a slash in its name.
const RESOURCE_PREFIXES: [&str; 13] = [
    "cpu",
    "memory",
    "storage",
    "ephemeral-storage",
    "hugepages-",
    "requests.",
    "limits.",
    "pods",
    "services",
    "secrets",
    "configmaps",
    "persistentvolumeclaims",
    "replicationcontrollers",
];
/// Writers renew these times although nothing has changed.
const HEARTBEATS: [&str; 2] = ["lastTransitionTime", "lastHeartbeatTime"];
/// The same, but only in a condition.
const CONDITION_HEARTBEATS: [&str; 2] = ["lastProbeTime", "lastUpdateTime"];

pub(crate) fn holds_quantity(parent: &str, key: &str) -> bool {
    let is_resource = || {
        let is_named_by = |prefix: &&str| key == *prefix || prefix.ends_with(['-', '.']) && key.starts_with(prefix);
        key.contains('/') || key.starts_with("services.") || RESOURCE_PREFIXES.iter().any(is_named_by)
    };
    QUANTITY_MAPS.contains(&parent) && is_resource() || QUANTITY_FIELDS.contains(&(parent, key))
}

pub(crate) fn same_scalar(a: &Value, b: &Value, is_quantity: bool) -> bool {
    let amount = |value: &Value| match value {
        Value::String(text) => nanos(text),
        Value::Number(number) => nanos(&number.to_string()),
        _ => None,
    };
    a == b
        || (a.is_f64() || b.is_f64()) && a.as_f64() == b.as_f64()
        || is_quantity && amount(a).is_some_and(|a| Some(a) == amount(b))
}

/// A quantity in billionths, rounded up as Kubernetes does.
pub(crate) fn nanos(quantity: &str) -> Option<i128> {
    let (number, suffix) =
        quantity.split_at(quantity.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(quantity.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|unit| *unit == suffix);
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().position(|unit| *unit == suffix);
    let (digits, exponent) = match (binary, decimal) {
        (Some(power), _) => (digits.checked_mul(1 << (10 * (power + 1)))?, 9),
        (_, Some(power)) => (digits, 3 * power as i64),
        _ => (digits, i64::from(suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?) + 9),
    };
    let exponent = exponent - fraction.len() as i64;
    let scale = 10_i128.checked_pow(exponent.unsigned_abs().try_into().ok()?)?;
    if exponent >= 0 { digits.checked_mul(scale) } else { Some(digits / scale + (digits % scale).signum()) }
}

/// Whether two statuses mean the same. Key order, the spelling of quantities, empty fields, and the order and the
/// times of conditions are ignored.
pub(crate) fn same_status(a: &Value, b: &Value) -> bool {
    same(a, b, "", "")
}

fn same(a: &Value, b: &Value, parent: &str, key: &str) -> bool {
    match (a, b) {
        (Value::Object(left), Value::Object(right)) => {
            let names = left.keys().chain(right.keys().filter(|name| !left.contains_key(*name)));
            let is_heartbeat =
                |name: &str| HEARTBEATS.contains(&name) || key == "conditions" && CONDITION_HEARTBEATS.contains(&name);
            names.filter(|name| !is_heartbeat(name)).all(|name| same(&a[name], &b[name], key, name))
        }
        (Value::Array(a), Value::Array(b)) => {
            let [a, b] = [a, b].map(|items| {
                let mut items: Vec<&Value> = items.iter().collect();
                if key == "conditions" {
                    items.sort_by_key(|condition| condition["type"].as_str());
                }
                items
            });
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b, parent, key))
        }
        _ => is_empty(a) && is_empty(b) || same_scalar(a, b, holds_quantity(parent, key)),
    }
}

/// Whether two error messages differ only in numbers, such as a port or a time, or in the order of their words.
pub(crate) fn is_same_error_message(a: &str, b: &str) -> bool {
    fn words(text: &str) -> Vec<&str> {
        let mut words: Vec<_> = text.split(|c: char| !c.is_alphanumeric()).collect();
        words.retain(|word| !word.is_empty() && !word.contains(|c: char| c.is_ascii_digit()));
        words.sort_unstable();
        words
    }
    words(a) == words(b)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn quantities_compare_by_amount() {
        let equal =
            [("1000m", "1"), ("1Gi", "1024Mi"), ("0.5", "500m"), ("1e3", "1k"), ("1.5Ki", "1536"), ("0.1n", "1n")];
        for (a, b) in equal {
            assert!(same_scalar(&json!(a), &json!(b), true), "{a} {b}");
            assert!(!same_scalar(&json!(a), &json!(b), false), "{a} {b}");
        }
        assert!(same_scalar(&json!(0.5), &json!("500m"), true));
        for (a, b) in [("1G", "1Gi"), ("x", "y"), ("1e999999999", "1"), ("", "0")] {
            assert!(!same_scalar(&json!(a), &json!(b), true), "{a} {b}");
        }
    }

    #[test]
    fn statuses_compare_by_meaning() {
        let stored = json!({"used": {"cpu": "1"}, "conditions": [{"type": "A", "lastTransitionTime": "then"}], "n": 1});
        let again = json!({"used": {"cpu": "1000m"}, "conditions": [{"type": "A"}], "n": 1.0, "list": [], "map": {}});
        assert!(same_status(&stored, &again) && same_status(&again, &stored));
        for other in [json!({"n": 1}), json!({"used": {"cpu": "1"}, "conditions": [{"type": "B"}], "n": 1})] {
            assert!(!same_status(&stored, &other) && !same_status(&other, &stored));
        }
    }

    #[test]
    fn text_is_a_quantity_only_as_the_amount_of_a_resource() {
        for (parent, key, is_quantity) in [
            ("limits", "cpu", true),
            ("hard", "requests.storage", true),
            ("capacity", "example.com/gpu", true),
            ("emptyDir", "sizeLimit", true),
            ("default", "version", false),
            ("min", "storageVersion", false),
            ("data", "divisor", false),
        ] {
            assert_eq!(
                same_status(&json!({parent: {key: "1.1"}}), &json!({parent: {key: "1.10"}})),
                is_quantity,
                "{key}"
            );
        }
    }

    #[test]
    fn a_heartbeat_or_another_order_of_conditions_is_no_change() {
        let condition = |type_, status, time| json!({"type": type_, "status": status, "lastHeartbeatTime": time, "lastUpdateTime": time});
        let stored = json!({"conditions": [condition("A", "True", 1), condition("B", "False", 1)]});
        assert!(same_status(&stored, &json!({"conditions": [condition("B", "False", 2), condition("A", "True", 2)]})));
        assert!(!same_status(&stored, &json!({"conditions": [condition("B", "True", 1), condition("A", "False", 1)]})));
        assert!(!same_status(&json!({"lastUpdateTime": 1}), &json!({"lastUpdateTime": 2})));
    }

    #[test]
    fn a_complaint_is_the_same_with_another_port_or_order() {
        assert!(is_same_error_message("dial :4711: a is bad, b is bad", "dial :4712: b is bad, a is bad"));
        assert!(!is_same_error_message("a is bad", "b is bad"));
    }
}
