//! The flags that set a bundle's values.

use std::path::PathBuf;

use fleetcast_actors::api::{Values, WorkTemplate};
use serde_json::{Value, json};

use crate::cli::{files, output};

/// Far below the depth at which a Work could no longer be decoded.
const MAX_KEY_PARTS: usize = 32;

#[derive(clap::Args)]
#[command(next_help_heading = "Values (which stay as they are if the flags are left out)")]
pub struct ValuesArgs {
    /// Replace ${{ … }} in the manifests, even with no values. With =false, drop the values and replace nothing
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    substitute: Option<bool>,
    /// Replace the values with those of this YAML or JSON file; may be repeated, and a later file is merged over an earlier
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    values: Vec<PathBuf>,
    /// Set one value, such as db.port=5432. An integer, true or false keeps its type, and null removes the value
    #[arg(long, value_name = "KEY=VALUE", value_parser = |text: &str| assignment(text, typed))]
    set: Vec<Value>,
    /// Set one value to a string, whatever it looks like
    #[arg(long, value_name = "KEY=VALUE", value_parser = |text: &str| assignment(text, |text| text.into()))]
    set_string: Vec<Value>,
    /// What the files of `--values` come to.
    #[arg(skip)]
    from_files: Option<Value>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    File(#[from] files::Error),
    #[error("--substitute=false drops the values, so it cannot go with --values, --set or --set-string")]
    Contradiction,
}

impl ValuesArgs {
    pub fn read_files(&mut self) -> Result<(), Error> {
        if self.turns_off() && self.gives_values() {
            return Err(Error::Contradiction);
        }
        for path in &self.values {
            let (values, warnings) = files::read_mapping(path)?;
            warnings.iter().for_each(|warning| output::warn(warning));
            json_patch::merge(self.from_files.get_or_insert_default(), &values.into());
        }
        Ok(())
    }

    pub fn turns_off(&self) -> bool {
        self.substitute == Some(false)
    }

    fn gives_values(&self) -> bool {
        !(self.values.is_empty() && self.set.is_empty() && self.set_string.is_empty())
    }

    pub fn edit_template(&self, template: &mut WorkTemplate) {
        if self.turns_off() {
            (template.values, template.values_from) = (None, Vec::new());
        } else if self.substitute.is_some() || self.gives_values() {
            let stored = template.values.take().unwrap_or_default();
            let mut values = self.from_files.clone().unwrap_or(stored.into());
            self.set.iter().chain(&self.set_string).for_each(|assignment| json_patch::merge(&mut values, assignment));
            template.values = Some(if let Value::Object(values) = values { values } else { Values::new() });
        }
    }
}

/// Only text that reads back the same changes its type, so `007`, `1.10` and `yes` stay strings.
fn typed(text: &str) -> Value {
    match text {
        "true" => true.into(),
        "false" => false.into(),
        "null" => Value::Null,
        _ => text.parse::<i64>().ok().filter(|number| number.to_string() == text).map_or(text.into(), Value::from),
    }
}

/// Turns `a.b=1` into `{"a": {"b": 1}}`. In a key, `\.` is a dot.
fn assignment(text: &str, value_of: fn(&str) -> Value) -> Result<Value, String> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE")?;
    // No argument can hold a zero byte.
    let key = key.replace(r"\.", "\0");
    let parts = Vec::from_iter(key.split('.').map(|part| part.replace('\0', ".")));
    if parts.iter().any(|part| part.is_empty() || part.contains(['[', ']'])) || parts.len() > MAX_KEY_PARTS {
        return Err(format!(
            "a key is up to {MAX_KEY_PARTS} names with dots between them; give a list in --values FILE"
        ));
    }
    Ok(parts.into_iter().rev().fold(value_of(value), |inner, part| json!({part: inner})))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_assignment_guesses_no_type() {
        for (text, expected) in [
            ("replicas=3", json!({"replicas": 3})),
            ("db.tls=true", json!({"db": {"tls": true}})),
            (r"example\.com.id=007", json!({"example.com": {"id": "007"}})),
            ("tag=1.10", json!({"tag": "1.10"})),
            ("a=yes", json!({"a": "yes"})),
            ("a=+1", json!({"a": "+1"})),
            ("a=99999999999999999999", json!({"a": "99999999999999999999"})),
            ("a=b=c,d={e}", json!({"a": "b=c,d={e}"})),
            ("a=", json!({"a": ""})),
            ("a=null", json!({"a": null})),
        ] {
            assert_eq!(assignment(text, typed), Ok(expected));
        }
        for text in ["a", "=1", "a..b=1", "hosts[0]=a", &format!("{}b=1", "a.".repeat(MAX_KEY_PARTS))] {
            assert!(assignment(text, typed).is_err(), "{text}");
        }
    }
}
