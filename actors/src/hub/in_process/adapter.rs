//! The in-process hub as the actors see it.

use std::{future::ready, sync::Arc, time::Duration};

use futures::{FutureExt, future::LocalBoxFuture};

use super::{
    InProcessError, InProcessHub,
    intent::{
        Intent, {self},
    },
    journal::Journal,
    ledger::Edit,
};
use crate::{
    api::{MemberClusterStatus, WorkStatus},
    client::{ConnectError, RequestError},
    context::RuntimeContext,
    hub::{Adapter, HubConfig, Started},
    hub_api::{Hub, HubError, HubFuture, MemberSource, Publication, Publisher, WorkRecord, WorkSource},
    object::packed::Packed,
    rules::status::events::EventRecord,
    runtime::{Role, WriteFence, supervise_task},
};

const REMIND_EVERY: Duration = Duration::from_secs(30);

impl From<InProcessHub> for HubConfig {
    fn from(hub: InProcessHub) -> Self {
        Self(Box::new(Tenancy { journal: hub.0, reserved: false }))
    }
}

impl From<&InProcessHub> for HubConfig {
    fn from(hub: &InProcessHub) -> Self {
        hub.clone().into()
    }
}

/// One runtime's use of the hub, which is free for the next when this is dropped.
struct Tenancy {
    journal: Arc<Journal>,
    reserved: bool,
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        if self.reserved {
            self.journal.ledger.lock().detach();
        }
    }
}

impl Adapter for Tenancy {
    fn reserve(&mut self) -> Result<(), &'static str> {
        self.reserved = !std::mem::replace(&mut self.journal.ledger.lock().reserved, true);
        self.reserved.then_some(()).ok_or("another runtime is using it; await that one's shutdown first")
    }

    fn start(self: Box<Self>, runtime: Arc<RuntimeContext>) -> LocalBoxFuture<'static, Result<Started, ConnectError>> {
        let hub = Arc::new(InProcessAdapter {
            journal: self.journal.clone(),
            fence: runtime.leadership.fence(InProcessHub::NAMESPACE),
        });
        let restarts = runtime.metrics.restarts(Role::Hub);
        self.journal.ledger.lock().attach(runtime);
        let tenancy = Arc::new(*self);
        let children = vec![supervise_task(restarts, "hub", move || remind(tenancy.clone()))];
        ready(Ok(Started { hub, children })).boxed_local()
    }
}

/// Holds the tenancy for as long as the runtime runs, and says so if Works are kept waiting.
async fn remind(tenancy: Arc<Tenancy>) {
    loop {
        tokio::time::sleep(REMIND_EVERY).await;
        let ledger = tenancy.journal.ledger.lock();
        if !ledger.all_submitted && !ledger.works.is_empty() {
            tracing::warn!("no Work runs until the host calls InProcessHub::all_submitted");
        }
    }
}

struct InProcessAdapter {
    journal: Arc<Journal>,
    fence: WriteFence,
}

/// The actors take it that news of a change is on its way.
fn overtaken() -> HubError {
    RequestError::NotLeading.into()
}

impl InProcessAdapter {
    fn edit<'a>(
        &'a self,
        work: &'a WorkSource,
        change: impl FnOnce(Intent) -> Edit + Send + 'static,
    ) -> HubFuture<'a, u64> {
        let (uid, fence) = (work.meta.uid.clone(), self.fence.clone());
        let edited = self.journal.edit(work.meta.key.name(), Some(fence.clone()), move |ledger, name| {
            let entry = ledger.works.get(name).filter(|entry| entry.is(&uid) && fence.is_open());
            Ok(change(entry.ok_or(InProcessError::WritesStopped)?.intent.clone()))
        });
        Box::pin(edited.map(|edited| {
            edited.map_err(|error| match error {
                InProcessError::Store(cause) => HubError::Store(cause),
                _ => overtaken(),
            })
        }))
    }
}

impl Hub for InProcessAdapter {
    fn store_record<'a>(&'a self, work: &'a WorkSource, record: &'a WorkRecord) -> HubFuture<'a, u64> {
        let record = record.clone();
        self.edit(work, move |mut intent| {
            intent.set_record(&record);
            intent.into()
        })
    }

    fn publish_status<'a>(&'a self, work: &'a WorkSource, status: WorkStatus, by: Publisher<'a>) -> Publication<'a> {
        Box::pin(by.publish_work(work, status, async |status| {
            let (inventory, status) = (intent::inventory(status.clone()), Packed::of(status));
            let store = |mut intent: Intent| {
                intent.inventory = Some(inventory);
                Edit::Put { intent: Box::new(intent), spec: None, status }
            };
            self.edit(work, store).await
        }))
    }

    /// There is no object to put an Event on, and the Work actor has logged the notice.
    fn announce<'a>(&'a self, _: &'a WorkSource, _: &'a EventRecord) -> HubFuture<'a, ()> {
        ready(Ok(())).boxed()
    }

    fn remove_finalizer<'a>(&'a self, work: &'a WorkSource) -> HubFuture<'a, ()> {
        self.edit(work, |_| Edit::Remove).map(|removed| removed.map(drop)).boxed()
    }

    fn write_member_status<'a>(
        &'a self,
        member: &'a MemberSource,
        status: &'a MemberClusterStatus,
    ) -> HubFuture<'a, u64> {
        ready(self.journal.ledger.lock().put_member_status(&member.meta, status).ok_or_else(overtaken)).boxed()
    }
}
