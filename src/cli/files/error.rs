//! What can be wrong with the input, and where.

use std::fmt;
use std::sync::Arc;

use fleetcast_actors::{api::MAX_MANIFESTS, internal::Oversized};

use super::{MAX_ALIAS_BYTES, MAX_DEPTH, MAX_INPUT_BYTES};

/// A line of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub file: Arc<str>,
    pub line: usize,
}

impl Origin {
    /// The origin that is `lines` further down in the same file.
    pub fn below(&self, lines: usize) -> Self {
        Self { file: self.file.clone(), line: self.line + lines }
    }

    /// The line of byte `offset` in `text`, where `text` starts at `self`.
    pub fn within(&self, text: &str, offset: usize) -> Self {
        self.below(text.bytes().take(offset).filter(|byte| *byte == b'\n').count())
    }

    pub fn error(&self, cause: LineError) -> Error {
        Error::At { origin: self.clone(), cause }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.file, self.line)
    }
}

/// Why the input was refused.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {file}")]
    Read {
        file: String,
        #[source]
        source: std::io::Error,
    },
    #[error("{0} is a URL; pipe it in with `curl -fsSL URL | fleetcast apply ... -f -`")]
    Url(String),
    #[error("{0} has no .yaml, .yml or .json file; add -R to look in the folders inside it")]
    EmptyFolder(String),
    #[error("standard input is empty; did the command before the pipe fail?")]
    EmptyStdin,
    #[error("{0} is empty; if that is meant, write {{}} in it")]
    NoMapping(String),
    #[error("{0} takes the input past its limit of {limit} MiB; split the bundle", limit = MAX_INPUT_BYTES >> 20)]
    TooLarge(String),
    #[error("the input has no objects to apply; to remove a bundle, use `fleetcast delete`")]
    NoObjects,
    #[error("{origin}: {cause}")]
    At { origin: Origin, cause: LineError },
}

/// What is wrong at a line. No message quotes a value, because a value could be a secret.
#[derive(Debug, thiserror::Error)]
pub enum LineError {
    #[error("this is not UTF-8 or UTF-16 text; save the file as UTF-8")]
    Encoding,
    #[error("this line has a zero byte, as UTF-16 without a byte order mark does; save the file as UTF-8")]
    ZeroByte,
    #[error("YAML cannot hold the character U+{0:04X} as it is; remove it, or write \\u{0:04X} in double quotes")]
    Character(u32),
    #[error("invalid YAML: {0}")]
    Yaml(String),
    #[error("a comment touches the value before it; put a space before the #")]
    CommentWithoutSpace,
    #[error("a lone - inside [ ] or {{ }} needs quotes; write \"-\"")]
    BareDash,
    #[error(
        "a value inside [ ] or {{ }} ends in a colon; put it in quotes, or put a space after the colon to make it a key"
    )]
    TrailingColon,
    #[error("a value inside [ ] or {{ }} begins with a question mark; put it in quotes")]
    LeadingQuestionMark,
    #[error("a tag inside [ ] or {{ }} has no value; write \"\" after it")]
    TagWithoutValue,
    #[error(
        "the double-quoted text that starts here has an unknown escape; write \\' as ', and a literal backslash as \\\\"
    )]
    UnknownEscape,
    #[error("invalid JSON: {0}")]
    Json(String),
    #[error("this looks like a template; give its chart with --chart, which runs `helm template`")]
    Template,
    #[error("an expression needs quotes inside [ ] or {{ }}, or if it has a colon and a space; write \"${{{{ … }}}}\"")]
    UnquotedExpression,
    #[error("this file must be one mapping, such as `key: value`")]
    NotOneMapping,
    #[error("this is a Markdown fence; remove the ``` lines")]
    Fence,
    #[error("neither YAML nor JSON has // comments; remove the line")]
    SlashComment,
    #[error("this line has a no-break space, as text from a web page may; put plain spaces in its place")]
    NoBreakSpace,
    #[error("another object starts here; put a `---` line before it")]
    MissingSeparator,
    #[error("the document has a second kind and metadata; put a `---` line between the two objects")]
    RunOnObjects,
    #[error("values are nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("the object is {0}; make it smaller")]
    Oversized(Oversized),
    #[error("anchors and aliases expand past their limit of {} MiB", MAX_ALIAS_BYTES >> 20)]
    AliasExpansion,
    #[error("this alias is inside its own anchor")]
    AliasCycle,
    #[error("`<<` takes a mapping or a list of mappings")]
    Merge,
    #[error("JSON has no infinity or NaN; put the value in quotes")]
    NotFinite,
    #[error("the value does not fit its tag !!{0}")]
    WrongTag(String),
    #[error("a key is empty or null; put it in quotes")]
    NullKey,
    #[error("a key cannot be a list or a mapping")]
    CollectionKey,
    #[error("expected a Kubernetes object, with apiVersion, kind and metadata, but found {0}")]
    NotAnObject(&'static str),
    #[error("the object has no {0}")]
    Missing(&'static str),
    #[error("{field} is {found}, not text; put it in quotes")]
    NotText { field: String, found: &'static str },
    #[error("{field} cannot hold the character {character:?}")]
    Illegal { field: &'static str, character: char },
    #[error("{field} must be a mapping, not {found}")]
    NotAMapping { field: &'static str, found: &'static str },
    #[error(
        "the object has generateName but no metadata.name; unless it is a hook, it needs a fixed name to be kept as declared"
    )]
    GenerateName,
    #[error("this is a kustomization; give its folder with -k, which runs `kustomize build`")]
    Kustomization,
    #[error("{object} is also at {first}, with different content; keep one of them")]
    Duplicate { object: String, first: Origin },
    #[error("a bundle can have at most {MAX_MANIFESTS} objects; split it")]
    TooManyObjects,
}
