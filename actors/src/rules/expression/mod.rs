//! CEL expressions, over one object or over a member's values. No other module uses the `cel` crate.

mod cost;
mod json;
mod paths;
#[cfg(test)]
mod tests;

use std::{
    cell::{Cell, OnceCell},
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use cel::{
    Context, ExecutionError, IdedExpr,
    common::{
        types::{CelBool, CelString},
        value::Val,
    },
    parser::PrattParser,
};
use parking_lot::Mutex;
use serde_json::Value;

use self::json::{from_cel, to_cel};
pub(crate) use self::{cost::Budget, paths::Path};
use crate::runtime::catch_panic;

const MAX_SOURCE_BYTES: usize = 4096;
/// The time to parse a chain of macros grows with the square of its length.
const MAX_PARENTHESES: usize = 100;
/// Evaluation is recursive, so this bounds its use of the stack.
const MAX_DEPTH: u16 = 32;
/// How much source text the cache of compiled expressions may stand for.
const MAX_CACHED_BYTES: usize = 128 << 10;

/// What an expression is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Scope {
    #[default]
    Object,
    Values,
}

impl Scope {
    fn variables(self) -> &'static [&'static str] {
        match self {
            Self::Object => &["self"],
            Self::Values => &["values", "cluster"],
        }
    }

    fn hint(self) -> &'static str {
        match self {
            Self::Object => "the object is `self`, as in self.status",
            Self::Values => "there are only values, cluster.name and cluster.labels",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum CompileError {
    #[error("it is longer than {MAX_SOURCE_BYTES} bytes, or has more than {MAX_PARENTHESES} pairs of parentheses")]
    TooLong,
    #[error("it is nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("{0}")]
    Syntax(String),
    #[error("there is no variable {0}; {hint}, and a string needs quotes", hint = .1.hint())]
    UnknownVariable(String, Scope),
    #[error("there is no function {0}")]
    UnknownFunction(String),
}

/// No variant quotes a value, since a value can be large and can change all the time.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum EvaluationError {
    /// A field, or an item of a list, that the object does not have.
    #[error("there is no {0}")]
    Missing(String),
    #[error("it is too costly; use fewer nested loops, or smaller parts of the object")]
    TooCostly,
    #[error("{0}")]
    Invalid(String),
}

pub(crate) struct Expression {
    /// With the calls that count its cost.
    tree: IdedExpr,
    pub status_use: StatusUse,
    /// In [`Scope::Values`], the parts of the variables that the result can depend on.
    pub paths: Vec<Path>,
    /// False for a constant, such as `true`.
    reads_variables: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StatusUse {
    #[default]
    None,
    /// A part that reads a missing status has no result.
    Reads,
    /// As with `has(self.status)` or `self.?status`.
    MayTestPresence,
}

type Compiled = Result<Arc<Expression>, CompileError>;

#[derive(Default)]
struct Cache {
    by_source: HashMap<Scope, HashMap<Box<str>, Compiled>>,
    source_bytes: usize,
}

impl Expression {
    pub fn compile(source: &str) -> Compiled {
        Self::compile_in(Scope::Object, source)
    }

    /// The manifests of many Works have the same expressions, so the results are cached.
    pub fn compile_in(scope: Scope, source: &str) -> Compiled {
        static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);
        if source.len() > MAX_SOURCE_BYTES || source.matches('(').count() > MAX_PARENTHESES {
            return Err(CompileError::TooLong);
        }
        if let Some(compiled) = CACHE.lock().by_source.get(&scope).and_then(|cached| cached.get(source)) {
            return compiled.clone();
        }
        let compiled = Self::parse(scope, source).map(Arc::new);
        let mut cache = CACHE.lock();
        if cache.source_bytes + source.len() > MAX_CACHED_BYTES {
            *cache = Cache::default();
        }
        cache.source_bytes += source.len();
        cache.by_source.entry(scope).or_default().insert(source.into(), compiled.clone());
        compiled
    }

