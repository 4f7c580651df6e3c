use serde_json::Value;

use super::{steps, terminal};
use crate::harness::{Fixture, Site, deployment, image_of};

async fn wait_image(site: &Site, image: &str) -> Value {
    let runs_it = |shop: &Value| image_of(shop) == image && !shop.to_string().contains("priorityClassName");
    site.wait(&deployment("shop", 1), &format!("to run {image}"), runs_it).await
}

#[tokio::test]
async fn production_gets_only_what_has_passed_the_canary_and_is_approved() {
    let [declare, approve, change, fail, go_back] = &steps("release-to-a-canary-then-to-production.md");
    let t = Fixture::builder().two_members().controllers().start().await;
    let mut terminal = terminal(&[("hub", &t.hub)]).await;
    terminal.export("CANARY", "a");
    terminal.export("NAMESPACE", &t.namespace);
    let start_pods_on_b = async |image| t.b().mark_ready(&wait_image(t.b(), image).await).await;

    let status = terminal.enter(declare).await;
    assert_eq!(status.row("a "), "a canary 1 Updated Ready 1/1 objects");
    assert!(status.row("prod").contains("run: fleetcast approve shop prod --revision 1"));
    assert_eq!(t.b().get(&deployment("shop", 1)).await, None);
    tokio::join!(terminal.enter(approve), start_pods_on_b("shop:1"));
    let (_, second) = tokio::join!(terminal.enter(change), start_pods_on_b("shop:2"));

    let history = terminal.enter(fail).await;
    assert!(
        history.row("3 ").contains(" RolledBack ") && history.row("3 ").contains("version 3 a: Deployment"),
        "{history:?}"
    );
    wait_image(&t.a, "shop:2").await;
    assert_eq!(t.b().read(&second).await, second);

    tokio::join!(terminal.enter(go_back), start_pods_on_b("shop:1"));
    assert_eq!(image_of(&t.a.read(&second).await), "shop:1");
}
