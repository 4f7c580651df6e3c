//! Label selectors in kubectl's syntax.

use std::iter::Peekable;

use crate::names;

#[derive(Debug, Default)]
pub struct LabelSelector(pub Vec<Requirement>);

#[derive(Debug)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
}

#[derive(Debug)]
pub enum Operator {
    Exists,
    DoesNotExist,
    In(Vec<String>),
    NotIn(Vec<String>),
    GreaterThan(i64),
    LessThan(i64),
}

impl LabelSelector {
    pub fn parse(text: &str) -> Result<Self, String> {
        requirements(&mut tokens(text).peekable()).map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The value that `key` must have, if only one is allowed.
    pub fn required(&self, key: &str) -> Option<&str> {
        self.0.iter().filter(|requirement| requirement.key == key).find_map(|requirement| match &requirement.operator {
            Operator::In(values) if values.len() == 1 => values.first().map(String::as_str),
            _ => None,
        })
    }

    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|Requirement { key, operator }| {
            let value = label(key);
            let among = |values: &[String]| value.is_some_and(|value| values.iter().any(|other| other == value));
            let number = || value.and_then(|value| value.parse::<i64>().ok());
            match operator {
                Operator::Exists => value.is_some(),
                Operator::DoesNotExist => value.is_none(),
                Operator::In(values) => among(values),
                Operator::NotIn(values) => !among(values),
                Operator::GreaterThan(bound) => number().is_some_and(|number| number > *bound),
                Operator::LessThan(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }
}

const SYMBOLS: [char; 7] = ['!', '=', ',', '(', ')', '<', '>'];

fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let length = match rest.find(|c: char| c.is_whitespace() || SYMBOLS.contains(&c)) {
            Some(0) if rest.starts_with("!=") || rest.starts_with("==") => 2,
            Some(0) => 1,
            end => end.unwrap_or(rest.len()),
        };
        let token = &rest[..length];
        rest = &rest[length..];
        Some(token).filter(|token| !token.is_empty())
    })
}

fn requirements<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>) -> Result<Vec<Requirement>, String> {
    let mut all = Vec::new();
    while tokens.peek().is_some() {
        if !all.is_empty() {
            expect(tokens.next(), ",")?;
        }
        let negated = tokens.next_if_eq(&"!").is_some();
        let key = names::label_key(tokens.next().unwrap_or_default())?;
        let operator = if negated { Operator::DoesNotExist } else { operator(tokens)? };
        all.push(Requirement { key, operator });
    }
    Ok(all)
}

fn operator<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>) -> Result<Operator, String> {
    let number = |text: String| text.parse().map_err(|_| format!("{text:?} is not an integer"));
    Ok(match tokens.next_if(|token| *token != ",") {
        None => Operator::Exists,
        Some("=" | "==") => Operator::In(vec![value(tokens)?]),
        Some("!=") => Operator::NotIn(vec![value(tokens)?]),
        Some("in") => Operator::In(values(tokens)?),
        Some("notin") => Operator::NotIn(values(tokens)?),
        Some(">") => Operator::GreaterThan(number(value(tokens)?)?),
        Some("<") => Operator::LessThan(number(value(tokens)?)?),
        Some(other) => return Err(format!("found {other:?}, expected one of =, ==, !=, in, notin, > and <")),
    })
}

fn value<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>) -> Result<String, String> {
    names::label_value(tokens.next_if(|token| !token.starts_with(SYMBOLS)).unwrap_or_default())
}

fn values<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>) -> Result<Vec<String>, String> {
    expect(tokens.next(), "(")?;
    let mut all = vec![value(tokens)?];
    while tokens.next_if_eq(&",").is_some() {
        all.push(value(tokens)?);
    }
    expect(tokens.next(), ")")?;
    Ok(all)
}

fn expect(found: Option<&str>, wanted: &str) -> Result<(), String> {
    match found {
        Some(found) if found == wanted => Ok(()),
        Some(found) => Err(format!("found {found:?}, expected {wanted:?}")),
        None => Err(format!("it ends where {wanted:?} is expected")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn selectors_match_as_in_kubernetes() {
        let labels = [("app", "web"), ("example.com/tier", "3"), ("blank", ""), ("in", "in")];
        for (text, expected) in [
            (" ", true),
            ("app=web", true),
            ("app == web , blank=", true),
            ("app=db", false),
            ("app!=web", false),
            ("gone!=web", true),
            ("gone=", false),
            ("app,!gone", true),
            ("!app", false),
            ("app in (db, web)", true),
            ("app notin(db,web)", false),
            ("gone notin (a)", true),
            ("blank in (a,)", true),
            ("in in (in)", true),
            ("example.com/tier>2,example.com/tier<4", true),
            ("app>2", false),
        ] {
            let label = |key: &str| labels.iter().find(|(name, _)| *name == key).map(|(_, value)| *value);
            assert_eq!(LabelSelector::parse(text).unwrap().matches(label), expected, "{text}");
        }
    }

    #[test]
    fn malformed_selectors_are_refused() {
        for text in ["=a", "a=b,", ",a", "a b", "a===b", "a in b", "a in (b", "!a=b", "a>x", "a=b c", "a/b/c", "a=é"] {
            assert!(LabelSelector::parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn a_selector_is_refused_or_has_a_requirement(text in "[a1é/!=,()<>][a1é/!=,()<> \u{2003}]{0,12}") {
            prop_assert!(!LabelSelector::parse(&text).is_ok_and(|selector| selector.is_empty()));
        }
    }
}
