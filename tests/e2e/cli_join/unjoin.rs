//! `unjoin --keep` and `--drain`.

use std::process::Stdio;

use serde_json::{Value, json};

use super::{Account, as_admin};
use crate::cli_process::Ran;
use crate::harness::progress::our_annotations;
use crate::harness::*;

/// The joined member `east` with the Work `web`, and the set `shared` on `east` and on the member `b`.
struct Fleet {
    t: Fixture,
    account: Account,
    web: Value,
    shared: Value,
}

fn broken() -> Value {
    merged(deployment("broken", 1), json!({"spec": {"minReadySeconds": -1}}))
}

impl Fleet {
    async fn start() -> Self {
        let t = Fixture::builder().controllers().two_members().flags(&["--unreachable-after=5s"]).start().await;
        let relayed = t.a.cluster.admin().via(&t.a.relay).url();
        t.cli(&format!("join east {} --server {relayed} --labels env=prod --wait", as_admin(&t.a))).await.succeeds();
        t.hub.patch(&member_cluster("b"), json!({"metadata": {"labels": {"env": "prod"}}})).await;
        let web = deployment("web", 1);
        let shared = annotated(config_map("shared", json!({})), "fleetcast.io/on-delete", "Delete");
        t.cli_apply("web --cluster east --wait", &[&web]).await.succeeds();
        t.cli_apply("shared --selector env=prod --max-concurrent 1 --wait", &[&shared]).await.succeeds();
        t.b().wait_exists(&shared).await;
        let account = Account::of(&t.hub, "east", &t.a).await;
        Self { web: t.a.read(&web).await, shared: t.a.read(&shared).await, account, t }
    }

    async fn unjoin(&self, flags: &str) -> Ran {
        self.t.cli(&format!("unjoin east {} {flags}", as_admin(&self.t.a))).await
    }

    async fn assert_kept(&self) {
        for object in [&self.web, &self.shared] {
            let live = self.t.a.read(object).await;
            assert_eq!((uid(&live), &live["metadata"]["deletionTimestamp"]), (uid(object), &Value::Null));
        }
    }

    /// Asserts that `east` is gone from the hub, that its token is revoked, and that the set still runs on `b`.
    async fn assert_unjoined(&self) {
        let t = &self.t;
        t.hub.wait_gone(&member_cluster("east")).await;
        assert_eq!(t.hub.get(&reference("v1", "Secret", &self.account.name)).await, None);
        let is_done =
            |set: &Value| set["status"]["summary"]["clusters"] == 1 && condition(set, "RolledOut")["status"] == "True";
        assert_eq!(t.hub.wait(&work_set("shared"), "to be rolled out", is_done).await["metadata"]["generation"], 1);
        let works = t.hub.list("fleetcast.io/v1alpha1", "Work").await;
        let left: Vec<_> =
            works.iter().map(|work| (&work["spec"]["cluster"], &work["metadata"]["generation"])).collect();
        assert_eq!(left, [(&json!("b"), &json!(1))]);
        self.account.assert_revoked().await;
    }
}

#[tokio::test]
async fn keep_orphans_every_object_names_what_stays_stopped_and_revokes_the_token() {
    let fleet = Fleet::start().await;
    let t = &fleet.t;
    let stopped = deployment("stopped", 3);
    t.cli_apply("stopped --cluster east --wait", &[&stopped]).await.succeeds();
    t.cli("suspend stopped --wait").await.succeeds();
    let (pods, mut on_b) = (t.a.list("v1", "Pod").await, t.b().audit());

    let ran = fleet.unjoin("--keep").await.succeeds();
    assert!(ran.stderr.contains("the suspended workloads of work/stopped stay stopped"), "{ran:#?}");
    fleet.assert_unjoined().await;
    fleet.assert_kept().await;
    for object in [&fleet.web, &fleet.shared] {
        assert!(!our_annotations(&t.a.read(object).await).contains(&"owner"));
    }
    let stopped = t.a.read(&stopped).await;
    assert!(stopped["spec"]["replicas"] == 0 && our_annotations(&stopped).contains(&"resume"), "{stopped}");
    assert_eq!(t.a.list("v1", "Pod").await.iter().map(uid).collect::<Vec<_>>(), [uid(&pods[0])]);
    assert!(on_b.read().unwrap().iter().all(|request| ["get", "list", "watch"].contains(&&*request.verb)));
}

#[tokio::test]
async fn drain_deletes_the_objects_of_works_and_sets_on_that_member_alone() {
    let fleet = Fleet::start().await;
    let t = &fleet.t;
    let kept = config_map("kept", json!({}));
    t.cli_apply("kept --cluster east --on-delete Orphan --wait", &[&kept]).await.succeeds();
    t.cli_apply("web --cluster east --paused", &[&deployment("web", 1)]).await.succeeds();
    fleet.account.remove_annotations().await;
    let mut on_b = t.b().audit();

    let ran = fleet.unjoin("--drain").await.succeeds();
    assert!(ran.stderr.contains("objects of work/kept stay on the member"), "{ran:#?}");
    assert_eq!((t.a.get(&fleet.web).await, t.a.get(&fleet.shared).await), (None, None));
    t.a.read(&kept).await;
    fleet.assert_unjoined().await;
    assert!(on_b.read().unwrap().iter().all(|request| ["get", "list", "watch"].contains(&&*request.verb)));
}

