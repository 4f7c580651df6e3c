//! One Work: its objects in the order of their delivery, their drift, and its Events.
//!
//! All of it comes from the status. The spec is never shown, because it may hold Secrets.

use std::collections::BTreeMap;

use fleetcast_actors::api::{Health, ManifestStatus, Trimmed, WORK_SET_LABEL, Work};
use kube::ResourceExt;
use maud::{Markup, html};

use super::Page;
use super::parts::{self, Paged, ROWS, badge, button, prose, section};
use crate::cli::delivery::Delivery;
use crate::cli::state::readiness;
use crate::messages::{one_line, safe};
use crate::names;
use crate::ui::grid::{Bundle, Grid, Member};
use crate::ui::links::{self, Query, WORK};
use crate::ui::tone::Tone;
use crate::ui::{Ui, actions};

const MAX_VALUE_BYTES: usize = 2000;
const OBJECTS_ON_A_PAGE: usize = 500;

pub async fn render(ui: &Ui, query: &Query) -> Page {
    let (name, Some(snapshot)) = (query.get("name"), ui.hub.snapshot()) else { return Page::loading() };
    let found = if names::subdomain(name).is_ok() { ui.hub.work(name).await } else { Ok(None) };
    let (found, read_error) = match found {
        Ok(found) => (found, None),
        Err(why) if let Some(earlier) = ui.hub.earlier_work(name) => (Some(earlier), Some(why)),
        Err(why) => return Page::message("The Work cannot be read", &why),
    };
    let found = found.map(Delivery::from);
    let grid = Grid::new(&snapshot.members, &found);
    let Some(bundle @ Bundle { delivery: delivery @ Delivery::Work(work), .. }) = grid.bundles.first() else {
        return Page::not_found(&format!("The hub namespace has no Work {name:?}."));
    };
    let (member, set) = (&work.spec.cluster, work.labels().get(WORK_SET_LABEL));
    let is_member_out_of_reach = grid.members.get(&**member).is_none_or(Member::is_out_of_reach);
    let buttons = html! {
        @if bundle.may_need_retry() { (button(ui, "Retry", &links::action(actions::RETRY, WORK, name))) }
        // A set would undo a change of its Work.
        @if set.is_none() {
            @let is_suspended = delivery.is_suspended() || delivery.shows_suspension();
            (parts::suspension_buttons(ui, WORK, name, is_suspended, delivery.has_suspend_annotation()))
        }
    };
    let title = set.map_or_else(|| name.to_owned(), |set| format!("{set} on {member}"));
    let content = html! {
        (parts::heading("Work", &title, bundle.state, &bundle.message, buttons))
        (parts::notices(bundle))
        dl #facts {
            div { dt { "Member" } dd { a href=(links::named(links::MEMBER, member)) { (member) } } }
            @if let Some(set) = set {
                div { dt { "Bundle" } dd { a href=(links::named(links::BUNDLE, set)) { (set) } } }
                div { dt { "Name" } dd { (name) } }
            }
            div { dt { "Ready" } dd { (readiness(delivery)) } }
        }
        div #reported .stale[is_member_out_of_reach || delivery.conditions().is_none()] {
            (section("objects", "Objects", objects(work, query)))
            (drift(work, query))
        }
        (parts::events(&ui.hub.events(&work.metadata).await))
    };
    let notice = html! {
        @if let Some(why) = &read_error { p.notice { strong { "The Work cannot be read now:" } " " (prose(why)) } }
    };
    Page::new(title, html! { div #work .stale[read_error.is_some()] { (notice) (content) } })
}

fn entries(work: &Work) -> impl Iterator<Item = &ManifestStatus> {
    work.status.iter().flat_map(|status| &status.manifests)
}

/// When an object is written, in that order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    PreHooks,
    Wave(i32),
    PostHooks,
    DeleteHooks,
    UnusedHooks,
    /// The object is being removed, is not in the Work's record, or belongs to manifests that cannot be used now.
    NotListed,
}

impl Step {
    fn of(entry: &ManifestStatus) -> Self {
        // The events are in their order, so a hook of several is shown at the first.
        match entry.hook.as_deref().and_then(|events| events.split(',').next()) {
            None | Some("sync") => Self::Wave(entry.wave.unwrap_or_default()),
            Some("pre-install" | "pre-upgrade") => Self::PreHooks,
            Some("post-install" | "post-upgrade") => Self::PostHooks,
            Some("pre-delete" | "post-delete") => Self::DeleteHooks,
            Some(_) => Self::UnusedHooks,
        }
    }

