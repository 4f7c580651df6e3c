//! Bounded text for warnings and statuses.

/// One line of at most `max` bytes, and an ellipsis if that is not all.
pub fn one_line(text: &str, max: usize) -> String {
    let end = text.floor_char_boundary(max);
    let line = text[..end].replace(char::is_control, " ");
    if end < text.len() { line + "..." } else { line }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_cut_between_characters_and_loses_its_control_codes() {
        assert_eq!(one_line("a\n\u{1b}[0m", 20), "a  [0m");
        assert_eq!(one_line("aéé", 4), "aé...");
    }
}
