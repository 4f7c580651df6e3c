//! One member: its connection, its settings and its Works.

use fleetcast_actors::api::MemberCluster;
use fleetcast_actors::api::annotations::{AWAKE, AWAKE_UNTIL};
use fleetcast_actors::api::conditions::READY;
use fleetcast_actors::internal::asks_to_be_suspended;
use jiff::Timestamp;
use kube::ResourceExt;
use maud::{Markup, html};

use super::Page;
use super::parts::{self, Paged, ROWS, badge, section};
use crate::cli::{delivery::has_suspend_annotation, output};
use crate::messages::safe;
use crate::ui::Ui;
use crate::ui::grid::Grid;
use crate::ui::links::{self, MEMBER, Query};

pub fn render(ui: &Ui, query: &Query) -> Page {
    let (name, Some(snapshot)) = (query.get("name"), ui.hub.snapshot()) else { return Page::loading() };
    let grid = Grid::new(&snapshot.members, &snapshot.deliveries);
    let Some(member) = grid.members.get(name) else {
        return Page::not_found(&format!("The hub namespace has no member {name:?}."));
    };
    let buttons = html! {
        @if let Some(resource) = member.resource {
            (parts::suspension_buttons(ui, MEMBER, name, is_suspended(resource), has_suspend_annotation(&resource.metadata)))
        }
    };
    let content = html! {
        (parts::heading("Member", name, member.state, member.message.as_deref().unwrap_or_default(), buttons))
        @if let Some(resource) = member.resource {
            div #settings .cards {
                (section("connection", "Connection", connection(resource)))
                (section("suspension", "Suspension", suspension(resource)))
                (section("labels", "Labels", labels(resource)))
                (section("values", "Values", values(resource)))
            }
        }
        (section("works", "Works", works(&grid, name, query)))
    };
    Page::new(name, content)
}

fn is_suspended(member: &MemberCluster) -> bool {
    asks_to_be_suspended(&member.metadata, None) == Some(true)
}

fn connection(member: &MemberCluster) -> Markup {
    let status = member.status.clone().unwrap_or_default();
    let namespaces = Some(member.spec.namespaces.join(", ")).filter(|names| !names.is_empty());
    let facts = [
        ("Kubernetes", status.kubernetes_version),
        ("Cluster ID", status.cluster_id),
        ("Credentials", Some(format!("the Secret {}", member.spec.secret_ref.name))),
        ("Namespaces", namespaces.or_else(|| Some("all".to_owned()))),
        ("Manager", status.manager_version),
    ];
    html! {
        dl {
            @if let Some(ready) = status.conditions.iter().find(|found| found.type_ == READY) {
                dt { "State" } dd { (badge(&ready.reason)) " since " (parts::time(ready.last_transition_time.0)) }
            }
            @for (term, value) in facts { @if let Some(value) = value { dt { (term) } dd { (safe(&value)) } } }
        }
    }
}

fn suspension(member: &MemberCluster) -> Markup {
    let annotation = |key| member.annotations().get(key);
    let now = match asks_to_be_suspended(&member.metadata, None) {
        Some(true) if has_suspend_annotation(&member.metadata) => "Suspended, until someone resumes it",
        Some(true) => "Suspended by its schedule",
        Some(false) => "Not suspended",
        None => "As it was, because an annotation is invalid",
    };
    let woken_until = annotation(AWAKE_UNTIL).and_then(|text| text.trim().parse::<Timestamp>().ok());
    html! {
        dl {
            dt { "Now" } dd { (now) }
            dt { "Awake hours" } dd { (safe(annotation(AWAKE).map_or("always", String::as_str))) }
            @if let Some(until) = woken_until.filter(|until| *until > Timestamp::now()) {
                dt { "Woken until" } dd { (parts::time(until)) }
            }
        }
    }
}

fn labels(member: &MemberCluster) -> Markup {
    html! {
        @if member.labels().is_empty() { (parts::none("None")) }
        @for label in member.labels().iter().map(|(key, value)| format!("{key}={value}")) {
            a.chip href=(Query::default().with("labels", &label).at(links::FLEET)) { (label) } " "
        }
    }
}

fn values(member: &MemberCluster) -> Markup {
    let (values, sources) = (&member.spec.values, &member.spec.values_from);
    html! {
        @if values.is_empty() && sources.is_empty() { (parts::none("None")) }
        @if !values.is_empty() {
            pre tabindex="0" { @for line in output::yaml(&[values]).unwrap_or_default().lines() { (safe(line)) "\n" } }
        }
        @for source in sources { p { "Secret values, not shown, from the Secret " code { (source.secret_ref.name) } } }
    }
}

fn works(grid: &Grid, member: &str, query: &Query) -> Markup {
    let cells = grid.bundles.iter().filter_map(|bundle| Some((bundle.delivery, bundle.cells.get(member)?)));
    let mut cells = Vec::from_iter(cells);
    if cells.is_empty() {
        return parts::none("Nothing is delivered to this member.");
    }
    cells.sort_by_key(|(bundle, cell)| (cell.tone, bundle.name()));
    let page = Paged::new(&cells, ROWS, "Works", MEMBER, query);
    let rows = html! {
        @for (bundle, cell) in page.items {
            tr data-key=(bundle.title()) {
                th scope="row" { a href=(links::delivery(bundle)) { (bundle.name()) } }
                (parts::cell_columns(bundle, member, cell))
            }
        }
    };
    html! { (page.pager) (parts::table("Works", &["Bundle", "Work", "Revision", "Stage", "Message"], rows)) }
}