    fn title(self) -> String {
        match self {
            Self::PreHooks => "Pre-hooks".to_owned(),
            Self::Wave(wave) => format!("Wave {wave}"),
            Self::PostHooks => "Post-hooks".to_owned(),
            Self::DeleteHooks => "Delete hooks".to_owned(),
            Self::UnusedHooks => "Hooks that never run".to_owned(),
            Self::NotListed => "Not being delivered".to_owned(),
        }
    }
}

fn state_of(entry: &ManifestStatus) -> String {
    match entry.health {
        Health::Ready if !entry.diffs.is_empty() => "Drifted".to_owned(),
        Health::Ready if !entry.applied => "NotApplied".to_owned(),
        health => format!("{health:?}"),
    }
}

fn objects(work: &Work, query: &Query) -> Markup {
    let listed = work.status.as_ref().map_or(0, |status| status.summary.total as usize);
    let with_step = |(index, entry)| (if index < listed { Step::of(entry) } else { Step::NotListed }, entry);
    let mut all = Vec::from_iter(entries(work).enumerate().map(with_step));
    if all.is_empty() {
        return parts::none("The status lists no object.");
    }
    all.sort_by_cached_key(|(step, entry)| (*step, entry.wave.unwrap_or_default(), Tone::of(&state_of(entry))));
    let page = Paged::new(&all, OBJECTS_ON_A_PAGE, "objects", WORK, query);
    let mut steps = BTreeMap::<_, Vec<_>>::new();
    page.items.iter().for_each(|(step, entry)| steps.entry(*step).or_default().push(*entry));
    let rows = html! {
        @for (step, entries) in steps {
            tr.step data-key=(step.title()) { th colspan="4" { (step.title()) } }
            @for entry in entries { (object_row(entry)) }
        }
    };
    html! { (page.pager) (parts::table("Objects", &["Object", "Namespace", "Health", "Reason"], rows)) }
}

fn object_title(entry: &ManifestStatus) -> String {
    safe(&format!("{}/{}", entry.kind, entry.name))
}

fn object_row(entry: &ManifestStatus) -> Markup {
    let lost = entry.trimmed.iter().map(|part| match part {
        Trimmed::DiffValues => "the values of its differences",
        Trimmed::Diffs => "its differences",
        Trimmed::StatusDetail => "details of its status",
        Trimmed::Status => "its status",
        Trimmed::Message => "its message",
        _ => "other parts",
    });
    html! {
        tr {
            th scope="row" { (object_title(entry)) @if let Some(events) = &entry.hook { " " span.chip { (safe(events)) } } }
            td { (safe(entry.namespace.as_deref().unwrap_or_default())) }
            td { (badge(&state_of(entry))) }
            td.text {
                (prose(entry.message.as_deref().unwrap_or_default()))
                @if !entry.trimmed.is_empty() { p.muted { "Trimmed to fit: " (Vec::from_iter(lost).join(", ")) } }
            }
        }
    }
}

fn clipped(value: &serde_json::Value) -> String {
    one_line(&value.to_string(), MAX_VALUE_BYTES)
}

fn drift(work: &Work, query: &Query) -> Markup {
    let diffs = Vec::from_iter(entries(work).flat_map(|entry| entry.diffs.iter().map(move |diff| (entry, diff))));
    if diffs.is_empty() {
        return html! {};
    }
    let page = Paged::new(&diffs, ROWS, "fields", WORK, query);
    let rows = html! {
        @for (entry, diff) in page.items {
            tr {
                th scope="row" { (object_title(entry)) }
                td { code { (safe(&diff.path)) } }
                @if diff.desired.is_none() && diff.live.is_none() {
                    td.muted colspan="2" { "The values are secret, or were trimmed" }
                } @else {
                    @for side in [&diff.desired, &diff.live] { td { code { (safe(&side.as_ref().map_or_else(|| "absent".to_owned(), clipped))) } } }
                }
            }
        }
    };
    let table = parts::table("Drift", &["Object", "Field", "In the manifest", "On the member"], rows);
    section("drift", "Drift", html! { (page.pager) (table) })
}
