use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{Method, Request, Response, header};
use kube::{
    api::{DeleteParams, Preconditions},
    client::Body,
};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{sync::Semaphore, time::Instant};
use tokio_util::sync::CancellationToken;
use tower::{BoxError, ServiceExt};

use super::{
    Access, ConnectError, RequestError,
    body::Reader,
    transport::{
        Executor, ResponseBody, Transport, {self},
    },
};
use crate::{
    object::api_error::ApiError,
    runtime::{Metrics, Target, Traffic, WriteFence},
};

/// For a reply's headers, again for its body, and for each silence in a list.
pub(super) const DEADLINE: Duration = Duration::from_secs(30);
const PROBE_DEADLINE: Duration = Duration::from_secs(5);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(120);
const TRIES_WHEN_THROTTLED: usize = 3;
const USER_AGENT: &str = concat!("fleetcast/", env!("CARGO_PKG_VERSION"));

const JSON: &str = "application/json";
pub(super) const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// One request.
pub(crate) struct Call {
    method: Method,
    path: String,
    content_type: &'static str,
    accept: &'static str,
    body: Bytes,
}

impl Call {
    pub fn get(path: impl Into<String>) -> Self {
        Self { method: Method::GET, path: path.into(), content_type: JSON, accept: JSON, body: Bytes::new() }
    }

    fn with_body(method: Method, path: String, content_type: &'static str, body: &impl Serialize) -> Self {
        // Only maps with keys that are not strings fail to serialize, and we have none.
        let body = serde_json::to_vec(body).unwrap_or_default().into();
        Self { method, path, content_type, accept: JSON, body }
    }

    pub fn post(path: String, object: &impl Serialize) -> Self {
        Self::with_body(Method::POST, path, JSON, object)
    }

    pub fn apply(path: String, object: &impl Serialize) -> Self {
        Self::with_body(Method::PATCH, path, "application/apply-patch+yaml", object)
    }

    pub fn json_patch(path: String, operations: &impl Serialize) -> Self {
        Self::with_body(Method::PATCH, path, "application/json-patch+json", operations)
    }

    pub fn merge_patch(path: String, patch: &impl Serialize) -> Self {
        Self::with_body(Method::PATCH, path, "application/merge-patch+json", patch)
    }

    /// Deletes the object only if it still has this UID, and leaves its dependents to the garbage collector.
    pub fn delete(path: String, uid: &str) -> Self {
        let preconditions = Preconditions { uid: Some(uid.to_owned()), resource_version: None };
        Self::with_body(Method::DELETE, path, JSON, &DeleteParams::background().preconditions(preconditions))
    }

    /// Deletes the object only if it has not changed at all.
    pub fn delete_version(path: String, uid: &str, resource_version: &str) -> Self {
        let preconditions =
            Preconditions { uid: Some(uid.to_owned()), resource_version: Some(resource_version.to_owned()) };
        Self::with_body(Method::DELETE, path, JSON, &DeleteParams::default().preconditions(preconditions))
    }

    pub fn query(mut self, key: &str, value: &str) -> Self {
        self.path.push(if self.path.contains('?') { '&' } else { '?' });
        self.path.push_str(key);
        self.path.push('=');
        self.path.extend(form_urlencoded::byte_serialize(value.as_bytes()));
        self
    }

    pub fn accept(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    /// Asks for the reply without its body, which can be large.
    pub fn metadata_only(self) -> Self {
        self.accept(METADATA_ONLY)
    }

    /// Likewise for the items of a list.
    pub fn metadata_list(self) -> Self {
        self.accept(METADATA_LIST)
    }

    fn request(&self) -> Result<Request<Body>, RequestError> {
        let mut request = Request::builder().method(&self.method).uri(&self.path).header(header::ACCEPT, self.accept);
        if !self.body.is_empty() {
            request = request.header(header::CONTENT_TYPE, self.content_type);
        }
        request.body(self.body.clone().into()).map_err(|error| RequestError::from_transport(&error))
    }
}

struct Shared {
    transport: Transport,
    executor: Executor,
    budget: Semaphore,
    /// Set by a 429. It holds back every request to this server, and not only the one that was refused.
    quiet_until: Mutex<Instant>,
    pieces_heard: AtomicU64,
    traffic: Traffic,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.executor.closed.cancel();
    }
}

