//! Applies a Work's `patches`, which is how a WorkSet's overrides reach one member's manifests.
//!
//! No error quotes a value, since the manifest may be a Secret.

use std::borrow::Cow;

use serde_json::Value;

use super::merge::{MergeError, merge};
use crate::{
    api::{MAX_UNPACKED_BYTES, ManifestPatch, PatchOp, PatchOperation, PatchTarget},
    object::{
        extent::{Extent, depth},
        secret_size::bytes_of_values,
    },
};

const MAX_DEPTH: usize = 100;

#[derive(Debug, thiserror::Error)]
pub(crate) enum PatchError {
    #[error("no manifest matches the patch target {target}")]
    NoMatch { target: String },
    #[error("the patch for {target} failed at {path}: {problem}")]
    Operation { target: String, path: String, problem: &'static str },
    #[error("the merge for {target} failed: {problem}")]
    Merge { target: String, problem: MergeError },
    #[error("the patched manifests and all that the patches add, move or test come to more than {} MiB; narrow their targets", MAX_UNPACKED_BYTES >> 20)]
    TooLarge,
}

/// Applies the patches of one Work to its manifests.
pub(crate) struct Patcher<'a> {
    patches: &'a [ManifestPatch],
    default_namespace: &'a str,
    /// For each patch, whether it has matched a manifest.
    has_matched: Vec<bool>,
    handled_bytes: usize,
}

impl<'a> Patcher<'a> {
    pub fn new(patches: &'a [ManifestPatch], default_namespace: Option<&'a str>) -> Self {
        let default_namespace = default_namespace.unwrap_or("default");
        Self { patches, default_namespace, has_matched: vec![false; patches.len()], handled_bytes: 0 }
    }

    /// A manifest that no patch changes is not copied.
    pub fn patch<'v>(&mut self, written: &'v Value) -> Result<Cow<'v, Value>, PatchError> {
        let mut manifest = Cow::Borrowed(written);
        // An upper bound. A removal subtracts nothing, since that would need a new measurement.
        let mut extent = Extent::default();
        // These do not count as handled, so that the limit does not show their length. No merge reads them.
        let mut secret_bytes = 0;
        for (change, has_matched) in self.patches.iter().zip(&mut self.has_matched) {
            if !matches(&change.target, written, self.default_namespace) {
                continue;
            }
            *has_matched = true;
            let target =
                || format!("{} {}", change.target.kind, written["metadata"]["name"].as_str().unwrap_or_default());
            if matches!(manifest, Cow::Borrowed(_)) {
                extent = Extent::of(&written.to_string());
                secret_bytes = bytes_of_values(written);
                self.handled_bytes += extent.bytes.saturating_sub(secret_bytes);
            }
            let manifest = manifest.to_mut();
            if let Some(fields) = &change.merge {
                // To find an item, a merge may read the whole manifest.
                extent += Extent::of(&fields.to_string());
                count(&mut self.handled_bytes, extent.bytes.saturating_sub(secret_bytes))?;
                merge(manifest, fields).map_err(|problem| PatchError::Merge { target: target(), problem })?;
            }
            for operation in &change.patch {
                let failed =
                    |problem| PatchError::Operation { target: target(), path: operation.path.clone(), problem };
                count(&mut self.handled_bytes, apply(operation, manifest, &mut extent).map_err(failed)?)?;
            }
        }
        Ok(manifest)
    }

    /// Fails if a patch has matched no manifest.
    pub fn finish(self) -> Result<(), PatchError> {
        let Some(index) = self.has_matched.iter().position(|has_matched| !has_matched) else { return Ok(()) };
        let target = &self.patches[index].target;
        let parts = [target.api_version.as_ref(), Some(&target.kind), target.namespace.as_ref(), target.name.as_ref()];
        let parts: Vec<&str> = parts.into_iter().flatten().map(String::as_str).collect();
        Err(PatchError::NoMatch { target: parts.join(" ") })
    }
}

