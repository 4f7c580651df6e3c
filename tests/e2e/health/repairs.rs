//! What is said about drift: an Event for a repair, and a name in `--wait` for drift that is only reported.

use serde_json::json;

use crate::harness::{Fixture, config_map, deployment, eventually, merged, secret};

async fn wait_repair_events(t: &Fixture, count: usize) -> Vec<String> {
    let messages = async || {
        let events = t.hub.list("v1", "Event").await;
        let repairs = events.iter().filter(|event| event["reason"] == "DriftRepaired");
        repairs.map(|event| event["message"].as_str().expect("a message").to_owned()).collect::<Vec<_>>()
    };
    eventually("the Events of repairs", messages, |found| found.len() == count).await
}

#[tokio::test]
async fn each_repair_leaves_an_event_with_the_field_and_its_writer_and_no_value() {
    let t = Fixture::new().await;
    let (web, login) = (deployment("web", 1), secret("login", json!({"password": "hunter2"})));
    t.deliver("app", &[&web, &login]).await;
    let containers = json!({"spec": {"template": {"spec": {"containers": [{"name": "app", "image": "hot-fix"}]}}}});
    let mut hot_fix = merged(web.clone(), containers);
    hot_fix["spec"]["template"]["spec"]["containers"][0]["name"] =
        web["spec"]["template"]["spec"]["containers"][0]["name"].clone();
    for count in 1..=2 {
        t.a.apply("on-call", &hot_fix).await;
        let expected = "set back to its manifest: /spec/template/spec/containers/0/image was changed by on-call";
        let messages = wait_repair_events(&t, count).await;
        assert!(messages.iter().all(|message| message.ends_with(expected)), "{messages:?}");
    }

    t.a.apply("rotator", &merged(secret("login", json!({})), json!({"data": {"password": "c3dvcmRmaXNo"}}))).await;
    wait_repair_events(&t, 3).await;
    t.a.delete(&login).await;
    let all = wait_repair_events(&t, 4).await.join("\n");
    assert!(
        all.contains("/data/password was changed by rotator") && all.contains("login was deleted on the member"),
        "{all}"
    );
    assert!(["hunter2", "aHVudGVyMg", "c3dvcmRmaXNo"].iter().all(|value| !all.contains(value)), "{all}");
    t.assert_at_rest().await;
}

#[tokio::test]
async fn a_wait_succeeds_on_drift_that_is_only_reported_and_names_it() {
    let t = Fixture::new().await;
    for (name, target) in [("work", "--cluster a"), ("set", "--all")] {
        let settings = config_map(name, json!({"mode": "fast"}));
        let words = format!("{name} {target} --on-drift Report --wait");
        t.cli_apply(&words, &[&settings]).await.succeeds();
        t.a.patch(&settings, json!({"data": {"mode": "slow"}})).await;
        let shown = async || t.cli(&format!("status {name}")).await.stdout;
        eventually("the drift", shown, |shown| shown.lines().next().is_some_and(|line| line.contains("Drifted"))).await;

        let ran = t.cli_apply(&words, &[&settings]).await.succeeds();
        assert!(ran.stderr.contains("drift that is only reported") && ran.stderr.contains("/data/mode"), "{ran:#?}");
    }
}