/// A client for one API server. Clones share its sockets and its request budget.
#[derive(Clone)]
pub(crate) struct Connection {
    shared: Arc<Shared>,
    /// Without a gate, a connection only reads.
    fence: Option<WriteFence>,
}

impl Connection {
    /// Dials nothing yet. The sockets will live on the calling thread.
    pub async fn open(access: &Access, budget: usize, metrics: &Metrics, to: Target) -> Result<Self, ConnectError> {
        let executor = Executor { runtime: tokio::runtime::Handle::current(), closed: CancellationToken::new() };
        let transport = if access.config.auth_info.exec.is_some() || access.config.auth_info.auth_provider.is_some() {
            let (access, executor) = (access.clone(), executor.clone());
            let building = tokio::task::spawn_blocking(move || transport::build(&access, executor));
            let built = tokio::time::timeout(DEADLINE, building).await.map_err(|_| ConnectError::PluginTimedOut)?;
            built.map_err(|_| ConnectError::Credentials)??
        } else {
            transport::build(access, executor.clone())?
        };
        let shared = Shared {
            transport,
            executor,
            budget: Semaphore::new(budget),
            quiet_until: Mutex::new(Instant::now()),
            pieces_heard: AtomicU64::new(0),
            traffic: metrics.traffic(to).clone(),
        };
        Ok(Self { shared: Arc::new(shared), fence: None })
    }

    /// The same connection, able to write while `gate` is open.
    pub fn fenced(&self, fence: WriteFence) -> Self {
        Self { shared: self.shared.clone(), fence: Some(fence) }
    }

    /// Ends every request and watch, and closes the sockets.
    pub fn close(&self) {
        self.shared.executor.closed.cancel();
    }

    pub async fn call(&self, call: Call) -> Result<Vec<u8>, RequestError> {
        let exchange = Box::pin(async {
            let _budget = self.shared.budget.acquire().await;
            let body = self.start(&call).await?;
            self.within(DEADLINE, body.whole()).await?
        });
        if call.method == Method::GET {
            return exchange.await;
        }
        let reply = self.through_fence(exchange).await?;
        let traffic = &self.shared.traffic;
        if reply.is_ok() { &traffic.writes_made } else { &traffic.writes_failed }.inc();
        reply
    }

    pub async fn decode<T: DeserializeOwned>(&self, call: Call) -> Result<T, RequestError> {
        Ok(serde_json::from_slice(&self.call(call).await?)?)
    }

