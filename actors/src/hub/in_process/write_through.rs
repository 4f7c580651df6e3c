//! Every change to a Work reaches the store before it reaches the ledger.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::{
    InProcessError, IntentStore, StoreError,
    ledger::{Edit, Ledger},
    store::AnyStore,
};
use crate::{object::identity::fingerprint, runtime::WriteFence};

const STORE_DEADLINE: Duration = Duration::from_secs(30);
/// The most calls to the store at once.
const LANES: usize = 32;

pub(super) struct Journal {
    pub ledger: Mutex<Ledger>,
    store: Box<dyn AnyStore>,
    /// The store runs here, so that its connections do not end with a runtime's threads.
    host: Handle,
    /// A Work's edits all take the same lane, one at a time.
    lanes: [tokio::sync::Mutex<()>; LANES],
}

async fn in_time<T>(call: impl Future<Output = Result<T, StoreError>>) -> Result<T, InProcessError> {
    let outcome = tokio::time::timeout(STORE_DEADLINE, call).await;
    outcome.unwrap_or_else(|_| Err("it did not answer within 30 seconds".into())).map_err(InProcessError::Store)
}

impl Journal {
    pub async fn open(store: impl IntentStore) -> Result<Self, InProcessError> {
        let ledger = Mutex::new(Ledger::recall(in_time(store.load()).await?)?);
        Ok(Self { ledger, store: Box::new(store), host: Handle::current(), lanes: Default::default() })
    }

    /// Stores and commits what `decide` asks for, and returns the Work's revision.
    ///
    /// It goes on if the caller gives up, so that the ledger does not fall behind the store.
    pub async fn edit(
        self: &Arc<Self>,
        work: &str,
        fence: Option<WriteFence>,
        decide: impl FnOnce(&Ledger, &str) -> Result<Edit, InProcessError> + Send + 'static,
    ) -> Result<u64, InProcessError> {
        let (journal, work) = (self.clone(), work.to_owned());
        let task = self.host.spawn(async move {
            let _lane = journal.lanes[fingerprint(&work) as usize % LANES].lock().await;
            let edit = decide(&journal.ledger.lock(), &work)?;
            journal.store(&work, &edit, fence).await?;
            Ok(journal.ledger.lock().commit(&work, edit))
        });
        let lost = || InProcessError::Store("it panicked, or the tokio runtime that opened the hub has ended".into());
        task.await.unwrap_or_else(|_| Err(lost()))
    }

    async fn store(&self, work: &str, edit: &Edit, fence: Option<WriteFence>) -> Result<(), InProcessError> {
        let intent = match edit {
            Edit::Put { intent, .. } | Edit::Abandon(intent) => Some(&**intent),
            Edit::Remove => None,
        };
        {
            let mut ledger = self.ledger.lock();
            let entry = ledger.works.get_mut(work);
            if entry.as_ref().is_some_and(|entry| !entry.in_doubt && Some(&entry.intent) == intent) {
                return Ok(());
            }
            entry.into_iter().for_each(|entry| entry.in_doubt = true);
        }
        let record = intent.map(serde_json::to_string).transpose();
        let record = record.map_err(|error| InProcessError::Store(error.into()))?;
        let put = in_time(async { self.store.put(work, record.as_deref()).await });
        match fence {
            Some(fence) => fence.pass(put).await.unwrap_or(Err(InProcessError::WritesStopped)),
            None => put.await,
        }
    }
}
