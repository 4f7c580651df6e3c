//! Reads the phase of a cached Work, for the metric `work_states`.

use crate::{api::Phase, hub_api::WorkSource};

/// Reads a Work's phase from the status that the hub stores. Each hub has its own format of status.
pub(crate) type ReadState = fn(&WorkSource) -> Phase;

/// For a hub that stores a `WorkStatus`.
pub(super) fn native(work: &WorkSource) -> Phase {
    Phase::of_resource(work.meta.deleting, work.current_conditions().map(|conditions| Phase::of_work(&conditions)))
}
