//! The scenario `controller`: three operators that do the same job, on the same servers.

use std::{process::Command, time::Duration};

use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::{
    Options, Outcome,
    arena::Arena,
    dialect::namespace,
    operator::{DELAY, LABEL, SETTLED, WRITTEN_AT, clock},
    process::{Process, until},
    scenarios::median,
    table::{Contender, Table, Unit},
};

/// One Namespace in this many has the label.
const SELECTED_ONE_IN: usize = 100;
const SAMPLES: usize = 501;
const OPERATORS: [(Contender, &str); 3] = [
    (Contender::Fleetcast, "fleetcast"),
    (Contender::KubeRs, "kube-rs"),
    (Contender::KubeRsWithSelector, "kube-rs-with-selector"),
];

fn numbered_namespace(number: usize) -> Value {
    let mut namespace = namespace(&format!("namespace-{number}"));
    if number.is_multiple_of(SELECTED_ONE_IN) {
        namespace["metadata"]["labels"] = json!({LABEL: format!("team-{number}")});
    }
    namespace
}

pub async fn compare(options: &Options, table: &mut Table) -> Outcome {
    let arena = Arena::start(options, false).await?;
    let on_each_member = options.namespaces.div_ceil(2);
    let selected = 2 * on_each_member.div_ceil(SELECTED_ONE_IN);
    let mut rows = table.scenario(format!("A controller of {selected} among {} Namespaces", 2 * on_each_member));
    let namespaces = || (0..on_each_member).map(numbered_namespace);
    try_join_all(arena.members.iter().map(|member| member.create_all(namespaces()))).await?;

    let start = async |operator: &str| -> Outcome<Process> {
        let mut command = Command::new(std::env::current_exe()?);
        let process = arena.run_on_members(command.args(["--operator", operator]))?;
        process.logged(&format!("{SETTLED} {selected} ")).await.map(|_| process)
    };
    // This run creates the quotas, so that each measured run finds the same objects.
    drop(start("kube-rs-with-selector").await?);
    let mut processes = Vec::new();
    for (contender, operator) in OPERATORS {
        let process = start(operator).await?;
        let seconds = process.started.elapsed().as_secs_f64();
        process.come_to_rest().await?;
        rows.add("peak RSS", contender, process.peak_rss()?, Unit::Mebibytes);
        rows.add("CPU", contender, process.cpu()?, Unit::Seconds);
        rows.add("time to reconcile all", contender, seconds, Unit::Seconds);
        processes.push((contender, process));
    }

    // The operators all see the same writes, so the API server's share of the time is the same for each.
    for _ in 0..SAMPLES {
        let mut namespace = numbered_namespace(0);
        namespace["metadata"]["annotations"] = json!({WRITTEN_AT: clock()?.to_string()});
        arena.members[0].patch(&namespace).await?;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    for (contender, process) in processes {
        // Two writes that come close together may be reconciled as one.
        let delays = until("the reconciles", async || {
            let delays = process.lines_after(DELAY)?;
            Ok((delays.len() > SAMPLES * 9 / 10).then_some(delays))
        });
        let delays: Result<_, _> = delays.await?.iter().map(|nanos| nanos.parse().map(Duration::from_nanos)).collect();
        rows.add("from a write to its reconcile, median", contender, median(delays?), Unit::Milliseconds);
    }
    Ok(())
}
