//! How large and how deep a JSON text is, measured without decoding it. Decoded, a small map takes 80 times its text.

use std::{borrow::Cow, ops::AddAssign};

/// What an API server accepts in one request.
const MAX_BYTES: usize = 3 << 20;
/// More than fit in the 256 KiB that `kubectl apply` can deliver, and several times what the largest CRDs have.
const MAX_MAPS: usize = 40_000;
const MAX_VALUES: usize = 400_000;

/// The size of a manifest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// As compact JSON.
    pub bytes: usize,
    /// The maps that are not empty.
    pub maps: usize,
    /// The fields and the items of lists.
    pub values: usize,
}

/// Which limit a manifest is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Oversized {
    /// Too many bytes.
    #[error("larger than 3 MiB, which is the most that an API server takes")]
    Bytes,
    /// Too many maps.
    #[error("over the limit of {MAX_MAPS} maps")]
    Maps,
    /// Too many values.
    #[error("over the limit of {MAX_VALUES} values")]
    Values,
}

impl Extent {
    /// Measures `json`.
    pub fn of(json: &str) -> Self {
        let (mut extent, mut white_space, mut previous) = (Self::default(), 0, b' ');
        for (_, byte) in outside_strings(json) {
            if byte.is_ascii_whitespace() {
                white_space += 1;
                continue;
            }
            let is_first_item = matches!(previous, b'{' | b'[') && !matches!(byte, b'}' | b']');
            extent.maps += usize::from(is_first_item && previous == b'{');
            extent.values += usize::from(is_first_item || byte == b',');
            previous = byte;
        }
        Self { bytes: json.len() - white_space, ..extent }
    }

    /// Fails if a manifest of this size must not be decoded.
    pub fn check(self) -> Result<(), Oversized> {
        match self {
            Self { bytes, .. } if bytes > MAX_BYTES => Err(Oversized::Bytes),
            Self { maps, .. } if maps > MAX_MAPS => Err(Oversized::Maps),
            Self { values, .. } if values > MAX_VALUES => Err(Oversized::Values),
            _ => Ok(()),
        }
    }
}

impl AddAssign for Extent {
    fn add_assign(&mut self, more: Self) {
        *self = Self { bytes: self.bytes + more.bytes, maps: self.maps + more.maps, values: self.values + more.values };
    }
}

/// Fails if `json` is over the limits of one manifest.
pub(crate) fn check_extent(json: &str) -> Result<(), Oversized> {
    // A map and a value each take at least a byte, and the limit on maps is the lowest.
    if json.len() <= MAX_MAPS { Ok(()) } else { Extent::of(json).check() }
}

/// `None` if `json` is over the limits of one manifest, or is no `T`.
pub(crate) fn decode_if_small<T: serde::de::DeserializeOwned>(json: &str) -> Option<T> {
    check_extent(json).ok().and_then(|()| serde_json::from_str(json).ok())
}

/// Each byte with its offset. Of a string, only the opening quote is given.
fn outside_strings(json: &str) -> impl Iterator<Item = (usize, u8)> {
    let (bytes, mut next) = (json.as_bytes(), 0);
    std::iter::from_fn(move || {
        let (at, byte) = (next, *bytes.get(next)?);
        next += 1;
        while byte == b'"'
            && let Some(found) = bytes.get(next..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest))
        {
            next += found + 1;
            if bytes[next - 1] == b'"' {
                break;
            }
            next += 1;
        }
        Some((at, byte))
    })
}

/// `json` with `null` in place of each map and list that is nested more than `max_depth` deep.
pub(crate) fn cut_below(json: &str, max_depth: usize) -> Cow<'_, str> {
    if memchr::memchr2_iter(b'{', b'[', json.as_bytes()).nth(max_depth).is_none() {
        return json.into();
    }
    let (mut cut, mut copied_to, mut depth) = (String::new(), 0, 0_usize);
    for (at, byte) in outside_strings(json) {
        match byte {
            b'{' | b'[' => {
                if depth == max_depth {
                    cut.extend([&json[copied_to..at], "null"]);
                }
                depth += 1;
            }
            b'}' | b']' => {
                depth = depth.saturating_sub(1);
                if depth == max_depth {
                    copied_to = at + 1;
                }
            }
            _ => {}
        }
    }
    if cut.is_empty() { json.into() } else { (cut + &json[copied_to..]).into() }
}

pub(crate) fn depth(value: &serde_json::Value) -> usize {
    match value {
        serde_json::Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        serde_json::Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn punctuation_in_a_string_is_not_counted() {
        let json = r#"{ "a": [1, {}, {"b": "{[, \" \\"}], "c": [] }"#;
        assert_eq!(Extent::of(json), Extent { bytes: json.len() - 8, maps: 2, values: 6 });
        assert_eq!(cut_below(json, 2), r#"{ "a": [1, null, null], "c": [] }"#);
        assert_eq!(cut_below(json, 3), json);
    }

    #[test]
    fn each_limit_is_named() {
        let list = |item: &str, count| format!("[{}]", vec![item; count].join(","));
        for (json, expected) in [
            (list(r#"{"a":1}"#, MAX_MAPS), Ok(())),
            (list(r#"{"a":1}"#, MAX_MAPS + 1), Err(Oversized::Maps)),
            (list("0", MAX_VALUES + 1), Err(Oversized::Values)),
            (format!("\"{}\"", " ".repeat(MAX_BYTES)), Err(Oversized::Bytes)),
        ] {
            assert_eq!(Extent::of(&json).check(), expected);
        }
    }
}
