//! Checks of the names that users type, made before any of them reaches a URL.

/// A name such as a namespace has.
pub fn label(text: &str) -> Result<String, String> {
    if text.len() <= 63 && is_dns_part(text) {
        return Ok(text.to_owned());
    }
    Err("use at most 63 lower-case letters, digits and '-', with a letter or digit at each end".to_owned())
}

fn is_dns_part(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    !text.is_empty() && text.bytes().all(allowed) && !text.starts_with('-') && !text.ends_with('-')
}
