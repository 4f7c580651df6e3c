//! Reads what a custom kind's schema says about its status. The Works of a member share the answer, on the informer.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    context::{ReconcileContext, ReconcileError},
    member_api::Request,
};
use crate::{client::RequestError, informer::Informer, rules::health::schema::StatusSchema};

const MAX_AGE: Duration = Duration::from_secs(300);
/// A suspension must not be confirmed on an old schema. A Work's objects of one kind can still share one request.
const MAX_AGE_WHEN_SUSPENDED: Duration = Duration::from_secs(2);
/// A new CRD reaches the OpenAPI documents shortly after it is served. An aggregated server's kind may never do so.
const PUBLICATION_WAIT: Duration = Duration::from_secs(15);

/// After a failed read, the kind's other objects do not each wait for a read of their own.
const FAILURE_MAX_AGE: Duration = Duration::from_secs(1);

pub(super) fn cached(context: &ReconcileContext, informer: &Informer) -> Option<StatusSchema> {
    if !informer.resource().kind.is_custom() {
        return Some(StatusSchema::default());
    }
    let max_age = if context.suspended { MAX_AGE_WHEN_SUSPENDED } else { MAX_AGE };
    informer.schema.get().filter(|(read_at, _)| read_at.elapsed() < max_age)?.1
}

/// The object's state is not known until this succeeds. Without a schema, it would count as Ready as soon as it exists.
pub(super) async fn read(context: &ReconcileContext<'_>, informer: &Informer) -> Result<StatusSchema, ReconcileError> {
    let _one_at_a_time = context.pass.shared_read.lock().await;
    let has_just_failed = matches!(informer.schema.get(), Some((read_at, None)) if read_at.elapsed() < FAILURE_MAX_AGE);
    let mut schema = cached(context, informer);
    if schema.is_none() && !has_just_failed {
        schema = from_crd(context, informer).await?;
        informer.schema.set(Some((Instant::now(), schema)));
    }
    schema.ok_or_else(|| {
        context.requeue.with_backoff();
        ReconcileError::NotKnownYet
    })
}

async fn from_crd(context: &ReconcileContext<'_>, informer: &Informer) -> Result<Option<StatusSchema>, ReconcileError> {
    let resource = informer.resource();
    Ok(match context.send(resource, Request::GetCrd).await? {
        Ok(crd) => Some(StatusSchema::of_crd(&crd, &resource.version).unwrap_or_default()),
        Err(error) if error.code() == Some(403) => from_open_api(context, informer).await?,
        // An aggregated server defines the kind.
        Err(error) if error.code() == Some(404) => Some(StatusSchema::default()),
        Err(_) => None,
    })
}

/// No Role can grant reading a CRD, but every account may read the OpenAPI documents that are made from CRDs.
async fn from_open_api(
    context: &ReconcileContext<'_>,
    informer: &Informer,
) -> Result<Option<StatusSchema>, ReconcileError> {
    let resource = informer.resource();
    let published = match context.send(resource, Request::GetOpenApi).await? {
        Ok(document) => StatusSchema::of_open_api(&document, &resource.kind),
        Err(error) if error.code() == Some(404) => None,
        Err(error) if error.code() == Some(403) || matches!(error, RequestError::Oversized) => {
            Some(StatusSchema::default())
        }
        Err(_) => return Ok(None),
    };
    if published.is_some() {
        informer.unpublished_since.set(None);
        return Ok(published);
    }
    let missing_since = informer.unpublished_since.get().unwrap_or_else(Instant::now);
    informer.unpublished_since.set(Some(missing_since));
    Ok((missing_since.elapsed() >= PUBLICATION_WAIT).then(StatusSchema::default))
}
