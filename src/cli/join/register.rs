//! `fleetcast join`.

use std::collections::BTreeMap;

use fleetcast_actors::api::{MemberCluster, MemberClusterSpec};
use fleetcast_actors::internal::FleetRole;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::ResourceExt;
use serde_json::json;

use super::account::{self, Account, AccountOwner, NAMESPACE, StoredAccount};
use super::rights::{CLUSTER_ROLE, Rights, Scope};
use super::stranded::Coverage;
use super::{ACCOUNT, Error, MemberArgs, account_of, confirm_cluster, connect};
use super::{credentials, marked, other_accounts, stranded};
use crate::cli::server::Server;
use crate::cli::wait::{self, WaitArgs};
use crate::cli::{Outcome, output};
use crate::connection::ConnectionArgs;
use crate::messages::error_chain;
use crate::names;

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
    /// The only namespaces of the member in which the hub gets rights [default: all, or those it has]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = names::label)]
    namespaces: Vec<String>,
    /// Lift the limit of an earlier --namespaces
    #[arg(long, conflicts_with = "namespaces")]
    all_namespaces: bool,
    /// The ClusterRole that the hub gets on the member [default: cluster-admin, admin with --namespaces, or the one
    /// chosen before]
    #[arg(long, value_name = "NAME", value_parser = names::path_segment)]
    role: Option<String>,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn join(args: JoinArgs) -> Outcome {
    let hub = Server::new(args.connection.config()?).await?;
    let request = Request {
        name: args.member.name.clone(),
        context: args.member.config(&args.connection.cluster)?,
        labels: args.labels.into_iter().collect(),
        proxy: args.member.cluster(&args.connection.cluster).proxy_url().filter(|_| args.server.is_none()),
        server: args.server,
        role: args.role,
        scope: (args.all_namespaces || !args.namespaces.is_empty()).then(|| Scope::of(&args.namespaces)),
    };
    let Joined { registered, member, account, rights, url, has_proxy } = request.send(&hub).await?;
    output::hint(&format!(
        "ServiceAccount {NAMESPACE}/{account} has {rights}, \
         and whoever may create Works in namespace {:?} of the hub acts with it",
        hub.namespace
    ));
    warn_if_namespace_limit_is_weak(&rights);
    if has_proxy {
        output::warn(
            "the hub reaches the member through the context's proxy-url, so the manager needs the flag --allow-proxy",
        );
    }
    let revoke_command = |account: &str| args.member.revoke_command(&args.connection.cluster, account);
    if let Err(error) = other_accounts::report(&hub, &member, &account, revoke_command).await {
        output::warn(&format!("cannot tell whether other hubs have accounts on the member: {}", error_chain(&error)));
    }
    output::report(&format!("membercluster/{} joined ({url})", registered.name_any()));
    Ok(args.wait.until_member(&hub, &registered, wait::joined).await?)
}

fn warn_if_namespace_limit_is_weak(rights: &Rights) {
    let Scope::Namespaces(namespaces) = &rights.scope else { return };
    if namespaces.contains(NAMESPACE) {
        output::warn(&format!("{NAMESPACE} holds the tokens of every hub, so rights there can reach the whole member"));
    }
    if rights.role == CLUSTER_ROLE {
        output::warn(&format!(
            "{CLUSTER_ROLE} lets a Work delete quotas, and the token relabel the namespaces; --role admin does not"
        ));
    }
}

/// A member to register, or to bring up to date.
pub struct Request {
    pub name: String,
    /// How the user reaches the member. These credentials are not stored.
    pub context: kube::Config,
    pub labels: BTreeMap<String, String>,
    pub server: Option<String>,
    /// The proxy through which the hub may have to reach the member.
    pub proxy: Option<String>,
    pub role: Option<String>,
    pub scope: Option<Scope>,
}

pub struct Joined {
    registered: MemberCluster,
    member: Server,
    account: String,
    rights: Rights,
    url: String,
    has_proxy: bool,
}

