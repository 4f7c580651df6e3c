//! A stand-in for a kubelet on loopback. It serves only logs.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::{Frame, Incoming};
use serde_json::json;
use tokio::sync::watch;

use super::proxy::serve_tls;
use super::{Site, merged, reference};

/// A log is one line: the member, the Pod, the container and the query. The container `flood` logs without end.
#[derive(Default)]
pub struct Kubelet {
    /// Each change is one more line of every log that is followed.
    pub next_line: watch::Sender<String>,
    pub flooded_bytes: AtomicUsize,
}

impl Kubelet {
    /// Registers a Node with the name of the site's namespace.
    pub async fn start(site: &Site, member: &'static str) -> Arc<Self> {
        let kubelet = Arc::new(Self::default());
        let serving = kubelet.clone();
        let answer = move |request: http::Request<Incoming>| {
            let (path, query) = (request.uri().path(), request.uri().query().unwrap_or_default());
            let first = format!("{member} {} {query}\n", path.splitn(4, '/').last().unwrap_or_default());
            let (is_flood, follows, kubelet) =
                (path.ends_with("/flood"), query.contains("follow=true"), serving.clone());
            let later =
                stream::unfold((kubelet.next_line.subscribe(), kubelet), move |(mut lines, kubelet)| async move {
                    let line = if is_flood {
                        kubelet.flooded_bytes.fetch_add(16 << 10, Ordering::Relaxed);
                        "x".repeat(16 << 10)
                    } else if follows && lines.changed().await.is_ok() {
                        lines.borrow().clone()
                    } else {
                        return None;
                    };
                    Some((line + "\n", (lines, kubelet)))
                });
            let frames =
                stream::iter([first]).chain(later).map(|line| Ok::<_, Infallible>(Frame::data(Bytes::from(line))));
            std::future::ready(Ok::<_, Infallible>(http::Response::new(StreamBody::new(frames.boxed()))))
        };
        let (address, _) = serve_tls("127.0.0.1", false, answer).await;
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": address.port()}},
        });
        site.create(&merged(reference("v1", "Node", &site.namespace), json!({"status": status}))).await;
        kubelet
    }
}
