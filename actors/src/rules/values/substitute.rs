//! Computes the strings of a manifest that have expressions, and decides which values each expression may see.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;

use super::{
    Bindings, SecretUse, StandIn, Template,
    error::{MAX_EXPRESSIONS, MAX_SECRET_SOURCE_KIB, MAX_SOURCE_BYTES, Problem, SubstitutionError, clip_name},
    template::{Place, PlaceInSecret},
    text::{Part, Unclosed, parts},
    uses::Uses,
};
use crate::{
    object::{identity::fingerprint, secret_size::LENGTH_STEP},
    rules::expression::{Budget, EvaluationError, Evaluator, Expression, Path, Scope},
};

/// A part of a string, with its expression compiled.
enum Piece<'t> {
    Text(&'t str),
    Expression { source: &'t str, expression: Arc<Expression>, uses_secret: bool },
}

/// Serves the manifests of one Work.
pub(crate) struct Substituter<'a> {
    bindings: &'a Bindings,
    /// Each evaluator has a budget of its own. Otherwise a preview could add expressions until the budget is used up, and so
    /// measure an expression in a Secret.
    plain: Evaluator<'a>,
    plain_in_secrets: Evaluator<'a>,
    /// `None` if there is no secret value.
    with_secrets: Option<Evaluator<'a>>,
    /// `None` if there is no secret value, and outside a preview.
    with_stand_ins: Option<Evaluator<'a>>,
    pub(super) uses: Uses,
    pub(super) secret_entries: BTreeSet<u64>,
    copies_of_entries: BTreeMap<u64, u32>,
    fingerprints: BTreeMap<Path, u64>,
    expressions: usize,
    source_bytes: usize,
    secret_source_kib: usize,
}

impl<'a> Substituter<'a> {
    pub(super) fn new(
        bindings: &'a Bindings,
        with_secrets: Option<&'a Value>,
        with_stand_ins: Option<&'a Value>,
    ) -> Self {
        let evaluator = |values| Evaluator::of_values(values, &bindings.cluster, Budget::Full);
        Self {
            bindings,
            plain: evaluator(&bindings.plain),
            plain_in_secrets: evaluator(&bindings.plain),
            with_secrets: with_secrets.map(evaluator),
            with_stand_ins: with_stand_ins.map(evaluator),
            uses: Uses::default(),
            secret_entries: BTreeSet::new(),
            copies_of_entries: BTreeMap::new(),
            fingerprints: BTreeMap::new(),
            expressions: 0,
            source_bytes: 0,
            secret_source_kib: 0,
        }
    }

    /// The manifest's JSON, with the values.
    pub fn fill(&mut self, template: &Template) -> Result<String, SubstitutionError> {
        template.fill(|written, place| self.string(written, place))
    }

    /// A string that is one expression and nothing else becomes the expression's value, with its type.
    fn string(&mut self, written: &str, place: Place) -> Result<Value, Problem> {
        let mut uses = Uses::default();
        let compile = |part: Result<_, _>| self.compile(part.map_err(|Unclosed| Problem::Unclosed)?, place, &mut uses);
        let pieces = parts(written).map(compile).collect::<Result<Vec<_>, _>>()?;
        let reads_secret_value = !uses.secret_keys.is_empty();
        let secret_entry = place.in_secret().map(|entry| {
            (entry, fingerprint((entry, written, uses.fingerprint_of_values(self.bindings, &mut self.fingerprints))))
        });
        self.uses.extend(uses);
        if let Some((entry, mut id)) = secret_entry {
            // A preview may compute an entry only as often as the stored Work does. Otherwise the number of copies that
            // exhausts the budget would show the length of a value.
            let copies = self.copies_of_entries.entry(id).or_default();
            *copies += 1;
            id = fingerprint((id, *copies));
            self.secret_entries.insert(id);
            if !self.bindings.secret_use.allows(id, reads_secret_value) {
                return self.stand_in(&pieces, place, entry);
            }
        }

        let mut text = String::new();
        for piece in &pieces {
            match piece {
                Piece::Text(literal) => text.push_str(literal),
                Piece::Expression { expression, uses_secret, .. } => {
                    match self.evaluate(expression, place, *uses_secret)? {
                        whole if pieces.len() == 1 && place.can_hold(&whole) => return Ok(whole),
                        _ if pieces.len() == 1 => return Err(Problem::NestedInSecret),
                        Value::String(value) => text.push_str(&value),
                        scalar @ (Value::Bool(_) | Value::Number(_)) => text.push_str(&scalar.to_string()),
                        _ => return Err(Problem::NotScalar),
                    }
                }
            }
        }
        Ok(text.into())
    }

