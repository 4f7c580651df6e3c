//! Runs a script as Karmada's Lua does, within limits of time and memory.
//!
//! Karmada's Lua is 5.1 with `goto`. This is Lua 5.2, which has `goto` and still has one type of number. Each call gets a
//! new Lua state, so no script sees what another has left.

mod convert;
mod kube;
mod library;
mod patterns;
mod quantity;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use mlua::{Function, HookTriggers, Lua, LuaOptions, MultiValue, StdLib, VmState, chunk::ChunkMode};
use serde_json::Value;

use super::{Failure, Operation};

/// The same as Karmada's.
const TIME_LIMIT: Duration = Duration::from_secs(1);
const MEMORY_LIMIT: usize = 64 << 20;
/// One instruction can copy or compare strings of many MiB, so the clock is read often.
const INSTRUCTIONS_PER_CHECK: u32 = 8;

#[derive(Clone, Copy)]
struct Deadline(Instant);

impl Deadline {
    fn has_passed(self) -> bool {
        Instant::now() >= self.0
    }

    fn check(self) -> mlua::Result<()> {
        if self.has_passed() { Err(mlua::Error::runtime("out of time")) } else { Ok(()) }
    }
}

/// Calls the script's function for `operation` with `objects`. This blocks the thread.
pub(super) fn run(script: &str, operation: Operation, objects: &[Value]) -> Result<Value, Failure> {
    let (function, references) = match operation {
        Operation::Retain => ("Retain", objects),
        Operation::Status => ("ReflectStatus", &[][..]),
        Operation::Health => ("InterpretHealth", &[][..]),
    };
    call(script, function, objects, |results| match (operation, results.front()) {
        (Operation::Health, Some(mlua::Value::Boolean(is_healthy))) => Ok((*is_healthy).into()),
        (Operation::Retain | Operation::Status, Some(mlua::Value::Table(table))) => convert::to_json(table, references),
        (_, other) => {
            let expected = if operation == Operation::Health { "true or false" } else { "a table" };
            let found = other.map_or("nil", mlua::Value::type_name);
            Err(mlua::Error::runtime(format!("{function} must return {expected}, and not {found}")))
        }
    })
}

fn call<T>(
    script: &str,
    function: &str,
    arguments: &[Value],
    read_results: impl FnOnce(MultiValue) -> mlua::Result<T>,
) -> Result<T, Failure> {
    let deadline = Deadline(Instant::now() + TIME_LIMIT);
    let attempt = || {
        let lua = Lua::new_with(StdLib::TABLE | StdLib::STRING | StdLib::MATH | StdLib::OS, LuaOptions::new())?;
        library::restrict(&lua, deadline)?;
        lua.set_memory_limit(MEMORY_LIMIT)?;
        let triggers = HookTriggers::new().every_nth_instruction(INSTRUCTIONS_PER_CHECK);
        lua.set_hook(triggers, move |_, _| deadline.check().map(|()| VmState::Continue))?;

        lua.load(script).set_name("=line").set_mode(ChunkMode::Text).exec()?;
        let missing = |_| mlua::Error::runtime(format!("the script has no function {function}"));
        let function: Function = lua.globals().get(function).map_err(missing)?;
        let arguments = arguments.iter().map(|argument| convert::to_lua(&lua, argument));
        read_results(function.call(arguments.collect::<mlua::Result<MultiValue>>()?)?)
    };
    attempt().map_err(|error| match deadline.has_passed() {
        true => Failure::TimedOut(TIME_LIMIT),
        false => explain(&error),
    })
}

fn explain(error: &mlua::Error) -> Failure {
    match error {
        mlua::Error::CallbackError { cause, .. } => explain(cause),
        mlua::Error::MemoryError(_) => Failure::Invalid(format!("it needs more than {} MiB", MEMORY_LIMIT >> 20)),
        // The address that follows differs from call to call.
        mlua::Error::RuntimeError(text) if text.starts_with("table: 0x") || text.starts_with("function: 0x") => {
            Failure::Invalid("it has raised an error that is not a string".to_owned())
        }
        // A traceback follows the first line.
        mlua::Error::RuntimeError(text) | mlua::Error::SyntaxError { message: text, .. } => {
            Failure::Invalid(text.lines().next().unwrap_or_default().to_owned())
        }
        other => Failure::Invalid(other.to_string()),
    }
}
