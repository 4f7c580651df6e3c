//! Divides a bundle between the Work and payload Secrets.

use fleetcast_actors::api::MAX_UNPACKED_BYTES;
use fleetcast_actors::internal::EncodedPayload;
use serde_json::Value;

use crate::cli::files::{Manifest, Origin};

/// If the manifests are larger than this, all of them go into payloads. Each status write stores the whole Work again,
/// and a WorkSet has a Work for each member.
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
}

/// A bundle, divided between the Work and Secrets.
#[derive(Default)]
pub struct Packed {
    pub inline: Vec<Value>,
    pub payloads: Vec<EncodedPayload>,
    /// Whether the bundle lists a Secret.
    pub has_secrets: bool,
}

/// Puts the bundle's Secrets into payloads. If the bundle is large, the other manifests go into payloads too. The same
/// input gives the same result.
pub fn pack(manifests: Vec<Manifest>) -> Result<Packed, Error> {
    let (secrets, others): (Vec<_>, Vec<_>) =
        manifests.into_iter().partition(|manifest| manifest.group().is_empty() && manifest.kind() == "Secret");
    let other_bytes = json_bytes(&others);
    if other_bytes + json_bytes(&secrets) > MAX_UNPACKED_BYTES {
        return Err(Error::BundleTooLarge);
    }
    let mut packed = Packed { inline: Vec::new(), payloads: Vec::new(), has_secrets: !secrets.is_empty() };
    if other_bytes <= MAX_INLINE_BYTES {
        packed.inline = others.iter().map(Manifest::value).collect();
    } else {
        split(&others, &mut packed.payloads)?;
    }
    if packed.has_secrets {
        split(&secrets, &mut packed.payloads)?;
    }
    Ok(packed)
}

/// The size of the manifests as a JSON array.
fn json_bytes(manifests: &[Manifest]) -> usize {
    1 + manifests.iter().map(|manifest| manifest.json.get().len() + 1).sum::<usize>().max(1)
}

/// Halves `manifests` until each part fits a Secret.
fn split(manifests: &[Manifest], payloads: &mut Vec<EncodedPayload>) -> Result<(), Error> {
    let texts: Vec<_> = manifests.iter().map(|manifest| &manifest.json).collect();
    let payload = EncodedPayload::new(&texts).map_err(Error::Pack)?;
    match manifests {
        _ if payload.compressed_bytes() <= MAX_SECRET_BYTES => payloads.push(payload),
        [only] => return Err(Error::ObjectTooLarge { origin: only.origin.clone(), object: only.title() }),
        _ => {
            let (front, back) = manifests.split_at(manifests.len() / 2);
            split(front, payloads)?;
            split(back, payloads)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use flate2::read::GzDecoder;
    use fleetcast_actors::api::MANIFESTS_SECRET_KEY;
    use serde_json::json;

    use super::*;

    fn manifest(kind: &str, name: &str, data: &str) -> Manifest {
        let value = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "data": {"key": data}});
        Manifest::new(&value, Origin { file: "app.yaml".into(), line: 1 }).unwrap()
    }

    fn noise(seed: u64, bytes: usize) -> String {
        let mut random = fastrand::Rng::with_seed(seed);
        std::iter::repeat_with(|| random.alphanumeric()).take(bytes).collect()
    }

    fn names_in(payload: &EncodedPayload) -> Vec<String> {
        let secret = payload.secret("web");
        let gzip = &secret.data.as_ref().unwrap()[MANIFESTS_SECRET_KEY].0;
        assert!(gzip.len() <= MAX_SECRET_BYTES);
        let objects: Vec<Value> = serde_json::from_reader(std::io::BufReader::new(GzDecoder::new(&gzip[..]))).unwrap();
        objects.iter().map(|object| object["metadata"]["name"].as_str().unwrap().to_owned()).collect()
    }

    #[test]
    fn only_secrets_leave_a_small_bundle() {
        let pack = |data| pack(vec![manifest("Secret", "a", data), manifest("ConfigMap", "b", "")]).unwrap();
        let packed = pack("one");
        assert_eq!(packed.inline, [manifest("ConfigMap", "b", "").value()]);
        assert_eq!(packed.payloads.iter().map(names_in).collect::<Vec<_>>(), [["a"]]);
        assert_eq!(packed.payloads[0].secret("web"), pack("one").payloads[0].secret("web"));
        assert_ne!(packed.payloads[0].json(), pack("two").payloads[0].json());
    }

    #[test]
    fn a_large_bundle_is_split_in_order_over_secrets_that_fit() {
        let manifests = (0..3).map(|n| manifest("ConfigMap", &n.to_string(), &noise(n, 500_000)));
        let packed = pack(manifests.collect()).unwrap();
        assert!(packed.inline.is_empty());
        assert_eq!(packed.payloads.iter().map(names_in).collect::<Vec<_>>(), [vec!["0"], vec!["1", "2"]]);
    }

    #[test]
    fn an_oversized_object_or_bundle_is_refused() {
        let object = pack(vec![manifest("ConfigMap", "a", &noise(1, 1_500_000))]);
        assert!(matches!(object, Err(Error::ObjectTooLarge { object, .. }) if object == "ConfigMap/a"));
        let bundle = pack((0..16).map(|_| manifest("ConfigMap", "a", &"a".repeat(MAX_UNPACKED_BYTES / 16))).collect());
        assert!(matches!(bundle, Err(Error::BundleTooLarge)));
    }
}
