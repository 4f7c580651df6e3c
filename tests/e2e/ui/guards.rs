//! Who may use the server.

use std::os::unix::fs::PermissionsExt;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

impl Ui {
    /// Such as `127.0.0.1:40000`, and the path of the fleet page.
    fn host_and_root(&self) -> (&str, &str) {
        let rest = self.address.trim_start_matches("http://");
        rest.split_at(rest.find('/').expect("a path"))
    }

    /// The whole reply to a request with exactly this first line and these headers.
    async fn send(&self, line: &str, headers: &str, body: &str) -> String {
        let mut socket = tokio::net::TcpStream::connect(self.host_and_root().0).await.expect("connect");
        let request = format!(
            "{line} HTTP/1.1\r\n{headers}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        socket.write_all(request.as_bytes()).await.expect("send");
        let mut reply = String::new();
        socket.read_to_string(&mut reply).await.expect("read the reply");
        reply
    }
}

#[tokio::test]
async fn a_change_needs_the_token_the_host_the_origin_and_a_server_that_is_not_read_only() {
    let t = Fixture::builder().manager_stopped().start().await;
    let member = t.hub.read(&member_cluster("a")).await;
    let form = format!("verb=suspend&on=member&name=a&seen={}/1", uid(&member));
    let (ui, read_only) = (Ui::start(&t, "").await, Ui::start(&t, "--read-only").await);
    let post = async |ui: &Ui, root: &str, host: &str, origin: &str| {
        let headers = format!("Host: {host}\r\nOrigin: http://{origin}");
        ui.send(&format!("POST {root}action"), &headers, &form).await[9..12].to_owned()
    };
    let ((host, root), (other_host, other_root)) = (ui.host_and_root(), read_only.host_and_root());
    assert_eq!(post(&ui, "/", host, host).await, "403");
    assert_eq!(post(&ui, other_root, host, host).await, "403");
    assert_eq!(post(&ui, root, "example.com", "example.com").await, "403");
    assert_eq!(post(&ui, root, host, other_host).await, "403");
    assert_eq!(post(&read_only, other_root, other_host, other_host).await, "403");
    let asked = ui.send(&format!("GET {root}action?{form}"), &format!("Host: {host}"), "").await;
    assert!(asked.contains("content-security-policy: default-src 'none';") && asked.contains("Suspend the member a?"));
    assert_eq!(t.hub.read(&member).await, member);
    assert_eq!(post(&ui, root, host, host).await, "303");
    assert_ne!(t.hub.read(&member).await, member);

    let page = async || read_only.send(&format!("GET {other_root}member?name=a"), "Host: localhost", "").await;
    assert!(!eventually("the page", page, |page| page.contains("Awake hours")).await.contains("action?"));
    let port = host.split_once(':').expect("a port").1;
    t.cli(&format!("ui --no-open --port {port}")).await.fails_with("choose another with --port");
}

#[tokio::test]
async fn the_browser_is_started_with_an_address_that_works_once() {
    let t = Fixture::builder().manager_stopped().start().await;
    let programs = tempfile::tempdir().unwrap();
    let (opener, opened) = (programs.path().join("xdg-open"), programs.path().join("opened"));
    fs::write(&opener, format!("#!/bin/sh\necho \"$1\" > '{}'\n", opened.display())).unwrap();
    fs::set_permissions(&opener, fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = t.cli_command("ui");
    command.env("PATH", programs.path());
    let ui = Ui::spawn(&t, command).await;

    let read = async || fs::read_to_string(&opened).unwrap_or_default();
    let address = eventually("the browser to be started", read, |line| line.ends_with('\n')).await;
    let (host, root) = ui.host_and_root();
    let request = format!("GET {}", address.trim().strip_prefix(&format!("http://{host}")).unwrap());
    assert!(ui.send(&request, "Host: localhost", "").await.contains(&format!("location: {root}\r\n")));
    assert!(ui.send(&request, "Host: localhost", "").await.starts_with("HTTP/1.1 403"));
}
