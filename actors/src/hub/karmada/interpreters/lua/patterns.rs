//! `string.find`, `string.match` and `string.gmatch`. Lua's own matcher cannot be interrupted, and a short pattern can keep
//! it busy for years.

use std::ops::Range;

use mlua::{Error, IntoLuaMulti, Lua, LuaString, MultiValue, Nil, Result, Table, Value};

use super::Deadline;

const MAX_PATTERN_BYTES: usize = 4096;
/// Each takes a frame of the stack.
const MAX_REPEATS: usize = 200;
const MAX_CAPTURES: usize = 32;
const STEPS_PER_CHECK: usize = 4096;

pub(super) fn add_to(string: &Table, lua: &Lua, deadline: Deadline) -> Result<()> {
    let find = move |lua: &Lua, (text, pattern, from, is_plain): (LuaString, LuaString, Option<i64>, bool)| {
        let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
        let from = offset(&text, from);
        let found = match is_plain {
            true => memchr::memmem::find(&text[from..], &pattern)
                .map(|at| Match { whole: from + at..from + at + pattern.len(), captures: Vec::new() }),
            false => Pattern::parse(&pattern)?.search(&text, from, deadline)?,
        };
        let Some(found) = found else { return Nil.into_lua_multi(lua) };
        (found.whole.start + 1, found.whole.end, found.captured(lua, &text)?).into_lua_multi(lua)
    };
    string.set("find", lua.create_function(find)?)?;

    let first = move |lua: &Lua, (text, pattern, from): (LuaString, LuaString, Option<i64>)| {
        let text = text.as_bytes();
        match Pattern::parse(&pattern.as_bytes())?.search(&text, offset(&text, from), deadline)? {
            Some(found) => found.captured_or_whole(lua, &text),
            None => Nil.into_lua_multi(lua),
        }
    };
    string.set("match", lua.create_function(first)?)?;

    let next_match = lua.create_function(move |lua, state: Table| {
        let (text, pattern, from): (LuaString, LuaString, usize) = (state.get(1)?, state.get(2)?, state.get(3)?);
        let (text, pattern) = (text.as_bytes(), Pattern::parse(&pattern.as_bytes())?);
        let found = pattern.search(&text, from, deadline)?.filter(|_| from == 0 || !pattern.is_anchored);
        let Some(found) = found else { return Nil.into_lua_multi(lua) };
        state.set(3, found.whole.end.max(found.whole.start + 1))?;
        found.captured_or_whole(lua, &text)
    })?;
    let all = lua.create_function(move |lua, (text, pattern): (LuaString, LuaString)| {
        let state = [Value::String(text), Value::String(pattern), Value::Integer(0)];
        Ok((next_match.clone(), lua.create_sequence_from(state)?))
    })?;
    string.set("gfind", &all)?;
    string.set("gmatch", all)
}

/// Lua counts from 1, and counts a negative position from the end.
fn offset(text: &[u8], position: Option<i64>) -> usize {
    let distance = usize::try_from(position.unwrap_or(1).unsigned_abs()).unwrap_or(usize::MAX);
    match position {
        Some(..0) => text.len().saturating_sub(distance),
        _ => distance.saturating_sub(1).min(text.len()),
    }
}

#[derive(Clone)]
enum Capture {
    Text(Range<usize>),
    Position(usize),
}

struct Match {
    whole: Range<usize>,
    captures: Vec<Capture>,
}

impl Match {
    fn captured(&self, lua: &Lua, text: &[u8]) -> Result<MultiValue> {
        let value = |capture: &Capture| match capture {
            Capture::Text(range) => lua.create_string(&text[range.clone()]).map(Value::String),
            Capture::Position(at) => lua.pack(at + 1),
        };
        self.captures.iter().map(value).collect()
    }

    fn captured_or_whole(mut self, lua: &Lua, text: &[u8]) -> Result<MultiValue> {
        if self.captures.is_empty() {
            self.captures.push(Capture::Text(self.whole.clone()));
        }
        self.captured(lua, text)
    }
}

/// A part of a set of bytes.
#[derive(Clone, Copy)]
enum Bytes {
    Between(u8, u8),
    /// What follows a `%`.
    Class(u8),
}

