//! Where an in-process hub keeps its records.

use std::{collections::BTreeMap, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

/// The error of an [`IntentStore`].
pub type StoreError = Box<dyn std::error::Error + Send + Sync>;

/// Keeps one record for each Work, so that a host that restarts can find all that it created.
///
/// A record is opaque text that names the Work's member, kinds and objects. It contains no manifest. The record is
/// saved before a new object is created. A save must be atomic, and must be durable when it returns.
///
/// The methods run on the tokio runtime that opened the hub. Calls for one name do not overlap. A call that takes more
/// than 30 seconds is dropped, and counts as failed.
pub trait IntentStore: Send + Sync + 'static {
    /// Every record, by the name of its Work.
    fn load(&self) -> impl Future<Output = Result<BTreeMap<String, String>, StoreError>> + Send;

    /// Creates or replaces a record. `work` is at most 250 lower-case letters, digits, dashes and dots.
    fn save(&self, work: &str, record: &str) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// Removes a record. A missing record is not an error.
    fn remove(&self, work: &str) -> impl Future<Output = Result<(), StoreError>> + Send;
}

/// An [`IntentStore`] as a trait object.
pub(super) trait DynStore: Send + Sync {
    /// `None` removes the record.
    fn put<'a>(&'a self, work: &'a str, record: Option<&'a str>) -> BoxFuture<'a, Result<(), StoreError>>;
}

impl<S: IntentStore> DynStore for S {
    fn put<'a>(&'a self, work: &'a str, record: Option<&'a str>) -> BoxFuture<'a, Result<(), StoreError>> {
        match record {
            Some(record) => self.save(work, record).boxed(),
            None => self.remove(work).boxed(),
        }
    }
}

/// A store that ends with the process, for tests and for hosts that have no Works. Clones share their records.
///
/// After a restart, objects that are no longer submitted stay on their members. A Job that has been removed from its
/// member runs again.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<Mutex<BTreeMap<String, String>>>);

impl IntentStore for MemoryStore {
    async fn load(&self) -> Result<BTreeMap<String, String>, StoreError> {
        Ok(self.0.lock().clone())
    }

    async fn save(&self, work: &str, record: &str) -> Result<(), StoreError> {
        self.0.lock().insert(work.to_owned(), record.to_owned());
        Ok(())
    }

    async fn remove(&self, work: &str) -> Result<(), StoreError> {
        self.0.lock().remove(work);
        Ok(())
    }
}
