//! `--selector`, in kubectl's syntax.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

use crate::labels::{self, Operator, Requirement};

pub fn parse(text: &str) -> Result<LabelSelector, String> {
    // An unset shell variable must not send a bundle to the whole fleet.
    if text.trim().is_empty() {
        return Err("the selector is empty; name a label, or use --all with apply".to_owned());
    }
    let mut selector = LabelSelector::default();
    for Requirement { key, operator } in labels::LabelSelector::parse(text)?.0 {
        let (operator, values) = match operator {
            Operator::Exists => ("Exists", Vec::new()),
            Operator::DoesNotExist => ("DoesNotExist", Vec::new()),
            Operator::In(values) => ("In", values),
            Operator::NotIn(values) => ("NotIn", values),
            Operator::GreaterThan(_) | Operator::LessThan(_) => {
                return Err("members cannot be selected with > or <".to_owned());
            }
        };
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
