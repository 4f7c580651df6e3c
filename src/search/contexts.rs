//! The ways to read a hub namespace through search. Each has a prefix for its paths, and a kubeconfig context.

/// The path's segment for [`SearchContext::UniqueNames`].
pub const UNIQUE_NAMES: &str = "unique-names";

#[derive(Clone, Copy)]
pub enum SearchContext<'a> {
    Fleet,
    /// The whole fleet, with each object named `NAME@MEMBER`.
    UniqueNames,
    Member(&'a str),
}

impl<'a> SearchContext<'a> {
    /// The two contexts of the fleet, and then one for each of `members`.
    pub fn all(members: &'a [String]) -> Vec<Self> {
        [Self::Fleet, Self::UniqueNames].into_iter().chain(members.iter().map(|member| Self::Member(member))).collect()
    }

    pub fn name(self, hub_namespace: &str) -> String {
        match self {
            Self::Fleet => format!("fleetcast/{hub_namespace}"),
            Self::UniqueNames => format!("fleetcast-unique/{hub_namespace}"),
            Self::Member(member) => format!("fleetcast/{hub_namespace}/{member}"),
        }
    }

    pub fn path(self, hub_namespace: &str) -> String {
        match self {
            Self::Fleet => format!("/fleets/{hub_namespace}"),
            Self::UniqueNames => format!("/fleets/{hub_namespace}/{UNIQUE_NAMES}"),
            Self::Member(member) => format!("/fleets/{hub_namespace}/clusters/{member}"),
        }
    }
}
