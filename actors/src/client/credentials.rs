//! A user's token or client certificate, cached and renewed as client-go does it.
//!
//! A file is read again each minute, and a plugin's answer lasts until it expires. After a 401 either is fetched again.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::HeaderValue;
use jiff::Timestamp;
use kube::config::AuthInfo;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;

use super::{ConnectError, exec_plugin, tls::ClientIdentity};
use crate::{object::identity::digest, runtime::Backoff};

const FILE_LIFETIME: Duration = Duration::from_secs(60);
/// The cap of the back-off between fetches, so that a plugin that fails, or whose token is refused, runs seldom.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Credential {
    pub authorization: Option<HeaderValue>,
    pub identity: Option<ClientIdentity>,
    pub expires: Option<Timestamp>,
}

pub(crate) struct CredentialCache {
    user: AuthInfo,
    state: Arc<tokio::sync::Mutex<State>>,
}

struct State {
    last: Option<Result<Arc<Credential>, ConnectError>>,
    /// Nothing is fetched before this time.
    paused_until: Instant,
    backoff: Backoff,
}

impl CredentialCache {
    /// All clients of one server and user share a plugin's answer, since a plugin can be slow or can ask for a login.
    pub(super) fn of(config: &kube::Config) -> Arc<Self> {
        static WITH_PLUGINS: Mutex<BTreeMap<String, Weak<CredentialCache>>> = Mutex::new(BTreeMap::new());
        let backoff = Backoff::new(Duration::from_millis(500), LONGEST_PAUSE);
        let state = Arc::new(State { last: None, paused_until: Instant::now(), backoff }.into());
        let new = Arc::new(Self { user: config.auth_info.clone(), state });
        if config.auth_info.exec.is_none() {
            return new;
        }
        let mut shared = WITH_PLUGINS.lock();
        shared.retain(|_, cache| cache.strong_count() > 0);
        // kube leaves this out when it serializes the user.
        let cluster = config.auth_info.exec.as_ref().map(|plugin| &plugin.cluster);
        let key = digest(&serde_json::json!([config.cluster_url.to_string(), config.auth_info, cluster]).to_string());
        shared.entry(key).or_insert_with(|| Arc::downgrade(&new)).upgrade().unwrap_or(new)
    }

    /// The credential to send. Pass one that the server has answered with 401 as `refused`.
    pub(super) async fn get(
        self: &Arc<Self>,
        refused: Option<&Arc<Credential>>,
    ) -> Result<Arc<Credential>, ConnectError> {
        let mut state = self.state.clone().lock_owned().await;
        if let Some(last) = &state.last {
            let is_usable = last.as_ref().is_ok_and(|last| {
                !refused.is_some_and(|refused| Arc::ptr_eq(refused, last))
                    && last.expires.is_none_or(|expires| Timestamp::now() < expires)
            });
            if is_usable || Instant::now() < state.paused_until {
                return last.clone();
            }
        }
        // In a task of its own, so that a slow plugin finishes although the request that needed it has timed out.
        let cache = self.clone();
        let fetching = tokio::spawn(async move {
            let mut fetched = fetch(&cache.user).await.map(Arc::new);
            // While files are replaced, one can be missing or empty, and a certificate can be newer than its key.
            if let (Err(_), Some(Ok(last)), None) = (&fetched, &state.last, &cache.user.exec) {
                fetched = Ok(last.clone());
            }
            if state.paused_until.elapsed() > LONGEST_PAUSE {
                state.backoff.reset();
            }
            // The first credential may be refused at once, and is then renewed at once.
            let pause =
                if state.last.is_none() && fetched.is_ok() { Duration::ZERO } else { state.backoff.next_delay() };
            state.paused_until = Instant::now() + pause;
            state.last.insert(fetched).clone()
        });
        fetching.await.unwrap_or(Err(ConnectError::Token))
    }
}

