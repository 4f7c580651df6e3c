//! Kubernetes' rules for names.

/// Whether `text` is a DNS label, as the name of a namespace must be.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_dns_part(text)
}

/// Whether `text` is a DNS subdomain, as the names of most objects must be. Kubernetes limits only the total length,
/// and not the length between two dots.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_part)
}

/// Whether `text` can be the key of a label or an annotation.
pub fn is_qualified_name(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    !name.is_empty() && is_label_value(name) && prefix.is_none_or(is_dns_subdomain)
}

/// Whether `text` can be the value of a label. It may be empty.
pub fn is_label_value(text: &str) -> bool {
    let inner = ['-', '_', '.'];
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || inner.contains(&character);
    text.len() <= 63 && text.chars().all(is_allowed) && !text.starts_with(inner) && !text.ends_with(inner)
}

fn is_dns_part(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    !text.is_empty() && text.bytes().all(is_allowed) && !text.starts_with('-') && !text.ends_with('-')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subdomain_without_dots_may_be_longer_than_a_label() {
        for (length, label, subdomain) in [(0, false, false), (63, true, true), (64, false, true), (254, false, false)]
        {
            let name = "a".repeat(length);
            assert_eq!((is_dns_label(&name), is_dns_subdomain(&name)), (label, subdomain), "{length}");
        }
    }
}
