//! The JSONPath of printer columns. Kubernetes' dialect allows any character in a dotted name, and RFC 9535 does not,
//! so names are put in brackets before the path is parsed.

use std::iter::Peekable;
use std::str::Chars;

use jsonpath_rust::parser::model::JpQuery;
use serde_json::Value;

// A member supplies the path, and the parser's work grows steeply with nesting.
const MAX_BYTES: usize = 512;
const MAX_DEPTH: usize = 3;
const MAX_FAN_OUTS: usize = 3;

pub struct JsonPath(JpQuery);

impl JsonPath {
    pub fn parse(path: &str) -> Option<Self> {
        let fan_outs = path.matches("..").count() + path.matches([',', '$']).count();
        if path.len() > MAX_BYTES || fan_outs > MAX_FAN_OUTS {
            return None;
        }
        jsonpath_rust::parser::parse_json_path(&translate(path)?).ok().map(Self)
    }

    pub fn first<'a>(&self, object: &'a Value) -> Option<&'a Value> {
        Some(jsonpath_rust::query::js_path_process(&self.0, object).ok()?.into_iter().next()?.val())
    }
}

fn translate(path: &str) -> Option<String> {
    let mut out = String::from("$");
    let mut chars = path.chars().peekable();
    let mut depth: usize = 0;
    while let Some(c) = chars.next() {
        match c {
            '.' if depth > 0 && out.ends_with(|last: char| last.is_ascii_digit()) => out.push(c),
            '.' => {
                if chars.next_if_eq(&'.').is_some() {
                    out.push_str("..");
                }
                match name(&mut chars, |c| ".,[]()=!<> ".contains(c)).as_str() {
                    "" => {}
                    "*" => out.push_str("[*]"),
                    name => out.push_str(&format!("[{}]", Value::from(name))),
                }
            }
            '\'' | '"' => {
                out.push_str(&Value::from(name(&mut chars, |end| end == c)).to_string());
                chars.next()?;
            }
            '[' | '(' if depth == MAX_DEPTH => return None,
            '[' | '(' => {
                depth += 1;
                out.push(c);
            }
            ']' | ')' => {
                depth = depth.checked_sub(1)?;
                out.push(c);
            }
            _ => out.push(c),
        }
    }
    Some(out)
}

/// Reads a name, up to the first unescaped character for which `ends` is true.
fn name(chars: &mut Peekable<Chars<'_>>, ends: impl Fn(char) -> bool) -> String {
    let mut name = String::new();
    while let Some(c) = chars.next_if(|c| !ends(*c)) {
        name.extend(if c == '\\' { chars.next() } else { Some(c) });
    }
    name
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn paths_are_read_in_the_kubernetes_dialect() {
        let object = json!({
            "labels": {"app.kubernetes.io/name": "web", "my-key": "dash"},
            "conditions": [{"type": "A.b", "status": "first", "n": 1}, {"type": "Ready", "status": "second", "n": 2}],
        });
        for (path, expected) in [
            (r".labels.app\.kubernetes\.io/name", "web"),
            (r".labels['app\.kubernetes\.io/name']", "web"),
            (".labels.my-key", "dash"),
            (r#".conditions[?(@.type=="Ready")].status"#, "second"),
            (".conditions[?(@.type == 'A.b')].status", "first"),
            (".conditions[?(@.type!='A.b')].status", "second"),
            (".conditions[?(@.n>1.5)].status", "second"),
            (".conditions[*].status", "first"),
            (".conditions[-1:].status", "second"),
            (".conditions.[1].status", "second"),
            ("..status", "first"),
        ] {
            assert_eq!(
                JsonPath::parse(path).and_then(|parsed| parsed.first(&object)),
                Some(&json!(expected)),
                "{path}"
            );
        }
    }

    #[test]
    fn broken_deep_and_long_paths_are_refused() {
        for path in [".a[", ".a]", ".a['b", ".a[?((((@.b))))]", &"..a".repeat(4), &".a".repeat(MAX_BYTES)] {
            assert!(JsonPath::parse(path).is_none(), "{path}");
        }
    }
}
