//! The stored format of a payload: a Secret that `manifestsFrom` names, with a gzipped JSON array of manifests.
//!
//! `fleetcast apply` encodes payloads, and the native hub decodes them.

use std::io::{self, Read, Write};

use flate2::{Compression, read::MultiGzDecoder, write::GzEncoder};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::api::ObjectMeta;
use serde::de::{Deserializer, Error, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{MANIFESTS_SECRET_KEY, MANIFESTS_SECRET_TYPE, MAX_MANIFESTS, MAX_UNPACKED_BYTES, PAYLOAD_LABEL};

/// The manifests that go into one Secret on the hub.
pub struct EncodedPayload {
    json: Vec<u8>,
    gzip: Vec<u8>,
}

impl EncodedPayload {
    /// Serialises and compresses `manifests`.
    pub fn new(manifests: &[impl serde::Serialize]) -> io::Result<Self> {
        let json = serde_json::to_vec(manifests)?;
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&json)?;
        let gzip = encoder.finish()?;
        Ok(Self { json, gzip })
    }

    /// The bytes to derive the Secret's name from. The compressed bytes can differ between releases.
    pub fn json(&self) -> &[u8] {
        &self.json
    }

    /// The size of the Secret's data.
    pub fn compressed_bytes(&self) -> usize {
        self.gzip.len()
    }

    /// The Secret that stores the payload.
    pub fn secret(&self, name: &str) -> Secret {
        Secret {
            metadata: ObjectMeta {
                name: Some(name.to_owned()),
                labels: Some([(PAYLOAD_LABEL.to_owned(), "true".to_owned())].into()),
                ..ObjectMeta::default()
            },
            type_: Some(MANIFESTS_SECRET_TYPE.to_owned()),
            immutable: Some(true),
            data: Some([(MANIFESTS_SECRET_KEY.to_owned(), ByteString(self.gzip.clone()))].into()),
            ..Secret::default()
        }
    }
}

pub(crate) struct DecodedPayload<M> {
    pub manifests: Vec<M>,
    pub unpacked_bytes: usize,
}

/// Why a Secret is not a usable payload. No message quotes the contents.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DecodeError {
    #[error("it must have immutable: true, so that a change of manifests is a change of the Work")]
    Mutable,
    #[error("it has no key {MANIFESTS_SECRET_KEY}")]
    MissingKey,
    #[error("its key {MANIFESTS_SECRET_KEY} is not a whole gzip file")]
    Gzip,
    #[error(
        "the manifests unpack to more than the limit of {} MiB; split them over several Works",
        MAX_UNPACKED_BYTES >> 20
    )]
    TooLarge,
    #[error("it must unpack to UTF-8 text; save the JSON as UTF-8 before you compress it")]
    Encoding,
    #[error(
        "it must unpack to a JSON array of at most {MAX_MANIFESTS} manifests, and does not at line {line}, column {column}"
    )]
    Json { line: usize, column: usize },
}

/// Takes the compressed manifests out of a Secret.
pub(crate) fn compressed_data(secret: Secret) -> Result<Vec<u8>, DecodeError> {
    if secret.immutable != Some(true) {
        return Err(DecodeError::Mutable);
    }
    let mut data = secret.data.unwrap_or_default();
    let ByteString(gzip) = data.remove(MANIFESTS_SECRET_KEY).ok_or(DecodeError::MissingKey)?;
    Ok(gzip)
}

/// Decompresses a payload, and calls `parse` with the JSON of each manifest.
pub(crate) fn decode<M>(gzip: &[u8], parse: fn(&str) -> M) -> Result<DecodedPayload<M>, DecodeError> {
    let mut bytes = Vec::new();
    let mut reader = MultiGzDecoder::new(gzip).take(MAX_UNPACKED_BYTES as u64 + 1);
    reader.read_to_end(&mut bytes).map_err(|_| DecodeError::Gzip)?;
    if bytes.len() > MAX_UNPACKED_BYTES {
        return Err(DecodeError::TooLarge);
    }
    let (json, is_malformed) = encoding_rs::UTF_8.decode_with_bom_removal(&bytes);
    if is_malformed {
        return Err(DecodeError::Encoding);
    }
    let json_error = |error: serde_json::Error| DecodeError::Json { line: error.line(), column: error.column() };
    let mut deserializer = serde_json::Deserializer::from_str(&json);
    let manifests = deserializer.deserialize_seq(ManifestsVisitor { parse }).map_err(json_error)?;
    deserializer.end().map_err(json_error)?;
    Ok(DecodedPayload { manifests, unpacked_bytes: bytes.len() })
}

/// Stops at [`MAX_MANIFESTS`], so that a few compressed bytes cannot become millions of manifests.
struct ManifestsVisitor<M> {
    parse: fn(&str) -> M,
}

impl<'de, M> Visitor<'de> for ManifestsVisitor<M> {
    type Value = Vec<M>;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let mut manifests = Vec::new();
        while let Some(item) = items.next_element::<&RawValue>()? {
            if manifests.len() == MAX_MANIFESTS {
                return Err(A::Error::custom("too many"));
            }
            manifests.push((self.parse)(item.get()));
        }
        Ok(manifests)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_encoded_payload_decodes_to_the_same_manifests() {
        let payload = EncodedPayload::new(&[&json!({"a": "é"}), &json!({})]).unwrap();
        assert_eq!(payload.json(), r#"[{"a":"é"},{}]"#.as_bytes());
        let gzip = compressed_data(payload.secret("web")).unwrap();
        let decoded = decode(&gzip, str::to_owned).unwrap();
        assert_eq!(decoded.manifests, [r#"{"a":"é"}"#, "{}"]);
        assert_eq!(decoded.unpacked_bytes, payload.json().len());
    }
}
