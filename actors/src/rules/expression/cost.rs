//! A limit on the time and the memory of an evaluation, which the `cel` crate lacks.
//!
//! Each value that an operator, a function or a loop is about to use first passes through a call that charges for its
//! size. A loop also pays for all its rounds before it begins. Only functions whose work is linear in their arguments
//! are allowed. So what an evaluation does is bounded by what it has paid, even if `||` or `exists` hides an error.

use std::{
    cell::Cell,
    sync::{Arc, LazyLock},
};

use cel::{
    Env, ExecutionError, IdedExpr,
    common::{
        ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators},
        types::{CelBool, CelBytes, CelInt, CelList, CelMap, CelOptional, CelString, DYN_TYPE, INT_TYPE, STRING_TYPE},
        value::{CowVal, Val},
    },
};
use regex_lite::RegexBuilder;

use super::{
    CompileError, MAX_DEPTH, Scope, StatusUse, json,
    paths::{Path, path_of},
};
use crate::object::text::is_one_of;

/// A unit of cost is one value, one node of an expression, or this many bytes of a string.
const BYTES_PER_UNIT: usize = 64;
const MAX_REGEX_BYTES: usize = 32 << 10;
/// No expression can spell this name. Its arguments are a value, and the cost of using one item of that value.
const CHARGE: &str = "@charge";
/// Costs nothing, and fails once the budget is spent.
const CHECK: &str = "@check";
const IN_ORDER: &str = "@in_order";
/// In [`Scope::Values`], each of these has the function `encode`.
const ENCODINGS: &str = "base64 json";

const FUNCTIONS: &str = "size contains startsWith endsWith matches split trim lowerAscii upperAscii substring \
    int uint double string bytes bool dyn type hasValue value or orValue";
const TYPES: &str = "int uint double string bytes bool list map type null_type";

/// How much the expressions over one object may cost together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Budget {
    /// About as much work as decoding an object, so it may be spent on an actor's thread.
    Small,
    Full,
}

impl Budget {
    pub(super) fn units(self) -> u64 {
        match self {
            Self::Small => 2_000,
            Self::Full => 250_000,
        }
    }
}

thread_local! {
    /// `None` once a charge has been refused. The crate's functions cannot capture state.
    static REMAINING: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Runs `evaluate`, and takes its cost from `remaining`. `None` if that was not enough.
pub(super) fn within<T>(remaining: &Cell<u64>, evaluate: impl FnOnce() -> T) -> Option<T> {
    REMAINING.set(Some(remaining.get()));
    let outcome = evaluate();
    remaining.set(REMAINING.get().unwrap_or(0));
    REMAINING.take().map(|_| outcome)
}

fn spend(units: usize) -> Result<(), ExecutionError> {
    REMAINING.set(REMAINING.get().and_then(|remaining| remaining.checked_sub(units as u64)));
    REMAINING.get().map(drop).ok_or(ExecutionError::MissingArgumentOrTarget)
}

fn spend_on(value: &dyn Val) -> Result<(), ExecutionError> {
    spend(1)?;
    if let Some(text) = value.downcast_ref::<CelString>() {
        spend(text.inner().len() / BYTES_PER_UNIT)
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        spend(bytes.inner().len() / BYTES_PER_UNIT)
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.iter().try_for_each(|item| spend_on(&**item))
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.iter().try_for_each(|(key, value)| spend_on(key.inner()).and_then(|()| spend_on(&**value)))
    } else {
        value.downcast_ref::<CelOptional>().and_then(CelOptional::inner).map_or(Ok(()), spend_on)
    }
}

fn charge<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let [value, per_item]: [_; 2] = arguments.try_into().map_err(|_| ExecutionError::MissingArgumentOrTarget)?;
    spend_on(&*value)?;
    let per_item = per_item.downcast_ref::<CelInt>().map_or(0, |units| *units.inner());
    if let Some(sized) = value.as_sizer().filter(|_| per_item > 0) {
        spend(sized.size().inner().saturating_mul(per_item) as usize)?;
    }
    Ok(value)
}

fn check<'b, 'v>(mut arguments: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    spend(0)?;
    arguments.pop().ok_or(ExecutionError::MissingArgumentOrTarget)
}

/// The crate's own `matches` accepts a pattern that takes megabytes, and charges nothing.
fn matches<'b, 'v>(arguments: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let string = |index: usize| Some(arguments.get(index)?.downcast_ref::<CelString>()?.inner());
    let (text, pattern) = string(0).zip(string(1)).ok_or(ExecutionError::MissingArgumentOrTarget)?;
    spend(500 + 4 * pattern.len() + 16 * text.len())?;
    let regex = RegexBuilder::new(pattern).size_limit(MAX_REGEX_BYTES).build();
    let regex = regex.map_err(|error| ExecutionError::function_error("matches", error))?;
    Ok(CowVal::owned(CelBool::from(regex.is_match(text))))
}

