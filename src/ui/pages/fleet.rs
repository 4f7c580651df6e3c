//! The grid of bundles by members.

use std::collections::BTreeSet;

use kube::ResourceExt;
use maud::{Markup, html};

use super::Page;
use super::parts::{self, Paged, ROWS, badge, prose};
use crate::cli::delivery::Delivery;
use crate::cli::output::{count, shell_word};
use crate::cli::snapshot::Snapshot;
use crate::cli::state::flags;
use crate::labels::LabelSelector;
use crate::messages::safe;
use crate::ui::Ui;
use crate::ui::grid::{Bundle, Cell, Column, Filter, Grid};
use crate::ui::links::{self, Query};
use crate::ui::tone::Tone;

/// A browser lays out some thousand cells quickly, but not 100,000.
const COLUMNS: usize = 40;
/// With more columns, a cell has only the sign of its state.
const MAX_WIDE_COLUMNS: usize = 8;
const MAX_PROBLEMS: usize = 5;
const FILTERS: [&str; 5] = ["bundle", "member", "labels", "state", "group"];

pub fn render(ui: &Ui, query: &Query) -> Page {
    let Some(snapshot) = ui.hub.snapshot() else { return Page::loading() };
    let namespace = &ui.hub.server.namespace;
    if snapshot.is_empty() {
        return Page::new("Fleet", first_steps(namespace, false));
    }
    let query = &FILTERS
        .into_iter()
        .chain(["bundles-page", "members-page", "groups-page"])
        .fold(Query::default(), |kept, key| kept.with(key, query.get(key)));
    let (labels, label_error) = match LabelSelector::parse(query.get("labels")) {
        Ok(labels) => (labels, None),
        Err(why) => (LabelSelector::default(), Some(why)),
    };
    let mut grid = Grid::new(&snapshot.members, &snapshot.deliveries);
    grid.narrow(&Filter { bundle: query.get("bundle"), member: query.get("member"), labels });
    let totals = totals(&grid, query);
    if let Some(tone) = Tone::ALL.into_iter().find(|tone| tone.id() == query.get("state")) {
        grid.narrow_to(tone);
    }
    let content = html! {
        header #heading {
            div {
                p.kind { (count(snapshot.deliveries.len(), "bundle")) " on " (count(snapshot.members.len(), "member")) }
                h1 { "Fleet" }
            }
            (totals)
        }
        (problems(&grid))
        (filter_form(&snapshot, query))
        section #grid {
            @if let Some(why) = label_error {
                p.notice { strong { "The labels are invalid:" } " " (safe(&why)) ". Write them as for kubectl, such as " code { "env=prod" } "." }
            } @else if grid.bundles.is_empty() && grid.members.is_empty() {
                (parts::none("Nothing matches these filters."))
            } @else {
                (table(&grid, query))
            }
        }
        @if snapshot.deliveries.is_empty() { (first_steps(namespace, true)) }
    };
    Page::new("Fleet", content)
}

fn first_steps(namespace: &str, has_members: bool) -> Markup {
    let namespace = shell_word(namespace);
    html! {
        section #first-steps .empty {
            @if has_members {
                h2 { "Nothing is delivered yet" }
            } @else {
                h1 { "The hub namespace " (safe(&namespace)) " is empty" }
                p { "Register the cluster of a kubeconfig context as a member:" }
                pre { "fleetcast join CONTEXT -n " (safe(&namespace)) " --wait" }
            }
            p { "Deliver manifests to all members:" }
            pre { "fleetcast apply web -n " (safe(&namespace)) " -f web.yaml --all" }
            @if !has_members { p.muted { "If your fleet is in another hub namespace, start " code { "fleetcast ui -n NAME" } "." } }
        }
    }
}

/// The address of this page with other filters, at its first pages.
fn refiltered(query: &Query, changes: &[(&str, &str)]) -> String {
    let filters = FILTERS.map(|key| (key, query.get(key)));
    filters.iter().chain(changes).fold(Query::default(), |new, (key, value)| new.with(key, value)).at(links::FLEET)
}

