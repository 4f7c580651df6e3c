//! `fleetcast diff` on many members, each of which is a namespace of one of the two API servers.

use std::time::Instant;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    Options, Outcome,
    arena::Arena,
    dialect::{Dialect, NAMESPACE, OWN_NAMESPACE, deployment, object},
    process::until,
    table::{Contender, Table, Unit},
};

const MEMBERS: usize = 100;
const MANIFESTS: usize = 100;

/// One manifest in ten is a Deployment. The first `changed` manifests have a label that the others lack.
fn bundle(changed: usize) -> String {
    let manifest = |number: usize| {
        let name = format!("app-{number}");
        let mut manifest = match number % 10 {
            0 => deployment(OWN_NAMESPACE, &name),
            _ => object("v1", "ConfigMap", Some(OWN_NAMESPACE), &name, json!({"data": {"mode": "on"}})),
        };
        if number < changed {
            manifest["metadata"]["labels"]["changed"] = json!("yes");
        }
        manifest.to_string()
    };
    (0..MANIFESTS).map(manifest).collect()
}

pub async fn diffs(options: &Options, table: &mut Table) -> Outcome {
    let arena = Arena::start(options, false).await?;
    arena.install(Dialect::Native).await?;
    arena.add_members(0..MEMBERS).await?;
    let manager = arena.run_fleetcast(&[])?;
    manager.come_to_rest().await?;

    let file = arena.sandbox.dir().join("bundle.json");
    let run = async |words: &[&str], changed: usize| -> Outcome<(f64, Value)> {
        std::fs::write(&file, bundle(changed))?;
        let mut command = Command::new(&options.fleetcast);
        command.args(words).args(["web", "--all", "--substitute", "-o=json", "-n", NAMESPACE, "-f"]).arg(&file);
        let began = Instant::now();
        let output = command.arg("--kubeconfig").arg(arena.hub.cluster.kubeconfig_path()).output().await?;
        let printed =
            serde_json::from_slice(&output.stdout).map_err(|_| String::from_utf8_lossy(&output.stderr).into_owned())?;
        Ok((began.elapsed().as_secs_f64(), printed))
    };
    let mut rows = table.scenario(format!("A diff of {MANIFESTS} manifests on {MEMBERS} members"));
    let mut measure = async |row: &str, changed: usize, expected: usize| -> Outcome {
        let before = manager.cpu()?;
        let (seconds, diff) = run(&["diff"], changed).await?;
        let of_members = |result: &Value| {
            let is_right = result["summary"] == json!({"changes": expected, "removals": 0, "errors": 0});
            result["clusters"].as_array().filter(|_| is_right && result["notChecked"].is_null()).map_or(0, Vec::len)
        };
        if diff["results"].as_array().into_iter().flatten().map(of_members).sum::<usize>() != MEMBERS {
            return Err(format!("some member lacks its {expected} changes: {:.2000}", diff.to_string()).into());
        }
        rows.add(row, Contender::Fleetcast, seconds, Unit::Seconds);
        rows.add(&format!("{row}: the manager's CPU"), Contender::Fleetcast, manager.cpu()? - before, Unit::Seconds);
        Ok(())
    };
    measure("all are new", 0, MANIFESTS).await?;

    let set = run(&["apply"], 0).await?.1;
    let is_applied = |set: &Value| set["status"]["summary"]["applied"] == MEMBERS;
    until("the set to be applied", async || Ok(arena.hub.find(&set).await?.filter(is_applied))).await?;
    manager.come_to_rest().await?;
    for (row, changed) in [("none changes", 0), ("10 change", 10), ("all change", MANIFESTS)] {
        measure(row, changed, changed).await?;
    }
    Ok(())
}
