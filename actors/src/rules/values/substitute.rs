//! Replaces the expressions in the strings of decoded manifests. So a value can never add a field or end a string.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;

use super::{
    Bindings, SecretUse, StandIn,
    text::{OPEN, Part, Unclosed, parts},
    uses::Uses,
};
use crate::{
    api::annotations::SUBSTITUTE,
    object::{identity::fingerprint, pointer::escape, text::clip_to},
    rules::{
        expression::{Budget, CompileError, EvaluationError, Evaluator, Expression, Path, Scope},
        manifest::secret_size::LENGTH_STEP,
    },
};

/// These bound the time that parsing takes for one Work. Evaluation has a budget of its own.
const MAX_EXPRESSIONS: usize = 10_000;
const MAX_SOURCE_BYTES: usize = 256 << 10;
/// What each begun [`LENGTH_STEP`] of an expression counts, if a preview must not show the expression's exact length.
const SOURCE_BYTES_PER_STEP: usize = 256;
/// The most of a name or a path that an error shows.
const SHOWN_BYTES: usize = 200;

#[derive(Debug, thiserror::Error)]
#[error("at {}: {problem}", clip_to(.path.clone(), SHOWN_BYTES))]
pub(crate) struct SubstitutionError {
    /// A JSON pointer into the manifest.
    path: String,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("{0} is not set; give it a value, or a default as in values.?name.orValue(1)")]
    Missing(String),
    #[error("the member has no label {0}; add it, or give a default as in cluster.labels[?'name'].orValue('none')")]
    MissingLabel(String),
    #[error("values.{0} is secret, so only an entry of a Secret's data or stringData can use it")]
    SecretOutsideSecret(String),
    #[error("values.{0} is not UTF-8 text; store its base64 form as the value, and use that under data")]
    NotText(String),
    #[error(
        "an expression within text must give a string, a number or a boolean; json.encode() makes text of the rest"
    )]
    NotScalar,
    #[error("an expression has no closing }}}}; to keep the text as it is, write $${{{{")]
    Unclosed,
    #[error("a key cannot have an expression; give the whole map by one expression, or write $${{{{ to keep the text")]
    InKey,
    #[error("{0}; to keep the text as it is, write $${{{{ or annotate the manifest {SUBSTITUTE}: \"false\"")]
    Compile(CompileError),
    #[error(
        "what follows ${{{{ is no valid expression, and is not shown since it is in a Secret; to keep it, write $${{{{"
    )]
    CompileInSecret,
    #[error("the type of an object cannot be an expression")]
    InType,
    #[error(transparent)]
    Evaluation(EvaluationError),
    #[error(
        "the expression fails, and its error is not shown since it is in a Secret; to see it, try the expression in a ConfigMap"
    )]
    EvaluationInSecret,
    #[error(
        "one expression gives all entries of a stored Secret, and the Work has not computed it from these values; \
         preview the manifests from their files"
    )]
    NewEntriesOfStoredSecret,
    #[error("the manifests have over {MAX_EXPRESSIONS} expressions, or {} KiB of them; split the bundle", MAX_SOURCE_BYTES >> 10)]
    TooMany,
    #[error("it must be \"true\" or \"false\", in quotes")]
    Annotation,
}

impl From<Problem> for SubstitutionError {
    fn from(problem: Problem) -> Self {
        Self { path: String::new(), problem }
    }
}

impl SubstitutionError {
    fn below(mut self, field: &str) -> Self {
        self.path.insert_str(0, &format!("/{}", escape(field)));
        self
    }
}

/// Where in a manifest a value stands.
#[derive(Clone, Copy)]
enum Place {
    TopOfSecret(PlaceInSecret),
    /// The `data` or `stringData` of a Secret. Its keys show in a status.
    SecretData(PlaceInSecret),
    SecretEntry(PlaceInSecret),
    Elsewhere,
}

#[derive(Clone, Copy, Hash)]
struct PlaceInSecret {
    /// A fingerprint of the Secret's name and type, and of the key.
    id: u64,
    is_base64: bool,
}

