//! Metrics, logs and the actor tree.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::{Value, json};

use crate::cli_process::{Ran, offline};
use crate::harness::chart::{CHART, documents};
use crate::harness::*;

/// Each series, as its name and labels, with its value.
async fn scrape(t: &Fixture) -> BTreeMap<String, f64> {
    let (_, text) = t.manager.get("/metrics").await;
    let samples =
        text.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').expect("a sample"));
    samples.map(|(series, value)| (series.to_owned(), value.parse().expect("a number"))).collect()
}

async fn wait_works(t: &Fixture, state: &str, count: usize) {
    let series = format!(r#"fleetcast_work_states{{hub_namespace="{}",cluster="a",state="{state}"}}"#, t.namespace);
    eventually(&series, async || scrape(t).await[&series], |value| *value == count as f64).await;
}

#[tokio::test]
async fn series_do_not_grow_with_works_and_go_with_their_member() {
    let t = Fixture::builder().two_members().start().await;
    t.deliver("first", &[&config_map("first", json!({}))]).await;
    let few: Vec<_> = scrape(&t).await.into_keys().collect();

    for number in 0..40 {
        let name = format!("work-{number}");
        t.create_work(&name, json!({"manifests": [secret(&name, json!({}))]})).await;
    }
    t.create_work("broken", json!({"manifests": [config_map("broken", json!({"no such key": ""}))]})).await;
    t.create_work("lost", json!({"cluster": "nowhere", "manifests": []})).await;
    t.wait_condition("lost", "Applied", "Unknown").await;
    wait_works(&t, "ready", 41).await;
    wait_works(&t, "failing", 1).await;
    let many = scrape(&t).await;
    assert_eq!(many[&format!(r#"fleetcast_works_without_member{{hub_namespace="{}"}}"#, t.namespace)], 1.0);
    assert_eq!(many.into_keys().collect::<Vec<_>>(), few);

    let of_b = |series: &String| series.contains(r#"cluster="b""#);
    assert!(few.iter().any(of_b));
    t.hub.delete(&member_cluster("b")).await;
    eventually("b's series to go", async || scrape(&t).await, |series| !series.keys().any(of_b)).await;
}

#[tokio::test]
async fn the_metrics_status_and_wait_agree_that_a_work_which_cannot_be_delivered_is_failing() {
    let t = Fixture::builder().flags(&["--status-budget", "100000"]).start().await;
    let many: Vec<_> = (0..400).map(|number| config_map(&format!("c{number}"), json!({}))).collect();
    t.create_work("unreadable", json!({"manifestsFrom": [{"secretRef": {"name": "absent"}}]})).await;
    t.wait_verdict("unreadable", "Applied", "ManifestsUnreadable", "").await;

    let ran = t.cli_apply("large --cluster a --wait --timeout 1m", &many.iter().collect::<Vec<_>>()).await;
    let ran = ran.fails_with("split the Work");
    assert!(!ran.stderr.contains("timed out"), "{ran:#?}");
    wait_works(&t, "failing", 2).await;
    for name in ["large", "unreadable"] {
        let shown = t.cli(&format!("status {name}")).await.stdout;
        assert!(shown.starts_with(&format!("work/{name} on a: Failed")), "{shown}");
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| word.starts_with(char::is_alphabetic))
}

fn queries(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(queries).collect(),
        Value::Object(fields) => fields.values().flat_map(queries).chain(value["expr"].as_str()).collect(),
        _ => Vec::new(),
    }
}

#[tokio::test]
async fn the_alerts_the_dashboard_and_the_manual_name_what_a_real_scrape_has() {
    const LANGUAGE: &str = "sum max by on and rate increase absent histogram_quantile job instance namespace";
    let t = Fixture::new().await;
    t.cli_apply("web --all --wait", &[&config_map("settings", json!({}))]).await.succeeds();
    let scraped = scrape(&t).await;
    assert!(scraped["process_resident_memory_bytes"] > 1e6 && scraped["process_open_fds"] < scraped["process_max_fds"]);
    let name = |series: &str| series.split('{').next().unwrap().to_owned();

    for file in ["alerts.yaml", "dashboard.json"] {
        let contents = json!(documents(&fs::read_to_string(format!("{CHART}/files/{file}")).unwrap()));
        assert!(queries(&contents).len() > 10);
        for query in queries(&contents) {
            // Labels and their values count only if the query's own metrics have them.
            let used = scraped.keys().filter(|series| words(query).any(|word| word == name(series)));
            let known: BTreeSet<_> = used.flat_map(|series| words(series)).chain(words(LANGUAGE)).collect();
            let unknown: Vec<_> = words(query).filter(|word| !known.contains(word)).collect();
            assert!(unknown.is_empty(), "{file}: no {unknown:?} for {query}");
        }
    }
    let manual = include_str!("../../docs/operations.md");
    for name in scraped.keys().map(|series| name(series)) {
        let family = ["_bucket", "_sum", "_count"].iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(&name);
        assert!(manual.contains(&format!("`{family}`")), "docs/operations.md lacks {family}");
    }
}

/// A log with a warning about a member. The warning contains text that a tenant wrote.
async fn log_with_a_warning(flags: &[&str]) -> (Fixture, String) {
    let t = Fixture::builder().flags(flags).start().await;
    let mut kubeconfig = json!(t.a.manager_access().kubeconfig());
    kubeconfig["users"][0]["user"]["x\nforged\u{1b}[2J"] = json!("value");
    t.hub.apply("tests", &secret("a", json!({"kubeconfig": kubeconfig.to_string()}))).await;
    let log =
        eventually("a warning", async || t.manager.log(), |log| log.contains("forged") && log.ends_with('\n')).await;
    (t, log)
}

#[tokio::test]
async fn a_text_log_names_the_cluster_and_keeps_a_tenants_text_on_its_line() {
    let (t, log) = log_with_a_warning(&[]).await;
    let line = log.lines().find(|line| line.contains("forged")).unwrap();
    assert!(line.contains("WARN") && line.contains(&format!("cluster={}/a", t.namespace)), "{line}");
    assert!(!log.contains('\u{1b}'));
}

#[tokio::test]
async fn a_json_log_is_one_object_on_each_line_and_holds_no_credential_at_any_level() {
    let (t, log) = log_with_a_warning(&["--log-format=json", "--log-level=trace"]).await;
    let lines: Vec<Value> = log.lines().skip(1).map(|line| serde_json::from_str(line).expect(line)).collect();
    let warning = lines.iter().find(|line| line.to_string().contains("forged")).unwrap();
    assert_eq!(
        (&warning["level"], &warning["span"]["cluster"]),
        (&json!("WARN"), &json!(format!("{}/a", t.namespace)))
    );
    let stored = t.hub.read(&secret("a", json!({}))).await;
    // The last string is the start of every PEM block in base64.
    for credential in [&stored["data"]["kubeconfig"].as_str().unwrap()[..40], "PRIVATE KEY", "LS0tLS1CRUdJTi"] {
        assert!(!log.contains(credential));
    }
}

async fn actors(t: &Fixture, flags: &str) -> Ran {
    let port = t.manager.logged_port("serving http").expect("a port");
    let words = format!("actors --url=http://127.0.0.1:{port} {flags}");
    offline(words.trim_end(), "").await
}

#[tokio::test]
async fn the_actor_tree_is_served_only_on_request_and_holds_no_content() {
    let t = Fixture::new().await;
    t.deliver("web", &[&config_map("settings", json!({"mode": "confidential"}))]).await;
    actors(&t, "").await.fails_with("--actors-endpoint");

    t.manager.set_flags(&["--actors-endpoint"]);
    t.restart_manager().await;
    let expected =
        [&format!("└─ Cluster {}/a  Connected, leading", t.namespace), "├─ Informer v1 ConfigMap", "└─ Work web"];
    let whole = |tree: &String| expected.iter().all(|line| tree.contains(line));
    eventually("the whole tree", async || actors(&t, "").await.succeeds().stdout, whole).await;
    for format in ["json", "yaml"] {
        let data = actors(&t, &format!("-o {format}")).await.succeeds().stdout;
        assert_eq!(documents(&data)[0]["members"][0]["works"][0]["name"], "web");
        assert!(!data.contains("confidential"));
    }
    assert!(actors(&t, "-n other").await.succeeds().stdout.contains("0 members"));
}
