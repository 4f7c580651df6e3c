//! The sockets to one API server.
//!
//! hyper's own pool keeps one HTTP/2 connection, and queues each request past the server's limit of streams. Watches
//! keep their streams for minutes, so this pool opens another connection instead.

use std::{
    error::Error,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, Uri, header};
use http_body_util::{BodyExt, Full, combinators::BoxBody};
use hyper::{
    body::Incoming,
    client::conn::{TrySendError, http1, http2},
    rt::Executor as _,
};
use hyper_util::{client::legacy::connect::Connection, rt::TokioTimer};
use parking_lot::Mutex;
use tower::{BoxError, ServiceExt};

use super::transport::{Executor, PING, TlsConnector};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// Even if the server allows more, so that one lost connection does not end every watch.
const MAX_STREAMS: usize = 90;
const MAX_IDLE_HTTP1: usize = 8;
/// The most bytes of one reply that the server may send before we have read them.
const STREAM_WINDOW: u32 = 512 << 10;
/// How often a request is sent that the server has provably not acted on.
const MAX_SENDS: usize = 8;

pub(crate) type ResponseBody = BoxBody<Bytes, hyper::Error>;

/// Each open stream holds a reference, so the reference count is the number of streams in use, plus one.
struct Http2 {
    sender: http2::SendRequest<Full<Bytes>>,
    max_streams: usize,
    /// The server has sent GOAWAY. The open streams go on.
    is_draining: AtomicBool,
}

enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(Arc<Http2>),
}

pub(super) struct Pool {
    connector: TlsConnector,
    executor: Executor,
    http1: Mutex<Vec<http1::SendRequest<Full<Bytes>>>>,
    http2: Mutex<Vec<Arc<Http2>>>,
    /// Held while connecting, so that many requests at once share one new HTTP/2 connection.
    connecting: tokio::sync::Mutex<()>,
    speaks_http1: AtomicBool,
}

impl Pool {
    pub fn new(connector: TlsConnector, executor: Executor) -> Self {
        Self {
            connector,
            executor,
            http1: Mutex::default(),
            http2: Mutex::default(),
            connecting: tokio::sync::Mutex::default(),
            speaks_http1: AtomicBool::new(false),
        }
    }

    pub async fn send(&self, request: &Request<Full<Bytes>>) -> Result<Response<ResponseBody>, BoxError> {
        let mut sends = 0;
        loop {
            sends += 1;
            let sender = match self.free_sender() {
                Some(sender) => sender,
                None => Box::pin(self.connect(request.uri())).await?,
            };
            let mut error = match sender {
                Sender::Http1(mut sender) => match sender.try_send_request(for_http1(request.clone())).await {
                    Ok(response) => {
                        self.http1.lock().push(sender);
                        return Ok(response.map(BoxBody::new));
                    }
                    Err(error) => error,
                },
                Sender::Http2(connection) => match connection.sender.clone().try_send_request(request.clone()).await {
                    Ok(response) => return Ok(response.map(|body| holding_stream(body, connection))),
                    Err(error) => {
                        connection.is_draining.fetch_or(was_not_processed(&error), Ordering::Relaxed);
                        error
                    }
                },
            };
            let can_resend = was_not_processed(&error) || error.take_message().is_some();
            if !can_resend || sends == MAX_SENDS {
                return Err(error.into_error().into());
            }
        }
    }

    fn free_sender(&self) -> Option<Sender> {
        let mut http2 = self.http2.lock();
        http2.retain(|open| !open.sender.is_closed() && !open.is_draining.load(Ordering::Relaxed));
        if let Some(free) = http2.iter().find(|open| Arc::strong_count(open) <= open.max_streams) {
            return Some(Sender::Http2(free.clone()));
        }
        let (mut http1, mut idle) = (self.http1.lock(), 0);
        http1.retain(|sender| {
            idle += usize::from(sender.is_ready());
            !(sender.is_closed() || sender.is_ready() && idle > MAX_IDLE_HTTP1)
        });
        let index = http1.iter().rposition(http1::SendRequest::is_ready)?;
        Some(Sender::Http1(http1.remove(index)))
    }