    /// Like [`Self::call`], with `None` for a 404.
    pub async fn find(&self, call: Call) -> Result<Option<Vec<u8>>, RequestError> {
        match self.call(call).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// Starts a list or a watch. It takes none of the budget, which it could hold for minutes.
    ///
    /// A server that is starting denies everything until it has read its RBAC rules. So a denial counts only if the
    /// server has done so and then repeats it.
    pub(super) async fn start(&self, call: &Call) -> Result<Reader, RequestError> {
        match self.start_despite_throttling(call).await {
            Err(RequestError::Refused(refusal)) if refusal.is_denial() => {}
            reply => return reply,
        }
        match Box::pin(self.probe()).await {
            Err(error) if error.refusal().is_none_or(ApiError::shows_empty_caches) => {
                Err(RequestError::not_ready(&error))
            }
            // A hub can serve for days with some other check failing, and that must not hide a missing right.
            _ => self.start_despite_throttling(call).await,
        }
    }

    async fn start_despite_throttling(&self, call: &Call) -> Result<Reader, RequestError> {
        let mut tries = 0;
        loop {
            self.keep_quiet().await?;
            let sent = Instant::now();
            let reply = self.exchange(call, DEADLINE).await;
            self.shared.traffic.latency.observe(sent.elapsed().as_secs_f64());
            tries += 1;
            if tries == TRIES_WHEN_THROTTLED || !reply.as_ref().is_err_and(|error| error.code() == Some(429)) {
                return reply;
            }
        }
    }

    /// Asks whether the server is ready, outside the budget, so that a busy member is not taken for a dead one.
    pub async fn probe(&self) -> Result<(), RequestError> {
        let heard = self.shared.pieces_heard.load(Ordering::Relaxed);
        let ask = async |path| self.exchange(&Call::get(path), PROBE_DEADLINE).await?.whole().await;
        let is_forbidden =
            |reply: &Result<_, RequestError>| reply.as_ref().is_err_and(|error| error.code() == Some(403));
        let mut reply = ask("/readyz").await;
        if is_forbidden(&reply) {
            // Some servers hide their readiness. Only one that is starting, or is of no use to us, hides discovery too.
            let discovery = ask("/api").await;
            if is_forbidden(&discovery) {
                return discovery.map(drop);
            }
            reply = ask("/readyz").await;
        }
        match reply {
            // It answers, though it does not show its readiness to us.
            Err(error) if matches!(error.code(), Some(403 | 404 | 429)) => Ok(()),
            // It is slow but not silent, and cutting its lists would only add to its load.
            Err(RequestError::TimedOut) if self.shared.pieces_heard.load(Ordering::Relaxed) != heard => Ok(()),
            reply => reply.map(drop),
        }
    }

    /// A kube client on the same sockets and budget, whose writes stop when ours do.
    pub fn kube_client(&self) -> kube::Client {
        let connection = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let connection = connection.clone();
            async move {
                let reads = request.method() == Method::GET;
                let send = async {
                    let _budget = connection.shared.budget.acquire().await;
                    connection.keep_quiet().await?;
                    connection.send(request, DEADLINE).await
                };
                Ok::<_, BoxError>(if reads { send.await? } else { connection.through_fence(send).await?? })
            }
        });
        let _context = self.shared.executor.runtime.enter();
        kube::Client::new(service, "default")
    }

    async fn through_fence<T>(&self, write: impl Future<Output = T>) -> Result<T, RequestError> {
        self.fence.as_ref().ok_or(RequestError::NotLeading)?.pass(write).await.ok_or(RequestError::NotLeading)
    }

    async fn keep_quiet(&self) -> Result<(), RequestError> {
        loop {
            let until = *self.shared.quiet_until.lock();
            if until <= Instant::now() {
                return Ok(());
            }
            let closed = &self.shared.executor.closed;
            closed.run_until_cancelled(tokio::time::sleep_until(until)).await.ok_or_else(RequestError::lost)?;
        }
    }

    async fn exchange(&self, call: &Call, deadline: Duration) -> Result<Reader, RequestError> {
        let response = self.send(call.request()?, deadline).await?;
        let code = response.status();
        let body = Reader::new(self.clone(), response.into_body(), deadline);
        if code.is_success() {
            return Ok(body);
        }
        let body = self.within(deadline, body.whole()).await??;
        Err(RequestError::Refused(Box::new(ApiError::decode(code.as_u16(), &body))))
    }

    async fn send(
        &self,
        mut request: Request<Body>,
        deadline: Duration,
    ) -> Result<Response<ResponseBody>, RequestError> {
        request.headers_mut().entry(header::USER_AGENT).or_insert(header::HeaderValue::from_static(USER_AGENT));
        let response = self.within(deadline, self.shared.transport.clone().oneshot(request)).await?;
        let response = response.map_err(|error| RequestError::from_transport(&*error))?;
        if response.status() == 429 {
            let seconds =
                response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            let until = Instant::now() + Duration::from_secs(seconds.unwrap_or(1)).min(LONGEST_RETRY_AFTER);
            let mut quiet_until = self.shared.quiet_until.lock();
            *quiet_until = until.max(*quiet_until);
            self.shared.traffic.throttled.inc();
        }
        Ok(response)
    }

    /// Waits for the server, until the deadline or until the connection is closed.
    pub(super) async fn within<T>(&self, deadline: Duration, step: impl Future<Output = T>) -> Result<T, RequestError> {
        let outcome = self.shared.executor.closed.run_until_cancelled(tokio::time::timeout(deadline, step)).await;
        let value = outcome.ok_or_else(RequestError::lost)?.map_err(|_| RequestError::TimedOut)?;
        self.shared.pieces_heard.fetch_add(1, Ordering::Relaxed);
        Ok(value)
    }
}
