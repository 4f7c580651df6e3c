//! Why `join` or `unjoin` failed.

use crate::cli::server;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot find the member; choose its context with --member-context or --member-kubeconfig")]
    NoContext(#[source] crate::connection::Error),
    #[error("the context reaches the member at {0}, but the hub needs https; give that address with --server")]
    NotHttps(String),
    #[error("the member {0:?} was not registered by `fleetcast join`; manage it with kubectl")]
    NotJoined(String),
    #[error(
        "the member {name:?} is being deleted; finish that with `fleetcast unjoin {name} -n {namespace}` on this hub, \
         and then join it again"
    )]
    Leaving { name: String, namespace: String },
    #[error(
        "the rollout of workset/{set} is halted at the member {name:?}, and without that member the others would get \
         the spec that failed; first apply a spec that works, or pause the set with `fleetcast apply --paused`"
    )]
    LiftsHalt { set: String, name: String },
    #[error("the member {0:?} was removed and joined again while this command waited; check `fleetcast status`")]
    JoinedAgain(String),
    #[error("namespace {namespace:?} has no member {name:?}; `fleetcast status` lists what it has")]
    NoSuchMember { name: String, namespace: String },
    #[error("{url} is a different cluster from the member {name:?}; check --member-context and --server")]
    OtherCluster { name: String, url: String },
    #[error(
        "the member {name:?} is still used by {works}; add --keep to leave their objects on the member, \
         or --drain to delete their objects from the member"
    )]
    InUse { name: String, works: String },
    #[error("the member has no ClusterRole {0:?}; create it first, or choose another --role")]
    NoSuchRole(String),
    #[error(
        "the member has no namespace {0:?}; create it there with its quota and Pod Security labels, \
         or pass --namespaces without it"
    )]
    NoSuchNamespace(String),
    #[error("--namespaces names {given} namespaces, and a member can have at most {most}; join it under several names")]
    TooManyNamespaces { given: usize, most: usize },
    #[error(
        "spec.namespaces has {declared}, but the member's account was given {granted}; \
         choose the namespaces with --namespaces"
    )]
    NoCommonNamespace { declared: String, granted: String },
    #[error(
        "the MemberCluster names the ServiceAccount {account:?}, which was made for {owner}; correct its annotation \
         fleetcast.io/account, or remove it from the hub with `fleetcast unjoin {name} -n {namespace} --abandon` and \
         join again"
    )]
    OthersAccount { account: String, owner: String, name: String, namespace: String },
    #[error(
        "{account:?} was made for namespace {namespace:?} of this hub, where you may not list MemberClusters, so it \
         may be in use; ask someone who may"
    )]
    AccountMayBeInUse { account: String, namespace: String },
    #[error("the member has no account {account:?} that `fleetcast join` made; it has {found}")]
    NoSuchAccount { account: String, found: String },
    #[error(
        "this hub uses {account:?} for the member {name:?}; to revoke it, run `fleetcast unjoin {name} -n {namespace}`"
    )]
    AccountInUse { account: String, name: String, namespace: String },
    #[error(
        "the hub cannot delete objects from the member {name:?}: {why}; repair that with `fleetcast join`, \
         or use --keep to leave the objects on the member"
    )]
    CannotDrain { name: String, why: String },
    #[error(
        "timed out after {timeout:#}, and the hub's token is still valid; run the command again to go on, \
         or with {instead} to leave the remaining objects on the member\n{waiting}"
    )]
    WorksRemain { timeout: jiff::SignedDuration, instead: &'static str, waiting: String },
    #[error("{kind} {name:?} exists and was not made by `fleetcast join`, so it is left alone")]
    NotOurs { kind: String, name: String },
    #[error("the member issued no token for the ServiceAccount; check that its kube-controller-manager runs")]
    NoToken,
    #[error("{0} has no kube-system namespace to tell it by")]
    NoClusterId(String),
    #[error("cannot load the member's new kubeconfig")]
    Kubeconfig(#[source] fleetcast_actors::internal::ConnectError),
    #[error("the new credentials do not work")]
    Check(#[source] Box<Error>),
    #[error(transparent)]
    Server(#[from] server::Error),
}