    async fn connect(&self, server: &Uri) -> Result<Sender, BoxError> {
        let is_shared = !self.speaks_http1.load(Ordering::Relaxed);
        let connecting = if is_shared { Some(self.connecting.lock().await) } else { None };
        if let Some(free) = self.free_sender() {
            return Ok(free);
        }
        let _connecting = connecting.filter(|_| !self.speaks_http1.load(Ordering::Relaxed));
        // A socket belongs to the tokio runtime that opens it. The caller's runtime may end before the connection does.
        let opening = open(self.connector.clone(), server.clone(), self.executor.clone());
        let opening = self.executor.runtime.spawn(async { tokio::time::timeout(CONNECT_DEADLINE, opening).await });
        let sender = opening.await?.map_err(|_| io::Error::from(io::ErrorKind::TimedOut))??;
        self.speaks_http1.store(matches!(sender, Sender::Http1(_)), Ordering::Relaxed);
        if let Sender::Http2(connection) = &sender {
            self.http2.lock().push(connection.clone());
        }
        Ok(sender)
    }
}

fn open(
    connector: TlsConnector,
    server: Uri,
    executor: Executor,
) -> futures::future::BoxFuture<'static, Result<Sender, BoxError>> {
    let connecting = futures::FutureExt::boxed(connector.oneshot(server));
    Box::pin(async move {
        let socket = connecting.await?;
        if !socket.connected().is_negotiated_h2() {
            let (sender, connection) = http1::handshake(socket).await?;
            executor.execute(async { drop(connection.await) });
            return Ok(Sender::Http1(sender));
        }
        let (sender, mut connection) = http2::Builder::new(executor.clone())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING)
            .keep_alive_timeout(PING)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * 8)
            .initial_max_send_streams(0)
            .handshake(socket)
            .await?;
        // The limit stays 0 until the server's settings have come, and hyper has no event for that.
        while connection.current_max_send_streams() == 0 {
            if let Ok(ended) = tokio::time::timeout(Duration::from_millis(2), &mut connection).await {
                return Err(ended
                    .err()
                    .map_or_else(|| io::Error::from(io::ErrorKind::ConnectionReset).into(), Into::into));
            }
        }
        let max_streams = connection.current_max_send_streams().min(MAX_STREAMS);
        executor.execute(async { drop(connection.await) });
        Ok(Sender::Http2(Arc::new(Http2 { sender, max_streams, is_draining: AtomicBool::new(false) })))
    })
}

/// HTTP/1.1 has the host in a header, and not in the request's target.
fn for_http1(mut request: Request<Full<Bytes>>) -> Request<Full<Bytes>> {
    let uri = std::mem::take(request.uri_mut());
    if let Some(host) = uri.authority().and_then(|authority| HeaderValue::from_str(authority.as_str()).ok()) {
        request.headers_mut().entry(header::HOST).or_insert(host);
    }
    *request.uri_mut() = uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    request
}

fn holding_stream(body: Incoming, connection: Arc<Http2>) -> ResponseBody {
    // The closure keeps the reference for as long as the body exists.
    BoxBody::new(body.map_err(move |error| {
        let _ = &connection;
        error
    }))
}

/// Whether the server has refused the stream, or has announced with GOAWAY that it will not read it.
fn was_not_processed(error: &TrySendError<Request<Full<Bytes>>>) -> bool {
    let cause = error.error().source().and_then(|cause| cause.downcast_ref::<h2::Error>());
    cause.filter(|cause| cause.is_remote()).is_some_and(|cause| match cause.reason() {
        Some(h2::Reason::NO_ERROR) => cause.is_go_away(),
        reason => reason == Some(h2::Reason::REFUSED_STREAM),
    })
}
