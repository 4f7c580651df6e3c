//! A hub in memory, whose watch delivers each write at once.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use futures::FutureExt;

use super::write_log::WriteLog;
use crate::{
    api::{MemberClusterStatus, WorkStatus},
    client::RequestError,
    context::RuntimeContext,
    hub_api::{Hub, HubError, HubFuture, MemberSource, Publication, Publisher, StatusWrite, WorkRecord, WorkSource},
    object::{api_error::ApiError, identity::Key, packed::Packed},
    rules::status::events::EventRecord,
};

pub struct FakeHub {
    pub runtime: Arc<RuntimeContext>,
    pub log: Arc<WriteLog>,
    pub refuses_records: AtomicBool,
    pub refuses_statuses: AtomicBool,
}

impl FakeHub {
    /// Returns the Work's new revision.
    pub fn edit(&self, key: &Key, change: impl FnOnce(&mut WorkSource)) -> u64 {
        let mut work = Arc::unwrap_or_clone(self.runtime.hub_cache.work(key).unwrap());
        change(&mut work);
        work.meta.revision += 1;
        let revision = work.meta.revision;
        self.runtime.hub_cache.put_work(work);
        revision
    }
}

fn unless(is_refused: &AtomicBool) -> Result<(), HubError> {
    match is_refused.load(Ordering::Relaxed) {
        true => Err(RequestError::Api(Box::new(ApiError::decode(403, b""))).into()),
        false => Ok(()),
    }
}

impl Hub for FakeHub {
    fn store_record<'a>(&'a self, work: &'a WorkSource, record: &'a WorkRecord) -> HubFuture<'a, u64> {
        let store = |work: &mut WorkSource| {
            work.record = record.clone();
            work.meta.has_finalizer = true;
        };
        Box::pin(async move {
            unless(&self.refuses_records)?;
            let revision = self.runtime.hub_cache.work(&work.meta.key).unwrap().meta.revision;
            assert!(work.meta.has_finalizer || work.meta.revision == revision, "a real hub would answer 409");
            Ok(self.log.write("record".to_owned(), || self.edit(&work.meta.key, store)).await)
        })
    }

    fn publish_status<'a>(&'a self, work: &'a WorkSource, status: WorkStatus, by: Publisher<'a>) -> Publication<'a> {
        Box::pin(by.publish_work(work, status, async |write| {
            // This hub refuses no status for its size, so it is never asked to store a budget.
            let StatusWrite::Status(status) = write else { return Ok(work.meta.revision) };
            unless(&self.refuses_statuses)?;
            let store = || self.edit(&work.meta.key, |work| work.meta.status = Packed::of(status));
            Ok(self.log.write("status".to_owned(), store).await)
        }))
    }

    fn record_event<'a>(&'a self, _: &'a WorkSource, _: &'a EventRecord) -> HubFuture<'a, ()> {
        async { Ok(()) }.boxed()
    }

    fn remove_finalizer<'a>(&'a self, work: &'a WorkSource) -> HubFuture<'a, ()> {
        self.log
            .write("remove finalizer".to_owned(), || self.runtime.hub_cache.remove_work(&work.meta.key))
            .map(Ok)
            .boxed()
    }

    fn write_member_status<'a>(&'a self, member: &'a MemberSource, _: &'a MemberClusterStatus) -> HubFuture<'a, u64> {
        async { Ok(member.meta.revision) }.boxed()
    }
}
