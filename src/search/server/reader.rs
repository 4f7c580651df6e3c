//! Tells from a request what its client will do with the answer.
//!
//! One name can be on several members. That is fine for a client that prints a list. But a client that keeps objects by
//! namespace and name would take one member's object for another's, and no answer in the Kubernetes API can prevent that.

use http::{HeaderMap, header};

use super::options::{Format, Options};

/// The size of the pages in which the caches of client-go and kube-rs list.
const PAGE_SIZE_OF_CACHES: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    /// It takes each item as it comes.
    Plain,
    /// It keeps one object for each namespace and name, as an informer does.
    Cache,
    /// It is a cache that waits for a state of its objects, and then succeeds.
    Wait,
}

impl Reader {
    /// `is_one_object` says that the path ends in a name.
    pub fn of(headers: &HeaderMap, options: &Options, is_one_object: bool) -> Self {
        let is_kubectl = agent(headers).starts_with("kubectl");
        let is_cache = if options.watch {
            options.bookmarks || options.send_initial_events.is_some()
        } else {
            options.names_version && !options.exact || options.limit == Some(PAGE_SIZE_OF_CACHES) && !is_kubectl
        };
        let selects_name = options.fields.name().is_some();
        match kubectl_command(headers) {
            Some("wait" | "rollout") => Self::Wait,
            Some(_) => Self::Plain,
            None if is_one_object && !options.watch => Self::Plain,
            None if matches!(options.format, Format::Table(_)) => Self::Plain,
            None if (selects_name || is_one_object) && (is_cache || is_kubectl) => Self::Wait,
            None if is_cache => Self::Cache,
            None => Self::Plain,
        }
    }
}

fn agent(headers: &HeaderMap) -> &str {
    headers.get(header::USER_AGENT).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub fn is_k9s(headers: &HeaderMap) -> bool {
    agent(headers).starts_with("k9s")
}

/// The word after `kubectl`, which kubectl sends with each request.
pub fn kubectl_command(headers: &HeaderMap) -> Option<&str> {
    headers.get("kubectl-command")?.to_str().ok()?.split(' ').nth(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn caches_and_waits_are_told_from_plain_readers() {
        let by_name = "fieldSelector=metadata.name%3Dweb";
        for (agent, command, query, expected) in [
            ("curl", "", "", Reader::Plain),
            ("curl", "", by_name, Reader::Plain),
            ("curl", "", "watch=true&resourceVersion=7", Reader::Plain),
            ("curl", "", "resourceVersion=7&resourceVersionMatch=Exact&limit=3", Reader::Plain),
            ("kubectl/v1", "kubectl get", &format!("limit=500&{by_name}"), Reader::Plain),
            ("kubectl/v1", "", "limit=500", Reader::Plain),
            ("operator/v1", "", "resourceVersion=0", Reader::Cache),
            ("operator/v1", "", "watch=true&allowWatchBookmarks=true", Reader::Cache),
            ("", "", "limit=500", Reader::Cache),
            ("", "", &format!("limit=500&{by_name}"), Reader::Wait),
            ("kubectl/v1", "", by_name, Reader::Wait),
            ("kubectl/v1", "kubectl rollout status", "limit=500", Reader::Wait),
        ] {
            let headers = [("user-agent", agent), ("kubectl-command", command)];
            let headers = headers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            let options = Options::parse(query, "").unwrap();
            assert_eq!(Reader::of(&headers.into_iter().collect(), &options, false), expected, "{agent} {query}");
        }
    }
}
