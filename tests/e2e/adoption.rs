//! Objects that exist already: refusing them, adopting them, and passing them between Works.

use serde_json::{Value, json};

use crate::harness::progress::*;
use crate::harness::*;

#[tokio::test]
async fn what_exists_is_left_alone_until_the_work_says_to_adopt_it() {
    let t = Fixture::new().await;
    let namespace = reference("v1", "Namespace", &format!("{}-theirs", t.namespace));
    let theirs = [t.a.create(&namespace).await, t.a.create(&config_map("settings", json!({"mode": "slow"}))).await];
    let (settings, fresh) = (config_map("settings", json!({"mode": "fast"})), config_map("fresh", json!({})));
    let spec = json!({"manifests": [namespace, settings, fresh]});

    t.create_work("app", spec.clone()).await;
    let refused = t.wait_verdict("app", "Applied", "Conflict", "set onConflict: Adopt").await;
    for object in &theirs {
        let entry = entry_for(&refused, object);
        assert!(entry["applied"] == false && entry["uid"].is_null() && says(entry, "not ours"), "{entry}");
    }
    assert_eq!(entry_for(&refused, &fresh)["applied"], true);
    t.assert_quiet_across_restart().await;
    t.remove_work("app").await;
    assert_eq!(t.a.get(&fresh).await, None);
    for object in &theirs {
        assert_eq!(t.a.read(object).await, *object);
    }

    t.create_work("app", merged(spec, json!({"onConflict": "Adopt"}))).await;
    let adopted = t.wait_condition("app", "Applied", "True").await;
    for object in &theirs {
        assert_eq!(uid(&t.a.read(object).await), uid(object));
        assert_eq!(entry_for(&adopted, object)["uid"], uid(object));
    }
    assert_eq!(t.a.read(&settings).await["data"]["mode"], "fast");
}

#[tokio::test]
async fn a_field_that_an_adopted_object_came_with_goes_when_the_manifest_drops_it() {
    let t = Fixture::new().await;
    let maps = |data: Value| {
        ["created", "applied"].map(|name| annotated(config_map(name, data.clone()), ON_CONFLICT, "Adopt"))
    };
    let first = json!({"kept": "1", "dropped": "1"});
    t.a.create(&config_map("created", first.clone())).await;
    t.a.apply("another-tool", &config_map("applied", first.clone())).await;

    for data in
        [first, json!({"kept": "2", "dropped": "1"}), json!({"kept": "3", "dropped": "1"}), json!({"kept": "3"})]
    {
        t.hub.apply("tests", &t.new_work("app", json!({"manifests": maps(data.clone())}))).await;
        t.wait_condition("app", "Applied", "True").await;
        for map in maps(json!({})) {
            assert_eq!(t.a.read(&map).await["data"], data);
        }
    }
}

#[tokio::test]
async fn adopt_if_same_takes_what_matches_and_shows_the_difference_that_stops_it() {
    let t = Fixture::new().await;
    let (same, other) = (deployment("same", 2), deployment("other", 2));
    let refused = annotated(deployment("refused", 2), ON_CONFLICT, "Refuse");
    for object in [&same, &deployment("other", 5), &deployment("refused", 2)] {
        t.a.create(object).await;
    }
    let idle = t.a.mark_ready(&same).await;
    // Another Work has this kind, so the informer caches all three objects as metadata before they are claimed.
    t.deliver("earlier", &[&deployment("earlier", 1)]).await;

    let mark = t.mark();
    t.create_work("app", json!({"manifests": [same, other, refused], "onConflict": "AdoptIfSame"})).await;
    let work = t.wait_verdict("app", "Applied", "Conflict", "it differs at /spec/replicas").await;
    let entry = entry_for(&work, &same);
    assert_eq!(
        (&entry["applied"], &entry["uid"], &entry["status"]),
        (&json!(true), &json!(uid(&idle)), &idle["status"])
    );
    assert_eq!(entry_for(&work, &other)["diffs"], json!([{"path": "/spec/replicas", "desired": 2, "live": 5}]));
    assert!(says(entry_for(&work, &refused), "not ours"));
    assert!(mark.writes_to("a").iter().all(|write| write.name == "same"));

    t.a.scale(&other, 2).await;
    let entry = t.wait_entry_for("app", &other, |entry| entry["applied"] == true).await;
    assert_eq!(entry["uid"], uid(&t.a.read(&other).await));
}

#[tokio::test]
async fn a_second_work_is_told_the_owner_and_gets_the_object_when_that_lets_go() {
    let t = Fixture::new().await;
    let maps = |from| ["dropped", "bequeathed"].map(|name| config_map(name, json!({"from": from})));
    t.deliver("first", &maps("first").each_ref()).await;
    let originals = [t.a.read(&maps("first")[0]).await, t.a.read(&maps("first")[1]).await];

    let mark = t.mark();
    t.create_work("second", json!({"manifests": maps("second"), "onConflict": "Adopt"})).await;
    t.wait_verdict("second", "Applied", "Conflict", &format!("belongs to the Work {}/first", t.namespace)).await;
    assert_eq!(mark.writes_to("a"), []);

    // A hand-over does not need `onConflict: Adopt`.
    t.edit_work("second", json!({"onConflict": "Refuse"})).await;
    t.wait_verdict("second", "Applied", "Conflict", "").await;
    t.edit_work("first", json!({"manifests": [maps("first")[1]]})).await;
    t.wait_entry_for("second", &originals[0], |entry| entry["applied"] == true).await;
    t.remove_work("first").await;
    t.wait_condition("second", "Applied", "True").await;
    for original in &originals {
        let live = t.a.read(original).await;
        assert_eq!((uid(&live), &live["data"]["from"]), (uid(original), &json!("second")));
        assert_eq!(live["metadata"]["annotations"][OWNER], format!("fleetcast/{}/second", t.namespace));
    }
    t.remove_work("second").await;
    assert_eq!(t.a.get(&originals[0]).await, None);
}
