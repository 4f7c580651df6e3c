//! `fleetcast history`.

use fleetcast_actors::api::WorkSet;
use fleetcast_actors::internal::{RevisionOutcome, RevisionRecord};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Serialize;

use super::delivery::Name;
use super::output::{self, Format};
use super::revisions;
use super::server::Server;
use super::{Outcome, table};
use crate::connection::ConnectionArgs;

#[derive(clap::Args)]
pub struct HistoryArgs {
    /// A WorkSet: NAME or workset/NAME
    name: Name,
    /// Print the revisions in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub revision: u32,
    pub created: Option<Time>,
    pub outcome: RevisionOutcome,
    pub current: bool,
    pub stable: bool,
    /// How many members have the revision now.
    pub members: usize,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

pub async fn run(args: HistoryArgs) -> Outcome {
    let hub = Server::new(args.connection.config()?).await?;
    let set = args.name.find_set(&hub).await?;
    let entries = entries(&set, &revisions::records(&hub, &set).await?);
    if let Some(format) = args.output {
        return Ok(format.print(&entries)?);
    }
    if entries.is_empty() {
        output::hint("it has no revision yet; `fleetcast status` says what it waits for");
        return Ok(());
    }
    let rows = Vec::from_iter(entries.into_iter().map(row));
    let lines = table::lines(["REVISION", "CREATED", "OUTCOME", "MEMBERS", "NOTES", "MESSAGE", "FAILURE"], &rows);
    Ok(output::print(&(lines.join("\n") + "\n"))?)
}

/// `records` are in order.
pub fn entries(set: &WorkSet, records: &[RevisionRecord]) -> Vec<Entry> {
    let newest = records.last().map(|record| record.number);
    let stable = records.last().and_then(RevisionRecord::stable);
    let members = set.status.iter().flat_map(|status| &status.clusters);
    let entries = records.iter().map(|record| Entry {
        revision: record.number,
        created: record.created.clone(),
        outcome: record.outcome(Some(record.number) == newest),
        current: Some(record.number) == newest,
        stable: Some(record.number) == stable,
        members: members.clone().filter(|member| member.revision == Some(record.number)).count(),
        message: record.message.clone(),
        failure: record.failure(),
    });
    entries.collect()
}

fn row(entry: Entry) -> [String; 7] {
    let notes = [entry.current.then_some("current"), entry.stable.then_some("stable")];
    [
        entry.revision.to_string(),
        entry.created.map(|time| time.0.to_string()).unwrap_or_default(),
        format!("{:?}", entry.outcome),
        entry.members.to_string(),
        Vec::from_iter(notes.into_iter().flatten()).join(","),
        entry.message,
        entry.failure.unwrap_or_default(),
    ]
}
