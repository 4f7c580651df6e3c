//! The label on every object that `join` creates. An object without the label is never reused or deleted.

use kube::ResourceExt;
use kube::api::{ListParams, ObjectMeta};

use super::Error;
use crate::cli::server::{Object, Objects};

const LABEL: &str = "fleetcast.io/joined";

pub fn metadata(name: &str) -> ObjectMeta {
    let labels = [(LABEL.to_owned(), "true".to_owned())].into();
    ObjectMeta { name: Some(name.to_owned()), labels: Some(labels), ..ObjectMeta::default() }
}

pub fn selector() -> ListParams {
    ListParams::default().labels(LABEL)
}

pub async fn get<K: Object>(objects: &Objects<K>, name: &str) -> Result<Option<K>, Error> {
    match objects.get(name).await? {
        Some(object) if !object.labels().contains_key(LABEL) => {
            let name = object.namespace().map_or_else(|| name.to_owned(), |namespace| format!("{namespace}/{name}"));
            Err(Error::NotOurs { kind: K::kind(&()).into_owned(), name })
        }
        found => Ok(found),
    }
}

pub async fn delete<K: Object>(objects: &Objects<K>, name: &str) -> Result<(), Error> {
    match get(objects, name).await? {
        Some(object) => Ok(objects.delete(&object).await?),
        None => Ok(()),
    }
}

/// Creates `object` unless it exists. A stored object that `is_same` rejects is deleted first, because the role of a
/// binding cannot be changed.
pub async fn ensure<K: Object>(objects: &Objects<K>, object: &K, is_same: impl Fn(&K) -> bool) -> Result<K, Error> {
    match get(objects, &object.name_any()).await? {
        Some(stored) if is_same(&stored) => return Ok(stored),
        Some(stored) => objects.delete(&stored).await?,
        None => {}
    }
    // When a deleted object is restored, `object` still has its old UID and resourceVersion. Leave those out.
    let mut new = object.clone();
    let ObjectMeta { name, labels, annotations, .. } = object.meta().clone();
    *new.meta_mut() = ObjectMeta { name, labels, annotations, ..ObjectMeta::default() };
    Ok(objects.put(&new).await?)
}
