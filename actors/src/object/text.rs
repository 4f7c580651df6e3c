//! Text for messages.

const MAX_MESSAGE_BYTES: usize = 1024;

/// Shortens `text` to what a message may take. The end is kept too, as servers put the verdict after the value.
pub(crate) fn clip(text: String) -> String {
    const GAP: &str = " … ";
    if text.len() <= MAX_MESSAGE_BYTES {
        return text;
    }
    let tail = text.ceil_char_boundary(text.len() - MAX_MESSAGE_BYTES / 4);
    let head = text.floor_char_boundary(MAX_MESSAGE_BYTES * 3 / 4 - GAP.len());
    [&text[..head], GAP, &text[tail..]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_keeps_both_ends() {
        let text = clip(format!("start{}end", "é".repeat(5000)));
        assert!(text.len() <= MAX_MESSAGE_BYTES && text.starts_with("start") && text.ends_with("end"));
    }
}
