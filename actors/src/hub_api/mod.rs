//! What the actors know of a hub. A hub gives them Works and members, and stores records and statuses.

mod sources;
mod status_writer;
mod work_record;

use futures::future::{BoxFuture, LocalBoxFuture};

pub(crate) use sources::{
    ComputedNames, ConnectionSpec, Credentials, MemberSource, OrphanRequest, OwnWrite, ResourceMeta, SetListing,
    SetTemplate, WorkSource,
};
pub(crate) use status_writer::{LoweredBudget, Published, Publisher, StatusWrite, StatusWriter};
pub(crate) use work_record::{ObjectId, ObjectSet, Run, RunResult, Runs, WorkRecord};

use crate::{
    api::{MemberClusterStatus, WorkStatus},
    client::RequestError,
    object::api_error::ApiError,
    rules::status::events::EventRecord,
};

pub(crate) type HubFuture<'a, T> = BoxFuture<'a, Result<T, HubError>>;
/// Whether a status was written, with the Events to record for the change.
pub(crate) type Publication<'a> = LocalBoxFuture<'a, Result<Published<Vec<EventRecord>>, HubError>>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum HubError {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("the intent store failed")]
    Store(#[source] Box<dyn std::error::Error + Send + Sync>),
}

impl HubError {
    fn api_error(&self) -> Option<&ApiError> {
        match self {
            Self::Request(error) => error.api_error(),
            Self::Store(_) => None,
        }
    }

    pub fn is_too_large(&self) -> bool {
        self.api_error().is_some_and(ApiError::is_too_large)
    }

    pub fn is_forbidden(&self) -> bool {
        self.api_error().is_some_and(ApiError::is_denial)
    }

    pub fn is_already_exists(&self) -> bool {
        self.api_error().is_some_and(ApiError::is_already_exists)
    }

    /// The resource has changed or gone, or this process no longer leads. A watch event or a change of leader will follow.
    pub fn is_overtaken(&self) -> bool {
        matches!(self, Self::Request(RequestError::NotLeading))
            || self.api_error().is_some_and(|refusal| refusal.is_stale() || refusal.code == 404)
    }

    /// The hub answered, and asking again is unlikely to help soon.
    pub fn is_final(&self) -> bool {
        self.api_error().is_some_and(|refusal| refusal.code < 500 && refusal.code != 429) || self.is_too_large()
    }
}

/// A write returns the revision that it made, so that the caller can ignore older versions that the watch still delivers.
pub(crate) trait Hub: Send + Sync {
    /// Stores the Work's record durably, and adds the finalizer in the same write.
    fn store_record<'a>(&'a self, work: &'a WorkSource, record: &'a WorkRecord) -> HubFuture<'a, u64>;

    /// The stored status, translated from the hub's dialect.
    fn stored_status(&self, work: &WorkSource) -> Option<WorkStatus> {
        work.meta.status()
    }

    /// Translates `status` to the hub's dialect, and has `by` trim, compare and write it.
    fn publish_status<'a>(&'a self, work: &'a WorkSource, status: WorkStatus, by: Publisher<'a>) -> Publication<'a>;

    fn record_event<'a>(&'a self, work: &'a WorkSource, event: &'a EventRecord) -> HubFuture<'a, ()>;

    /// Whether this is the Work as it is stored now. A hub that no other process writes to is never behind.
    fn is_current<'a>(&'a self, _work: &'a WorkSource) -> HubFuture<'a, bool> {
        Box::pin(async { Ok(true) })
    }

    /// Like [`Self::is_current`], for a member.
    fn is_member_current<'a>(&'a self, _member: &'a MemberSource) -> HubFuture<'a, bool> {
        Box::pin(async { Ok(true) })
    }

    /// Whether the Work is being deleted only because its hub namespace or its CRD is. The answer must not be cached.
    fn is_torn_down<'a>(&'a self, _work: &'a WorkSource) -> HubFuture<'a, bool> {
        Box::pin(async { Ok(false) })
    }

    /// Makes an [`OrphanRequest::Finalizer`] durable. A hub that has no such finalizer does nothing.
    fn store_orphan_request<'a>(&'a self, _work: &'a WorkSource) -> HubFuture<'a, ()> {
        Box::pin(async { Ok(()) })
    }

    fn remove_finalizer<'a>(&'a self, work: &'a WorkSource) -> HubFuture<'a, ()>;

    /// A hub whose members must not get our finalizer shows them as having it already.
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
