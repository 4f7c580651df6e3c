//! The documented annotations for which the library exports no constant.

pub const IGNORE_FIELDS: &str = "fleetcast.io/ignore-fields";
pub const ON_CONFLICT: &str = "fleetcast.io/on-conflict";
pub const ON_DRIFT: &str = "fleetcast.io/on-drift";
pub const ON_IMMUTABLE: &str = "fleetcast.io/on-immutable";
pub const ON_SUSPEND: &str = "fleetcast.io/on-suspend";
pub const OWNER: &str = "fleetcast.io/owner";
pub const STATUS_FIELDS: &str = "fleetcast.io/status-fields";
