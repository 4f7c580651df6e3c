//! Tests the client against a scripted server, for the failures that a real server rarely shows.

mod denials;
mod discovery;
mod list_watch;

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use super::Connection;
use crate::runtime::{Metrics, Target};

/// An HTTP status and a body.
type Reply = (u16, String);

fn ok(body: impl ToString) -> Reply {
    (200, body.to_string())
}

fn status(code: u16) -> serde_json::Value {
    json!({"kind": "Status", "code": code})
}

fn refused(code: u16) -> Reply {
    (code, status(code).to_string())
}

/// A loopback server that lasts as long as the test's runtime.
struct Server {
    connection: Connection,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// `script` is given each request's path and query.
    async fn start(mut script: impl FnMut(&str) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url: http::Uri = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let requests = Arc::new(Mutex::new(Vec::new()));
        let record = requests.clone();
        tokio::spawn(async move {
            loop {
                let mut socket = BufReader::new(listener.accept().await.unwrap().0);
                let mut head = String::new();
                while !head.ends_with("\r\n\r\n") && socket.read_line(&mut head).await.unwrap_or(0) > 0 {}
                let Some(target) = head.split(' ').nth(1) else { continue };
                record.lock().push(target.to_owned());
                let (code, body) = script(target);
                // A client that has seen enough hangs up.
                socket.write_all(format!("HTTP/1.1 {code} -\r\nconnection: close\r\n\r\n{body}").as_bytes()).await.ok();
            }
        });
        let mut config = kube::Config::new(url);
        config.root_cert = Some(Vec::new());
        let connection = Connection::open(&config.into(), 8, &Metrics::new(), Target::Member).await.unwrap();
        Self { connection, requests }
    }
}
