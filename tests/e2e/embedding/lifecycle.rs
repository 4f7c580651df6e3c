//! Starting, stopping and observing the runtime, and what it brings into a host's build.

use std::process::Command;

use fleetcast_actors::api::conditions::APPLIED;
use fleetcast_actors::prometheus_client::{encoding::text::encode, registry::Registry};
use fleetcast_actors::{Event, Fleet, InProcessError, Interest, StartError};
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use serde_json::json;

use super::{Host, in_time, one_member};
use crate::harness::{config_map, eventually};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_hub_serves_one_runtime_at_a_time_and_shutdown_deletes_nothing() {
    let t = one_member().await;
    let mut host = Host::new(&t).await;
    let settings = config_map("settings", json!({"mode": "fast"}));
    host.deliver("web", &[&settings]).await;
    assert!(matches!(Fleet::builder().start(&host.hub).await, Err(StartError::Hub(_))));
    host.barrier().await;

    host.fleet.shutdown().await;
    eventually("its connections to close", async || t.a.relay.connections(), |open| *open == 0).await;
    assert_eq!(host.hub.status("web"), None);
    assert!(matches!(host.hub.suspend("web").await, Err(InProcessError::WritesStopped)));
    t.a.patch(&settings, json!({"data": {"mode": "slow"}})).await;

    host.fleet = Fleet::builder().hub_id(&t.namespace).start(&host.hub).await.unwrap();
    host.wait_for("web", APPLIED).await;
    assert_eq!(t.a.read(&settings).await["data"]["mode"], "fast");
}

/// Threads and descriptors can be counted only in a process that runs nothing else. So the test runs itself in a new
/// process.
#[cfg(target_os = "linux")]
#[test]
fn starting_and_stopping_twice_leaves_no_thread_or_descriptor() {
    use fleetcast_actors::api::{WorkSpec, WorkTemplate};
    use fleetcast_actors::{InProcessHub, MemberConfig, MemoryStore};
    use tokio::runtime::Builder;

    use crate::cli_process::isolated;

    const TEST: &str = "embedding::lifecycle::starting_and_stopping_twice_leaves_no_thread_or_descriptor";
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let (Some(kubeconfig), Ok(namespace)) = (std::env::var_os("HOST_MEMBER"), std::env::var("HOST_NAMESPACE")) else {
        let t = runtime.block_on(one_member());
        t.a.manager_access().write(t.file("member")).unwrap();
        let mut host = isolated(std::env::current_exe().unwrap());
        let host =
            host.args(["--exact", TEST]).env("HOST_MEMBER", t.file("member")).env("HOST_NAMESPACE", &t.namespace);
        let output = host.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
        return assert_eq!(runtime.block_on(t.a.read(&config_map("rounds", json!({}))))["data"]["round"], "2");
    };

    let held = async || ["task", "fd"].map(|what| std::fs::read_dir(format!("/proc/self/{what}")).unwrap().count());
    let before = runtime.block_on(held());
    let mut stopped = Vec::new();
    for (round, mut host) in [("1", Builder::new_current_thread()), ("2", Builder::new_multi_thread())] {
        let run = async {
            let hub = InProcessHub::open(MemoryStore::default()).await.unwrap();
            let fleet = Fleet::builder().hub_id(&namespace).start(&hub).await.unwrap();
            let subscription = fleet.subscribe(Interest::metadata_of::<ConfigMap>());
            hub.add_member("a", MemberConfig::from_file(&kubeconfig).await.unwrap()).unwrap();
            let mut template = WorkTemplate::new([config_map("rounds", json!({"round": round}))]);
            template.default_namespace = Some(namespace.clone());
            hub.submit("web", WorkSpec::new("a", template)).await.unwrap();
            hub.all_submitted();
            in_time("the delivery", hub.wait_for("web", APPLIED)).await.unwrap();
            assert!(held().await[0] > before[0]);
            fleet.shutdown().await;
            (fleet, subscription)
        };
        // Keep these handles, to show that the shutdown itself frees the resources. A hub is not kept, since it would
        // hold the descriptors of the host's tokio runtime.
        stopped.push(host.enable_all().build().unwrap().block_on(run));
        runtime.block_on(eventually(&format!("the counts {before:?}"), &held, |now| *now == before));
    }
}

#[tokio::test]
async fn stopping_writes_stops_them_all_while_subscriptions_go_on() {
    let t = one_member().await;
    let host = Host::new(&t).await;
    let settings = config_map("settings", json!({"mode": "fast"}));
    host.deliver("web", &[&settings]).await;
    let mut events = host.fleet.subscribe(Interest::metadata_of::<ConfigMap>().namespaces([&t.namespace]));

    host.fleet.stop_writes();
    let mark = t.mark();
    assert!(matches!(host.hub.suspend("web").await, Err(InProcessError::WritesStopped)));
    let own = Api::<ConfigMap>::namespaced(host.fleet.members()[0].client().unwrap(), &t.namespace);
    own.delete("settings", &Default::default()).await.unwrap_err();
    t.a.patch(&settings, json!({"data": {"mode": "slow"}})).await;
    t.a.create(&config_map("later", json!({}))).await;
    let is_later = |event| matches!(event, Event::Applied(object) if object.name() == "later");
    in_time("a later event", async { while !is_later(events.next().await.unwrap().1) {} }).await;
    assert!(host.fleet.snapshot().await.members[0].works.is_empty());
    mark.assert_no_writes();

    host.fleet.resume_writes();
    t.a.wait(&settings, "to be repaired", |live| live["data"]["mode"] == "fast").await;
}

#[tokio::test]
async fn the_snapshot_and_the_hosts_registry_show_what_runs() {
    let t = one_member().await;
    let host = Host::new(&t).await;
    let mut registry = Registry::default();
    host.fleet.register_metrics(&mut registry);
    host.deliver("web", &[&config_map("settings", json!({}))]).await;

    let member = host.fleet.snapshot().await.members.remove(0);
    let shown = [&member.name, &member.state, &member.works[0].name, &member.informers[0].kind];
    assert_eq!(shown, ["a", "Connected", "web", "ConfigMap"]);
    let mut text = String::new();
    encode(&mut text, &registry).unwrap();
    assert!(text.contains("fleetcast_works{hub_namespace=\"default\",cluster=\"a\"} 1\n"), "{text}");
    assert!(text.contains("fleetcast_writes_total{target=\"member\",outcome=\"made\"} 1\n"), "{text}");
}

#[test]
fn the_library_brings_no_command_line_server_or_allocator_into_a_build() {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["tree", "--offline", "--package=fleetcast-actors", "--edges=normal", "--prefix=none"]);
    let output = cargo.arg("--format={p} {f}").output().unwrap();
    let tree = String::from_utf8_lossy(&output.stdout);
    assert!(tree.contains("\nactix v"), "{}", String::from_utf8_lossy(&output.stderr));
    let unwanted = ["clap", "console", "indicatif", "tracing-subscriber", "axum", "actix-web", "mimalloc", "jemalloc"];
    for line in tree.lines() {
        let name = line.split(' ').next().unwrap();
        assert!(!unwanted.iter().any(|part| name.contains(part)), "{line}");
        assert!(!(name.starts_with("hyper") && line.contains("server")), "{line}");
    }
}
