//! The HTTP stack. kube's stack speaks only HTTP/1.1, which costs a socket and a TLS session for each watch.

use std::{io, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderMap, HeaderValue, Request, Response, Uri};
use http_body_util::{BodyExt, combinators::BoxBody};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::legacy::{
        Client,
        connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
    },
    rt::{TokioIo, TokioTimer},
};
use kube::client::{Body, ConfigExt};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio::{net::TcpStream, runtime::Handle};
use tokio_util::sync::CancellationToken;
use tower::{BoxError, ServiceBuilder, ServiceExt, util::BoxCloneSyncService};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// The interval and the timeout of HTTP/2 pings. A connection that silently loses all bytes is closed after twice this
/// time.
const PING: Duration = Duration::from_secs(10);
/// API servers allow 100 streams on a connection. A further request would have to wait until a watch ends.
const STREAMS_PER_CONNECTION: usize = 90;
/// The most bytes of one reply that the server may send before we have read them.
const STREAM_WINDOW: u32 = 512 << 10;

pub(super) type ResponseBody = BoxBody<Bytes, hyper::Error>;
pub(super) type Transport = BoxCloneSyncService<Request<Body>, Response<ResponseBody>, BoxError>;
type Socket = MaybeHttpsStream<TokioIo<TcpStream>>;
type Connector<S> = BoxCloneSyncService<Uri, S, BoxError>;
/// A client with one HTTP/2 connection.
type Http2Client = Client<Connector<MaybeHttpsStream<Socket>>, Body>;

/// The address, credentials and proxy settings for one API server.
#[derive(Clone)]
pub(crate) struct Access {
    pub config: kube::Config,
    pub proxy_headers: HeaderMap,
}

impl From<kube::Config> for Access {
    fn from(config: kube::Config) -> Self {
        Self { config, proxy_headers: HeaderMap::new() }
    }
}

/// Why a client cannot be built. The cause is left out, because it can quote a key or a plugin's output.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectError {
    #[error("the CA, client certificate or key is not valid PEM, or they do not belong together")]
    Tls,
    #[error("the TLS server name is not a valid host name")]
    ServerName,
    #[error("the token is not valid in a header, or the exec plugin failed")]
    Credentials,
    #[error("the exec plugin did not finish in time")]
    PluginTimedOut,
    #[error("the proxy URL must begin with http://, https:// or socks5://")]
    Proxy,
}

/// Runs a connection's tasks on the thread that opened the connection, until the connection is closed.
#[derive(Clone)]
pub(super) struct Executor {
    pub runtime: Handle,
    pub closed: CancellationToken,
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, task: F) {
        self.runtime.spawn(self.closed.clone().run_until_cancelled_owned(task));
    }
}

/// Blocks while an exec plugin runs.
pub(super) fn build(access: &Access, executor: Executor) -> Result<Transport, ConnectError> {
    let config = &access.config;
    let auth = config.auth_layer().map_err(|_| ConnectError::Credentials)?;
    let headers = config.extra_headers_layer().map_err(|_| ConnectError::Credentials)?;
    let connector = tls_connector(config, socket_connector(access)?, executor.runtime.clone())?;
    let mut builder = Client::builder(executor);
    builder
        .timer(TokioTimer::new())
        .pool_idle_timeout(None)
        .pool_max_idle_per_host(8)
        .http2_keep_alive_interval(PING)
        .http2_keep_alive_timeout(PING)
        .http2_keep_alive_while_idle(true)
        .http2_initial_stream_window_size(STREAM_WINDOW)
        .http2_initial_connection_window_size(STREAM_WINDOW * 8);

    // Each open request holds a reference to its client, so the reference count is the number of streams in use.
    let clients = Arc::new(Mutex::new(Vec::<Arc<Http2Client>>::new()));
    let send = tower::service_fn(move |request: Request<Body>| {
        let mut clients = clients.lock();
        let free = clients.iter().find(|client| Arc::strong_count(client) <= STREAMS_PER_CONNECTION).cloned();
        let client = free.unwrap_or_else(|| {
            let client = Arc::new(builder.build(connector.clone()));
            clients.push(client.clone());
            client
        });
        async move {
            let response = client.request(request).await?;
            // The closure keeps the reference for as long as the body exists.
            let hold_client = move |error| {
                let _ = &client;
                error
            };
            Ok::<_, BoxError>(response.map(|body| BoxBody::new(body.map_err(hold_client))))
        }
    });
    let stack = ServiceBuilder::new().layer(config.base_uri_layer()).option_layer(auth).layer(headers).service(send);
    Ok(BoxCloneSyncService::new(stack))
}

fn tls_connector(
    config: &kube::Config,
    sockets: Connector<Socket>,
    runtime: Handle,
) -> Result<Connector<MaybeHttpsStream<Socket>>, ConnectError> {
    let tls = config.rustls_client_config().map_err(|_| ConnectError::Tls)?;
    let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = &config.tls_server_name {
        let name = name.clone().try_into().map_err(|_| ConnectError::ServerName)?;
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let connector = builder.enable_http1().enable_http2().wrap_connector(sockets);
    Ok(BoxCloneSyncService::new(tower::service_fn(move |uri: Uri| {
        // A socket belongs to the tokio runtime that opens it. The caller's runtime may end before the connection does.
        let connecting = connector.clone().oneshot(uri).boxed();
        let connecting = runtime.spawn(async move { tokio::time::timeout(CONNECT_DEADLINE, connecting).await });
        async move { connecting.await?.map_err(|_| io::Error::from(io::ErrorKind::TimedOut))? }
    })))
}

fn socket_connector(access: &Access) -> Result<Connector<Socket>, ConnectError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(PING));
    let Some(proxy) = access.config.proxy_url.clone() else {
        return Ok(BoxCloneSyncService::new(tcp.map_response(Socket::Http).map_err(BoxError::from)));
    };
    let login = proxy.authority().and_then(|authority| authority.as_str().rsplit_once('@')).map(|(login, _)| {
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        [user, password].map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned())
    });
    match proxy.scheme_str() {
        Some("socks5" | "socks5h") => {
            let mut socks = SocksV5::new(proxy, tcp);
            if let Some([user, password]) = login {
                socks = socks.with_auth(user, password);
            }
            Ok(BoxCloneSyncService::new(socks.map_response(Socket::Http).map_err(BoxError::from)))
        }
        Some("http" | "https") => {
            let mut config = access.config.clone();
            config.tls_server_name = None;
            let to_proxy = config.rustls_https_connector_with_connector(tcp).map_err(|_| ConnectError::Tls)?;
            let mut tunnel = Tunnel::new(proxy, to_proxy).with_headers(access.proxy_headers.clone());
            if let Some([user, password]) = login {
                let basic = format!("Basic {}", STANDARD.encode(format!("{user}:{password}")));
                tunnel = tunnel.with_auth(HeaderValue::try_from(basic).map_err(|_| ConnectError::Proxy)?);
            }
            Ok(BoxCloneSyncService::new(tunnel.map_err(BoxError::from)))
        }
        _ => Err(ConnectError::Proxy),
    }
}
