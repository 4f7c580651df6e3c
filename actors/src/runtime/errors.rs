//! Errors as text, for logs and terminals.

use std::error::Error;

/// An error and its sources, joined by colons. A source that the error before it already quotes is left out.
pub fn error_chain(error: &(dyn Error + 'static)) -> String {
    let mut messages: Vec<String> = Vec::new();
    for cause in std::iter::successors(Some(error), |&error| error.source()) {
        match as_kube_error(cause) {
            // kube's own text for an API error is a dump of the whole Status.
            Some(kube::Error::Api(status)) => {
                messages.push(status.message.trim().to_owned());
                break;
            }
            // These two add only the name of a layer to their source.
            Some(kube::Error::Service(_) | kube::Error::HyperError(_)) => continue,
            _ => {}
        }
        let message = cause.to_string();
        if !messages.last().is_some_and(|outer| outer.contains(&message)) {
            messages.push(message);
        }
    }
    messages.join(": ")
}

fn as_kube_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a kube::Error> {
    error.downcast_ref().or_else(|| error.downcast_ref::<Box<kube::Error>>().map(AsRef::as_ref))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("cannot list")]
    struct Outer(#[source] kube::Error);

    #[test]
    fn an_api_error_shows_only_the_servers_message() {
        let status = kube::core::Status::failure("works is forbidden", "Forbidden");
        let error = Outer(kube::Error::Api(status.boxed()));
        assert_eq!(error_chain(&error), "cannot list: works is forbidden");
    }
}
