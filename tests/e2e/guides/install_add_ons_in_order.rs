use super::{steps, terminal};
use crate::harness::Fixture;

#[tokio::test]
async fn the_dependency_comes_first_and_goes_last() {
    let [dependent, dependency, waves, remove] = &steps("install-add-ons-in-order.md");
    let t = Fixture::builder().controllers().start().await;
    let mut terminal = terminal(&[("hub", &t.hub)]).await;
    terminal.export("NAMESPACE", &format!("{}-add-ons", t.namespace));
    let mark = t.mark();
    terminal.enter(dependent).await;
    t.wait_verdict(&t.work_of_set("dashboard").await, "Applied", "Waiting", "the WorkSet gateway").await;
    for step in [dependency, waves, remove] {
        terminal.enter(step).await;
    }
    let writes = mark.writes_to("a").into_iter().filter(|write| write.resource == "deployments");
    let writes = Vec::from_iter(writes.map(|write| format!("{} {}", write.verb, write.name)));
    assert_eq!(
        writes,
        ["patch gateway", "patch dashboard", "patch cache", "delete dashboard", "delete cache", "delete gateway"]
    );
}
