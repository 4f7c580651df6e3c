//! A member that cannot be changed. Every request of a preview goes through this.

use futures::future::LocalBoxFuture;

use crate::{
    client::{RequestError, Resource, Session},
    informer::{CacheRead, Informer, Object},
    object::{
        identity::{Key, Kind},
        metadata::Metadata,
    },
    work::{
        context::ReconcileError,
        member_api::{ConnectedMember, MemberApi, Reply, Request, WriteMode},
    },
};

pub(super) struct DryRunMember(pub ConnectedMember);

impl MemberApi for DryRunMember {
    fn cached(&self, session: &Session, informer: &Informer, key: &Key) -> CacheRead<Option<Object>> {
        match self.0.cached(session, informer, key) {
            // No informer wakes a preview, so the object is fetched.
            CacheRead::Pending => CacheRead::Unsynced,
            read => read,
        }
    }

    fn cached_with_mark(&self, session: &Session, informer: &Informer, owner: u64) -> CacheRead<Vec<Metadata>> {
        self.0.cached_with_mark(session, informer, owner)
    }

    fn cached_pods_of(
        &self,
        session: &Session,
        pods: &Informer,
        kind: &Kind,
        workload: &Metadata,
    ) -> CacheRead<Vec<Metadata>> {
        self.0.cached_pods_of(session, pods, kind, workload)
    }

    fn send<'a>(
        &'a self,
        session: &'a Session,
        resource: &'a Resource,
        mut request: Request<'a>,
    ) -> LocalBoxFuture<'a, Result<Reply, ReconcileError>> {
        match &mut request {
            Request::Create { mode, .. } | Request::Apply { mode, .. } | Request::JsonPatch { mode, .. } => {
                *mode = WriteMode::DryRun;
            }
            // Not even as a dry run, since an aggregated server that ignored that option would do lasting harm.
            Request::Delete { .. } => return Box::pin(async { Ok(Err(RequestError::NotLeading)) }),
            Request::Get(_) | Request::List { .. } | Request::GetCrd | Request::GetOpenApi => {}
        }
        self.0.send(session, resource, request)
    }
}
