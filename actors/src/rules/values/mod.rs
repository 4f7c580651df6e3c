//! A member's values: how they are merged, how they get into manifests, and which of them the manifests use.
//!
//! A secret value is visible only to the expressions in a Secret's data. No error quotes a value.

mod error;
mod stand_in;
mod substitute;
mod template;
#[cfg(test)]
mod tests;
mod text;
mod uses;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::{Value, json};

pub(crate) use self::{
    stand_in::StandIn,
    substitute::Substituter,
    template::{Template, may_have_expression},
    uses::UsedValues,
};
use crate::{
    api::{Override, Pinned, Values, ValuesSource, WorkTemplate},
    object::identity::{digest, fingerprint},
};

/// The message for a Work or a member whose expressions have made the evaluation panic.
pub(crate) const CANNOT_FILL_IN: &str = "its values cannot be filled in";

/// The `values` and `valuesFrom` of a template, a member or an override.
#[derive(Clone, Copy)]
pub(crate) struct Layer<'a> {
    pub values: Option<&'a Values>,
    pub secrets: &'a [ValuesSource],
}

impl<'a> From<&'a WorkTemplate> for Layer<'a> {
    fn from(template: &'a WorkTemplate) -> Self {
        Self { values: template.values.as_ref(), secrets: &template.values_from }
    }
}

impl<'a> From<&'a Override> for Layer<'a> {
    fn from(entry: &'a Override) -> Self {
        Self { values: entry.values.as_ref(), secrets: &entry.values_from }
    }
}

impl<'a> Layer<'a> {
    pub fn secret_names(self) -> impl Iterator<Item = &'a str> {
        self.secrets.iter().map(|source| source.secret_ref.name.as_str())
    }
}

#[derive(Debug, Default)]
pub(crate) struct MemberValues {
    values: Values,
    secrets: Vec<ValuesSource>,
    pub fingerprint: u64,
    pub is_unreadable: bool,
}

impl MemberValues {
    pub fn unreadable() -> Arc<Self> {
        Arc::new(Self { is_unreadable: true, ..Self::default() })
    }

    /// `None` for a member that has no values.
    pub fn new(values: Values, secrets: Vec<ValuesSource>) -> Option<Arc<Self>> {
        let names = Vec::from_iter(secrets.iter().map(|source| &source.secret_ref.name));
        let fingerprint = fingerprint((&values, names));
        (!values.is_empty() || !secrets.is_empty())
            .then(|| Arc::new(Self { values, secrets, fingerprint, is_unreadable: false }))
    }

    pub fn layer(&self) -> Layer<'_> {
        Layer { values: Some(&self.values), secrets: &self.secrets }
    }
}

/// A Secret that `valuesFrom` names. It has no `Debug`, so that it cannot be logged.
pub(crate) struct ValuesSecret {
    name: String,
    /// Only those who may read the Secret know this. So others cannot test a guess at a value against a version.
    uid: String,
    /// `None` for a value that is not UTF-8.
    data: BTreeMap<String, Option<String>>,
    pub fingerprint: u64,
}

impl ValuesSecret {
    pub fn new(name: String, uid: String, data: impl IntoIterator<Item = (String, Vec<u8>)>) -> Self {
        let data: BTreeMap<_, _> = data.into_iter().map(|(key, bytes)| (key, String::from_utf8(bytes).ok())).collect();
        Self { fingerprint: fingerprint((&uid, &data)), name, uid, data }
    }

    /// A stored format.
    fn version(&self, keys: &[String]) -> String {
        let values = Vec::from_iter(keys.iter().map(|key| (key, self.data.get(key))));
        digest(&json!([self.uid, values]).to_string())
    }
}

/// Secrets by name, or why each cannot be used.
pub(crate) type ValuesSecrets = BTreeMap<String, Result<Arc<ValuesSecret>, String>>;

fn secret_named<'a>(secrets: &'a ValuesSecrets, name: &str) -> Result<&'a Arc<ValuesSecret>, String> {
    secrets.get(name).ok_or_else(|| format!("the Secret {name} has not been read"))?.as_ref().map_err(String::clone)
}

/// What the expressions of one Work can see.
pub(crate) struct Bindings {
    /// A map, which has no key of `secret`.
    plain: Value,
    /// Each secret value's key, and the Secret that has it.
    secret: BTreeMap<String, Arc<ValuesSecret>>,
    cluster: Value,
    /// A Secret no longer has the values that the Work's set has pinned.
    pub is_ahead_of_rollout: bool,
    pub secret_use: SecretUse,
}

