use super::{steps, terminal};
use crate::harness::{Fixture, deployment, image_of, job, uid};

#[tokio::test]
async fn the_migration_runs_before_each_version_and_a_failed_one_keeps_the_old_version() {
    let [install, upgrade, fail, retry, correct] = &steps("run-a-migration-before-an-upgrade.md");
    let t = Fixture::builder().simulated().start().await;
    let mut terminal = terminal(&[("hub", &t.hub)]).await;
    terminal.export("NAMESPACE", &t.namespace);
    let image = async || image_of(&t.a.read(&deployment("shop", 1)).await).clone();
    let mark = t.mark();
    let runs = || mark.writes_to("a").iter().filter(|write| write.resource == "jobs" && write.code == 201).count();

    terminal.enter(install).await;
    terminal.enter(upgrade).await;
    assert_eq!((runs(), image().await), (2, "shop:2".into()));
    let printed = terminal.enter(fail).await;
    assert!(printed.stderr.contains("pre-upgrade hook") && printed.stdout.contains("has failed"), "{printed:?}");
    let failed = t.a.read(&job("migrate")).await;
    terminal.enter(retry).await;
    t.a.wait(&job("migrate"), "to run again", |again| uid(again) != uid(&failed)).await;
    assert_eq!(image().await, "shop:2");
    terminal.enter(correct).await;
    assert_eq!((runs(), image().await), (5, "shop:3".into()));
}
