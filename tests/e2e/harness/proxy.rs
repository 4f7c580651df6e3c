//! Proxies on loopback: one that ends TLS and speaks HTTP/1.1, and one that tunnels.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{fs, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use kube::client::Body;
use parking_lot::Mutex;
use rustls::pki_types::PrivateKeyDer;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;

use super::{Fixture, Site, secret};

/// Serves HTTPS on loopback until the test's runtime ends. Returns the address, and the self-signed certificate for `name`
/// as PEM.
pub async fn serve_tls<F, B, E>(
    name: &str,
    is_its_own_ca: bool,
    answer: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
) -> (std::net::SocketAddr, String)
where
    F: Future<Output = Result<Response<B>, E>> + Send + 'static,
    B: hyper::body::Body<Data = bytes::Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
    E: std::error::Error + Send + Sync + 'static,
{
    let key = rcgen::KeyPair::generate().expect("make a key");
    let mut names = rcgen::CertificateParams::new([name.to_owned()]).expect("a valid name");
    if is_its_own_ca {
        names.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    }
    let certificate = names.self_signed(&key).expect("make a certificate");
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    #[allow(deprecated, reason = "ring is the provider that kube uses")]
    let tls = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().expect("TLS versions").with_no_client_auth();
    let tls = tls.with_single_cert(vec![certificate.der().clone()], key).expect("a usable key");
    let tls = tokio_rustls::TlsAcceptor::from(Arc::new(tls));
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("listen");
    let address = listener.local_addr().expect("an address");
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (service, handshake) = (service_fn(answer.clone()), tls.accept(socket));
            tokio::spawn(async move {
                let server = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
                server.serve_connection(TokioIo::new(handshake.await.ok()?), service).await.ok()
            });
        }
    });
    (address, certificate.pem())
}

#[derive(Default)]
pub struct Writes {
    pub in_flight: usize,
    pub most_in_flight: usize,
    pub arrivals: Vec<Instant>,
    /// How many of the arrivals were not Events.
    pub of_resources: usize,
}

/// Forwards to a site as the manager's user there, until the test's runtime ends.
#[derive(Default)]
pub struct Proxy {
    /// Answers the first write with 429 and this `Retry-After`.
    pub retry_after: Option<u64>,
    /// Delays writes until this many are in flight at once. It then waits a little longer, in case more arrive.
    pub hold_for: usize,
    /// Delays each write for as long as this is true.
    pub holds_writes: watch::Sender<bool>,
    /// Answers a larger request with 413.
    pub max_request_bytes: Mutex<Option<usize>>,
    /// Breaks off each reply that has been silent for this long.
    pub cut_idle_after: Option<Duration>,
    pub cuts: AtomicUsize,
    /// Its self-signed certificate says that it is a CA, as one from `openssl req -x509` does.
    pub is_its_own_ca: bool,
    pub writes: watch::Sender<Writes>,
    /// The body of each reply, as far as it has come. They are kept apart, since their frames interleave.
    pub replies: Mutex<Vec<Vec<u8>>>,
}

