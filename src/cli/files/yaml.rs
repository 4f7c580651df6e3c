//! Builds JSON values from a YAML parser's events, by kubectl's rules for anchors, merges and repeated keys.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, Tag, options};

use super::error::{Error, Fault, Origin};
use super::text::{Document, Part};
use super::{MAX_ALIAS_BYTES, MAX_DEPTH, scalar};

/// What a value counts towards [`MAX_ALIAS_BYTES`], besides its text.
const BYTES_PER_VALUE: usize = 64;
/// How many slips in one document are mended. Each takes another pass over it.
const MAX_REPAIRS: usize = 100;

/// Reads the YAML documents of one input, which share a limit on aliases.
#[derive(Default)]
pub struct Reader {
    copied_bytes: usize,
    /// Keys that a mapping has twice. The last value counts.
    pub repeated_keys: Vec<(Origin, String)>,
}

impl Reader {
    /// The document in `part`, unless it has only comments.
    pub fn read(&mut self, part: &Part) -> Result<Option<Document>, Error> {
        if part.text.lines().all(|line| line.starts_with("%YAML ") || is_blank_or_comment(line)) {
            return Ok(None);
        }
        if let Some((offset, character)) = forbidden_character(part.text) {
            return Err(part.origin.within(part.text, offset).error(Fault::Character(character.into())));
        }
        let mut text = part.text.to_owned();
        let mut repairs = 0;
        loop {
            let mut builder = Builder::new(part, self.copied_bytes);
            let (origin, fault) = match builder.parse(&text) {
                Ok(()) => {
                    self.copied_bytes = builder.copied_bytes;
                    self.repeated_keys.append(&mut builder.repeated_keys);
                    return Ok(builder.document);
                }
                Err(Stop::Syntax(error)) if repairs < MAX_REPAIRS && repair(&mut text, &error) => {
                    repairs += 1;
                    continue;
                }
                Err(Stop::Syntax(error)) => {
                    (part.origin.below(error.marker().line().saturating_sub(1)), syntax_fault(&error))
                }
                Err(Stop::Meaning(fault)) => (builder.at, fault),
            };
            let lines = text.lines().take(origin.line - part.origin.line + 1).collect::<Vec<_>>();
            let is_syntax = matches!(fault, Fault::Yaml(_) | Fault::CollectionKey);
            // The parser may stumble a line or two after the slip.
            let slip = lines.iter().enumerate().rev().take(3).find_map(|(line, text)| Some((line, slip_in(text)?)));
            return Err(match slip {
                Some((line, slip)) if is_syntax => part.origin.below(line).error(slip),
                _ => origin.error(fault),
            });
        }
    }
}

/// What commonly spoils a line that was pasted or not rendered.
fn slip_in(line: &str) -> Option<Fault> {
    match line.trim_start_matches([' ', '\t']) {
        line if line.starts_with("```") => Some(Fault::Fence),
        line if line.starts_with("//") => Some(Fault::SlashComment),
        line if line.starts_with("{{") || line.contains(": {{") || line.starts_with("- {{") => Some(Fault::Template),
        line if line.starts_with('\u{a0}') || line.contains(":\u{a0}") => Some(Fault::NoBreakSpace),
        _ => None,
    }
}

fn is_blank_or_comment(line: &str) -> bool {
    line.trim_start().chars().next().is_none_or(|first| first == '#')
}

/// A control character, or a separator where YAML 1.1 would read it as a line break and change the text around it.
fn forbidden_character(text: &str) -> Option<(usize, char)> {
    text.char_indices().find(|&(offset, character)| match character {
        '\t' | '\n' => false,
        '\u{2028}' | '\u{2029}' => text[..offset].ends_with([' ', '\t']) || text[offset + 3..].starts_with([' ', '\t']),
        _ => character.is_control(),
    })
}

