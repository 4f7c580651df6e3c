//! The annotations with which users approve a stage and ask for a rollback.

use std::fmt;

use crate::api::{
    annotations::{APPROVED, ROLLBACK},
    names::is_dns_label,
};

/// One entry of `fleetcast.io/approved`, such as `7/prod`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Approval {
    /// The only revision that the approval holds for.
    pub revision: u32,
    /// The name of the stage that may begin.
    pub stage: String,
}

impl Approval {
    /// Each entry of the annotation, or `None` for an entry that cannot be read.
    pub fn read_all(annotation: &str) -> impl Iterator<Item = Option<Self>> {
        annotation.split(',').map(str::trim).filter(|entry| !entry.is_empty()).map(|entry| {
            let (revision, stage) = entry.split_once('/').filter(|(_, stage)| is_dns_label(stage))?;
            Some(Self { revision: revision.parse().ok()?, stage: stage.to_owned() })
        })
    }

    /// The command that gives this approval.
    pub fn command(&self, namespace: &str, set: &str) -> String {
        format!("fleetcast approve {set} {} --revision {} -n {namespace}", self.stage, self.revision)
    }
}

impl fmt::Display for Approval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.revision, self.stage)
    }
}

/// The value of `fleetcast.io/rollback`. It names the revision that it is for, so that no later edit inherits it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RollbackRequest {
    /// The revision that the rollback makes.
    pub revision: u32,
    /// The earlier revision that it returns to.
    pub to: u32,
    /// Whether every member gets it at once.
    pub skips_stages: bool,
}

impl RollbackRequest {
    pub(crate) fn read(annotation: &str) -> Option<Self> {
        let numbers = annotation.strip_suffix("/now");
        let (revision, to) = numbers.unwrap_or(annotation).split_once('/')?;
        let request = Self { revision: revision.parse().ok()?, to: to.parse().ok()?, skips_stages: numbers.is_some() };
        (request.to < request.revision).then_some(request)
    }
}

impl fmt::Display for RollbackRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}{}", self.revision, self.to, if self.skips_stages { "/now" } else { "" })
    }
}

/// A sentence for each of the two annotations that cannot be read.
pub(crate) fn problems(approved: Option<&str>, rollback: Option<&str>) -> impl Iterator<Item = String> {
    let approved = approved.filter(|text| Approval::read_all(text).any(|entry| entry.is_none()));
    let rollback = rollback.filter(|text| RollbackRequest::read(text).is_none());
    let approved = approved.map(|_| format!("{APPROVED} must be a revision and a stage, such as \"7/prod\""));
    approved.into_iter().chain(rollback.map(|_| format!("{ROLLBACK} cannot be read; let `fleetcast rollback` set it")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_approval_names_a_revision_and_a_stage() {
        let read = |text| Vec::from_iter(Approval::read_all(text).map(|entry| entry.map(|entry| entry.to_string())));
        assert_eq!(read(" 7/prod, 7/eu,"), [Some("7/prod".to_owned()), Some("7/eu".to_owned())]);
        for invalid in ["true", "prod", "7", "7/", "-1/prod", "prod/7", "7/Prod", "99999999999/prod"] {
            assert_eq!(read(invalid), [None], "{invalid}");
        }
    }

    #[test]
    fn a_rollback_goes_to_an_earlier_revision() {
        for valid in ["9/6", "9/6/now"] {
            assert_eq!(RollbackRequest::read(valid).unwrap().to_string(), valid);
        }
        for invalid in ["9/9/now", "6/9", "9", "now", "9/6/later"] {
            assert_eq!(RollbackRequest::read(invalid), None, "{invalid}");
        }
    }
}
