//! The oldest releases of Kubernetes that Fleetcast works with.

/// A cluster's part in a fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FleetRole {
    /// It needs ValidatingAdmissionPolicies, and it must take the CRDs.
    Hub,
    /// It needs strict validation of fields.
    Member,
}

impl FleetRole {
    /// The minor version of Kubernetes 1.
    pub fn oldest_minor_version(self) -> u32 {
        match self {
            Self::Hub => 30,
            Self::Member => 25,
        }
    }

    /// A message, if a server with this `gitVersion` is too old for the role.
    pub fn why_too_old(self, git_version: &str) -> Option<String> {
        let minor = minor_version(git_version)?;
        let (oldest, role) = (self.oldest_minor_version(), if self == Self::Hub { "hub" } else { "member" });
        (minor < oldest)
            .then(|| format!("the {role} runs Kubernetes 1.{minor}, and needs 1.{oldest} or later; upgrade it"))
    }
}

/// 33 for `v1.33.5-eks-113cf36`.
pub fn minor_version(git_version: &str) -> Option<u32> {
    git_version.strip_prefix("v1.")?.split('.').next()?.parse().ok()
}
