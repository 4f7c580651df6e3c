//! Declared stages: their gates, soaks and approvals.

use super::*;

fn soak_end(set: &Value) -> &str {
    text(&set["status"]["stages"][0]["soakEndsAt"])
}

async fn make_unready(site: &Site) {
    site.patch_status(&deployment("web", 1), json!({"readyReplicas": 0, "availableReplicas": 0})).await;
}

#[tokio::test]
async fn a_soak_survives_a_restart_and_starts_again_after_a_break() {
    let t = Trio::released(json!({"soak": "1h"}), json!({}), json!({})).await;
    t.edit_set(release("2")).await;
    let set = t.assert_revisions_hold("2 1 1").await;
    assert_eq!(stages(&set), "canary=Progressing prod=Waiting", "the canary is Ready only with revision 1");
    finish(&t.a, "2").await;
    let soaking = t.wait_reason("RolledOut", "Soaking").await;
    assert_eq!((&soaking["status"]["revision"], &soaking["status"]["stableRevision"]), (&json!(2), &json!(1)));
    let row = t.cli("status web").await.succeeds().row("canary");
    assert!(row.starts_with("canary Soaking 1/1 1/1 ") && row.ends_with(" of soak left"), "{row}");
    t.cli("retry web --wait --timeout 3s").await.fails_with("1 of 3 members ready; stage canary, 59m");

    t.assert_quiet_across_restart().await;
    assert_eq!(soak_end(&t.hub.read(&super::set()).await), soak_end(&soaking));
    make_unready(&t.a).await;
    t.wait_reason("RolledOut", "Progressing").await;
    finish(&t.a, "2").await;
    assert!(soak_end(&t.wait_reason("RolledOut", "Soaking").await) > soak_end(&soaking));

    t.edit_set(json!({"rollout": canary_then_prod(json!({"soak": "1s"}), json!({}))})).await;
    assert_eq!(stages(&t.assert_revisions_hold("2 2 1").await), "canary=Passed prod=Progressing");
}

#[tokio::test]
async fn a_canary_that_broke_while_no_manager_ran_does_not_pass_on_its_stale_status() {
    let t = Trio::released(json!({"soak": "1h"}), json!({}), json!({})).await;
    t.edit_set(release("2")).await;
    finish(&t.a, "2").await;
    t.wait_reason("RolledOut", "Soaking").await;
    t.manager.kill();
    make_unready(&t.a).await;
    // The soak is now over, and the canary's Work cannot look at its member for a while.
    t.edit_set(json!({"rollout": canary_then_prod(json!({"soak": "1s"}), json!({}))})).await;
    t.a.relay.hold();
    t.start_manager().await;
    t.wait_member_ready("a", "False").await;
    t.a.relay.restore();
    t.wait_set("to see the break", |set| set["status"]["clusters"][0]["health"] == "Progressing").await;
    t.assert_revisions_hold("2 1 1").await;
}

#[tokio::test]
async fn a_canary_whose_break_cannot_be_written_does_not_pass_on_its_stale_status() {
    let t = Trio::released(json!({"soak": "1h"}), json!({}), json!({})).await;
    t.edit_set(release("2")).await;
    finish(&t.a, "2").await;
    t.wait_reason("RolledOut", "Soaking").await;
    let constraints = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": t.namespace}},
        "resourceRules": [{"apiGroups": ["fleetcast.io"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["works/status"]}],
    });
    let rule = json!({"expression": "false", "message": "no status now"});
    let binding = t.hub.enforce(json!({"matchConstraints": constraints, "validations": [rule]})).await;
    let canary = t.works().await.remove(0);
    retry("the policy to hold", async || {
        let probe = t.hub.try_patch(&canary, Some("status"), json!({})).await;
        probe.err().map(drop).ok_or_else(|| "it was admitted".to_owned())
    })
    .await;

    make_unready(&t.a).await;
    t.manager.wait_logged("no status now").await;
    t.edit_set(json!({"rollout": canary_then_prod(json!({}), json!({}))})).await;
    let is_observed = |set: &Value| set["status"]["observedGeneration"] == set["metadata"]["generation"];
    assert_eq!(stages(&t.wait_set("to see the edit", is_observed).await), "canary=Progressing prod=Waiting");

    t.hub.delete(&binding).await;
    finish(&t.a, "2").await;
    t.wait_set("to go on", |set| stages(set) == "canary=Passed prod=Progressing").await;
}

/// A member dates its writes to the second.
async fn next_second() {
    let began = jiff::Timestamp::now().as_second();
    eventually("the next second", async || jiff::Timestamp::now().as_second(), |now| *now > began).await;
}