/// How many cells have each tone. A bundle counts too if none of its cells shows its problem, as after a rollback.
/// Each count turns its filter on or off.
fn totals(grid: &Grid, query: &Query) -> Markup {
    html! {
        nav.totals aria-label="Totals by state" {
            @for tone in Tone::ALL {
                @let total = grid.bundles.iter().map(|bundle| bundle.count_of(tone)).sum::<usize>();
                @let is_chosen = tone.id() == query.get("state");
                a id={"total-" (tone.id())} class={(tone.id()) @if total == 0 { " zero" }} aria-current=[is_chosen.then_some("true")]
                    href=(refiltered(query, &[("state", if is_chosen { "" } else { tone.id() })])) {
                    strong { (total) } span.sign { (tone.name()) }
                }
            }
        }
    }
}

/// What is wrong, and why. A member's outage comes first, because it explains its bundles' states.
fn problems(grid: &Grid) -> Markup {
    let members = grid.members.iter().filter(|(_, member)| Tone::of(member.state).is_problem());
    let of_members = members.map(|(name, member)| {
        problem(member.state, name, &links::named(links::MEMBER, name), member.message.as_deref().unwrap_or_default())
    });
    let of_bundles = grid.bundles.iter().filter_map(|bundle| {
        let (name, is_in_reach) = (bundle.delivery.name(), |member: &str| {
            grid.members.get(member).is_some_and(|member| !member.is_out_of_reach())
        });
        let cells = bundle.cells.iter().filter(|(member, cell)| cell.tone.is_problem() && is_in_reach(member));
        match cells.clone().min_by_key(|(_, cell)| cell.tone) {
            Some((member, cell)) => {
                let others = cells.count() - 1;
                let title = format!(
                    "{name} on {member}{}",
                    if others > 0 { format!(" and {others} more") } else { String::new() }
                );
                Some(problem(cell.state, &title, &links::of_cell(bundle.delivery, member, cell), &cell.message))
            }
            None if Tone::of(bundle.state).is_problem() && bundle.state != "Unknown" => {
                Some(problem(bundle.state, name, &links::delivery(bundle.delivery), &bundle.message))
            }
            None => None,
        }
    });
    // Many members that are down must not hide every bundle's problem.
    let (of_members, of_bundles) = (Vec::from_iter(of_members), Vec::from_iter(of_bundles));
    let members_shown = of_members.len().min(MAX_PROBLEMS - of_bundles.len().min(MAX_PROBLEMS - 2));
    let hidden = (of_members.len() + of_bundles.len()).saturating_sub(MAX_PROBLEMS);
    html! {
        ul #problems aria-label="Problems" {
            @for item in of_members[..members_shown].iter().chain(&of_bundles).take(MAX_PROBLEMS) { (item) }
            @if hidden > 0 { li.muted { "and " (hidden) " more, which come first in the grid" } }
        }
    }
}

fn problem(state: &str, title: &str, link: &str, message: &str) -> Markup {
    html! { li data-key=(link) { (badge(state)) a href=(link) { (title) } span.why title=(safe(message)) { (prose(message)) } } }
}

fn filter_form(snapshot: &Snapshot, query: &Query) -> Markup {
    let keys = snapshot.members.iter().flat_map(|member| member.labels().keys().map(String::as_str));
    let keys = BTreeSet::from_iter(keys.chain(query.optional("group")));
    html! {
        form #filters action=(links::FLEET) role="search" {
            @for (name, label, example) in [("bundle", "Bundle", "name"), ("member", "Member", "name"), ("labels", "Labels", "env=prod")] {
                label { (label) input type="search" name=(name) value=(query.get(name)) placeholder=(example) autocomplete="off" spellcheck="false"; }
            }
            label {
                "State"
                select name="state" {
                    option value="" { "Any" }
                    @for tone in Tone::ALL { option value=(tone.id()) selected[tone.id() == query.get("state")] { (tone.name()) } }
                }
            }
            label {
                "Group by"
                select name="group" {
                    option value="" { "No label" }
                    @for key in keys { option data-key=(key) value=(key) selected[key == query.get("group")] { (safe(key)) } }
                }
            }
            button { "Filter" }
            @if FILTERS.iter().any(|key| query.optional(key).is_some()) { a.button href=(links::FLEET) { "Clear" } }
        }
    }
}

