//! Finds the expressions in a string.

pub(super) const OPEN: &str = "${{";

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Part<'a> {
    Text(&'a str),
    Expression(&'a str),
}

/// An expression has no `}}`.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Unclosed;

/// No part is empty text.
pub(super) fn parts(mut rest: &str) -> impl Iterator<Item = Result<Part<'_>, Unclosed>> {
    std::iter::from_fn(move || {
        if let Some(after) = rest.strip_prefix('$').and_then(|escaped| escaped.strip_prefix(OPEN)) {
            rest = after;
            return Some(Ok(Part::Text(OPEN)));
        }
        if let Some(inside) = rest.strip_prefix(OPEN) {
            let Some(end) = end_of_expression(inside) else {
                rest = "";
                return Some(Err(Unclosed));
            };
            rest = &inside[end + 2..];
            return Some(Ok(Part::Expression(inside[..end].trim())));
        }
        let end = rest.find(OPEN).map_or(rest.len(), |open| open - usize::from(rest[..open].ends_with('$')));
        let text;
        (text, rest) = rest.split_at(end);
        (!text.is_empty()).then_some(Ok(Part::Text(text)))
    })
}

/// The first `}}` that is outside the expression's own strings and maps.
fn end_of_expression(source: &str) -> Option<usize> {
    let (mut open_maps, mut quote) = (0_usize, None);
    let mut bytes = source.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (quote, byte) {
            (Some(_), b'\\') => drop(bytes.next()),
            (Some(opening), _) if byte == opening => quote = None,
            (None, b'\'' | b'"') => quote = Some(byte),
            (None, b'{') => open_maps += 1,
            (None, b'}') if open_maps > 0 => open_maps -= 1,
            (None, b'}') if source[at..].starts_with("}}") => return Some(at),
            _ => {}
        }
    }
    None
}
