//! The Secrets that carry what does not belong inside a Work.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use fleetcast_actors::api::annotations::{COLLECT, COLLECT_LATER};
use fleetcast_actors::api::{MANIFESTS_SECRET_KEY, MANIFESTS_SECRET_TYPE, MAX_UNPACKED_BYTES, PAYLOAD_LABEL};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use crate::cli::files::{Manifest, Origin};
use crate::cli::server::{self, Objects};
use crate::names;

/// Past this, all manifests leave the Work: each status write stores the Work whole, and a set has one for each member.
const MAX_INLINE_BYTES: usize = 128 << 10;
/// The most data that Kubernetes allows in a Secret.
const MAX_SECRET_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the bundle is over its limit of {} MiB as JSON; split it", MAX_UNPACKED_BYTES >> 20)]
    BundleTooLarge,
    #[error("{origin}: {object} does not fit a Secret's 1 MiB even when compressed; make it smaller")]
    ObjectTooLarge { origin: Origin, object: String },
    #[error("cannot pack the manifests")]
    Pack(#[source] std::io::Error),
    #[error("the hub has a Secret {0:?} that `fleetcast apply` did not make; remove it, or choose another name")]
    NameTaken(String),
    #[error(transparent)]
    Server(#[from] server::Error),
}

/// A bundle, divided between the Work and Secrets.
pub struct Packed {
    pub inline: Vec<Value>,
    pub secrets: Vec<Secret>,
}

/// Moves Secrets out of the bundle `name`, and all else too if it is large. The same input gives the same result.
pub fn pack(name: &str, manifests: Vec<Manifest>) -> Result<Packed, Error> {
    let (private, public): (Vec<_>, Vec<_>) =
        manifests.into_iter().partition(|manifest| manifest.group().is_empty() && manifest.kind() == "Secret");
    let public_bytes = encode(&public)?.len();
    if public_bytes + encode(&private)?.len() > MAX_UNPACKED_BYTES {
        return Err(Error::BundleTooLarge);
    }
    let mut packed = Packed { inline: Vec::new(), secrets: Vec::new() };
    if public_bytes <= MAX_INLINE_BYTES {
        packed.inline = public.into_iter().map(|manifest| manifest.value).collect();
    } else {
        split(name, &public, &mut packed.secrets)?;
    }
    if !private.is_empty() {
        split(name, &private, &mut packed.secrets)?;
    }
    Ok(packed)
}

fn encode(manifests: &[Manifest]) -> Result<Vec<u8>, Error> {
    let values: Vec<&Value> = manifests.iter().map(|manifest| &manifest.value).collect();
    serde_json::to_vec(&values).map_err(|error| Error::Pack(error.into()))
}

/// Halves `manifests` until each part fits a Secret.
fn split(name: &str, manifests: &[Manifest], secrets: &mut Vec<Secret>) -> Result<(), Error> {
    let json = encode(manifests)?;
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    let gzip = encoder.write_all(&json).and_then(|()| encoder.finish()).map_err(Error::Pack)?;
    match manifests {
        _ if gzip.len() <= MAX_SECRET_BYTES => secrets.push(Secret {
            metadata: ObjectMeta {
                name: Some(names::hashed(name, &json)),
                labels: Some([(PAYLOAD_LABEL.to_owned(), "true".to_owned())].into()),
                ..ObjectMeta::default()
            },
            type_: Some(MANIFESTS_SECRET_TYPE.to_owned()),
            immutable: Some(true),
            data: Some([(MANIFESTS_SECRET_KEY.to_owned(), ByteString(gzip))].into()),
            ..Secret::default()
        }),
        [only] => return Err(Error::ObjectTooLarge { origin: only.origin.clone(), object: only.title() }),
        _ => {
            let (front, back) = manifests.split_at(manifests.len() / 2);
            split(name, front, secrets)?;
            split(name, back, secrets)?;
        }
    }
    Ok(())
}

/// Puts `payload` on the hub ahead of its Work, and tells the manager to leave it be. Returns it as stored.
pub async fn hold(secrets: &Objects<Secret>, payload: &Secret, in_use: bool) -> Result<Secret, Error> {
    let name = payload.name_any();
    match secrets.get(&name).await? {
        Some(stored) if !stored.labels().contains_key(PAYLOAD_LABEL) => return Err(Error::NameTaken(name)),
        Some(stored) if in_use => return Ok(stored),
        // The new resourceVersion also defeats a deletion that the manager has decided on.
        Some(_) => {
            if let Some(stored) = secrets.merge(&name, collect(COLLECT_LATER)).await? {
                return Ok(stored);
            }
        }
        None => {}
    }
    let mut payload = payload.clone();
    payload.annotations_mut().insert(COLLECT.to_owned(), COLLECT_LATER.to_owned());
    match secrets.put(&payload).await {
        // Another `apply` of the same content got there first.
        Err(error) if error.code() == Some(409) => Ok(secrets.get(&name).await?.ok_or(error)?),
        created => Ok(created?),
    }
}

/// Lets the manager delete a held payload once nothing names it.
pub async fn release(secrets: &Objects<Secret>, payload: &Secret, stored: &Secret) -> Result<(), Error> {
    let uid = stored.uid().unwrap_or_default();
    if stored.annotations().get(COLLECT) != Some(&uid)
        && secrets.merge(&stored.name_any(), collect(&uid)).await?.is_none()
    {
        // It was deleted in between, and the Work needs it.
        let stored = hold(secrets, payload, true).await?;
        secrets.merge(&stored.name_any(), collect(&stored.uid().unwrap_or_default())).await?;
    }
    Ok(())
}

fn collect(value: &str) -> Value {
    json!({"metadata": {"annotations": {COLLECT: value}}})
}

#[cfg(test)]
mod tests {
    use flate2::read::GzDecoder;

    use super::*;

    fn manifest(kind: &str, name: &str, data: &str) -> Manifest {
        let value = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "data": {"key": data}});
        Manifest { value, origin: Origin { file: "app.yaml".into(), line: 1 } }
    }

    fn noise(seed: u64, bytes: usize) -> String {
        let mut random = fastrand::Rng::with_seed(seed);
        std::iter::repeat_with(|| random.alphanumeric()).take(bytes).collect()
    }

    fn names_in(secret: &Secret) -> Vec<String> {
        let gzip = &secret.data.as_ref().unwrap()[MANIFESTS_SECRET_KEY].0;
        assert!(gzip.len() <= MAX_SECRET_BYTES);
        let objects: Vec<Value> = serde_json::from_reader(std::io::BufReader::new(GzDecoder::new(&gzip[..]))).unwrap();
        objects.iter().map(|object| object["metadata"]["name"].as_str().unwrap().to_owned()).collect()
    }

    #[test]
    fn only_secrets_leave_a_small_bundle_under_a_name_that_follows_their_content() {
        let pack = |data| pack("web", vec![manifest("Secret", "a", data), manifest("ConfigMap", "b", "")]).unwrap();
        let packed = pack("one");
        assert_eq!(packed.inline, [manifest("ConfigMap", "b", "").value]);
        assert_eq!(packed.secrets.iter().map(names_in).collect::<Vec<_>>(), [["a"]]);
        assert_eq!(packed.secrets, pack("one").secrets);
        assert_ne!(packed.secrets[0].name_any(), pack("two").secrets[0].name_any());
    }

    #[test]
    fn a_large_bundle_is_split_in_order_over_secrets_that_fit() {
        let manifests = (0..3).map(|n| manifest("ConfigMap", &n.to_string(), &noise(n, 500_000)));
        let packed = pack("web", manifests.collect()).unwrap();
        assert!(packed.inline.is_empty());
        assert_eq!(packed.secrets.iter().map(names_in).collect::<Vec<_>>(), [vec!["0"], vec!["1", "2"]]);
    }

    #[test]
    fn what_cannot_fit_is_refused() {
        let object = pack("web", vec![manifest("ConfigMap", "a", &noise(1, 1_500_000))]);
        assert!(matches!(object, Err(Error::ObjectTooLarge { object, .. }) if object == "ConfigMap/a"));
        let bundle = pack("web", vec![manifest("ConfigMap", "a", &"a".repeat(MAX_UNPACKED_BYTES))]);
        assert!(matches!(bundle, Err(Error::BundleTooLarge)));
    }
}
