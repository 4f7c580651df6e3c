//! The manifests in a Secret that `manifestsFrom` names.

use std::{
    cell::{LazyCell, OnceCell},
    rc::Rc,
    sync::Arc,
};

use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{
    api::{
        MAX_UNPACKED_BYTES, PinnedPayload, WorkSetSpec,
        payload::{self, DecodeError, DecodedPayload},
    },
    hub::secrets::{Secrets, unusable},
    object::{
        identity::{Key, fingerprint},
        secret_size::{LENGTH_STEP, is_nested_data},
    },
    rules::manifest::{
        Manifest,
        content::{Pins, WrittenManifests},
    },
    workset::{ReadManifests, SetManifests, SetSpec},
};

/// A payload stays compressed until a Work has room for its manifests. So a Work that names too many payloads is
/// refused at little cost.
pub(super) struct Payload {
    name: String,
    uid: String,
    pin: OnceCell<PinnedPayload>,
    has_nested_secret_data: OnceCell<bool>,
    fingerprint: OnceCell<u64>,
    decoded: Lazy<Result<DecodedPayload<Arc<Manifest>>, String>>,
}

type Lazy<T> = LazyCell<T, Box<dyn FnOnce() -> T>>;

impl Payload {
    pub fn read(secret: Secret) -> Result<Self, String> {
        let name = secret.metadata.name.clone().unwrap_or_default();
        let uid = secret.metadata.uid.clone().unwrap_or_default();
        let gzip = payload::compressed_data(secret).map_err(|error| error.to_string())?;
        let secret_name = name.clone();
        let decode =
            move || payload::decode(&gzip, Manifest::parse).map_err(|error| unusable(&secret_name, &error.to_string()));
        let decoded: Lazy<_> = LazyCell::new(Box::new(decode));
        let (pin, has_nested_secret_data, fingerprint) = Default::default();
        Ok(Self { name, uid, pin, has_nested_secret_data, fingerprint, decoded })
    }

    /// `None` if the payload cannot be decoded.
    pub fn manifests(&self) -> Option<&[Arc<Manifest>]> {
        self.decoded.as_ref().ok().map(|decoded| &*decoded.manifests)
    }

    pub fn has_secret(&self) -> bool {
        self.manifests().is_some_and(|all| all.iter().any(|manifest| manifest.kind.is_secret()))
    }

    /// Of the manifests. It has no salt, so it must not be stored or shown.
    pub fn fingerprint(&self) -> u64 {
        let manifests = self.manifests().unwrap_or_default().iter();
        *self.fingerprint.get_or_init(|| fingerprint(Vec::from_iter(manifests.map(|found| fingerprint(found.json())))))
    }

    /// See [`is_nested_data`]. The answer is kept, since it decodes every Secret on the hub's thread.
    pub fn has_nested_secret_data(&self) -> bool {
        *self.has_nested_secret_data.get_or_init(|| {
            let secrets = self.manifests().unwrap_or_default().iter().filter(|manifest| manifest.kind.is_secret());
            let mut decoded = secrets.filter_map(|secret| secret.json().parse::<Value>().ok());
            decoded.any(|secret| is_nested_data(&secret["data"]) || is_nested_data(&secret["stringData"]))
        })
    }

    /// The digests are a stored format. Readers of Works see them, and only readers of the payload know its UID. So nobody
    /// else can test a guess at the value of a Secret.
    fn pin(&self) -> &PinnedPayload {
        self.pin.get_or_init(|| {
            let (mut public, mut secret) = (Sha256::new(), None);
            for manifest in self.decoded.iter().flat_map(|decoded| &decoded.manifests) {
                if manifest.kind.is_secret() {
                    public.update(format!("Secret {}/{}\n", manifest.namespace, manifest.name));
                    secret.get_or_insert_with(|| Sha256::new_with_prefix(&self.uid)).update(&*manifest.json());
                } else {
                    public.update(&*manifest.json());
                }
            }
            let finish = |hasher: Sha256| format!("{:.32x}", hasher.finalize());
            PinnedPayload { name: self.name.clone(), manifests: finish(public), secrets: secret.map(finish) }
        })
    }
}

