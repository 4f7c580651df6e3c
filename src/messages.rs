//! Pieces of messages, for terminals, logs and conditions alike.

use fleetcast_actors::internal::clip_to;
pub use fleetcast_actors::internal::error_chain;

/// `text` clipped to `max_bytes`, with a space in place of each control character.
pub fn one_line(text: &str, max_bytes: usize) -> String {
    clip_to(text.replace(char::is_control, " "), max_bytes)
}

/// The first few of `names`, and how many more there are.
pub fn some_of(names: &[String]) -> String {
    match names.split_at_checked(4) {
        _ if names.is_empty() => "none".to_owned(),
        Some((first, rest)) if rest.len() > 1 => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// `text` with control characters and bidirectional overrides escaped, so that it is safe to print on a terminal.
pub fn safe(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders_text = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || reorders_text {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_and_bidirectional_overrides_are_escaped() {
        assert_eq!(safe("é\u{1b}[2J\r\n\u{9b}\u{202e}"), r"é\u{1b}[2J\r\n\u{9b}\u{202e}");
    }

    #[test]
    fn one_line_has_no_control_characters_and_is_clipped() {
        assert_eq!(one_line("a\n\u{1b}[0m", 20), "a  [0m");
        assert_eq!(one_line(&"é".repeat(50), 20), "ééééé … éé");
    }
}
