//! The pages, and the frame that they share. `maud` escapes all text, and [`safe`] makes control characters visible.

pub mod actors;
pub mod bundle;
pub mod confirm;
pub mod fleet;
pub mod member;
mod parts;
pub mod work;

use http::StatusCode;
use maud::{DOCTYPE, Markup, html};

use super::Ui;
use super::hub::Stale;
use super::links::{self, Query};
use crate::messages::safe;

pub struct Page {
    pub status: StatusCode,
    title: String,
    content: Markup,
    /// A question must not change while the user reads it.
    is_live: bool,
}

impl Page {
    fn new(title: impl Into<String>, content: Markup) -> Self {
        Self { status: StatusCode::OK, title: title.into(), content, is_live: true }
    }

    fn message(title: &str, text: &str) -> Self {
        Self::new(title, html! { section.empty { h1 { (title) } p { (parts::prose(text)) } } })
    }

    pub fn not_found(text: &str) -> Self {
        Self { status: StatusCode::NOT_FOUND, ..Self::message("Not found", text) }
    }

    fn loading() -> Self {
        Self::message("Listing the hub", "The page appears as soon as the hub has answered.")
    }
}

pub fn document(ui: &Ui, page: Page, query: &Query) -> Markup {
    let (hub, stale) = (&ui.hub.server, ui.hub.stale());
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { @if stale.is_some() { "Stale: " } (safe(&page.title)) " · Fleetcast" }
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="style.css";
                script type="module" src="live.js" {}
            }
            body {
                a.skip href="#content" { "Skip to the content" }
                header.top {
                    a.brand href=(links::FLEET) { img src="icon.svg" alt="" width="22" height="22"; "Fleetcast" }
                    nav aria-label="Pages" {
                        @for (title, link) in [("Fleet", links::FLEET), ("Actors", links::ACTORS)] {
                            a href=(link) aria-current=[(page.title == title).then_some("page")] { (title) }
                        }
                    }
                    p.where {
                        @if ui.settings.read_only { span.chip { "read-only" } " " }
                        strong { (safe(&hub.namespace)) } " on " (safe(&hub.url))
                    }
                }
                (parts::banner("disconnected", "This page is not live.", "`fleetcast ui` does not answer. If you have started it again, open its new address."))
                @if let Some(done) = query.optional("done") {
                    p #done role="status" { (safe(done)) @if let Some(hint) = query.optional("hint") { "; " (parts::prose(hint)) } }
                }
                div id=[page.is_live.then_some("live")] .stale[stale.is_some()] {
                    div #banners role="alert" { (banners(ui, stale)) }
                    main #content tabindex="-1" { (page.content) }
                }
            }
        }
    }
}

fn banners(ui: &Ui, stale: Option<Stale>) -> Markup {
    let stale = stale.map(|stale| match stale {
        Stale::HubLost(why) => {
            ("The connection to the hub is lost.", format!("What you see is from before that. The cause: {why}"))
        }
        Stale::NoManager => (
            "No manager is running.",
            "Its Lease has lapsed, so every status is stale and nothing is delivered. Look at the manager's Pods."
                .to_owned(),
        ),
        Stale::LeaseUnreadable => {
            ("Every status may be stale.", "The manager's Lease cannot be read from the hub.".to_owned())
        }
    });
    html! {
        @if let Some((headline, text)) = stale { (parts::banner("stale", headline, &text)) }
        @if !ui.hub.may_read_lease() {
            (parts::banner("no-lease", "A dead manager would not show here.", "Ask for the right `get` on the Lease `fleetcast`."))
        }
    }
}
