//! `fleetcast join` and `unjoin`.

mod account;
mod credentials;

use std::collections::BTreeMap;
use std::path::PathBuf;

use fleetcast_actors::api::{MemberCluster, MemberClusterSpec, Work, annotations};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::json;

use self::account::{Account, NAMESPACE};
use super::Outcome;
use super::output;
use super::server::{self, Server};
use super::wait::{self, WaitArgs};
use crate::connection::{ClusterArgs, ConnectionArgs};
use crate::messages::some_of;
use crate::names;

/// On a MemberCluster that `join` made: the name of its ServiceAccount on the member, and of its Secret on the hub.
const ACCOUNT: &str = "fleetcast.io/account";
/// Where the manager looks in that Secret unless `secretRef.key` is set.
const KEY: &str = "kubeconfig";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot find the member; choose its context with --member-context or --member-kubeconfig")]
    NoContext(#[source] crate::connection::Error),
    #[error("the context reaches the member at {0}, but the hub needs https; give that address with --server")]
    NotHttps(String),
    #[error("the member {0:?} was not registered by `fleetcast join`; manage it with kubectl")]
    NotJoined(String),
    #[error("the member {0:?} is being deleted; `fleetcast status` says what that waits for")]
    Leaving(String),
    #[error("namespace {namespace:?} has no member {name:?}; `fleetcast status` lists what it has")]
    NoSuchMember { name: String, namespace: String },
    #[error("{url} is a different cluster from the member {name:?}; check --member-context and --server")]
    OtherCluster { name: String, url: String },
    #[error("the member {name:?} is still used by {works}; delete those, or change the set's selector, first")]
    InUse { name: String, works: String },
    #[error("the member has no ClusterRole {0:?}; create it first, or choose another --role")]
    NoSuchRole(String),
    #[error("{kind} {name:?} exists and was not made by `fleetcast join`, so it is left alone")]
    NotOurs { kind: String, name: String },
    #[error("the member issued no token for the ServiceAccount; check that its kube-controller-manager runs")]
    NoToken,
    #[error("{0} has no kube-system namespace to tell it by")]
    NoClusterId(String),
    #[error("cannot load the member's new kubeconfig")]
    Kubeconfig(#[source] Box<kube::config::KubeconfigError>),
    #[error("the new credentials do not work")]
    Check(#[source] Box<Error>),
    #[error(transparent)]
    Server(#[from] server::Error),
}

#[derive(clap::Args)]
struct MemberArgs {
    /// The member's name on the hub
    #[arg(value_parser = names::subdomain)]
    name: String,
    /// The member's kubeconfig context [default: NAME, or the current one of --member-kubeconfig]
    #[arg(long, value_name = "NAME")]
    member_context: Option<String>,
    /// The member's kubeconfig [default: the hub's]
    #[arg(long, value_name = "FILE")]
    member_kubeconfig: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct JoinArgs {
    #[command(flatten)]
    member: MemberArgs,
    /// Labels for selectors to match, such as env=prod,wave=1
    #[arg(long, value_name = "LABELS", value_delimiter = ',', value_parser = names::label_pair)]
    labels: Vec<(String, String)>,
    /// The member's address as the hub sees it [default: the context's]
    #[arg(long, value_name = "URL", value_parser = names::https_url)]
    server: Option<String>,
    /// The ClusterRole that the hub gets on the member [default: cluster-admin, or the one it has]
    #[arg(long, value_name = "NAME", value_parser = names::path_segment)]
    role: Option<String>,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(clap::Args)]
pub struct UnjoinArgs {
    #[command(flatten)]
    member: MemberArgs,
    /// The member is gone for good: leave whatever is on it, and do not try to reach it
    #[arg(long)]
    abandon: bool,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

impl MemberArgs {
    async fn config(&self, hub: &ClusterArgs) -> Result<kube::Config, Error> {
        let by_name = self.member_kubeconfig.is_none().then(|| self.name.clone());
        let chosen = ClusterArgs {
            kubeconfig: self.member_kubeconfig.clone().or_else(|| hub.kubeconfig.clone()),
            context: self.member_context.clone().or(by_name),
        };
        chosen.config().await.map_err(Error::NoContext)
    }
}

pub async fn join(args: JoinArgs) -> Outcome {
    let hub = Server::new(args.connection.config().await?)?;
    let context = args.member.config(&args.connection.cluster).await?;
    let labels = args.labels.into_iter().collect();
    let request = Request { name: args.member.name, context, labels, server: args.server, role: args.role };
    let Joined { member, account, role, url } = request.send(&hub).await?;
    output::hint(&format!(
        "ServiceAccount {NAMESPACE}/{account} has the role {role} on the member, \
         and whoever may create Works in namespace {:?} of the hub acts with it",
        hub.namespace
    ));
    output::report(&format!("membercluster/{} joined ({url})", member.name_any()));
    Ok(args.wait.until_member(&hub, &member, wait::joined).await?)
}

/// A member to register, or to bring up to date.
pub struct Request {
    pub name: String,
    /// How the user reaches the member. These credentials are not stored.
    pub context: kube::Config,
    pub labels: BTreeMap<String, String>,
    pub server: Option<String>,
    pub role: Option<String>,
}

pub struct Joined {
    member: MemberCluster,
    account: String,
    role: String,
    url: String,
}

impl Request {
    /// Registers the member. If a first attempt fails, it leaves nothing behind; a later one restores the role.
    pub async fn send(&self, hub: &Server) -> Result<Joined, Error> {
        let member = connect(self.context.clone())?;
        let url = self.server.clone().unwrap_or_else(|| member.url.clone());
        names::https_url(&url).map_err(|_| Error::NotHttps(url.clone()))?;
        let current = hub.objects::<MemberCluster>().get(&self.name).await?;
        let cluster_id = account::cluster_id(&member).await?;
        let name = match &current {
            Some(current) if current.metadata.deletion_timestamp.is_some() => {
                return Err(Error::Leaving(self.name.clone()));
            }
            Some(current) => {
                confirm_cluster(current, &cluster_id, &member.url)?;
                account_of(current)?
            }
            None => account_name(&hub.url, &hub.authorities, &hub.namespace, &self.name),
        };
        let account = Account { member: &member, name: &name };
        let role_before = account.role().await?;
        let joined = self.register(hub, current.as_ref(), &account, url, cluster_id).await;
        if joined.is_ok() {
            return joined;
        }
        if current.is_some() {
            if let Err(error) = account.bind(role_before.as_deref()).await {
                let cause = crate::messages::causes(&error);
                output::warn(&format!(
                    "cannot restore the role of {NAMESPACE}/{name}; join again with --role: {cause}"
                ));
            }
        } else if matches!(hub.objects::<MemberCluster>().get(&self.name).await, Ok(None)) {
            // The first error is the one to report, and the hub may refuse this for the same reason.
            let _ = account::delete_marked(&hub.objects::<Secret>(), &name).await;
            if let Err(error) = account.revoke().await {
                output::warn(&format!(
                    "{NAMESPACE}/{name} may be left on the member: {}",
                    crate::messages::causes(&error)
                ));
            }
        }
        joined
    }

    async fn register(
        &self,
        hub: &Server,
        current: Option<&MemberCluster>,
        account: &Account<'_>,
        url: String,
        cluster_id: String,
    ) -> Result<Joined, Error> {
        let grant = account.grant(self.role.as_deref()).await?;
        let kubeconfig = credentials::kubeconfig(&url, &self.context, &grant);
        match credentials::check(&kubeconfig, &self.context).await {
            Ok(found) if found == cluster_id => {}
            Ok(_) => return Err(Error::OtherCluster { name: self.name.clone(), url }),
            // The address may be one that only the hub can reach.
            Err(Error::Server(error)) if error.code().is_none() && url != account.member.url => {
                output::warn(&format!("--server does not work from here: {}", crate::messages::causes(&error)));
                output::hint("--wait, or `fleetcast status`, shows whether it works from the hub");
            }
            Err(error) => return Err(Error::Check(error.into())),
        }

        let secrets = hub.objects::<Secret>();
        let stored = account::get_marked(&secrets, account.name).await?;
        let mut secret =
            stored.unwrap_or_else(|| Secret { metadata: account::marked(account.name), ..Secret::default() });
        let key = store(secret.data.get_or_insert_default(), current, kubeconfig);
        secrets.put(&secret).await?;

        let mut member = MemberCluster::new(&self.name, MemberClusterSpec::new(account.name));
        member.spec.secret_ref.key = key;
        member.spec.cluster_id = Some(cluster_id);
        member.labels_mut().clone_from(&self.labels);
        member.annotations_mut().insert(ACCOUNT.to_owned(), account.name.to_owned());
        let members = hub.objects::<MemberCluster>();
        let member = match members.merge(&self.name, json!(member)).await? {
            Some(updated) => updated,
            None => members.put(&member).await?,
        };
        Ok(Joined { member, account: account.name.to_owned(), role: grant.role, url })
    }
}

/// Several hubs, and several namespaces of one, may join the same cluster under the same name. Hubs behind tunnels can
/// share an address but not an authority, which a restored hub keeps.
fn account_name(hub_url: &str, hub_authorities: &[Vec<u8>], namespace: &str, member: &str) -> String {
    let identity = json!([hub_url, hub_authorities, namespace, member]);
    names::hashed(&format!("fleetcast-{member}"), identity.to_string().as_bytes())
}

/// Puts `kubeconfig` into a Secret's data, and returns the `secretRef.key` for it. A changed one gets a key of its own:
/// that changes the MemberCluster's generation, so an earlier Ready does not pass for its own. The key in use stays,
/// since the member needs it until then.
fn store(
    data: &mut BTreeMap<String, ByteString>,
    current: Option<&MemberCluster>,
    kubeconfig: String,
) -> Option<String> {
    let kubeconfig = ByteString(kubeconfig.into_bytes());
    let Some(current) = current else {
        *data = [(KEY.to_owned(), kubeconfig)].into();
        return None;
    };
    let in_use = current.spec.secret_ref.key.as_deref().unwrap_or(KEY);
    if data.get(in_use) == Some(&kubeconfig) {
        return current.spec.secret_ref.key.clone();
    }
    let key = names::hashed(KEY, &kubeconfig.0);
    data.retain(|key, _| key == in_use);
    data.insert(key.clone(), kubeconfig);
    Some(key)
}

/// Removes the MemberCluster last, so that a run which fails half way can be repeated.
pub async fn unjoin(args: UnjoinArgs) -> Outcome {
    let hub = Server::new(args.connection.config().await?)?;
    let (members, name) = (hub.objects::<MemberCluster>(), &args.member.name);
    let missing = || Error::NoSuchMember { name: name.clone(), namespace: hub.namespace.clone() };
    let registered = members.get(name).await?.ok_or_else(missing)?;
    let account = account_of(&registered)?;
    if args.abandon {
        members.merge(name, json!({"metadata": {"annotations": {annotations::ABANDON: "true"}}})).await?;
        output::hint(&format!("ServiceAccount {NAMESPACE}/{account} and all that was delivered stay on the member"));
    } else {
        let works = hub.objects::<Work>().list(ListParams::default().fields(&format!("spec.cluster={name}"))).await?;
        if !works.is_empty() {
            let titles: Vec<String> = works.iter().map(super::delivery::keeper).collect();
            return Err(Error::InUse { name: name.clone(), works: some_of(&titles) }.into());
        }
        let member = connect(args.member.config(&args.connection.cluster).await?)?;
        confirm_cluster(&registered, &account::cluster_id(&member).await?, &member.url)?;
        Account { member: &member, name: &account }.revoke().await?;
    }
    account::delete_marked(&hub.objects::<Secret>(), &account).await?;
    members.delete(&registered).await?;
    output::report(&format!("membercluster/{name} unjoined"));
    Ok(args.wait.until_member(&hub, &registered, wait::left).await?)
}

fn connect(mut context: kube::Config) -> Result<Server, server::Error> {
    NAMESPACE.clone_into(&mut context.default_namespace);
    Server::new(context)
}

fn account_of(member: &MemberCluster) -> Result<String, Error> {
    let account = member.annotations().get(ACCOUNT).and_then(|account| names::subdomain(account).ok());
    account.ok_or_else(|| Error::NotJoined(member.name_any()))
}

fn confirm_cluster(member: &MemberCluster, cluster_id: &str, url: &str) -> Result<(), Error> {
    if member.spec.cluster_id.as_ref().is_some_and(|pinned| pinned != cluster_id) {
        return Err(Error::OtherCluster { name: member.name_any(), url: url.to_owned() });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hubs_at_one_address_get_accounts_of_their_own() {
        let name = |authority: &[u8]| account_name("https://127.0.0.1:6443", &[authority.to_vec()], "fleet", "east");
        assert_eq!(name(b"one"), name(b"one"));
        assert_ne!(name(b"one"), name(b"two"));
    }
}
