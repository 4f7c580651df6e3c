use serde_json::json;

use super::{steps, terminal};
use crate::harness::{Fixture, deployment, work_set};
use crate::values::{secret_entry, wait_secret_entry};

#[tokio::test]
async fn each_member_gets_its_own_host_size_and_password() {
    let [write, give, group, change] = &steps("different-values-for-each-cluster.md");
    let t = Fixture::builder().two_members().controllers().start().await;
    let mut terminal = terminal(&[("hub", &t.hub)]).await;
    for (name, value) in [("EAST", "a"), ("WEST", "b"), ("NAMESPACE", &t.namespace)] {
        terminal.export(name, value);
    }
    terminal.enter(write).await;
    let names_the_value = |set: &serde_json::Value| set["status"].to_string().contains("values.password is not set");
    t.hub.wait(&work_set("shop"), "to name the missing value", names_the_value).await;
    let start_pods_on_b = async {
        t.b().wait(&deployment("shop", 1), "to have its domain", |shop| shop.to_string().contains("example.org")).await;
        t.b().mark_ready(&deployment("shop", 1)).await;
    };
    tokio::join!(terminal.enter(give), start_pods_on_b);
    terminal.enter(group).await;
    for (site, host, replicas, memory) in
        [(&t.a, "a.example.com", 3, json!("1Gi")), (t.b(), "b.example.org", 1, json!(null))]
    {
        let spec = site.read(&deployment("shop", 1)).await["spec"].take();
        let container = &spec["template"]["spec"]["containers"][0];
        let found = [&container["env"][0]["value"], &spec["replicas"], &container["resources"]["requests"]["memory"]];
        assert_eq!(found, [&json!(host), &json!(replicas), &memory]);
    }
    terminal.enter(change).await;
    wait_secret_entry(&t.a, "shop", "DATABASE_URL", "postgres://shop:new-secret@db/shop").await;
    assert_eq!(secret_entry(t.b(), "shop", "DATABASE_URL").await, "postgres://shop:secret-of-b@db/shop");
}
