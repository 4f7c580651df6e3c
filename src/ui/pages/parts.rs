//! Pieces that several pages have.

use std::cmp::Reverse;

use fleetcast_actors::api::conditions::MAY_STILL_RUN;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use maud::{Markup, html};

use crate::cli::delivery::{Delivery, explanation};
use crate::cli::state::{pause_notice, warnings};
use crate::messages::safe;
use crate::ui::grid::{Bundle, Cell};
use crate::ui::hub::Read;
use crate::ui::links::{self, Query};
use crate::ui::tone::Tone;
use crate::ui::{Ui, actions};

/// The most rows of a table on one page.
pub const ROWS: usize = 100;
const MAX_EVENTS: usize = 50;

pub fn badge(state: &str) -> Markup {
    html! { span class={"state " (Tone::of(state).id())} { (safe(state)) } }
}

/// A message, in which a command may stand between backticks.
pub fn prose(text: &str) -> Markup {
    let has_pairs = text.matches('`').count().is_multiple_of(2);
    html! {
        @if has_pairs {
            @for (index, part) in text.split('`').enumerate() {
                @if index % 2 == 1 { code { (safe(part)) } } @else { (safe(part)) }
            }
        } @else { (safe(text)) }
    }
}

pub fn banner(id: &str, headline: &str, text: &str) -> Markup {
    html! { p.banner id=(id) { strong { (headline) } " " (prose(text)) } }
}

pub fn time(time: Timestamp) -> Markup {
    html! { time datetime=(time) { (time.strftime("%Y-%m-%d %H:%M:%S UTC")) } }
}

pub fn section(id: &str, title: &str, content: Markup) -> Markup {
    html! { section id=(id) { h2 { (title) } (content) } }
}

pub fn table(label: &str, headings: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll tabindex="0" role="region" aria-label=(label) {
            table { thead { tr { @for heading in headings { th scope="col" { (heading) } } } } tbody { (rows) } }
        }
    }
}

pub fn none(text: &str) -> Markup {
    html! { p.none { (prose(text)) } }
}

/// The top of the page of one resource.
pub fn heading(kind: &str, name: &str, state: &str, message: &str, buttons: Markup) -> Markup {
    html! {
        header #heading {
            div { p.kind { (kind) } h1 { (safe(name)) " " (badge(state)) } }
            div.buttons { (buttons) }
            @if !message.is_empty() { p.message { (prose(message)) } }
        }
    }
}

/// Leads to the page that explains the action, and asks.
pub fn button(ui: &Ui, label: &str, action: &Query) -> Markup {
    let is_approval = action.get("verb") == actions::APPROVE;
    html! { @if !ui.settings.read_only { a.button.primary[is_approval] href=(action.at(links::ACTION)) { (label) } } }
}

/// If only a schedule has stopped the resource, both buttons are shown. Resume can wake the resource for a while, and
/// Suspend keeps it stopped after its awake hours begin.
pub fn suspension_buttons(ui: &Ui, page: &str, name: &str, is_suspended: bool, is_annotated: bool) -> Markup {
    html! {
        @if is_suspended || is_annotated { (button(ui, "Resume", &links::action(actions::RESUME, page, name))) }
        @if !(is_suspended && is_annotated) { (button(ui, "Suspend", &links::action(actions::SUSPEND, page, name))) }
    }
}

pub fn notices(bundle: &Bundle) -> Markup {
    let delivery = bundle.delivery;
    let raised = warnings(delivery).chain(delivery.condition(MAY_STILL_RUN));
    html! {
        div #notices {
            @if let Some(pause) = pause_notice(delivery) { p.notice { strong { (pause) } } }
            // The heading has the bundle's message already.
            @for found in raised.filter(|found| explanation(found) != bundle.message) {
                p.notice { strong { (safe(&found.type_)) ":" } " " (prose(&explanation(found))) }
            }
        }
    }
}

/// The columns State, Revision, Stage and Message of a table of Works.
pub fn cell_columns(bundle: &Delivery, member: &str, cell: &Cell) -> Markup {
    html! {
        td { a.plain href=(links::of_cell(bundle, member, cell)) { (badge(cell.state)) } }
        td.number { @if let Some(revision) = cell.revision { (revision) } @if cell.is_behind { span.muted { " behind" } } }
        td { (safe(cell.stage.unwrap_or_default())) }
        td.text { (prose(&cell.message)) }
    }
}

