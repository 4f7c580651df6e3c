use super::StoreError;

/// Why an [`InProcessHub`](super::InProcessHub) refused a call. The error contains no manifest and no credential.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InProcessError {
    /// The name of a Work or member is not allowed.
    #[error("{0:?} is not a valid name; use up to 250 lower-case letters, digits, dashes and dots, as in a host name")]
    Name(String),
    /// The name of a namespace is not allowed.
    #[error("{0:?} is not a valid namespace; use up to 63 lower-case letters, digits and dashes")]
    Namespace(String),
    /// The spec cannot be used, for this reason.
    #[error("the Work is refused: {0}")]
    Spec(String),
    /// The kubeconfig cannot be used, for this reason.
    #[error("the kubeconfig is refused: {0}")]
    Kubeconfig(String),
    /// A policy cannot be used. The text names it, and says why.
    #[error("cannot use the {0}")]
    KindPolicy(String),
    /// No Work has this name.
    #[error("there is no Work named {0:?}")]
    NotFound(String),
    /// The Work of this name is being deleted.
    #[error("the Work {0} is being deleted; wait until it has gone, and submit it again")]
    Deleting(String),
    /// A schedule cannot be read. The text says why.
    #[error("the schedule is invalid: {0}")]
    Schedule(String),
    /// A Work cannot move to another member.
    #[error("the Work {work} belongs to the member {member}; delete it first, or use another name")]
    #[non_exhaustive]
    OtherMember {
        /// The Work's name.
        work: String,
        /// The Work's current member.
        member: String,
    },
    /// Nothing was stored, because the runtime's writes are stopped, or the runtime is in standby or has shut down.
    #[error("writes are stopped, so nothing can be stored")]
    WritesStopped,
    /// The store failed, panicked or took more than 30 seconds.
    #[error("the intent store failed")]
    Store(#[source] StoreError),
    /// The store's record with this name is damaged, or comes from a newer release.
    #[error(
        "the intent store's record {0:?} is damaged or from a newer release; restore it, or remove it to disown the Work"
    )]
    Record(String),
}

/// A name of this length, with the suffix `.json`, still fits in a file name.
pub(in crate::hub) const LONGEST_NAME: usize = 250;

pub(super) fn check_name(name: &str) -> Result<(), InProcessError> {
    match name.len() <= LONGEST_NAME && crate::api::names::is_dns_subdomain(name) {
        true => Ok(()),
        false => Err(InProcessError::Name(name.chars().take(LONGEST_NAME + 1).collect())),
    }
}
