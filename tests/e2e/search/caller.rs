//! A user of the search endpoint.

use std::path::PathBuf;
use std::pin::Pin;
use std::process::Stdio;

use fleetcast_actors::sandbox::Tool;
use futures::{AsyncBufReadExt, Stream, StreamExt};
use http_body_util::BodyExt;
use kube::client::Body;
use kube::config::Kubeconfig;
use kube::{Client, Config};
use serde_json::Value;
use tokio::process::{Child, Command};

use super::{origin, origins, text};
use crate::harness::{eventually, retry};

pub struct Caller {
    pub config: Config,
    pub client: Client,
    folder: PathBuf,
}

#[derive(Debug)]
pub struct Reply {
    pub code: u16,
    pub warnings: String,
    pub body: Value,
}

#[derive(Debug)]
pub struct Printed {
    pub success: bool,
    pub out: String,
    pub err: String,
}

impl Printed {
    #[track_caller]
    pub fn fails_with(&self, text: &str) {
        assert!(!self.success && self.err.contains(text), "expected {text:?}: {self:?}");
    }

    #[track_caller]
    pub fn stdout(&self) -> &str {
        assert!(self.success, "{self:?}");
        &self.out
    }

    /// The lines of a table, each cut to these columns.
    #[track_caller]
    pub fn columns(&self, wanted: &[usize]) -> Vec<String> {
        assert!(self.success, "{self:?}");
        let cut = |line: &str| {
            let cells: Vec<_> = line.split_whitespace().collect();
            wanted.iter().map(|column| cells[*column]).collect::<Vec<_>>().join(" ")
        };
        self.out.lines().map(cut).collect()
    }
}

impl Caller {
    pub async fn new(folder: PathBuf, kubeconfig: &[u8]) -> Self {
        std::fs::write(folder.join("search"), kubeconfig).unwrap();
        let kubeconfig = Kubeconfig::read_from(folder.join("search")).unwrap();
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
        (config.proxy_url, config.default_retry) = (None, false);
        Self { client: Client::try_from(config.clone()).unwrap(), config, folder }
    }

    /// The same caller, with changed client settings.
    pub fn with(&self, change: impl FnOnce(&mut Config)) -> Self {
        let mut config = self.config.clone();
        change(&mut config);
        Self { client: Client::try_from(config.clone()).unwrap(), config, folder: self.folder.clone() }
    }

    async fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(Tool::Kubectl.path().await.unwrap());
        command.env_clear().env("HOME", &self.folder).env("KUBECONFIG", self.folder.join("search"));
        command.args(arguments.split(' ')).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    pub async fn kubectl(&self, arguments: &str) -> Printed {
        let output = self.command(arguments).await.output().await.unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Printed { success: output.status.success(), out, err }
    }

    pub async fn spawn_kubectl(&self, arguments: &str) -> Running {
        let log = self.folder.join("output");
        let file = std::fs::File::create(&log).unwrap();
        let child = self.command(arguments).await.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        Running { child, log }
    }

    pub async fn get(&self, path: &str) -> Reply {
        send(&self.client, http::Request::get(path)).await
    }

    pub async fn wait_list(&self, path: &str, expected: &[&str]) -> Reply {
        let listed = |reply: &Reply| reply.code == 200 && origins(&reply.body) == expected;
        eventually(&format!("{path} to list {expected:?}"), async || self.get(path).await, listed).await
    }

    pub async fn wait_code(&self, path: &str, code: u16) -> Reply {
        eventually(&format!("{path} to answer {code}"), async || self.get(path).await, |reply| reply.code == code).await
    }

    /// `path` has a query already.
    pub async fn watch(&self, path: &str) -> Watch {
        let request = http::Request::get(format!("{path}&watch=true")).body(Vec::new()).unwrap();
        Watch(Box::pin(self.client.request_stream(request).await.unwrap().lines()))
    }

    /// Watches from the version of a list made now.
    pub async fn watch_from_now(&self, path: &str) -> Watch {
        let list = self.get(path).await.body;
        self.watch(&format!("{path}?resourceVersion={}", text(&list["metadata"]["resourceVersion"]))).await
    }
}

pub async fn send(client: &Client, request: http::request::Builder) -> Reply {
    let (head, body) = client.send(request.body(Body::empty()).unwrap()).await.unwrap().into_parts();
    let warnings: Vec<_> = head.headers.get_all("warning").iter().map(|value| value.to_str().unwrap()).collect();
    let body = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap();
    Reply { code: head.status.as_u16(), warnings: warnings.join("\n"), body }
}

/// A kubectl that is killed when this is dropped.
pub struct Running {
    child: Child,
    log: PathBuf,
}

impl Running {
    /// Waits for the end, and returns whether it was a success.
    pub async fn succeeds(&mut self) -> bool {
        let ended = eventually("kubectl to end", async || self.child.try_wait().unwrap(), Option::is_some).await;
        ended.unwrap().success()
    }

    /// Waits for a line that has all these words.
    pub async fn wait_line(&self, words: &[&str]) {
        let has_all = |line: &str| words.iter().all(|word| line.split([' ', ',', ':']).any(|found| found == *word));
        let output = async || std::fs::read_to_string(&self.log).unwrap();
        eventually(&format!("kubectl to print {words:?}"), output, |output| output.lines().any(has_all)).await;
    }
}

pub struct Watch(Pin<Box<dyn Stream<Item = std::io::Result<String>>>>);

impl Watch {
    /// `None` once it is closed.
    pub async fn event(&mut self) -> Option<Value> {
        let line = retry("a watch event", async || Ok(self.0.next().await)).await;
        Some(serde_json::from_str(&line?.ok()?).unwrap())
    }

    /// The next events, as `ADDED member/name` or `ERROR 410`.
    pub async fn take(&mut self, count: usize) -> Vec<String> {
        let mut events = Vec::new();
        for _ in 0..count {
            let event = self.event().await.unwrap_or_else(|| panic!("the watch ended after {events:?}"));
            let object = &event["object"];
            let subject = if event["type"] == "ERROR" { object["code"].to_string() } else { origin(object) };
            events.push(format!("{} {subject}", text(&event["type"])));
        }
        events
    }
}
