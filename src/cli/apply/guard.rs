//! Names what an `apply` will remove, and asks before it does.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};

use super::removals::{self, Loss, Removals};
use crate::cli::bundle::Input;
use crate::cli::delivery::Delivery;
use crate::cli::output::{self, members_in_full};
use crate::cli::server::{self, Server};
use crate::messages::{error_chain, safe};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("--no-delete forbids that, so nothing was changed")]
    Forbidden,
    #[error("--no-delete cannot tell what would be removed, so nothing was changed")]
    NotKnown(#[source] Box<dyn std::error::Error + Send + Sync>),
    #[error("nothing was changed")]
    Declined,
    #[error("cannot read the answer, so nothing was changed; pass --yes to skip the question")]
    Answer(#[source] io::Error),
    #[error(transparent)]
    Server(server::Error),
}

#[derive(clap::Args)]
pub struct GuardArgs {
    /// Do not ask before objects or members are removed
    #[arg(short, long)]
    yes: bool,
    /// Fail, and change nothing, if any object or member would be removed
    #[arg(long)]
    no_delete: bool,
}

impl GuardArgs {
    /// Succeeds if `current` may be replaced. `desired` names no payload yet.
    pub async fn check(
        &self,
        hub: &Server,
        current: &Delivery,
        desired: Delivery,
        input: &Input,
        has_read_stdin: bool,
    ) -> Result<(), Error> {
        let Removals { by_member, unconfirmed } = match removals::find(hub, current, desired, input).await {
            Ok(removals) => removals,
            Err(error) if error.is_denial() => {
                Removals { unconfirmed: Some(error_chain(&error)), ..Removals::default() }
            }
            Err(error) => return Err(Error::Server(error)),
        };
        if !by_member.is_empty() {
            output::warn(&format!("this change of {} removes:", current.title()));
            lines(&by_member, unconfirmed.is_none()).iter().for_each(|line| output::note(&safe(line)));
        }
        match (unconfirmed, by_member.is_empty()) {
            (None, true) => return Ok(()),
            (Some(why), true) if self.no_delete => return Err(Error::NotKnown(why.into())),
            (Some(why), true) => {
                output::hint(&format!("cannot confirm that this removes nothing ({why})"));
                return Ok(());
            }
            (Some(why), false) => output::hint(&format!("this list comes from statuses, and is not confirmed ({why})")),
            (None, false) => {}
        }
        if self.no_delete {
            return Err(Error::Forbidden);
        }
        match terminal(has_read_stdin).filter(|_| !self.yes).map(ask) {
            None | Some(Ok(true)) => Ok(()),
            Some(Ok(false)) => Err(Error::Declined),
            Some(Err(error)) => Err(Error::Answer(error)),
        }
    }
}

/// Members that lose the same are shown once.
fn lines(by_member: &BTreeMap<String, Loss>, is_confirmed: bool) -> Vec<String> {
    let mut groups: BTreeMap<&Loss, Vec<String>> = BTreeMap::new();
    by_member.iter().for_each(|(member, loss)| groups.entry(loss).or_default().push(member.clone()));
    let mut lines = Vec::new();
    for (Loss { leaves, objects }, members) in groups.into_iter().rev() {
        let members = members_in_full(&members);
        lines.push(match (leaves, objects.is_empty()) {
            (true, true) if is_confirmed => format!("  the bundle from {members}, with no object deleted"),
            (true, true) => format!("  the bundle from {members}"),
            (true, false) => format!("  the bundle from {members}, with:"),
            (false, _) => format!("  from {members}:"),
        });
        lines.extend(objects.iter().map(|object| format!("    {object}")));
    }
    lines
}

/// Where an answer comes from, if a person is there. If the manifests came through a pipe, that is the terminal itself.
fn terminal(has_read_stdin: bool) -> Option<Box<dyn BufRead>> {
    match (io::stderr().is_terminal(), io::stdin().is_terminal()) {
        (true, true) => Some(Box::new(io::stdin().lock())),
        (true, false) if has_read_stdin => Some(Box::new(BufReader::new(File::open("/dev/tty").ok()?))),
        _ => None,
    }
}

fn ask(mut terminal: Box<dyn BufRead>) -> io::Result<bool> {
    write!(io::stderr(), "Remove these? [y/N] ")?;
    let mut answer = String::new();
    terminal.read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
