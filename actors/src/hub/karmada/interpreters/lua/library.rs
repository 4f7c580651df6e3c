//! The functions that a script can call.
//!
//! Only Lua's own instructions are interrupted at the deadline. So each function of Lua's library that could run for long,
//! or could catch the interruption, is wrapped or replaced.

use std::cmp::Ordering;

use mlua::{Error, Function, Lua, LuaString, MultiValue, Nil, Result, Table, Value};

use super::{Deadline, MEMORY_LIMIT, explain, kube, patterns};
use crate::object::text::is_one_of;

const MODULES: &str = "math os string table";
const GLOBALS: &str = "_G _VERSION assert error ipairs next pcall select tonumber tostring type";
/// As in Karmada, `dump`, `gsub` and `rep` are missing.
const OF_STRING: &str = "byte char format len lower reverse sub upper";
const OF_OS: &str = "date time";

pub(super) fn restrict(lua: &Lua, deadline: Deadline) -> Result<()> {
    let globals = lua.globals();
    keep_only(&globals, |name| is_one_of(GLOBALS, name) || is_one_of(MODULES, name))?;
    keep_only(&globals.get("os")?, |name| is_one_of(OF_OS, name))?;
    // The methods of strings come from this same table.
    let string: Table = globals.get("string")?;
    keep_only(&string, |name| is_one_of(OF_STRING, name))?;
    patterns::add_to(&string, lua, deadline)?;

    let (math, nothing): (Table, _) = (globals.get("math")?, lua.create_function(|_, ()| Ok(()))?);
    math.set("mod", math.get::<Function>("fmod")?)?;
    math.set("log10", lua.create_function(|_, number: f64| Ok(number.log10()))?)?;
    // The whole process has one generator.
    math.set("randomseed", &nothing)?;
    globals.set("print", nothing)?;
    globals.set("require", lua.create_function(require)?)?;
    globals.set("pairs", ordered_pairs(lua, deadline)?)?;
    restrict_tables(lua, deadline)?;
    restrict_protected_calls(lua, deadline)
}

fn keep_only(table: &Table, is_kept: impl Fn(&str) -> bool) -> Result<()> {
    let names = table.pairs::<String, Value>().map(|entry| Ok(entry?.0)).collect::<Result<Vec<_>>>()?;
    names.into_iter().filter(|name| !is_kept(name)).try_for_each(|name| table.raw_set(name, Nil))
}

fn require(lua: &Lua, name: String) -> Result<Table> {
    match name.as_str() {
        "kube" => kube::module(lua),
        name if is_one_of(MODULES, name) => lua.globals().get(name),
        _ => Err(Error::runtime(format!("there is no module {name:?}"))),
    }
}

fn restrict_protected_calls(lua: &Lua, deadline: Deadline) -> Result<()> {
    let unchecked: Function = lua.globals().get("pcall")?;
    let pcall = lua.create_function(move |lua, arguments: MultiValue| {
        let mut results: MultiValue = unchecked.call(arguments)?;
        deadline.check()?;
        // A script expects a string. And an error of Rust's would grow by one link each time that it is raised again.
        if let Some(result) = results.back_mut()
            && let Value::Error(error) = result
        {
            *result = Value::String(lua.create_string(explain(error).to_string())?);
        }
        Ok(results)
    })?;
    lua.globals().set("pcall", &pcall)?;
    // Lua's own `xpcall` would run the handler of the interruption with no further interruptions.
    let xpcall = lua.create_function(move |_, (function, handler, arguments): (Value, Function, MultiValue)| {
        let mut results: MultiValue = pcall.call((function, arguments))?;
        if results.front() == Some(&Value::Boolean(false)) {
            let handled = handler.call(results.pop_back())?;
            results.push_back(handled);
        }
        Ok(results)
    })?;
    lua.globals().set("xpcall", xpcall)
}

fn restrict_tables(lua: &Lua, deadline: Deadline) -> Result<()> {
    let table: Table = lua.globals().get("table")?;
    lua.globals().set("unpack", table.get::<Function>("unpack")?)?;
    table.set("getn", lua.create_function(|_, list: Table| Ok(list.raw_len()))?)?;
    let largest_index = |_: &Lua, list: Table| {
        list.pairs::<Value, Value>().try_fold(0.0, |largest, entry| Ok(number(&entry?.0).unwrap_or(0.0).max(largest)))
    };
    table.set("maxn", lua.create_function(largest_index)?)?;

    for name in ["insert", "remove"] {
        let unchecked: Function = table.get(name)?;
        let checked = lua.create_function(move |_, (list, arguments): (Table, MultiValue)| {
            deadline.check()?;
            // A table with gaps can have any length, and each index up to that would be moved.
            if list.raw_len() > MEMORY_LIMIT / size_of::<[usize; 2]>() {
                return Err(Error::runtime("a list is too long"));
            }
            unchecked.call::<MultiValue>((list, arguments))
        })?;
        table.set(name, checked)?;
    }

    let unchecked: Function = table.get("sort")?;
    let sort = lua.create_function(move |lua, (list, is_less): (Table, Option<Function>)| {
        let checked = lua.create_function(move |_, (left, right): (Value, Value)| {
            deadline.check()?;
            match &is_less {
                Some(is_less) => is_less.call((left, right)),
                None => compare(&left, &right)
                    .map(Ordering::is_lt)
                    .ok_or_else(|| Error::runtime("only numbers or only strings can be sorted")),
            }
        })?;
        unchecked.call::<()>((list, checked))
    })?;
    table.set("sort", sort)
}

fn number(value: &Value) -> Option<f64> {
    value.as_number().or_else(|| value.as_integer().map(|integer| integer as f64))
}

fn compare(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::String(left), Value::String(right)) => Some(LuaString::cmp(left, right)),
        _ => Some(number(left)?.total_cmp(&number(right)?)),
    }
}

/// Lua's own order differs from one call to the next. A list that a script makes from a map would then differ too, and
/// each status would be written again.
fn ordered_pairs(lua: &Lua, deadline: Deadline) -> Result<Function> {
    let next_pair = lua.create_function(|_, state: Table| {
        let (source, keys): (Table, Table) = (state.raw_get(1)?, state.raw_get(2)?);
        loop {
            let key: Value = keys.raw_pop()?;
            let value: Value = source.raw_get(&key)?;
            if key.is_nil() || !value.is_nil() {
                return Ok((key, value));
            }
        }
    })?;
    lua.create_function(move |lua, source: Table| {
        let keys = source.pairs::<Value, Value>().map(|entry| deadline.check().and(entry).map(|(key, _)| key));
        let mut keys = keys.collect::<Result<Vec<_>>>()?;
        let class = |key: &Value| (number(key).is_none(), !key.is_string());
        keys.sort_by(|left, right| {
            class(left).cmp(&class(right)).then(compare(left, right).unwrap_or(Ordering::Equal))
        });
        let last_first = lua.create_sequence_from(keys.into_iter().rev())?;
        Ok((next_pair.clone(), lua.create_sequence_from([source, last_first])?))
    })
}
