//! The manager's tree of actors, for this hub namespace.

use fleetcast_actors::{MemberSnapshot, Snapshot};
use maud::{Markup, html};

use super::Page;
use super::parts::{self, Paged, badge};
use crate::cli::actors::{Error, informer_state};
use crate::cli::output::count;
use crate::messages::{error_chain, safe, some_of};
use crate::ui::Ui;
use crate::ui::links::{self, Query};

const MEMBERS_ON_A_PAGE: usize = 20;
/// The most Work actors of a member, or WorkSet actors, that are named.
const MAX_NAMED: usize = 100;

pub async fn render(ui: &Ui, query: &Query) -> Page {
    let content = match ui.hub.actors(&ui.settings.manager_url).await {
        Ok(snapshot) => tree(&snapshot, &ui.hub.server.namespace, query),
        Err(error) => how_to_reach(&ui.settings.manager_url, &error),
    };
    Page::new("Actors", content)
}

fn how_to_reach(url: &http::Uri, error: &Error) -> Markup {
    let cause = match error {
        Error::Unreachable(_, cause) => error_chain(&**cause),
        Error::Off(_) => "it runs without --actors-endpoint".to_owned(),
        Error::NotATree(_) => "what answers there is not a manager".to_owned(),
    };
    html! {
        section #unreachable .empty {
            h1 { "The manager cannot be reached" }
            p.muted { "Tried " (url) ": " (safe(&cause)) }
            p { "The manager must run with " code { "--actors-endpoint" } ", which you add to the chart's " code { "extraArgs" } ". Then forward its port:" }
            pre { "kubectl -n fleetcast-system port-forward deployment/fleetcast 8080" }
            p { "This page then fills by itself. For another address, start " code { "fleetcast ui --manager-url URL" } "." }
        }
    }
}

fn tree(snapshot: &Snapshot, namespace: &str, query: &Query) -> Markup {
    let sets = Vec::from_iter(snapshot.work_sets.iter().filter(|set| set.namespace == namespace));
    let mut members = Vec::from_iter(snapshot.members.iter().filter(|member| member.namespace == namespace));
    members.sort_by_key(|member| member.state == "Connected" && !member.informers.iter().any(|found| found.failing));
    let page = Paged::new(&members, MEMBERS_ON_A_PAGE, "members", links::ACTORS, query);
    let informers = || members.iter().flat_map(|member| &member.informers);
    let sets_named = sets.iter().map(|set| actor(links::BUNDLE, &set.name, &set.state));
    html! {
        header #heading { div { p.kind { "The manager" } h1 { "Actors" } } }
        dl #facts {
            div { dt { "Members" } dd { (members.len()) } }
            div { dt { "Works" } dd { (members.iter().map(|member| member.works.len()).sum::<usize>()) } }
            div { dt { "Objects held whole" } dd { (informers().map(|informer| informer.full).sum::<usize>()) } }
            div { dt { "Held as metadata" } dd { (informers().map(|informer| informer.metadata).sum::<usize>()) } }
            div { dt { "Restarts after a panic" } dd { (snapshot.restarts) } }
        }
        section #tree {
            h2 { "Fleet" }
            (page.pager)
            @if sets.is_empty() && members.is_empty() {
                (parts::none("This manager has no actor for this hub namespace. It may serve other namespaces, or another hub."))
            }
            div.tree {
                @if !sets.is_empty() {
                    details data-key="/sets" open { summary { strong { (count(sets.len(), "WorkSet")) } } (named(sets_named)) }
                }
                @for member in page.items { (cluster(member)) }
            }
        }
    }
}

fn cluster(member: &MemberSnapshot) -> Markup {
    let informers = html! {
        @for informer in &member.informers {
            tr {
                th scope="row" { (safe(&informer.kind)) " " span.muted { (safe(&informer.api_version)) } }
                td { (badge(informer_state(informer))) }
                @for number in [informer.full, informer.metadata, informer.claims, informer.subscribers] { td.number { (number) } }
                td { @if informer.namespaces.is_empty() { "all" } @else { (safe(&some_of(&informer.namespaces))) } }
            }
        }
    };
    let works = member.works.iter().map(|work| {
        let suspension = Some(&*work.suspend_state).filter(|state| *state != "Running");
        actor(links::WORK, &work.name, &Vec::from_iter([&*work.state].into_iter().chain(suspension)).join(", "))
    });
    let headings = ["Informer", "State", "Whole", "As metadata", "Claims", "Subscribers", "Namespaces"];
    html! {
        details data-key=(member.name) open {
            summary {
                strong { "Cluster " (safe(&member.name)) } " " (badge(&member.state)) " "
                span.muted { @if member.leading { "leading" } @else { "standing by" } ", " (count(member.works.len(), "Work")) }
            }
            @if !member.informers.is_empty() { (parts::table("Informers", &headings, informers)) }
            (named(works))
        }
    }
}

fn actor(page: &str, name: &str, state: &str) -> Markup {
    html! { a.chip href=(links::named(page, name)) { (safe(name)) " " span.muted { (safe(state)) } } }
}

fn named(actors: impl ExactSizeIterator<Item = Markup>) -> Markup {
    let hidden = actors.len().saturating_sub(MAX_NAMED);
    html! {
        p.chips {
            @for actor in actors.take(MAX_NAMED) { (actor) }
            @if hidden > 0 { span.muted { "and " (hidden) " more, which " code { "fleetcast actors" } " lists" } }
        }
    }
}