/// What `join` has read and decided before its first write.
struct JoinPlan<'a> {
    current: Option<MemberCluster>,
    account: Account<'a>,
    owner: AccountOwner,
    rights: Rights,
    url: &'a str,
    proxy: Option<&'a str>,
    cluster_id: String,
}

impl Request {
    /// Registers the member. After a failure, restores the earlier state of the member and the hub.
    pub async fn send(&self, hub: &Server) -> Result<Joined, Error> {
        let member = connect(self.context.clone()).await?;
        let url = self.server.clone().unwrap_or_else(|| member.url.clone());
        names::https_url(&url).map_err(|_| Error::NotHttps(url.clone()))?;
        let current = hub.objects::<MemberCluster>().get(&self.name).await?;
        let cluster_id = account::cluster_id(&member).await?;
        if current.is_none() {
            member.check_version(FleetRole::Member).await?;
        }
        let owner = AccountOwner::new(hub, &self.name);
        let name = match &current {
            Some(current) if current.metadata.deletion_timestamp.is_some() => {
                return Err(Error::Leaving { name: self.name.clone(), namespace: hub.namespace.clone() });
            }
            Some(current) => {
                confirm_cluster(current, &cluster_id, &member.url)?;
                account_of(current)?
            }
            None => owner.account_name(&hub.url, &hub.authorities),
        };
        let account = Account { member: &member, name: &name };
        let before = account.read_for(&owner).await?;
        let declared = current.as_ref().map_or(Scope::Cluster, |current| Scope::of(&current.spec.namespaces));
        let granted = before.rights();
        let rights = Rights::choose(self.role.as_deref(), self.scope.as_ref(), &declared, granted.as_ref())?;
        let role = check_role_and_namespaces(&member, &rights).await?;
        let mut stranded = Vec::new();
        if current.is_some() && (granted.as_ref() != Some(&rights) || declared != rights.scope) {
            stranded = stranded::warn(hub, &self.name, Coverage::new(&member, rights.scope.clone(), Some(role))).await;
        }

        let secret_before = marked::get(&hub.objects::<Secret>(), &name).await?;
        let is_direct = credentials::works_without_proxy(current.as_ref(), secret_before.as_ref());
        let proxy = self.proxy.as_deref().filter(|_| !is_direct);
        let plan = JoinPlan { current, account, owner, rights, url: &url, proxy, cluster_id };
        let registered = match self.register(hub, &plan, secret_before.clone()).await {
            Ok(registered) => registered,
            Err(error) => {
                self.restore(hub, &plan, &before, secret_before).await;
                return Err(error);
            }
        };
        stranded::remove_run_finalizers(&member, &stranded).await;
        if let Some(earlier) = before.owner().filter(|earlier| earlier.hub != plan.owner.hub) {
            output::warn(&format!(
                "the hub {} was given the same account; to end that hub's access, \
                 delete the member's Secret {NAMESPACE}/{} and join again",
                earlier.hub,
                plan.account.token_name()
            ));
        }
        let (rights, has_proxy) = (plan.rights, plan.proxy.is_some());
        Ok(Joined { registered, member, account: name, rights, url, has_proxy })
    }

