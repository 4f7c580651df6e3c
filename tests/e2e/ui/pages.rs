//! What each page shows.

use super::*;

#[tokio::test]
async fn the_grid_follows_the_fleet_with_problems_first_and_keeps_the_users_place() {
    let t = with_set(Fixture::builder().two_members().start().await).await;
    let ui = Ui::start(&t, "").await;
    let mut user = User::of(t.sandbox(), &ui.address).await;
    user.sees(".grid", "Bundle a Ready b Ready web Ready revision 1 Ready 1 Ready 1").await;
    assert_eq!(user.sign(".cell").await, '✓');
    user.key("Tab", 9, "").await;
    user.sees(":focus", "Skip to the content").await;

    // In a small window, the page scrolls down, and only the grid scrolls sideways.
    user.browser.resize(320, 300).await;
    assert_eq!(user.ask("document.documentElement.scrollWidth <= innerWidth").await, true);
    user.type_into("bundle", "half typed").await;
    user.ask("window.cell = document.querySelector('.cell'); cell.focus(); window.grid = cell.closest('.scroll')")
        .await;
    user.ask("grid.scrollLeft = 20; scrollTo(0, 50)").await;
    t.create_work("worker", json!({"cluster": "b", "manifests": [job("worker")]})).await;
    fail(t.b(), &job("worker")).await;
    user.sees(".grid", "Bundle b Ready a Ready worker Failed single Work Failed web Ready").await;
    let place = "[document.activeElement == cell, grid.isConnected && grid.scrollLeft, scrollY >= 50, document.forms[0].bundle.value]";
    assert_eq!(user.ask(place).await, json!([true, 20, true, "half typed"]));
    user.browser.resize(1440, 900).await;

    assert!(user.sees("#problems", "Failed worker on b").await.contains(MARKUP));
    assert_eq!(user.ask("document.querySelectorAll('main img').length").await, 0);
    assert_eq!(user.sign(".cell").await, '✕');

    user.press(".totals", "1 Failed").await;
    assert_eq!(user.sees(".grid", "worker").await, "Bundle b Ready worker Failed single Work Failed");
    user.press("#filters", "Clear").await;
    user.type_into("labels", "ring=canary").await;
    user.submit().await;
    assert_eq!(user.sees(".grid", "web").await, "Bundle a Ready web Ready revision 1 Ready 1");
    user.open("?bundle=wor").await;
    assert!(!user.sees(".grid", "worker").await.contains("web"));
    user.open("?labels=a%3Db%3Dc").await;
    user.sees("#grid", "The labels are invalid").await;
    user.open("?group=ring").await;
    user.sees(".grid thead", "no ring 1 member ring=canary 1 member").await;
    user.press(".grid", "1/1 Failed").await;
    user.press(".grid td", "Failed").await;
    assert!(user.sees("#objects", "Job/worker").await.contains(MARKUP));
    user.sees("#events", "Warning Failed").await;

    let background = "getComputedStyle(document.body).backgroundColor";
    let light = user.ask(background).await;
    let dark = json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]});
    user.browser.call("Emulation.setEmulatedMedia", dark).await;
    assert_ne!(user.ask(background).await, light);
    let elsewhere = "performance.getEntriesByType('resource').filter(loaded => !loaded.name.startsWith(origin)).length";
    assert_eq!(user.ask(elsewhere).await, 0);
}

