//! Pieces of messages, for terminals, logs and conditions alike.

/// The first few of `names`, and how many more there are.
pub fn some_of(names: &[String]) -> String {
    match names.split_at_checked(4) {
        _ if names.is_empty() => "none".to_owned(),
        Some((first, rest)) if rest.len() > 1 => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// An error and its causes, each said once.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut parts: Vec<String> = Vec::new();
    for cause in std::iter::successors(Some(error), |error| error.source()) {
        match cause.downcast_ref().or_else(|| cause.downcast_ref::<Box<kube::Error>>().map(AsRef::as_ref)) {
            // kube prints a refusal with a dump of the whole Status.
            Some(kube::Error::Api(status)) => {
                parts.push(status.message.trim().to_owned());
                break;
            }
            Some(kube::Error::Service(_) | kube::Error::HyperError(_)) => continue,
            _ => {}
        }
        let message = cause.to_string();
        if !parts.last().is_some_and(|outer| outer.contains(&message)) {
            parts.push(message);
        }
    }
    parts.join(": ")
}

/// `text` on one line, with whatever a terminal would obey spelled out instead.
pub fn safe(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders_text = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || reorders_text {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("cannot list")]
    struct Outer(#[source] kube::Error);

    #[test]
    fn a_terminal_is_given_nothing_to_obey() {
        assert_eq!(safe("é\u{1b}[2J\r\n\u{9b}\u{202e}"), r"é\u{1b}[2J\r\n\u{9b}\u{202e}");
    }

    #[test]
    fn a_refusal_is_quoted_in_the_servers_words_alone() {
        let refusal = kube::core::Status::failure("works is forbidden", "Forbidden");
        let error = Outer(kube::Error::Api(refusal.boxed()));
        assert_eq!(causes(&error), "cannot list: works is forbidden");
    }
}
