use serde_json::json;

use super::{label_as_prod, steps, terminal};
use crate::harness::{Fixture, config_map, eventually};
use crate::roles::Users;

#[tokio::test]
async fn ci_previews_with_no_right_to_deliver_and_a_merge_deletes_nothing_unasked() {
    let [account, preview, gate, merge] = &steps("preview-a-change-in-a-pull-request.md");
    let t = Fixture::builder().two_members().start().await;
    Users::bind(&t.hub).await;
    label_as_prod(&t, &["a", "b"]).await;
    let (settings, old) = (|mode| config_map("settings", json!({"mode": mode})), config_map("old", json!({})));
    t.cli_apply("web -l env=prod --wait", &[&settings("slow"), &old]).await.succeeds();
    let mut terminal = terminal(&[("hub", &t.hub)]).await;
    terminal.export("HUB_NAMESPACE", &t.namespace);
    terminal.enter(account).await;
    let may_preview = "kubectl --kubeconfig ci.kubeconfig auth can-i create previews.fleetcast.io";
    eventually("the binding to hold", async || terminal.try_enter(may_preview).await.code, |code| *code == Some(0))
        .await;

    terminal.write("manifests/settings.json", settings("fast"));
    terminal.enter(preview).await;
    let comment = std::fs::read_to_string(terminal.path("preview.diff")).unwrap();
    let expected = super::read("docs/guides/preview-a-change-in-a-pull-request.md");
    assert!(expected.contains(&comment.replace(&t.namespace, "shop").replace("a, b", "east, west")), "{comment}");
    assert_eq!(terminal.try_enter(gate).await.code, Some(1));
    terminal.try_enter(merge).await.fails_with("--no-delete");
    let as_ci = "fleetcast apply web -f manifests/ --selector env=prod --kubeconfig ci.kubeconfig";
    terminal.try_enter(as_ci).await.fails_with("forbidden");

    terminal.write("manifests/old.json", &old);
    for step in [preview, gate, merge] {
        terminal.enter(step).await;
    }
    assert_eq!(t.b().read(&settings("")).await["data"]["mode"], "fast");
}