/// The fields of a kubeconfig's user, with their secrets readable.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct User {
    token: String,
    #[serde(rename = "tokenFile")]
    token_file: String,
    username: String,
    password: String,
    client_certificate: String,
    client_certificate_data: String,
    client_key: String,
    client_key_data: String,
}

async fn fetch(auth_info: &AuthInfo) -> Result<Credential, ConnectError> {
    let mut fields = serde_json::json!(auth_info);
    crate::object::pointer::drop_nulls(&mut fields);
    let user: User = serde_json::from_value(fields).unwrap_or_default();
    let certificate = inline_or_file(&user.client_certificate_data, &user.client_certificate, "client-certificate")?;
    let identity = match (certificate, inline_or_file(&user.client_key_data, &user.client_key, "client-key")?) {
        (Some(certificate), Some(key)) => Some(ClientIdentity::from_pem(&certificate, &key)?),
        (None, _) => None,
        (Some(_), None) => return Err(ConnectError::ClientPem),
    };
    let token = match inline_or_file("", &user.token_file, "tokenFile") {
        Ok(Some(file)) if file.trim_ascii().is_empty() && user.token.is_empty() => {
            return Err(ConnectError::EmptyTokenFile(user.token_file));
        }
        Ok(Some(file)) if !file.trim_ascii().is_empty() => String::from_utf8(file).map_err(|_| ConnectError::Token)?,
        Err(error) if user.token.is_empty() => return Err(error),
        _ => user.token,
    };
    let authorization = match (token.trim(), user.username.as_str()) {
        ("", "") => None,
        ("", name) => Some(authorization("Basic", &STANDARD.encode(format!("{name}:{}", user.password)))?),
        (token, _) => Some(authorization("Bearer", token)?),
    };
    if let Some(plugin) = auth_info.exec.as_ref().filter(|_| authorization.is_none() && identity.is_none()) {
        return exec_plugin::run(plugin).await;
    }
    let has_files = [&user.token_file, &user.client_certificate, &user.client_key].iter().any(|path| !path.is_empty());
    Ok(Credential { authorization, identity, expires: has_files.then(|| Timestamp::now() + FILE_LIFETIME) })
}

pub(super) fn authorization(scheme: &str, secret: &str) -> Result<HeaderValue, ConnectError> {
    let mut value = HeaderValue::try_from(format!("{scheme} {secret}")).map_err(|_| ConnectError::Token)?;
    value.set_sensitive(true);
    Ok(value)
}

/// The content of a kubeconfig's `field`, which is given as base64 or as a file. Empty text means that it is not set.
pub(super) fn inline_or_file(base64: &str, path: &str, field: &'static str) -> Result<Option<Vec<u8>>, ConnectError> {
    if !base64.is_empty() {
        let decoded = STANDARD.decode(base64.split_ascii_whitespace().collect::<String>());
        decoded.map(Some).map_err(|_| ConnectError::Base64(field))
    } else if !path.is_empty() {
        std::fs::read(path).map(Some).map_err(|error| ConnectError::File {
            field,
            path: path.to_owned(),
            cause: error.kind(),
        })
    } else {
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_token_file_that_is_empty_for_a_moment_leaves_the_last_token_in_use() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut config = kube::Config::new(http::Uri::from_static("https://127.0.0.1"));
        config.auth_info.token_file = Some(file.path().display().to_string());
        let cache = CredentialCache::of(&config);
        assert!(matches!(cache.get(None).await, Err(ConnectError::EmptyTokenFile(_))));

        let mut last = None;
        for (content, expected) in [("first\n", "Bearer first"), ("", "Bearer first"), ("second", "Bearer second")] {
            std::fs::write(file.path(), content).unwrap();
            tokio::time::advance(2 * LONGEST_PAUSE).await;
            let renewed = cache.get(last.as_ref()).await.unwrap();
            assert_eq!(last.insert(renewed).authorization.as_ref().unwrap(), expected);
        }
    }
}
