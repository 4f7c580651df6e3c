//! A Cluster that is reached through a proxy.

use serde_json::json;
use tokio::net::TcpListener;

use super::stand::Stand;
use crate::harness::proxy::Tunnel;
use crate::harness::*;

#[tokio::test]
async fn a_member_is_reached_through_its_proxy_with_its_headers() {
    let t = Stand::new().await;
    // Nothing answers at the Cluster's endpoint, so the proxy is the only way.
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (endpoint, mut proxy) = (silent.local_addr().unwrap(), Tunnel::start(t.a.relay.addr()).await);
    let spec = json!({
        "apiEndpoint": format!("https://{endpoint}"),
        "proxyURL": proxy.url,
        "proxyHeader": {"X-Route": "east,west"},
    });
    t.hub.patch(&t.cluster(), json!({"spec": spec})).await;

    t.start_manager().await;
    let settings = config_map("settings", json!({"mode": "fast"}));
    t.deliver(&settings).await;
    assert_eq!(t.a.read(&settings).await["data"], settings["data"]);
    let head = proxy.heads.try_recv().unwrap();
    assert!(head.starts_with(&format!("CONNECT {endpoint} ")), "{head}");
    assert!(head.contains("x-route: east\r\n") && head.contains("x-route: west\r\n"), "{head}");
}
