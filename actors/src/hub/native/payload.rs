//! The manifests in a Secret that `manifestsFrom` names.

use std::{cell::LazyCell, rc::Rc, sync::Arc};

use k8s_openapi::api::core::v1::Secret;

use crate::{
    api::{
        MAX_UNPACKED_BYTES,
        payload::{self, DecodeError, DecodedPayload},
    },
    hub::secrets::unusable,
    rules::manifest::{Manifest, content::WrittenManifests},
};

/// A payload stays compressed until a Work has room for its manifests. So a Work that names too many payloads is
/// refused at little cost.
pub(super) struct Payload {
    name: String,
    decoded: Lazy<Result<DecodedPayload<Arc<Manifest>>, String>>,
}

type Lazy<T> = LazyCell<T, Box<dyn FnOnce() -> T>>;

impl Payload {
    pub fn read(secret: Secret) -> Result<Self, String> {
        let name = secret.metadata.name.clone().unwrap_or_default();
        let gzip = payload::compressed_data(secret).map_err(|error| error.to_string())?;
        let secret_name = name.clone();
        let decode =
            move || payload::decode(&gzip, Manifest::parse).map_err(|error| unusable(&secret_name, &error.to_string()));
        Ok(Self { name, decoded: LazyCell::new(Box::new(decode)) })
    }
}

/// The manifests of one Work, in order.
pub(super) fn manifests_of(inline: &[Arc<Manifest>], payloads: &[Rc<Payload>]) -> Result<WrittenManifests, String> {
    let mut manifests = WrittenManifests::inline(inline.to_vec());
    let mut unpacked_bytes = 0;
    for payload in payloads {
        let decoded = payload.decoded.as_ref().map_err(String::clone)?;
        unpacked_bytes += decoded.unpacked_bytes;
        if unpacked_bytes > MAX_UNPACKED_BYTES {
            return Err(DecodeError::TooLarge.to_string());
        }
        manifests.add_payload(&payload.name, &decoded.manifests);
    }
    Ok(manifests)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::{Compression, write::GzEncoder};
    use k8s_openapi::ByteString;

    use super::*;
    use crate::api::{MANIFESTS_SECRET_KEY, MAX_MANIFESTS};

    fn payload(json: &[u8]) -> Rc<Payload> {
        let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
        packer.write_all(json).unwrap();
        let data = [(MANIFESTS_SECRET_KEY.to_owned(), ByteString(packer.finish().unwrap()))].into();
        let mut secret = Secret { immutable: Some(true), data: Some(data), ..Secret::default() };
        secret.metadata.name = Some("bundle".to_owned());
        Rc::new(Payload::read(secret).unwrap())
    }

    fn unpacked(json: &[u8]) -> Result<usize, String> {
        manifests_of(&[], &[payload(json)]).map(|manifests| manifests.all.len())
    }

    #[test]
    fn nothing_is_unpacked_once_the_sum_is_over_the_limit() {
        let half = payload(format!("[{{}}{}]", " ".repeat(MAX_UNPACKED_BYTES / 2 - 4)).as_bytes());
        let payloads = [half.clone(), half, payload(b"[{}]"), payload(b"[{}]")];
        assert_eq!(manifests_of(&[], &payloads[..2]).map(|manifests| manifests.all.len()), Ok(2));
        assert_eq!(manifests_of(&[], &payloads).err(), Some(DecodeError::TooLarge.to_string()));
        assert!(LazyCell::get(&payloads[3].decoded).is_none());
    }

    #[test]
    fn a_payload_is_a_bounded_array_and_is_never_quoted() {
        assert_eq!(unpacked(b"\xEF\xBB\xBF[\r\n{}, {}]\r\n"), Ok(2));
        assert_eq!(unpacked(b"[\"\xe9\"]"), Err(unusable("bundle", &DecodeError::Encoding.to_string())));
        assert_eq!(
            unpacked(&vec![b' '; MAX_UNPACKED_BYTES + 1]),
            Err(unusable("bundle", &DecodeError::TooLarge.to_string()))
        );
        for bad in ["\"hunter2\"".to_owned(), "[{}] hunter2".to_owned(), format!("[{}0]", "0,".repeat(MAX_MANIFESTS))] {
            let error = unpacked(bad.as_bytes()).unwrap_err();
            assert!(error.contains("JSON array") && !error.contains("hunter2"), "{error}");
        }
    }
}
