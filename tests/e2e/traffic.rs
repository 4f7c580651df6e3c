//! What passes between the manager and a server, seen from a proxy that ends TLS.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use kube::client::Body;
use parking_lot::Mutex;
use rustls::pki_types::PrivateKeyDer;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::harness::*;

#[derive(Default)]
struct Writes {
    in_flight: usize,
    most_in_flight: usize,
    arrivals: Vec<Instant>,
}

/// Forwards to a site as the manager's user there, until the test's runtime ends.
#[derive(Default)]
struct Proxy {
    /// Answers the first write with 429 and this `Retry-After`.
    retry_after: Option<u64>,
    /// Delays writes until this many are in flight at once. It then waits a little longer, in case more arrive.
    hold_for: usize,
    writes: watch::Sender<Writes>,
    replies: Mutex<Vec<u8>>,
}

impl Proxy {
    /// Returns a kubeconfig that connects through the proxy.
    async fn start(self, site: &Site) -> (Arc<Self>, String) {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).expect("make a certificate");
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        #[allow(deprecated, reason = "ring is the provider that kube uses")]
        let tls = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().expect("TLS versions").with_no_client_auth();
        let tls = tls.with_single_cert(vec![identity.cert.der().clone()], key).expect("a usable key");
        let tls = tokio_rustls::TlsAcceptor::from(Arc::new(tls));
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("listen");
        let server = json!({
            "server": format!("https://{}", listener.local_addr().expect("an address")),
            "certificate-authority-data": BASE64_STANDARD.encode(identity.cert.pem()),
        });
        let kubeconfig = json!({
            "clusters": [{"name": "proxy", "cluster": server}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
            "current-context": "proxy",
        });

        let (proxy, upstream) = (Arc::new(self), site.manager_access().client().expect("create a client"));
        let serving = proxy.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (proxy, upstream, handshake) = (serving.clone(), upstream.clone(), tls.accept(socket));
                let service = service_fn(move |request| proxy.clone().forward(upstream.clone(), request));
                tokio::spawn(async move {
                    let server = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
                    server.serve_connection(TokioIo::new(handshake.await?), service).await
                });
            }
        });
        (proxy, kubeconfig.to_string())
    }

    async fn forward(
        self: Arc<Self>,
        upstream: kube::Client,
        request: Request<Incoming>,
    ) -> kube::Result<Response<impl hyper::body::Body<Data = bytes::Bytes, Error = kube::Error>>> {
        let (mut head, body) = request.into_parts();
        let body = Body::from(body.collect().await.map_err(kube::Error::HyperError)?.to_bytes());
        head.headers.remove(http::header::ACCEPT_ENCODING);
        let request = Request::from_parts(head, body);
        let response = match *request.method() {
            Method::GET => upstream.send(request).await,
            _ => self.write(upstream.send(request)).await,
        };
        Ok(response?.map(|body| {
            body.inspect_frame(move |frame| self.replies.lock().extend(frame.data_ref().into_iter().flatten()))
        }))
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
        if self.hold_for > 0 {
            self.writes
                .subscribe()
                .wait_for(|writes| writes.most_in_flight >= self.hold_for)
                .await
                .expect("a live sender");
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        let response = send.await;
        self.writes.send_modify(|writes| writes.in_flight -= 1);
        response
    }

    /// Puts the proxy in front of member `a`, and starts the manager.
    async fn before_member(self, flags: &[&str]) -> (Fixture, Arc<Self>) {
        let t = Fixture::builder().manager_stopped().flags(flags).start().await;
        let (proxy, kubeconfig) = self.start(&t.a).await;
        t.hub.apply("tests", &secret("a", json!({"kubeconfig": kubeconfig}))).await;
        t.start_manager().await;
        (t, proxy)
    }
}

