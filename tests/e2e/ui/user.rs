//! What a person does with a page: reads it, clicks, and types.

use fleetcast_actors::sandbox::Sandbox;
use serde_json::{Value, json};

use super::browser::Browser;
use crate::harness::retry;

pub struct User {
    pub browser: Browser,
    root: String,
}

impl User {
    /// With the fleet page open.
    pub async fn of(sandbox: &Sandbox, root: &str) -> Self {
        let mut user = Self { browser: Browser::start(sandbox).await, root: root.to_owned() };
        user.open("").await;
        user
    }

    pub async fn open(&mut self, page: &str) {
        self.mark_page().await;
        self.browser.open(&format!("{}{page}", self.root)).await;
        self.wait_for_next_page().await;
    }

    async fn mark_page(&mut self) {
        self.ask("window.isOld = true").await;
    }

    async fn wait_for_next_page(&mut self) {
        self.wait_until("!window.isOld && document.readyState == 'complete'").await;
    }

    pub async fn ask(&mut self, expression: &str) -> Value {
        self.browser.evaluate(expression).await.unwrap_or_else(|error| panic!("{error}"))
    }

    pub async fn wait_until(&mut self, condition: &str) {
        let expression = format!("Boolean({condition}) || document.body.innerText");
        retry(condition, async || match self.browser.evaluate(&expression).await? {
            Value::Bool(true) => Ok(()),
            page => Err(page.to_string()),
        })
        .await;
    }

    /// Waits until the visible text of the elements, with one space between words, contains `expected`. Returns that text.
    pub async fn sees(&mut self, selector: &str, expected: &str) -> String {
        let visible = format!("[...document.querySelectorAll({selector:?})].filter(found => found.checkVisibility())");
        let expression = format!(r"{visible}.map(found => found.innerText).join(' ').replace(/\s+/g, ' ')");
        retry(&format!("{expected:?} in {selector}"), async || {
            let text = self.browser.evaluate(&expression).await?.as_str().unwrap_or_default().to_owned();
            if text.contains(expected) { Ok(text) } else { Err(text) }
        })
        .await
    }

    /// The sign before the first of the elements, such as `✓`.
    pub async fn sign(&mut self, selector: &str) -> char {
        let content =
            self.ask(&format!("getComputedStyle(document.querySelector({selector:?}), '::before').content")).await;
        content.as_str().and_then(|quoted| quoted.chars().nth(1)).expect("a sign")
    }

    /// Waits for a link or a button whose text begins with `label`, and follows it by keyboard. A mouse could miss it on a
    /// page that changes.
    pub async fn press(&mut self, within: &str, label: &str) {
        let all = format!("[...document.querySelectorAll({:?})]", format!(":is({within}) :is(a, button)"));
        let found = format!(r"{all}.find(found => found.innerText.replace(/\s+/g, ' ').startsWith({label:?}))");
        self.wait_until(&format!("(found => found && (found.focus(), found == document.activeElement))({found})"))
            .await;
        self.submit().await;
    }

    /// Presses Enter, and waits for the next page.
    pub async fn submit(&mut self) {
        self.mark_page().await;
        self.key("Enter", 13, "\r").await;
        self.wait_for_next_page().await;
    }

    pub async fn key(&mut self, key: &str, code: u8, text: &str) {
        let event = json!({"type": "keyDown", "key": key, "windowsVirtualKeyCode": code, "text": text});
        self.browser.call("Input.dispatchKeyEvent", event).await;
    }

    pub async fn type_into(&mut self, field: &str, text: &str) {
        self.wait_until(&format!("document.querySelector('[name={field}]')")).await;
        self.ask(&format!("document.querySelector('[name={field}]').focus()")).await;
        self.browser.call("Input.insertText", json!({"text": text})).await;
    }
}

impl Drop for User {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || self.browser.errors.is_empty(), "{:#?}", self.browser.errors);
    }
}
