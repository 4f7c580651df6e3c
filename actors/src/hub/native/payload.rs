//! The manifests in a Secret that `manifestsFrom` names.

use std::{io::Read, sync::Arc};

use flate2::read::MultiGzDecoder;
use k8s_openapi::api::core::v1::Secret;
use serde::de::{Deserializer, Error, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::{
    api::{MANIFESTS_SECRET_KEY, MAX_MANIFESTS, MAX_UNPACKED_BYTES},
    rules::manifest::Manifest,
};

pub(super) struct Payload {
    pub manifests: Vec<Arc<Manifest>>,
    pub unpacked_bytes: usize,
}

pub(super) fn too_large() -> String {
    format!(
        "the manifests unpack to more than the limit of {} MiB; split them over several Works",
        MAX_UNPACKED_BYTES >> 20
    )
}

/// No error quotes the contents.
pub(super) fn unpack(secret: Secret) -> Result<Payload, String> {
    if secret.immutable != Some(true) {
        return Err("it must have immutable: true, so that a change of manifests is a change of the Work".to_owned());
    }
    let packed = secret.data.as_ref().and_then(|data| data.get(MANIFESTS_SECRET_KEY));
    let packed = packed.ok_or_else(|| format!("it has no key {MANIFESTS_SECRET_KEY}"))?;
    let mut json = Vec::new();
    MultiGzDecoder::new(&*packed.0)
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
    Ok(Payload { manifests, unpacked_bytes: json.len() })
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

    fn unpacked(json: &[u8]) -> Result<usize, String> {
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(json).unwrap();
        let data = [(MANIFESTS_SECRET_KEY.to_owned(), ByteString(packer.finish().unwrap()))].into();
        unpack(Secret { immutable: Some(true), data: Some(data), ..Secret::default() })
            .map(|payload| payload.manifests.len())
    }

    #[test]
    fn a_payload_is_a_bounded_array_and_is_never_quoted() {
        assert_eq!(unpacked(b"\xEF\xBB\xBF[\r\n{}, {}]\r\n"), Ok(2));
        assert_eq!(unpacked(&vec![b' '; MAX_UNPACKED_BYTES + 1]), Err(too_large()));
        for bad in ["\"hunter2\"".to_owned(), "[{}] hunter2".to_owned(), format!("[{}0]", "0,".repeat(MAX_MANIFESTS))] {
            let error = unpacked(bad.as_bytes()).unwrap_err();
            assert!(error.contains("JSON array") && !error.contains("hunter2"), "{error}");
        }
    }
}
