//! `fleetcast diff`.

mod view;

use std::process::ExitCode;
use std::time::Duration;

use fleetcast_actors::api::conditions::ROLLED_OUT;
use fleetcast_actors::api::{MemberCluster, Membership, PreviewResult, PreviewStatus, Reason};
use kube::api::ListParams;
use serde::Serialize;
use serde_json::{Value, json};

use super::bundle::BundleArgs;
use super::delivery::{Delivery, Name};
use super::output::{self, Format};
use super::preview::{self, Request};
use super::server::Server;
use super::{Outcome, revisions};
use crate::connection::ConnectionArgs;
use crate::names;

const EXIT_CODES: &str = "The exit code is 0 if no member would change, 1 if some would, 2 if the change or the command \
    would fail, and 3 if some member could not be checked.";

#[derive(Debug, thiserror::Error)]
#[error("namespace {0:?} has no members; add one with `fleetcast join NAME`")]
struct NoMembers(String);

#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub struct DiffArgs {
    /// Show what a rollback of the WorkSet to this revision would change
    #[arg(long, value_name = "N", groups = ["members", "input"])]
    #[arg(conflicts_with_all = ["filename", "RenderArgs", "spec", "Settings", "ValuesArgs"])]
    revision: Option<u32>,
    /// Print the result in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// How long to wait for the manager's answer
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = names::duration)]
    timeout: Duration,
    // These three mean nothing here. They let a command line of `apply` be used as it is.
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true)]
    wait: Option<Option<bool>>,
    #[arg(short, long, hide = true)]
    yes: bool,
    #[arg(long, hide = true)]
    no_delete: bool,
    #[command(flatten)]
    bundle: BundleArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

/// What a preview comes to. Each is its exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
enum Verdict {
    Unchanged = 0,
    Changed = 1,
    Failed = 2,
    Incomplete = 3,
}

/// The output of `-o`.
#[derive(Serialize)]
struct Report {
    name: String,
    verdict: Verdict,
    #[serde(flatten)]
    status: PreviewStatus,
}

pub async fn run(mut args: DiffArgs) -> ExitCode {
    let verdict = async {
        let report = args.report().await?;
        let text = match args.output {
            Some(format) => format.encode(&report)?,
            None => view::lines(&report).join("\n") + "\n",
        };
        match output::print(&text) {
            Ok(()) | Err(output::Error::Closed) => Outcome::Ok(report.verdict),
            Err(error) => Err(error.into()),
        }
    };
    let verdict = verdict.await.inspect_err(|error| output::error(&**error)).unwrap_or(Verdict::Failed);
    ExitCode::from(verdict as u8)
}

impl DiffArgs {
    async fn report(&mut self) -> Outcome<Report> {
        let (hub, current, desired, payloads) = match self.revision {
            Some(revision) => {
                let hub = Server::new(self.connection.config()?).await?;
                let current = self.bundle.name.parse::<Name>()?.find_set(&hub).await?;
                let (history, mut desired) = (revisions::list(&hub, &current).await?, current.clone());
                revisions::restorable(&history, &current, revision)?.1.put_into(&mut desired.spec);
                (hub, Some(current.into()), desired.into(), Vec::new())
            }
            None => {
                let (input, hub) = self.bundle.read_and_connect(&self.connection).await?;
                let current = self.bundle.current(&hub).await?;
                let desired = self.bundle.desired(current.clone(), &input.packed, &[])?;
                input.print_notes(&desired);
                (hub, current, desired, input.packed.payloads)
            }
        };
        // No manager leads such a namespace, so none would answer.
        if hub.objects::<MemberCluster>().list(ListParams::default()).await.is_ok_and(|members| members.is_empty()) {
            return Err(NoMembers(hub.namespace).into());
        }
        let (name, warnings) = (desired.title(), current.map(|current| warnings(&current, &desired)));
        let request = Request { desired, payloads: &payloads, only_removals: false, timeout: self.timeout };
        let mut status = preview::run(&hub, request).await?;
        status.warnings.extend(warnings.into_iter().flatten());
        Ok(Report { name, verdict: Verdict::of(&status.results), status })
    }
}

/// What the hub shows, and no member does.
fn warnings(current: &Delivery, desired: &Delivery) -> Vec<String> {
    let settings = |delivery: &Delivery| {
        let Value::Object(mut spec) = json!(delivery)["spec"].take() else { return Default::default() };
        if let Some(Value::Object(template)) = spec.remove("template") {
            spec.extend(template);
        }
        spec.retain(|field, _| !field.starts_with("manifests"));
        spec
    };
    let (old, new): (serde_json::Map<_, _>, _) = (settings(current), settings(desired));
    let fields = std::collections::BTreeSet::from_iter(old.keys().chain(new.keys()));
    let changed = Vec::from_iter(fields.into_iter().filter(|field| old.get(*field) != new.get(*field)).cloned());
    let mut warnings = Vec::new();
    if !changed.is_empty() {
        warnings.push(format!("on the hub, these settings change: {}", changed.join(", ")));
    }
    if current.reason(ROLLED_OUT) == Some(Reason::RolledBack) {
        warnings.push(
            "its newest revision was rolled back, and the same spec starts again only with `fleetcast retry`".into(),
        );
    }
    warnings
}

fn has_errors(result: &PreviewResult) -> bool {
    result.error.is_some() || result.summary.errors > 0
}

fn has_changes(result: &PreviewResult) -> bool {
    result.summary.changes > 0 || result.membership != Membership::Stay
}

impl Verdict {
    fn of(results: &[PreviewResult]) -> Self {
        if results.iter().any(has_errors) {
            Self::Failed
        } else if results.iter().any(|result| result.not_checked.is_some()) {
            Self::Incomplete
        } else if results.iter().any(has_changes) {
            Self::Changed
        } else {
            Self::Unchanged
        }
    }
}
