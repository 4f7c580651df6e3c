//! Handles a request: authenticate, authorize, and only then look at what is registered.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fleetcast_actors::Fleet;
use futures::{Stream, StreamExt, TryStreamExt};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use rustls::pki_types::CertificateDer;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::access::{AccessChecker, Credentials, Right, User};
use super::discovery;
use super::options::{Format, Options};
use super::render::Renderer;
use super::route::{DiscoveryDocument, ObjectPath, Route, Target};
use super::view::View;
use super::watch::{WatchAuthorization, watch};
use crate::messages::one_line;
use crate::search::api_error::ApiError;
use crate::search::cache::SearchCache;
use crate::search::cache::crd::{CrdCache, CrdColumns};
use crate::search::cache::kind::KindCache;
use crate::search::cache::scope::Scope;
use crate::search::table::Table;

const MAX_WARNING_BYTES: usize = 512;
const VERSION_TIMEOUT: Duration = Duration::from_secs(10);

type Body = UnsyncBoxBody<Bytes, serde_json::Error>;

pub struct Endpoint {
    pub fleet: Fleet,
    pub hub: kube::Client,
    pub access: AccessChecker,
    pub cache: SearchCache,
    pub crds: CrdCache,
    pub stop: CancellationToken,
}

/// An authenticated request, and the warnings for its response. Warnings are sent with an error too.
struct RequestContext<'a> {
    request: &'a Parts,
    route: &'a Route,
    user: User,
    credentials: Credentials,
    warnings: &'a mut Vec<String>,
}

