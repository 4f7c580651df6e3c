//! A manifest's JSON text with a gap for each string that has an expression.
//!
//! The strings are found in the decoded manifest, and each result is written as JSON. So a value can never add a field or
//! end a string. One template serves all members, and filling it in decodes nothing.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::{
    error::{MAX_EXPRESSIONS, Problem, SubstitutionError, clip_name},
    text::{OPEN, Part, parts},
};
use crate::{
    api::annotations::SUBSTITUTE,
    object::{
        identity::fingerprint,
        metadata::LAST_APPLIED,
        pointer::{annotation_pointer, escape},
        secret_size::{is_nested_data, is_nested_entry},
    },
};

/// Where in a manifest a value stands.
#[derive(Clone, Copy)]
pub(super) enum Place {
    TopOfSecret(PlaceInSecret),
    /// The `data` or `stringData` of a Secret. Its keys show in a status.
    SecretData(PlaceInSecret),
    SecretEntry(PlaceInSecret),
    /// In a map or a list where a Secret must have a string. No expression there is evaluated.
    NestedInSecret,
    Elsewhere,
}

#[derive(Clone, Copy, Hash)]
pub(super) struct PlaceInSecret {
    /// A fingerprint of the Secret's name and type, and of the key.
    id: u64,
    pub is_base64: bool,
}

impl Place {
    fn top_of(manifest: &Value) -> Self {
        if manifest["apiVersion"] != "v1" || manifest["kind"] != "Secret" {
            return Self::Elsewhere;
        }
        let id = fingerprint((&manifest["metadata"]["name"], &manifest["type"]));
        Self::TopOfSecret(PlaceInSecret { id, is_base64: false })
    }

    fn of_field(self, key: &str) -> Self {
        match self {
            Self::TopOfSecret(secret) if key == "data" || key == "stringData" => {
                Self::SecretData(PlaceInSecret { is_base64: key == "data", ..secret })
            }
            Self::SecretData(data) => Self::SecretEntry(PlaceInSecret { id: fingerprint((data.id, key)), ..data }),
            Self::SecretEntry(_) | Self::NestedInSecret => Self::NestedInSecret,
            _ => Self::Elsewhere,
        }
    }

    fn of_item(self) -> Self {
        match self {
            Self::SecretData(_) | Self::SecretEntry(_) | Self::NestedInSecret => Self::NestedInSecret,
            Self::TopOfSecret(_) | Self::Elsewhere => Self::Elsewhere,
        }
    }

    /// Whether an error may name this key of the map here. YAML reads an unquoted `${{ a ? 'password' : b }}` as a map, and
    /// the text before the colon as its key.
    fn may_show_key(self, key: &str) -> bool {
        match self {
            Self::SecretData(_) => !key.contains(OPEN),
            Self::SecretEntry(_) | Self::NestedInSecret => false,
            Self::TopOfSecret(_) | Self::Elsewhere => true,
        }
    }

    /// Whether an expression here may give `value`. A limit of size would show the exact length of a nested entry.
    pub fn can_hold(self, value: &Value) -> bool {
        match self {
            Self::SecretData(_) => !is_nested_data(value),
            Self::SecretEntry(_) => !is_nested_entry(value),
            _ => true,
        }
    }

    pub fn is_secret_entry(self) -> bool {
        matches!(self, Self::SecretEntry(_))
    }

    /// `None` unless the text at this place is a Secret's content. A literal in an expression there can be a password.
    pub fn in_secret(self) -> Option<PlaceInSecret> {
        match self {
            Self::SecretData(place) | Self::SecretEntry(place) => Some(place),
            Self::TopOfSecret(_) | Self::NestedInSecret | Self::Elsewhere => None,
        }
    }
}

/// Whether the manifest with this JSON text must be decoded. JSON can spell `$` and `{` as escapes.
pub(crate) fn may_have_expression(json: &str) -> bool {
    [OPEN, r"\u0024", r"\u007"].iter().any(|needle| json.contains(needle))
}

#[derive(Default)]
pub(crate) struct Template {
    text: String,
    gaps: Vec<Gap>,
}

struct Gap {
    /// An offset into the template's text.
    at: usize,
    written: String,
    place: Place,
    /// A JSON pointer into the manifest, for an error.
    path: String,
}

