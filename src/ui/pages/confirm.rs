//! The question before an action, and the refusal of an action.

use maud::html;

use super::Page;
use super::parts::prose;
use crate::ui::actions::{self, Explanation, Refusal};
use crate::ui::links::{self, Query};

pub fn question(action: &Query, explanation: Result<Explanation, Refusal>) -> Page {
    let Explanation { question, effects, button, fields } = match explanation {
        Ok(explanation) => explanation,
        Err(refusal) => return refused(action, &refusal),
    };
    let content = html! {
        form.dialog method="post" action=(links::ACTION) {
            h1 { (question) }
            ul { @for effect in &effects { li { (prose(effect)) } } }
            @for (name, value) in fields.pairs() { input type="hidden" name=(name) value=(value); }
            @match fields.get("verb") {
                actions::ROLL_BACK => {
                    label { "Why, for the history (optional)" input name="message" autocomplete="off"; }
                    label.choice { input type="checkbox" name="now"; "Change every member at once, with no soak and no approval" }
                }
                actions::RESUME => label { "Only for a while (optional)" input name="for" placeholder="2h" autocomplete="off"; },
                _ => {}
            }
            div.buttons { button.primary { (button) } a.button href=(links::subject_of(action)) { "Cancel" } }
        }
    };
    Page { is_live: false, ..Page::new(question, content) }
}

pub fn refused(action: &Query, refusal: &Refusal) -> Page {
    let content = html! {
        section.dialog.refusal role="alert" {
            h1 { (refusal.headline) }
            p.detail { (prose(&refusal.detail)) }
            div.buttons { a.button href=(links::subject_of(action)) { "Go back" } }
        }
    };
    Page { status: refusal.status, is_live: false, ..Page::new("Refused", content) }
}
