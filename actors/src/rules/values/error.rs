//! Why values cannot be put into a manifest, and the limits on a Work's expressions.

use crate::{
    api::annotations::SUBSTITUTE,
    object::text::clipped_copy,
    rules::expression::{CompileError, EvaluationError},
};

/// These bound the time that parsing takes for one Work. Evaluation has a budget of its own.
pub(super) const MAX_EXPRESSIONS: usize = 10_000;
pub(super) const MAX_SOURCE_BYTES: usize = 256 << 10;
/// A preview must not show the exact length of an expression in a stored Secret. So each is rounded up to a whole KiB, and
/// counts against this limit.
pub(super) const MAX_SECRET_SOURCE_KIB: usize = 1024;
const SHOWN_BYTES: usize = 200;

#[derive(Debug, thiserror::Error)]
#[error("at {path}: {problem}")]
pub(crate) struct SubstitutionError {
    /// A JSON pointer into the manifest.
    path: String,
    problem: Problem,
}

/// The part of a name or a path that an error shows.
pub(super) fn clip_name(name: &str) -> String {
    clipped_copy(name, SHOWN_BYTES)
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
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
    #[error(
        "a key cannot have an expression; in YAML, quote an expression that has a colon and a space, \
         or give the whole map by one expression, or write $${{{{ to keep the text"
    )]
    InKey,
    #[error("{0}; to keep the text as it is, write $${{{{ or annotate the manifest {SUBSTITUTE}: \"false\"")]
    Compile(CompileError),
    #[error(
        "what follows ${{{{ is no valid expression, and is not shown since it is in a Secret; to keep it, write $${{{{"
    )]
    CompileInSecret,
    #[error("an entry of a Secret must be a string; begin it with | in YAML, or use json.encode()")]
    NestedInSecret,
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
    #[error(
        "a preview of a stored payload takes at most {} expressions in Secrets, and fewer long ones; \
         preview the manifests from their files",
        MAX_SECRET_SOURCE_KIB
    )]
    TooManyInStoredSecrets,
    #[error("it must be \"true\" or \"false\", in quotes")]
    Annotation,
}

impl Problem {
    pub fn at(self, path: &str) -> SubstitutionError {
        SubstitutionError { path: clip_name(path), problem: self }
    }
}
