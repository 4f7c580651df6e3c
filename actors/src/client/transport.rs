//! The HTTP stack. kube's stack speaks only HTTP/1.1, which costs a socket and a TLS session for each watch.

use std::{sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Uri, header};
use http_body_util::Full;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use kube::client::{Body, ConfigExt, retry::RetryPolicy};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio::{net::TcpStream, runtime::Handle};
use tokio_util::sync::CancellationToken;
use tower::{BoxError, ServiceBuilder, ServiceExt, retry::RetryLayer, util::BoxCloneSyncService};

use super::{
    ConnectError,
    credentials::{Credential, CredentialCache},
    pool::{Pool, ResponseBody},
    tls::{self, ClientIdentity},
};

/// The interval and the timeout of HTTP/2 pings. A connection that silently loses all bytes is closed after twice this
/// time.
pub(super) const PING: Duration = Duration::from_secs(10);

pub(super) type Transport = BoxCloneSyncService<Request<Body>, Response<ResponseBody>, BoxError>;
type Socket = MaybeHttpsStream<TokioIo<TcpStream>>;
type Connector<S> = BoxCloneSyncService<Uri, S, BoxError>;
pub(super) type TlsConnector = Connector<MaybeHttpsStream<Socket>>;

/// The address, credentials and proxy settings for one API server.
#[derive(Clone)]
pub(crate) struct Access {
    pub config: kube::Config,
    pub proxy_headers: HeaderMap,
    /// It outlives the connections, so that reconnecting runs no plugin.
    pub credentials: Arc<CredentialCache>,
}

impl From<kube::Config> for Access {
    fn from(config: kube::Config) -> Self {
        Self { credentials: CredentialCache::of(&config), config, proxy_headers: HeaderMap::new() }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Protocols {
    /// A request that times out takes its socket with it, so a dead connection costs no later request.
    Http1,
    Http1AndHttp2,
}

/// Runs a connection's tasks on the thread that opened the connection, until the connection is closed.
#[derive(Clone)]
pub(super) struct Executor {
    pub runtime: Handle,
    pub closed: CancellationToken,
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, task: F) {
        // Each request has such tasks. Unboxed, the wrapper would hold several copies of the task, which tokio moves about.
        self.runtime.spawn(self.closed.clone().run_until_cancelled_owned(Box::pin(task)));
    }
}

impl Executor {
    pub fn current() -> Self {
        Self { runtime: Handle::current(), closed: CancellationToken::new() }
    }
}

/// Sends each request with the present credential.
pub(super) struct Authenticator {
    pub access: Access,
    protocols: Protocols,
    executor: Executor,
    /// The sockets that were opened with the present client certificate.
    pool: Mutex<Option<(Option<ClientIdentity>, Arc<Pool>)>>,
}

impl Authenticator {
    pub fn new(access: Access, protocols: Protocols, executor: Executor) -> Arc<Self> {
        Arc::new(Self { access, protocols, executor, pool: Mutex::default() })
    }

    /// Fails if the credentials cannot be had or used.
    pub async fn check(&self) -> Result<(), ConnectError> {
        self.pool_for(&*self.access.credentials.get(None).await?).map(drop)
    }

    /// Blocks while an `auth-provider` runs its command.
    pub fn into_transport(self: Arc<Self>) -> Result<Transport, ConnectError> {
        let config = &self.access.config;
        let provider = if config.auth_info.auth_provider.is_some() { config.auth_layer() } else { Ok(None) };
        let provider = provider.map_err(|_| ConnectError::AuthProvider)?;
        let headers = config.extra_headers_layer().map_err(|_| ConnectError::Impersonation)?;
        let layers = ServiceBuilder::new().layer(config.base_uri_layer()).option_layer(provider).layer(headers);
        Ok(BoxCloneSyncService::new(layers.service_fn(move |request| self.clone().send(request))))
    }

    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<ResponseBody>, BoxError> {
        let (head, body) = request.into_parts();
        let mut request = Request::from_parts(head, Full::new(body.collect_bytes().await?));
        let credential = self.access.credentials.get(None).await?;
        let response = self.send_as(&credential, &mut request).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        let renewed = self.access.credentials.get(Some(&credential)).await?;
        if (&renewed.authorization, &renewed.identity) == (&credential.authorization, &credential.identity) {
            return Ok(response);
        }
        self.send_as(&renewed, &mut request).await
    }

    async fn send_as(
        &self,
        credential: &Credential,
        request: &mut Request<Full<bytes::Bytes>>,
    ) -> Result<Response<ResponseBody>, BoxError> {
        if let Some(authorization) = &credential.authorization {
            request.headers_mut().insert(header::AUTHORIZATION, authorization.clone());
        }
        self.pool_for(credential)?.send(request).await
    }

    fn pool_for(&self, credential: &Credential) -> Result<Arc<Pool>, ConnectError> {
        let mut current = self.pool.lock();
        if let Some((_, pool)) = current.as_ref().filter(|(identity, _)| *identity == credential.identity) {
            return Ok(pool.clone());
        }
        let config = &self.access.config;
        let tls = tls::client_config(config, credential.identity.as_ref())?;
        let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
        if let Some(name) = &config.tls_server_name {
            let name = name.clone().try_into().map_err(|_| ConnectError::ServerName)?;
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let (builder, sockets) = (builder.enable_http1(), socket_connector(&self.access, &tls)?);
        let connector = match self.protocols {
            Protocols::Http1 => builder.wrap_connector(sockets),
            Protocols::Http1AndHttp2 => builder.enable_http2().wrap_connector(sockets),
        };
        let pool = Arc::new(Pool::new(BoxCloneSyncService::new(connector), self.executor.clone()));
        *current = Some((credential.identity.clone(), pool.clone()));
        Ok(pool)
    }
}

/// A kube client with this crate's rules for credentials, certificates and proxies. It fetches the credentials now, since
/// a plugin may wait for a login for longer than a request may take.
pub async fn kube_client(config: kube::Config) -> Result<kube::Client, ConnectError> {
    let (namespace, retries) = (config.default_namespace.clone(), config.default_retry);
    let authenticator = Authenticator::new(config.into(), Protocols::Http1, Executor::current());
    authenticator.check().await?;
    let retry = retries.then(|| RetryLayer::new(RetryPolicy::server_retry()));
    Ok(kube::Client::new(ServiceBuilder::new().option_layer(retry).service(authenticator.into_transport()?), namespace))
}

fn socket_connector(access: &Access, tls: &rustls::ClientConfig) -> Result<Connector<Socket>, ConnectError> {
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
            let to_proxy = HttpsConnectorBuilder::new().with_tls_config(tls.clone());
            let to_proxy = to_proxy.https_or_http().enable_http1().wrap_connector(tcp);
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