impl Bytes {
    fn has(self, byte: u8) -> bool {
        let letter = match self {
            Self::Between(first, last) => return (first..=last).contains(&byte),
            Self::Class(letter) => letter,
        };
        let is_in_class = match letter.to_ascii_lowercase() {
            b'a' => byte.is_ascii_alphabetic(),
            b'c' => byte.is_ascii_control(),
            b'd' => byte.is_ascii_digit(),
            b'l' => byte.is_ascii_lowercase(),
            b'p' => byte.is_ascii_punctuation(),
            b's' => byte.is_ascii_whitespace() || byte == 0x0b,
            b'u' => byte.is_ascii_uppercase(),
            b'w' => byte.is_ascii_alphanumeric(),
            b'x' => byte.is_ascii_hexdigit(),
            b'z' => byte == 0,
            _ => return byte == letter,
        };
        is_in_class != letter.is_ascii_uppercase()
    }
}

struct Set {
    parts: Vec<Bytes>,
    is_negated: bool,
}

impl Set {
    fn has(&self, byte: u8) -> bool {
        self.parts.iter().any(|part| part.has(byte)) != self.is_negated
    }

    /// Takes one character, class or `[…]` off the pattern.
    fn take(rest: &mut &[u8]) -> Result<Self> {
        let (part, after) = match *rest {
            [b'[', inside @ ..] => {
                *rest = inside;
                return Self::take_bracketed(rest);
            }
            [] | [b'%'] => return Err(Error::runtime("a pattern ends with %")),
            [b'%', letter, after @ ..] => (Bytes::Class(*letter), after),
            [b'.', after @ ..] => (Bytes::Between(0, u8::MAX), after),
            [byte, after @ ..] => (Bytes::Between(*byte, *byte), after),
        };
        *rest = after;
        Ok(Self { parts: vec![part], is_negated: false })
    }

    fn take_bracketed(rest: &mut &[u8]) -> Result<Self> {
        let mut set = Self { parts: Vec::new(), is_negated: rest.first() == Some(&b'^') };
        *rest = &rest[usize::from(set.is_negated)..];
        loop {
            let (part, after) = match *rest {
                [] => return Err(Error::runtime("a pattern has a [ with no ]")),
                [b']', after @ ..] if !set.parts.is_empty() => {
                    *rest = after;
                    return Ok(set);
                }
                [b'%', letter, after @ ..] => (Bytes::Class(*letter), after),
                [first, b'-', last, after @ ..] if *last != b']' => (Bytes::Between(*first, *last), after),
                [byte, after @ ..] => (Bytes::Between(*byte, *byte), after),
            };
            set.parts.push(part);
            *rest = after;
        }
    }
}

/// A number is the index of a capture.
enum Item {
    One(Set),
    Longest { set: Set, least: usize, most: usize },
    Shortest(Set),
    Open(usize),
    Close(usize),
    Position(usize),
    SameAs(usize),
    Balanced(u8, u8),
    End,
}

struct Pattern {
    is_anchored: bool,
    items: Vec<Item>,
    captures: usize,
}

impl Pattern {
    fn parse(source: &[u8]) -> Result<Self> {
        if source.len() > MAX_PATTERN_BYTES {
            return Err(Error::runtime(format!("a pattern is longer than {MAX_PATTERN_BYTES} bytes")));
        }
        let mut pattern = Self { is_anchored: source.first() == Some(&b'^'), items: Vec::new(), captures: 0 };
        let (mut rest, mut open) = (&source[usize::from(pattern.is_anchored)..], Vec::new());
        let unpaired = || Error::runtime("a pattern has a capture that is not both opened and closed");
        while !rest.is_empty() {
            let (item, after) = match rest {
                [b'(', b')', after @ ..] => (Item::Position(pattern.captures), after),
                [b'(', after @ ..] => (Item::Open(pattern.captures), after),
                [b')', after @ ..] => (Item::Close(open.pop().ok_or_else(unpaired)?), after),
                [b'$'] => (Item::End, &[][..]),
                [b'%', b'b', first, last, after @ ..] => (Item::Balanced(*first, *last), after),
                [b'%', digit @ b'1'..=b'9', after @ ..] => (Item::SameAs(usize::from(digit - b'1')), after),
                _ => match (Set::take(&mut rest)?, rest) {
                    (set, [b'*', after @ ..]) => (Item::Longest { set, least: 0, most: usize::MAX }, after),
                    (set, [b'+', after @ ..]) => (Item::Longest { set, least: 1, most: usize::MAX }, after),
                    (set, [b'?', after @ ..]) => (Item::Longest { set, least: 0, most: 1 }, after),
                    (set, [b'-', after @ ..]) => (Item::Shortest(set), after),
                    (set, after) => (Item::One(set), after),
                },
            };
            match item {
                Item::Open(index) => open.push(index),
                Item::SameAs(index) if index >= pattern.captures || open.contains(&index) => return Err(unpaired()),
                _ => {}
            }
            pattern.captures += usize::from(matches!(item, Item::Open(_) | Item::Position(_)));
            pattern.items.push(item);
            rest = after;
        }
        let repeats = pattern.items.iter().filter(|item| matches!(item, Item::Longest { .. } | Item::Shortest(_)));
        if repeats.count() > MAX_REPEATS || pattern.captures > MAX_CAPTURES {
            return Err(Error::runtime(format!("a pattern has over {MAX_REPEATS} repeats or {MAX_CAPTURES} captures")));
        }
        if open.is_empty() { Ok(pattern) } else { Err(unpaired()) }
    }

