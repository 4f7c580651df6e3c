//! Converts YAML scalars to JSON as kubectl does. kubectl follows YAML 1.1, but reads timestamps and base-60 numbers as
//! text.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Number, Value};

use super::error::LineError;

/// The value of a scalar that has neither quotes nor a tag.
pub fn plain(text: &str) -> Result<Value, LineError> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        _ if is_not_finite(text) => return Err(LineError::NotFinite),
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    })
}

/// The value of a scalar with the standard tag `!!name`.
pub fn tagged(name: &str, text: &str) -> Result<Value, LineError> {
    let value = match name {
        "null" => Some(plain(text)?).filter(Value::is_null),
        "bool" => Some(plain(text)?).filter(Value::is_boolean),
        "int" => Some(plain(text)?).filter(Value::is_i64),
        "float" => Some(plain(text)?).filter(Value::is_number),
        "binary" => {
            let bytes = STANDARD.decode(text.replace('\n', "")).ok();
            bytes.and_then(|bytes| String::from_utf8(bytes).ok()).map(Value::String)
        }
        _ => Some(text.into()),
    };
    value.ok_or_else(|| LineError::WrongTag(name.to_owned()))
}

/// Converts the key of a YAML mapping to a JSON key.
pub fn key(value: Value) -> Result<String, LineError> {
    match value {
        Value::String(text) => Ok(text),
        Value::Bool(flag) => Ok(flag.to_string()),
        Value::Number(number) => Ok(match number.as_f64() {
            Some(float) if number.is_f64() => float_key(float as f32),
            _ => number.to_string(),
        }),
        Value::Null => Err(LineError::NullKey),
        Value::Array(_) | Value::Object(_) => Err(LineError::CollectionKey),
    }
}

/// kubectl gives a float key single precision, and writes a very small or large key like `1.5e-05`.
fn float_key(float: f32) -> String {
    let scientific = format!("{float:e}");
    match scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) if !(-4..6).contains(&power) => format!("{digits}e{power:+03}"),
        _ => float.to_string(),
    }
}

/// A number as kubectl sends it: `1.0` and `1e3` are whole numbers.
pub fn canonical(float: f64) -> Option<Number> {
    float.to_string().parse::<i64>().map(Number::from).ok().or_else(|| Number::from_f64(float))
}

fn is_not_finite(text: &str) -> bool {
    matches!(text, ".nan" | ".NaN" | ".NAN") || matches!(split_sign(text).1, ".inf" | ".Inf" | ".INF")
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let between_digits = |(at, _)| {
        let is_digit = |at: usize| text.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
        is_digit(at - 1) && is_digit(at + 1)
    };
    if text.starts_with('.') && !text.match_indices('_').all(between_digits) {
        return None;
    }
    let text = text.replace('_', "");
    match integer(&text) {
        Some(integer) => i64::try_from(integer).map(Number::from).ok().or_else(|| Number::from_f64(integer as f64)),
        // Rust parses the same floats as kubectl, and also `inf` and `nan`. `canonical` returns `None` for those two.
        None => canonical(text.parse().ok()?),
    }
}

fn integer(text: &str) -> Option<i128> {
    let (sign, unsigned) = split_sign(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', _, ..] => (8, &unsigned[1..]),
        _ => (10, unsigned),
    };
    let magnitude = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    Some(sign * i128::from(magnitude))
}

fn split_sign(text: &str) -> (i128, &str) {
    match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn plain_scalars_mean_what_they_do_to_kubectl() {
        let cases = json!({
            "0644": 420, "0o644": 420, "-0x1F": -31, "0b101": 5, "+12": 12, "1_000": 1000, "089": 89, "-0.0": 0,
            "1.0": 1, "1.": 1, "1e3": 1000, ".5": 0.5, ".5_0": 0.5, "1.5e-7": 1.5e-7, "1e21": 1e21,
            "9223372036854775807": i64::MAX, "9223372036854775808": 9.223372036854776e18,
            "y": true, "on": true, "No": false, "OFF": false, "~": null, "Null": null,
        });
        for (text, value) in cases.as_object().unwrap() {
            assert_eq!(&plain(text).unwrap(), value, "{text}");
        }
    }

    #[test]
    fn what_only_looks_special_stays_text() {
        for text in "= << 12:30 2001-01-01 1.2.3 1e 1e999 0x 0x+1 _1 ._5 +-1 + . -inf +nan .Nan yEs 0é".split(' ') {
            assert_eq!(plain(text).unwrap(), text);
        }
    }
}
