//! A Cluster that is reached through a proxy.

use std::io;
use std::net::SocketAddr;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::stand::Stand;
use crate::harness::*;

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

#[tokio::test]
async fn a_member_is_reached_through_its_proxy_with_its_headers() {
    let t = Stand::new().await;
    // Nothing answers at the Cluster's endpoint, so the proxy is the only way.
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (endpoint, member) = (silent.local_addr().unwrap(), t.a.relay.addr());
    let spec = json!({
        "apiEndpoint": format!("https://{endpoint}"),
        "proxyURL": format!("http://{}", proxy.local_addr().unwrap()),
        "proxyHeader": {"X-Route": "east,west"},
    });
    t.hub.patch(&t.cluster(), json!({"spec": spec})).await;
    let (sender, mut heads) = unbounded_channel();
    tokio::spawn(async move {
        while let Ok((client, _)) = proxy.accept().await {
            tokio::spawn(tunnel(client, member, sender.clone()));
        }
    });

    t.start_manager().await;
    let settings = config_map("settings", json!({"mode": "fast"}));
    t.deliver(&settings).await;
    assert_eq!(t.a.read(&settings).await["data"], settings["data"]);
    let head = heads.try_recv().unwrap();
    assert!(head.starts_with(&format!("CONNECT {endpoint} ")), "{head}");
    assert!(head.contains("x-route: east\r\n") && head.contains("x-route: west\r\n"), "{head}");
}
