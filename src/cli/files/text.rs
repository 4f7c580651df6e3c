//! From a file's bytes to its documents.

use fleetcast_actors::internal::Extent;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::error::{Error, LineError, Origin};
use super::{MAX_DEPTH, MAX_ITEMS, scalar, yaml};

/// One YAML or JSON document, within the limits of one object.
pub struct Document {
    pub value: Value,
    pub origin: Origin,
    /// The elements of a top-level `items` list, which is then empty in `value`. They stay text until each is needed,
    /// since a decoded value takes many times its size.
    pub items: Vec<(Origin, String)>,
}

impl Document {
    /// The document with its `items`.
    pub fn into_value(mut self) -> Result<Value, Error> {
        if !self.items.is_empty() {
            let texts: Vec<&str> = self.items.iter().map(|(_, json)| json.as_str()).collect();
            self.value["items"] = decode(&format!("[{}]", texts.join(",")), &self.origin)?;
        }
        Ok(self.value)
    }
}

/// Decodes one object, and writes its numbers as kubectl would.
pub fn decode(json: &str, origin: &Origin) -> Result<Value, Error> {
    Extent::of(json).check().map_err(|limit| origin.error(LineError::Oversized(limit)))?;
    let mut value = serde_json::from_str(json).map_err(|error| json_error(origin, &error))?;
    canonicalize(&mut value, 0).map_err(|cause| origin.error(cause))?;
    Ok(value)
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
    /// Calls `receive` with one document at a time.
    pub fn read(
        &self,
        yaml: &mut yaml::Reader,
        mut receive: impl FnMut(Document) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if !self.text.trim_start().starts_with('{') {
            return yaml.read(self)?.map_or(Ok(()), receive);
        }
        // Text that starts with `{` may also be YAML in flow style. If both parsers fail, a quoted first key selects
        // the JSON error.
        let documents = match self.json_documents() {
            Ok(documents) => documents,
            Err(json_error) => {
                return match yaml.read(self) {
                    Ok(document) => document.map_or(Ok(()), receive),
                    Err(_) if self.text.trim_start()[1..].trim_start().starts_with('"') => Err(json_error),
                    Err(yaml_error) => Err(yaml_error),
                };
            }
        };
        // Values come in the order of the text, so each line count continues from the previous value.
        let mut last_offset = 0;
        let mut last_origin = self.origin.clone();
        let mut origin_of = |raw: &RawValue| {
            let offset = raw.get().as_ptr().addr() - self.text.as_ptr().addr();
            last_origin = last_origin.within(&self.text[last_offset..], offset - last_offset);
            last_offset = offset;
            last_origin.clone()
        };
        documents.into_iter().try_for_each(|raw| receive(json_document(raw, &mut origin_of)?))
    }

    fn json_documents(&self) -> Result<Vec<&RawValue>, Error> {
        if let Some(offset) = self.text.find(char::REPLACEMENT_CHARACTER).filter(|_| self.has_malformed_bytes) {
            return Err(self.origin.within(self.text, offset).error(LineError::Encoding));
        }
        let documents = serde_json::Deserializer::from_str(self.text).into_iter::<&RawValue>();
        documents.collect::<Result<_, _>>().map_err(|error| json_error(&self.origin, &error))
    }
}

fn json_document(raw: &RawValue, origin_of: &mut impl FnMut(&RawValue) -> Origin) -> Result<Document, Error> {
    #[derive(Deserialize)]
    struct List<'a> {
        #[serde(borrow)]
        items: &'a RawValue,
    }

    let (json, origin) = (raw.get(), origin_of(raw));
    let list = serde_json::from_str::<List>(json).ok().map(|list| list.items.get());
    let Some((list, items)) = list.and_then(|list| Some((list, serde_json::from_str::<Vec<&RawValue>>(list).ok()?)))
    else {
        return Ok(Document { value: decode(json, &origin)?, origin, items: Vec::new() });
    };
    if items.len() > MAX_ITEMS {
        return Err(origin.error(LineError::TooManyObjects));
    }
    let start = list.as_ptr().addr() - json.as_ptr().addr();
    let value = decode(&[&json[..start], "[]", &json[start + list.len()..]].concat(), &origin)?;
    Ok(Document {
        value,
        origin,
        items: items.into_iter().map(|item| (origin_of(item), item.get().to_owned())).collect(),
    })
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