/// Whether `payloads` have the content that a Work's set has pinned. Call this after [`manifests_of`] has succeeded.
pub(super) fn check_pins(payloads: &[Rc<Payload>], pinned: &[PinnedPayload]) -> Pins {
    match pinned {
        [] => Pins::None,
        _ if payloads.iter().map(|payload| payload.pin()).eq(pinned) => Pins::Current,
        _ => Pins::ReplacedPayload,
    }
}

pub(super) fn payloads_of_set(set: &Key, spec: &WorkSetSpec) -> impl Iterator<Item = Key> {
    spec.template.manifests_from.iter().map(|source| Key::new(set.namespace(), &source.secret_ref.name))
}

/// `None` while a payload is being read.
pub(super) fn manifests_of_set(cache: &Secrets<Payload>, set: &Key, spec: &WorkSetSpec) -> Option<SetManifests> {
    let payloads: Option<Vec<_>> = payloads_of_set(set, spec).map(|secret| cache.get(&secret)).collect();
    Some(payloads?.into_iter().collect::<Result<Vec<_>, _>>().and_then(|payloads| {
        let is_needed = SetSpec::needs_manifests(spec);
        let inline = spec.template.manifests.iter().filter(|_| is_needed);
        let written =
            manifests_of(&Vec::from_iter(inline.map(|manifest| Manifest::parse(&manifest.to_string()))), &payloads)?;
        let all = if is_needed { written.all } else { Vec::new() };
        Ok(ReadManifests { all, payloads: payloads.iter().map(|payload| payload.pin().clone()).collect() })
    }))
}

/// The manifests of one Work, in order.
pub(super) fn manifests_of(inline: &[Arc<Manifest>], payloads: &[Rc<Payload>]) -> Result<WrittenManifests, String> {
    let mut manifests = WrittenManifests::inline(inline.to_vec());
    let mut unpacked_bytes = 0;
    for payload in payloads {
        let decoded = payload.decoded.as_ref().map_err(String::clone)?;
        // Otherwise a preview could find the exact size of a payload of Secrets, by naming a payload of padding beside it.
        let step = if payload.has_secret() { LENGTH_STEP } else { 1 };
        unpacked_bytes += decoded.unpacked_bytes / step * step;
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
    fn a_payload_of_secrets_counts_in_whole_steps() {
        let padding = payload(format!("[{}]", " ".repeat(MAX_UNPACKED_BYTES - 2)).as_bytes());
        let fits = [1, 900, 1024].map(|length| {
            let secret = format!(r#"[{{"apiVersion":"v1","kind":"Secret","data":{{"a":"{}"}}}}]"#, "x".repeat(length));
            manifests_of(&[], &[padding.clone(), payload(secret.as_bytes())]).is_ok()
        });
        assert_eq!(fits, [true, true, false]);
    }

    #[test]
    fn a_pin_has_a_fixed_format_and_only_its_salted_part_depends_on_the_value_of_a_secret() {
        let pin = |uid: &str, setting: &str, password: &str| {
            let object = |kind, value| {
                format!(r#"{{"apiVersion":"v1","kind":"{kind}","metadata":{{"name":"a"}},"data":{{"a":"{value}"}}}}"#)
            };
            let mut payload =
                payload(format!("[{},{}]", object("ConfigMap", setting), object("Secret", password)).as_bytes());
            uid.clone_into(&mut Rc::get_mut(&mut payload).unwrap().uid);
            let PinnedPayload { manifests, secrets, .. } = payload.pin().clone();
            (manifests, secrets.unwrap())
        };
        let first = pin("uid", "1", "1");
        assert_eq!((&*first.0, &*first.1), ("57a4ebbf4de5180258e36be97b88ccd4", "2bb8dc19bb32edbcafe53ea3eafec7c7"));
        let compared = [pin("uid", "2", "1"), pin("uid", "1", "2"), pin("other", "1", "1")];
        assert_eq!(
            compared.map(|other| (other.0 == first.0, other.1 == first.1)),
            [(false, true), (true, false), (true, false)]
        );
        assert_eq!(payload(b"[{}]").pin().secrets, None);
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
