//! `apply` names what it removes, asks on a terminal, and obeys `--no-delete`.

use serde_json::{Value, json};

use crate::cli_process::{BINARY, Ran, finish, isolated};
use crate::harness::*;

fn named(name: &str) -> Value {
    config_map(name, json!({}))
}

/// Runs a shell command on a pseudo-terminal, and types `answer` there.
async fn on_terminal(t: &Fixture, command: &str, answer: &str) -> Ran {
    let mut script = isolated("script");
    script.args(["--quiet", "--return", "--command", &format!("{command} -n {}", t.namespace), "/dev/null"]);
    script.env("KUBECONFIG", t.hub.cluster.kubeconfig_path()).env("FLEETCAST", BINARY).env("SHELL", "/bin/sh");
    finish(script, answer.to_owned()).await
}

#[tokio::test]
async fn apply_names_the_objects_and_members_that_it_removes_and_no_delete_changes_nothing() {
    let t = Fixture::builder().two_members().start().await;
    t.hub.patch(&member_cluster("a"), json!({"metadata": {"labels": {"only": "a"}}})).await;
    let (kept, dropped, login) = (named("kept"), named("dropped"), secret("login", json!({})));
    t.cli_apply("web --all --wait", &[&kept, &dropped, &login]).await.succeeds();
    let stored = t.hub.read(&work_set("web")).await["spec"].take();

    let refused = t.cli_apply("web --all --no-delete", &[&kept, &login]).await.fails_with("--no-delete");
    let line = format!("  from a, b (2 members):\n    ConfigMap {}/dropped\n", t.namespace);
    assert!(refused.stderr.contains(&line) && !refused.stderr.contains("/kept"), "{}", refused.stderr);
    t.cli_apply("web -l only --no-delete", &[&kept, &dropped, &login]).await.fails_with("the bundle from b, with:");
    assert_eq!(t.hub.read(&work_set("web")).await["spec"], stored);

    t.cli_apply("web -l typo --no-delete", &[&kept, &dropped, &login]).await.succeeds();
    t.cli_apply("web --all --no-delete --wait", &[&kept, &dropped, &login, &named("added")]).await.succeeds();
    let removed = t.cli_apply("web --all --wait", &[&kept, &login, &named("added")]).await.succeeds();
    assert!(removed.stderr.contains(&line) && !removed.stderr.contains("[y/N]"), "{}", removed.stderr);
    assert_eq!(t.a.get(&dropped).await, None);
}

#[tokio::test]
async fn only_a_real_deletion_counts_and_with_no_manager_the_statuses_decide() {
    let t = Fixture::new().await;
    let frozen = |mode| {
        let frozen = merged(config_map("frozen", json!({"mode": mode})), json!({"immutable": true}));
        annotated(frozen, "fleetcast.io/on-immutable", "Recreate")
    };
    let (computed, moving) = (named("of-${{ cluster.name }}"), named("moving"));
    let orphan = annotated(named("orphan"), "fleetcast.io/on-delete", "Orphan");
    t.cli_apply("web --cluster a --substitute --wait", &[&frozen("1"), &computed, &moving, &orphan]).await.succeeds();
    t.create_work("other", json!({"manifests": [moving]})).await;
    t.wait_condition("other", "Applied", "False").await;

    let flags = "web --cluster a --no-delete";
    t.cli_apply(flags, &[&frozen("2"), &computed, &moving, &orphan]).await.fails_with("/frozen, to create it again");
    let quiet = t.cli_apply(&format!("{flags} --wait"), &[&frozen("1"), &computed]).await.succeeds();
    assert!(!quiet.stderr.contains("removes"), "{}", quiet.stderr);

    t.manager.kill();
    let refused = t.cli_apply(flags, &[&computed]).await.fails_with("/frozen");
    assert!(refused.stderr.contains("not confirmed"), "{}", refused.stderr);
}

#[tokio::test]
async fn on_a_terminal_apply_asks_first_even_if_the_manifests_come_through_a_pipe() {
    let t = Fixture::new().await;
    t.deliver("web", &[&named("one"), &named("two"), &named("three")]).await;
    let file = t.file("bundle.json");
    let (from_file, from_pipe) = (
        format!("$FLEETCAST apply web --cluster a --wait -f {}", file.display()),
        format!("cat {} | $FLEETCAST apply web --cluster a --wait -f -", file.display()),
    );
    std::fs::write(&file, format!("{}{}", named("one"), named("two"))).unwrap();
    for (command, answer) in [(&from_file, "\n"), (&from_pipe, "no\n")] {
        let ran = on_terminal(&t, command, answer).await;
        assert!(ran.code == Some(1) && ran.stdout.contains("/three") && ran.stdout.contains("[y/N]"), "{ran:#?}");
    }
    assert_eq!(t.hub.read(&work("web")).await["metadata"]["generation"], 1);
    on_terminal(&t, &from_pipe, "y\n").await.succeeds();
    assert_eq!(t.a.get(&named("three")).await, None);

    std::fs::write(&file, named("one").to_string()).unwrap();
    let ran = on_terminal(&t, &format!("{from_file} --yes"), "").await.succeeds();
    assert!(ran.stdout.contains("/two") && !ran.stdout.contains("[y/N]"), "{ran:#?}");
}

#[tokio::test]
async fn the_guard_sees_the_removals_that_no_status_shows() {
    let t = Fixture::builder().two_members().start().await;
    t.hub.patch(&member_cluster("a"), json!({"metadata": {"labels": {"only": "a"}}})).await;
    // This keeps an object whose manifest is dropped, and not one whose member leaves.
    let unpruned = annotated(named("unpruned"), "argocd.argoproj.io/sync-options", "Prune=false");
    t.cli_apply("set --all --wait", &[&unpruned]).await.succeeds();
    t.cli_apply("set -l only --no-delete", &[&unpruned]).await.fails_with("/unpruned");

    t.cli_apply("web --all --wait", &[&named("kept"), &named("other")]).await.succeeds();
    let hook = annotated(named("other"), "helm.sh/hook", "pre-upgrade");
    t.cli_apply("web --all --no-delete", &[&named("kept"), &hook]).await.fails_with("/other, to create it again");
    t.cli_apply("web -l typo --no-delete", &[&named("kept")]).await.succeeds();

    t.manager.kill();
    t.cli_apply("new --cluster a", &[&named("one"), &named("two")]).await.succeeds();
    t.cli_apply("new --cluster a --no-delete", &[&named("one")]).await.fails_with("cannot tell");
}
