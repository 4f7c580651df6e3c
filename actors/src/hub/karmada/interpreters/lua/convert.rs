//! From JSON to Lua and back, with the results that Karmada's conversions have.

use std::{
    collections::{HashMap, HashSet},
    ffi::c_void,
};

use mlua::{Error, Lua, Table};
use serde_json::{Map, Number, Value};

/// The largest request that an API server takes. One Lua string can stand in many places, so the limit on memory does not bound a result.
const MAX_BYTES: usize = 3 << 20;
/// The least that a value takes as JSON, with its punctuation.
const BYTES_PER_VALUE: usize = 4;
/// A map takes about 700 bytes of memory, however short its JSON is.
const MAX_TABLES: usize = 100_000;
const MAX_DEPTH: usize = 100;

/// A null is left out, in a list too.
pub(super) fn to_lua(lua: &Lua, value: &Value) -> mlua::Result<mlua::Value> {
    Ok(match value {
        Value::Null => mlua::Nil,
        Value::Bool(flag) => mlua::Value::Boolean(*flag),
        Value::Number(number) => mlua::Value::Number(number.as_f64().unwrap_or_default()),
        Value::String(text) => mlua::Value::String(lua.create_string(text)?),
        Value::Array(items) => {
            let table = lua.create_table_with_capacity(items.len(), 0)?;
            for item in items.iter().filter(|item| !item.is_null()) {
                table.raw_push(to_lua(lua, item)?)?;
            }
            mlua::Value::Table(table)
        }
        Value::Object(fields) => {
            let table = lua.create_table_with_capacity(0, fields.len())?;
            for (key, field) in fields {
                table.raw_set(key.as_str(), to_lua(lua, field)?)?;
            }
            mlua::Value::Table(table)
        }
    })
}

/// An empty table does not show whether it is a map or a list. It becomes what one of the `references` has at that path,
/// in any item of the lists on the way. If none has an empty value there, the table is left out.
pub(super) fn to_json(table: &Table, references: &[Value]) -> mlua::Result<Value> {
    let mut encoder = Encoder { parents: HashSet::new(), bytes_left: MAX_BYTES, tables: 0 };
    let mut empties = Empties::default();
    references.iter().for_each(|reference| empties.add(reference));
    Ok(encoder.table(table, Some(&empties))?.unwrap_or_else(|| Map::new().into()))
}

/// The empty values that the references have at one path and below it. A path has no indices.
#[derive(Default)]
struct Empties<'a> {
    /// A map wins over a list.
    here: Option<&'a Value>,
    below: HashMap<&'a str, Empties<'a>>,
}

impl<'a> Empties<'a> {
    fn add(&mut self, value: &'a Value) {
        match value {
            Value::Object(fields) if fields.is_empty() => self.here = Some(value),
            Value::Array(items) if items.is_empty() => self.here = self.here.or(Some(value)),
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(fields) => {
                for (key, field) in fields.iter().filter(|(_, field)| field.is_object() || field.is_array()) {
                    self.below.entry(key).or_default().add(field);
                }
            }
            _ => {}
        }
    }
}

struct Encoder {
    /// The tables around the present value.
    parents: HashSet<*const c_void>,
    bytes_left: usize,
    tables: usize,
}

impl Encoder {
    fn count(&mut self, bytes: usize) -> mlua::Result<()> {
        let too_large = || Error::runtime(format!("its result is larger than {} MiB", MAX_BYTES >> 20));
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or_else(too_large)?;
        Ok(())
    }

    fn value(&mut self, value: &mlua::Value, empties: Option<&Empties>) -> mlua::Result<Option<Value>> {
        self.count(BYTES_PER_VALUE)?;
        Ok(Some(match value {
            mlua::Value::Boolean(flag) => (*flag).into(),
            mlua::Value::Integer(number) => (*number).into(),
            mlua::Value::Number(number) => Number::from_f64(*number)
                .ok_or_else(|| Error::runtime("its result has a number that is not finite"))?
                .into(),
            mlua::Value::String(text) => self.text(text)?.into(),
            mlua::Value::Table(table) => return self.table(table, empties),
            other => return Err(Error::runtime(format!("its result holds a {}", other.type_name()))),
        }))
    }

    fn text(&mut self, text: &mlua::LuaString) -> mlua::Result<String> {
        self.count(text.as_bytes().len())?;
        Ok(text.to_string_lossy())
    }

    fn table(&mut self, table: &Table, empties: Option<&Empties>) -> mlua::Result<Option<Value>> {
        if self.parents.len() >= MAX_DEPTH || !self.parents.insert(table.to_pointer()) {
            return Err(Error::runtime(format!("its result holds itself, or is nested more than {MAX_DEPTH} deep")));
        }
        self.tables += 1;
        if self.tables > MAX_TABLES {
            return Err(Error::runtime(format!("its result has more than {MAX_TABLES} tables")));
        }
        let (mut items, mut fields, mut has_text_key) = (Vec::new(), Map::new(), false);
        table.for_each(|key: mlua::Value, value: mlua::Value| {
            match key {
                mlua::Value::Integer(index) => items.push((index, self.value(&value, empties)?)),
                mlua::Value::String(key) => {
                    let key = self.text(&key)?;
                    let below = empties.and_then(|empties| empties.below.get(key.as_str()));
                    fields.extend(self.value(&value, below)?.map(|value| (key, value)));
                    has_text_key = true;
                }
                _ => return Err(Error::runtime("a table of its result has a key that is no string and no index")),
            }
            Ok(())
        })?;
        self.parents.remove(&table.to_pointer());

        items.sort_by_key(|(index, _)| *index);
        match (items.is_empty(), has_text_key) {
            (true, true) => Ok(Some(fields.into())),
            (true, false) => Ok(empties.and_then(|empties| empties.here.cloned())),
            (false, false) if items.iter().zip(1..).all(|((index, _), expected)| *index == expected) => {
                Ok(Some(items.into_iter().filter_map(|(_, item)| item).collect()))
            }
            (false, _) => Err(Error::runtime("a list of its result has a gap, or has a key that is a string")),
        }
    }
}
