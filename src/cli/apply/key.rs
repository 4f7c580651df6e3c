//! The HMAC key that payloads are named with.
//!
//! Whoever may read a Work sees the names of its payloads. If a name were a plain hash, a reader could use the name to
//! confirm a guessed password. So a name is `<bundle>-<salt><tag>`, where the tag is an HMAC of the salt and the
//! content. Without the key, nobody can match a name to some content, or tell that two payloads are equal.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use fleetcast_actors::api::{PAYLOAD_KEY_SECRET, PAYLOAD_KEY_SECRET_TYPE};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};

use crate::cli::server::{self, Objects};
use crate::names;

/// Where the hub's Secret holds the key.
const DATA_KEY: &str = "key";
const KEY_BYTES: usize = 32;
/// Bounds the read, because the path may be a device such as `/dev/urandom`.
const MAX_FILE_BYTES: usize = 4096;
/// The length of the salt, and also of the tag.
const PART_BYTES: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot get random bytes from the operating system")]
    Random,
    #[error("cannot read the --payload-key file {0:?}")]
    ReadFile(PathBuf, #[source] std::io::Error),
    #[error(
        "the --payload-key file {0:?} must have {KEY_BYTES} to {MAX_FILE_BYTES} bytes; \
         make one with `openssl rand -hex 32`"
    )]
    FileSize(PathBuf),
    #[error(
        "the hub's Secret {PAYLOAD_KEY_SECRET:?} is not a key that `fleetcast apply` made; \
         have an administrator delete it, and apply again"
    )]
    NotAKey,
    #[error(
        "a bundle with Secrets, or a large one, needs the rights of the role fleetcast-edit, or for `diff` of fleetcast-preview"
    )]
    Denied(#[source] server::Error),
    #[error(transparent)]
    Server(server::Error),
}

impl From<server::Error> for Error {
    fn from(error: server::Error) -> Self {
        if error.is_refused_by_rbac() { Self::Denied(error) } else { Self::Server(error) }
    }
}

pub struct PayloadKey(hmac::Key);

impl PayloadKey {
    fn new(bytes: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, bytes))
    }

    /// A key that is stored nowhere.
    pub fn random() -> Result<Self, Error> {
        Ok(Self::new(&random::<KEY_BYTES>()?))
    }

    pub fn from_file(path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| Error::ReadFile(path.to_owned(), error))?;
        if !(KEY_BYTES..=MAX_FILE_BYTES).contains(&bytes.len()) {
            return Err(Error::FileSize(path.to_owned()));
        }
        Ok(Self::new(&bytes))
    }

    /// The key of a hub namespace. Creates it if the namespace has none.
    pub async fn of_namespace(secrets: &Objects<Secret>) -> Result<Self, Error> {
        let stored = match secrets.get(PAYLOAD_KEY_SECRET).await? {
            Some(stored) => stored,
            None => match secrets.put(&new_secret()?).await {
                // Another `apply` created it first.
                Err(error) if error.is_already_exists() => secrets.get(PAYLOAD_KEY_SECRET).await?.ok_or(error)?,
                created => created?,
            },
        };
        let has_type = stored.type_.as_deref() == Some(PAYLOAD_KEY_SECRET_TYPE);
        match stored.data.unwrap_or_default().get(DATA_KEY) {
            Some(ByteString(bytes)) if has_type && bytes.len() >= KEY_BYTES => Ok(Self::new(bytes)),
            _ => Err(Error::NotAKey),
        }
    }

    /// A name that no payload has had before.
    pub fn unique_name(&self, bundle: &str, content: &[u8]) -> Result<String, Error> {
        Ok(self.name(bundle, &names::hex(&random::<PART_BYTES>()?), content))
    }

    /// A name that depends only on the key, the bundle and the content.
    pub fn stable_name(&self, bundle: &str, content: &[u8]) -> String {
        let salt = self.tag(&[b"salt", bundle.as_bytes(), content]);
        self.name(bundle, &salt, content)
    }

    /// Whether `name` was made with this key, for this bundle and content.
    pub fn is_name_of(&self, name: &str, bundle: &str, content: &[u8]) -> bool {
        let salt = name.rsplit('-').next().and_then(|suffix| suffix.get(..2 * PART_BYTES));
        salt.is_some_and(|salt| self.name(bundle, salt, content) == name)
    }

    fn name(&self, bundle: &str, salt: &str, content: &[u8]) -> String {
        let tag = self.tag(&[b"name", salt.as_bytes(), content]);
        names::suffixed(bundle, &format!("{salt}{tag}"))
    }

    fn tag(&self, fields: &[&[u8]]) -> String {
        let mut context = hmac::Context::with_key(&self.0);
        for field in fields {
            context.update(field);
            context.update(b"\n");
        }
        names::hex(&context.sign().as_ref()[..PART_BYTES])
    }
}

fn new_secret() -> Result<Secret, Error> {
    Ok(Secret {
        metadata: ObjectMeta { name: Some(PAYLOAD_KEY_SECRET.to_owned()), ..ObjectMeta::default() },
        type_: Some(PAYLOAD_KEY_SECRET_TYPE.to_owned()),
        immutable: Some(true),
        data: Some([(DATA_KEY.to_owned(), ByteString(random::<KEY_BYTES>()?.into()))].into()),
        ..Secret::default()
    })
}

pub fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| Error::Random)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_key_matches_a_name_to_its_content() {
        let (key, other_key) = (PayloadKey::random().unwrap(), PayloadKey::random().unwrap());
        for bundle in ["web".to_owned(), "a.".repeat(126) + "a"] {
            for name in [key.unique_name(&bundle, b"one").unwrap(), key.stable_name(&bundle, b"one")] {
                assert!(names::subdomain(&name).is_ok(), "{name}");
                assert!(key.is_name_of(&name, &bundle, b"one"));
                assert!(!key.is_name_of(&name, &bundle, b"two"));
                assert!(!other_key.is_name_of(&name, &bundle, b"one"));
            }
        }
        for name in ["", "web", "web-éééééééaé", &names::hashed("web", b"one")] {
            assert!(!key.is_name_of(name, "web", b"one"), "{name}");
        }
    }

    #[test]
    fn names_do_not_show_that_two_payloads_are_equal() {
        let key = PayloadKey::random().unwrap();
        let tag = |name: String| name[name.len() - 2 * PART_BYTES..].to_owned();
        assert_ne!(tag(key.unique_name("web", b"one").unwrap()), tag(key.unique_name("web", b"one").unwrap()));
        assert_ne!(tag(key.stable_name("web", b"one")), tag(key.stable_name("shop", b"one")));
    }

    /// If names changed, the next `apply` of every bundle would edit its Work. The expected value is from Python's
    /// `hmac`.
    #[test]
    fn a_name_is_a_stored_format() {
        assert_eq!(
            PayloadKey::new(&[b'k'; KEY_BYTES]).stable_name("web", b"[]"),
            "web-1d167fa9d743d049fa0e996cbf4ebbf0"
        );
    }
}