/// Which entries of Secrets are computed from the secret values. Any other entry that reads one gets a [`StandIn`].
#[derive(Clone, Default)]
pub(crate) enum SecretUse {
    #[default]
    Any,
    /// For a preview: the entries that a stored Work has computed already. See [`Substituted::secret_entries`].
    Only {
        entries: Box<[u64]>,
        /// The preview names a payload that its author cannot read, so all text of a Secret, in an expression or around it,
        /// is a secret value too.
        is_text_secret: bool,
    },
    /// For the set of a preview that names a stored payload of Secrets. The preview of each Work then tries the Secrets.
    NoEntry,
}

impl SecretUse {
    fn allows(&self, entry: u64, reads_secret_value: bool) -> bool {
        match self {
            Self::Only { entries, is_text_secret } if reads_secret_value || *is_text_secret => {
                entries.binary_search(&entry).is_ok()
            }
            Self::Any | Self::Only { .. } => true,
            Self::NoEntry => false,
        }
    }

    fn is_text_secret(&self) -> bool {
        matches!(self, Self::Only { is_text_secret: true, .. } | Self::NoEntry)
    }
}

/// What the expressions of one Work have read.
pub(crate) struct Substituted {
    pub used: UsedValues,
    /// For each entry of a Secret that has an expression, a fingerprint of its place, its text and all that it reads.
    /// They are sorted.
    pub secret_entries: Box<[u64]>,
}

impl Bindings {
    /// A later layer wins. Maps are merged, a null removes a key, and anything else replaces what was there.
    pub fn merge<'a>(
        (member, labels): (&str, &BTreeMap<String, String>),
        layers: impl IntoIterator<Item = Layer<'a>>,
        secrets: &ValuesSecrets,
    ) -> Result<Self, String> {
        let cluster = json!({"name": member, "labels": labels});
        let mut bindings = Self {
            plain: json!({}),
            secret: BTreeMap::new(),
            cluster,
            is_ahead_of_rollout: false,
            secret_use: SecretUse::Any,
        };
        for layer in layers {
            if let Some(values) = layer.values {
                bindings.secret.retain(|key, _| !values.contains_key(key));
                json_patch::merge(&mut bindings.plain, &Value::Object(values.clone()));
            }
            for name in layer.secret_names() {
                let secret = secret_named(secrets, name)?;
                secret.data.keys().for_each(|key| bindings.add_secret(key, secret));
            }
        }
        Ok(bindings)
    }

    /// For a set's Work, which takes nothing from its member but the name.
    pub fn pinned(member: &str, own: Layer, pinned: &Pinned, secrets: &ValuesSecrets) -> Result<Self, String> {
        // A version copies the value of each key, so a key that is repeated would copy its value without limit.
        let mut keys = BTreeSet::new();
        if !pinned.secrets.iter().flat_map(|pin| &pin.keys).all(|key| keys.insert(key)) {
            return Err("spec.pinned.secrets lists a key twice; list each key once".to_owned());
        }
        let mut bindings = Self::merge((member, &pinned.labels), [own], secrets)?;
        for pin in &pinned.secrets {
            let secret = secret_named(secrets, &pin.name)?;
            bindings.is_ahead_of_rollout |= secret.version(&pin.keys) != pin.version;
            let present = pin.keys.iter().filter(|key| secret.data.contains_key(*key));
            present.for_each(|key| bindings.add_secret(key, secret));
        }
        Ok(bindings)
    }

    fn add_secret(&mut self, key: &str, secret: &Arc<ValuesSecret>) {
        if let Some(plain) = self.plain.as_object_mut() {
            plain.remove(key);
        }
        self.secret.insert(key.to_owned(), secret.clone());
    }

    /// All values. `secret_value` gives the value of a Secret's key.
    fn all_values(&self, secret_value: impl Fn(&ValuesSecret, &str) -> Value) -> Value {
        let mut values = self.plain.clone();
        for (key, secret) in &self.secret {
            values[key] = secret_value(secret, key);
        }
        values
    }

    /// Calls `substitute`, and returns what it has read.
    pub fn substitute<E>(&self, substitute: impl FnOnce(&mut Substituter) -> Result<(), E>) -> Result<Substituted, E> {
        let has_secrets = !self.secret.is_empty();
        let with_secrets = has_secrets.then(|| self.all_values(|secret, key| json!(secret.data.get(key))));
        let needs_stand_ins = has_secrets && matches!(self.secret_use, SecretUse::Only { .. });
        let with_stand_ins =
            needs_stand_ins.then(|| self.all_values(|_, _| StandIn::NewUseOfSecretValue.text().into()));
        let mut substituter = Substituter::new(self, with_secrets.as_ref(), with_stand_ins.as_ref());
        substitute(&mut substituter)?;
        let secret_entries = substituter.secret_entries.into_iter().collect();
        Ok(Substituted { used: substituter.uses.select_from(self), secret_entries })
    }
}
