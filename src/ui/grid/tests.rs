use fleetcast_actors::api::Work;
use serde_json::{Value, from_value, json};

use super::*;

fn conditions(types: &[&str], status: &str) -> Value {
    let condition = |type_: &&str| json!({"type": type_, "status": status, "reason": "Ready", "message": "why", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    types.iter().map(condition).collect()
}

fn member(name: &str, env: &str, ready: &str) -> MemberCluster {
    let (spec, status) = (json!({"secretRef": {"name": name}}), json!({"conditions": conditions(&["Ready"], ready)}));
    from_value(json!({"metadata": {"name": name, "labels": {"env": env}}, "spec": spec, "status": status})).unwrap()
}

/// Its own conditions say that all is well.
fn set(name: &str, reports: Value, more_conditions: &[&str]) -> Delivery {
    let conditions = conditions(&[&["Applied", "Ready", "RolledOut"], more_conditions].concat(), "True");
    let set = json!({
        "metadata": {"name": name, "generation": 1, "labels": {"team": name}},
        "spec": {"clusterSelector": {}, "template": {}},
        "status": {"observedGeneration": 1, "clusters": reports, "conditions": conditions},
    });
    from_value::<WorkSet>(set).unwrap().into()
}

fn report(member: &str, health: &str) -> Value {
    json!({"name": member, "state": "Updated", "applied": true, "health": health, "revision": 1})
}

/// Such as `web=Ready a:Ready | a b`.
fn outline(grid: &Grid, group_by: Option<&str>) -> String {
    let bundles = grid.bundles.iter().map(|bundle| {
        let cells = String::from_iter(bundle.cells.iter().map(|(member, cell)| format!(" {member}:{}", cell.state)));
        format!("{}={}{cells}", bundle.delivery.name(), bundle.state)
    });
    let columns = Vec::from_iter(grid.columns(group_by).iter().map(|column| column.members.join("+"))).join(" ");
    Vec::from_iter(bundles.chain([columns])).join(" | ")
}

#[test]
fn a_cell_is_ready_only_if_its_member_runs_what_it_was_given() {
    for (state, applied, health, revision, expected) in [
        ("Updated", true, "Ready", Some(2), "Ready"),
        ("Waiting", false, "Ready", Some(1), "Ready"),
        ("Updated", false, "Ready", Some(2), "NotApplied"),
        ("Waiting", false, "Missing", None, "Waiting"),
        ("Updated", false, "Missing", Some(2), "Progressing"),
        ("Waiting", false, "Failed", Some(1), "Failed"),
        ("Blocked", false, "Ready", Some(1), "Blocked"),
        ("Leaving", false, "Ready", Some(1), "Leaving"),
        ("Updated", true, "Unknown", Some(2), "Unknown"),
    ] {
        let report = json!({"name": "a", "state": state, "applied": applied, "health": health, "revision": revision});
        assert_eq!(Cell::of_report(&from_value(report.clone()).unwrap()).state, expected, "{report}");
    }
}

#[test]
fn the_member_that_halts_a_rollout_has_failed_even_while_it_still_tries() {
    let mut overdue = report("a", "Progressing");
    overdue["failedSpec"] = json!("digest");
    assert_eq!(Cell::of_report(&from_value(overdue).unwrap()).state, "Failed");
}

#[test]
fn a_status_from_before_an_outage_does_not_look_ready() {
    let members = [member("a", "prod", "True"), member("b", "prod", "False")];
    let status = json!({"observedGeneration": 1, "conditions": conditions(&["Applied", "Ready"], "True")});
    let work = json!({"metadata": {"name": "lone", "generation": 1}, "spec": {"cluster": "gone"}, "status": status});
    let deliveries = [
        set("web", json!([report("a", "Ready"), report("b", "Ready")]), &[]),
        from_value::<Work>(work).unwrap().into(),
    ];
    assert_eq!(
        outline(&Grid::new(&members, &deliveries), None),
        "lone=Unknown gone:Unreachable | web=Unknown a:Ready b:Unreachable | b gone a"
    );
}

#[test]
fn a_member_that_a_trimmed_status_leaves_out_is_unknown() {
    let members = [member("a", "prod", "True"), member("b", "prod", "True")];
    let deliveries = [set("web", json!([report("a", "Ready")]), &[STATUS_TRIMMED])];
    assert_eq!(outline(&Grid::new(&members, &deliveries), None), "web=Ready a:Ready b:Unknown | b a");
}

#[test]
fn problems_come_first_and_filters_keep_only_what_matches() {
    let members = [member("a", "dev", "True"), member("b", "prod", "True"), member("c", "prod", "True")];
    let deliveries = [
        set("api", json!([report("a", "Ready"), report("b", "Ready")]), &[]),
        set("web", json!([report("b", "Ready"), report("c", "Failed")]), &[]),
    ];
    let (api, web) = ("api=Ready a:Ready b:Ready", "web=Ready b:Ready c:Failed");
    let narrowed = |bundle, member, labels| {
        let mut grid = Grid::new(&members, &deliveries);
        grid.narrow(&Filter { bundle, member, labels: LabelSelector::parse(labels).unwrap() });
        grid
    };
    assert_eq!(outline(&narrowed("", "", ""), None), format!("{web} | {api} | c a b"));
    assert_eq!(outline(&narrowed("", "", ""), Some("env")), format!("{web} | {api} | b+c a"));
    assert_eq!(outline(&narrowed("ap", "", ""), None), format!("{api} | a b"));
    assert_eq!(outline(&narrowed("", "a", ""), None), "api=Ready a:Ready | a");
    assert_eq!(outline(&narrowed("", "", "team=api,env=prod"), None), "api=Ready b:Ready | b");
    assert_eq!(outline(&narrowed("none", "", ""), None), "");
    let mut broken = narrowed("", "", "");
    broken.narrow_to(Tone::Broken);
    assert_eq!(outline(&broken, None), format!("{web} | c"));
}