impl Place {
    fn top_of(manifest: &Value) -> Self {
        if manifest["apiVersion"] != "v1" || manifest["kind"] != "Secret" {
            return Self::Elsewhere;
        }
        let id = fingerprint((&manifest["metadata"]["name"], &manifest["type"]));
        Self::TopOfSecret(PlaceInSecret { id, is_base64: false })
    }

    fn of_field(self, key: &str) -> Self {
        match self {
            Self::TopOfSecret(secret) if key == "data" || key == "stringData" => {
                Self::SecretData(PlaceInSecret { is_base64: key == "data", ..secret })
            }
            Self::SecretData(data) => Self::SecretEntry(PlaceInSecret { id: fingerprint((data.id, key)), ..data }),
            _ => Self::Elsewhere,
        }
    }

    fn is_secret_entry(self) -> bool {
        matches!(self, Self::SecretEntry(_))
    }

    /// `None` unless the text at this place is a Secret's content. A literal in an expression there can be a password.
    fn in_secret(self) -> Option<PlaceInSecret> {
        match self {
            Self::SecretData(place) | Self::SecretEntry(place) => Some(place),
            Self::TopOfSecret(_) | Self::Elsewhere => None,
        }
    }
}

/// A part of a string, with its expression compiled.
enum Piece<'t> {
    Text(&'t str),
    Expression { source: &'t str, expression: Arc<Expression>, uses_secret: bool },
}

/// Whether the manifest with this JSON text must be decoded. JSON can spell `$` and `{` as escapes.
pub(crate) fn may_have_expression(json: &str) -> bool {
    [OPEN, r"\u0024", r"\u007"].iter().any(|needle| json.contains(needle))
}

/// Serves the manifests of one Work.
pub(crate) struct Substituter<'a> {
    bindings: &'a Bindings,
    /// Each evaluator has a budget of its own. Otherwise a preview could add expressions until the budget is used up, and so
    /// measure an expression in a Secret.
    plain: Evaluator<'a>,
    plain_in_secrets: OnceCell<Evaluator<'a>>,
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
            plain_in_secrets: OnceCell::new(),
            with_secrets: with_secrets.map(evaluator),
            with_stand_ins: with_stand_ins.map(evaluator),
            uses: Uses::default(),
            secret_entries: BTreeSet::new(),
            copies_of_entries: BTreeMap::new(),
            fingerprints: BTreeMap::new(),
            expressions: 0,
            source_bytes: 0,
        }
    }

    /// Returns false if the manifest is exempt.
    pub fn manifest(&mut self, manifest: &mut Value) -> Result<bool, SubstitutionError> {
        match &manifest["metadata"]["annotations"][SUBSTITUTE] {
            Value::Null => {}
            setting if setting == "true" => {}
            setting if setting == "false" => return Ok(false),
            _ => {
                return Err(SubstitutionError::from(Problem::Annotation)
                    .below(SUBSTITUTE)
                    .below("annotations")
                    .below("metadata"));
            }
        }
        let is_computed = |field: &&str| manifest[*field].as_str().is_some_and(|text| text.contains(OPEN));
        if let Some(field) = ["apiVersion", "kind"].into_iter().find(is_computed) {
            return Err(SubstitutionError::from(Problem::InType).below(field));
        }
        self.value(manifest, Place::top_of(manifest))?;
        Ok(true)
    }

    fn value(&mut self, value: &mut Value, place: Place) -> Result<(), SubstitutionError> {
        match value {
            Value::String(text) if text.contains(OPEN) => *value = self.string(text, place)?,
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.value(item, Place::Elsewhere).map_err(|error| error.below(&index.to_string()))?;
                }
            }
            Value::Object(fields) => {
                for (key, mut field) in std::mem::take(fields) {
                    self.value(&mut field, place.of_field(&key)).map_err(|error| error.below(&key))?;
                    fields.insert(unescaped_key(key)?, field);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// A string that is one expression and nothing else becomes the expression's value, with its type.
    fn string(&mut self, written: &str, place: Place) -> Result<Value, Problem> {
        let mut uses = Uses::default();
        let compile = |part: Result<_, _>| self.compile(part.map_err(|Unclosed| Problem::Unclosed)?, place, &mut uses);
        let pieces = parts(written).map(compile).collect::<Result<Vec<_>, _>>()?;
        let reads_secret_value = !uses.secret_keys.is_empty();
        let is_computed = pieces.iter().any(|piece| matches!(piece, Piece::Expression { .. }));
        let secret_entry = place.in_secret().filter(|_| is_computed).map(|entry| {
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
                        whole if pieces.len() == 1 => return Ok(whole),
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
        self.expressions += 1;
        self.source_bytes += if is_in_secret && self.bindings.secret_use.is_text_secret() {
            source.len().div_ceil(LENGTH_STEP) * SOURCE_BYTES_PER_STEP
        } else {
            source.len()
        };
        if self.expressions > MAX_EXPRESSIONS || self.source_bytes > MAX_SOURCE_BYTES {
            return Err(Problem::TooMany);
        }
        let invalid = |error| if is_in_secret { Problem::CompileInSecret } else { Problem::Compile(error) };
        let expression = Expression::compile_in(Scope::Values, source).map_err(invalid)?;
        let mut uses_secret = false;
        for path in &expression.paths {
            uses_secret |= self.note_use(path, place, uses)?;
        }
        Ok(Piece::Expression { source, expression, uses_secret })
    }

    fn evaluate(&self, expression: &Expression, place: Place, uses_secret: bool) -> Result<Value, Problem> {
        let is_in_secret = place.in_secret().is_some();
        let evaluator = match &self.with_secrets {
            Some(with_secrets) if uses_secret => with_secrets,
            _ if is_in_secret => self
                .plain_in_secrets
                .get_or_init(|| Evaluator::of_values(&self.bindings.plain, &self.bindings.cluster, Budget::Full)),
            _ => &self.plain,
        };
        evaluator.json(expression).map_err(|error| match error {
            EvaluationError::Missing(what) if let Some(missing) = self.missing(expression, &what) => missing,
            EvaluationError::Missing(_) | EvaluationError::Invalid(_) if is_in_secret => Problem::EvaluationInSecret,
            error => Problem::Evaluation(error),
        })
    }

    /// What a preview tries in place of a Secret's string that it may not compute.
    fn stand_in(&self, pieces: &[Piece], place: Place, entry: PlaceInSecret) -> Result<Value, Problem> {
        match self.bindings.secret_use {
            SecretUse::Only { is_text_secret: false, .. } => self.check_without_secret_values(pieces, place)?,
            // Not even the keys are known.
            SecretUse::Only { .. } if !place.is_secret_entry() => return Err(Problem::NewEntriesOfStoredSecret),
            // Whether an expression fails with the preview's values could tell about its text.
            _ => {}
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
                self.missing(expression, &what).map_or(Ok(()), Err)?;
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

    /// Names the whole path that ends at the field which the evaluation has missed.
    fn missing(&self, expression: &Expression, what: &str) -> Option<Problem> {
        let field = what.strip_prefix("field ")?;
        let is_missing = |path: &&Path| {
            let mut value = if path[0] == "values" { &self.bindings.plain } else { &self.bindings.cluster };
            let first_absent = path[1..].iter().find(|key| {
                value = &value[key.as_str()];
                value.is_null()
            });
            first_absent.is_some_and(|key| key == field)
        };
        let path = expression.paths.iter().find(is_missing)?;
        Some(match path.as_slice() {
            [variable, labels, label] if variable == "cluster" && labels == "labels" => {
                Problem::MissingLabel(clip_to(label.clone(), SHOWN_BYTES))
            }
            _ => Problem::Missing(clip_to(path.join("."), SHOWN_BYTES)),
        })
    }
}

fn unescaped_key(key: String) -> Result<String, SubstitutionError> {
    if !key.contains(OPEN) {
        return Ok(key);
    }
    let literal = |part| match part {
        Ok(Part::Text(literal)) => Ok(literal),
        _ => Err(SubstitutionError::from(Problem::InKey).below(&key)),
    };
    parts(&key).map(literal).collect()
}
