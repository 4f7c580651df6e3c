//! Finds the expressions with which a preview could be made to show a secret value.
//!
//! A preview shows whether an expression fails, and whether the member takes its result. So an expression that tests one
//! character of a value shows that character. An expression that only joins and encodes values cannot make such a test.

use std::{collections::BTreeSet, sync::LazyLock};

use regex_lite::Regex;
use serde_json::Value;

use super::{
    ValuesSecrets, may_have_expression,
    substitute::MAX_SOURCE_BYTES,
    text::{Part, parts},
};
use crate::rules::expression::{Expression, Path, Scope};

static ONLY_JOINS_AND_ENCODES: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let literal = r#"(?:'[^'\\]*'|"[^"\\]*")"#;
    let operand = format!(r"{literal}|(?:values|cluster)(?:\.\w+|\[{literal}\])*");
    let term = format!(r"\s*(?:(?:base64\.encode|json\.encode|bytes|string)?\(\s*)*(?:{operand})[\s)]*");
    Regex::new(&format!(r"^{term}(?:\+{term})*$")).ok()
});

/// The expressions in these JSON texts that do more than join and encode values.
pub(crate) fn computations(texts: impl IntoIterator<Item = impl AsRef<str>>) -> BTreeSet<String> {
    fn collect(value: &Value, found: &mut BTreeSet<String>) {
        match value {
            Value::String(text) => found.extend(parts(text).filter_map(|part| match part {
                Ok(Part::Expression(source)) if !only_joins_and_encodes(source) => Some(source.to_owned()),
                _ => None,
            })),
            Value::Array(items) => items.iter().for_each(|item| collect(item, found)),
            Value::Object(fields) => fields.values().for_each(|field| collect(field, found)),
            _ => {}
        }
    }
    let mut found = BTreeSet::new();
    for text in texts.into_iter().filter(|text| may_have_expression(text.as_ref())) {
        collect(&serde_json::from_str(text.as_ref()).unwrap_or_default(), &mut found);
    }
    found
}

fn only_joins_and_encodes(source: &str) -> bool {
    source.len() <= MAX_SOURCE_BYTES && ONLY_JOINS_AND_ENCODES.as_ref().is_some_and(|form| form.is_match(source))
}

/// Whether any of these expressions may read a value of `secrets`.
pub(crate) fn may_read_secret<'a>(sources: impl IntoIterator<Item = &'a String>, secrets: &ValuesSecrets) -> bool {
    let is_secret = |path: &Path| match path.as_slice() {
        [variable] => variable == "values",
        [variable, key, ..] if variable == "values" => {
            secrets.values().flatten().any(|secret| secret.data.contains_key(key))
        }
        _ => false,
    };
    let mut bytes = 0;
    sources.into_iter().any(|source| {
        bytes += source.len();
        bytes > MAX_SOURCE_BYTES
            || Expression::compile_in(Scope::Values, source).is_ok_and(|compiled| compiled.paths.iter().any(is_secret))
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::rules::values::ValuesSecret;

    #[test]
    fn only_an_expression_that_can_test_a_part_of_a_secret_value_is_a_probe() {
        let secret = ValuesSecret::new("db".into(), "uid".into(), [("pin".to_owned(), b"73".to_vec())]);
        let secrets = ValuesSecrets::from([("db".to_owned(), Ok(Arc::new(secret)))]);
        for (source, is_probe) in [
            ("values.pin", false),
            ("values['pin']", false),
            ("base64.encode(bytes(cluster.name + ':' + values.pin))", false),
            ("json.encode(values)", false),
            ("values.host.matches('^a') ? 1 : 2", false),
            ("values.pin.matches('^.3') ? '!' : ''", true),
            ("values.pin.size()", true),
            ("values.pin < '5'", true),
            ("values.table[values.pin]", true),
            ("values['p' + 'in'].size()", true),
            ("[values][0].pin.size()", true),
            ("int(values.pin)", true),
        ] {
            let text = json!({"data": [format!("a ${{{{ {source} }}}}")]}).to_string();
            assert_eq!(may_read_secret(&computations([&*text]), &secrets), is_probe, "{source}");
        }
    }
}
