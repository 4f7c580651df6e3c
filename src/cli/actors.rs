//! `fleetcast actors`: a running manager's actor tree.

use std::time::Duration;

use console::style;
use fleetcast_actors::{InformerSnapshot, MemberSnapshot, Snapshot, WorkSnapshot};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;

use super::{
    Outcome,
    output::{self, Format, count},
};
use crate::{messages::safe, names};

pub const DEFAULT_URL: &str = "http://127.0.0.1:8080";
const PATIENCE: Duration = Duration::from_secs(20);
const MAX_REPLY_BYTES: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach a manager at {0}; forward its port with `kubectl port-forward`, or pass --url")]
    Unreachable(http::Uri, #[source] Box<dyn std::error::Error + Send + Sync>),
    #[error("{0} does not serve the actor tree; start the manager with --actors-endpoint")]
    Off(http::Uri),
    #[error("{0} did not answer with an actor tree; --url must be a manager's --http-addr")]
    NotATree(http::Uri),
}

#[derive(Debug, clap::Args)]
pub struct ActorsArgs {
    /// The manager's HTTP port; it must run with --actors-endpoint
    #[arg(long, value_name = "URL", default_value = DEFAULT_URL, value_parser = url)]
    url: http::Uri,
    /// Show only this hub namespace
    #[arg(short, long, value_name = "NAME", value_parser = names::label)]
    namespace: Option<String>,
    /// Print data in place of the tree
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub fn url(text: &str) -> Result<http::Uri, String> {
    let base = text.trim_end_matches('/').trim_end_matches("/actors");
    let url = if base.contains("://") { base.parse() } else { format!("http://{base}").parse::<http::Uri>() };
    let is_http = |url: &http::Uri| matches!(url.scheme_str(), Some("http" | "https"));
    url.ok().filter(is_http).ok_or_else(|| "use a URL such as http://127.0.0.1:8080".to_owned())
}

pub async fn run(args: ActorsArgs) -> Outcome {
    let mut snapshot = fetch(args.url, PATIENCE).await?;
    let is_wanted = |namespace: &str| args.namespace.as_deref().is_none_or(|only| only == namespace);
    snapshot.members.retain(|member| is_wanted(&member.namespace));
    snapshot.work_sets.retain(|set| is_wanted(&set.namespace));
    match args.output {
        Some(format) => format.print(&snapshot)?,
        None => output::print(&tree(&snapshot))?,
    }
    Ok(())
}

pub async fn fetch(url: http::Uri, patience: Duration) -> Result<Snapshot, Error> {
    let mut config = kube::Config::new(url.clone());
    config.default_retry = false;
    let get = async {
        let request = http::Request::get("/actors").body(Body::empty())?;
        let (head, body) = kube::Client::try_from(config)?.send(request).await?.into_parts();
        Ok((head.status, Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes()))
    };
    match tokio::time::timeout(patience, get).await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
        Err(cause) => Err(Error::Unreachable(url, cause)),
        Ok((http::StatusCode::NOT_FOUND, _)) => Err(Error::Off(url)),
        Ok((_, body)) => serde_json::from_slice(&body).map_err(|_| Error::NotATree(url)),
    }
}

fn tree(snapshot: &Snapshot) -> String {
    let restarts = count(snapshot.restarts as usize, "restart");
    let mut lines = vec![node("Fleet", "", &[count(snapshot.members.len(), "member"), restarts])];
    let sets = snapshot
        .work_sets
        .iter()
        .map(|set| vec![node("WorkSet", &format!("{}/{}", set.namespace, set.name), std::slice::from_ref(&set.state))]);
    lines.extend(branches(sets.chain(snapshot.members.iter().map(cluster)).collect()));
    lines.join("\n") + "\n"
}

fn cluster(member: &MemberSnapshot) -> Vec<String> {
    let role = if member.leading { "leading" } else { "standing by" };
    let name = format!("{}/{}", member.namespace, member.name);
    let works = member.works.iter().map(work);
    let children = member.informers.iter().map(informer).chain(works).map(|line| vec![line]);
    let mut lines = vec![node("Cluster", &name, &[member.state.clone(), role.to_owned()])];
    lines.extend(branches(children.collect()));
    lines
}

fn work(work: &WorkSnapshot) -> String {
    let mut facts = vec![work.state.clone(), work.suspend_state.clone()];
    if work.status_trimmed {
        facts.push("status trimmed".to_owned());
    }
    node("Work", &work.name, &facts)
}

pub fn informer_state(informer: &InformerSnapshot) -> &'static str {
    match (informer.failing, informer.synced) {
        (true, _) => "Failing",
        (false, true) => "Synced",
        (false, false) => "Syncing",
    }
}

fn informer(informer: &InformerSnapshot) -> String {
    let mut facts = vec![informer_state(informer).to_owned(), format!("{} in full", informer.full)];
    facts.push(format!("{} as metadata", informer.metadata));
    let counts = [
        (informer.claims, "claim"),
        (informer.subscribers, "subscriber"),
        (informer.pending_consults, "pending consult"),
    ];
    facts.extend(counts.into_iter().filter(|(number, _)| *number > 0).map(|(number, noun)| count(number, noun)));
    if !informer.namespaces.is_empty() {
        facts.push(format!("in {}", crate::messages::some_of(&informer.namespaces)));
    }
    node("Informer", &format!("{} {}", informer.api_version, informer.kind), &facts)
}

fn node(actor: &str, name: &str, facts: &[String]) -> String {
    let title = safe(format!("{actor} {name}").trim_end());
    format!("{}  {}", style(title).bold(), safe(&facts.join(", ")))
}

/// Hangs the children, each given as its lines, under a parent.
fn branches(children: Vec<Vec<String>>) -> impl Iterator<Item = String> {
    let total = children.len();
    children.into_iter().enumerate().flat_map(move |(index, lines)| {
        let (first, rest) = if index + 1 == total { ("└─", "  ") } else { ("├─", "│ ") };
        lines.into_iter().enumerate().map(move |(row, line)| format!("{} {line}", if row == 0 { first } else { rest }))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_tree_shows_each_actor_under_its_parent_with_names_as_text() {
        let member = |name, work| {
            let works = json!([work]);
            json!({"namespace": "n", "name": name, "state": "Connected", "leading": true, "informers": [], "works": works})
        };
        let sets = json!([{"namespace": "n", "name": "all", "state": "Busy"}]);
        let running = json!({"name": "web", "state": "Idle"});
        let suspended =
            json!({"name": "x\n\u{1b}[2J", "state": "Idle", "suspendState": "Suspended", "statusTrimmed": true});
        let snapshot =
            json!({"restarts": 0, "workSets": sets, "members": [member("a", running), member("b", suspended)]});
        let expected = "Fleet  2 members, 0 restarts\n├─ WorkSet n/all  Busy\n\
                        ├─ Cluster n/a  Connected, leading\n│  └─ Work web  Idle, Running\n\
                        └─ Cluster n/b  Connected, leading\n   └─ Work x\\n\\u{1b}[2J  Idle, Suspended, status trimmed\n";
        assert_eq!(console::strip_ansi_codes(&tree(&serde_json::from_value(snapshot).unwrap())), expected);
    }

    #[test]
    fn a_url_is_taken_as_people_paste_it() {
        for text in ["127.0.0.1:9", "http://127.0.0.1:9/", "http://127.0.0.1:9/actors"] {
            assert_eq!(url(text).unwrap(), "http://127.0.0.1:9");
        }
        assert!(url("ftp://127.0.0.1").is_err() && url("").is_err());
    }
}