/// A bar with a part for each tone.
pub fn bar(tones: impl Iterator<Item = Tone> + Clone) -> Markup {
    let counts = Tone::ALL.map(|tone| (tone, tones.clone().filter(|other| *other == tone).count()));
    let total: usize = counts.iter().map(|(_, count)| count).sum();
    // One failure among a thousand must stay visible.
    let widths = counts.map(|(tone, count)| (tone, if count == 0 { 0 } else { count.max(total / 25) }));
    let start_of = |index: usize| widths[..index].iter().map(|(_, width)| width).sum::<usize>();
    html! {
        svg.bar viewBox={"0 0 " (start_of(widths.len()).max(1)) " 1"} preserveAspectRatio="none" aria-hidden="true" {
            @for (index, (tone, width)) in widths.iter().enumerate().filter(|(_, (_, width))| *width > 0) {
                rect class=(tone.id()) x=(start_of(index)) width=(width) height="1" {}
            }
        }
    }
}

/// A long list in pages. With the noun `members`, the parameter `members-page` chooses the page.
pub struct Paged<'a, T> {
    pub items: &'a [T],
    pub pager: Markup,
}

impl<'a, T> Paged<'a, T> {
    pub fn new(all: &'a [T], size: usize, noun: &str, path: &str, query: &Query) -> Self {
        let (key, last) = (format!("{noun}-page"), all.len().div_ceil(size).max(1));
        let number = query.get(&key).parse().unwrap_or(1).clamp(1, last);
        let (start, end) = ((number - 1) * size, all.len().min(number * size));
        let link = |number: usize| query.clone().with("done", "").with("hint", "").with(&key, number).at(path);
        let pager = html! {
            @if last > 1 {
                nav.pager aria-label={"Pages of " (noun)} {
                    span { (start + 1) "–" (end) " of " (all.len()) " " (noun) }
                    @if number > 1 { a.button href=(link(number - 1)) { "Previous " (noun) } }
                    @if number < last { a.button href=(link(number + 1)) { "Next " (noun) } }
                }
            }
        };
        Self { items: &all[start..end], pager }
    }
}

pub fn events(events: &Read<Vec<Event>>) -> Markup {
    let time_of =
        |event: &Event| event.last_timestamp.as_ref().or(event.metadata.creation_timestamp.as_ref()).map(|time| time.0);
    let content = match events {
        Err(why) => none(&format!("The Events cannot be read: {why}")),
        Ok(events) if events.is_empty() => none("The hub has no recent Events about this."),
        Ok(events) => {
            let mut newest_first = Vec::from_iter(events.iter());
            newest_first.sort_by_key(|event| Reverse(time_of(event)));
            let rows = html! {
                @for event in newest_first.into_iter().take(MAX_EVENTS) {
                    tr {
                        td { @if let Some(at) = time_of(event) { (time(at)) } }
                        td { @if event.type_.as_deref() == Some("Warning") { (badge("Warning")) } @else { "Normal" } }
                        td { (safe(event.reason.as_deref().unwrap_or_default())) }
                        td.text { (prose(event.message.as_deref().unwrap_or_default())) }
                    }
                }
            };
            table("Events", &["Time", "Type", "Reason", "Message"], rows)
        }
    };
    section("events", "Events", content)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_stays_text() {
        assert_eq!(prose("<b> `<i>`\u{202e}").0, r"&lt;b&gt; <code>&lt;i&gt;</code>\u{202e}");
        assert_eq!(prose("a ` b").0, "a ` b");
    }

    #[test]
    fn any_page_number_gives_a_page() {
        let all = Vec::from_iter(0..5);
        let page = |query: &str| Paged::new(&all, 2, "items", "./", &Query::parse(query)).items.to_vec();
        assert_eq!([page(""), page("items-page=0"), page("items-page=x")], [[0, 1]; 3]);
        assert_eq!([page("items-page=3"), page("items-page=18446744073709551615")], [[4]; 2]);
        assert!(Paged::new(&all[..0], 2, "items", "./", &Query::default()).items.is_empty());
    }
}
