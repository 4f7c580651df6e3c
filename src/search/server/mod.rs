//! The HTTPS server. This module accepts connections, and `endpoint` handles each request.
//!
//! Only HTTP/1.1 is served, so a connection has one request at a time. A client that stops reading can then be
//! disconnected without affecting other requests. The limit on connections also limits lists and watches.

mod access;
mod discovery;
pub mod endpoint;
mod events;
mod fields;
mod list;
mod logs;
mod member_request;
mod objects;
mod options;
mod reader;
mod references;
mod render;
mod reviews;
mod route;
pub mod tls;
mod view;
mod watch;

use std::convert::Infallible;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, Sleep, sleep, timeout};
use tokio_rustls::TlsAcceptor;

use self::endpoint::Endpoint;
use self::tls::Tls;

const MAX_CONNECTIONS: usize = 2048;
/// Limits both a request's head and what is queued for a slow reader.
const BUFFER_BYTES: usize = 64 << 10;
#[cfg(target_os = "linux")]
const UNSENT_BYTES: u32 = 64 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const STALL_TIMEOUT: Duration = Duration::from_secs(15);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

/// Serves until the endpoint is told to stop, and then gives open requests a moment to finish.
pub async fn serve(listener: TcpListener, mut tls: Tls, endpoint: Arc<Endpoint>) {
    let mut connections = JoinSet::new();
    let mut reload = tokio::time::interval(RELOAD_INTERVAL);
    reload.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            () = endpoint.stop.cancelled() => break,
            _ = reload.tick() => tls.reload().await,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, peer)) => {
                    let served = connection(stream, tls.acceptor(), endpoint.clone());
                    connections.spawn(async move {
                        if let Err(error) = served.await {
                            tracing::debug!(%peer, cause = crate::messages::error_chain(&error), "a search connection failed");
                        }
                    });
                }
                Err(error) => {
                    // The process is probably out of file descriptors, so an immediate retry would fail too.
                    tracing::warn!(%error, "search cannot accept a connection");
                    sleep(Duration::from_secs(1)).await;
                }
            },
        }
    }
    drop(listener);
    let drain = async { while connections.join_next().await.is_some() {} };
    timeout(DRAIN_TIMEOUT, drain).await.ok();
}

async fn connection(stream: TcpStream, acceptor: TlsAcceptor, endpoint: Arc<Endpoint>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    // A client that has vanished would otherwise keep a quiet log open for ever.
    socket2::SockRef::from(&stream).set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(IDLE_TIMEOUT))?;
    // Otherwise the kernel queues megabytes, and takes no more until half have gone. A slow client would look stalled.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_BYTES)?;
    let stream = WriteTimeoutStream { stream, write_timeout: STALL_TIMEOUT, stall_timer: None };
    let stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await??;
    let chain: Arc<[_]> = stream.get_ref().1.peer_certificates().unwrap_or_default().into();
    let service = service_fn(|request: http::Request<_>| {
        let answer = endpoint.clone().answer(request, chain.clone());
        async { Ok::<_, Infallible>(answer.await) }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(BUFFER_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    if let Some(result) = endpoint.stop.run_until_cancelled(connection.as_mut()).await {
        return result.map_err(io::Error::other);
    }
    connection.as_mut().graceful_shutdown();
    connection.await.map_err(io::Error::other)
}

/// Fails a write that makes no progress. hyper does not poll the body while a write is blocked, so the timeout cannot
/// be in the body.
struct WriteTimeoutStream<S> {
    stream: S,
    write_timeout: Duration,
    stall_timer: Option<Pin<Box<Sleep>>>,
}

impl<S: AsyncWrite + Unpin> AsyncWrite for WriteTimeoutStream<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if let Poll::Ready(result) = Pin::new(&mut self.stream).poll_write(context, bytes) {
            self.stall_timer = None;
            return Poll::Ready(result);
        }
        let limit = self.write_timeout;
        let timer = self.stall_timer.get_or_insert_with(|| Box::pin(sleep(limit)));
        ready!(timer.as_mut().poll(context));
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "the client has stopped reading")))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for WriteTimeoutStream<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_write_fails_once_the_reader_has_stopped() {
        let (stream, mut client) = tokio::io::duplex(4);
        let mut server = WriteTimeoutStream { stream, write_timeout: Duration::from_millis(1), stall_timer: None };
        let mut received = [0; 64];
        let (written, read) = futures::join!(server.write_all(&[1; 64]), client.read_exact(&mut received));
        assert!(written.is_ok() && read.is_ok());
        assert_eq!(server.write_all(&[1; 5]).await.unwrap_err().kind(), io::ErrorKind::TimedOut);
    }
}
