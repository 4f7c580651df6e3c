//! Secrets that hold manifests.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use fleetcast_actors::api::{MANIFESTS_SECRET_KEY, MANIFESTS_SECRET_TYPE};
use serde_json::{Value, json};

use super::manifests::{merged, reference};

/// A Secret for `manifestsFrom` that unpacks to `json`.
pub fn payload(name: &str, json: &str) -> Value {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(json.as_bytes()).expect("write to memory");
    let data = STANDARD.encode(packer.finish().expect("write to memory"));
    let fields = json!({"type": MANIFESTS_SECRET_TYPE, "immutable": true, "data": {MANIFESTS_SECRET_KEY: data}});
    merged(reference("v1", "Secret", name), fields)
}

/// A spec whose manifests are in the Secret of this name.
pub fn manifests_from(name: &str) -> Value {
    json!({"manifestsFrom": [{"secretRef": {"name": name}}]})
}
