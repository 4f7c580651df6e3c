//! Annotation keys that look like Fleetcast's and are not.

use super::*;

const DOMAIN: &str = "fleetcast.io";

/// The keys that users set.
const SETTINGS: [&str; 19] = [
    ON_DELETE,
    ON_CONFLICT,
    ON_DRIFT,
    ON_IMMUTABLE,
    ON_SUSPEND,
    IGNORE_FIELDS,
    STATUS_FIELDS,
    READY_WHEN,
    FAILED_WHEN,
    SUSPENDED,
    AWAKE,
    AWAKE_UNTIL,
    ABANDON,
    WAVE,
    SUBSTITUTE,
    RETRY,
    PAUSED,
    APPROVED,
    SKIP_DELETE_HOOKS,
];

/// The keys that the manager and the command line write. An export from a cluster can have any of them.
const WRITTEN: [&str; 36] = [
    DECLARED_FIELDS,
    KEPT_FIELDS,
    UNKNOWN_FIELDS,
    OWNER,
    SEAL,
    HASH,
    RESUME,
    RESUME_TEMPLATE,
    RETAINED_FROM,
    KINDS,
    OBJECTS,
    PRUNE_AFTER_ROLLOUT,
    ORPHANS,
    RUNS,
    HOOKS,
    RETRIED,
    STATUS_BUDGET,
    SET_BY_WORK_SET,
    FAILED_SPEC,
    WRITTEN_FROM,
    KNOWN_REVISION,
    REVISION,
    REVISION_KEY,
    ROLLBACK,
    CHANGE_ID,
    CLUSTER,
    COLLECT,
    NO_ELECTION,
    "fleetcast.io/account",
    "fleetcast.io/hub",
    "fleetcast.io/hub-namespace",
    "fleetcast.io/member",
    "fleetcast.io/role",
    "fleetcast.io/namespaces",
    "fleetcast.io/hub-id",
    "fleetcast.io/api",
];

/// Kubernetes refuses a longer key, and comparing one would only take time.
const MAX_KEY_BYTES: usize = 253 + 1 + 63;

/// If `key` is in Fleetcast's domain, or in a typo of that, and means nothing to Fleetcast: the setting most like it.
///
/// ```
/// use fleetcast_actors::api::annotations::{ON_DELETE, nearest_to_unknown};
///
/// assert_eq!(nearest_to_unknown("fleetcast.io/on-delet"), Some(ON_DELETE));
/// assert_eq!(nearest_to_unknown(ON_DELETE), None);
/// assert_eq!(nearest_to_unknown("example.com/on-delete"), None);
/// ```
pub fn nearest_to_unknown(key: &str) -> Option<&'static str> {
    if key.len() > MAX_KEY_BYTES || SETTINGS.contains(&key) || WRITTEN.contains(&key) {
        return None;
    }
    let (domain, name) = key.split_once('/')?;
    let nearest = || SETTINGS.into_iter().min_by_key(|known| distance(name, &known[DOMAIN.len() + 1..]));
    if domain == DOMAIN {
        return nearest();
    }
    // A domain such as `fleetcast.dev` may be the user's own, so it counts only with a name that is like ours.
    let is_like_ours = domain.len().abs_diff(DOMAIN.len()) <= 1 && distance(domain, DOMAIN) <= 3;
    is_like_ours.then(nearest)?.filter(|known| is_typo_of(key, known))
}

/// Whether the names of the two keys, without their domains, are a few keystrokes apart.
pub(crate) fn is_typo_of(key: &str, known: &str) -> bool {
    let [name, known] = [key, known].map(|key| key.split_once('/').map_or(key, |(_, name)| name));
    distance(name, known) <= 3
}

fn distance(typed: &str, known: &str) -> usize {
    strsim::osa_distance(&typed.to_ascii_lowercase(), known)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_key_that_looks_like_ours_gets_a_suggestion() {
        let cases = [
            ("fleetcast.io/onDelete", Some(ON_DELETE)),
            ("fleetcast.io/suspend", Some(SUSPENDED)),
            ("fleetcast.io/ignore-field", Some(IGNORE_FIELDS)),
            ("Fleetcast.io/on-drift", Some(ON_DRIFT)),
            ("fleetcast.com/on-conflict", Some(ON_CONFLICT)),
            ("fleetcast.dev/team", None),
            ("fleet.cattle.io/on-delete", None),
            ("on-delete", None),
            (HASH, None),
        ];
        for (key, expected) in cases {
            assert_eq!(nearest_to_unknown(key), expected, "{key}");
        }
    }
}
