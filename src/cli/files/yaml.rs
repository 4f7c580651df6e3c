//! Builds JSON values from a YAML parser's events, by kubectl's rules for anchors, merges and repeated keys.

use std::collections::{HashMap, HashSet};

use fleetcast_actors::internal::Extent;
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, StructureStyle, Tag, options};

use super::error::{Error, LineError, Origin};
use super::text::{Document, Section};
use super::{MAX_ALIAS_BYTES, MAX_DEPTH, MAX_ITEMS, scalar};

/// What a value counts towards [`MAX_ALIAS_BYTES`], besides its text.
const BYTES_PER_VALUE: usize = 64;
/// The parser's anchor ID for a node that has no anchor.
const NO_ANCHOR: usize = 0;

/// Reads the YAML documents of all input files. The documents share one limit on aliases.
#[derive(Default)]
pub struct Reader {
    copied_bytes: usize,
    /// Keys that a mapping has twice. The last value counts.
    pub repeated_keys: Vec<(Origin, String)>,
}

impl Reader {
    /// The document in `section`, or `None` if `section` has only comments.
    pub fn read(&mut self, section: &Section) -> Result<Option<Document>, Error> {
        if section.text.lines().all(|line| line.starts_with("%YAML ") || is_blank_or_comment(line)) {
            return Ok(None);
        }
        if let Some((offset, character)) = forbidden_character(section.text) {
            let cause = if character == '\0' { LineError::ZeroByte } else { LineError::Character(character.into()) };
            return Err(section.origin.within(section.text, offset).error(cause));
        }
        let mut builder = DocumentBuilder::new(section, self.copied_bytes);
        if let Err(cause) = builder.parse() {
            return Err(explain(section, &builder.position, cause));
        }
        self.copied_bytes = builder.copied_bytes;
        self.repeated_keys.append(&mut builder.repeated_keys);
        Ok(builder.document)
    }
}

/// If a syntax error follows a common mistake, reports that mistake in place of the parser's message.
fn explain(section: &Section, origin: &Origin, cause: LineError) -> Error {
    if matches!(cause, LineError::Yaml(_) | LineError::CollectionKey) {
        let lines: Vec<&str> = section.text.lines().take(origin.line - section.origin.line + 1).collect();
        // The parser may fail up to two lines after the mistake.
        for (number, line) in lines.iter().enumerate().rev().take(3) {
            if let Some(mistake) = common_mistake(line, number + 1 == lines.len()) {
                return section.origin.below(number).error(mistake);
            }
        }
    }
    origin.error(cause)
}

/// Recognises text that was pasted from a web page, or a template that was not rendered. `is_last` says that the
/// parser has failed in this very line.
fn common_mistake(line: &str, is_last: bool) -> Option<LineError> {
    match line.trim_start_matches([' ', '\t']) {
        line if line.starts_with("```") => Some(LineError::Fence),
        line if line.starts_with("//") => Some(LineError::SlashComment),
        line if line.starts_with("{{") || line.contains(": {{") || line.starts_with("- {{") => {
            Some(LineError::Template)
        }
        line if line.match_indices("${{").any(|(at, _)| !line[..at].contains(['"', '\'', '#'])) && is_last => {
            Some(LineError::UnquotedExpression)
        }
        line if line.starts_with('\u{a0}') || line.contains(":\u{a0}") => Some(LineError::NoBreakSpace),
        _ => None,
    }
}

fn is_blank_or_comment(line: &str) -> bool {
    line.trim_start().chars().next().is_none_or(|first| first == '#')
}

/// Finds a control character, or a Unicode line separator beside white space. YAML 1.1 reads such a separator as a line
/// break, so kubectl would drop the white space.
fn forbidden_character(text: &str) -> Option<(usize, char)> {
    text.char_indices().find(|&(offset, character)| match character {
        '\t' | '\n' => false,
        '\u{2028}' | '\u{2029}' => text[..offset].ends_with([' ', '\t']) || text[offset + 3..].starts_with([' ', '\t']),
        _ => character.is_control(),
    })
}

/// The parser follows YAML 1.2, and so refuses three forms that kubectl reads: `"a"#comment`, `[cat, -]` and `"\'"`.
/// Each has a message that names the fix.
fn syntax_error(error: &ScanError) -> LineError {
    match error.kind() {
        ErrorKind::RecursionLimitExceeded => LineError::TooDeep,
        ErrorKind::CommentNotSeparated => LineError::CommentWithoutSpace,
        ErrorKind::PlainScalarStartsWithDashFlowIndicator => LineError::BareDash,
        ErrorKind::UnknownQuotedScalarEscape => LineError::UnknownEscape,
        _ => LineError::Yaml(error.info()),
    }
}

/// A complete value. Its size and depth count against the limits each time that an alias copies it.
#[derive(Clone)]
struct Node {
    value: Value,
    bytes: usize,
    depth: usize,
}

