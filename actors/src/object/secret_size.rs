//! Measures Secrets so that no limit of size shows the length of a value.
//!
//! The author of a preview can pad a Secret whose values the author does not know. If a limit counted those values exactly,
//! the least padding that is refused would give their length.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{extent::Extent, metadata::LAST_APPLIED};

/// A limit shows a length only in whole steps of this many bytes.
pub(crate) const LENGTH_STEP: usize = 1024;
/// Kubernetes' limit for the decoded values of a Secret.
const MAX_DATA_BYTES: usize = 1 << 20;
/// Kubernetes' limit, less room for the marks that a write adds.
const MAX_ANNOTATION_BYTES: usize = (256 - 8) << 10;
/// With the values as base64, this is below the limit of a manifest, and below that of a request.
const MAX_OTHER_BYTES: usize = 1 << 20;

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flat_map(Map::iter)
}

/// How many bytes the values of a Secret take in its JSON, with kubectl's copy of them. This is 0 for any other kind.
pub(crate) fn bytes_of_values(manifest: &Value) -> usize {
    if manifest["apiVersion"] != "v1" || manifest["kind"] != "Secret" {
        return 0;
    }
    secret_values(manifest).map(json_len).sum()
}

fn secret_values(manifest: &Value) -> impl Iterator<Item = &Value> {
    let values = entries(&manifest["data"]).chain(entries(&manifest["stringData"])).map(|(_, value)| value);
    values.filter(|value| !is_nested_entry(value)).chain(secret_texts(manifest))
}

/// The fields that hold all values in one piece: kubectl's copy, and an expression that gives all entries.
fn secret_texts(manifest: &Value) -> impl Iterator<Item = &Value> {
    let fields = [&manifest["metadata"]["annotations"][LAST_APPLIED], &manifest["data"], &manifest["stringData"]];
    fields.into_iter().filter(|value| value.is_string())
}

/// Whether an entry of a Secret is a map or a list. No member accepts such a Secret. A patch may read inside such an entry,
/// so the entry counts against the limits with its exact size.
pub(crate) fn is_nested_entry(entry: &Value) -> bool {
    entry.is_array() || entry.is_object()
}

/// Whether a Secret's `data` or `stringData` is a list, or has a [nested entry](is_nested_entry).
pub(crate) fn is_nested_data(data: &Value) -> bool {
    data.is_array() || entries(data).any(|(_, entry)| is_nested_entry(entry))
}

/// Whether a write of the Secret `manifest` could be refused for its size. `desired` is the manifest with our marks.
pub(crate) fn may_be_too_large(manifest: &Value, desired: &Value, live: &Value) -> bool {
    let decoded = |base64: &Value| rounded_up(json_len(base64) * 3 / 4);
    let as_text = entries(&manifest["stringData"]).map(|(key, value)| (key, rounded_up(json_len(value))));
    let written = Vec::from_iter(entries(&manifest["data"]).map(|(key, value)| (key, decoded(value))).chain(as_text));
    let on_member = entries(&live["data"]).map(|(key, value)| (key, decoded(value)));
    let as_written = written.iter().map(|(_, bytes)| bytes).sum::<usize>();
    let data = as_written.max(sum_of_largest(written.into_iter().chain(on_member)));

    let annotations = [desired, live].into_iter().flat_map(|object| entries(&object["metadata"]["annotations"]));
    let annotations = sum_of_largest(annotations.map(|(key, value)| (key, key.len() + rounded_up(json_len(value)))));
    let texts = secret_texts(manifest).map(|text| rounded_up(json_len(text))).sum::<usize>();
    let other = json_len(manifest) - bytes_of_values(manifest) + texts;
    data > MAX_DATA_BYTES || annotations > MAX_ANNOTATION_BYTES || other > MAX_OTHER_BYTES
}

/// Whether the Secret `manifest` could be over the limit of a manifest. This is enough if nothing is sent to the member.
pub(crate) fn may_be_oversized(manifest: &Value) -> bool {
    let values = secret_values(manifest).map(|value| rounded_up(json_len(value))).sum::<usize>();
    let bytes = json_len(manifest) - bytes_of_values(manifest) + values;
    Extent { bytes, ..Extent::default() }.check().is_err()
}

/// Adds the largest size of each key. A write keeps the member's value of a key that the Work ignores or does not own.
fn sum_of_largest<'a>(sizes: impl Iterator<Item = (&'a String, usize)>) -> usize {
    let mut largest = BTreeMap::new();
    for (key, bytes) in sizes {
        largest.entry(key).and_modify(|known| *known = bytes.max(*known)).or_insert(bytes);
    }
    largest.values().sum()
}

fn json_len(value: &Value) -> usize {
    value.to_string().len()
}

fn rounded_up(bytes: usize) -> usize {
    (bytes / LENGTH_STEP + 1) * LENGTH_STEP
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::pointer;

    /// The fewest bytes at `padded` with which a Secret may be too large.
    fn least_padding(manifest: &Value, live: &Value, padded: &str, limit: usize) -> usize {
        let lengths = Vec::from_iter(limit - 16_384..limit);
        let fitting = lengths.partition_point(|length| {
            let mut manifest = manifest.clone();
            pointer::set(&mut manifest, padded, "x".repeat(*length).into());
            !may_be_too_large(&manifest, &manifest, live)
        });
        lengths[fitting]
    }

    #[test]
    fn the_least_padding_that_is_too_much_is_the_same_for_all_short_values() {
        let places = [
            ("/data/word", false),
            ("/stringData/word", false),
            ("/data", false),
            ("/data/word", true),
            ("/metadata/annotations/a", true),
            ("/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration", false),
        ];
        for (place, is_only_on_member) in places {
            for (padded, limit) in
                [("/stringData/pad", 1 << 20), ("/metadata/annotations/pad", 256 << 10), ("/unknown", 1 << 20)]
            {
                let least = [0, 900].map(|length| {
                    let (mut manifest, mut live) = (json!({"apiVersion": "v1", "kind": "Secret"}), json!({}));
                    let holder = if is_only_on_member { &mut live } else { &mut manifest };
                    pointer::set(holder, place, "x".repeat(length).into());
                    least_padding(&manifest, &live, padded, limit)
                });
                assert_eq!(least[0], least[1], "a value at {place}, and padding at {padded}");
                assert!((limit - 12_000..limit).contains(&least[0]), "{least:?}");
            }
        }
    }

    #[test]
    fn a_secret_that_is_not_sent_needs_only_to_be_below_the_limit_of_a_manifest() {
        let with_keys = |count: usize| {
            let data = Map::from_iter((0..count).map(|key| (key.to_string(), json!("eA=="))));
            json!({"apiVersion": "v1", "kind": "Secret", "data": data})
        };
        assert_eq!([2000, 3072].map(|count| may_be_oversized(&with_keys(count))), [false, true]);
    }

    #[test]
    fn a_key_that_the_member_has_too_counts_once_with_its_larger_value() {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "data": {"large": "x".repeat(1 << 20)}});
        assert!(!may_be_too_large(&secret, &secret, &secret));
        let padded = json!({"data": {"large": "", "pad": secret["data"]["large"]}});
        assert!(may_be_too_large(&padded, &padded, &secret));
        assert!(may_be_too_large(&secret, &secret, &json!({"data": {"other": secret["data"]["large"]}})));
    }
}