#[tokio::test]
async fn a_soak_starts_again_after_a_break_that_began_and_ended_while_no_manager_ran() {
    let t = Trio::released(json!({"soak": "1h", "maxUnreachable": 1}), json!({"approval": true}), json!({})).await;
    t.edit_set(release("2")).await;
    finish(&t.a, "2").await;
    let mut soaking = t.wait_reason("RolledOut", "Soaking").await;
    for loses_a_pod in [true, false] {
        t.manager.kill();
        next_second().await;
        if loses_a_pod {
            make_unready(&t.a).await;
            finish(&t.a, "2").await;
        } else {
            t.a.delete(&settings("2")).await;
        }
        t.start_manager().await;
        soaking = t.wait_set("to soak again", |set| soak_end(set) > soak_end(&soaking)).await;
    }
    t.assert_quiet_across_restart().await;
    assert_eq!(soak_end(&t.hub.read(&set()).await), soak_end(&soaking));

    t.edit_set(json!({"rollout": canary_then_prod(json!({"soak": "1s"}), json!({"approval": true}))})).await;
    t.wait_reason("RolledOut", "AwaitingApproval").await;
    next_second().await;
    t.a.patch_status(&deployment("web", 1), json!({"collisionCount": 1})).await;
    let canary = t.works().await.remove(0);
    t.hub.wait(&canary, "to mirror that", |work| entry(work, "web")["status"]["collisionCount"] == 1).await;
    t.assert_quiet_across_restart().await;
}

#[tokio::test]
async fn an_approval_holds_for_one_revision_and_an_edit_starts_again_from_the_first_stage() {
    let t = Trio::released(json!({}), json!({"approval": true, "maxConcurrent": "50%"}), json!({})).await;
    t.edit_set(release("2")).await;
    t.cli("approve web").await.fails_with("to approve one in advance, name it: prod");
    finish(&t.a, "2").await;
    let set = t.wait_reason("RolledOut", "AwaitingApproval").await;
    let command = format!("fleetcast approve web prod --revision 2 -n {}", t.namespace);
    assert!(message(&set, "RolledOut").contains(&command), "{set}");
    assert_eq!(t.cli("status web").await.row("prod"), format!("prod AwaitingApproval 0/2 0/2 run: {command}"));
    t.cli("retry web --wait --timeout 3s").await.fails_with(&command);
    t.cli("approve web prod --revision 1").await.fails_with("revision 1 is not the current one");
    t.cli("approve web canary").await.fails_with("no stage \"canary\" that needs an approval");
    t.assert_revisions_hold("2 1 1").await;

    t.cli("approve web").await.succeeds();
    let set = t.assert_revisions_hold("2 2 1").await;
    assert_eq!(set["metadata"]["annotations"]["fleetcast.io/approved"], "2/prod");

    t.edit_set(release("3")).await;
    t.assert_revisions_hold("3 2 1").await;
    finish(&t.a, "3").await;
    t.wait_reason("RolledOut", "AwaitingApproval").await;
    t.assert_revisions_hold("3 2 1").await;
    t.hub.patch(&set, json!({"metadata": {"annotations": {"fleetcast.io/approved": "prod"}}})).await;
    t.wait_reason("InvalidAnnotations", "InvalidValue").await;
    t.hub.patch(&set, json!({"metadata": {"annotations": {"fleetcast.io/approved": "3/prod"}}})).await;
    finish(t.b(), "3").await;
    finish(&t.c, "3").await;
    assert_eq!(t.wait_reason("RolledOut", "Complete").await["status"]["stableRevision"], 3);
    assert_eq!(t.history().await, ["1 Complete", "2 Superseded", "3 Complete"]);
}

#[tokio::test]
async fn a_member_that_joins_or_loses_its_work_gets_the_revision_that_its_stage_has() {
    let t = Trio::released(json!({}), json!({"approval": true}), json!({})).await;
    t.label("c", json!({"env": null})).await;
    t.wait_states("a=Updated b=Updated").await;
    t.edit_set(release("2")).await;
    t.wait_set("to start", |set| revisions(set) == "2 1").await;
    t.label("c", json!({"env": "prod"})).await;
    finish(&t.c, "1").await;
    t.assert_revisions_hold("2 1 1").await;

    let work = t.works().await.remove(1);
    t.hub.patch(&work, json!({"spec": {"onDrift": "Report"}})).await;
    t.hub.wait(&work, "to lose the edit", |work| work["spec"]["onDrift"] == "Correct").await;
    t.hub.delete(&work).await;
    t.hub.wait(&work, "to come back", |now| uid(now) != uid(&work)).await;
    t.assert_revisions_hold("2 1 1").await;
    assert_eq!(versions(&t).await, "2 1 1");
}