/// A list or mapping whose end event has not come yet.
struct OpenCollection {
    node: Node,
    style: StructureStyle,
    anchor: usize,
    /// In a mapping, the key whose value comes next.
    key: Option<PendingKey>,
    /// The keys that the mapping spells out. Keys from `<<` are not included.
    explicit_keys: HashSet<String>,
}

enum PendingKey {
    Name(String),
    Merge,
}

struct DocumentBuilder<'a> {
    section: &'a Section<'a>,
    position: Origin,
    start: Option<Origin>,
    open: Vec<OpenCollection>,
    anchors: HashMap<usize, Node>,
    copied_bytes: usize,
    /// See [`Document::items`].
    items: Vec<(Origin, String)>,
    /// Where the element of `items` starts that is being read.
    item_start: Option<Origin>,
    /// What is decoded at present. Its bytes are checked when the object is complete.
    extent: Extent,
    repeated_keys: Vec<(Origin, String)>,
    /// Which of the top-level keys `kind` and `metadata` came twice.
    repeated_identity: HashSet<String>,
    document: Option<Document>,
}

impl<'a> DocumentBuilder<'a> {
    fn new(section: &'a Section<'a>, copied_bytes: usize) -> Self {
        Self {
            section,
            position: section.origin.clone(),
            start: None,
            open: Vec::new(),
            anchors: HashMap::new(),
            copied_bytes,
            items: Vec::new(),
            item_start: None,
            extent: Extent::default(),
            repeated_keys: Vec::new(),
            repeated_identity: HashSet::new(),
            document: None,
        }
    }

    /// After an error, `self.position` is the line of the error.
    fn parse(&mut self) -> Result<(), LineError> {
        for next in Parser::new_from_str_with_options(self.section.text, options! { emit_comments: false }) {
            match next {
                Ok((event, span)) => {
                    self.move_to_line(span.start.line());
                    self.check_flow_scalar(&event, span.end.byte_offset().filter(|_| !span.is_empty()))?;
                    self.handle(event)?;
                }
                Err(error) => {
                    self.move_to_line(error.marker().line());
                    return Err(syntax_error(&error));
                }
            }
        }
        Ok(())
    }

    /// The parser counts lines from 1, at the start of the section.
    fn move_to_line(&mut self, line: usize) {
        self.position.line = self.section.origin.line + line.saturating_sub(1);
    }

    /// Refuses the unquoted forms inside `[ ]` or `{ }` that YAML 1.2 reads in one way and kubectl in another. `end` is
    /// the offset at which the event's text ends, if it has any.
    fn check_flow_scalar(&self, event: &Event, end: Option<usize>) -> Result<(), LineError> {
        let Event::Scalar(text, ScalarStyle::Plain, _, tag) = event else { return Ok(()) };
        if self.open.last().is_none_or(|parent| parent.style != StructureStyle::Flow) {
            return Ok(());
        }
        let after = end.and_then(|end| self.section.text.get(end..)).unwrap_or_default();
        let after_colon = after.trim_start_matches([' ', '\t']).strip_prefix(':');
        if text.is_empty() && tag.is_some() {
            Err(LineError::TagWithoutValue)
        } else if text.starts_with('?') {
            Err(LineError::LeadingQuestionMark)
        } else if after_colon.is_some_and(|rest| rest.starts_with([',', ']', '}'])) {
            Err(LineError::TrailingColon)
        } else {
            Ok(())
        }
    }