pub(super) fn environment() -> Arc<Env> {
    static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
        let mut env = Env::stdlib();
        // An embedder's build may turn on the crate's own `matches`, so ours has another name.
        let declared = [
            env.add_extension(cel::extensions::strings),
            env.add_overload(CHARGE, "charge", vec![DYN_TYPE, INT_TYPE], charge),
            env.add_overload(CHECK, "check", vec![DYN_TYPE], check),
            env.add_overload(IN_ORDER, "in_order", vec![DYN_TYPE], json::in_order),
            env.add_overload("@json", "encode_json", vec![DYN_TYPE], json::encode_json),
            env.add_overload("@base64", "encode_base64", vec![DYN_TYPE], json::encode_base64),
            env.add_overload("@matches", "bounded_matches", vec![STRING_TYPE, STRING_TYPE], matches),
        ];
        debug_assert!(declared.iter().all(Result::is_ok), "{declared:?}");
        Arc::new(env)
    });
    ENVIRONMENT.clone()
}

/// Checks the names and the depth of `tree`, and adds the charges. Returns what it reads.
pub(super) fn instrument(tree: &mut IdedExpr, scope: Scope) -> Result<Reads, CompileError> {
    let mut walk = Walk { scope, ..Walk::default() };
    walk.operand(tree, 0)?;
    Ok(walk.found)
}

#[derive(Default)]
pub(super) struct Reads {
    pub status_use: StatusUse,
    pub paths: Vec<Path>,
    pub reads_variables: bool,
}

#[derive(Default)]
struct Walk {
    scope: Scope,
    found: Reads,
    /// The present node is the beginning of a longer path.
    is_within_path: bool,
    /// The variables of the loops around the present node.
    variables: Vec<String>,
    /// The cost of evaluating each node so far once, whatever the values.
    fixed_cost: usize,
}

impl Walk {
    /// For a node whose value is used as a whole.
    fn operand(&mut self, node: &mut IdedExpr, depth: u16) -> Result<(), CompileError> {
        self.visit(node, depth)?;
        if may_be_large(&node.expr) {
            wrap_in_charge(node, 0);
        }
        Ok(())
    }

    fn visit(&mut self, node: &mut IdedExpr, depth: u16) -> Result<(), CompileError> {
        let path = (self.scope == Scope::Values && !self.is_within_path).then(|| path_of(&node.expr)).flatten();
        let Some(path) = path.filter(|path| !self.variables.contains(&path[0])) else {
            return self.visit_parts(node, depth);
        };
        self.found.paths.push(path);
        self.is_within_path = true;
        let visited = self.visit_parts(node, depth);
        self.is_within_path = false;
        visited
    }

