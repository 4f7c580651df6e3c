use serde_json::{Value, json};

use super::*;

fn settings(name: &str, version: &str) -> Value {
    config_map(name, json!({"version": version}))
}

#[tokio::test]
async fn a_work_changes_nothing_until_its_dependency_is_ready_and_is_repaired_meanwhile() {
    let t = Fixture::builder().two_members().start().await;
    let (edited, same, dropped) =
        (|version| settings("edited", version), settings("same", "1"), settings("dropped", "1"));
    let unserved = widget(&t.group(), "widget", json!({}));
    t.create_work("app", json!({"dependsOn": [{"work": "db"}], "manifests": [edited("1"), same, dropped, unserved]}))
        .await;
    t.wait_verdict("app", "Applied", "Waiting", "the Work db, which does not exist").await;
    t.create_work("db", json!({"cluster": "b", "manifests": [deployment("db", 1)]})).await;
    t.wait_verdict("app", "Ready", "Waiting", "the Work db to be Ready").await;
    t.assert_quiet_across_restart().await;
    assert_eq!(t.a.get(&same).await, None);
    t.serve_widgets().await;
    t.b().mark_ready(&deployment("db", 1)).await;
    t.wait_condition("app", "Applied", "True").await;

    t.edit_work("db", json!({"manifests": [deployment("db", 2)]})).await;
    t.edit_work("app", json!({"manifests": [edited("2"), same]})).await;
    t.wait_verdict("app", "Applied", "Waiting", "the Work db to be Ready").await;
    t.manager.kill();
    t.a.delete(&same).await;
    t.start_manager().await;
    t.a.wait_exists(&same).await;
    t.settle().await;
    assert!(t.a.read(&edited("1")).await["data"]["version"] == "1" && is_untouched(&t.a, &dropped).await);
    t.b().mark_ready(&deployment("db", 2)).await;
    t.wait_condition("app", "Applied", "True").await;
    assert_eq!(t.a.get(&dropped).await, None);
}

#[tokio::test]
async fn a_dependency_that_broke_while_no_manager_ran_holds_an_edit() {
    let t = Fixture::builder().two_members().start().await;
    let db = deployment("db", 1);
    t.create_work("db", json!({"cluster": "b", "manifests": [db]})).await;
    t.b().mark_ready(&db).await;
    t.create_work("app", json!({"dependsOn": [{"work": "db"}], "manifests": [settings("app", "1")]})).await;
    t.wait_condition("app", "Ready", "True").await;
    t.a.create(&settings("taken", "0")).await;
    t.create_work("refused", json!({"dependsOn": [{"work": "db"}], "manifests": [settings("taken", "1")]})).await;
    t.wait_verdict("refused", "Applied", "Conflict", "taken").await;
    t.assert_quiet_across_restart().await;

    t.manager.kill();
    t.b().delete(&db).await;
    t.edit_work("app", json!({"manifests": [settings("app", "2")]})).await;
    t.start_manager().await;
    t.wait_condition("db", "Ready", "False").await;
    t.wait_verdict("app", "Applied", "Waiting", "the Work db to be Ready").await;
    assert_eq!(t.a.read(&settings("app", "1")).await["data"]["version"], "1");
    t.b().mark_ready(&db).await;
    t.wait_condition("app", "Applied", "True").await;
}