impl Proxy {
    /// Returns a kubeconfig that connects through the proxy.
    pub async fn start(self, site: &Site) -> (Arc<Self>, String) {
        let (proxy, upstream) = (Arc::new(self), site.manager_access().client().expect("create a client"));
        let serving = proxy.clone();
        let (address, authority) = serve_tls("127.0.0.1", proxy.is_its_own_ca, move |request| {
            serving.clone().forward(upstream.clone(), request)
        })
        .await;
        let server = json!({"server": format!("https://{address}"), "certificate-authority-data": BASE64_STANDARD.encode(authority)});
        let kubeconfig = json!({
            "clusters": [{"name": "proxy", "cluster": server}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
            "current-context": "proxy",
        });
        (proxy, kubeconfig.to_string())
    }

    async fn forward(
        self: Arc<Self>,
        upstream: kube::Client,
        request: Request<Incoming>,
    ) -> kube::Result<Response<impl hyper::body::Body<Data = bytes::Bytes, Error = io::Error>>> {
        let (mut head, body) = request.into_parts();
        let body = body.collect().await.map_err(kube::Error::HyperError)?.to_bytes();
        let is_too_large = self.max_request_bytes.lock().is_some_and(|most| body.len() > most);
        head.headers.remove(http::header::ACCEPT_ENCODING);
        let is_event = head.uri.path().ends_with("/events");
        let request = Request::from_parts(head, Body::from(body));
        let response = match *request.method() {
            Method::GET => upstream.send(request).await,
            _ if is_too_large => Ok(Response::builder().status(413).body(Body::empty()).expect("a well-formed reply")),
            _ => {
                self.writes.send_modify(|writes| writes.of_resources += usize::from(!is_event));
                self.write(upstream.send(request)).await
            }
        };
        let reply = {
            let mut replies = self.replies.lock();
            replies.push(Vec::new());
            replies.len() - 1
        };
        let frames = |body| {
            futures::stream::unfold((self, body), move |(proxy, mut body): (Arc<Self>, Body)| async move {
                let frame =
                    match tokio::time::timeout(proxy.cut_idle_after.unwrap_or(Duration::MAX), body.frame()).await {
                        Ok(frame) => frame?.map_err(io::Error::other),
                        Err(idle) => {
                            proxy.cuts.fetch_add(1, Ordering::Relaxed);
                            Err(idle.into())
                        }
                    };
                proxy.replies.lock()[reply].extend(frame.iter().filter_map(|frame| frame.data_ref()).flatten());
                Some((frame, (proxy, body)))
            })
        };
        Ok(response?.map(|body| StreamBody::new(frames(body))))
    }

    async fn write(&self, send: impl Future<Output = kube::Result<Response<Body>>>) -> kube::Result<Response<Body>> {
        self.writes.send_modify(|writes| writes.arrivals.push(Instant::now()));
        if let Some(seconds) = self.retry_after.filter(|_| self.writes.borrow().arrivals.len() == 1) {
            return Ok(Response::builder()
                .status(429)
                .header("retry-after", seconds)
                .body(Body::empty())
                .expect("a well-formed reply"));
        }
        self.writes.send_modify(|writes| {
            writes.in_flight += 1;
            writes.most_in_flight = writes.most_in_flight.max(writes.in_flight);
        });
        // This future is dropped if the manager cancels the request, as it does when a deleted Work's actor stops.
        let _in_flight = scopeguard::guard((), |()| self.writes.send_modify(|writes| writes.in_flight -= 1));
        if self.hold_for > 0 {
            self.writes
                .subscribe()
                .wait_for(|writes| writes.most_in_flight >= self.hold_for)
                .await
                .expect("a live sender");
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        self.holds_writes.subscribe().wait_for(|holds| !holds).await.expect("a live sender");
        send.await
    }

    /// Puts the proxy in front of the hub, for the manager's next start.
    pub async fn before_hub(self, t: &Fixture) -> Arc<Self> {
        let (proxy, kubeconfig) = self.start(&t.hub).await;
        fs::write(&t.manager.kubeconfig, kubeconfig).expect("write the kubeconfig");
        proxy
    }

    /// Puts the proxy in front of member `a`, and starts the manager.
    pub async fn before_member(self, flags: &[&str]) -> (Fixture, Arc<Self>) {
        let t = Fixture::builder().manager_stopped().flags(flags).start().await;
        let proxy = self.before_member_of(&t).await;
        t.start_manager().await;
        (t, proxy)
    }

    /// Has the fixture's manager reach member `a` through this proxy.
    pub async fn before_member_of(self, t: &Fixture) -> Arc<Self> {
        let (proxy, kubeconfig) = self.start(&t.a).await;
        t.hub.apply("tests", &secret("a", json!({"kubeconfig": kubeconfig}))).await;
        proxy
    }
}

/// An HTTP proxy that connects every client to one address, until the test's runtime ends.
pub struct Tunnel {
    pub url: String,
    /// The head of each CONNECT request.
    pub heads: UnboundedReceiver<String>,
}

impl Tunnel {
    pub async fn start(member: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("listen");
        let (url, (sender, heads)) =
            (format!("http://{}", listener.local_addr().expect("an address")), unbounded_channel());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(tunnel(client, member, sender.clone()));
            }
        });
        Self { url, heads }
    }
}

/// Reports the head of a CONNECT request, and connects the client to `member`, whichever address the client asked for.
async fn tunnel(client: TcpStream, member: SocketAddr, heads: UnboundedSender<String>) -> io::Result<()> {
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while !head.ends_with("\r\n\r\n") {
        if client.read_line(&mut head).await? == 0 {
            return Ok(());
        }
    }
    heads.send(head).ok();
    let mut member = TcpStream::connect(member).await?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    copy_bidirectional(&mut client, &mut member).await.map(drop)
}
