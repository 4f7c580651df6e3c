//! The client for one API server: its request budget, throttling, the health probe and the write fence.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use http::{Method, Request, Response, header};
use kube::client::Body;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::{runtime::Handle, sync::Semaphore, time::Instant};
use tower::ServiceExt;

use super::{
    Access, Call, ConnectError, RequestError,
    body::BodyReader,
    pool::ResponseBody,
    transport::{Authenticator, Executor, Protocols, Transport},
};
use crate::{
    object::api_error::ApiError,
    runtime::{Metrics, Target, Traffic, WriteFence},
};

/// The time allowed for a reply's headers, again for its body, and for each silence during a list.
pub(super) const DEADLINE: Duration = Duration::from_secs(30);
const PROBE_DEADLINE: Duration = Duration::from_secs(5);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(120);
/// If a resource asks for a longer pause, the request fails, so that it does not keep its share of the budget.
const LONGEST_WAIT_FOR_ONE_RESOURCE: Duration = Duration::from_secs(2);
const TRIES_WHEN_THROTTLED: usize = 3;
const USER_AGENT: &str = concat!("fleetcast/", env!("CARGO_PKG_VERSION"));

struct ConnectionInner {
    transport: Transport,
    authenticator: Arc<Authenticator>,
    executor: Executor,
    /// Limits the requests in flight.
    budget: Semaphore,
    /// Half of the budget, so that an embedder's slow requests leave the other half to the Works.
    embedders_share: Semaphore,
    /// Set by a 429 that is about the whole server. Until this time every request to the server waits, and not only the request that was refused.
    throttled_until: Mutex<Instant>,
    /// Rises whenever the server sends anything, so that the probe can tell a slow server from a silent server.
    progress: AtomicU64,
    traffic: Traffic,
}

impl Drop for ConnectionInner {
    fn drop(&mut self) {
        self.executor.closed.cancel();
    }
}

/// A client for one API server. Clones share its sockets and its request budget.
#[derive(Clone)]
pub(crate) struct Connection {
    inner: Arc<ConnectionInner>,
    /// Without a fence, the connection refuses every write.
    fence: Option<WriteFence>,
}

impl Connection {
    /// Opens no socket yet. The sockets will belong to the calling thread.
    pub async fn open(access: &Access, budget: usize, metrics: &Metrics, to: Target) -> Result<Self, ConnectError> {
        let executor = Executor::current();
        let authenticator = Authenticator::new(access.clone(), Protocols::Http1AndHttp2, executor.clone());
        authenticator.check().await?;
        let transport = authenticator.clone().into_transport()?;
        let inner = ConnectionInner {
            transport,
            authenticator,
            executor,
            budget: Semaphore::new(budget),
            embedders_share: Semaphore::new(budget.div_ceil(2)),
            throttled_until: Mutex::new(Instant::now()),
            progress: AtomicU64::new(0),
            traffic: metrics.traffic(to).clone(),
        };
        Ok(Self { inner: Arc::new(inner), fence: None })
    }

    /// A new connection with the credentials and the fence of this one, which may be closed.
    pub async fn reopened(&self, metrics: &Metrics, to: Target) -> Result<Self, ConnectError> {
        let opened = Self::open(&self.inner.authenticator.access, 1, metrics, to).await?;
        Ok(Self { fence: self.fence.clone(), ..opened })
    }

    /// The same connection, able to write while `fence` is open.
    pub fn fenced(&self, fence: WriteFence) -> Self {
        Self { inner: self.inner.clone(), fence: Some(fence) }
    }

    /// Ends every request and watch, and closes the sockets.
    pub fn close(&self) {
        self.inner.executor.closed.cancel();
    }

    /// The tokio runtime that the sockets belong to.
    pub fn runtime(&self) -> &Handle {
        &self.inner.executor.runtime
    }

    pub(super) fn is_closed(&self) -> bool {
        self.inner.executor.closed.is_cancelled()
    }