/// Mends what kubectl lets pass and the YAML 1.2 parser does not: `"a"#comment`, `[cat, -]` and `"\'"`.
fn repair(text: &mut String, error: &ScanError) -> bool {
    let Some(start) = error.marker().byte_offset() else { return false };
    let rest = text.get(start..).unwrap_or_default();
    match error.kind() {
        ErrorKind::CommentNotSeparated if rest.starts_with('#') => text.insert(start, ' '),
        ErrorKind::PlainScalarStartsWithDashFlowIndicator if rest.starts_with('-') => {
            text.replace_range(start..=start, "'-'");
        }
        ErrorKind::UnknownQuotedScalarEscape => {
            let Some(offset) = escaped_apostrophe(rest) else { return false };
            text.remove(start + offset);
        }
        _ => return false,
    }
    true
}

/// Where the first `\'` is in the double-quoted scalar that `text` starts with.
fn escaped_apostrophe(text: &str) -> Option<usize> {
    let mut bytes = text.bytes().enumerate().skip(1);
    loop {
        match bytes.next()? {
            (_, b'"') => return None,
            (offset, b'\\') if bytes.next()?.1 == b'\'' => return Some(offset),
            _ => {}
        }
    }
}

fn syntax_fault(error: &ScanError) -> Fault {
    match error.kind() {
        ErrorKind::RecursionLimitExceeded => Fault::TooDeep,
        _ => Fault::Yaml(error.info()),
    }
}

enum Stop {
    Syntax(ScanError),
    Meaning(Fault),
}

/// A finished value, with what it would cost to copy.
#[derive(Clone)]
struct Node {
    value: Value,
    bytes: usize,
    depth: usize,
}

/// A collection whose end has not come yet.
struct Open {
    node: Node,
    anchor: usize,
    /// In a mapping, the key whose value comes next.
    key: Option<Key>,
    /// The keys that are written out, as against merged in.
    written: HashSet<String>,
}

enum Key {
    Name(String),
    Merge,
}

struct Builder<'a> {
    part: &'a Part<'a>,
    at: Origin,
    start: Option<Origin>,
    open: Vec<Open>,
    anchors: HashMap<usize, Node>,
    copied_bytes: usize,
    item_origins: Vec<Origin>,
    repeated_keys: Vec<(Origin, String)>,
    /// Which of the top-level keys `kind` and `metadata` came twice.
    repeated_identity: HashSet<String>,
    document: Option<Document>,
}

impl<'a> Builder<'a> {
    fn new(part: &'a Part<'a>, copied_bytes: usize) -> Self {
        Self {
            part,
            at: part.origin.clone(),
            start: None,
            open: Vec::new(),
            anchors: HashMap::new(),
            copied_bytes,
            item_origins: Vec::new(),
            repeated_keys: Vec::new(),
            repeated_identity: HashSet::new(),
            document: None,
        }
    }

    fn parse(&mut self, text: &str) -> Result<(), Stop> {
        for next in Parser::new_from_str_with_options(text, options! { emit_comments: false }) {
            let (event, span) = next.map_err(Stop::Syntax)?;
            self.at.line = self.part.origin.line + span.start.line().saturating_sub(1);
            self.take(event).map_err(Stop::Meaning)?;
        }
        Ok(())
    }