impl Template {
    /// `None` if the manifest is exempt.
    pub fn read(manifest: &Value) -> Result<Option<Self>, SubstitutionError> {
        match &manifest["metadata"]["annotations"][SUBSTITUTE] {
            Value::Null => {}
            setting if setting == "true" => {}
            setting if setting == "false" => return Ok(None),
            _ => return Err(Problem::Annotation.at(&annotation_pointer(SUBSTITUTE))),
        }
        let is_computed = |field: &&str| manifest[*field].as_str().is_some_and(|text| text.contains(OPEN));
        if let Some(field) = ["apiVersion", "kind"].into_iter().find(is_computed) {
            return Err(Problem::InType.at(&format!("/{field}")));
        }
        let (mut template, mut path) = (Self::default(), String::new());
        template.push(manifest, Place::top_of(manifest), &mut path).map_err(|problem| problem.at(&path))?;
        Ok(Some(template))
    }

    /// About how many bytes it holds.
    pub fn size(&self) -> usize {
        let of_gap = |gap: &Gap| size_of::<Gap>() + gap.written.len() + gap.path.len();
        self.text.capacity() + self.gaps.iter().map(of_gap).sum::<usize>()
    }

    /// The manifest's JSON. `compute` is given each string that has an expression.
    pub(super) fn fill(
        &self,
        mut compute: impl FnMut(&str, Place) -> Result<Value, Problem>,
    ) -> Result<String, SubstitutionError> {
        let (mut json, mut copied_to) = (String::with_capacity(self.text.len() + 64), 0);
        for Gap { at, written, place, path } in &self.gaps {
            let value = compute(written, *place).map_err(|problem| problem.at(path))?;
            json.extend([&self.text[copied_to..*at], &value.to_string()]);
            copied_to = *at;
        }
        Ok(json + &self.text[copied_to..])
    }

    /// After an error, `path` is where the problem is.
    fn push(&mut self, value: &Value, place: Place, path: &mut String) -> Result<(), Problem> {
        match value {
            Value::String(text) if text.contains(OPEN) && !is_copy_by_kubectl(path) => match unescaped(text) {
                Some(literal) => self.push_json(&literal.into()),
                None => self.push_gap(text, place, path)?,
            },
            Value::Array(items) => self.push_items(items, place, path)?,
            Value::Object(fields) => self.push_fields(fields, place, path)?,
            plain => self.push_json(plain),
        }
        Ok(())
    }

    fn push_json(&mut self, value: &Value) {
        self.text.push_str(&value.to_string());
    }

    fn push_gap(&mut self, written: &str, place: Place, path: &str) -> Result<(), Problem> {
        if matches!(place, Place::NestedInSecret) {
            return Err(Problem::NestedInSecret);
        }
        if self.gaps.len() == MAX_EXPRESSIONS {
            return Err(Problem::TooMany);
        }
        let path = clip_name(path);
        self.gaps.push(Gap { at: self.text.len(), written: written.to_owned(), place, path });
        Ok(())
    }

    fn push_items(&mut self, items: &[Value], place: Place, path: &mut String) -> Result<(), Problem> {
        let path_len = path.len();
        self.text.push('[');
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.text.push(',');
            }
            path.extend(["/", &index.to_string()]);
            self.push(item, place.of_item(), path)?;
            path.truncate(path_len);
        }
        self.text.push(']');
        Ok(())
    }

    fn push_fields(&mut self, fields: &Map<String, Value>, place: Place, path: &mut String) -> Result<(), Problem> {
        let path_len = path.len();
        self.text.push('{');
        for (index, (key, field)) in fields.iter().enumerate() {
            if index > 0 {
                self.text.push(',');
            }
            if place.may_show_key(key) {
                path.extend(["/", &escape(key)]);
            }
            self.push_json(&unescaped(key).ok_or(Problem::InKey)?.into());
            self.text.push(':');
            self.push(field, place.of_field(key), path)?;
            path.truncate(path_len);
        }
        self.text.push('}');
        Ok(())
    }
}

/// kubectl's annotation repeats the manifest's expressions, also those of a Secret's data. It is not delivered.
fn is_copy_by_kubectl(path: &str) -> bool {
    path == annotation_pointer(LAST_APPLIED)
}

/// `None` if the text has an expression.
fn unescaped(text: &str) -> Option<Cow<'_, str>> {
    if !text.contains(OPEN) {
        return Some(text.into());
    }
    let literal = |part| match part {
        Ok(Part::Text(literal)) => Some(literal),
        _ => None,
    };
    parts(text).map(literal).collect()
}
