//! Objects that move from one bundle to another.

use super::*;
use crate::harness::payloads::{manifests_from, payload};

#[tokio::test]
async fn two_works_swap_objects_and_prune_the_rest() {
    let t = Fixture::new().await;
    let [x, y, spare] = ["x", "y", "spare"].map(plain);
    t.deliver("first", &[&x, &spare]).await;
    t.deliver("second", &[&y]).await;
    let before = [t.a.read(&x).await, t.a.read(&y).await];

    t.manager.kill();
    t.edit_work("first", json!({"manifests": [y]})).await;
    t.edit_work("second", json!({"manifests": [x]})).await;
    t.start_manager().await;
    for (name, object) in ["second", "first"].into_iter().zip(&before) {
        t.wait_condition(name, "Applied", "True").await;
        assert_stays(&t.a, object).await;
    }
    assert_eq!(t.a.get(&spare).await, None);
}

#[tokio::test]
async fn an_object_is_kept_while_a_work_that_may_list_it_cannot_be_read() {
    let t = Fixture::new().await;
    let (moved, other) = (plain("moved"), plain("other"));
    let bundle = payload("bundle", &json!([moved]).to_string());
    t.deliver("a", &[&moved, &other]).await;
    let before = t.a.read(&moved).await;
    t.hub.create(&bundle).await;
    t.create_work("b", manifests_from("bundle")).await;
    t.wait_verdict("b", "Applied", "Conflict", "").await;
    t.hub.delete(&bundle).await;
    t.wait_verdict("b", "Applied", "ManifestsUnreadable", "").await;

    t.hub.delete(&work("a")).await;
    t.wait_entry_says("a", "moved", "until the manifests of the Work b can be read").await;
    // The barrier's Works are created and deleted meanwhile. So a broken Work does not block the pruning of objects
    // that are newer than its fault.
    t.assert_quiet_across_restart().await;
    assert_stays(&t.a, &before).await;

    t.hub.create(&bundle).await;
    t.hub.wait_gone(&work("a")).await;
    t.wait_condition("b", "Applied", "True").await;
    assert_stays(&t.a, &before).await;
    assert_eq!(t.a.get(&other).await, None);
}

#[tokio::test]
async fn an_object_is_kept_for_a_work_whose_manifests_have_yet_to_arrive() {
    let t = Fixture::new().await;
    t.deliver("a", &[&plain("moved")]).await;
    t.create_work("b", manifests_from("later")).await;
    t.edit_work("a", json!({"manifests": []})).await;
    t.wait_entry_says("a", "moved", "the Work b").await;
    t.remove_work("b").await;
    t.a.wait_gone(&plain("moved")).await;
}

#[tokio::test]
async fn a_renamed_set_takes_over_on_every_member_although_its_rollout_has_reached_only_one() {
    let t = Fixture::builder().two_members().start().await;
    // A bundle with a Secret is stored as a payload.
    let bundle = [plain("settings"), secret("login", json!({"password": "hunter2"}))];
    t.cli_apply("web --all --max-concurrent 1 --wait", &bundle.each_ref()).await.succeeds();
    let mut before = Vec::new();
    for (_, member) in t.members() {
        before.extend([(member, member.read(&bundle[0]).await), (member, member.read(&bundle[1]).await)]);
    }
    t.cli_apply("site --all --max-concurrent 1", &bundle.each_ref()).await.succeeds();
    t.hub.wait(&work_set("site"), "to halt", |set| condition(set, "RolledOut")["reason"] == "Halted").await;

    // A manager that starts must know the sets before it prunes.
    t.manager.kill();
    let works = t.hub.list("fleetcast.io/v1alpha1", "Work").await;
    t.hub.delete(&work_set("web")).await;
    for work in works.iter().filter(|work| work["metadata"]["labels"]["fleetcast.io/work-set"] == "web") {
        t.hub.delete(work).await;
    }
    t.start_manager().await;
    t.hub.wait_gone(&work_set("web")).await;
    t.hub.wait(&work_set("site"), "to roll out", |set| condition(set, "RolledOut")["status"] == "True").await;
    for (member, object) in &before {
        assert_stays(member, object).await;
    }
}

#[tokio::test]
async fn an_object_moves_between_sets_that_roll_out_in_opposite_orders() {
    let t = Fixture::builder().two_members().start().await;
    for (member, up, down) in [("a", "1", "2"), ("b", "2", "1")] {
        t.hub.patch(&member_cluster(member), json!({"metadata": {"labels": {"up": up, "down": down}}})).await;
    }
    let (moved, rest) = (plain("moved"), plain("rest"));
    t.cli_apply("web --all --order-by-label up --wait", &[&moved, &rest]).await.succeeds();
    let before = [t.a.read(&moved).await, t.b().read(&moved).await];
    t.cli_apply("split --all --order-by-label down", &[&moved]).await.succeeds();

    t.cli_apply("web --all --wait", &[&rest]).await.succeeds();
    t.hub.wait(&work_set("split"), "to roll out", |set| condition(set, "RolledOut")["status"] == "True").await;
    assert_stays(&t.a, &before[0]).await;
    assert_stays(t.b(), &before[1]).await;
}

#[tokio::test]
async fn members_move_between_sets_that_roll_out_in_opposite_orders() {
    let t = Fixture::builder().two_members().start().await;
    for (member, up, down) in [("a", "1", "2"), ("b", "2", "1")] {
        t.hub.patch(&member_cluster(member), json!({"metadata": {"labels": {"up": up, "down": down}}})).await;
    }
    // A set that selects no member at all removes nothing.
    t.register("spare", &t.a.manager_access()).await;
    t.hub.patch(&member_cluster("spare"), json!({"metadata": {"labels": {"spare": "yes"}}})).await;
    let moved = plain("moved");
    t.cli_apply("web -l up --order-by-label up --wait", &[&moved]).await.succeeds();
    let before = [t.a.read(&moved).await, t.b().read(&moved).await];
    t.cli_apply("site -l up --order-by-label down", &[&moved]).await.succeeds();

    t.cli_apply("web -l spare --wait", &[&plain("other")]).await.succeeds();
    t.hub.wait(&work_set("site"), "to roll out", |set| condition(set, "RolledOut")["status"] == "True").await;
    assert_stays(&t.a, &before[0]).await;
    assert_stays(t.b(), &before[1]).await;
}

#[tokio::test]
async fn a_move_that_the_manager_learns_of_from_a_new_list_is_still_a_hand_over() {
    let t = Fixture::builder().private().start().await;
    t.deliver("a-old", &[&plain("moved")]).await;
    let before = t.a.read(&plain("moved")).await;

    // A list is ordered by name. So the manager sees the edit long before it sees the Work that was created first.
    t.hub.relay.cut();
    let large = config_map("large", json!({"padding": "x".repeat(200_000)}));
    for number in 0..60 {
        t.create_work(&format!("m-{number}"), json!({"cluster": "none", "manifests": [large]})).await;
    }
    t.create_work("z-new", json!({"manifests": [plain("moved")]})).await;
    t.edit_work("a-old", json!({"manifests": []})).await;
    t.hub.restart().await;
    t.hub.relay.restore();
    t.wait_condition("z-new", "Applied", "True").await;
    assert_stays(&t.a, &before).await;
}
