//! From a file's bytes to its documents.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::error::{Error, LineError, Origin};
use super::{MAX_DEPTH, scalar, yaml};

/// One YAML or JSON document.
pub struct Document {
    pub value: Value,
    pub origin: Origin,
    /// Where each element of a top-level `items` list starts.
    pub item_origins: Vec<Origin>,
}

/// A file's text, with `\n` for every line end. Malformed bytes become U+FFFD, and are an error unless they are in a
/// comment.
pub struct FileText {
    text: String,
    has_malformed_bytes: bool,
}

impl FileText {
    /// Reads UTF-8, or UTF-16 if a byte order mark says so.
    pub fn decode(bytes: &[u8]) -> Self {
        let (text, _, has_malformed_bytes) = encoding_rs::UTF_8.decode(bytes);
        Self { text: text.replace("\r\n", "\n").replace('\r', "\n"), has_malformed_bytes }
    }

    /// Splits the text at `---` lines.
    pub fn sections(&self, start: Origin) -> impl Iterator<Item = Section<'_>> {
        let mut rest = Some((self.text.as_str(), start));
        std::iter::from_fn(move || {
            let (text, origin) = rest.take()?;
            let mut offset = 0;
            for (number, line) in text.split_inclusive('\n').enumerate() {
                // If files were joined with `cat`, each can start with a byte order mark.
                if let Some(tail) = line.trim_start_matches('\u{feff}').strip_prefix("---") {
                    rest = Some((&text[offset + line.len() - tail.len()..], origin.below(number)));
                    break;
                }
                offset += line.len();
            }
            Some(Section {
                text: text[..offset].trim_start_matches('\u{feff}'),
                origin,
                has_malformed_bytes: self.has_malformed_bytes,
            })
        })
    }
}

/// The text between two `---` lines: one YAML document, or a series of JSON documents.
pub struct Section<'a> {
    pub text: &'a str,
    pub origin: Origin,

    pub has_malformed_bytes: bool,
}

impl Section<'_> {
    pub fn documents(&self, yaml: &mut yaml::Reader) -> Result<Vec<Document>, Error> {
        if !self.text.trim_start().starts_with('{') {
            return Ok(yaml.read(self)?.into_iter().collect());
        }
        // Text that starts with `{` may also be YAML in flow style. If both parsers fail, a quoted first key selects
        // the JSON error.
        self.json().or_else(|json_error| match yaml.read(self) {
            Ok(document) => Ok(document.into_iter().collect()),
            Err(_) if self.text.trim_start()[1..].trim_start().starts_with('"') => Err(json_error),
            Err(yaml_error) => Err(yaml_error),
        })
    }

    fn json(&self) -> Result<Vec<Document>, Error> {
        #[derive(Deserialize)]
        struct List<'a> {
            #[serde(borrow)]
            items: Vec<&'a RawValue>,
        }

        if let Some(offset) = self.text.find(char::REPLACEMENT_CHARACTER).filter(|_| self.has_malformed_bytes) {
            return Err(self.origin.within(self.text, offset).error(LineError::Encoding));
        }
        // Values come in the order of the text, so each line count continues from the previous value.
        let mut last_offset = 0;
        let mut last_origin = self.origin.clone();
        let mut origin_of = |raw: &RawValue| {
            let offset = raw.get().as_ptr().addr() - self.text.as_ptr().addr();
            last_origin = last_origin.within(&self.text[last_offset..], offset - last_offset);
            last_offset = offset;
            last_origin.clone()
        };
        let mut documents = Vec::new();
        for raw in serde_json::Deserializer::from_str(self.text).into_iter::<&RawValue>() {
            let raw = raw.map_err(|error| json_error(&self.origin, &error))?;
            let origin = origin_of(raw);
            let mut value = serde_json::from_str(raw.get()).map_err(|error| json_error(&origin, &error))?;
            canonicalize(&mut value, 0).map_err(|cause| origin.error(cause))?;
            let items = serde_json::from_str::<List>(raw.get()).map(|list| list.items).unwrap_or_default();
            documents.push(Document { value, origin, item_origins: items.into_iter().map(&mut origin_of).collect() });
        }
        Ok(documents)
    }
}

fn json_error(start: &Origin, error: &serde_json::Error) -> Error {
    let message = error.to_string();
    let cause = match message.split(" at line ").next().unwrap_or_default() {
        "recursion limit exceeded" => LineError::TooDeep,
        reason => LineError::Json(format!("{reason} at column {}", error.column())),
    };
    start.below(error.line().saturating_sub(1)).error(cause)
}

/// Writes each number as kubectl would, and checks the depth.
fn canonicalize(value: &mut Value, depth: usize) -> Result<(), LineError> {
    match value {
        Value::Array(_) | Value::Object(_) if depth == MAX_DEPTH => Err(LineError::TooDeep),
        Value::Array(items) => items.iter_mut().try_for_each(|item| canonicalize(item, depth + 1)),
        Value::Object(fields) => fields.values_mut().try_for_each(|field| canonicalize(field, depth + 1)),
        Value::Number(number) if !number.is_i64() => {
            *number = number.as_f64().and_then(scalar::canonical).ok_or(LineError::NotFinite)?;
            Ok(())
        }
        _ => Ok(()),
    }
}
