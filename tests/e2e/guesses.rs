//! Nothing that a reader of Works can see confirms a guess at a Secret's value.
#![cfg(test)]

use std::fs;

use serde_json::{Value, json};

use crate::cli_process::offline;
use crate::harness::*;

fn login(password: &str) -> Value {
    secret("login", json!({"password": password}))
}

/// The last 10 digits of each run of hexadecimal digits in `text` that is long enough to be a digest.
fn digests(text: &str) -> Vec<&str> {
    let runs = text.split(|character: char| !character.is_ascii_hexdigit());
    runs.filter(|run| run.len() >= 10).map(|run| &run[run.len() - 10..]).collect()
}

/// Applies the password as a Work and as a WorkSet that fails, and returns all that a viewer may read.
async fn readable_after_applying(t: &Fixture, password: &str) -> String {
    t.cli_apply("web --cluster a --on-drift Report --wait", &[&login(password)]).await.succeeds();
    t.a.patch(&login(""), json!({"stringData": {"password": "changed"}})).await;
    t.wait_condition("web", "Drifted", "True").await;
    t.cli_apply("clash --all --max-concurrent 1 --on-conflict AdoptIfSame", &[&login(password)]).await.succeeds();
    t.hub.wait(&work_set("clash"), "to halt", |set| set["status"]["clusters"][0]["failedSpec"].is_string()).await;
    let mut readable = Vec::new();
    for kind in ["Work", "WorkSet", "MemberCluster"] {
        readable.extend(t.hub.list("fleetcast.io/v1alpha1", kind).await);
    }
    // The Events of earlier runs are still there.
    let uids: Vec<Value> = readable.iter().map(|object| object["metadata"]["uid"].clone()).collect();
    let is_of_this_run = |event: &Value| uids.contains(&event["involvedObject"]["uid"]);
    let events = async || t.hub.list("v1", "Event").await.into_iter().filter(is_of_this_run).collect::<Vec<_>>();
    readable.extend(eventually("an Event", events, |events| !events.is_empty()).await);
    json!(readable).to_string()
}

/// A reader can run Fleetcast on a hub of their own, with the same names and the right guess.
#[tokio::test]
async fn a_right_guess_reproduces_no_digest_that_a_wrong_guess_does_not() {
    let t = Fixture::new().await;
    let mut runs = Vec::new();
    for password in ["hunter2", "hunter2", "wrong"] {
        runs.push(readable_after_applying(&t, password).await);
        for name in ["clash", "web"] {
            t.cli(&format!("delete {name} --wait")).await.succeeds();
        }
    }
    let [real, right, wrong] = &runs[..] else { unreachable!() };
    assert!(!real.contains("hunter2") && !real.contains("aHVudGVy"), "{real}");
    let dry_run =
        offline("apply web -f - --cluster a --dry-run", &login("hunter2").to_string()).await.succeeds().stdout;
    let mut telling = digests(real);
    assert_ne!(telling, [""; 0]);
    telling.retain(|digest| (right.contains(digest) || dry_run.contains(digest)) && !wrong.contains(digest));
    assert_eq!(telling, [""; 0], "{real}");
}

#[tokio::test]
async fn a_refusal_does_not_show_which_of_its_words_is_the_password() {
    let t = Fixture::builder().manager_stopped().start().await;
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list", "watch"]}]});
    t.a.create(&merged(rbac("ClusterRole", &t.namespace), rules)).await;
    t.a.grant(&t.namespace).await;
    t.start_manager().await;
    let mut messages = Vec::new();
    for password in ["login", "hunter2"] {
        t.cli_apply("web --cluster a", &[&login(password)]).await.succeeds();
        t.wait_entry_says("web", "login", "cannot patch").await;
        messages.push(entry(&t.hub.read(&work("web")).await, "login")["message"].clone());
        t.remove_work("web").await;
    }
    assert_eq!(messages[0], messages[1]);
}

#[tokio::test]
async fn a_dry_run_with_secrets_repeats_its_names_only_under_the_same_key() {
    let folder = tempfile::tempdir().unwrap();
    let flag = |name: &str, key: &str| {
        fs::write(folder.path().join(name), key).unwrap();
        format!(" --payload-key={}", folder.path().join(name).display())
    };
    let run = async |flag: &str, manifest: Value| {
        offline(&format!("apply web -f - --all --dry-run{flag}"), &manifest.to_string()).await
    };
    let printed = async |flag: &str| run(flag, login("hunter2")).await.succeeds().stdout;
    assert_ne!(printed("").await, printed("").await);
    assert!(run("", login("hunter2")).await.stderr.contains("--payload-key"));

    let (ours, theirs) = (flag("ours", &"a".repeat(32)), flag("theirs", &"b".repeat(32)));
    assert_eq!(printed(&ours).await, printed(&ours).await);
    assert_ne!(printed(&ours).await, printed(&theirs).await);
    run(&flag("short", "hunter2"), login("")).await.fails_with("openssl rand");
    run(&flag("long", &"a".repeat(5000)), login("")).await.fails_with("openssl rand");
    run(&format!("{ours}-missing"), login("")).await.fails_with("cannot read the --payload-key file");

    let large = || config_map("large", json!({"text": "x".repeat(200 << 10)}));
    let first = run("", large()).await.succeeds().stdout;
    assert!(first.contains("manifestsFrom"), "{first}");
    assert_eq!(first, run("", large()).await.stdout);
}