    fn handle(&mut self, event: Event) -> Result<(), LineError> {
        if event.is_node() {
            self.record_origin()?;
        }
        match event {
            Event::Scalar(text, style, anchor, tag) => self.scalar(&text, style, anchor, tag.as_deref()),
            Event::SequenceStart(style, anchor, _) => self.begin(Value::Array(Vec::new()), style, anchor),
            Event::MappingStart(style, anchor, _) => self.begin(Value::Object(Map::new()), style, anchor),
            Event::SequenceEnd | Event::MappingEnd => match self.open.pop() {
                Some(OpenCollection { node, anchor, .. }) => self.finish(node, anchor),
                None => Ok(()),
            },
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).ok_or(LineError::AliasCycle)?;
                let node = copy(node, &mut self.copied_bytes)?;
                self.extent += Extent { bytes: 0, ..Extent::of(&node.value.to_string()) };
                self.finish(node, NO_ANCHOR)
            }
            _ => Ok(()),
        }
    }

    fn record_origin(&mut self) -> Result<(), LineError> {
        match self.open.as_slice() {
            // kubectl would silently drop an object that follows a `...` line.
            [] if self.document.is_some() => return Err(LineError::MissingSeparator),
            [] => self.start = Some(self.position.clone()),
            // A repeated key replaces the earlier list.
            [OpenCollection { key: Some(PendingKey::Name(key)), .. }] if key == "items" => self.items.clear(),
            [OpenCollection { key: Some(PendingKey::Name(key)), .. }, list]
                if key == "items" && list.node.value.is_array() && list.anchor == NO_ANCHOR =>
            {
                self.item_start = Some(self.position.clone());
            }
            _ => {}
        }
        Ok(())
    }

    fn scalar(&mut self, text: &str, style: ScalarStyle, anchor: usize, tag: Option<&Tag>) -> Result<(), LineError> {
        if self.section.has_malformed_bytes && text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(LineError::Encoding);
        }
        let is_bare = style == ScalarStyle::Plain && tag.is_none();
        if let Some(OpenCollection { node: Node { value: Value::Object(_), .. }, key: key @ None, .. }) =
            self.open.last_mut()
            && is_bare
        {
            if text == "<<" {
                *key = Some(PendingKey::Merge);
                return Ok(());
            }
            if text.starts_with('\u{a0}') {
                return Err(LineError::NoBreakSpace);
            }
        }
        let value = match tag.and_then(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:")) {
            Some(name) => scalar::tagged(&name, text)?,
            None if is_bare => scalar::plain(text)?,
            None => text.into(),
        };
        self.finish(Node { value, bytes: BYTES_PER_VALUE + text.len(), depth: 0 }, anchor)
    }

    fn begin(&mut self, value: Value, style: StructureStyle, anchor: usize) -> Result<(), LineError> {
        if self.open.len() == MAX_DEPTH {
            return Err(LineError::TooDeep);
        }
        let node = Node { value, bytes: BYTES_PER_VALUE, depth: 1 };
        self.open.push(OpenCollection { node, style, anchor, key: None, explicit_keys: HashSet::new() });
        Ok(())
    }

    fn finish(&mut self, node: Node, anchor: usize) -> Result<(), LineError> {
        if self.open.len() + node.depth > MAX_DEPTH {
            return Err(LineError::TooDeep);
        }
        if anchor != NO_ANCHOR {
            self.anchors.insert(anchor, copy(&node, &mut self.copied_bytes)?);
        }
        if let Some(origin) = self.item_start.take_if(|_| self.open.len() == 2) {
            self.items.push((origin, node.value.to_string()));
            self.extent = Extent::default();
            return if self.items.len() > MAX_ITEMS { Err(LineError::TooManyObjects) } else { Ok(()) };
        }
        self.extent.maps += usize::from(node.value.as_object().is_some_and(|fields| !fields.is_empty()));
        let is_key = self.open.last().is_some_and(|parent| parent.node.value.is_object() && parent.key.is_none());
        self.extent.values += usize::from(!is_key && !self.open.is_empty());
        self.extent.check().map_err(LineError::Oversized)?;
        let is_top_level = self.open.len() == 1;
        let Some(parent) = self.open.last_mut() else {
            let origin = self.start.take().unwrap_or_else(|| self.position.clone());
            self.document = Some(Document { value: node.value, origin, items: std::mem::take(&mut self.items) });
            return Ok(());
        };
        parent.node.bytes += node.bytes;
        parent.node.depth = parent.node.depth.max(node.depth + 1);
        match (&mut parent.node.value, parent.key.take()) {
            (Value::Array(items), _) => items.push(node.value),
            (Value::Object(fields), Some(PendingKey::Name(key))) => {
                fields.insert(key, node.value);
            }
            (Value::Object(fields), Some(PendingKey::Merge)) => merge(fields, node.value)?,
            _ => {
                let key = scalar::key(node.value)?;
                if !parent.explicit_keys.insert(key.clone()) {
                    self.repeated_keys.push((self.position.clone(), key.clone()));
                    if is_top_level && (key == "kind" || key == "metadata") {
                        self.repeated_identity.insert(key.clone());
                    }
                }
                parent.key = Some(PendingKey::Name(key));
            }
        }
        // If a `---` is missing, the second object's keys replace the first's. The first object would then be deleted
        // from every member.
        if self.repeated_identity.len() == 2 { Err(LineError::RunOnObjects) } else { Ok(()) }
    }
}

fn copy(node: &Node, copied_bytes: &mut usize) -> Result<Node, LineError> {
    *copied_bytes += node.bytes;
    if *copied_bytes > MAX_ALIAS_BYTES { Err(LineError::AliasExpansion) } else { Ok(node.clone()) }
}

/// As in kubectl, merged keys replace the keys above the `<<`. In a list of mappings, the first mapping wins.
fn merge(fields: &mut Map<String, Value>, value: Value) -> Result<(), LineError> {
    let sources = match value {
        Value::Array(sources) => sources,
        source => vec![source],
    };
    for source in sources.into_iter().rev() {
        let Value::Object(source) = source else { return Err(LineError::Merge) };
        fields.extend(source);
    }
    Ok(())
}
