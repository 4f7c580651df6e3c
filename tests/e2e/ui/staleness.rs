//! What is stale never looks healthy.

use super::*;

async fn wait_sign(user: &mut User, sign: char) {
    let content = "getComputedStyle(document.querySelector('.cell'), '::before').content";
    user.wait_until(&format!("{content}[1] == '{sign}'")).await;
}

#[tokio::test]
async fn an_unreachable_member_a_lost_hub_a_dead_manager_and_a_dead_server_each_show() {
    let lease = ["--leader-elect=true", "--leader-elect-lease-duration=12s", "--unreachable-after=1s"];
    let t = with_set(Fixture::builder().flags(&lease).start().await).await;
    let path_to_hub = t.hub.cluster.relay().expect("open a relay");
    let ui = Ui::start_as(&t, &t.hub.cluster.admin().via(&path_to_hub)).await;
    let mut user = User::of(t.sandbox(), &ui.address).await;
    wait_sign(&mut user, '✓').await;

    t.a.relay.cut();
    user.sees(".grid", "Bundle a NotReady web Unknown revision 1 Unreachable 1").await;
    user.sees("#problems", "NotReady a").await;
    wait_sign(&mut user, '?').await;
    t.a.relay.restore();
    wait_sign(&mut user, '✓').await;

    // A hub that hangs sends no error.
    path_to_hub.hold();
    user.sees("#banners", "The connection to the hub is lost").await;
    assert_eq!(user.sign(".cell").await, '?');
    path_to_hub.restore();
    wait_sign(&mut user, '✓').await;

    t.manager.terminate().await;
    user.sees("#banners", "No manager is running").await;
    assert_eq!(user.sign(".cell").await, '?');
    t.start_manager().await;
    wait_sign(&mut user, '✓').await;

    drop(ui);
    user.sees(".banner", "This page is not live").await;
    assert_eq!(user.sign(".cell").await, '?');
}