    fn visit_parts(&mut self, node: &mut IdedExpr, depth: u16) -> Result<(), CompileError> {
        if depth > MAX_DEPTH {
            return Err(CompileError::TooDeep);
        }
        self.fixed_cost += 1;
        let below = depth + 1;
        self.found.status_use = self.found.status_use.max(match &node.expr {
            Expr::Select(select) if select.field == "status" && !select.test => StatusUse::Reads,
            Expr::Select(select) if select.field == "status" => StatusUse::MayTestPresence,
            Expr::Literal(LiteralValue::String(text)) if text.inner() == "status" => StatusUse::MayTestPresence,
            _ => StatusUse::None,
        });
        match &mut node.expr {
            Expr::Literal(LiteralValue::String(text)) => self.fixed_cost += text.inner().len() / BYTES_PER_UNIT,
            Expr::Literal(LiteralValue::Bytes(bytes)) => self.fixed_cost += bytes.inner().len() / BYTES_PER_UNIT,
            Expr::Literal(_) => {}
            Expr::Ident(name) if self.scope.variables().contains(&name.as_str()) => self.found.reads_variables = true,
            Expr::Ident(name) if self.variables.contains(name) || is_one_of(TYPES, name) => {}
            Expr::Ident(name) => return Err(CompileError::UnknownVariable(name.clone(), self.scope)),
            // A field of a variable is only borrowed.
            Expr::Select(select) if is_path(&select.operand.expr) => self.visit(&mut select.operand, below)?,
            Expr::Select(select) => self.operand(&mut select.operand, below)?,
            Expr::Call(call) => self.call(call, below)?,
            Expr::List(list) => list.elements.iter_mut().try_for_each(|item| self.operand(item, below))?,
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    let EntryExpr::MapEntry(entry) = &mut entry.expr else { continue };
                    self.operand(&mut entry.key, below)?;
                    self.operand(&mut entry.value, below)?;
                }
            }
            Expr::Comprehension(comprehension) => self.comprehension(comprehension, below)?,
            Expr::Struct(_) | Expr::Unspecified => return Err(CompileError::Syntax("it names a type".to_owned())),
        }
        Ok(())
    }

    fn call(&mut self, call: &mut CallExpr, depth: u16) -> Result<(), CompileError> {
        if let Some(Expr::Ident(encoding)) = call.target.as_deref().map(|target| &target.expr)
            && self.scope == Scope::Values
            && call.func_name == "encode"
            && is_one_of(ENCODINGS, encoding)
        {
            (call.func_name, call.target) = (format!("@{encoding}"), None);
        }
        let is_operator = !call.func_name.starts_with(char::is_alphabetic) && call.func_name.contains(['_', '@']);
        let is_allowed = is_one_of(FUNCTIONS, &call.func_name) || is_operator && call.target.is_none();
        if !is_allowed {
            return Err(CompileError::UnknownFunction(call.func_name.clone()));
        }
        let is_lookup = [operators::INDEX, operators::OPT_INDEX, operators::OPT_SELECT].contains(&&*call.func_name);
        for (position, argument) in call.target.as_deref_mut().into_iter().chain(&mut call.args).enumerate() {
            if is_lookup && position == 0 && is_path(&argument.expr) {
                // At most the item that is found is copied, and that is charged as the call's result.
                self.visit(argument, depth)?;
                wrap(argument, CHECK, None);
            } else {
                self.operand(argument, depth)?;
            }
        }
        match (call.func_name.as_str(), &mut call.target) {
            // Each character can become a value of its own.
            ("split", Some(text)) => wrap_in_charge(text, 1),
            ("matches", text) => {
                call.args.splice(..0, text.take().map(|text| *text));
                call.func_name.insert(0, '@');
            }
            _ => {}
        }
        Ok(())
    }

    /// Such as `all`, `exists`, `filter` and `map`. The parser has written every part but the range and the step.
    fn comprehension(&mut self, comprehension: &mut ComprehensionExpr, depth: u16) -> Result<(), CompileError> {
        self.visit(&mut comprehension.iter_range, depth)?;
        let (cost_before, variables_before) = (self.fixed_cost, self.variables.len());
        self.variables.extend([&comprehension.iter_var].into_iter().chain(&comprehension.iter_var2).cloned());
        self.loop_step(&mut comprehension.loop_step, &comprehension.accu_var, depth)?;
        self.variables.truncate(variables_before);
        wrap_in_charge(&mut comprehension.iter_range, self.fixed_cost - cost_before);
        if self.scope == Scope::Values {
            wrap(&mut comprehension.iter_range, IN_ORDER, None);
        }
        Ok(())
    }

    /// The nodes around the accumulator keep their shape, which the crate needs to append to it without a copy.
    fn loop_step(&mut self, node: &mut IdedExpr, accumulator: &str, depth: u16) -> Result<(), CompileError> {
        let is_accumulator = |node: &IdedExpr| matches!(&node.expr, Expr::Ident(name) if name == accumulator);
        self.fixed_cost += 1;
        match &mut node.expr {
            Expr::Ident(name) if name == accumulator => Ok(()),
            Expr::Call(call) if call.args.iter().any(is_accumulator) => {
                call.args.iter_mut().try_for_each(|argument| self.loop_step(argument, accumulator, depth + 1))
            }
            Expr::List(_) => self.visit(node, depth),
            _ => self.operand(node, depth),
        }
    }
}

/// Whether this is a variable, or a field of one, such as `self.status.phase`.
fn is_path(expr: &Expr) -> bool {
    let mut steps = std::iter::successors(Some(expr), |expr| match expr {
        Expr::Select(select) => Some(&select.operand.expr),
        _ => None,
    });
    steps.any(|expr| matches!(expr, Expr::Ident(_)))
}

fn may_be_large(expr: &Expr) -> bool {
    use operators::{EQUALS, IN, LOGICAL_AND, LOGICAL_NOT, LOGICAL_OR, NOT_EQUALS};
    match expr {
        Expr::Literal(_) => false,
        Expr::Select(select) => !select.test,
        Expr::Call(call) => ![EQUALS, NOT_EQUALS, IN, LOGICAL_AND, LOGICAL_OR, LOGICAL_NOT].contains(&&*call.func_name),
        _ => true,
    }
}

fn wrap_in_charge(node: &mut IdedExpr, per_item: usize) {
    wrap(node, CHARGE, Some(IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::Int((per_item as i64).into())) }));
}

fn wrap(node: &mut IdedExpr, function: &str, second_argument: Option<IdedExpr>) {
    let args = [std::mem::take(node)].into_iter().chain(second_argument).collect();
    node.expr = Expr::Call(CallExpr { func_name: function.to_owned(), target: None, args });
}
