use serde_json::json;

use super::{steps, terminal};
use crate::harness::{Fixture, config_map};
use crate::ui::{Ui, User};

#[tokio::test]
async fn a_release_is_found_and_approved() {
    let [release, start] = &steps("follow-a-release-in-the-browser.md");
    let t = Fixture::builder().two_members().start().await;
    let mut terminal = terminal(&[("hub", &t.hub)]).await;
    terminal.export("CANARY", "a");
    terminal.export("NAMESPACE", &t.namespace);
    terminal.enter(release).await;
    let ui = Ui::spawn(&t, terminal.command(&format!("exec {start}"))).await;

    let mut user = User::of(t.sandbox(), &ui.address).await;
    user.sees(".grid td", "Waiting Ready 1").await;
    user.sees("#problems", "AwaitingApproval flags").await;
    user.press("#problems", "flags").await;
    user.press("#stages", "Approve").await;
    user.press("form", "Approve").await;
    user.sees("#stages", "prod Passed").await;
    t.b().read(&config_map("flags", json!({}))).await;
}
