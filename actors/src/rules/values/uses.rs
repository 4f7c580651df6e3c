//! The part of a member's values that its manifests use. A change of any other value changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Bindings;
use crate::{
    api::{Pinned, PinnedSecret, Values},
    object::identity::{digest, fingerprint},
    rules::expression::Path,
};

/// With these values alone, the manifests come out the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct UsedValues {
    pub values: Values,
    pub pinned: Pinned,
}

impl UsedValues {
    /// It changes when any of the values does, and tells nothing about a secret value. It is a stored format.
    pub fn version(&self) -> String {
        digest(&json!([self.values, self.pinned]).to_string())[..16].to_owned()
    }
}

#[derive(Default)]
pub(super) struct Uses {
    pub paths: BTreeSet<Path>,
    pub secret_keys: BTreeSet<String>,
}

impl Uses {
    pub fn extend(&mut self, other: Self) {
        self.paths.extend(other.paths);
        self.secret_keys.extend(other.secret_keys);
    }

    /// `known` has the fingerprint of the value at each path, so that a large value is hashed once for a whole Work.
    pub fn fingerprint_of_values(&self, bindings: &Bindings, known: &mut BTreeMap<Path, u64>) -> u64 {
        let of_path = |path: &Path| {
            let root = if path[0] == "values" { &bindings.plain } else { &bindings.cluster };
            *known.entry(path.clone()).or_insert_with(|| fingerprint(select(root, &[&path[1..]])))
        };
        let of_secret = |key| (key, bindings.secret.get(key).map(|secret| secret.fingerprint));
        fingerprint((
            Vec::from_iter(self.paths.iter().map(of_path)),
            Vec::from_iter(self.secret_keys.iter().map(of_secret)),
        ))
    }

    pub fn select_from(&self, bindings: &Bindings) -> UsedValues {
        let below = |variable: &str| {
            Vec::from_iter(self.paths.iter().filter(|path| path[0] == variable).map(|path| &path[1..]))
        };
        let mut values = select(&bindings.plain, &below("values"));
        values.sort_all_objects();
        let labels = select(&bindings.cluster, &below("cluster"))["labels"].take();

        let mut by_secret = BTreeMap::new();
        for (key, secret) in bindings.secret.iter().filter(|(key, _)| self.secret_keys.contains(*key)) {
            by_secret.entry(&secret.name).or_insert((secret, Vec::new())).1.push(key.clone());
        }
        let secrets = by_secret.into_values().map(|(secret, keys)| PinnedSecret {
            name: secret.name.clone(),
            version: secret.version(&keys),
            keys,
        });
        UsedValues {
            values: serde_json::from_value(values).unwrap_or_default(),
            pinned: Pinned {
                labels: serde_json::from_value(labels).unwrap_or_default(),
                secrets: secrets.collect(),
                payloads: Vec::new(),
            },
        }
    }
}

/// The parts of `value` that are at or on the way to one of the `paths`, which are sorted.
fn select(value: &Value, paths: &[&[String]]) -> Value {
    let Some(fields) = value.as_object().filter(|_| paths.first().is_none_or(|path| !path.is_empty())) else {
        return value.clone();
    };
    let select_field = |paths: &[&[String]]| {
        let (key, field) = fields.get_key_value(&paths[0][0])?;
        Some((key.clone(), select(field, &Vec::from_iter(paths.iter().map(|path| &path[1..])))))
    };
    paths.chunk_by(|a, b| a[0] == b[0]).filter_map(select_field).collect()
}