impl Endpoint {
    pub async fn answer(self: Arc<Self>, request: Parts, chain: Arc<[CertificateDer<'static>]>) -> Response<Body> {
        let mut warnings = Vec::new();
        let (code, body) = match self.dispatch(&request, chain, &mut warnings).await {
            Ok(body) => (StatusCode::OK, body),
            Err(error) => (error.code, full_body(json!(error.status()).to_string())),
        };
        tracing::debug!(method = %request.method, path = request.uri.path(), code = code.as_u16(), "search answered");
        let mut response = Response::new(body);
        *response.status_mut() = code;
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache, private"));
        if code == StatusCode::METHOD_NOT_ALLOWED {
            headers.insert(header::ALLOW, HeaderValue::from_static("GET"));
        }
        headers.extend(warnings.iter().filter_map(|text| Some((header::WARNING, warning(text)?))));
        response
    }

    async fn dispatch(
        self: Arc<Self>,
        request: &Parts,
        chain: Arc<[CertificateDer<'static>]>,
        warnings: &mut Vec<String>,
    ) -> Result<Body, ApiError> {
        let credentials = Credentials::new(&request.headers, chain)?;
        let user = self.access.authenticate(&credentials).await?;
        if request.method != Method::GET {
            let message = "search is read-only: change a member's objects with a Work";
            return Err(ApiError::new(StatusCode::METHOD_NOT_ALLOWED, message));
        }
        let route = &Route::parse(request.uri.path())?;
        let context = RequestContext { request, route, user, credentials, warnings };
        match &route.target {
            Target::ObjectPath(path) => self.read_objects(context, path).await,
            Target::Discovery(document) => self.discover(context, document).await,
            Target::ServerVersion => {
                self.access.authorize(&context.user, &Right::ReadVersion).await?;
                let version = tokio::time::timeout(VERSION_TIMEOUT, self.hub.apiserver_version()).await;
                let version = version.ok().and_then(|version| serde_json::to_string(&version.ok()?).ok());
                version.map(full_body).ok_or_else(|| ApiError::unavailable("the hub did not tell its version"))
            }
        }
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

    async fn read_objects(
        self: Arc<Self>,
        mut context: RequestContext<'_>,
        path: &ObjectPath,
    ) -> Result<Body, ApiError> {
        let accept = context.request.headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
        let options = Options::parse(context.request.uri.query().unwrap_or_default(), accept.unwrap_or_default())?;
        let verb = match (options.watch, &path.name) {
            (true, _) => "watch",
            (false, Some(_)) => "get",
            (false, None) => "list",
        };
        let namespace = path.namespace_to_authorize().map(str::to_owned);
        let right = Right::Read {
            hub_namespace: context.route.hub_namespace.clone(),
            verb,
            resource: path.resource(),
            namespace,
        };
        self.access.authorize(&context.user, &right).await?;

        let view = self.view(&mut context, path, options).await?;
        if view.options.watch {
            let authorization = WatchAuthorization { endpoint: self, credentials: context.credentials, right };
            Ok(streamed_body(watch(view, authorization).map(Ok)))
        } else if path.name.is_some() {
            view.get(&path.resource()).map(full_body)
        } else {
            view.list().map(streamed_body)
        }
    }

    /// The registered kind that a path names.
    async fn find_kind(&self, hub_namespace: &str, path: &ObjectPath) -> Result<Arc<KindCache>, ApiError> {
        let mut kinds = self.cache.kinds(hub_namespace).await?;
        kinds.retain(|name, _| name.group == path.group && name.version == path.version);
        let has_plural =
            |kind: &&Arc<KindCache>| kind.resource().is_some_and(|resource| resource.plural == path.plural);
        let find = || kinds.values().find(has_plural);
        if find().is_none() {
            futures::future::join_all(kinds.values().map(|kind| kind.wait_for_discovery())).await;
        }
        if let Some(kind) = find() {
            return Ok(kind.clone());
        }
        let resource = path.resource();
        // A kind's plural comes from a member. Until a member has answered, the resource may still be registered.
        if kinds.values().any(|kind| kind.resource().is_none() && kind.has_unanswered_member()) {
            let message =
                format!("{resource} may be registered, but no member has answered: see the registry's status");
            return Err(ApiError::unavailable(message));
        }
        let message = format!(
            "{resource} are not searchable: no ResourceRegistry in {hub_namespace:?} selects a member with them"
        );
        // After any 404, kubectl asks for the Namespace. It would report a second 404 as "namespace not found".
        let code = if path.is_one_namespace_object() { StatusCode::FORBIDDEN } else { StatusCode::NOT_FOUND };
        Err(ApiError::new(code, message))
    }

    async fn view(
        &self,
        context: &mut RequestContext<'_>,
        path: &ObjectPath,
        options: Options,
    ) -> Result<View, ApiError> {
        let Route { hub_namespace, cluster, .. } = context.route;
        let kind = self.find_kind(hub_namespace, path).await?;
        let resource = path.resource();
        let is_namespaced = kind.read().is_namespaced();
        if !is_namespaced && path.namespace.is_some() {
            return Err(ApiError::not_found(format!("{resource} are not in namespaces")));
        }
        if is_namespaced && path.namespace.is_none() && path.name.is_some() {
            return Err(ApiError::not_found(format!("{resource} are named within a namespace")));
        }
        if let Some(cluster) = cluster
            && !self
                .fleet
                .members()
                .iter()
                .any(|member| member.namespace() == hub_namespace && member.name() == cluster)
        {
            return Err(ApiError::not_found(format!("hub namespace {hub_namespace:?} has no member {cluster:?}")));
        }
        let name = path.name.as_deref().or(options.fields.name()).map(str::to_owned);
        let scope = Scope { cluster: cluster.clone(), namespace: path.namespace.clone(), name };
        kind.wait_for_sync(&scope).await;
        context.warnings.extend(kind.warnings(&scope));

        let mut definition = CrdColumns::default();
        if matches!(options.format, Format::Table(_)) || options.fields.reads_bodies() {
            match self.crds.get(hub_namespace, &kind, &resource).await {
                Ok(found) => definition = found,
                Err(why) => context.warnings.push(why),
            }
        }
        let fields = options.fields.for_resource(&resource, &definition.selectable)?;
        let table = Table::new(&kind.name, &definition.columns);
        let renderer = Renderer { kind: kind.name.clone(), format: options.format, table };
        Ok(View { kind, scope, options, fields, renderer })
    }
}

fn full_body(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

fn streamed_body(chunks: impl Stream<Item = serde_json::Result<Vec<u8>>> + Send + 'static) -> Body {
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