    pub async fn call(&self, call: Call) -> Result<Vec<u8>, RequestError> {
        let exchange = Box::pin(async {
            let _budget = self.inner.budget.acquire().await;
            let body = self.start(&call).await?;
            self.within(DEADLINE, body.read_to_end()).await?
        });
        if call.is_read() {
            return exchange.await;
        }
        let reply = self.through_fence(exchange).await?;
        let traffic = &self.inner.traffic;
        let counter = if reply.is_ok() { &traffic.writes_made } else { &traffic.writes_failed };
        counter.inc();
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

    /// Sends the request, and returns the unread body. A list or a watch uses this directly and takes none of the
    /// budget, because it could keep its share for minutes.
    ///
    /// A server that is starting denies everything until it has read its RBAC rules. So after a denial the server is
    /// probed. If the server has filled its caches, the request is sent again, and only a second denial counts.
    pub(super) async fn start(&self, call: &Call) -> Result<BodyReader, RequestError> {
        match self.start_retrying_if_throttled(call).await {
            Err(RequestError::Api(refusal)) if refusal.is_denial() => {}
            reply => return reply,
        }
        match Box::pin(self.probe()).await {
            Err(error) if error.api_error().is_none_or(ApiError::shows_empty_caches) => {
                Err(RequestError::not_ready(&error))
            }
            // A hub can serve for days while some other check of `/readyz` fails. That must not hide a missing right.
            _ => self.start_retrying_if_throttled(call).await,
        }
    }

    async fn start_retrying_if_throttled(&self, call: &Call) -> Result<BodyReader, RequestError> {
        let mut tries = 0;
        loop {
            self.wait_while_throttled().await?;
            let sent = Instant::now();
            let reply = self.exchange(call, DEADLINE).await;
            self.inner.traffic.latency.observe(sent.elapsed().as_secs_f64());
            tries += 1;
            let refusal = reply.as_ref().err().and_then(RequestError::api_error).filter(|refusal| refusal.code == 429);
            match refusal.map(|refusal| refusal.retry_after) {
                Some(delay) if tries < TRIES_WHEN_THROTTLED && delay <= LONGEST_WAIT_FOR_ONE_RESOURCE => {
                    tokio::time::sleep(delay).await;
                }
                _ => return reply,
            }
        }
    }

    /// Asks whether the server is ready. The probe takes none of the budget, so that a busy member does not look dead.
    pub async fn probe(&self) -> Result<(), RequestError> {
        let progress_before = self.inner.progress.load(Ordering::Relaxed);
        let ask = async |path| self.exchange(&Call::get(path), PROBE_DEADLINE).await?.read_to_end().await;
        let is_forbidden =
            |reply: &Result<_, RequestError>| reply.as_ref().is_err_and(|error| error.code() == Some(403));
        let mut reply = ask("/readyz").await;
        if is_forbidden(&reply) {
            // Some servers forbid only `/readyz`. A server that also forbids discovery is starting, or is of no use to
            // us.
            let discovery = ask("/api").await;
            if is_forbidden(&discovery) {
                return discovery.map(drop);
            }
            reply = ask("/readyz").await;
        }
        match reply {
            // The server answers, although it does not show us its readiness.
            Err(error) if matches!(error.code(), Some(403 | 404 | 429)) => Ok(()),
            // The server is slow, but has sent something else meanwhile. Restarting its lists would only add to its
            // load.
            Err(RequestError::TimedOut) if self.inner.progress.load(Ordering::Relaxed) != progress_before => Ok(()),
            reply => reply.map(drop),
        }
    }

    /// Sends a request of an embedder's kube client, within this budget and through this fence.
    pub async fn send_for_embedder(&self, request: Request<Body>) -> Result<Response<ResponseBody>, RequestError> {
        let is_read = request.method() == Method::GET;
        let send = async {
            let _share = self.inner.embedders_share.acquire().await;
            let _budget = self.inner.budget.acquire().await;
            self.wait_while_throttled().await?;
            self.send(request, DEADLINE).await
        };
        if is_read { send.await } else { self.through_fence(send).await? }
    }

    /// A client for reading, with sockets of its own that close with this connection. On a shared HTTP/2 socket, a body
    /// that is not read would use up the flow-control window of the watches.
    pub fn separate_kube_client(&self) -> Result<kube::Client, ConnectError> {
        let executor = Executor { closed: self.inner.executor.closed.child_token(), ..Executor::current() };
        let authenticator = Authenticator::new(self.inner.authenticator.access.clone(), Protocols::Http1, executor);
        Ok(kube::Client::new(authenticator.into_transport()?, "default"))
    }

    async fn through_fence<T>(&self, write: impl Future<Output = T>) -> Result<T, RequestError> {
        let fence = self.fence.as_ref().ok_or(RequestError::NotLeading)?;
        fence.run_write(write).await.ok_or(RequestError::NotLeading)
    }

    async fn wait_while_throttled(&self) -> Result<(), RequestError> {
        loop {
            let until = *self.inner.throttled_until.lock();
            if until <= Instant::now() {
                return Ok(());
            }
            let closed = &self.inner.executor.closed;
            closed.run_until_cancelled(tokio::time::sleep_until(until)).await.ok_or_else(RequestError::lost)?;
        }
    }

    async fn exchange(&self, call: &Call, deadline: Duration) -> Result<BodyReader, RequestError> {
        let response = self.send(call.to_request()?, deadline).await?;
        let code = response.status();
        let body = BodyReader::new(self.clone(), response.into_body(), deadline);
        if code.is_success() {
            return Ok(body);
        }
        let body = self.within(deadline, body.read_to_end()).await??;
        Err(RequestError::Api(Box::new(ApiError::decode(code.as_u16(), &body))))
    }

    async fn send(
        &self,
        mut request: Request<Body>,
        deadline: Duration,
    ) -> Result<Response<ResponseBody>, RequestError> {
        request.headers_mut().entry(header::USER_AGENT).or_insert(header::HeaderValue::from_static(USER_AGENT));
        let response = self.within(deadline, self.inner.transport.clone().oneshot(request)).await?;
        let response = response.map_err(|error| RequestError::from_transport(&*error));
        match &response {
            Ok(response) => {
                self.inner.traffic.locked_out.set((response.status() == 401).into());
                if response.status() == 429 {
                    self.note_throttling(response.headers());
                }
            }
            Err(RequestError::Credentials(_)) => drop(self.inner.traffic.locked_out.set(1)),
            Err(_) => {}
        }
        response
    }

    /// An overloaded server answers in plain text. A 429 with a Status comes from one resource, such as a kind whose
    /// conversion webhook is down, and must not pause the others.
    fn note_throttling(&self, headers: &http::HeaderMap) {
        self.inner.traffic.throttled.inc();
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        if text(header::CONTENT_TYPE).is_some_and(|media| media.starts_with("application/json")) {
            return;
        }
        let seconds = text(header::RETRY_AFTER).and_then(|seconds| seconds.parse().ok());
        let until = Instant::now() + Duration::from_secs(seconds.unwrap_or(1)).min(LONGEST_RETRY_AFTER);
        let mut throttled_until = self.inner.throttled_until.lock();
        *throttled_until = until.max(*throttled_until);
    }

    /// Waits for the server, until the deadline or until the connection is closed.
    pub(super) async fn within<T>(&self, deadline: Duration, step: impl Future<Output = T>) -> Result<T, RequestError> {
        let outcome = self.inner.executor.closed.run_until_cancelled(tokio::time::timeout(deadline, step)).await;
        let value = outcome.ok_or_else(RequestError::lost)?.map_err(|_| RequestError::TimedOut)?;
        self.inner.progress.fetch_add(1, Ordering::Relaxed);
        Ok(value)
    }
}