    fn take(&mut self, event: Event) -> Result<(), Fault> {
        if event.is_node() {
            self.note_position()?;
        }
        match event {
            Event::Scalar(text, style, anchor, tag) => self.scalar(&text, style, anchor, tag.as_deref()),
            Event::SequenceStart(_, anchor, _) => self.begin(Value::Array(Vec::new()), anchor),
            Event::MappingStart(_, anchor, _) => self.begin(Value::Object(Map::new()), anchor),
            Event::SequenceEnd | Event::MappingEnd => match self.open.pop() {
                Some(Open { node, anchor, .. }) => self.finish(node, anchor),
                None => Ok(()),
            },
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).ok_or(Fault::AliasCycle)?;
                let node = copy(node, &mut self.copied_bytes)?;
                self.finish(node, 0)
            }
            _ => Ok(()),
        }
    }

    fn note_position(&mut self) -> Result<(), Fault> {
        match self.open.as_slice() {
            // After a `...` line, kubectl would drop this object without a word.
            [] if self.document.is_some() => return Err(Fault::MissingSeparator),
            [] => self.start = Some(self.at.clone()),
            [Open { key: Some(Key::Name(key)), .. }, _] if key == "items" => self.item_origins.push(self.at.clone()),
            _ => {}
        }
        Ok(())
    }

    fn scalar(&mut self, text: &str, style: ScalarStyle, anchor: usize, tag: Option<&Tag>) -> Result<(), Fault> {
        if self.part.damaged && text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(Fault::Encoding);
        }
        let is_bare = style == ScalarStyle::Plain && tag.is_none();
        if let Some(Open { node: Node { value: Value::Object(_), .. }, key: key @ None, .. }) = self.open.last_mut()
            && is_bare
        {
            if text == "<<" {
                *key = Some(Key::Merge);
                return Ok(());
            }
            if text.starts_with('\u{a0}') {
                return Err(Fault::NoBreakSpace);
            }
        }
        let value = match tag.and_then(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:")) {
            Some(name) => scalar::tagged(&name, text)?,
            None if is_bare => scalar::plain(text)?,
            None => text.into(),
        };
        self.finish(Node { value, bytes: BYTES_PER_VALUE + text.len(), depth: 0 }, anchor)
    }

    fn begin(&mut self, value: Value, anchor: usize) -> Result<(), Fault> {
        if self.open.len() == MAX_DEPTH {
            return Err(Fault::TooDeep);
        }
        let node = Node { value, bytes: BYTES_PER_VALUE, depth: 1 };
        self.open.push(Open { node, anchor, key: None, written: HashSet::new() });
        Ok(())
    }

    fn finish(&mut self, node: Node, anchor: usize) -> Result<(), Fault> {
        if self.open.len() + node.depth > MAX_DEPTH {
            return Err(Fault::TooDeep);
        }
        if anchor != 0 {
            self.anchors.insert(anchor, copy(&node, &mut self.copied_bytes)?);
        }
        let is_top_level = self.open.len() == 1;
        let Some(parent) = self.open.last_mut() else {
            let origin = self.start.take().unwrap_or_else(|| self.at.clone());
            self.document =
                Some(Document { value: node.value, origin, item_origins: std::mem::take(&mut self.item_origins) });
            return Ok(());
        };
        parent.node.bytes += node.bytes;
        parent.node.depth = parent.node.depth.max(node.depth + 1);
        match (&mut parent.node.value, parent.key.take()) {
            (Value::Array(items), _) => items.push(node.value),
            (Value::Object(fields), Some(Key::Name(key))) => drop(fields.insert(key, node.value)),
            (Value::Object(fields), Some(Key::Merge)) => merge(fields, node.value)?,
            _ => {
                let key = scalar::key(node.value)?;
                if !parent.written.insert(key.clone()) {
                    self.repeated_keys.push((self.at.clone(), key.clone()));
                    if is_top_level && (key == "kind" || key == "metadata") {
                        self.repeated_identity.insert(key.clone());
                    }
                }
                parent.key = Some(Key::Name(key));
            }
        }
        // Keeping only the last of two objects that ran together would delete the first from every member.
        if self.repeated_identity.len() == 2 { Err(Fault::RunOnObjects) } else { Ok(()) }
    }
}

fn copy(node: &Node, copied_bytes: &mut usize) -> Result<Node, Fault> {
    *copied_bytes += node.bytes;
    if *copied_bytes > MAX_ALIAS_BYTES { Err(Fault::AliasExpansion) } else { Ok(node.clone()) }
}

/// As in kubectl, merged keys replace those written above the `<<`, and the first mapping of a list wins.
fn merge(fields: &mut Map<String, Value>, value: Value) -> Result<(), Fault> {
    let sources = match value {
        Value::Array(sources) => sources,
        source => vec![source],
    };
    for source in sources.into_iter().rev() {
        let Value::Object(source) = source else { return Err(Fault::Merge) };
        fields.extend(source);
    }
    Ok(())
}
