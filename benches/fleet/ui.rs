//! How soon the fleet page of `fleetcast ui` appears in a browser.

use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use crate::{
    Options, Outcome,
    arena::Arena,
    browser::Browser,
    dialect::{Dialect, NAMESPACE, object},
    process::Process,
    scenarios::median,
    table::{Contender::Fleetcast, Table, Unit},
};

const MEMBERS: usize = 1000;
const BUNDLES: usize = 100;
const LOADS: usize = 5;
/// Gives the number of cells once the page has been painted.
const PAINTED: &str = "new Promise(done => requestAnimationFrame(() => setTimeout(done))).then(() => \
    document.readyState == 'complete' && document.querySelectorAll('.cell').length)";

fn conditions(types: &[&str]) -> Value {
    let condition = |type_: &&str| json!({"type": type_, "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    types.iter().map(condition).collect()
}

fn member(number: usize) -> Value {
    let fields = json!({"spec": {"secretRef": {"name": "none"}}, "status": {"conditions": conditions(&["Ready"])}});
    let mut member =
        object("fleetcast.io/v1alpha1", "MemberCluster", Some(NAMESPACE), &format!("member-{number:04}"), fields);
    member["metadata"]["labels"] = json!({"region": format!("region-{}", number % 10)});
    member
}

/// One cell in 1,000 has failed.
fn bundle(number: usize) -> Value {
    let report = |member: usize| {
        let health = if member == number * 7 { "Failed" } else { "Ready" };
        json!({"name": format!("member-{member:04}"), "state": "Updated", "applied": true, "health": health, "revision": 7})
    };
    let status = json!({
        "observedGeneration": 1, "revision": 7, "conditions": conditions(&["Applied", "Ready", "RolledOut"]),
        "clusters": Value::from_iter((0..MEMBERS).map(report)),
    });
    let fields = json!({"spec": {"clusterSelector": {}, "template": {}}, "status": status});
    object("fleetcast.io/v1alpha1", "WorkSet", Some(NAMESPACE), &format!("app-{number}"), fields)
}

/// The page reads no Work of a set. So no manager runs, and the benchmark writes the statuses.
pub async fn fleet_page(options: &Options, table: &mut Table) -> Outcome {
    let arena = Arena::start(options, false).await?;
    arena.install(Dialect::Native).await?;
    arena.hub.create_all((0..MEMBERS).map(member).chain((0..BUNDLES).map(bundle))).await?;
    let mut browser = Browser::start(&arena.sandbox).await;
    let mut command = Command::new(&options.fleetcast);
    command.args(["ui", "--no-open", "-n", NAMESPACE, "--kubeconfig"]).arg(arena.hub.cluster.kubeconfig_path());
    let ui = Process::spawn(&arena.sandbox, &mut command)?;
    let address = ui.logged("http://").await?.trim().to_owned();

    let mut load = async |query: &str| -> Outcome<_> {
        browser.open("about:blank").await;
        let began = Instant::now();
        browser.open(&format!("{address}{query}")).await;
        while browser.evaluate(PAINTED).await.ok().and_then(|cells| cells.as_u64()).is_none_or(|cells| cells == 0) {
            if began.elapsed().as_secs() > 60 {
                return Err("the page shows no grid".into());
            }
        }
        Ok(began.elapsed())
    };
    load("").await?;
    let mut rows = table.scenario(format!("The fleet page for {BUNDLES} bundles on {MEMBERS} members"));
    rows.add(
        "from the command's start, with the list of the hub",
        Fleetcast,
        ui.started.elapsed().as_secs_f64(),
        Unit::Seconds,
    );
    for (row, query) in [("a load, median", ""), ("a load grouped by a label, median", "?group=region")] {
        let mut times = Vec::new();
        for _ in 0..LOADS {
            times.push(load(query).await?);
        }
        rows.add(row, Fleetcast, median(times), Unit::Milliseconds);
    }
    rows.add("peak RSS of the command", Fleetcast, ui.peak_rss()?, Unit::Mebibytes);
    browser.errors.pop().map_or(Ok(()), |error| Err(error.into()))
}