#[tokio::test]
async fn an_empty_stage_holds_the_revision_and_a_member_in_no_stage_is_named() {
    let t = Trio::delivered().await;
    let stage = |name: &str, member: &str| json!({"name": name, "clusterSelector": {"matchLabels": {"name": member}}});
    t.edit_set(merged(
        template(&[settings("2")]),
        json!({"rollout": {"stages": [stage("canary", "typo"), stage("prod", "b")]}}),
    ))
    .await;
    let set = t.assert_revisions_hold("1 1 1").await;
    assert!(message(&set, "RolledOut").contains("the stage canary has no member"), "{set}");

    t.edit_set(json!({"rollout": {"stages": [stage("canary", "a"), stage("prod", "b")]}})).await;
    let set = t.assert_revisions_hold("2 2 1").await;
    assert_eq!(
        (text(&condition(&set, "RolledOut")["reason"]), &set["status"]["stableRevision"]),
        ("Blocked", &json!(2))
    );
    assert!(message(&set, "RolledOut").starts_with("cannot update c (it is in no stage"), "{set}");
}

#[tokio::test]
async fn a_stage_passes_without_an_unreachable_member_only_if_it_allows_that() {
    let t = Trio::delivered().await;
    let rollout = |max_unreachable: u32| {
        let selector =
            json!({"matchExpressions": [{"key": "name", "operator": "In", "values": ["a", "b"]}], "matchLabels": null});
        json!({"rollout": canary_then_prod(json!({"clusterSelector": selector, "maxUnreachable": max_unreachable}), json!({}))})
    };
    t.b().relay.cut();
    t.wait_member_ready("b", "False").await;
    t.edit_set(merged(template(&[settings("2")]), rollout(0))).await;
    let set = t.wait_reason("RolledOut", "Unreachable").await;
    assert!(message(&set, "RolledOut").starts_with("the stage canary waits for b ("), "{set}");
    assert_eq!(revisions(&set), "2 1 1");

    t.edit_set(rollout(1)).await;
    let waited = t.cli_apply("web -l env=prod --wait", &[&settings("2")]).await.succeeds();
    assert!(waited.stderr.contains("has passed every stage; still unreachable: b"), "{waited:?}");
    assert_eq!(versions(&t).await, "2 1 2");
    t.b().relay.restore();
    t.wait_reason("RolledOut", "Complete").await;
    assert_eq!(versions(&t).await, "2 2 2");
}

#[tokio::test]
async fn a_suspended_member_takes_the_revision_stopped_and_proves_nothing() {
    let t = Trio::released(json!({}), json!({}), json!({})).await;
    for (name, site) in [("a", &t.a), ("b", t.b())] {
        t.hub.patch(&member_cluster(name), json!({"metadata": {"annotations": {SUSPENDED: "true"}}})).await;
        site.mark_ready(&site.wait(&deployment("web", 0), "to stop", |live| live["spec"]["replicas"] == 0).await).await;
    }
    let same_pods = template(&[settings("2"), release("1")["template"]["manifests"][1].clone()]);
    t.edit_set(same_pods).await;
    t.wait_reason("RolledOut", "Suspended").await;
    t.assert_revisions_hold("2 1 1").await;

    t.hub.patch(&member_cluster("a"), json!({"metadata": {"annotations": {SUSPENDED: null}}})).await;
    t.a.mark_ready(&t.a.wait(&deployment("web", 1), "to resume", |live| live["spec"]["replicas"] == 1).await).await;
    let set = t.wait_reason("RolledOut", "Complete").await;
    assert_eq!((&*versions(&t).await, &set["status"]["stableRevision"]), ("2 2 2", &json!(2)));
    assert_eq!(t.b().read(&deployment("web", 0)).await["spec"]["replicas"], 0);
}

#[tokio::test]
async fn the_hub_refuses_a_rollout_that_cannot_work() {
    let t = Fixture::builder().manager_stopped().start().await;
    let with_canary = |settings| canary_then_prod(settings, json!({}));
    for (rollout, complaint) in [
        (with_canary(json!({"name": "prod"})), "a name of its own"),
        (with_canary(json!({"clusterSelector": null})), "clusterSelector: Required"),
        (with_canary(json!({"soak": "10"})), "such as 90s"),
        (with_canary(json!({"soak": "1d"})), "such as 90s"),
        (with_canary(json!({"maxConcurrent": 0})), "maxConcurrent"),
        (with_canary(json!({"maxConcurrent": "0%"})), "maxConcurrent"),
        (with_canary(json!({"maxUnreachable": "2"})), "maxUnreachable"),
        (with_canary(json!({"maxUnreachable": -1})), "maxUnreachable"),
        (merged(with_canary(json!({})), json!({"orderByLabel": "wave"})), "either stages or orderByLabel"),
        (json!({"stages": []}), "stages"),
        (json!({"progressDeadline": "0s"}), "such as 90s"),
        (json!({"onFailure": "Rollback"}), "RollBack"),
    ] {
        let spec = json!({"clusterSelector": {}, "template": {}, "rollout": rollout});
        let error = t.hub.try_create(&merged(set(), json!({"spec": spec}))).await.unwrap_err().to_string();
        assert!(error.contains(complaint), "{rollout}: {error}");
    }
}
