//! From a file's bytes to its documents.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::error::{Error, Fault, Origin};
use super::{MAX_DEPTH, scalar, yaml};

/// One YAML or JSON document.
pub struct Document {
    pub value: Value,
    pub origin: Origin,
    /// Where each entry of a top-level `items` starts.
    pub item_origins: Vec<Origin>,
}

/// Text with `\n` for every line end. Bytes that are not text become U+FFFD, which matters only outside comments.
pub struct Text {
    text: String,
    damaged: bool,
}

impl Text {
    pub fn decode(bytes: &[u8]) -> Self {
        let (text, damaged) = match bytes {
            [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(bytes, u16::from_le_bytes),
            [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(bytes, u16::from_be_bytes),
            _ => (String::from_utf8_lossy(bytes).into_owned(), str::from_utf8(bytes).is_err()),
        };
        Self { text: text.replace("\r\n", "\n").replace('\r', "\n"), damaged }
    }

    /// The stretches between `---` lines, each with the line that it starts at.
    pub fn parts(&self, start: Origin) -> impl Iterator<Item = Part<'_>> {
        let mut rest = Some((self.text.as_str(), start));
        std::iter::from_fn(move || {
            let (text, origin) = rest.take()?;
            let mut offset = 0;
            for (number, line) in text.split_inclusive('\n').enumerate() {
                // Files that were joined with `cat` have a byte order mark each.
                if let Some(tail) = line.trim_start_matches('\u{feff}').strip_prefix("---") {
                    rest = Some((&text[offset + line.len() - tail.len()..], origin.below(number)));
                    break;
                }
                offset += line.len();
            }
            Some(Part { text: text[..offset].trim_start_matches('\u{feff}'), origin, damaged: self.damaged })
        })
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> (String, bool) {
    let (pairs, stray) = bytes.as_chunks();
    let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
    let mut text = String::from_utf16_lossy(&units);
    text.extend(stray.iter().map(|_| char::REPLACEMENT_CHARACTER));
    (text, !stray.is_empty() || String::from_utf16(&units).is_err())
}

/// One YAML document, or JSON documents one after another.
pub struct Part<'a> {
    pub text: &'a str,
    pub origin: Origin,
    /// The file had bytes that are not text.
    pub damaged: bool,
}

impl Part<'_> {
    pub fn documents(&self, yaml: &mut yaml::Reader) -> Result<Vec<Document>, Error> {
        if !self.text.trim_start().starts_with('{') {
            return Ok(yaml.read(self)?.into_iter().collect());
        }
        // What starts like JSON may be YAML in flow style. If it is neither, its first key tells which was meant.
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

        if let Some(offset) = self.text.find(char::REPLACEMENT_CHARACTER).filter(|_| self.damaged) {
            return Err(self.origin.within(self.text, offset).error(Fault::Encoding));
        }
        let mut last = (0, self.origin.clone());
        let mut origin_of = |raw: &RawValue| {
            let offset = raw.get().as_ptr().addr() - self.text.as_ptr().addr();
            last = (offset, last.1.within(&self.text[last.0..], offset - last.0));
            last.1.clone()
        };
        let mut documents = Vec::new();
        for raw in serde_json::Deserializer::from_str(self.text).into_iter::<&RawValue>() {
            let raw = raw.map_err(|error| json_error(&self.origin, &error))?;
            let origin = origin_of(raw);
            let mut value = serde_json::from_str(raw.get()).map_err(|error| json_error(&origin, &error))?;
            canonicalize(&mut value, 0).map_err(|fault| origin.error(fault))?;
            let items = serde_json::from_str::<List>(raw.get()).map(|list| list.items).unwrap_or_default();
            documents.push(Document { value, origin, item_origins: items.into_iter().map(&mut origin_of).collect() });
        }
        Ok(documents)
    }
}

fn json_error(start: &Origin, error: &serde_json::Error) -> Error {
    let message = error.to_string();
    let fault = match message.split(" at line ").next().unwrap_or_default() {
        "recursion limit exceeded" => Fault::TooDeep,
        reason => Fault::Json(format!("{reason} at column {}", error.column())),
    };
    start.below(error.line().saturating_sub(1)).error(fault)
}

fn canonicalize(value: &mut Value, depth: usize) -> Result<(), Fault> {
    match value {
        Value::Array(_) | Value::Object(_) if depth == MAX_DEPTH => Err(Fault::TooDeep),
        Value::Array(items) => items.iter_mut().try_for_each(|item| canonicalize(item, depth + 1)),
        Value::Object(fields) => fields.values_mut().try_for_each(|field| canonicalize(field, depth + 1)),
        Value::Number(number) if !number.is_i64() => {
            *number = number.as_f64().and_then(scalar::canonical).ok_or(Fault::NotFinite)?;
            Ok(())
        }
        _ => Ok(()),
    }
}