    fn compile<'t>(&mut self, part: Part<'t>, place: Place, uses: &mut Uses) -> Result<Piece<'t>, Problem> {
        let source = match part {
            Part::Text(literal) => return Ok(Piece::Text(literal)),
            Part::Expression(source) => source,
        };
        let is_in_secret = place.in_secret().is_some();
        self.count(source, is_in_secret)?;
        let invalid = |error| if is_in_secret { Problem::CompileInSecret } else { Problem::Compile(error) };
        let expression = Expression::compile_in(Scope::Values, source).map_err(invalid)?;
        let mut uses_secret = false;
        for path in &expression.paths {
            uses_secret |= self.note_use(path, place, uses)?;
        }
        Ok(Piece::Expression { source, expression, uses_secret })
    }

    fn count(&mut self, source: &str, is_in_secret: bool) -> Result<(), Problem> {
        self.expressions += 1;
        if is_in_secret && self.bindings.secret_use.is_text_secret() {
            self.secret_source_kib += source.len().div_ceil(LENGTH_STEP);
        } else {
            self.source_bytes += source.len();
        }
        if self.expressions > MAX_EXPRESSIONS || self.source_bytes > MAX_SOURCE_BYTES {
            return Err(Problem::TooMany);
        }
        if self.secret_source_kib > MAX_SECRET_SOURCE_KIB {
            return Err(Problem::TooManyInStoredSecrets);
        }
        Ok(())
    }

    fn evaluate(&self, expression: &Expression, place: Place, uses_secret: bool) -> Result<Value, Problem> {
        let is_in_secret = place.in_secret().is_some();
        let evaluator = match &self.with_secrets {
            Some(with_secrets) if uses_secret => with_secrets,
            _ if is_in_secret => &self.plain_in_secrets,
            _ => &self.plain,
        };
        evaluator.json(expression).map_err(|error| match error {
            EvaluationError::Missing(what) if let Some(missing) = self.missing(expression, place, &what) => missing,
            EvaluationError::Missing(_) | EvaluationError::Invalid(_) if is_in_secret => Problem::EvaluationInSecret,
            error => Problem::Evaluation(error),
        })
    }

    /// What a preview tries in place of a Secret's string that it may not compute.
    fn stand_in(&self, pieces: &[Piece], place: Place, entry: PlaceInSecret) -> Result<Value, Problem> {
        match self.bindings.secret_use {
            SecretUse::Only { is_text_secret: false, .. } => self.check_without_secret_values(pieces, place)?,
            // One expression gives all entries, so there are no keys to give placeholders to.
            SecretUse::Only { .. } if !place.is_secret_entry() => return Err(Problem::NewEntriesOfStoredSecret),
            // The expressions are not checked, since an error could show a password that is written in one.
            SecretUse::Only { .. } | SecretUse::NoEntry | SecretUse::Any => {}
        }
        let stand_in = StandIn::NewUseOfSecretValue;
        Ok(if entry.is_base64 { stand_in.encoded() } else { stand_in.text().into() })
    }

    /// Finds the errors that do not depend on a secret value. An expression may fail on a stand-in and be right.
    fn check_without_secret_values(&self, pieces: &[Piece], place: Place) -> Result<(), Problem> {
        for piece in pieces {
            let Piece::Expression { source, expression, uses_secret } = piece else { continue };
            let Some(evaluator) = self.with_stand_ins.as_ref().filter(|_| *uses_secret) else {
                self.evaluate(expression, place, false)?;
                continue;
            };
            // A stand-in may take another branch than the real value. Every operator and macro that branches has one of these.
            let may_branch = source.contains(['?', '&', '|', ',']);
            if !may_branch && let Err(EvaluationError::Missing(what)) = evaluator.json(expression) {
                self.missing(expression, place, &what).map_or(Ok(()), Err)?;
            }
        }
        Ok(())
    }

    /// Returns whether the path reads a secret value. Outside a Secret, `values` as a whole has only the other values.
    fn note_use(&self, path: &Path, place: Place, uses: &mut Uses) -> Result<bool, Problem> {
        uses.paths.insert(path.clone());
        let all = &self.bindings.secret;
        let read = match path.as_slice() {
            [variable] if variable == "values" && place.is_secret_entry() => Vec::from_iter(all),
            [variable, key, ..] if variable == "values" => Vec::from_iter(all.get_key_value(key)),
            _ => Vec::new(),
        };
        for (key, secret) in &read {
            if !place.is_secret_entry() {
                return Err(Problem::SecretOutsideSecret((*key).clone()));
            }
            if secret.data.get(*key).is_some_and(Option::is_none) {
                return Err(Problem::NotText((*key).clone()));
            }
            if !uses.secret_keys.contains(*key) {
                uses.secret_keys.insert((*key).clone());
            }
        }
        Ok(!read.is_empty())
    }

    /// Names the path that has the field which the evaluation has missed.
    fn missing(&self, expression: &Expression, place: Place, what: &str) -> Option<Problem> {
        let field = what.strip_prefix("field ")?;
        let path = expression.paths.iter().find_map(|path| {
            let mut value = if path[0] == "values" { &self.bindings.plain } else { &self.bindings.cluster };
            let first_absent = 1 + path[1..].iter().position(|key| {
                value = &value[key.as_str()];
                value.is_null()
            })?;
            // The path of `'password' in values.list` ends with the literal.
            let shown = if place.in_secret().is_some() { &path[..=first_absent] } else { path };
            (path[first_absent] == field).then_some(shown)
        })?;
        Some(match path {
            [variable, labels, label] if variable == "cluster" && labels == "labels" => {
                Problem::MissingLabel(clip_name(label))
            }
            _ => Problem::Missing(clip_name(&path.join("."))),
        })
    }
}