fn table(grid: &Grid, query: &Query) -> Markup {
    let group = query.optional("group");
    let all_columns = grid.columns(group);
    let columns =
        Paged::new(&all_columns, COLUMNS, if group.is_some() { "groups" } else { "members" }, links::FLEET, query);
    let bundles = Paged::new(&grid.bundles, ROWS, "bundles", links::FLEET, query);
    let group_link = |key: &str, column: &Column, bundle: &str| {
        let requirement = column.title.map_or_else(|| format!("!{key}"), |value| format!("{key}={value}"));
        let labels = Vec::from_iter(query.optional("labels").into_iter().chain([&*requirement])).join(",");
        refiltered(query, &[("group", ""), ("labels", &labels), ("bundle", bundle)])
    };
    html! {
        div.pagers { (columns.pager) (bundles.pager) }
        div #grid-scroll .scroll tabindex="0" role="region" aria-label="Bundles by members" {
            table.grid.compact[group.is_none() && all_columns.len() > MAX_WIDE_COLUMNS] {
                thead { tr {
                    th scope="col" { "Bundle" }
                    @for column in columns.items {
                        th scope="col" data-key=(column.title.unwrap_or("/")) {
                            @if let Some(key) = group {
                                a href=(group_link(key, column, query.get("bundle"))) {
                                    @if let Some(value) = column.title { (safe(key)) "=" (value) } @else { "no " (safe(key)) }
                                }
                                small { (count(column.members.len(), "member")) }
                            } @else if let Some((name, member)) = column.title.and_then(|name| grid.members.get_key_value(name)) {
                                a class={"sign " (Tone::of(member.state).id())} href=(links::named(links::MEMBER, name)) title={(name) ": " (member.state)} { (name) }
                                small { (member.state) }
                            }
                        }
                    }
                } }
                tbody { @for bundle in bundles.items {
                    tr data-key=(bundle.delivery.title()) {
                        (row_heading(bundle))
                        @for column in columns.items {
                            td data-key=(column.title.unwrap_or("/")) {
                                @if let Some(key) = group {
                                    (group_cell(bundle, column, &group_link(key, column, bundle.delivery.name())))
                                } @else if let Some((member, cell)) = column.title.and_then(|name| bundle.cells.get_key_value(name)) {
                                    (member_cell(bundle.delivery, member, cell))
                                }
                            }
                        }
                    }
                } }
            }
        }
        p.legend { "A number is the revision. A dashed cell has an earlier revision than its bundle." }
    }
}

fn row_heading(bundle: &Bundle) -> Markup {
    let revision = match bundle.delivery {
        Delivery::Set(set) => set.status.as_ref().and_then(|status| status.revision),
        Delivery::Work(_) => None,
    };
    let notes = revision.map(|revision| format!("revision {revision}")).into_iter();
    let notes = Vec::from_iter(notes.chain(flags(bundle.delivery).into_iter().map(str::to_owned)));
    html! {
        th scope="row" {
            div {
                a href=(links::delivery(bundle.delivery)) title=(bundle.delivery.title()) { (bundle.delivery.name()) }
                (badge(bundle.state))
                small { @if matches!(bundle.delivery, Delivery::Work(_)) && notes.is_empty() { "single Work" } (notes.join(", ")) }
                (parts::bar(bundle.cells.values().map(|cell| cell.tone)))
            }
        }
    }
}

fn member_cell(bundle: &Delivery, member: &str, cell: &Cell) -> Markup {
    html! {
        a class={"cell " (cell.tone.id()) @if cell.is_behind { " behind" }} href=(links::of_cell(bundle, member, cell))
            title={(bundle.name()) " on " (member) ": " (cell.state) @if cell.is_behind { ", behind" } @if !cell.message.is_empty() { ". " (safe(&cell.message)) }} {
            span { (cell.state) }
            @if let Some(revision) = cell.revision { " " b { (revision) } }
        }
    }
}

/// The most urgent state in the group, how many members have that state, and the range of revisions.
fn group_cell(bundle: &Bundle, column: &Column, link: &str) -> Markup {
    let cells = Vec::from_iter(column.members.iter().filter_map(|member| bundle.cells.get(member)));
    let Some(worst) = cells.iter().min_by_key(|cell| cell.tone) else { return html! {} };
    let revisions = cells.iter().filter_map(|cell| cell.revision);
    html! {
        a class={"cell " (worst.tone.id()) @if cells.iter().any(|cell| cell.is_behind) { " behind" }} href=(link) {
            span { (cells.iter().filter(|cell| cell.state == worst.state).count()) "/" (cells.len()) " " (worst.state) }
            @if let Some((lowest, highest)) = revisions.clone().min().zip(revisions.max()) {
                " " b { (lowest) @if highest > lowest { "–" (highest) } }
            }
        }
    }
}