    async fn register(
        &self,
        hub: &Server,
        plan: &JoinPlan<'_>,
        stored: Option<Secret>,
    ) -> Result<MemberCluster, Error> {
        let JoinPlan { account, url, .. } = plan;
        let token = account.grant(&plan.owner, &plan.rights).await?;
        let kubeconfig = credentials::kubeconfig(url, plan.proxy, &self.context, &token);
        let is_another_route = *url != account.member.url || plan.proxy.is_none() && self.context.proxy_url.is_some();
        match credentials::check(&kubeconfig).await {
            Ok(found) if found == plan.cluster_id => {}
            Ok(_) => return Err(Error::OtherCluster { name: self.name.clone(), url: (*url).to_owned() }),
            // Perhaps only the hub can reach the address in --server, or needs no proxy.
            Err(Error::Server(error)) if error.code().is_none() && is_another_route => {
                let route = if self.server.is_some() { "--server" } else { "a connection with no proxy" };
                output::warn(&format!("{route} does not work from here: {}", error_chain(&error)));
                output::hint("--wait, or `fleetcast status`, shows whether it works from the hub");
            }
            Err(error) => return Err(Error::Check(error.into())),
        }

        let mut secret =
            stored.unwrap_or_else(|| Secret { metadata: marked::metadata(account.name), ..Secret::default() });
        let key = credentials::store(secret.data.get_or_insert_default(), plan.current.as_ref(), kubeconfig);
        hub.objects().put(&secret).await?;

        let mut member = MemberCluster::new(&self.name, MemberClusterSpec::new(account.name));
        member.spec.secret_ref.key = key;
        member.spec.cluster_id = Some(plan.cluster_id.clone());
        member.spec.namespaces = plan.rights.scope.namespaces();
        member.labels_mut().clone_from(&self.labels);
        member.annotations_mut().insert(ACCOUNT.to_owned(), account.name.to_owned());
        let mut patch = json!(member);
        if self.scope == Some(Scope::Cluster) {
            patch["spec"]["namespaces"] = json!(null);
        }
        let members = hub.objects::<MemberCluster>();
        match members.merge(&self.name, patch).await? {
            Some(updated) => Ok(updated),
            None => Ok(members.put(&member).await?),
        }
    }

    /// Undoes a failed `register`. Its own failures are only warnings, because the first error is the one to report.
    async fn restore(&self, hub: &Server, plan: &JoinPlan<'_>, before: &StoredAccount, secret_before: Option<Secret>) {
        let name = plan.account.name;
        // If the MemberCluster has changed, a write of ours succeeded although its reply was lost, or another `join`
        // ran. In both cases the MemberCluster needs the new Secret and account.
        let spec = |member: &Option<MemberCluster>| member.as_ref().map(|member| member.spec.clone());
        let now = hub.objects::<MemberCluster>().get(&self.name).await;
        if now.as_ref().is_ok_and(|now| spec(now) != spec(&plan.current)) {
            output::warn("the MemberCluster has changed, so nothing is restored; run the command again");
            return;
        }
        if now.is_ok()
            && let Err(error) = restore_secret(hub, name, secret_before).await
        {
            output::warn(&format!("cannot restore the hub's Secret {name}: {}", error_chain(&error)));
        }
        if let Err(error) = plan.account.restore(before).await {
            output::warn(&format!(
                "{NAMESPACE}/{name} may be left on the member with {}; join again with --role and --namespaces: {}",
                plan.rights,
                error_chain(&error)
            ));
        }
    }
}

async fn restore_secret(hub: &Server, name: &str, before: Option<Secret>) -> Result<(), Error> {
    let secrets = hub.objects::<Secret>();
    match (marked::get(&secrets, name).await?, before) {
        (Some(now), None) => secrets.delete(&now).await?,
        (Some(now), Some(before)) if now.data != before.data => {
            secrets.put(&Secret { data: before.data, ..now }).await?;
        }
        _ => {}
    }
    Ok(())
}

/// Checks that the member has the role and each namespace of `rights`, and returns the role.
///
/// A missing namespace is not created. A new namespace would have no quota and no Pod Security level, and the team
/// cannot add them.
async fn check_role_and_namespaces(member: &Server, rights: &Rights) -> Result<ClusterRole, Error> {
    for namespace in rights.scope.namespaces() {
        // The name may come from an annotation on the member.
        if names::label(&namespace).is_err() || member.cluster_objects::<Namespace>().get(&namespace).await?.is_none() {
            return Err(Error::NoSuchNamespace(namespace));
        }
    }
    let missing = || Error::NoSuchRole(rights.role.clone());
    names::path_segment(&rights.role).map_err(|_| missing())?;
    member.cluster_objects::<ClusterRole>().get(&rights.role).await?.ok_or_else(missing)
}
