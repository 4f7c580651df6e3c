//! Text for messages.

const MAX_MESSAGE_BYTES: usize = 1024;

/// Shortens `text` to the size limit of a message in a status.
pub(crate) fn clip(text: String) -> String {
    clip_to(text, MAX_MESSAGE_BYTES)
}

/// Shortens `text` to `max_bytes` by cutting out the middle. The end is kept because an API server puts the reason for
/// an error after the invalid value.
pub fn clip_to(text: String, max_bytes: usize) -> String {
    if text.len() <= max_bytes { text } else { clipped_copy(&text, max_bytes) }
}

/// Like [`clip_to`], without copying the whole text.
pub(crate) fn clipped_copy(text: &str, max_bytes: usize) -> String {
    const GAP: &str = " … ";
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let head_end = text.floor_char_boundary((max_bytes * 3 / 4).saturating_sub(GAP.len()));
    let tail_start = text.ceil_char_boundary(text.len() - max_bytes / 4);
    [&text[..head_end], GAP, &text[tail_start..]].concat()
}

/// Whether `word` is in `words`, which are separated by spaces.
pub(crate) fn is_one_of(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known == word)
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
