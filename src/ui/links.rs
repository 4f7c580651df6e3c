//! The addresses of the pages. All pages are in one folder, below the token, so every link is relative.

use std::collections::BTreeMap;

use fleetcast_actors::internal::work_name;

use super::grid::Cell;
use crate::cli::delivery::Delivery;
use crate::cli::output::Report;

pub const FLEET: &str = "./";
pub const BUNDLE: &str = "bundle";
pub const WORK: &str = "work";
pub const MEMBER: &str = "member";
pub const ACTORS: &str = "actors";
pub const ACTION: &str = "action";

/// The parameters of an address, or the fields of a form. One that is empty counts as absent.
#[derive(Clone, Default)]
pub struct Query(BTreeMap<String, String>);

impl Query {
    pub fn parse(encoded: &str) -> Self {
        form_urlencoded::parse(encoded.as_bytes()).fold(Self::default(), |query, (key, value)| query.with(&key, value))
    }

    pub fn get(&self, key: &str) -> &str {
        self.optional(key).unwrap_or_default()
    }

    pub fn optional(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        match value.to_string().trim() {
            "" => self.0.remove(key),
            value => self.0.insert(key.to_owned(), value.to_owned()),
        };
        self
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter()
    }

    /// The address of the page `path` with these parameters.
    pub fn at(&self, path: &str) -> String {
        match form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish() {
            encoded if encoded.is_empty() => path.to_owned(),
            encoded => format!("{path}?{encoded}"),
        }
    }
}

pub fn named(page: &str, name: &str) -> String {
    Query::default().with("name", name).at(page)
}

/// The page that shows this resource.
pub fn page_of(delivery: &Delivery) -> &'static str {
    match delivery {
        Delivery::Work(_) => WORK,
        Delivery::Set(_) => BUNDLE,
    }
}

pub fn delivery(delivery: &Delivery) -> String {
    named(page_of(delivery), delivery.name())
}

/// The page that explains a cell. That is the Work's, unless the set has not written the Work that it should have.
pub fn of_cell(bundle: &Delivery, member: &str, cell: &Cell) -> String {
    match bundle {
        Delivery::Set(_) if cell.revision.is_some() && cell.state != "Blocked" => {
            named(WORK, &work_name(bundle.name(), member))
        }
        _ => delivery(bundle),
    }
}

/// The parameters of an action on the resource that `page` shows.
pub fn action(verb: &str, page: &str, name: &str) -> Query {
    Query::default().with("verb", verb).with("on", page).with("name", name)
}

/// The page of the resource that an action is for.
pub fn subject_of(action: &Query) -> String {
    with_subject(action, Query::default())
}

pub fn after_action(action: &Query, report: Report) -> String {
    with_subject(action, Query::default().with("done", report.line).with("hint", report.hint.unwrap_or_default()))
}

fn with_subject(action: &Query, parameters: Query) -> String {
    match action.get("on") {
        page @ (BUNDLE | WORK | MEMBER) => parameters.with("name", action.get("name")).at(page),
        _ => FLEET.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_one_value_and_an_action_leads_only_to_a_page_of_ours() {
        let address = named(WORK, "a&verb=suspend#é\r\n/..");
        let query = Query::parse(address.strip_prefix("work?").unwrap());
        assert_eq!((query.get("name"), query.get("verb")), ("a&verb=suspend#é\r\n/..", ""));
        assert_eq!(subject_of(&action("retry", "//example.com", "web")), FLEET);
    }
}
