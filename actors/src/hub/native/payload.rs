//! The manifests in a Secret that `manifestsFrom` names.

use std::{cell::LazyCell, io::Read, rc::Rc, sync::Arc};

use flate2::read::MultiGzDecoder;
use k8s_openapi::api::core::v1::Secret;
use serde::de::{Deserializer, Error, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::{
    api::{MANIFESTS_SECRET_KEY, MAX_MANIFESTS, MAX_UNPACKED_BYTES},
    hub::secrets::unusable,
    rules::manifest::Manifest,
};

/// It stays packed until a Work has room for it, so that one which names too much is refused at little cost.
pub(super) struct Payload(Lazy<Result<Unpacked, String>>);

type Lazy<T> = LazyCell<T, Box<dyn FnOnce() -> T>>;

struct Unpacked {
    manifests: Vec<Arc<Manifest>>,
    bytes: usize,
}

impl Payload {
    pub fn read(secret: Secret) -> Result<Self, String> {
        if secret.immutable != Some(true) {
            return Err(
                "it must have immutable: true, so that a change of manifests is a change of the Work".to_owned()
            );
        }
        let packed = secret.data.and_then(|mut data| data.remove(MANIFESTS_SECRET_KEY));
        let packed = packed.ok_or_else(|| format!("it has no key {MANIFESTS_SECRET_KEY}"))?;
        let name = secret.metadata.name.unwrap_or_default();
        Ok(Self(LazyCell::new(Box::new(move || unpack(&packed.0).map_err(|why| unusable(&name, &why))))))
    }
}

/// The manifests of one Work's payloads, in order.
pub(super) fn manifests_of(payloads: &[Rc<Payload>]) -> Result<Vec<Arc<Manifest>>, String> {
    let (mut manifests, mut bytes) = (Vec::new(), 0);
    for payload in payloads {
        let unpacked = payload.0.as_ref().map_err(String::clone)?;
        bytes += unpacked.bytes;
        if bytes > MAX_UNPACKED_BYTES {
            return Err(too_large());
        }
        manifests.extend_from_slice(&unpacked.manifests);
    }
    Ok(manifests)
}

fn too_large() -> String {
    format!(
        "the manifests unpack to more than the limit of {} MiB; split them over several Works",
        MAX_UNPACKED_BYTES >> 20
    )
}

/// No error quotes the contents.
fn unpack(packed: &[u8]) -> Result<Unpacked, String> {
    let mut json = Vec::new();
    MultiGzDecoder::new(packed)
        .take(MAX_UNPACKED_BYTES as u64 + 1)
        .read_to_end(&mut json)
        .map_err(|_| format!("its key {MANIFESTS_SECRET_KEY} is not a whole gzip file"))?;
    if json.len() > MAX_UNPACKED_BYTES {
        return Err(too_large());
    }
    let mut decoder = serde_json::Deserializer::from_slice(json.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&json));
    let manifests = decoder.deserialize_seq(Manifests).and_then(|manifests| decoder.end().map(|()| manifests));
    let manifests = manifests.map_err(|error| {
        let (line, column) = (error.line(), error.column());
        format!("it must unpack to a JSON array of at most {MAX_MANIFESTS} manifests, and does not at line {line}, column {column}")
    })?;
    Ok(Unpacked { manifests, bytes: json.len() })
}

/// Stops at the limit, so that a few bytes cannot unpack to millions of entries.
struct Manifests;

impl<'de> Visitor<'de> for Manifests {
    type Value = Vec<Arc<Manifest>>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut manifests = Vec::new();
        while let Some(item) = items.next_element::<&RawValue>()? {
            if manifests.len() == MAX_MANIFESTS {
                return Err(A::Error::custom("too many"));
            }
            manifests.push(Manifest::parse(item.get()));
        }
        Ok(manifests)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::{Compression, write::GzEncoder};
    use k8s_openapi::ByteString;

    use super::*;

    fn payload(json: &[u8]) -> Rc<Payload> {
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(json).unwrap();
        let data = [(MANIFESTS_SECRET_KEY.to_owned(), ByteString(packer.finish().unwrap()))].into();
        let mut secret = Secret { immutable: Some(true), data: Some(data), ..Secret::default() };
        secret.metadata.name = Some("bundle".to_owned());
        Rc::new(Payload::read(secret).unwrap())
    }

    fn unpacked(json: &[u8]) -> Result<usize, String> {
        manifests_of(&[payload(json)]).map(|manifests| manifests.len())
    }

    #[test]
    fn nothing_is_unpacked_once_the_sum_is_over_the_limit() {
        let half = payload(format!("[{{}}{}]", " ".repeat(MAX_UNPACKED_BYTES / 2 - 4)).as_bytes());
        let payloads = [half.clone(), half, payload(b"[{}]"), payload(b"[{}]")];
        assert_eq!(manifests_of(&payloads[..2]).map(|manifests| manifests.len()), Ok(2));
        assert_eq!(manifests_of(&payloads).err(), Some(too_large()));
        assert!(LazyCell::get(&payloads[3].0).is_none());
    }

    #[test]
    fn a_payload_is_a_bounded_array_and_is_never_quoted() {
        assert_eq!(unpacked(b"\xEF\xBB\xBF[\r\n{}, {}]\r\n"), Ok(2));
        assert_eq!(unpacked(&vec![b' '; MAX_UNPACKED_BYTES + 1]), Err(unusable("bundle", &too_large())));
        for bad in ["\"hunter2\"".to_owned(), "[{}] hunter2".to_owned(), format!("[{}0]", "0,".repeat(MAX_MANIFESTS))] {
            let error = unpacked(bad.as_bytes()).unwrap_err();
            assert!(error.contains("JSON array") && !error.contains("hunter2"), "{error}");
        }
    }
}