#[tokio::test]
async fn a_drain_says_what_it_waits_for_and_can_be_killed_and_run_again() {
    let fleet = Fleet::start().await;
    let t = &fleet.t;
    t.a.patch(&fleet.shared, json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    let mut command = t.cli_command(&format!("unjoin east {} --drain", as_admin(&t.a)));
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    t.hub.wait_gone(&work("web")).await;
    t.a.wait(&fleet.shared, "to be deleted", |live| live["metadata"]["deletionTimestamp"].is_string()).await;
    child.kill().unwrap();
    child.wait().unwrap();

    let names_the_finalizer = |ran: &Ran| ran.stderr.contains("example.com/hold");
    let ran = eventually("the cause", async || fleet.unjoin("--drain --timeout 1s").await, names_the_finalizer).await;
    ran.fails_with("the hub's token is still valid").fails_with("work/shared-east-");

    // The last Work goes while no command runs. The MemberCluster stays, since the token is not revoked yet.
    t.a.patch(&fleet.shared, json!({"metadata": {"finalizers": null}})).await;
    let only_ours = |member: &Value| member["metadata"]["finalizers"] == json!(["fleetcast.io/unjoin"]);
    t.hub.wait(&member_cluster("east"), "to be released by the manager", only_ours).await;
    fleet.account.assert_valid().await;
    let advice = format!("finish that with `fleetcast unjoin east -n {}`", t.namespace);
    t.cli(&format!("join east {}", as_admin(&t.a))).await.fails_with(&advice);
    fleet.unjoin("--drain").await.succeeds();
    fleet.assert_unjoined().await;
}

#[tokio::test]
async fn keep_waits_for_a_stopped_manager_and_for_a_resumption() {
    let fleet = Fleet::start().await;
    let t = &fleet.t;
    t.cli("suspend web --wait").await.succeeds();
    t.manager.kill();
    t.cli("resume web").await.succeeds();
    fleet.unjoin("--keep --timeout 1s").await.fails_with("work/web: waiting for the manager");
    fleet.account.assert_valid().await;

    let (ran, ()) = tokio::join!(fleet.unjoin("--keep"), t.start_manager());
    ran.succeeds();
    assert_eq!(t.a.read(&fleet.web).await["spec"]["replicas"], 1);
    fleet.assert_kept().await;
    fleet.assert_unjoined().await;
}

#[tokio::test]
async fn a_member_that_the_hub_cannot_reach_cannot_be_drained_but_can_be_kept() {
    let fleet = Fleet::start().await;
    let t = &fleet.t;
    t.a.relay.cut();
    t.wait_member_ready("east", "False").await;
    fleet.unjoin("--drain").await.fails_with("the hub cannot delete objects from the member");
    assert_eq!(t.hub.read(&member_cluster("east")).await["metadata"]["deletionTimestamp"], Value::Null);

    let ran = fleet.unjoin("--keep").await.succeeds();
    assert!(ran.stderr.contains("work/web, workset/shared, so those keep their fleetcast.io/ annotations"), "{ran:#?}");
    fleet.assert_kept().await;
    fleet.assert_unjoined().await;
}

#[tokio::test]
async fn keep_does_not_end_the_wait_of_an_object_that_is_to_be_handed_over() {
    let fleet = Fleet::start().await;
    let t = &fleet.t;
    let settings = config_map("settings", json!({}));
    t.cli_apply("old --cluster east --wait", &[&settings]).await.succeeds();
    let before = t.a.read(&settings).await;
    // The rollout halts on `b`, so it never reaches `east`.
    t.cli_apply("site --selector env=prod --max-concurrent 1", &[&settings, &broken()]).await.succeeds();
    t.hub.wait(&work_set("site"), "to halt", |set| condition(set, "RolledOut")["reason"] == "Halted").await;
    t.hub.delete(&work("old")).await;
    t.wait_entry_says("old", "settings", "site").await;

    // The member must not be deleted until the manager has seen the request to orphan.
    t.hub.relay.hold();
    fleet.unjoin("--keep --timeout 1s").await.fails_with("work/old: waiting for the manager");
    assert_eq!(t.hub.read(&member_cluster("east")).await["metadata"]["deletionTimestamp"], Value::Null);
    t.hub.relay.restore();
    fleet.unjoin("--keep --wait").await.succeeds();
    assert_eq!(uid(&t.a.read(&settings).await), uid(&before));
}

#[tokio::test]
async fn a_member_at_which_a_rollout_is_halted_leaves_only_once_the_set_is_paused() {
    let fleet = Fleet::start().await;
    let t = &fleet.t;
    for (member, wave) in [("east", "1"), ("b", "2")] {
        t.hub.patch(&member_cluster(member), json!({"metadata": {"labels": {"wave": wave}}})).await;
    }
    let (apply, added) = ("site --selector env=prod --order-by-label wave", config_map("added", json!({})));
    t.cli_apply(apply, &[&added, &broken()]).await.succeeds();
    t.hub.wait(&work_set("site"), "to halt", |set| condition(set, "RolledOut")["reason"] == "Halted").await;
    for flag in ["--keep", "--drain", "--abandon"] {
        fleet.unjoin(flag).await.fails_with("the rollout of workset/site is halted at the member \"east\"");
    }

    t.cli_apply(&format!("{apply} --paused"), &[&added, &broken()]).await.succeeds();
    fleet.unjoin("--keep --wait").await.succeeds();
    t.settle_via(&["b"]).await;
    assert_eq!(t.b().get(&added).await, None);
}

#[tokio::test]
async fn keep_finishes_a_deletion_that_kubectl_began() {
    let fleet = Fleet::start().await;
    let t = &fleet.t;
    t.hub.delete(&member_cluster("east")).await;
    let advises_it = |member: &Value| says(condition(member, "Deleting"), "fleetcast unjoin --keep");
    t.hub.wait(&member_cluster("east"), "to name the command", advises_it).await;

    let ran = fleet.unjoin("--keep").await.succeeds();
    assert!(ran.stderr.contains(&format!("--revoke {}", fleet.account.name)), "{ran:#?}");
    fleet.assert_kept().await;
    fleet.assert_unjoined().await;
}
