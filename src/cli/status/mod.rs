//! `fleetcast status`.

mod rows;
mod staleness;
mod view;

use std::collections::BTreeSet;
use std::pin::pin;

use console::{Term, style, truncate_str};
use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use serde_json::json;

use self::staleness::Staleness;
use self::view::Layout;
use super::Outcome;
use super::delivery::{Delivery, Name};
use super::output::{self, Format};
use super::server::Server;
use super::snapshot::{Scope, Snapshot};
use super::stages;
use crate::connection::ConnectionArgs;
use crate::messages::safe;
use crate::names;

#[derive(Debug, thiserror::Error)]
#[error("there is no member {0:?}; `fleetcast status` lists the members")]
struct NoSuchMember(String);

#[derive(clap::Args)]
pub struct StatusArgs {
    /// A Work or WorkSet to show in detail: NAME, work/NAME or workset/NAME
    name: Option<Name>,
    /// Show only this member, with each Work on it
    #[arg(long, value_name = "MEMBER", value_parser = names::subdomain)]
    cluster: Option<String>,
    /// Show only the members with these labels, such as env=prod, with each Work on them
    #[arg(short = 'l', long, value_name = "LABELS", conflicts_with = "cluster", value_parser = super::selector::parse)]
    selector: Option<LabelSelector>,
    /// Show every hub namespace
    #[arg(short = 'A', long, conflicts_with = "name")]
    all_namespaces: bool,
    /// Show every row of a long table
    #[arg(long)]
    full: bool,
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
    let scope = args.scope(&hub, subject.as_ref()).await?;
    let snapshot = args.narrow(scope.read(&hub).await?);
    if let Some(member) = args.cluster.as_ref().filter(|_| snapshot.members.is_empty()) {
        return Err(NoSuchMember(member.clone()).into());
    }
    let staleness = Staleness::default();
    staleness.follow(&hub, &snapshot).await;
    staleness.warn_if_forbidden();
    let mut warned = Vec::new();
    let mut frame = |snapshot: &Snapshot| {
        let (problems, frame) = (staleness.problems(), args.frame(snapshot, &hub.namespace, subject.as_ref())?);
        if args.output.is_some() {
            problems.iter().filter(|problem| !warned.contains(*problem)).for_each(|problem| output::warn(problem));
            warned = problems;
            return Ok(frame);
        }
        let stale = problems.iter().map(|problem| format!("{} {}\n\n", style("Stale:").red().bold(), safe(problem)));
        Ok::<String, output::Error>(stale.chain([frame]).collect())
    };
    let first = frame(&snapshot)?;
    if !args.watch {
        return Ok(output::print(&first)?);
    }
    let mut screen = Screen { shown: String::new(), drawn_lines: 0, format: args.output };
    screen.show(first)?;
    let (mut snapshots, mut polls) = (pin!(scope.follow(&hub)), pin!(staleness.polls(&hub)));
    // It is `None` while the screen shows an error.
    let mut shown = Some(snapshot);
    loop {
        let problems = staleness.problems();
        tokio::select! {
            Some(snapshot) = snapshots.next() => match snapshot {
                Ok(snapshot) => staleness.follow(&hub, shown.insert(args.narrow(snapshot))).await,
                Err(error) if error.is_denial() => return Err(error.into()),
                Err(error) => {
                    shown = None;
                    screen.show_error(&crate::messages::error_chain(&error))?;
                }
            },
            Some(()) = polls.next() => {
                let counts_soak_down = screen.is_redrawn() && shown.as_ref().is_some_and(is_soaking);
                if staleness.problems() == problems && !counts_soak_down {
                    continue;
                }
            }
        }
        if let Some(snapshot) = &shown {
            screen.show(frame(snapshot)?)?;
        }
    }
}

impl StatusArgs {
    fn is_about_members(&self) -> bool {
        self.cluster.is_some() || self.selector.is_some()
    }

    async fn scope(&self, hub: &Server, subject: Option<&Delivery>) -> Outcome<Scope> {
        let of_all = if self.is_about_members() { Scope::members_and_works } else { Scope::overview };
        let scope = subject.map_or_else(of_all, Scope::delivery).in_all_namespaces(self.all_namespaces);
        Ok(match (&self.cluster, &self.selector, subject) {
            (Some(member), ..) => scope.with_member(member),
            (_, Some(selector), _) => scope.with_members(&selector.clone().try_into()?),
            // The member may be what suspends the Work. The user may have no right to read it.
            (.., Some(Delivery::Work(work))) if Scope::member(&work.spec.cluster).read(hub).await.is_ok() => {
                scope.with_member(&work.spec.cluster)
            }
            _ => scope,
        })
    }

    /// With `--cluster` or `--selector`, leaves only the Works on those members, also in place of a WorkSet.
    fn narrow(&self, mut snapshot: Snapshot) -> Snapshot {
        if self.is_about_members() {
            let members =
                BTreeSet::from_iter(snapshot.members.iter().map(|member| (member.namespace(), member.name_any())));
            snapshot.deliveries.extend(snapshot.kept.drain(..).map(Delivery::from));
            snapshot.deliveries.retain(|delivery| match delivery {
                Delivery::Work(work) => members.contains(&(work.namespace(), work.spec.cluster.clone())),
                Delivery::Set(_) => false,
            });
        }
        snapshot
    }

    fn frame(&self, snapshot: &Snapshot, namespace: &str, subject: Option<&Delivery>) -> Result<String, output::Error> {
        let Snapshot { members, deliveries, kept } = snapshot;
        let layout = Layout {
            namespace: Some(namespace).filter(|_| !self.all_namespaces),
            is_about_members: self.is_about_members(),
            is_full: self.full,
        };
        let lines = match (subject.filter(|_| self.selector.is_none()), deliveries.first(), self.output) {
            (None, _, Some(format)) => {
                let items =
                    members.iter().map(|member| json!(member)).chain(deliveries.iter().map(|delivery| json!(delivery)));
                return format.encode(&output::list(items.collect()));
            }
            (Some(_), Some(delivery), Some(format)) => return format.encode(delivery),
            (Some(_), None, Some(_)) => Vec::new(),
            (None, _, None) => view::overview(layout, members, deliveries),
            (Some(_), Some(delivery), None) => view::detail(layout, delivery, kept, members),
            (Some(subject), None, None) => vec![match &self.cluster {
                Some(member) => format!("{} has no Work on {member}", subject.title()),
                None => format!("{} is deleted", subject.title()),
            }],
        };
        Ok(lines.into_iter().map(|line| line + "\n").collect())
    }
}

fn is_soaking(snapshot: &Snapshot) -> bool {
    snapshot.deliveries.iter().any(|delivery| match delivery {
        Delivery::Set(set) => stages::present_stage(set).and_then(stages::soak_end).is_some(),
        Delivery::Work(_) => false,
    })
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
