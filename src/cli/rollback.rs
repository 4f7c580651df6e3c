//! `fleetcast rollback`.

use fleetcast_actors::api::annotations::ROLLBACK;
use fleetcast_actors::api::{WorkSet, WorkSetSpec};
use fleetcast_actors::internal::{RevisionContent, RevisionOutcome, RevisionRecord, RollbackRequest};
use kube::ResourceExt;

use super::delivery::{Delivery, MAX_ATTEMPTS, Name};
use super::revisions::{self, Revision};
use super::server::Server;
use super::wait::{Goal, WaitArgs};
use super::{Outcome, output::Report};
use crate::connection::ConnectionArgs;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it has no earlier revision that has passed every stage; choose one from `fleetcast history` with --to")]
    NoEarlier,
    #[error("revision {0} is the current one, and was rolled back; to start it again, run `fleetcast retry`")]
    RolledBack(u32),
    #[error(
        "revision {0} has the same spec as the current one; a rollback does not restore the members' labels and values, \
         or the content of Secrets, so change those back yourself, or choose another revision with --to"
    )]
    SameSpec(u32),
    #[error(transparent)]
    Revision(#[from] revisions::Error),
    #[error("someone has changed its spec meanwhile; see `fleetcast history`, and try again")]
    Changed,
}

#[derive(clap::Args)]
pub struct RollbackArgs {
    /// A WorkSet: NAME or workset/NAME
    name: Name,
    #[command(flatten)]
    rollback: Rollback,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(clap::Args)]
pub struct Rollback {
    /// The revision to return to [default: the last one before the current one that passed every stage]
    #[arg(long, value_name = "N")]
    pub to: Option<u32>,
    /// Change every member at once, with no soak and no approval
    #[arg(long)]
    pub now: bool,
    /// Why, for `fleetcast history`
    #[arg(short, long, value_name = "TEXT", value_parser = revisions::message)]
    pub message: Option<String>,
}

pub struct Change {
    /// The revision that the set returns to.
    pub to: u32,
    words: String,
}

pub async fn run(args: RollbackArgs) -> Outcome {
    let hub = Server::new(args.connection.config()?).await?;
    let (written, report) = send(&hub, &args.name, &args.rollback, None).await?;
    report.print();
    Ok(args.wait.until(&hub, &written, Goal::Delivered).await?)
}

/// With `seen`, fails unless the set still has that spec.
pub async fn send(
    hub: &Server,
    name: &Name,
    rollback: &Rollback,
    seen: Option<WorkSetSpec>,
) -> Outcome<(Delivery, Report)> {
    let (mut attempts, mut first_spec) = (1, seen);
    let (written, change) = loop {
        let mut set = name.find_set(hub).await?;
        if *first_spec.get_or_insert_with(|| set.spec.clone()) != set.spec {
            return Err(Error::Changed.into());
        }
        let revisions = revisions::list(hub, &set).await?;
        let change = rollback.edit(&mut set, &revisions)?;
        match Delivery::from(set).put(hub).await {
            Err(error) if error.code() == Some(409) && attempts < MAX_ATTEMPTS => attempts += 1,
            written => break (written?, change),
        }
    };
    let hint = written.is_paused().then(|| format!("no member changes until `fleetcast unpause {}`", written.name()));
    let line = format!("{} {}", written.title(), change.words);
    Ok((written, Report { line, hint }))
}

impl Rollback {
    /// Changes only this copy of the set.
    pub fn edit(&self, set: &mut WorkSet, revisions: &[Revision]) -> Result<Change, Error> {
        let records = Vec::from_iter(revisions.iter().map(|revision| &revision.record));
        let newest =
            revisions.last().ok_or(self.to.map_or(Error::NoEarlier, |to| revisions::Error::NoSuch(to).into()))?;
        // The spec may be an edit that the manager has not recorded.
        let is_recorded = RevisionContent::of_stored(&newest.stored, set)
            .is_ok_and(|content| content == RevisionContent::of(&set.spec));
        let to = self.to.or_else(|| default_target(&records, is_recorded)).ok_or(Error::NoEarlier)?;
        let (target, content) = revisions::restorable(revisions, set, to)?;

        let newest = &newest.record;
        let is_same_spec = target.has_manifests_of(newest);
        match newest.outcome(true) {
            _ if !is_recorded || !is_same_spec || newest.rollback_to() == Some(to) => {}
            RevisionOutcome::RolledBack if to == newest.number => return Err(Error::RolledBack(to)),
            _ if to == newest.number => {
                return Ok(Change { to, words: format!("unchanged; revision {to} is the current one") });
            }
            _ => return Err(Error::SameSpec(to)),
        }
        let revision = if is_same_spec { newest.number } else { newest.number.saturating_add(1) };
        content.put_into(&mut set.spec);
        if to < revision {
            let request = RollbackRequest { revision, to, skips_stages: self.now };
            set.annotations_mut().insert(ROLLBACK.to_owned(), request.to_string());
        }
        if !is_same_spec {
            let because = self.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
            revisions::set_message(set, Some(&format!("rollback to revision {to}{because}")));
        }
        let pace =
            if self.now || set.spec.rollout.is_none() { "on every member at once" } else { "through the stages" };
        Ok(Change { to, words: format!("rolling back to revision {to}, as revision {revision}, {pace}") })
    }
}

/// The last complete revision before the current one. An unfinished rollback is not turned around, so it counts as well.
fn default_target(records: &[&RevisionRecord], is_recorded: bool) -> Option<u32> {
    let is_complete = |record: &RevisionRecord| record.outcome(false) == RevisionOutcome::Complete;
    let (newest, older) = records.split_last()?;
    let candidates = if is_recorded { older } else { records };
    let is_wanted = |record: &&&RevisionRecord| is_complete(record) || record.rollback_to().is_some();
    let unfinished_rollback = newest.rollback_to().filter(|_| is_recorded && !is_complete(newest));
    unfinished_rollback.or_else(|| candidates.iter().rfind(is_wanted).map(|record| record.number))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_default_target_has_passed_every_stage() {
        let [complete, unfinished] = [json!("own"), json!({})];
        let cases: [(&[&Value], bool, Option<u32>); 7] = [
            (&[&complete], true, None),
            (&[&complete], false, Some(1)),
            (&[&complete, &complete], true, Some(1)),
            (&[&complete, &unfinished, &unfinished], true, Some(1)),
            (&[&unfinished, &unfinished], true, None),
            (&[&complete, &complete, &json!({"stable": 2, "rollbackTo": 1}), &unfinished], true, Some(3)),
            (&[&complete, &complete, &json!({"stable": 2, "rollbackTo": 1})], true, Some(1)),
        ];
        for (history, is_recorded, expected) in cases {
            let record = |(progress, number): (&&Value, u32)| {
                let progress = if **progress == complete { json!({"stable": number}) } else { Value::clone(progress) };
                serde_json::from_value(json!({"number": number, "digest": "", "progress": progress})).unwrap()
            };
            let records: Vec<RevisionRecord> = history.iter().zip(1..).map(record).collect();
            assert_eq!(default_target(&Vec::from_iter(&records), is_recorded), expected, "{history:?}");
        }
    }
}
