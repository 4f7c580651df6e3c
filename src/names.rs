//! Parsers for command-line values, so that no name reaches a URL unchecked. Also builds the names of generated
//! objects.

use fleetcast_actors::internal::{is_dns_label, is_dns_subdomain, is_label_value, is_qualified_name};
use sha2::{Digest, Sha256};

/// Parses a DNS label, such as the name of a namespace.
pub fn label(text: &str) -> Result<String, String> {
    if is_dns_label(text) {
        return Ok(text.to_owned());
    }
    Err("use at most 63 lower-case letters, digits and '-', with a letter or digit at each end".to_owned())
}

/// Parses a DNS subdomain, such as the name of a Work.
pub fn subdomain(text: &str) -> Result<String, String> {
    if is_dns_subdomain(text) {
        return Ok(text.to_owned());
    }
    Err("use at most 253 lower-case letters, digits, '-' and '.', with a letter or digit at each end".to_owned())
}

/// Parses the name of a role, which may also contain a colon, as in `system:node`.
pub fn path_segment(text: &str) -> Result<String, String> {
    let allowed = |character: char| character.is_ascii_alphanumeric() || ":-_.".contains(character);
    if text.starts_with(|first: char| first.is_ascii_alphanumeric()) && text.chars().all(allowed) {
        return Ok(text.to_owned());
    }
    Err("use letters, digits, ':', '-', '_' and '.'".to_owned())
}

/// The key of a label.
pub fn label_key(text: &str) -> Result<String, String> {
    if is_qualified_name(text) {
        return Ok(text.to_owned());
    }
    Err(format!("{text:?} is not a label key, such as env or example.com/tier"))
}

/// The value of a label.
pub fn label_value(text: &str) -> Result<String, String> {
    if is_label_value(text) {
        return Ok(text.to_owned());
    }
    Err(format!("{text:?} is not a label value: use at most 63 letters, digits, '-', '_' and '.'"))
}

/// A label, as `key=value`.
pub fn label_pair(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write a label as key=value")?;
    Ok((label_key(key.trim())?, label_value(value.trim())?))
}

/// `<stem>-<hash of content>`. The result is a valid object name, and depends only on the two arguments.
pub fn hashed(stem: &str, content: &[u8]) -> String {
    suffixed(stem, &hex(&Sha256::digest(content)[..8]))
}

/// `<stem>-<suffix>`, with a long stem truncated. The result is a valid object name if the suffix has at most 52
/// letters and digits.
pub fn suffixed(stem: &str, suffix: &str) -> String {
    let stem: String = stem.chars().take(200).collect();
    format!("{}-{suffix}", stem.trim_end_matches(['-', '.']))
}

/// Two lower-case digits for each byte.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// An address to listen on. As in Go programs, `:8080` means every interface.
pub fn address(text: &str) -> Result<std::net::SocketAddr, String> {
    let port_alone = text.strip_prefix(':').filter(|port| !port.contains(':'));
    let text = port_alone.map_or(text.to_owned(), |port| format!("{}:{port}", every_interface()));
    text.replace("localhost", "127.0.0.1")
        .parse()
        .map_err(|_| "use an IP address and a port, such as 127.0.0.1:8080 or :8080".to_owned())
}

/// Prefers a dual-stack IPv6 socket, which serves both IPv4 and IPv6 Pods.
fn every_interface() -> &'static str {
    let is_dual_stack = std::net::UdpSocket::bind("[::ffff:127.0.0.1]:0").is_ok();
    if is_dual_stack { "[::]" } else { "0.0.0.0" }
}

/// The address of a server, with no login, query or fragment.
pub fn https_url(text: &str) -> Result<String, String> {
    let is_https = text.parse::<http::Uri>().is_ok_and(|url| url.scheme_str() == Some("https") && url.host().is_some());
    if is_https && !text.contains(['?', '#', '@']) {
        return Ok(text.trim_end_matches('/').to_owned());
    }
    Err("write an address such as https://east.example.com:6443".to_owned())
}

/// A length of time, such as `30s` or `5m`.
pub fn duration(text: &str) -> Result<std::time::Duration, String> {
    let duration = text.parse::<jiff::SignedDuration>().ok().and_then(|duration| duration.try_into().ok());
    duration.ok_or_else(|| "use a number with a unit, such as 30s or 5m".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_could_change_a_url_are_refused() {
        for name in ["", "..", "a/b", "a?watch=1", "a b", "A", "-a", "a.", "é"] {
            assert!(subdomain(name).is_err() && label(name).is_err(), "{name}");
        }
        assert!(subdomain("a.b-c").is_ok() && label("a.b").is_err());
    }

    #[test]
    fn a_port_alone_is_every_interface() {
        let parsed = address(":8080").unwrap();
        assert!(parsed.ip().is_unspecified() && parsed.port() == 8080);
        assert_eq!(address("localhost:80"), Ok(([127, 0, 0, 1], 80).into()));
    }

    #[test]
    fn a_hashed_name_is_valid_wherever_its_stem_is_truncated() {
        for stem in ["a".to_owned(), "a.".repeat(126) + "a", "a".repeat(253)] {
            assert!(subdomain(&hashed(&stem, b"content")).is_ok());
        }
    }
}
