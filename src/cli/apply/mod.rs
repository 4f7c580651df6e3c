//! `fleetcast apply`: from files to a Work or a WorkSet.

mod key;
mod payloads;
mod settings;
mod spec_file;
mod upload;
mod values;

use std::path::PathBuf;

use fleetcast_actors::api::{ManifestsSource, MemberCluster, Work, WorkSet, WorkSetSpec, WorkSpec, WorkTemplate};
use fleetcast_actors::internal::{EncodedPayload, RevisionContent};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::json;

use self::key::PayloadKey;
use self::payloads::Packed;
use self::spec_file::SpecFile;
use self::upload::Upload;
use super::Outcome;
use super::delivery::{self, Delivery, MAX_ATTEMPTS};
use super::files::{self, Manifest};
use super::output::{self, Format, count};
use super::revisions;
use super::server::Server;
use super::wait::{Goal, WaitArgs};
use crate::connection::ConnectionArgs;
use crate::messages::some_of;
use crate::names;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{title} exists, so this takes {flag}; to change that, delete it first or choose another name")]
    OtherTarget { title: String, flag: String },
    #[error("{0} is being deleted; wait for that with `fleetcast delete {0} --wait`")]
    Deleting(String),
    #[error("the name of a WorkSet has at most 63 characters")]
    LongName,
    #[error(
        "an override has values, which turns expressions on; remove those with --spec, or leave out --substitute=false"
    )]
    OverrideHasValues,
    #[error(transparent)]
    SpecFile(#[from] spec_file::Error),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("members").required(true))]
pub struct ApplyArgs {
    /// The name of the Work or WorkSet
    #[arg(value_parser = names::subdomain)]
    name: String,
    /// A YAML or JSON file, a folder of them, or - for standard input; may be repeated
    #[arg(short, long, value_name = "PATH", required = true, value_hint = clap::ValueHint::AnyPath)]
    filename: Vec<PathBuf>,
    /// Also read the folders inside a folder
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Deliver to this member, with a Work
    #[arg(long, group = "members", value_name = "MEMBER", value_parser = names::subdomain)]
    cluster: Option<String>,
    /// Deliver to the members with these labels, such as env=prod, with a WorkSet
    #[arg(short = 'l', long, group = "members", value_name = "LABELS", value_parser = super::selector::parse)]
    selector: Option<LabelSelector>,
    /// Deliver to every member, with a WorkSet
    #[arg(long, group = "members")]
    all: bool,
    /// A YAML or JSON file with the parts of the spec that have no flag, such as overrides
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    spec: Option<PathBuf>,
    #[arg(skip)]
    spec_file: Option<SpecFile>,
    /// Why the bundle changes, for `fleetcast history`
    #[arg(short, long, value_name = "TEXT", conflicts_with = "cluster", value_parser = revisions::message)]
    message: Option<String>,
    /// Print the objects and send nothing
    #[arg(long, value_name = "client", value_parser = ["client"], hide_possible_values = true, conflicts_with = "wait")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "client")]
    dry_run: Option<String>,
    /// With --dry-run, name payloads with the secret key in this file, so that each run prints the same bytes
    #[arg(long, value_name = "FILE", requires = "dry_run", value_hint = clap::ValueHint::FilePath)]
    payload_key: Option<PathBuf>,
    /// Print the Work or WorkSet in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    settings: settings::Settings,
    #[command(flatten)]
    values: values::ValuesArgs,
    #[command(flatten)]
    connection: ConnectionArgs,
}

pub async fn run(mut args: ApplyArgs) -> Outcome {
    if args.cluster.is_none() && args.name.len() > 63 {
        return Err(Error::LongName.into());
    }
    args.values.read_files()?;
    args.spec_file = args.spec.as_ref().map(|path| SpecFile::read(path, args.cluster.is_none())).transpose()?;
    let bundle = files::read(&args.filename, args.recursive)?;
    bundle.warnings.iter().for_each(|warning| output::warn(warning));
    let lacking_namespace: Vec<String> =
        files::without_namespace(&bundle.manifests).into_iter().map(Manifest::title).collect();
    let with_expression = bundle.manifests.iter().find(|manifest| manifest.seems_to_use_values()).map(Manifest::title);
    let objects = count(bundle.manifests.len(), "object");
    let packed = payloads::pack(bundle.manifests)?;
    if args.dry_run.is_some() {
        let payload_names = args.dry_run_names(&packed)?;
        let delivery = args.desired(None, &packed, &payload_names)?;
        note_namespace(&lacking_namespace, &delivery);
        note_expression(with_expression, &delivery);
        return args.print_objects(&packed, &payload_names, &delivery);
    }

    let hub = Server::new(args.connection.config()?).await?;
    args.settings.look_up_dependencies(&hub).await?;
    let (delivery, change) = args.send(&hub, &packed).await?;
    note_namespace(&lacking_namespace, &delivery);
    note_expression(with_expression, &delivery);
    match args.output {
        Some(format) => format.print(&delivery)?,
        None => output::report(&format!("{} {change} ({objects})", delivery.title())),
    }
    warn_if_idle(&hub, &delivery).await;
    Ok(args.wait.until(&hub, &delivery, Goal::Delivered).await?)
}

impl ApplyArgs {
    /// Puts the bundle and the flags into `current`, or into a new object. Other fields are kept, such as a suspension,
    /// labels and a set's overrides.
    fn desired(&self, current: Option<Delivery>, packed: &Packed, payload_names: &[String]) -> Result<Delivery, Error> {
        let selector = self.selector.clone().unwrap_or_default();
        let content_before = match &current {
            Some(Delivery::Set(set)) => Some(RevisionContent::of(&set.spec)),
            _ => None,
        };
        let mut delivery = current.unwrap_or_else(|| match &self.cluster {
            Some(cluster) => Work::new(&self.name, WorkSpec::new(cluster, WorkTemplate::default())).into(),
            None => WorkSet::new(&self.name, WorkSetSpec::new(selector.clone(), WorkTemplate::default())).into(),
        });
        let title = delivery.title();
        if delivery.meta().deletion_timestamp.is_some() {
            return Err(Error::Deleting(title));
        }
        match (&self.spec_file, &mut delivery, &self.cluster) {
            (Some(file), Delivery::Work(work), Some(_)) => file.edit(&mut work.spec)?,
            (Some(file), Delivery::Set(set), None) => file.edit(&mut set.spec)?,
            _ => {}
        }
        let template = match (&mut delivery, &self.cluster) {
            (Delivery::Work(work), Some(cluster)) if *cluster == work.spec.cluster => &mut work.spec.template,
            (Delivery::Set(set), None) => {
                set.spec.cluster_selector = selector;
                self.settings.edit_rollout(&mut set.spec.rollout);
                &mut set.spec.template
            }
            (Delivery::Work(work), _) => {
                return Err(Error::OtherTarget { title, flag: format!("--cluster {}", work.spec.cluster) });
            }
            (Delivery::Set(_), _) => return Err(Error::OtherTarget { title, flag: "--selector or --all".to_owned() }),
        };
        template.manifests.clone_from(&packed.inline);
        template.manifests_from = payload_names.iter().map(ManifestsSource::secret).collect();
        self.settings.edit_template(template, self.cluster.is_none());
        self.values.edit_template(template);
        if let Delivery::Set(set) = &delivery
            && self.values.turns_off()
            && set.spec.has_values()
        {
            return Err(Error::OverrideHasValues);
        }
        if let Delivery::Set(set) = &mut delivery
            && content_before != Some(RevisionContent::of(&set.spec))
        {
            revisions::set_message(set, self.message.as_deref());
        }
        Ok(delivery)
    }

    /// The payload names for a dry run. A dry run cannot read the hub's key, but its output may be applied unchanged,
    /// so the names must not reveal a Secret.
    fn dry_run_names(&self, packed: &Packed) -> Result<Vec<String>, key::Error> {
        let contents = packed.payloads.iter().map(EncodedPayload::json);
        let key = match &self.payload_key {
            Some(file) => PayloadKey::from_file(file)?,
            None if packed.has_secrets => {
                output::hint("the bundle has Secrets, so its payloads get new names in each run (see --payload-key)");
                PayloadKey::random()?
            }
            None => return Ok(contents.map(|content| names::hashed(&self.name, content)).collect()),
        };
        Ok(contents.map(|content| key.stable_name(&self.name, content)).collect())
    }

    fn print_objects(&self, packed: &Packed, payload_names: &[String], delivery: &Delivery) -> Outcome {
        let secrets = packed.payloads.iter().zip(payload_names).map(|(payload, name)| json!(payload.secret(name)));
        let mut objects: Vec<_> = secrets.chain([json!(delivery)]).collect();
        if let Some(namespace) = &self.connection.namespace {
            objects.iter_mut().for_each(|object| object["metadata"]["namespace"] = json!(namespace));
        }
        match self.output {
            Some(Format::Json) => Format::Json.print(&output::list(objects))?,
            Some(Format::Yaml) | None => output::print_yaml(&objects)?,
        }
        Ok(())
    }

    /// Stores the payloads, and then the Work or WorkSet. Also returns the word that reports the change.
    async fn send(&self, hub: &Server, packed: &Packed) -> Outcome<(Delivery, &'static str)> {
        let mut upload = Upload::new(hub, &self.name, &packed.payloads);
        let mut attempts = 1;
        loop {
            let current = self.current(hub).await?;
            // Check for errors before any payload is uploaded.
            self.desired(current.clone(), packed, &[])?;
            // These payloads can be reused safely: if the Work stops naming them meanwhile, the write below conflicts.
            let sources = current.iter().flat_map(|current| &current.template().manifests_from);
            let in_use: Vec<String> = sources.map(|source| source.secret_ref.name.clone()).collect();
            let payload_names = upload.store(&in_use).await?;
            let desired = self.desired(current.clone(), packed, &payload_names)?;
            if current.as_ref() == Some(&desired) {
                return Ok((desired, "unchanged"));
            }
            match desired.put(hub).await {
                Err(error) if error.code() == Some(409) && attempts < MAX_ATTEMPTS => attempts += 1,
                stored => {
                    let change = if current.is_some() { "configured" } else { "created" };
                    return Ok((stored?, change));
                }
            }
        }
    }

    /// The existing Work or WorkSet of this name. If both exist, prefers the kind that the flags ask for.
    async fn current(&self, hub: &Server) -> Result<Option<Delivery>, delivery::Error> {
        let mut found = Delivery::named(hub, &self.name).await?;
        found.sort_by_key(|found| matches!(found, Delivery::Work(_)) == self.cluster.is_some());
        found.pop().map(Delivery::editable).transpose()
    }
}

fn note_namespace(lacking_namespace: &[String], delivery: &Delivery) {
    if !lacking_namespace.is_empty() && delivery.template().default_namespace.is_none() {
        let objects = some_of(lacking_namespace);
        output::hint(&format!("with no namespace, {objects} will land in \"default\" (see --default-namespace)"));
    }
}

fn note_expression(object: Option<String>, delivery: &Delivery) {
    let has_values = match delivery {
        Delivery::Work(work) => work.spec.template.has_values(),
        Delivery::Set(set) => set.spec.has_values(),
    };
    if let Some(object) = object.filter(|_| !has_values) {
        output::hint(&format!(
            "{object} has ${{{{ … }}}}, which stays as it is without --substitute, --values or --set"
        ));
    }
}

/// Warns if the bundle is suspended, is paused, or matches no member. The last check is skipped if the members cannot
/// be listed.
async fn warn_if_idle(hub: &Server, delivery: &Delivery) {
    if delivery.is_suspended() {
        let or_schedule =
            if delivery.has_suspend_annotation() { "`" } else { " --for 2h`, or until its schedule wakes it" };
        output::hint(&format!("it stays suspended until `fleetcast resume {}{or_schedule}", delivery.name()));
    }
    if delivery.is_paused() {
        output::hint(&format!("delivery is paused until `fleetcast unpause {}`", delivery.name()));
    }
    let Ok(members) = hub.objects::<MemberCluster>().list(ListParams::default()).await else { return };
    let is_suspended = |member: &&MemberCluster| delivery.targets(member) && delivery.is_suspended_on(member);
    if let Some(member) = members.iter().find(is_suspended).filter(|_| !delivery.is_suspended()) {
        output::hint(&format!(
            "its workloads do not start on members that are suspended, such as {}",
            member.name_any()
        ));
    }
    if !members.iter().any(|member| delivery.targets(member)) {
        let names: Vec<String> = members.iter().map(ResourceExt::name_any).collect();
        output::warn(&format!("no member matches yet; namespace {:?} has {}", hub.namespace, some_of(&names)));
    }
}
