//! Each button says what it will do, does it, or says why not.

use super::*;

const SUSPENDED: &str = "fleetcast.io/suspended";

async fn wait_version(site: &Site, version: &str) {
    site.wait(&settings(""), "to have its version", |live| live["data"]["version"] == version).await;
}

#[tokio::test]
async fn a_release_is_approved_and_rolled_back() {
    let t = with_set(Fixture::builder().two_members().start().await).await;
    let ui = Ui::start(&t, "").await;
    let mut user = User::of(t.sandbox(), &ui.address).await;
    user.press(".grid", "web").await;
    release(&t, &[settings("2")], "1h").await;
    assert!(user.sees("#stages", "canary Soaking 1 of 1 ready").await.contains("of soak left prod Waiting"));
    release(&t, &[settings("2")], "1s").await;
    user.sees("#stages", "Revision 2 waits for an approval").await;
    user.sees("#members", "a Ready 2 canary b Ready 1 behind prod").await;

    // What was explained is what is approved, and no later revision.
    user.press("#stages", "Approve").await;
    user.sees("form", "Revision 2 goes to the 1 member of the stage prod").await;
    release(&t, &[settings("3")], "1s").await;
    user.press("form", "Approve").await;
    user.sees(".refusal", "has changed since you were asked").await;
    assert_eq!(t.hub.read(&work_set("web")).await["metadata"]["annotations"]["fleetcast.io/approved"], Value::Null);

    user.press(".refusal", "Go back").await;
    user.sees("#stages", "Revision 3 waits for an approval").await;
    user.press("#stages", "Approve").await;
    user.press("form", "Approve").await;
    user.sees("#done", "workset/web revision 3 approved for the stage prod").await;
    wait_version(t.b(), "3").await;
    user.sees("#history td:nth-child(3)", "Complete Superseded Complete").await;

    user.press("#heading", "Roll back").await;
    user.sees("h1", "Roll web back to revision 1?").await;
    user.type_into("message", "too <slow>").await;
    user.ask("document.forms[0].now.click()").await;
    user.press("form", "Roll back").await;
    user.sees("#done", "as revision 4, on every member at once").await;
    wait_version(t.b(), "1").await;
    user.sees("#history", "rollback to revision 1: too <slow>").await;
    user.press("#history", "Roll back to 1").await;
    user.press("form", "Cancel").await;
    user.sees("h1", "web Ready").await;
}

#[tokio::test]
async fn a_failed_job_is_retried() {
    let t = Fixture::new().await;
    t.create_work("migrate", json!({"manifests": [job("migrate")]})).await;
    let first = fail(&t.a, &job("migrate")).await;
    let ui = Ui::start(&t, "").await;
    let mut user = User::of(t.sandbox(), &ui.address).await;
    user.press(".grid td", "Failed").await;
    user.press("#heading", "Retry").await;
    user.sees("form", "Hooks, Jobs and Pods that have failed on a run again").await;
    user.press("form", "Retry").await;
    user.sees("#done", "work/migrate retrying").await;
    t.a.wait(&first, "to be replaced or deleted", |now| {
        uid(now) != uid(&first) || !now["metadata"]["deletionTimestamp"].is_null()
    })
    .await;
}

#[tokio::test]
async fn a_retry_releases_a_revision_again_only_after_it_has_said_so() {
    let t = with_set(Fixture::new().await).await;
    let ui = Ui::start(&t, "").await;
    let mut user = User::of(t.sandbox(), &ui.address).await;
    let spec = json!({"template": {"manifests": [job("web")]}, "rollout": {"onFailure": "RollBack"}});
    t.hub.patch(&work_set("web"), json!({"spec": spec})).await;
    user.open("action?verb=retry&on=bundle&name=web").await;
    assert!(!user.sees("form", "Retry web?").await.contains("released again"));
    fail(&t.a, &job("web")).await;
    t.hub.wait(&work_set("web"), "to roll back", |set| condition(set, "RolledOut")["reason"] == "RolledBack").await;
    user.press("form", "Retry").await;
    user.sees(".refusal", "has changed since you were asked").await;

    user.open("").await;
    user.sees(".grid", "web RolledBack revision 2 Ready 1").await;
    user.press(".totals", "1 Failed").await;
    user.press(".grid", "web").await;
    user.press("#heading", "Retry").await;
    user.sees("form", "released again, from the first stage").await;
    user.press("form", "Retry").await;
    user.sees("#done", "retrying from the first stage").await;
    t.hub.wait(&work_set("web"), "to be released again", |set| set["status"]["clusters"][0]["revision"] == 2).await;
}

#[tokio::test]
async fn a_bundle_a_work_and_a_member_are_suspended_and_resumed() {
    let t = with_set(Fixture::new().await).await;
    t.deliver("lone", &[&config_map("lone", json!({}))]).await;
    let ui = Ui::start(&t, "").await;
    let mut user = User::of(t.sandbox(), &ui.address).await;
    let subjects = [
        ("bundle?name=web", work_set("web")),
        ("work?name=lone", work("lone")),
        ("member?name=a", member_cluster("a")),
    ];
    for (page, resource) in &subjects {
        let annotation = async || t.hub.read(resource).await["metadata"]["annotations"][SUSPENDED].take();
        user.open(page).await;
        user.press("#heading", "Suspend").await;
        user.sees("form", "Their Pods are deleted").await;
        assert_eq!(annotation().await, Value::Null);
        user.press("form", "Suspend").await;
        assert_eq!(annotation().await, "true");
        user.sees("h1", "Suspended").await;
        user.press("#heading", "Resume").await;
        user.press("form", "Resume").await;
        assert_eq!(annotation().await, Value::Null);
        user.sees("h1", "Ready").await;
    }

    for resource in [member_cluster("a"), work("lone")] {
        t.hub.patch(&resource, json!({"metadata": {"annotations": {SUSPENDED: "true"}}})).await;
    }
    user.open("action?verb=resume&on=work&name=lone").await;
    user.press("form", "Resume").await;
    user.sees("#done", "work/lone resuming; it stays stopped while its member a is suspended").await;

    user.open("action?verb=resume&on=member&name=a").await;
    user.type_into("for", "soon").await;
    user.submit().await;
    user.sees(".refusal", r#"field "for" is invalid"#).await;
    user.open(&format!("action?verb=suspend&on=work&name={}", t.work_of_set("web").await)).await;
    user.sees(".refusal", "is kept by workset/web, which would undo the change").await;
}

#[tokio::test]
async fn a_user_without_the_right_is_told_so() {
    let t = with_set(Fixture::new().await).await;
    let ui = Ui::start_as(&t, &crate::roles::Users::bind(&t.hub).await.view).await;
    let mut user = User::of(t.sandbox(), &ui.address).await;
    user.press(".grid", "web").await;
    user.sees("#history", "current stable").await;
    user.press("#heading", "Suspend").await;
    user.press("form", "Suspend").await;
    user.sees(".refusal", "Your account has no right to do this").await;
    assert_eq!(t.hub.read(&work_set("web")).await["metadata"]["annotations"][SUSPENDED], Value::Null);
}
