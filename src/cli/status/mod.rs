//! `fleetcast status`.

mod view;

use std::pin::pin;
use std::time::Duration;

use console::{Term, style, truncate_str};
use futures::StreamExt;
use serde_json::json;
use tokio::time::sleep;

use super::Outcome;
use super::delivery::{Delivery, Name};
use super::liveness::Liveness;
use super::output::{self, Format};
use super::server::Server;
use super::snapshot::{Scope, Snapshot};
use super::stages;
use crate::connection::ConnectionArgs;
use crate::messages::safe;

#[derive(clap::Args)]
pub struct StatusArgs {
    /// A Work or WorkSet to show in detail: NAME, work/NAME or workset/NAME
    name: Option<Name>,
    /// Keep showing changes until Ctrl-C
    #[arg(short, long)]
    watch: bool,
    /// Print the resources in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn run(args: StatusArgs) -> Outcome {
    let hub = Server::new(args.connection.config()?).await?;
    let subject = match &args.name {
        Some(name) => Some(name.find(&hub).await?),
        None => None,
    };
    let mut scope = subject.as_ref().map_or_else(Scope::overview, Scope::delivery);
    // The member may be what suspends the Work. The user may have no right to read it.
    if let Some(Delivery::Work(work)) = &subject
        && Scope::member(&work.spec.cluster).read(&hub).await.is_ok()
    {
        scope = scope.with_member(&work.spec.cluster);
    }
    let snapshot = scope.read(&hub).await?;
    let mut liveness = Liveness::read(&hub).await;
    liveness.warn_if_forbidden();
    let frame = |snapshot: &Snapshot, liveness: Liveness| {
        // No manager holds the Lease of a namespace that has nothing in it.
        let problem = liveness.problem(&hub.namespace).filter(|_| !snapshot.is_empty());
        let frame = frame(snapshot, &hub.namespace, subject.as_ref(), args.output)?;
        Ok::<_, output::Error>(match (problem, args.output) {
            (Some(problem), None) => format!("{} {}\n\n{frame}", style("Stale:").red().bold(), safe(&problem)),
            (Some(problem), Some(_)) => {
                output::warn(&problem);
                frame
            }
            (None, _) => frame,
        })
    };
    let first = frame(&snapshot, liveness)?;
    if !args.watch {
        return Ok(output::print(&first)?);
    }
    let mut screen = Screen { shown: String::new(), drawn_lines: 0, format: args.output };
    screen.show(first)?;
    let (mut snapshots, mut polls) = (pin!(scope.follow(&hub)), pin!(liveness.poll(&hub).fuse()));
    // It is `None` while the screen shows an error.
    let mut shown = Some(snapshot);
    loop {
        tokio::select! {
            Some(snapshot) = snapshots.next() => match snapshot {
                Ok(snapshot) => shown = Some(snapshot),
                Err(error) if error.is_denial() => return Err(error.into()),
                Err(error) => {
                    shown = None;
                    screen.show_error(&crate::messages::error_chain(&error))?;
                }
            },
            // The soak that is left counts down.
            () = sleep(Duration::from_secs(1)), if screen.is_redrawn() && shown.as_ref().is_some_and(is_soaking) => {}
            Some(now) = polls.next() => {
                if std::mem::replace(&mut liveness, now) == now {
                    continue;
                }
            }
        }
        if let Some(snapshot) = &shown {
            screen.show(frame(snapshot, liveness)?)?;
        }
    }
}

fn is_soaking(snapshot: &Snapshot) -> bool {
    snapshot.deliveries.iter().any(|delivery| match delivery {
        Delivery::Set(set) => stages::present_stage(set).and_then(stages::soak_end).is_some(),
        Delivery::Work(_) => false,
    })
}

fn frame(
    snapshot: &Snapshot,
    namespace: &str,
    subject: Option<&Delivery>,
    format: Option<Format>,
) -> Result<String, output::Error> {
    let Snapshot { members, deliveries, kept } = snapshot;
    let lines = match (subject, deliveries.first(), format) {
        (None, _, Some(format)) => {
            let items =
                members.iter().map(|member| json!(member)).chain(deliveries.iter().map(|delivery| json!(delivery)));
            return format.encode(&output::list(items.collect()));
        }
        (Some(_), Some(delivery), Some(format)) => return format.encode(delivery),
        (Some(_), None, Some(_)) => Vec::new(),
        (None, _, None) => view::overview(namespace, members, deliveries),
        (Some(_), Some(delivery), None) => view::detail(delivery, kept, members),
        (Some(subject), None, None) => vec![format!("{} is deleted", subject.title())],
    };
    Ok(lines.into_iter().map(|line| line + "\n").collect())
}

/// Standard output under `--watch`. A table on a terminal is redrawn in place. Any other output is appended.
struct Screen {
    shown: String,
    /// How many lines of the terminal the next redraw must clear.
    drawn_lines: usize,
    format: Option<Format>,
}

impl Screen {
    fn is_redrawn(&self) -> bool {
        self.drawn_lines > 0
    }

    fn show(&mut self, frame: String) -> Result<(), output::Error> {
        if frame == self.shown {
            return Ok(());
        }
        let terminal = Term::stdout();
        let text = match self.format {
            None if terminal.is_term() => {
                let (height, width) = terminal.size();
                let mut lines: Vec<_> = frame.lines().map(|line| truncate_str(line, width.into(), "…")).collect();
                let room = usize::from(height).saturating_sub(2);
                if lines.len() > room + 1 {
                    let more = lines.split_off(room).len();
                    lines.push(format!("and {more} more lines").into());
                }
                terminal.clear_last_lines(self.drawn_lines).map_err(output::Error::Write)?;
                self.drawn_lines = lines.len();
                lines.join("\n") + "\n"
            }
            _ if self.shown.is_empty() => frame.clone(),
            Some(Format::Json) => frame.clone(),
            Some(Format::Yaml) => format!("---\n{frame}"),
            None => format!("\n{frame}"),
        };
        self.shown = frame;
        output::print(&text)
    }

    /// Replaces a table with the error, because the table may be out of date. With `--output`, prints a warning.
    fn show_error(&mut self, message: &str) -> Result<(), output::Error> {
        if self.format.is_none() {
            return self.show(safe(message) + "\n");
        }
        output::warn(message);
        Ok(())
    }
}
