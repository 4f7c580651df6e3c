//! All that a Work reads from its member and writes to it, behind a trait that tests can fake.

use std::rc::Rc;

use futures::{FutureExt, future::LocalBoxFuture};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::context::{ReconcileContext, ReconcileError};
use crate::{
    client::{Call, RequestError, Resource, Session},
    informer::{CacheRead, Informer, InformerContext, Object},
    object::{
        identity::{Key, Kind},
        metadata::Metadata,
        pod_owners::is_pod_of,
    },
};

/// More than the largest cluster needs. Without a limit, a server that never ends a list would be asked for ever.
const MAX_PAGES: usize = 2000;

/// The member's answer to one request: the body, or why this one request has failed.
pub(super) type Reply = Result<Vec<u8>, RequestError>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WriteMode {
    Store,
    DryRun,
}

#[derive(Clone, Copy)]
pub(super) enum Request<'a> {
    Get(&'a Key),
    /// A plain create, for a manifest that server-side apply does not take.
    Create {
        key: &'a Key,
        body: &'a Value,
        field_manager: &'a str,
        mode: WriteMode,
    },
    Apply {
        key: &'a Key,
        body: &'a Value,
        field_manager: &'a str,
        force: bool,
        mode: WriteMode,
    },
    JsonPatch {
        key: &'a Key,
        operations: &'a [Value],
        field_manager: &'a str,
        mode: WriteMode,
    },
    /// Fails unless the object still has this UID.
    Delete {
        key: &'a Key,
        uid: &'a str,
    },
    /// One page.
    List {
        query: ListQuery<'a>,
        continue_token: &'a str,
    },
    /// The CRD that defines the resource.
    GetCrd,
    /// The OpenAPI document of the resource's group and version.
    GetOpenApi,
}

#[derive(Clone, Copy)]
pub(super) struct ListQuery<'a> {
    /// Empty for all namespaces.
    pub namespace: &'a str,
    pub field_selector: Option<&'a str>,
    pub label_selector: Option<&'a str>,
    pub page_size: u32,
    pub metadata_only: bool,
}

impl<'a> ListQuery<'a> {
    pub fn whole_objects(namespace: &'a str, page_size: u32) -> Self {
        Self { namespace, field_selector: None, label_selector: None, page_size, metadata_only: false }
    }
}

pub(super) trait MemberApi {
    /// The object as the informer has it.
    fn cached(&self, session: &Session, informer: &Informer, key: &Key) -> CacheRead<Option<Object>>;

    /// The informer's objects whose mark names `owner`, whether or not the mark is genuine.
    fn cached_with_mark(&self, session: &Session, informer: &Informer, owner: u64) -> CacheRead<Vec<Metadata>>;

    /// The Pods of a workload, from the informer of Pods.
    fn cached_pods_of(
        &self,
        session: &Session,
        pods: &Informer,
        kind: &Kind,
        workload: &Metadata,
    ) -> CacheRead<Vec<Metadata>>;

    /// Fails only if the member as a whole does not answer, or if this process may not write.
    fn send<'a>(
        &'a self,
        session: &'a Session,
        resource: &'a Resource,
        request: Request<'a>,
    ) -> LocalBoxFuture<'a, Result<Reply, ReconcileError>>;
}

/// A real member: its informers and its API server.
pub(super) struct ConnectedMember(Rc<InformerContext>);

impl ConnectedMember {
    pub fn new(informer_context: Rc<InformerContext>) -> Self {
        Self(informer_context)
    }

    /// If the member answers a probe, an unanswered request is the object's own failure, such as a hanging webhook.
    /// The request is sent twice before that is concluded, which is safe because every write has a precondition.
    async fn send_twice(
        &self,
        session: &Session,
        resource: &Resource,
        request: Request<'_>,
    ) -> Result<Reply, ReconcileError> {
        let mut was_resent = false;
        loop {
            let error = match session.connection.call(request.call(resource)).await {
                Err(RequestError::NotLeading) => return Err(ReconcileError::RetryLater),
                Err(error) if error.is_unanswered() || matches!(error.code(), Some(401 | 503)) => error,
                reply => return Ok(reply),
            };
            if Box::pin(session.connection.probe()).await.is_err() {
                self.0.requests.probe();
                return Err(ReconcileError::RetryLater);
            }
            if was_resent || matches!(error, RequestError::TimedOut) {
                return Ok(Err(error));
            }
            was_resent = true;
        }
    }
}

