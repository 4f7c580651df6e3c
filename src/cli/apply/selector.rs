//! `--selector`, in kubectl's syntax.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

use crate::cli::names::{label_key, label_value};

pub fn parse(text: &str) -> Result<LabelSelector, String> {
    // An unset shell variable must not send a bundle to the whole fleet.
    if text.trim().is_empty() {
        return Err("the selector is empty; use --all for every member".to_owned());
    }
    let mut in_brackets = false;
    let ends_term = |character| {
        in_brackets = character == '(' || (in_brackets && character != ')');
        character == ',' && !in_brackets
    };
    let mut selector = LabelSelector::default();
    for term in text.split(ends_term) {
        let (key, operator, values) = requirement(term.trim())?;
        let key = label_key(key.trim())?;
        let values = values.iter().map(|value| label_value(value.trim())).collect::<Result<Vec<_>, _>>()?;
        match &values[..] {
            [value] if operator == "In" && !selector.match_labels.iter().any(|labels| labels.contains_key(&key)) => {
                selector.match_labels.get_or_insert_default().insert(key, value.clone());
            }
            _ => selector.match_expressions.get_or_insert_default().push(LabelSelectorRequirement {
                key,
                operator: operator.to_owned(),
                values: Some(values).filter(|values| !values.is_empty()),
            }),
        }
    }
    Ok(selector)
}

fn requirement(term: &str) -> Result<(&str, &'static str, Vec<&str>), String> {
    if let Some((head, values)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
        return match head.trim().rsplit_once(' ') {
            Some((key, "in")) => Ok((key, "In", values.split(',').collect())),
            Some((key, "notin")) => Ok((key, "NotIn", values.split(',').collect())),
            _ => Err("write a set as `key in (a,b)` or `key notin (a,b)`".to_owned()),
        };
    }
    Ok(match (term.split_once("!="), term.split_once("==").or_else(|| term.split_once('='))) {
        (Some((key, value)), _) => (key, "NotIn", vec![value]),
        (None, Some((key, value))) => (key, "In", vec![value]),
        (None, None) => term.strip_prefix('!').map_or((term, "Exists", vec![]), |key| (key, "DoesNotExist", vec![])),
    })
}

#[cfg(test)]
mod tests {
    use kube::core::Selector;

    use super::*;

    #[test]
    fn every_term_is_kept() {
        let selector = parse("a=1, a==2,b != 3,c in (4, 5),d notin(6),e,!f").unwrap();
        let printed = Selector::try_from(selector).unwrap().to_string();
        assert_eq!(printed, "a=1,a in (2),b notin (3),c in (4,5),d notin (6),e,!f");
    }

    #[test]
    fn a_malformed_selector_is_refused() {
        for text in [" ", "=a", "a=b,", "a b", "a===b", "a in b", "a in (b", "!a=b", "a>1", "a=b c"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
