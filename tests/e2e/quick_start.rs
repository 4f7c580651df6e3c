//! The README's quick start, word for word.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Stdio};

use fleetcast_actors::sandbox::Tool;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use serde_json::json;

use crate::harness::{eventually, shared_sandbox};
use crate::terminal::{Terminal, blocks};
use crate::ui::User;

fn quick_start() -> &'static str {
    let (_, rest) = include_str!("../../README.md").split_once("\n## Quick start\n").expect("a quick start");
    rest.split("\n## ").next().expect("its text")
}

struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

async fn connect(kubeconfig: &Path, context: String) -> Client {
    let options = KubeConfigOptions { context: Some(context), ..KubeConfigOptions::default() };
    let file = Kubeconfig::read_from(kubeconfig).expect("read the kubeconfig");
    let mut config = Config::from_custom_kubeconfig(file, &options).await.expect("find the context");
    config.proxy_url = None;
    Client::try_from(config).expect("create a client")
}

/// For each member, the image of `web` and how many Pods there are.
async fn running(members: &[Client]) -> Vec<Option<(String, usize)>> {
    let mut found = Vec::new();
    for member in members {
        let web = Api::<Deployment>::default_namespaced(member.clone()).get_opt("web").await.expect("get");
        let pods = Api::<Pod>::default_namespaced(member.clone()).list(&ListParams::default()).await.expect("list");
        let image = json!(web)["spec"]["template"]["spec"]["containers"][0]["image"].as_str().map(str::to_owned);
        let counted = pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()).count();
        found.push(image.map(|image| (image, counted)));
    }
    found
}

#[tokio::test]
async fn the_quick_start_works_as_written() {
    let [start, apply, search, update, suspend, resume, delete, join, chart] = &blocks(quick_start());
    let mut terminal = Terminal::new();
    let (log, kubeconfig) = (terminal.path("log"), terminal.path("sandbox.kubeconfig"));
    let output = File::create(&log).unwrap();
    let mut command = terminal.command(&format!("exec {start}"));
    command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output);
    // A process that the sandbox starts ends with the tests, even if the tests are killed.
    let mut sandbox = Killed(shared_sandbox().await.spawn(&mut command).unwrap());
    let read_log = async || fs::read_to_string(&log).unwrap();
    let said = eventually("the sandbox", read_log, |said| said.contains("is ready") || said.contains("error:")).await;
    assert!(said.contains("export KUBECONFIG="), "{said}");
    let files = fs::read_link(&kubeconfig).unwrap();
    let members = futures::future::join_all((1..=3).map(|n| connect(&kubeconfig, format!("member-{n}")))).await;
    let everywhere = |image: &str, pods| vec![Some((image.to_owned(), pods)); 3];

    let status = terminal.enter(apply).await;
    assert_eq!(status.row("member-3"), "member-3 1 Updated Ready 1/1 objects");
    assert_eq!(status.row("Deployment/web"), "Deployment/web default Ready 6/6");
    assert_eq!(running(&members).await, everywhere("nginx:1.27", 2));

    let pages = said.lines().map(str::trim).find(|line| line.starts_with("http://")).expect("the address of the pages");
    let mut user = User::of(shared_sandbox().await, pages).await;
    user.sees(".grid tbody", "web Ready revision 1 Ready 1 Ready 1 Ready 1").await;
    user.press(".top", "Actors").await;
    user.sees("#tree", "Cluster member-3 Connected").await;
    drop(user);

    terminal.install(Tool::Kubectl).await;
    // With a home of their own, kubectl and Helm use none of the developer's settings and caches.
    terminal.export("HOME", &terminal.path("home").to_string_lossy());
    let found = eventually(
        "search to have every Pod",
        async || terminal.enter(search).await.stdout,
        |found| found.matches("Running").count() == 6,
    )
    .await;
    assert_eq!(found.matches("member-3").count(), 2);

    let released = terminal.enter(update).await;
    assert!(released.row("2 ").ends_with("Complete 3 current,stable nginx 1.28"), "{released:?}");
    assert_eq!(running(&members).await, everywhere("nginx:1.28", 2));
    terminal.enter(suspend).await;
    assert_eq!(running(&members).await, everywhere("nginx:1.28", 0));
    terminal.enter(resume).await;
    assert_eq!(running(&members).await, everywhere("nginx:1.28", 2));
    terminal.enter(delete).await;
    assert_eq!(running(&members).await, [None, None, None]);

    assert!(terminal.enter(join).await.stderr.contains("membercluster/member-3 is ready"));
    terminal.install(Tool::Helm).await;
    terminal.enter(chart).await;
    for (member, is_target) in members.iter().zip([false, false, true]) {
        let shop = Api::<Deployment>::default_namespaced(member.clone()).get_opt("shop").await.expect("get");
        assert_eq!(shop.is_some(), is_target);
    }

    terminal.enter(&format!("kill -INT {}", sandbox.0.id())).await;
    let exit = eventually("the sandbox to end", async || sandbox.0.try_wait().unwrap(), Option::is_some).await;
    assert!(exit.unwrap().success());
    assert!(!kubeconfig.is_symlink() && !files.exists());
    assert!(members[0].apiserver_version().await.is_err());
}
