//! From a request to its answer: authenticate, authorize, and only then look at what is registered.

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
use tokio_util::sync::CancellationToken;

use super::access::{Access, Credentials, Right, User};
use super::catalog::Catalog;
use super::definition::{Definition, Definitions};
use super::discovery;
use super::index::Scope;
use super::options::{Format, Options};
use super::refusal::Refusal;
use super::render::Renderer;
use super::route::{Document, Objects, Route, Target};
use super::table::Table;
use super::view::View;
use super::watch::{Permit, watch};
use crate::messages::one_line;

const MAX_WARNING_BYTES: usize = 512;
const VERSION_TIMEOUT: Duration = Duration::from_secs(10);

type Body = UnsyncBoxBody<Bytes, serde_json::Error>;

pub struct Endpoint {
    pub fleet: Fleet,
    pub hub: kube::Client,
    pub access: Access,
    pub catalog: Catalog,
    pub definitions: Definitions,
    pub stop: CancellationToken,
}

/// An authenticated request, and the warnings that it has gathered. They go out with a refusal too.
struct Call<'a> {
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
            Err(refusal) => (refusal.code, whole(refusal.status().to_string())),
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
    ) -> Result<Body, Refusal> {
        let credentials = Credentials::new(&request.headers, chain)?;
        let user = self.access.authenticate(&credentials).await?;
        if request.method != Method::GET {
            let message = "search is read-only: change a member's objects with a Work";
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, message));
        }
        let route = &Route::parse(request.uri.path())?;
        let call = Call { request, route, user, credentials, warnings };
        match &route.target {
            Target::Objects(objects) => self.objects(call, objects).await,
            Target::Discovery(document) => self.discover(call, document).await,
            Target::ServerVersion => {
                self.access.authorize(&call.user, &Right::ReadVersion).await?;
                let version = tokio::time::timeout(VERSION_TIMEOUT, self.hub.apiserver_version()).await;
                let version = version.ok().and_then(|version| serde_json::to_string(&version.ok()?).ok());
                version.map(whole).ok_or_else(|| Refusal::unavailable("the hub did not tell its version"))
            }
        }
    }

    async fn discover(&self, call: Call<'_>, document: &Document) -> Result<Body, Refusal> {
        let fleet = &call.route.fleet;
        let kinds = self.catalog.kinds(fleet).await?;
        futures::future::join_all(kinds.values().map(|kind| kind.resolved())).await;
        let decision =
            self.access.authorize_discovery(&call.user, fleet, || discovery::sufficient_rights(fleet, &kinds));
        // kubectl prints "unknown" in place of the message of a refused discovery, but it does print warnings.
        decision.await.inspect_err(|refusal| call.warnings.push(refusal.to_string()))?;
        Ok(whole(discovery::document(document, &kinds)?.to_string()))
    }

    async fn objects(self: Arc<Self>, mut call: Call<'_>, objects: &Objects) -> Result<Body, Refusal> {
        let accept = call.request.headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
        let options = Options::parse(call.request.uri.query().unwrap_or_default(), accept.unwrap_or_default())?;
        let verb = match (options.watch, &objects.name) {
            (true, _) => "watch",
            (false, Some(_)) => "get",
            (false, None) => "list",
        };
        let namespace = objects.guarded_namespace().map(str::to_owned);
        let right = Right::Read { fleet: call.route.fleet.clone(), verb, resource: objects.resource(), namespace };
        self.access.authorize(&call.user, &right).await?;

        let view = self.view(&mut call, objects, options).await?;
        if view.options.watch {
            Ok(streamed(watch(view, Permit { endpoint: self, credentials: call.credentials, right }).map(Ok)))
        } else if objects.name.is_some() {
            view.get(&objects.resource()).map(whole)
        } else {
            view.list().map(streamed)
        }
    }

    async fn view(&self, call: &mut Call<'_>, objects: &Objects, options: Options) -> Result<View, Refusal> {
        let Route { fleet, cluster, .. } = call.route;
        let (kind, resource) = (self.catalog.find(fleet, objects).await?, objects.resource());
        match (kind.resource().is_some_and(|it| it.namespaced), &objects.namespace, &objects.name) {
            (false, Some(_), _) => return Err(Refusal::not_found(format!("{resource} are not in namespaces"))),
            (true, None, Some(_)) => {
                return Err(Refusal::not_found(format!("{resource} are named within a namespace")));
            }
            _ => {}
        }
        if let Some(cluster) = cluster
            && !self.fleet.members().iter().any(|member| member.namespace() == fleet && member.name() == cluster)
        {
            return Err(Refusal::not_found(format!("hub namespace {fleet:?} has no member {cluster:?}")));
        }
        let name = objects.name.as_deref().or(options.fields.name()).map(str::to_owned);
        let scope = Scope { cluster: cluster.clone(), namespace: objects.namespace.clone(), name };
        kind.settled(&scope).await;
        call.warnings.extend(kind.warnings(&scope));

        let mut definition = Definition::default();
        if matches!(options.format, Format::Table(_)) || options.fields.reads_bodies() {
            match self.definitions.get(fleet, &kind, &resource).await {
                Ok(found) => definition = found,
                Err(why) => call.warnings.push(why),
            }
        }
        let fields = options.fields.for_resource(&resource, &definition.selectable)?;
        let table = Table::new(&kind.name, &definition.columns);
        let renderer = Renderer { kind: kind.name.clone(), format: options.format, table };
        Ok(View { kind, scope, options, fields, renderer })
    }
}

fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

fn streamed(chunks: impl Stream<Item = serde_json::Result<Vec<u8>>> + Send + 'static) -> Body {
    StreamBody::new(chunks.map_ok(|chunk| Frame::data(chunk.into()))).boxed_unsync()
}

/// A header that kubectl prints. The text may hold a caller's words.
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
