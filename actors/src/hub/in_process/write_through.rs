//! Writes each change to a Work to the [`IntentStore`] first, and to the state in memory afterwards.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::{
    InProcessError, IntentStore, StoreError,
    state::{HubState, WorkEdit},
    store::DynStore,
};
use crate::{object::identity::fingerprint, runtime::WriteFence};

const STORE_DEADLINE: Duration = Duration::from_secs(30);
/// The most calls to the store at once.
const STORE_CALLS_AT_ONCE: usize = 32;

pub(super) struct WriteThrough {
    pub state: Mutex<HubState>,
    store: Box<dyn DynStore>,
    /// The host's tokio runtime. The store runs there, so that its connections outlive a Fleetcast runtime's threads.
    host: Handle,
    /// A Work's name selects one of these locks, so that the edits of one Work run one at a time.
    work_locks: [tokio::sync::Mutex<()>; STORE_CALLS_AT_ONCE],
}

async fn with_deadline<T>(call: impl Future<Output = Result<T, StoreError>>) -> Result<T, InProcessError> {
    let outcome = tokio::time::timeout(STORE_DEADLINE, call).await;
    outcome.unwrap_or_else(|_| Err("it did not answer within 30 seconds".into())).map_err(InProcessError::Store)
}

impl WriteThrough {
    pub async fn open(store: impl IntentStore) -> Result<Self, InProcessError> {
        let records = with_deadline(store.load()).await?;
        Ok(Self::new(HubState::from_records(records)?, store))
    }

    pub fn new(state: HubState, store: impl IntentStore) -> Self {
        Self {
            state: Mutex::new(state),
            store: Box::new(store),
            host: Handle::current(),
            work_locks: Default::default(),
        }
    }

    /// Stores and commits the edit that `decide` returns. Returns the Work's revision.
    ///
    /// The edit continues if the caller gives up, so that the state in memory does not fall behind the store.
    pub async fn edit(
        self: &Arc<Self>,
        work: &str,
        fence: Option<WriteFence>,
        decide: impl FnOnce(&HubState, &str) -> Result<WorkEdit, InProcessError> + Send + 'static,
    ) -> Result<u64, InProcessError> {
        let (hub, work) = (self.clone(), work.to_owned());
        let task = self.host.spawn(async move {
            let _work_lock = hub.work_locks[fingerprint(&work) as usize % STORE_CALLS_AT_ONCE].lock().await;
            let edit = decide(&hub.state.lock(), &work)?;
            hub.store(&work, &edit, fence).await?;
            Ok(hub.state.lock().commit(&work, edit))
        });
        let lost = || InProcessError::Store("it panicked, or the tokio runtime that opened the hub has ended".into());
        task.await.unwrap_or_else(|_| Err(lost()))
    }

    async fn store(&self, work: &str, edit: &WorkEdit, fence: Option<WriteFence>) -> Result<(), InProcessError> {
        let stored_work = match edit {
            WorkEdit::Put { stored_work, .. } | WorkEdit::Abandon(stored_work) => Some(&**stored_work),
            WorkEdit::Remove => None,
        };
        {
            let mut state = self.state.lock();
            if let Some(entry) = state.works.get_mut(work) {
                if !entry.save_is_uncertain && Some(&entry.stored_work) == stored_work {
                    return Ok(());
                }
                entry.save_is_uncertain = true;
            }
        }
        let record = stored_work.map(serde_json::to_string).transpose();
        let record = record.map_err(|error| InProcessError::Store(error.into()))?;
        let put = with_deadline(async { self.store.put(work, record.as_deref()).await });
        match fence {
            Some(fence) => fence.run_write(put).await.unwrap_or(Err(InProcessError::WritesStopped)),
            None => put.await,
        }
    }
}