impl MemberApi for ConnectedMember {
    fn cached(&self, session: &Session, informer: &Informer, key: &Key) -> CacheRead<Option<Object>> {
        informer.observe(key, session.incarnation)
    }

    fn cached_with_mark(&self, session: &Session, informer: &Informer, owner: u64) -> CacheRead<Vec<Metadata>> {
        informer.marked_for(owner, session.incarnation)
    }

    fn cached_pods_of(
        &self,
        session: &Session,
        pods: &Informer,
        kind: &Kind,
        workload: &Metadata,
    ) -> CacheRead<Vec<Metadata>> {
        let belongs = |pod: &Metadata| is_pod_of(pod, kind, workload.name(), workload.uid());
        pods.find_in(workload.namespace(), session.incarnation, belongs)
    }

    fn send<'a>(
        &'a self,
        session: &'a Session,
        resource: &'a Resource,
        request: Request<'a>,
    ) -> LocalBoxFuture<'a, Result<Reply, ReconcileError>> {
        self.send_twice(session, resource, request).boxed_local()
    }
}

impl Request<'_> {
    fn call(self, resource: &Resource) -> Call {
        let path = |key: &Key| resource.object_path(key.namespace(), key.name());
        let write = |call: Call, field_manager, mode| match mode {
            WriteMode::Store => call.query("fieldManager", field_manager),
            WriteMode::DryRun => call.query("fieldManager", field_manager).query("dryRun", "All"),
        };
        // Otherwise the server would silently drop an unknown field. An apply is always strict.
        let strict = |call: Call| call.query("fieldValidation", "Strict");
        match self {
            Self::Get(key) => Call::get(path(key)),
            Self::Create { key, body, field_manager, mode } => {
                strict(write(Call::post(resource.collection_path(key.namespace()), body), field_manager, mode))
            }
            Self::Apply { key, body, field_manager, force, mode } => write(
                Call::apply(path(key), body).query("force", if force { "true" } else { "false" }),
                field_manager,
                mode,
            ),
            Self::JsonPatch { key, operations, field_manager, mode } => {
                strict(write(Call::json_patch(path(key), &operations), field_manager, mode))
            }
            Self::Delete { key, uid } => Call::delete(path(key), uid),
            Self::List { query, continue_token } => {
                let mut call = Call::get(resource.collection_path(query.namespace));
                if let Some(selector) = query.field_selector {
                    call = call.query("fieldSelector", selector);
                }
                if let Some(selector) = query.label_selector {
                    call = call.query("labelSelector", selector);
                }
                if query.metadata_only {
                    call = call.metadata_list();
                }
                call.query("limit", &query.page_size.to_string()).query("continue", continue_token)
            }
            Self::GetCrd => Call::get(resource.crd_path()),
            Self::GetOpenApi => Call::get(resource.open_api_path()),
        }
    }
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: kube::core::ListMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

impl ReconcileContext<'_> {
    pub async fn send(&self, resource: &Resource, request: Request<'_>) -> Result<Reply, ReconcileError> {
        self.api().send(self.session, resource, request).await
    }

    pub async fn first_page(
        &self,
        resource: &Resource,
        query: ListQuery<'_>,
    ) -> Result<Result<Vec<Value>, RequestError>, ReconcileError> {
        let reply = self.send(resource, Request::List { query, continue_token: "" }).await?;
        Ok(reply.and_then(|body| {
            let page: Page = serde_json::from_slice(&body)?;
            page.items.iter().flatten().map(|item| Ok(serde_json::from_str(item.get())?)).collect()
        }))
    }

    /// Calls `on_item` with the JSON of each item of each page.
    pub async fn list(
        &self,
        resource: &Resource,
        query: ListQuery<'_>,
        mut on_item: impl FnMut(&str) -> Result<(), RequestError>,
    ) -> Result<Result<(), RequestError>, ReconcileError> {
        let mut continue_token = String::new();
        for _ in 0..MAX_PAGES {
            let reply = self.send(resource, Request::List { query, continue_token: &continue_token }).await?;
            let next_token = reply.and_then(|body| {
                let page: Page = serde_json::from_slice(&body)?;
                page.items.iter().flatten().try_for_each(|item| on_item(item.get()))?;
                Ok(page.metadata.continue_.unwrap_or_default())
            });
            match next_token {
                Ok(token) if token.is_empty() => return Ok(Ok(())),
                Ok(token) => continue_token = token,
                Err(error) => return Ok(Err(error)),
            }
        }
        Ok(Err(RequestError::Undecodable))
    }
}
