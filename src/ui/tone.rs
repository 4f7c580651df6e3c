//! How much attention each state needs. A tone has a colour, a sign and a name, so that colour never stands alone.

/// The most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Broken,
    Unknown,
    Attention,
    Changing,
    Stopped,
    Healthy,
}

impl Tone {
    pub const ALL: [Self; 6] =
        [Self::Broken, Self::Unknown, Self::Attention, Self::Changing, Self::Stopped, Self::Healthy];

    /// A word that this release does not know is never healthy.
    pub fn of(state: &str) -> Self {
        match state {
            "Failed" | "Failing" | "Missing" | "NotReady" | "Blocked" | "RolledBack" => Self::Broken,
            "Drifted" | "NotApplied" | "AwaitingApproval" | "Warning" => Self::Attention,
            "Progressing" | "Pending" | "Waiting" | "Soaking" | "Suspending" | "Resuming" | "Deleting" | "Leaving"
            | "Removing" | "Connecting" | "Syncing" => Self::Changing,
            "Suspended" | "Paused" | "Superseded" => Self::Stopped,
            "Ready" | "Passed" | "Complete" | "Connected" | "Synced" => Self::Healthy,
            _ => Self::Unknown,
        }
    }

    pub fn is_problem(self) -> bool {
        self <= Self::Attention
    }

    /// The class in the style sheet, and the value of the filter `state`.
    pub fn id(self) -> &'static str {
        match self {
            Self::Broken => "broken",
            Self::Unknown => "unknown",
            Self::Attention => "attention",
            Self::Changing => "changing",
            Self::Stopped => "stopped",
            Self::Healthy => "healthy",
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Broken => "Failed",
            Self::Unknown => "Unknown",
            Self::Attention => "Needs attention",
            Self::Changing => "In progress",
            Self::Stopped => "Stopped",
            Self::Healthy => "Ready",
        }
    }
}