    fn search(&self, text: &[u8], from: usize, deadline: Deadline) -> Result<Option<Match>> {
        let mut matcher = Matcher { text, captures: vec![Capture::Position(0); self.captures], steps: 0, deadline };
        for start in (from..=text.len()).take(if self.is_anchored { 1 } else { usize::MAX }) {
            if let Some(end) = matcher.end_of(&self.items, start)? {
                return Ok(Some(Match { whole: start..end, captures: matcher.captures }));
            }
        }
        Ok(None)
    }
}

struct Matcher<'a> {
    text: &'a [u8],
    /// A pattern has no alternatives, so a match sets every capture, and going back needs no undoing.
    captures: Vec<Capture>,
    steps: usize,
    deadline: Deadline,
}

impl Matcher<'_> {
    fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        if self.steps >= STEPS_PER_CHECK {
            self.steps = 0;
            self.deadline.check()?;
        }
        Ok(())
    }

    fn is_in(&mut self, set: &Set, at: usize) -> Result<bool> {
        self.spend(set.parts.len())?;
        Ok(self.text.get(at).is_some_and(|byte| set.has(*byte)))
    }

    /// Where the items end if they match at this position.
    fn end_of(&mut self, items: &[Item], mut at: usize) -> Result<Option<usize>> {
        for (index, item) in items.iter().enumerate() {
            self.spend(1)?;
            let length = match item {
                Item::Longest { set, least, most } => return self.longest(set, *least, *most, &items[index + 1..], at),
                Item::Shortest(set) => return self.shortest(set, &items[index + 1..], at),
                Item::One(set) => self.is_in(set, at)?.then_some(1),
                Item::End => (at == self.text.len()).then_some(0),
                Item::Balanced(first, last) => self.balanced_length(*first, *last, at)?,
                Item::SameAs(capture) => match self.captures[*capture].clone() {
                    Capture::Text(earlier) => {
                        self.spend(earlier.len())?;
                        self.text[at..].starts_with(&self.text[earlier.clone()]).then_some(earlier.len())
                    }
                    Capture::Position(_) => None,
                },
                Item::Open(capture) | Item::Position(capture) => {
                    self.captures[*capture] = Capture::Position(at);
                    Some(0)
                }
                Item::Close(capture) => {
                    let (Capture::Position(start) | Capture::Text(Range { start, .. })) = self.captures[*capture];
                    self.captures[*capture] = Capture::Text(start..at);
                    Some(0)
                }
            };
            let Some(length) = length else { return Ok(None) };
            at += length;
        }
        Ok(Some(at))
    }

    fn longest(&mut self, set: &Set, least: usize, most: usize, rest: &[Item], at: usize) -> Result<Option<usize>> {
        let mut available = 0;
        while available < most && self.is_in(set, at + available)? {
            available += 1;
        }
        (least..=available).rev().find_map(|length| self.end_of(rest, at + length).transpose()).transpose()
    }

    fn shortest(&mut self, set: &Set, rest: &[Item], mut at: usize) -> Result<Option<usize>> {
        loop {
            let end = self.end_of(rest, at)?;
            if end.is_some() || !self.is_in(set, at)? {
                return Ok(end);
            }
            at += 1;
        }
    }

    fn balanced_length(&mut self, first: u8, last: u8, at: usize) -> Result<Option<usize>> {
        let Some(inside) = self.text[at..].strip_prefix(&[first]) else { return Ok(None) };
        let mut depth = 1_usize;
        let closing = inside.iter().position(|byte| {
            depth = if *byte == last { depth - 1 } else { depth + usize::from(*byte == first) };
            depth == 0
        });
        self.spend(closing.unwrap_or(inside.len()))?;
        Ok(closing.map(|closing| closing + 2))
    }
}
