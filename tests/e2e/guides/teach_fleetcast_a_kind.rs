//! A policy is tested offline, and then judges and suspends a Work's object.

use serde_json::json;

use super::{read, steps, terminal};
use crate::harness::{Fixture, merged, reference, widget_crd};

#[tokio::test]
async fn the_pages_policy_gives_the_pages_verdicts_and_stops_the_object() {
    let t = Fixture::new().await;
    let local =
        |text: &str| text.replace("east", "a").replace("example.com", &t.group()).replace("shop", &t.a.namespace);
    let [deliver, judge, write_policy, create_policy, suspend] =
        &steps("teach-fleetcast-a-kind.md").map(|step| local(&step));
    let names = json!({"metadata": {"name": local("databases.example.com")}, "spec": {"names": {"kind": "Database", "plural": "databases"}}});
    t.a.install(&merged(widget_crd(&t.group()), names)).await;
    let database = reference(&local("example.com/v1"), "Database", "orders");
    let mut terminal = terminal(&[("hub", &t.hub), ("a", &t.a)]).await;
    terminal.write("db.yaml", &database);
    terminal.enter(deliver).await;
    t.a.patch_status(&database, json!({"state": "warming", "detail": "loading the cache", "running": 1})).await;

    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let page = words(&local(&read("docs/guides/teach-fleetcast-a-kind.md")));
    for step in [judge, write_policy] {
        let table = words(&terminal.enter(step).await.stdout);
        assert!(table.contains("Database/orders") && page.contains(&format!("```text {table} ```")), "{table}");
    }

    terminal.enter(create_policy).await;
    t.wait_verdict("orders", "Ready", "Progressing", "loading the cache").await;
    let operator = async {
        t.a.wait(&database, "to be paused", |live| live["spec"]["paused"] == true).await;
        t.a.patch_status(&database, json!({"running": 0})).await;
    };
    tokio::join!(terminal.enter(suspend), operator);
}