#[tokio::test]
async fn a_viewer_sees_waves_hooks_drift_and_values_but_no_secret() {
    let t = Fixture::new().await;
    let viewer = crate::roles::Users::bind(&t.hub).await.view;
    let values = merged(secret("passwords", json!({"password": "hunter2"})), json!({"type": "fleetcast.io/values"}));
    t.hub.create(&values).await;
    let spec = json!({"values": {"region": MARKUP}, "valuesFrom": [{"secretRef": {"name": "passwords"}}]});
    let annotations = json!({"fleetcast.io/awake": "Mon-Sun 00:00-24:00 UTC"});
    t.hub
        .patch(
            &member_cluster("a"),
            json!({"metadata": {"labels": {"env": "prod"}, "annotations": annotations}, "spec": spec}),
        )
        .await;
    // A Secret travels in a payload, which the viewer may not read.
    let login = annotated(secret("login", json!({"password": "hunter2"})), "fleetcast.io/wave", "-1");
    let hook = annotated(config_map("prepare", json!({})), "helm.sh/hook", "pre-install,pre-upgrade");
    t.cli_apply("web --cluster a --on-drift Report --wait", &[&settings("1"), &login, &hook]).await.succeeds();
    t.a.patch(&settings("1"), json!({"data": {"version": "edited"}})).await;
    t.a.patch(&login, json!({"stringData": {"password": "hunter3"}})).await;

    let ui = Ui::start_as(&t, &viewer).await;
    let mut user = User::of(t.sandbox(), &ui.address).await;
    let has_secret = "/hunter|aHVudGVy/.test(document.documentElement.outerHTML)";
    user.press(".grid td", "Drifted").await;
    user.sees(
        "#objects th",
        "Pre-hooks ConfigMap/prepare pre-install,pre-upgrade Wave -1 Secret/login Wave 0 ConfigMap/settings",
    )
    .await;
    user.sees("#drift", r#"ConfigMap/settings /data/version "1" "edited""#).await;
    user.sees("#drift", "Secret/login /data/password The values are secret").await;
    assert_eq!(user.ask(has_secret).await, false);

    user.press("#facts", "a").await;
    user.sees("#connection", "State Connected since").await;
    user.sees("#labels", "env=prod").await;
    user.sees("#suspension", "Not suspended Awake hours Mon-Sun 00:00-24:00 UTC").await;
    assert!(user.sees("#values", "from the Secret passwords").await.contains(MARKUP));
    user.sees("#works", "web Drifted").await;
    assert_eq!(user.ask(has_secret).await, false);
    user.open("work?name=..%2Fsecrets%2Fpasswords").await;
    user.sees("h1", "Not found").await;
}

#[tokio::test]
async fn a_work_says_what_was_trimmed() {
    let t = Fixture::builder().flags(&["--status-budget=65536"]).start().await;
    let ui = Ui::start(&t, "").await;
    let mut user = User::of(t.sandbox(), &ui.address).await;
    let large = widget(&t.serve_widgets().await, "large", json!({}));
    t.deliver("web", &[&large]).await;
    t.a.patch_status(&large, json!({"detail": {"text": "x".repeat(100 << 10)}})).await;
    user.open("work?name=web").await;
    user.sees("#objects", "Trimmed to fit: details of its status").await;
    user.sees("#notices", "StatusTrimmed:").await;
}

#[tokio::test]
async fn the_actors_page_shows_the_tree_or_says_how_to_reach_it() {
    let t = Fixture::builder().flags(&["--actors-endpoint"]).start().await;
    t.deliver("web", &[&settings("1")]).await;
    t.a.create(&config_map("unowned", json!({}))).await;
    let port = t.manager.logged_port("serving http").expect("the manager's port");
    let ui = Ui::start(&t, &format!("--manager-url 127.0.0.1:{port}")).await;
    let mut user = User::of(t.sandbox(), &ui.address).await;
    user.press(".top", "Actors").await;
    user.sees("#tree", "Cluster a Connected leading, 1 Work").await;
    user.sees("#tree", "ConfigMap v1 Synced").await;
    user.sees("#tree .chips", "web").await;
    user.wait_until("document.querySelectorAll('#tree td.number')[1].innerText > 0").await;

    t.manager.signal("STOP");
    user.sees("main", "port-forward deployment/fleetcast 8080").await;
}

#[tokio::test]
async fn an_empty_hub_says_what_to_do_next() {
    let t = Fixture::builder().manager_stopped().start().await;
    let ui = Ui::start(&t, "").await;
    let mut user = User::of(t.sandbox(), &ui.address).await;
    assert!(!user.sees("#first-steps", "fleetcast apply web").await.contains("join"));
    t.hub.delete(&member_cluster("a")).await;
    user.sees("#first-steps", &format!("fleetcast join CONTEXT -n {}", t.namespace)).await;
}
