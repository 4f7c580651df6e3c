//! Decides which requests come from the user's own browser.
//!
//! The token is the first segment of every path. A cookie would also be sent to every other server on loopback.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, Method};
use ring::rand::{SystemRandom, generate};
use subtle::ConstantTimeEq;

use super::Error;
use crate::names;

/// Long enough for a browser to start. Over SSH, none may ever use the token.
const SINGLE_USE_LIFETIME: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict<'a> {
    /// The rest of the path, after the token.
    Admit(&'a str),
    RedirectToRoot,
    Refuse(&'static str),
}

pub struct Guard {
    token: String,
    /// With the time when it expires.
    single_use_token: RefCell<Option<(String, Instant)>>,
}

fn new_token() -> Result<String, Error> {
    Ok(names::hex(&generate::<[u8; 16]>(&SystemRandom::new()).map_err(|_| Error::Random)?.expose()))
}

fn is_same_token(given: &str, expected: &str) -> bool {
    given.as_bytes().ct_eq(expected.as_bytes()).into()
}

impl Guard {
    pub fn new() -> Result<Self, Error> {
        Ok(Self { token: new_token()?, single_use_token: RefCell::default() })
    }

    pub fn root(&self) -> String {
        format!("/{}/", self.token)
    }

    /// A path that redirects to the root once. The browser is started with it, because every user of the machine can read a
    /// process's arguments.
    pub fn new_single_use_path(&self) -> Result<String, Error> {
        let token = new_token()?;
        self.single_use_token.replace(Some((token.clone(), Instant::now() + SINGLE_USE_LIFETIME)));
        Ok(format!("/{token}"))
    }

    pub fn check<'a>(&self, method: &Method, path: &'a str, headers: &HeaderMap) -> Verdict<'a> {
        // A site can point its own name at 127.0.0.1. Any port will do, because an SSH tunnel may change it.
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let Some(host) = host.filter(|host| matches!(host.host(), "127.0.0.1" | "localhost" | "[::1]")) else {
            return Verdict::Refuse("This server answers only to the names 127.0.0.1 and localhost.");
        };
        let is_from_own_page = match headers.get(ORIGIN) {
            Some(origin) => *origin == format!("http://{host}"),
            None => method.is_safe(),
        };
        if !is_from_own_page {
            return Verdict::Refuse("This request does not come from a page of this server.");
        }
        let path = path.strip_prefix('/').unwrap_or(path);
        let (token, rest) = path.split_once('/').map_or((path, None), |(token, rest)| (token, Some(rest)));
        if is_same_token(token, &self.token) {
            return rest.map_or(Verdict::RedirectToRoot, Verdict::Admit);
        }
        match self.single_use_token.borrow_mut().take_if(|(unused, _)| is_same_token(token, unused)) {
            Some((_, expires)) if Instant::now() < expires => Verdict::RedirectToRoot,
            _ => Verdict::Refuse("Open the address that `fleetcast ui` has printed. Each start has a new token."),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(host: &str, origin: &str) -> HeaderMap {
        let given = [(HOST, host), (ORIGIN, origin)].into_iter().filter(|(_, value)| !value.is_empty());
        given.map(|(name, value)| (name, value.parse().unwrap())).collect()
    }

    #[test]
    fn a_request_needs_the_token_a_loopback_name_and_its_own_origin() {
        let guard = Guard::new().unwrap();
        let page = &*format!("{}work", guard.root());
        let [get, post] = [&Method::GET, &Method::POST];
        for (method, path, host, origin, is_admitted) in [
            (get, page, "127.0.0.1:9", "", true),
            (get, page, "localhost:10", "", true),
            (post, page, "127.0.0.1:9", "http://127.0.0.1:9", true),
            (get, "/work", "127.0.0.1:9", "", false),
            (get, "//work", "127.0.0.1:9", "", false),
            (get, "/", "127.0.0.1:9", "", false),
            (get, &page[..20], "127.0.0.1:9", "", false),
            (get, page, "", "", false),
            (get, page, "example.com:9", "", false),
            (get, page, "localhost.example.com:9", "", false),
            (get, page, "127.0.0.1:9", "http://example.com", false),
            (post, page, "127.0.0.1:9", "", false),
            (post, page, "127.0.0.1:9", "null", false),
            (post, page, "127.0.0.1:9", "http://127.0.0.1:10", false),
        ] {
            match guard.check(method, path, &headers(host, origin)) {
                Verdict::Admit("work") if is_admitted => {}
                Verdict::Refuse(_) if !is_admitted => {}
                verdict => panic!("{method} {path} for {host:?} from {origin:?}: {verdict:?}"),
            }
        }
    }

    #[test]
    fn the_path_for_the_browser_works_once_and_expires() {
        let guard = Guard::new().unwrap();
        let path = guard.new_single_use_path().unwrap();
        assert!(!path.contains(&guard.token));
        let check = |path| guard.check(&Method::GET, path, &headers("localhost", ""));
        assert!(matches!(check("/other"), Verdict::Refuse(_)));
        assert_eq!(check(&path), Verdict::RedirectToRoot);
        assert!(matches!(check(&path), Verdict::Refuse(_)));
        guard.single_use_token.replace(Some(("late".to_owned(), Instant::now())));
        assert!(matches!(check("/late"), Verdict::Refuse(_)));
    }
}