fn count(handled_bytes: &mut usize, more: usize) -> Result<(), PatchError> {
    *handled_bytes += more;
    if *handled_bytes > MAX_UNPACKED_BYTES { Err(PatchError::TooLarge) } else { Ok(()) }
}

fn matches(target: &PatchTarget, manifest: &Value, default_namespace: &str) -> bool {
    let allows = |wanted: &Option<String>, found: Option<&str>| wanted.is_none() || wanted.as_deref() == found;
    let namespace = manifest["metadata"]["namespace"].as_str().filter(|namespace| !namespace.is_empty());
    manifest["kind"] == target.kind
        && allows(&target.api_version, manifest["apiVersion"].as_str())
        && allows(&target.name, manifest["metadata"]["name"].as_str())
        && allows(&target.namespace, namespace.or(Some(default_namespace)))
}

/// Applies one operation, and raises `extent`, the upper bound on the manifest's size.
///
/// Returns how many bytes the operation handled. One limit on their sum bounds both time and memory.
fn apply(operation: &PatchOperation, manifest: &mut Value, extent: &mut Extent) -> Result<usize, &'static str> {
    let operand = match operation.op {
        PatchOp::Remove => None,
        PatchOp::Add | PatchOp::Replace | PatchOp::Test => {
            Some(operation.value.as_ref().ok_or("the operation needs a value that is not null")?)
        }
        PatchOp::Move | PatchOp::Copy => {
            let from = operation.from.as_ref().ok_or("the operation needs from")?;
            Some(manifest.pointer(from).ok_or("from names no field")?)
        }
    };
    if operation.path.matches('/').count() + operand.map_or(0, depth) > MAX_DEPTH {
        return Err("the manifest would be nested more than 100 deep");
    }
    let mut added = operand.map(|operand| Extent::of(&operand.to_string())).unwrap_or_default();
    added.bytes += operation.path.len();
    if matches!(operation.op, PatchOp::Add | PatchOp::Replace | PatchOp::Copy) {
        *extent += added;
    }
    // Without a limit, each `copy` could double a manifest.
    if operation.op == PatchOp::Copy && extent.check().is_err() {
        return Err(
            "the manifest, with all that the patches put in it, would be larger than 3 MiB or have too many values",
        );
    }
    let step = serde_json::to_value(operation).and_then(serde_json::from_value);
    let step = step.map_err(|_| "not a JSON pointer; write ~ as ~0, and / within a key as ~1")?;
    json_patch::patch(manifest, &[step]).map_err(|error| match error.kind {
        json_patch::PatchErrorKind::TestFailed => "the value is not the tested one",
        json_patch::PatchErrorKind::CannotMoveInsideItself => "a value cannot move into itself",
        _ if operation.op == PatchOp::Add => "its parent does not exist; add that first",
        _ => "the manifest has no such field",
    })?;
    Ok(added.bytes)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn manifests() -> [Value; 3] {
        [
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "data": {"key": "hunter2"}}),
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "b", "namespace": "other"}, "data": {}}),
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {}}),
        ]
    }

    fn patch_all<'a>(
        manifests: impl IntoIterator<Item = &'a Value>,
        patches: &[ManifestPatch],
        default_namespace: Option<&str>,
    ) -> Result<Vec<Cow<'a, Value>>, PatchError> {
        let mut patcher = Patcher::new(patches, default_namespace);
        let patched = manifests.into_iter().map(|manifest| patcher.patch(manifest)).collect::<Result<_, _>>()?;
        patcher.finish().map(|()| patched)
    }

    fn patches(patches: Value) -> Vec<ManifestPatch> {
        serde_json::from_value(patches).unwrap()
    }

    fn failure(operations: &Value) -> String {
        let patches = patches(json!([{"target": {"kind": "Secret", "name": "a"}, "patch": operations}]));
        patch_all(&manifests(), &patches, None).unwrap_err().to_string()
    }

    #[test]
    fn only_the_manifests_that_a_target_matches_are_copied_and_changed() {
        let manifests = manifests();
        for (target, expected) in [
            (json!({"kind": "Secret"}), [true, true, false]),
            (json!({"kind": "Secret", "name": "b", "apiVersion": "v1"}), [false, true, false]),
            (json!({"kind": "Secret", "namespace": "shop"}), [true, false, false]),
        ] {
            let patches = patches(json!([{"target": target, "patch": [{"op": "add", "path": "/data/x", "value": 1}]}]));
            let patched = patch_all(&manifests, &patches, Some("shop")).unwrap();
            for (manifest, changed) in patched.iter().zip(expected) {
                assert_eq!((manifest["data"]["x"] == 1, matches!(manifest, Cow::Owned(_))), (changed, changed));
            }
        }
    }

    #[test]
    fn patches_run_in_order_and_target_the_manifest_as_written() {
        let target = json!({"kind": "ConfigMap", "name": "a"});
        let patches = patches(json!([
            {"target": target, "patch": [{"op": "replace", "path": "/metadata/name", "value": "renamed"}]},
            {"target": target, "patch": [{"op": "copy", "from": "/metadata/name", "path": "/data/name"}]},
        ]));
        assert_eq!(patch_all(&manifests(), &patches, None).unwrap()[2]["data"]["name"], "renamed");
    }

    #[test]
    fn a_target_that_matches_nothing_is_an_error() {
        let patches = patches(json!([{"target": {"kind": "Secret", "name": "typo"}, "patch": []}]));
        let error = patch_all(&manifests(), &patches, None).unwrap_err();
        assert_eq!(error.to_string(), "no manifest matches the patch target Secret typo");
    }

    #[test]
    fn a_failure_names_its_cause_and_no_value() {
        for (operation, expected) in [
            (json!({"op": "replace", "path": "/spec/x", "value": "hunter2"}), "no such field"),
            (json!({"op": "add", "path": "/spec/x", "value": "hunter2"}), "parent does not exist"),
            (json!({"op": "test", "path": "/data/key", "value": "hunter3"}), "not the tested one"),
            (json!({"op": "add", "path": "/data/x"}), "needs a value"),
            (json!({"op": "move", "path": "/data/x"}), "needs from"),
            (json!({"op": "remove", "path": "/data/~x"}), "not a JSON pointer"),
        ] {
            let message = failure(&json!([operation]));
            assert!(
                message.contains("Secret a") && message.contains(expected) && !message.contains("hunter"),
                "{message}"
            );
        }
    }

    #[test]
    fn one_patch_of_many_manifests_has_a_limit_in_all() {
        let add = json!({"op": "add", "path": "/data/x", "value": "x".repeat(1 << 20)});
        let (patches, [secret, ..]) = (patches(json!([{"target": {"kind": "Secret"}, "patch": [add]}])), manifests());
        assert!(patch_all([&secret; 31], &patches, None).is_ok());
        assert!(matches!(patch_all([&secret; 2000], &patches, None), Err(PatchError::TooLarge)));
    }

    #[test]
    fn the_length_of_a_secrets_value_does_not_count_against_the_limit() {
        let patches = patches(json!([{"target": {"kind": "Secret"}, "merge": {"data": {"x": "eA=="}}}]));
        let handled = ["", "hunter2"].map(|word| {
            let mut patcher = Patcher::new(&patches, None);
            patcher.patch(&json!({"apiVersion": "v1", "kind": "Secret", "stringData": {"word": word}})).unwrap();
            patcher.handled_bytes
        });
        assert!(handled[0] > 0 && handled[0] == handled[1], "{handled:?}");
    }

    #[test]
    fn a_patch_cannot_grow_a_manifest_without_bound() {
        let seed = json!({"op": "add", "path": "/data/seed", "value": "x".repeat(100_000)});
        let doublings = (0..40).map(|step| json!({"op": "copy", "from": "/data", "path": format!("/data/{step}")}));
        assert!(failure(&std::iter::once(seed).chain(doublings).collect()).contains("larger than 3 MiB"));
        let nestings = vec![json!({"op": "copy", "from": "/data", "path": "/data/key"}); 120];
        assert!(failure(&nestings.into()).contains("nested"));
    }
}
