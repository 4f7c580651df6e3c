//! `fleetcast health`: judges objects from files, with no cluster.

use std::path::PathBuf;

use fleetcast_actors::api::KindPolicy;
use fleetcast_actors::internal::{OfflineJudge, OfflineVerdict};
use serde::Serialize;

use super::files::{self, Manifest, Origin};
use super::output::{self, Format};
use super::{Outcome, table};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{origin}: {object} is not a KindPolicy of fleetcast.io; pass objects to judge with -f")]
    NotAPolicy { origin: Origin, object: String },
    #[error("{origin}: {object} is invalid: {why}")]
    Undecodable { origin: Origin, object: String, why: String },
    #[error("{0}")]
    Invalid(String),
    #[error("-f and --policy cannot both read standard input; give a file for one of them")]
    StdinTwice,
}

#[derive(clap::Args)]
pub struct HealthArgs {
    /// The objects with their status, as `kubectl get -o yaml` prints them: a file, a folder, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// KindPolicies to use before the built-in rules
    #[arg(long = "policy", value_name = "FILE")]
    policies: Vec<PathBuf>,
    /// Print the verdicts in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Serialize)]
struct Row<'a> {
    kind: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<&'a str>,
    name: &'a str,
    #[serde(flatten)]
    verdict: OfflineVerdict,
}

pub fn run(args: &HealthArgs) -> Outcome {
    if [&args.files, &args.policies].iter().all(|paths| paths.iter().any(|path| path.as_os_str() == "-")) {
        return Err(Error::StdinTwice.into());
    }
    let policies = if args.policies.is_empty() { Vec::new() } else { read(&args.policies)? };
    let policies = policies.iter().map(decode_policy).collect::<Result<Vec<_>, _>>()?;
    if policies.is_empty() && !args.policies.is_empty() {
        output::warn("--policy has no KindPolicy, so only the built-in rules are used");
    }
    let objects = read(&args.files)?;
    for KindPolicy { spec, .. } in &policies {
        if !objects.iter().any(|object| object.group() == spec.group && [object.kind(), "*"].contains(&&*spec.kind)) {
            output::warn(&format!("no object has the group {:?} and the kind {:?} of a policy", spec.group, spec.kind));
        }
    }
    let judge = OfflineJudge::new(policies, objects.iter().map(Manifest::value)).map_err(Error::Invalid)?;
    let rows: Vec<Row> = objects
        .iter()
        .map(|object| Row {
            kind: object.kind(),
            namespace: object.namespace(),
            name: object.name(),
            verdict: judge.judge(&object.value()),
        })
        .collect();
    match args.output {
        Some(format) => format.print(&rows)?,
        None => output::print(&as_table(rows))?,
    }
    Ok(())
}

fn read(paths: &[PathBuf]) -> Result<Vec<Manifest>, files::Error> {
    let bundle = files::read_samples(paths)?;
    bundle.warnings.iter().for_each(|warning| output::warn(warning));
    Ok(bundle.manifests)
}

fn decode_policy(manifest: &Manifest) -> Result<KindPolicy, Error> {
    let (origin, object) = (manifest.origin.clone(), manifest.title());
    if (manifest.group(), manifest.kind()) != ("fleetcast.io", "KindPolicy") {
        return Err(Error::NotAPolicy { origin, object });
    }
    serde_json::from_value(manifest.value()).map_err(|error| Error::Undecodable {
        origin,
        object,
        why: error.to_string(),
    })
}

fn as_table(rows: Vec<Row>) -> String {
    if rows.is_empty() {
        return "no objects\n".to_owned();
    }
    let cells = |Row { kind, namespace, name, verdict }| {
        let OfflineVerdict { health, rule, message } = verdict;
        [
            namespace.unwrap_or_default().to_owned(),
            format!("{kind}/{name}"),
            format!("{health:?}"),
            rule,
            message.unwrap_or_default(),
        ]
    };
    let rows: Vec<_> = rows.into_iter().map(cells).collect();
    table::lines(["NAMESPACE", "OBJECT", "HEALTH", "DECIDED BY", "MESSAGE"], &rows).join("\n") + "\n"
}
