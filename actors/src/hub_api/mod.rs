//! What the actors know of a hub. It gives them Works and members, takes their status, and stores intent durably.

mod sources;
mod status_writer;
mod work_record;

use futures::future::{BoxFuture, LocalBoxFuture};

pub(crate) use sources::{
    ConnectionSpec, Credentials, MemberSource, OrphanRequest, ResourceMeta, SetListing, SetTemplate, SuspendRequest,
    WorkSource,
};
pub(crate) use status_writer::{Published, Publisher, StatusWriter};
pub(crate) use work_record::{ObjectId, ObjectSet, Run, RunResult, Runs, WorkRecord};

use crate::{
    api::{MemberClusterStatus, WorkStatus},
    client::RequestError,
    rules::status::events::EventRecord,
};

pub(crate) type HubFuture<'a, T> = BoxFuture<'a, Result<T, HubError>>;
/// If a status was written, with the Events that it deserves.
pub(crate) type Publication<'a> = LocalBoxFuture<'a, Result<Published<Vec<EventRecord>>, HubError>>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum HubError {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("the intent store failed")]
    Store(#[source] Box<dyn std::error::Error + Send + Sync>),
}

impl HubError {
    fn refusal(&self) -> Option<&crate::object::api_error::ApiError> {
        match self {
            Self::Request(error) => error.refusal(),
            Self::Store(_) => None,
        }
    }

    pub fn is_too_large(&self) -> bool {
        self.refusal().is_some_and(crate::object::api_error::ApiError::is_too_large)
    }

    /// The hub has changed since it was last heard from, or it is no longer ours to write to. News of that is on its way.
    pub fn is_overtaken(&self) -> bool {
        matches!(self, Self::Request(RequestError::NotLeading))
            || self.refusal().is_some_and(|refusal| refusal.is_stale() || refusal.code == 404)
    }

    /// The hub answered, and asking again is unlikely to help soon.
    pub fn is_final(&self) -> bool {
        self.refusal().is_some_and(|refusal| refusal.code < 500 && refusal.code != 429) || self.is_too_large()
    }
}

/// The writes return the revision that they made, so that an older source that is still on its way is not believed.
pub(crate) trait Hub: Send + Sync {
    /// Stores the Work's record durably, and holds the Work until it is released.
    fn store_record<'a>(&'a self, work: &'a WorkSource, record: &'a WorkRecord) -> HubFuture<'a, u64>;

    /// What the stored status tells an actor that is starting.
    fn stored_status(&self, work: &WorkSource) -> Option<WorkStatus> {
        work.meta.status()
    }

    /// Writes `status` unless the hub has the same. A hub with a dialect of its own compares and trims in that.
    fn publish_status<'a>(&'a self, work: &'a WorkSource, status: WorkStatus, by: Publisher<'a>) -> Publication<'a>;

    fn announce<'a>(&'a self, work: &'a WorkSource, event: &'a EventRecord) -> HubFuture<'a, ()>;

    /// Whether this is the Work as it is stored now. A hub that no other process writes to is never behind.
    fn is_current<'a>(&'a self, _work: &'a WorkSource) -> HubFuture<'a, bool> {
        Box::pin(async { Ok(true) })
    }

    /// Whether the Work is being deleted only because all that is around it is. The answer must be fresh.
    fn is_torn_down<'a>(&'a self, _work: &'a WorkSource) -> HubFuture<'a, bool> {
        Box::pin(async { Ok(false) })
    }

    /// Makes an [`OrphanRequest::Finalizer`] durable. A hub that never gives that has nothing to do.
    fn store_orphan_request<'a>(&'a self, _work: &'a WorkSource) -> HubFuture<'a, ()> {
        Box::pin(async { Ok(()) })
    }

    fn remove_finalizer<'a>(&'a self, work: &'a WorkSource) -> HubFuture<'a, ()>;

    /// Holds the member until it is released. A hub whose members are not ours to hold shows them as held.
    fn add_member_finalizer<'a>(&'a self, member: &'a MemberSource) -> HubFuture<'a, u64> {
        Box::pin(async { Ok(member.meta.revision) })
    }

    fn write_member_status<'a>(
        &'a self,
        member: &'a MemberSource,
        status: &'a MemberClusterStatus,
    ) -> HubFuture<'a, u64>;

    fn remove_member_finalizer<'a>(&'a self, _member: &'a MemberSource) -> HubFuture<'a, ()> {
        Box::pin(async { Ok(()) })
    }
}