    fn parse(scope: Scope, source: &str) -> Result<Self, CompileError> {
        let parser = PrattParser::new().enable_optional_syntax(true).max_recursion_depth(MAX_DEPTH);
        let parsed = catch_panic(|| parser.parse(source)).map_err(CompileError::Syntax)?;
        // An error with no line says only that there are too many errors.
        let mut tree = parsed.map_err(|errors| match errors.errors.iter().min_by_key(|error| error.pos.0 == 0) {
            _ if errors.errors.iter().any(|error| error.msg.contains("recursion")) => CompileError::TooDeep,
            Some(error) => CompileError::Syntax(format!("line {}, column {}: {}", error.pos.0, error.pos.1, error.msg)),
            None => CompileError::Syntax("it cannot be parsed".to_owned()),
        })?;
        let cost::Reads { status_use, paths, reads_variables } = cost::instrument(&mut tree, scope)?;
        Ok(Self { tree, status_use, paths, reads_variables })
    }
}

/// Evaluates expressions over the same variables. They share one budget.
pub(crate) struct Evaluator<'a> {
    variables: Vec<(&'static str, &'a Value)>,
    /// Converting the variables takes longer than most expressions, so it waits until an expression reads them.
    context: OnceCell<Context<'a, 'a>>,
    remaining: Cell<u64>,
}

impl<'a> Evaluator<'a> {
    pub fn new(object: &'a Value, budget: Budget) -> Self {
        Self::with_variables([("self", object)], budget)
    }

    /// For expressions in [`Scope::Values`].
    pub fn of_values(values: &'a Value, cluster: &'a Value, budget: Budget) -> Self {
        Self::with_variables([("values", values), ("cluster", cluster)], budget)
    }

    fn with_variables(variables: impl IntoIterator<Item = (&'static str, &'a Value)>, budget: Budget) -> Self {
        Self { variables: Vec::from_iter(variables), context: OnceCell::new(), remaining: Cell::new(budget.units()) }
    }

    fn context(&self) -> &Context<'a, 'a> {
        self.context.get_or_init(|| {
            let mut context = Context::with_env(cost::environment());
            for (name, value) in &self.variables {
                context.add_variable_as_val(*name, to_cel(value));
            }
            context
        })
    }

    pub fn test(&self, expression: &Expression) -> Result<bool, EvaluationError> {
        self.evaluate(expression, "true or false", |value| value.downcast_ref::<CelBool>().map(|found| *found.inner()))
    }

    pub fn text(&self, expression: &Expression) -> Result<String, EvaluationError> {
        self.evaluate(expression, "a string", |value| {
            value.downcast_ref::<CelString>().map(|found| found.inner().into())
        })
    }

    pub fn json(&self, expression: &Expression) -> Result<Value, EvaluationError> {
        self.evaluate(expression, "a string, a number, a boolean, a list or a map with strings as keys", |value| {
            from_cel(value).filter(|json| !json.is_null())
        })
    }

    fn evaluate<T>(
        &self,
        expression: &Expression,
        wanted: &str,
        convert: impl FnOnce(&(dyn Val + 'a)) -> Option<T>,
    ) -> Result<T, EvaluationError> {
        let evaluate = || {
            let context =
                if expression.reads_variables { self.context() } else { &Context::with_env(cost::environment()) };
            let value = cel::Value::resolve_val(&expression.tree, context).map_err(describe)?;
            let wrong_type = || format!("it must give {wanted}, and gives a {}", value.get_type().name());
            convert(&*value).ok_or_else(|| EvaluationError::Invalid(wrong_type()))
        };
        let outcome = cost::within(&self.remaining, || catch_panic(evaluate)).ok_or(EvaluationError::TooCostly)?;
        outcome.unwrap_or_else(|_| Err(EvaluationError::Invalid("it cannot be evaluated".to_owned())))
    }
}

fn describe(error: ExecutionError) -> EvaluationError {
    EvaluationError::Invalid(match error {
        ExecutionError::NoSuchKey(key) => return EvaluationError::Missing(format!("field {key}")),
        ExecutionError::IndexOutOfBounds(_) => return EvaluationError::Missing("such item in a list".to_owned()),
        ExecutionError::NoSuchOverload(_) | ExecutionError::UnexpectedType { .. } => error.to_string(),
        ExecutionError::FunctionError { function, .. } => format!("{function} cannot take its argument"),
        ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => "it divides by zero".to_owned(),
        ExecutionError::Overflow(..) => "a number overflows".to_owned(),
        _ => "an operator cannot take values of these types".to_owned(),
    })
}
