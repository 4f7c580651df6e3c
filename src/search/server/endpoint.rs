//! Handles a request: authenticate, authorize, and only then look at what is registered.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fleetcast_actors::Fleet;
use futures::{Stream, TryStreamExt};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use rustls::pki_types::CertificateDer;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::access::{AccessChecker, Credentials, Right, User};
use super::discovery;
use super::member_request::MemberRequests;
use super::reader::is_k9s;
use super::route::{DiscoveryDocument, Route, Target};
use crate::messages::one_line;
use crate::search::api_error::ApiError;
use crate::search::cache::SearchCache;
use crate::search::cache::crd::CrdCache;

const MAX_WARNING_BYTES: usize = 512;
const MAX_REVIEW_BYTES: usize = 16 << 10;
const REVIEW_BODY_TIMEOUT: Duration = Duration::from_secs(10);
const VERSION_TIMEOUT: Duration = Duration::from_secs(10);
const JSON: &str = "application/json";

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

pub struct Endpoint {
    pub fleet: Fleet,
    pub hub: kube::Client,
    pub access: AccessChecker,
    pub cache: SearchCache,
    pub crds: CrdCache,
    pub member_requests: MemberRequests,
    pub stop: CancellationToken,
}

/// An authenticated request, and the warnings for its response. Warnings are sent with an error too.
pub(super) struct RequestContext<'a> {
    pub request: &'a Parts,
    pub route: &'a Route,
    pub user: User,
    pub credentials: Credentials,
    pub warnings: &'a mut Vec<String>,
}

/// What a watch or a log needs to authenticate and authorize its caller again.
pub struct Authorization {
    pub endpoint: Arc<Endpoint>,
    pub credentials: Credentials,
    pub right: Right,
}

impl Authorization {
    pub async fn check(&self) -> Result<(), ApiError> {
        let access = &self.endpoint.access;
        access.authorize(&access.authenticate(&self.credentials).await?, &self.right).await
    }
}

impl Endpoint {
    pub fn new(fleet: Fleet, hub: kube::Client, cache: SearchCache, stop: CancellationToken) -> Arc<Self> {
        let (access, member_requests) = (AccessChecker::new(hub.clone()), MemberRequests::default());
        Arc::new(Self { fleet, hub, access, cache, crds: CrdCache::new(), member_requests, stop })
    }

    pub async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
        chain: Arc<[CertificateDer<'static>]>,
    ) -> Response<Body> {
        let ((request, body), mut warnings) = (request.into_parts(), Vec::new());
        let (code, (media_type, body)) = match self.dispatch(&request, body, chain, &mut warnings).await {
            Ok(answer) => (if request.method == Method::POST { StatusCode::CREATED } else { StatusCode::OK }, answer),
            Err(error) => (error.code, (JSON, full_body(json!(error.status()).to_string()))),
        };
        tracing::debug!(method = %request.method, path = request.uri.path(), code = code.as_u16(), "search answered");
        let mut response = Response::new(body);
        *response.status_mut() = code;
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
        headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache, private"));
        if code == StatusCode::METHOD_NOT_ALLOWED {
            headers.insert(header::ALLOW, HeaderValue::from_static("GET"));
        }
        headers.extend(warnings.iter().filter_map(|text| Some((header::WARNING, warning(text)?))));
        response
    }

    /// Returns the media type too.
    async fn dispatch(
        self: Arc<Self>,
        request: &Parts,
        body: Incoming,
        chain: Arc<[CertificateDer<'static>]>,
        warnings: &mut Vec<String>,
    ) -> Result<(&'static str, Body), ApiError> {
        let credentials = Credentials::new(&request.headers, chain)?;
        let user = self.access.authenticate(&credentials).await?;
        let route = Route::parse(request.uri.path());
        let is_review = matches!(route, Ok(Route { target: Target::Review(_), .. }));
        if request.method != if is_review { Method::POST } else { Method::GET } {
            let message = "search is read-only: change a member's objects with a Work";
            return Err(ApiError::new(StatusCode::METHOD_NOT_ALLOWED, message));
        }
        let mut route = route?;
        // k9s would show a refused list as an empty one, and it takes every name from a list.
        route.has_unique_names |= route.cluster.is_none() && is_k9s(&request.headers);
        let route = &route;
        let context = RequestContext { request, route, user, credentials, warnings };
        let body = match &route.target {
            Target::ObjectPath(path) => self.read_objects(context, path).await?,
            Target::Log(pod) => return Ok(("text/plain", self.read_log(context, pod).await?)),
            Target::Discovery(document) => self.discover(context, document).await?,
            Target::Review(review) => {
                let body =
                    tokio::time::timeout(REVIEW_BODY_TIMEOUT, Limited::new(body, MAX_REVIEW_BYTES).collect()).await;
                let unread =
                    || ApiError::bad_request(format!("a review must arrive whole, in {MAX_REVIEW_BYTES} bytes"));
                let body = body.ok().and_then(Result::ok).ok_or_else(unread)?.to_bytes();
                full_body(self.review(*review, &body, &context.user, &route.hub_namespace).await?.to_string())
            }
            Target::ServerVersion => {
                self.access.authorize(&context.user, &Right::ReadVersion).await?;
                let version = tokio::time::timeout(VERSION_TIMEOUT, self.hub.apiserver_version()).await;
                let version = version.ok().and_then(|version| serde_json::to_string(&version.ok()?).ok());
                full_body(version.ok_or_else(|| ApiError::unavailable("the hub did not tell its version"))?)
            }
        };
        Ok((JSON, body))
    }

    async fn discover(&self, context: RequestContext<'_>, document: &DiscoveryDocument) -> Result<Body, ApiError> {
        let hub_namespace = &context.route.hub_namespace;
        let kinds = self.cache.kinds(hub_namespace).await?;
        futures::future::join_all(kinds.values().map(|kind| kind.wait_for_discovery())).await;
        let decision = self
            .access
            .authorize_discovery(&context.user, hub_namespace, || discovery::sufficient_rights(hub_namespace, &kinds));
        // If discovery fails, kubectl prints "unknown" instead of the error's message. kubectl does print warnings.
        decision.await.inspect_err(|error| context.warnings.push(error.to_string()))?;
        Ok(full_body(discovery::document(document, &kinds)?.to_string()))
    }
}

pub(super) fn full_body(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

pub(super) fn streamed_body(chunks: impl Stream<Item = Result<impl Into<Bytes>, io::Error>> + Send + 'static) -> Body {
    StreamBody::new(chunks.map_ok(|chunk| Frame::data(chunk.into()))).boxed_unsync()
}

/// A `Warning` header, which kubectl prints. The text can contain the caller's input, so it is clipped and escaped.
fn warning(text: &str) -> Option<HeaderValue> {
    let text = one_line(text, MAX_WARNING_BYTES).replace('…', "...");
    let text = text.replace(|c: char| !c.is_ascii(), "?");
    HeaderValue::try_from(format!("299 - \"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_makes_one_quoted_warning() {
        assert_eq!(warning("a\"b\\\r\nX: \u{1b}\u{202e}").unwrap(), r#"299 - "a\"b\\  X:  ?""#);
    }
}
