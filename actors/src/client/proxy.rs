//! Which proxy the environment chooses for a server, by Go's rules and so as kubectl does.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

use super::ConnectError;

/// The proxy that `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` choose for `server`.
pub(crate) fn proxy_from_environment(server: &Uri) -> Result<Option<Uri>, ConnectError> {
    let variable = |name: &str| {
        [name.to_owned(), name.to_lowercase()]
            .iter()
            .filter_map(|name| std::env::var(name).ok())
            .find(|value| !value.is_empty())
    };
    let proxy = variable(if server.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" });
    let proxy = proxy.filter(|_| !is_exempt(server, &variable("NO_PROXY").unwrap_or_default()));
    proxy.as_deref().map(parse_proxy).transpose()
}

/// A proxy without a scheme speaks HTTP.
pub(super) fn parse_proxy(text: &str) -> Result<Uri, ConnectError> {
    let url = if text.contains("://") { text.trim().parse() } else { format!("http://{}", text.trim()).parse() };
    url.map_err(|_| ConnectError::Proxy)
}

fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let port = server.port_u16().unwrap_or(if server.scheme_str() == Some("http") { 80 } else { 443 });
    let address = host.parse::<IpAddr>().ok().map(|address| address.to_canonical());
    let matches = |entry: &str| {
        if let Ok(network) = entry.parse::<IpNet>() {
            return address.is_some_and(|address| network.contains(&address));
        }
        let with_port = entry.rsplit_once(':').filter(|_| entry.parse::<IpAddr>().is_err());
        let (name, has_port) = with_port.map_or((entry, true), |(name, wanted)| (name, wanted.parse() == Ok(port)));
        let name = name.trim_matches(['[', ']']);
        let has_host = match (address, name.strip_prefix('*').unwrap_or(name)) {
            (Some(address), _) => name.parse() == Ok(address),
            (None, "") => false,
            (None, subdomains) if subdomains.starts_with('.') => host.ends_with(subdomains),
            (None, _) => host == name || host.ends_with(&format!(".{name}")),
        };
        entry == "*" || has_host && has_port
    };
    let is_loopback = host == "localhost" || address.is_some_and(|address| address.is_loopback());
    is_loopback || no_proxy.to_lowercase().split(',').map(str::trim).any(matches)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_means_what_it_does_to_kubectl() {
        for (server, no_proxy, expected) in [
            ("https://localhost:6443", "", true),
            ("https://127.0.0.2", "", true),
            ("https://[::1]:6443", "", true),
            ("https://hub.example.com", ",, ,", false),
            ("https://hub.example.com", "other.test, EXAMPLE.com,", true),
            ("https://example.com", ".example.com", false),
            ("https://hub.example.com", "*.example.com", true),
            ("https://notexample.com", "example.com", false),
            ("https://hub.example.com", "hub.example.com:443", true),
            ("https://hub.example.com:6443", "hub.example.com:443", false),
            ("https://192.0.2.7:6443", "192.0.2.0/24", true),
            ("https://192.0.2.7:6443", "2.7, 192.0.3.0/24, not/valid", false),
            ("https://[2001:db8::1]:6443", "2001:db8::1", true),
            ("https://[2001:db8::1]:6443", "[2001:db8::1]:6443", true),
            ("https://192.0.2.7", "*", true),
        ] {
            assert_eq!(is_exempt(&Uri::from_static(server), no_proxy), expected, "{server} with {no_proxy:?}");
        }
    }
}
