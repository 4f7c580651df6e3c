//! The in-process hub as the actors see it.

use std::{future::ready, sync::Arc, time::Duration};

use futures::{FutureExt, future::LocalBoxFuture};

use super::{
    InProcessError, InProcessHub,
    state::WorkEdit,
    stored_work::{self, StoredWork},
    write_through::WriteThrough,
};
use crate::{
    api::{MemberClusterStatus, WorkStatus},
    client::{ConnectError, RequestError},
    context::RuntimeContext,
    hub::{Adapter, HubConfig, Started},
    hub_api::{Hub, HubError, HubFuture, MemberSource, Publication, Publisher, StatusWrite, WorkRecord, WorkSource},
    object::packed::Packed,
    rules::status::events::EventRecord,
    runtime::{Role, WriteFence, supervise_task},
};

const WARN_EVERY: Duration = Duration::from_secs(30);

impl From<InProcessHub> for HubConfig {
    fn from(hub: InProcessHub) -> Self {
        Self(Box::new(HubReservation { hub: hub.0, reserved: false }))
    }
}

impl From<&InProcessHub> for HubConfig {
    fn from(hub: &InProcessHub) -> Self {
        hub.clone().into()
    }
}

/// One runtime's exclusive use of the hub. When this is dropped, another runtime may use the hub.
struct HubReservation {
    hub: Arc<WriteThrough>,
    reserved: bool,
}

impl Drop for HubReservation {
    fn drop(&mut self) {
        if self.reserved {
            self.hub.state.lock().detach();
        }
    }
}

impl Adapter for HubReservation {
    fn reads_state_once(&self) -> bool {
        true
    }

    fn reserve(&mut self) -> Result<(), &'static str> {
        let mut state = self.hub.state.lock();
        if state.reserved {
            return Err("another runtime is using it; await that one's shutdown first");
        }
        state.reserved = true;
        self.reserved = true;
        Ok(())
    }

    fn start(self: Box<Self>, runtime: Arc<RuntimeContext>) -> LocalBoxFuture<'static, Result<Started, ConnectError>> {
        let hub = Arc::new(InProcessAdapter {
            hub: self.hub.clone(),
            fence: runtime.leadership.fence(InProcessHub::NAMESPACE),
        });
        let restarts = runtime.metrics.restarts(Role::Hub);
        self.hub.state.lock().attach(runtime);
        let reservation = Arc::new(*self);
        let children = vec![supervise_task(restarts, "hub", move || warn_until_submitted(reservation.clone()))];
        ready(Ok(Started { hub, children })).boxed_local()
    }
}

/// Keeps the reservation until the runtime stops, and logs a warning while Works wait for `all_submitted`.
async fn warn_until_submitted(reservation: Arc<HubReservation>) {
    loop {
        tokio::time::sleep(WARN_EVERY).await;
        let state = reservation.hub.state.lock();
        if !state.all_submitted && !state.works.is_empty() {
            tracing::warn!("no Work runs until the host calls InProcessHub::all_submitted");
        }
    }
}

struct InProcessAdapter {
    hub: Arc<WriteThrough>,
    fence: WriteFence,
}

/// The error for a write that a later change has made pointless. On this error, an actor waits for its next wake-up.
fn outdated_write() -> HubError {
    RequestError::NotLeading.into()
}

impl InProcessAdapter {
    fn edit<'a>(
        &'a self,
        work: &'a WorkSource,
        change: impl FnOnce(StoredWork) -> WorkEdit + Send + 'static,
    ) -> HubFuture<'a, u64> {
        let (uid, fence) = (work.meta.uid.clone(), self.fence.clone());
        let edited = self.hub.edit(work.meta.key.name(), Some(fence.clone()), move |state, name| {
            let entry = state.works.get(name).filter(|entry| entry.has_uid(&uid) && fence.is_open());
            let entry = entry.ok_or(InProcessError::WritesStopped)?;
            Ok(change(entry.stored_work.clone()))
        });
        Box::pin(edited.map(|edited| {
            edited.map_err(|error| match error {
                InProcessError::Store(cause) => HubError::Store(cause),
                _ => outdated_write(),
            })
        }))
    }
}

impl Hub for InProcessAdapter {
    fn store_record<'a>(&'a self, work: &'a WorkSource, record: &'a WorkRecord) -> HubFuture<'a, u64> {
        let record = record.clone();
        self.edit(work, move |mut stored_work| {
            stored_work.set_record(&record);
            stored_work.into()
        })
    }

    fn publish_status<'a>(&'a self, work: &'a WorkSource, status: WorkStatus, by: Publisher<'a>) -> Publication<'a> {
        Box::pin(by.publish_work(work, status, async |write| {
            // This hub refuses no status for its size, so it is never asked to store a budget.
            let StatusWrite::Status(status) = write else { return Ok(work.meta.revision) };
            let (inventory, status) = (stored_work::inventory(status.clone()), Packed::of(status));
            let store = |mut stored_work: StoredWork| {
                stored_work.inventory = Some(inventory);
                WorkEdit::Put { stored_work: Box::new(stored_work), spec: None, status }
            };
            self.edit(work, store).await
        }))
    }

    /// This hub has no object to attach an Event to. The Work actor has already logged the Event.
    fn record_event<'a>(&'a self, _: &'a WorkSource, _: &'a EventRecord) -> HubFuture<'a, ()> {
        ready(Ok(())).boxed()
    }

    fn remove_finalizer<'a>(&'a self, work: &'a WorkSource) -> HubFuture<'a, ()> {
        self.edit(work, |_| WorkEdit::Remove).map(|removed| removed.map(drop)).boxed()
    }

    fn write_member_status<'a>(
        &'a self,
        member: &'a MemberSource,
        status: &'a MemberClusterStatus,
    ) -> HubFuture<'a, u64> {
        ready(self.hub.state.lock().put_member_status(&member.meta, status).ok_or_else(outdated_write)).boxed()
    }
}
