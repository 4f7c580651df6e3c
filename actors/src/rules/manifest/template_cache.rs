//! Keeps the templates of recently rendered manifests. The Works of a set share their manifests, so a manifest is decoded
//! once, and not again for each member.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Weak},
};

use parking_lot::Mutex;

use super::Manifest;
use crate::rules::values::Template;

const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
struct Cache {
    /// By the manifest's address. The weak pointer keeps any other manifest from getting that address.
    templates: HashMap<usize, (Weak<Manifest>, Arc<Template>)>,
    bytes: usize,
}

/// `None` if `read` says that the manifest is exempt.
pub(super) fn get_or_read(
    manifest: &Arc<Manifest>,
    read: impl FnOnce() -> Result<Option<Template>, String>,
) -> Result<Option<Arc<Template>>, String> {
    static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);
    let address = Arc::as_ptr(manifest).addr();
    if let Some((_, template)) = CACHE.lock().templates.get(&address) {
        return Ok(Some(template.clone()));
    }
    let Some(template) = read()?.map(Arc::new) else { return Ok(None) };
    let bytes = size_of::<Manifest>() + template.size();
    // A manifest that has just been patched is not used again. A Secret's values must not outlive their Works.
    if Arc::strong_count(manifest) > 1 && !manifest.kind.is_secret() && bytes <= MAX_BYTES {
        let mut cache = CACHE.lock();
        if cache.bytes + bytes > MAX_BYTES {
            *cache = Cache::default();
        }
        cache.bytes += bytes;
        cache.templates.insert(address, (Arc::downgrade(manifest), template.clone()));
    }
    Ok(Some(template))
}