#[tokio::test]
async fn a_member_that_answers_429_is_left_alone_for_as_long_as_it_asks() {
    let (t, proxy) = Proxy { retry_after: Some(3), ..Proxy::default() }.before_member(&[]).await;
    t.deliver("web", &[&config_map("settings", json!({}))]).await;
    let arrivals = proxy.writes.borrow().arrivals.clone();
    assert_eq!(arrivals.len(), 2);
    assert!(arrivals[1] - arrivals[0] >= Duration::from_secs(3));
    assert!(t.manager.get("/metrics").await.1.contains("fleetcast_throttled_requests_total{target=\"member\"} 1\n"));
}

#[tokio::test]
async fn a_member_never_has_more_writes_in_flight_than_its_budget() {
    let (t, proxy) = Proxy { hold_for: 3, ..Proxy::default() }.before_member(&["--member-concurrency=3"]).await;
    let names: Vec<_> = (0..12).map(|number| format!("work-{number}")).collect();
    for name in &names {
        t.create_work(name, json!({"manifests": [config_map(name, json!({}))]})).await;
    }
    for name in &names {
        t.wait_condition(name, "Applied", "True").await;
    }
    assert_eq!(proxy.writes.borrow().most_in_flight, 3);
}

#[tokio::test]
async fn an_edit_takes_its_work_out_of_the_queue_for_routine_passes() {
    // Routine passes get one of the two reconcile slots.
    let t = Fixture::builder().flags(&["--member-concurrency=2", "--actors-endpoint"]).start().await;
    let [repaired, edited] = ["repaired", "edited"].map(|name| config_map(name, json!({"value": "old"})));
    t.deliver("repaired", &[&repaired]).await;
    t.deliver("edited", &[&edited]).await;
    t.manager.kill();
    let (proxy, kubeconfig) = Proxy { hold_for: 2, ..Proxy::default() }.start(&t.a).await;
    t.hub.apply("tests", &secret("a", json!({"kubeconfig": kubeconfig}))).await;
    t.a.delete(&repaired).await;
    t.start_manager().await;
    eventually("the repair to hang", async || proxy.writes.borrow().in_flight, |writes| *writes == 1).await;

    t.hub.patch(&work("edited"), json!({"metadata": {"labels": {"any": "change"}}})).await;
    let queued = json!({"name": "edited", "state": "Busy"});
    eventually("a routine pass to queue", async || t.cluster_actor("a").await, |actor| actor["works"][0] == queued)
        .await;
    t.edit_work("edited", json!({"manifests": [config_map("edited", json!({"value": "new"}))]})).await;
    t.wait_condition("edited", "Applied", "True").await;
    t.a.wait_exists(&repaired).await;
    assert_eq!(proxy.writes.borrow().arrivals.len(), 2, "the edit waited until the repair had timed out");
}

#[tokio::test]
async fn the_hub_sends_the_manager_only_the_secrets_that_its_resources_name() {
    let t = Fixture::builder().manager_stopped().start().await;
    let (proxy, kubeconfig) = Proxy::default().start(&t.hub).await;
    fs::write(&t.manager.kubeconfig, kubeconfig).unwrap();
    let received = |text: &str| String::from_utf8_lossy(&proxy.replies.lock()).contains(text);
    let password = json!({"password": "nobody's business"});

    let listed = t.hub.create(&secret("listed", password.clone())).await;
    t.start_manager().await;
    t.hub.create(&secret("watched", password)).await;
    eventually("word of the new Secret", async || received(r#""name":"watched""#), |seen| *seen).await;
    // If `manifestsFrom` names a Secret of another type, the manager must not read that Secret either.
    t.create_work("sly", json!({"manifestsFrom": [{"secretRef": {"name": "listed"}}]})).await;
    t.wait_condition("sly", "Applied", "False").await;
    t.settle().await;

    assert!(received(t.hub.read(&secret("a", json!({}))).await["data"]["kubeconfig"].as_str().unwrap()));
    assert!(!received(listed["data"]["password"].as_str().unwrap()));
}