#[tokio::test]
async fn a_set_is_a_dependency_only_once_its_rollout_has_reached_the_member() {
    let t = Fixture::builder().two_members().start().await;
    let operator = |replicas| deployment("operator", replicas);
    t.cli_apply("operator --all --max-concurrent 1", &[&operator(1)]).await.succeeds();
    t.cli_apply("app --all --depends-on operator", &[&settings("app", "1")]).await.succeeds();
    for (_, member) in t.members() {
        member.mark_ready(&operator(1)).await;
        member.wait_exists(&settings("app", "1")).await;
    }

    t.cli_apply("operator --all", &[&operator(2)]).await.succeeds();
    t.cli_apply("app --all", &[&settings("app", "2")]).await.succeeds();
    t.a.wait(&operator(2), "to be edited", |live| live["spec"]["replicas"] == 2).await;
    let says_so = |set: &Value| set["status"]["clusters"][1].to_string().contains("waiting for the WorkSet operator");
    t.hub.wait(&work_set("app"), "to wait on b", says_so).await;
    assert_eq!(t.b().read(&settings("app", "1")).await["data"]["version"], "1");
    for (_, member) in t.members() {
        member.wait(&operator(2), "to be edited", |live| live["spec"]["replicas"] == 2).await;
        member.mark_ready(&operator(2)).await;
        member.wait(&settings("app", "2"), "to be edited", |live| live["data"]["version"] == "2").await;
    }
}

#[tokio::test]
async fn a_cycle_is_named_on_each_of_its_works_and_holds_no_deletion() {
    let t = Fixture::new().await;
    for (name, dependency) in [("a", "b"), ("b", "c"), ("behind", "a"), ("c", "a")] {
        t.create_work(name, json!({"dependsOn": [{"work": dependency}], "manifests": [settings(name, "1")]})).await;
    }
    for (name, cycle) in [("a", "a -> b -> c -> a"), ("b", "b -> c -> a -> b"), ("c", "c -> a -> b -> c")] {
        t.wait_verdict(name, "Applied", "DependencyCycle", cycle).await;
    }
    t.wait_verdict("behind", "Applied", "Waiting", "the Work a to be Ready").await;
    t.cli_apply("c --cluster a --no-dependencies --wait", &[&settings("c", "1")]).await.succeeds();
    t.wait_condition("behind", "Ready", "True").await;

    t.edit_work("c", json!({"dependsOn": [{"work": "a"}]})).await;
    t.wait_verdict("b", "Ready", "DependencyCycle", "").await;
    let names = ["a", "b", "c", "behind"];
    for name in names {
        t.hub.delete(&work(name)).await;
    }
    for name in names {
        t.hub.wait_gone(&work(name)).await;
    }
    let both = json!({"dependsOn": [{"work": "a", "workSet": "a"}]});
    let refusal = t.hub.try_create(&t.new_work("both", both)).await.unwrap_err();
    assert!(refusal.to_string().contains("give either work or workSet"), "{refusal}");
}

#[tokio::test]
async fn when_both_are_deleted_the_dependent_goes_first() {
    let t = Fixture::new().await;
    let (base, top) = (settings("base", "1"), slow_to_go(settings("top", "1")));
    t.deliver("base", &[&base]).await;
    t.create_work("top", json!({"dependsOn": [{"work": "base"}], "manifests": [top]})).await;
    t.wait_condition("top", "Ready", "True").await;
    t.hub.delete(&work("base")).await;
    t.hub.delete(&work("top")).await;
    wait_terminating(&t.a, &top).await;
    t.wait_verdict("base", "Applied", "Deleting", "the Work top, which depends on it").await;
    assert!(is_untouched(&t.a, &base).await);
    release(&t.a, &top).await;
    t.hub.wait_gone(&work("base")).await;
}

#[tokio::test]
async fn an_object_can_move_to_the_work_that_its_old_one_depends_on() {
    let t = Fixture::new().await;
    let (moving, staying) = (settings("moving", "1"), settings("staying", "1"));
    t.deliver("app", &[&moving, &staying]).await;
    let before = t.a.read(&moving).await;
    t.create_work("base", json!({"manifests": [moving]})).await;
    t.edit_work("app", json!({"dependsOn": [{"work": "base"}], "manifests": [staying]})).await;
    t.wait_condition("base", "Ready", "True").await;
    t.wait_condition("app", "Applied", "True").await;
    assert_eq!(uid(&t.a.read(&moving).await), uid(&before));
}
