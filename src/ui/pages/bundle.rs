//! One WorkSet: its stages, its members and its history.

use fleetcast_actors::api::{StageState, StageStatus, WorkSet};
use fleetcast_actors::internal::RevisionRecord;
use kube::ResourceExt;
use maud::{Markup, html};

use super::Page;
use super::parts::{self, Paged, ROWS, badge, button, prose, section};
use crate::cli::delivery::Delivery;
use crate::cli::state::{readiness, target};
use crate::cli::{history, stages};
use crate::messages::safe;
use crate::ui::grid::{Bundle, Grid};
use crate::ui::hub::Read;
use crate::ui::links::{self, BUNDLE, Query};
use crate::ui::{Ui, actions};

pub async fn render(ui: &Ui, query: &Query) -> Page {
    let (name, Some(snapshot)) = (query.get("name"), ui.hub.snapshot()) else { return Page::loading() };
    let found = snapshot.deliveries.iter().find(|found| matches!(found, Delivery::Set(_)) && found.name() == name);
    let grid = Grid::new(&snapshot.members, found);
    let Some(bundle @ Bundle { delivery: delivery @ Delivery::Set(set), .. }) = grid.bundles.first() else {
        return Page::not_found(&format!("The hub namespace has no WorkSet {name:?}."));
    };
    let (records, events) = tokio::join!(ui.hub.history(set), ui.hub.events(&set.metadata));
    let status = set.status.as_ref();
    let buttons = html! {
        @if bundle.may_need_retry() { (button(ui, "Retry", &links::action(actions::RETRY, BUNDLE, name))) }
        @if status.is_some_and(|status| status.revision > Some(1)) {
            (button(ui, "Roll back", &links::action(actions::ROLL_BACK, BUNDLE, name)))
        }
        (parts::suspension_buttons(ui, BUNDLE, name, delivery.is_suspended(), delivery.has_suspend_annotation()))
    };
    let revision = |number: Option<u32>| number.map_or_else(|| "none".to_owned(), |number| number.to_string());
    let content = html! {
        (parts::heading("Bundle", name, bundle.state, &bundle.message, buttons))
        (parts::notices(bundle))
        dl #facts {
            div { dt { "Revision" } dd { (revision(status.and_then(|status| status.revision))) } }
            div { dt { "Stable revision" } dd { (revision(status.and_then(|status| status.stable_revision))) } }
            div { dt { "Ready with this revision" } dd { (readiness(delivery)) } }
            div { dt { "Selects" } dd { (safe(&target(delivery))) } }
        }
        (section("stages", "Stages", stage_list(ui, set)))
        (section("members", "Members", members(bundle, query)))
        (section("history", "History", history_table(ui, set, &records)))
        (parts::events(&events))
    };
    Page::new(name, content)
}

fn stage_list(ui: &Ui, set: &WorkSet) -> Markup {
    let stages = set.status.as_ref().map_or(&[][..], |status| &status.stages);
    html! {
        @if set.spec.rollout.is_none() {
            (parts::none("The set has no `rollout`, so every member gets a change at once."))
        } @else if stages.is_empty() {
            (parts::none("The manager has not reported any stage."))
        } @else {
            ol.stages { @for stage in stages { (stage_card(ui, set, stage)) } }
        }
    }
}

fn stage_card(ui: &Ui, set: &WorkSet, stage: &StageStatus) -> Markup {
    let declared = set.spec.rollout.iter().flat_map(|rollout| &rollout.stages).find(|found| found.name == stage.name);
    let revision = set.status.as_ref().and_then(|status| status.revision);
    let soak = declared.and_then(|declared| declared.soak.as_deref());
    let is_to_come =
        matches!(stage.state, StageState::Waiting | StageState::AwaitingApproval | StageState::Progressing);
    html! {
        li data-key=(stage.name) {
            h3 { (safe(&stage.name)) " " (badge(&format!("{:?}", stage.state))) }
            progress max=(stage.clusters.max(1)) value=(stage.ready) aria-label="Ready members" {}
            p { (stage.ready) " of " (stage.clusters) " ready, " (stage.updated) " updated" }
            @if let Some(end) = stages::soak_end(stage) {
                p { strong { (stages::soak_left(end)) } }
            } @else if let Some(soak) = soak.filter(|_| is_to_come) {
                p.muted { "Soaks for " (safe(soak)) }
            }
            @if let Some(revision) = revision.filter(|_| stage.state == StageState::AwaitingApproval) {
                @let approval = links::action(actions::APPROVE, BUNDLE, &set.name_any());
                p { strong { "Revision " (revision) " waits for an approval" } }
                (button(ui, "Approve", &approval.with("stage", &stage.name).with("revision", revision)))
            } @else if stage.state == StageState::Waiting && declared.is_some_and(|declared| declared.approval) {
                p.muted { "Needs an approval" }
            }
        }
    }
}

fn members(bundle: &Bundle, query: &Query) -> Markup {
    let mut cells = Vec::from_iter(&bundle.cells);
    if cells.is_empty() {
        return parts::none("The set has no member.");
    }
    cells.sort_by_key(|(_, cell)| cell.tone);
    let page = Paged::new(&cells, ROWS, "members", BUNDLE, query);
    let rows = html! {
        @for (member, cell) in page.items {
            tr data-key=(member) {
                th scope="row" { a href=(links::named(links::MEMBER, member)) { (safe(member)) } }
                (parts::cell_columns(bundle.delivery, member, cell))
            }
        }
    };
    html! { (page.pager) (parts::table("Members", &["Member", "Work", "Revision", "Stage", "Message"], rows)) }
}

fn history_table(ui: &Ui, set: &WorkSet, records: &Read<Vec<RevisionRecord>>) -> Markup {
    let entries = match records {
        Ok(records) if records.is_empty() => return parts::none("The set has no revision yet."),
        Ok(records) => history::entries(set, records),
        Err(why) => return parts::none(&format!("The history cannot be read: {why}")),
    };
    let rows = html! {
        @for entry in entries.iter().rev() {
            tr data-key=(entry.revision) {
                th.number scope="row" {
                    (entry.revision)
                    @if entry.current { " " span.chip { "current" } }
                    @if entry.stable { " " span.chip { "stable" } }
                }
                td { @if let Some(created) = &entry.created { (parts::time(created.0)) } }
                td { (badge(&format!("{:?}", entry.outcome))) }
                td.number { (entry.members) }
                td.text { (safe(&entry.message)) @if let Some(failure) = &entry.failure { p.muted { (prose(failure)) } } }
                td { @if !entry.current {
                    @let action = links::action(actions::ROLL_BACK, BUNDLE, &set.name_any()).with("to", entry.revision);
                    (button(ui, &format!("Roll back to {}", entry.revision), &action))
                } }
            }
        }
    };
    parts::table("History", &["Revision", "Created", "Outcome", "Members", "Message", ""], rows)
}
