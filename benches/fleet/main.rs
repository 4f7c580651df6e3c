//! The benchmark: the release manager as its own process, against real API servers. It reads `/proc`, so it needs Linux.
//!
//! ```sh
//! cargo bench                                   # everything, at full size
//! cargo bench -- unowned --unowned 5000         # one scenario, smaller
//! cargo bench -- --peer karmada-controller-manager
//! ```

mod arena;
#[path = "../../tests/e2e/ui/browser/mod.rs"]
mod browser;
mod busy;
mod chart;
mod controller;
mod dialect;
mod distant;
mod leases;
mod operator;
mod preview;
mod process;
mod reflector;
mod scenarios;
mod search;
mod sets;
#[path = "../../tests/e2e/karmada/stand_in.rs"]
mod stand_in;
mod table;
mod ui;

use std::{path::PathBuf, process::ExitCode};

use clap::{Parser, ValueEnum};

use self::table::Table;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Scenario {
    /// Two members full of Deployments that no Work owns
    Unowned,
    /// Works that wait for the manager to start; then a restart, status latency and a frozen member
    Works,
    /// Ten times as many Works
    Scale,
    /// Many idle members
    Members,
    /// A staged rollout on many members, and on a tenth as many
    Rollout,
    /// 100 WorkSets on fleets of growing size
    Fleet,
    /// One object that keeps changing, in a small Work and in a large one
    Busy,
    /// A leader and a standby for 300 hub namespaces
    Leases,
    /// Steady edits, deletes and status changes
    Churn,
    /// Large and small Works on a member that is 200 ms away
    Distant,
    /// `fleetcast diff` of 100 manifests on 100 members
    Preview,
    /// The fleet page of `fleetcast ui`, for 100 bundles on 1,000 members
    Ui,
    /// Five lists at once through the search endpoint
    Search,
    /// Slow lists of large objects that change
    SlowReaders,
    /// The library's Controller, beside a kube-rs Controller for each cluster
    Controller,
}

/// Measures Fleetcast, plain kube-rs, and a peer if one is given, and prints one table.
#[derive(Parser)]
struct Options {
    /// The scenarios to run [default: all]
    scenarios: Vec<Scenario>,
    /// The fleetcast binary to measure, such as that of an earlier release
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_fleetcast"), hide_default_value = true)]
    fleetcast: PathBuf,
    /// A karmada-controller-manager binary to measure too
    #[arg(long, value_name = "PATH")]
    peer: Option<PathBuf>,
    /// Unowned Deployments in each of two members
    #[arg(long, value_name = "N", default_value_t = 40_000)]
    unowned: usize,
    /// Works in the scenario `works`
    #[arg(long, value_name = "N", default_value_t = 5_000, value_parser = clap::value_parser!(u32).range(100..))]
    works: u32,
    /// Works in the scenario `scale`
    #[arg(long, value_name = "N", default_value_t = 50_000, value_parser = clap::value_parser!(u32).range(100..))]
    scale: u32,
    /// Members in the scenarios `members` and `rollout`
    #[arg(long, value_name = "N", default_value_t = 300)]
    members: usize,
    /// The sizes of the fleet in the scenario `fleet`, from the smallest
    #[arg(long, value_name = "N,N", value_delimiter = ',', default_value = "100,200,400")]
    fleet_members: Vec<usize>,
    /// How long to watch the idle members
    #[arg(long, value_name = "N", default_value_t = 60)]
    idle_seconds: u64,
    /// How long the churn goes on
    #[arg(long, value_name = "N", default_value_t = 600)]
    churn_seconds: u64,
    /// Pods in the scenario `search`
    #[arg(long, value_name = "N", default_value_t = 50_000)]
    pods: usize,
    /// Namespaces in the scenario `controller`, on both members together
    #[arg(long, value_name = "N", default_value_t = 50_000)]
    namespaces: usize,
    /// Also draw the headline figures into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
    /// Be a child of the benchmark, on these kubeconfigs: the operator if one is given, or else a reflector.
    #[arg(long, hide = true)]
    member: Vec<PathBuf>,
    #[arg(long, hide = true, requires = "member")]
    operator: Option<operator::Operator>,
}

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let options = Options::parse();
    let outcome = match options.operator {
        Some(operator) => operator::run(operator, &options.member).await,
        None if options.member.is_empty() => run(&options).await,
        None => reflector::run(&options.member).await,
    };
    outcome.map_or_else(|error| report(&*error), |()| ExitCode::SUCCESS)
}

fn report(error: &(dyn std::error::Error + 'static)) -> ExitCode {
    let causes = std::iter::successors(Some(error), |&error| error.source()).map(ToString::to_string);
    eprintln!("error: {}", causes.collect::<Vec<_>>().join(": "));
    ExitCode::FAILURE
}

async fn run(options: &Options) -> Outcome {
    if let Some(program) = options.peer.iter().chain([&options.fleetcast]).find(|program| !program.is_file()) {
        return Err(format!("{} is not a file; give the path of a binary", program.display()).into());
    }
    let mut table = Table::default();
    let mut failed = Vec::new();
    for scenario in Scenario::value_variants() {
        if !options.scenarios.is_empty() && !options.scenarios.contains(scenario) {
            continue;
        }
        let outcome = match scenario {
            Scenario::Unowned => scenarios::unowned(options, &mut table).await,
            Scenario::Works => scenarios::works(options, &mut table).await,
            Scenario::Scale => scenarios::scale(options, &mut table).await,
            Scenario::Members => scenarios::members(options, &mut table).await,
            Scenario::Rollout => sets::rollout(options, &mut table).await,
            Scenario::Fleet => sets::fleet(options, &mut table).await,
            Scenario::Busy => busy::status_changes(options, &mut table).await,
            Scenario::Leases => leases::requests(options, &mut table).await,
            Scenario::Churn => scenarios::churn(options, &mut table).await,
            Scenario::Distant => distant::deliveries(options, &mut table).await,
            Scenario::Preview => preview::diffs(options, &mut table).await,
            Scenario::Ui => ui::fleet_page(options, &mut table).await,
            Scenario::Search => search::lists(options, &mut table).await,
            Scenario::SlowReaders => search::slow_readers(options, &mut table).await,
            Scenario::Controller => controller::compare(options, &mut table).await,
        };
        // What was measured is still worth printing.
        if let Err(error) = outcome {
            report(&*error);
            failed.push(scenario);
        }
    }
    print!("{table}");
    if let Some(path) = &options.chart {
        std::fs::write(path, chart::draw(&table))?;
    }
    if failed.is_empty() { Ok(()) } else { Err(format!("these scenarios failed: {failed:?}").into()) }
}
