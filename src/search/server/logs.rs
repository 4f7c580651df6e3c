//! Streams a Pod's log from its member. The next bytes are read only when the client has taken the last ones.

use std::io;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use http::StatusCode;
use http_body_util::BodyDataStream;
use tokio_util::task::AbortOnDropHandle;

use super::access::{POD_LOGS, REVIEW_TTL};
use super::endpoint::Authorization;
use super::member_request::{self, segment};
use super::view::View;
use crate::search::api_error::ApiError;

/// Not `insecureSkipTLSVerifyBackend`, which is not the caller's choice.
const OPTIONS: [&str; 9] =
    ["container", "follow", "limitBytes", "previous", "sinceSeconds", "sinceTime", "stream", "tailLines", "timestamps"];

/// `view` names the Pod.
pub async fn stream(
    view: View,
    query: &str,
    authorization: Authorization,
) -> Result<impl Stream<Item = Result<Bytes, io::Error>> + use<>, ApiError> {
    let (cluster, namespace, name) = view.find().map(|pod| {
        let (_, namespace, name) = pod.key();
        (pod.cluster.clone(), namespace.to_owned(), name.to_owned())
    })?;
    let permit = authorization.endpoint.member_requests.permit(&view.hub_namespace, 1)?;
    let (kind, in_namespace) = (view.kind, namespace.clone());
    let registered_member = move || {
        let state = kind.read();
        let source = state
            .members
            .get(&cluster)
            .filter(|source| source.allows_namespace(&in_namespace) && state.index.covers(&cluster, &in_namespace));
        source
            .map(|source| source.member.clone())
            .ok_or_else(|| ApiError::new(StatusCode::FORBIDDEN, "the Pod is no longer registered for search"))
    };

    let options = form_urlencoded::parse(query.as_bytes()).filter(|(key, _)| OPTIONS.contains(&&**key));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(options).finish();
    let path = format!("/api/v1/namespaces/{}/pods/{}/log?{query}", segment(&namespace), segment(&name));
    let log = member_request::get(&registered_member()?, POD_LOGS, &path).await?;

    // An error breaks the connection, so that the client does not take the end for that of the log.
    let until_refused = async move {
        let _permit = permit;
        let stop = authorization.endpoint.stop.clone();
        while stop.run_until_cancelled(tokio::time::sleep(REVIEW_TTL)).await.is_some() {
            authorization.check().await?;
            registered_member()?;
        }
        Err::<Option<Bytes>, _>(ApiError::unavailable("the manager is stopping"))
    };
    // In a task of its own, since a review that a slow client had left half done would hold up other callers' reviews.
    let state = (BodyDataStream::new(log), AbortOnDropHandle::new(tokio::spawn(until_refused)));
    Ok(futures::stream::try_unfold(state, async |(mut log, mut until_refused)| {
        let next = tokio::select! {
            biased;
            ended = &mut until_refused => ended?.map_err(io::Error::other)?,
            next = log.try_next() => next.map_err(io::Error::other)?,
        };
        Ok(next.map(|bytes| (bytes, (log, until_refused))))
    }))
}
