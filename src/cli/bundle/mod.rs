//! From flags and files to a Work or a WorkSet. `apply` and `diff` share this.

mod payloads;
mod render;
mod settings;
mod spec_file;
mod values;

use std::path::PathBuf;

use fleetcast_actors::api::{ManifestsSource, MemberCluster, Work, WorkSet, WorkSetSpec, WorkSpec, WorkTemplate};
use fleetcast_actors::internal::{ON_IMMUTABLE, RevisionContent};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::ListParams;

pub use self::payloads::Packed;
use self::render::{ChartTarget, RenderArgs};
use self::spec_file::SpecFile;
use super::delivery::{self, Delivery};
use super::files::{self, Manifest};
use super::server::Server;
use super::{Outcome, output, revisions};
use crate::connection::ConnectionArgs;
use crate::messages::some_of;
use crate::names;

#[derive(Debug, thiserror::Error)]
pub enum Error {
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
    #[error("-f and --chart-values cannot both read standard input; give one of them a file")]
    StandardInputTwice,
    #[error(transparent)]
    SpecFile(#[from] spec_file::Error),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("members").required(true))]
#[command(group = clap::ArgGroup::new("input").required(true).multiple(true))]
pub struct BundleArgs {
    /// The name of the Work or WorkSet
    #[arg(value_parser = names::subdomain)]
    pub name: String,
    /// A YAML or JSON file, a folder of them, or - for standard input; may be repeated
    #[arg(short, long, value_name = "PATH", group = "input", value_hint = clap::ValueHint::AnyPath)]
    filename: Vec<PathBuf>,
    /// Also read the folders inside a folder
    #[arg(short = 'R', long)]
    recursive: bool,
    #[command(flatten)]
    render: RenderArgs,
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
    #[command(flatten)]
    settings: settings::Settings,
    #[command(flatten)]
    values: values::ValuesArgs,
}

/// What the files, the chart and the kustomization come to.
pub struct Input {
    pub packed: Packed,
    pub objects: Vec<ListedObject>,
    lacking_namespace: Vec<String>,
    with_expression: Option<String>,
}

/// What a manifest names, before any patch or value.
pub struct ListedObject {
    pub group: String,
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
    /// `name` is only the start of the object's name.
    pub has_generated_name: bool,
    pub may_be_recreated: bool,
    pub is_hook: bool,
}

impl BundleArgs {
    /// A mistake in a file is reported before the hub is asked anything. A chart has to wait for the hub.
    pub async fn read_and_connect(&mut self, connection: &ConnectionArgs) -> Outcome<(Input, Server)> {
        let input = if self.render.has_chart() { None } else { Some(self.read(None).await?) };
        let hub = Server::new(connection.config()?).await?;
        let input = match input {
            Some(input) => input,
            None => self.read(Some(&hub)).await?,
        };
        self.settings.look_up_dependencies(&hub).await?;
        Ok((input, hub))
    }

    /// Without `hub`, a chart is rendered as for a first `apply`.
    pub async fn read(&mut self, hub: Option<&Server>) -> Outcome<Input> {
        if self.cluster.is_none() && self.name.len() > 63 {
            return Err(Error::LongName.into());
        }
        if self.has_manifests_on_standard_input() && self.render.reads_standard_input() {
            return Err(Error::StandardInputTwice.into());
        }
        self.values.read_files()?;
        self.spec_file = self.spec.as_ref().map(|path| SpecFile::read(path, self.cluster.is_none())).transpose()?;
        let mut rendered = Vec::from_iter(self.render.kustomize()?);
        if self.render.has_chart() {
            rendered.extend(self.render.helm(&self.chart_target(hub).await?)?);
        }
        let bundle = files::read(&rendered, &self.filename, self.recursive)?;
        bundle.warnings.iter().for_each(|warning| output::warn(warning));
        let manifests = bundle.manifests;
        Ok(Input {
            objects: manifests.iter().map(ListedObject::of).collect(),
            lacking_namespace: files::without_namespace(&manifests).into_iter().map(Manifest::title).collect(),
            with_expression: manifests.iter().find(|manifest| manifest.seems_to_use_values()).map(Manifest::title),
            packed: payloads::pack(manifests)?,
        })
    }

    pub fn reads_standard_input(&self) -> bool {
        self.has_manifests_on_standard_input() || self.render.reads_standard_input()
    }

    fn has_manifests_on_standard_input(&self) -> bool {
        self.filename.iter().any(|path| path.as_os_str() == "-")
    }

    /// An update that leaves out `--default-namespace` keeps the stored one, so the chart must be rendered for that.
    async fn chart_target(&self, hub: Option<&Server>) -> Outcome<ChartTarget<'_>> {
        let (current, members) = match hub {
            Some(hub) => match hub.objects::<MemberCluster>().list(ListParams::default()).await {
                Err(error) if error.is_denial() => (self.current(hub).await?, Vec::new()),
                members => (self.current(hub).await?, members?),
            },
            None => (None, Vec::new()),
        };
        let delivery = self.desired(current, &Packed::default(), &[])?;
        let targeted = members.into_iter().filter(|member| delivery.targets(member));
        Ok(ChartTarget {
            release: &self.name,
            namespace: delivery.template().default_namespace.clone().unwrap_or_else(|| "default".to_owned()),
            kubernetes_versions: targeted.filter_map(|member| member.status?.kubernetes_version).collect(),
        })
    }

    /// Puts the bundle and the flags into `current`, or into a new object. Other fields are kept, such as a suspension,
    /// labels and a set's overrides.
    pub fn desired(
        &self,
        current: Option<Delivery>,
        packed: &Packed,
        payload_names: &[String],
    ) -> Result<Delivery, Error> {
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

    /// The existing Work or WorkSet of this name. If both exist, prefers the kind that the flags ask for.
    pub async fn current(&self, hub: &Server) -> Result<Option<Delivery>, delivery::Error> {
        let mut found = Delivery::named(hub, &self.name).await?;
        found.sort_by_key(|found| matches!(found, Delivery::Work(_)) == self.cluster.is_some());
        found.pop().map(Delivery::editable).transpose()
    }
}

impl ListedObject {
    fn of(manifest: &Manifest) -> Self {
        Self {
            group: manifest.group().to_owned(),
            kind: manifest.kind().to_owned(),
            namespace: manifest.namespace().map(str::to_owned),
            name: manifest.name().to_owned(),
            has_generated_name: manifest.has_generated_name(),
            is_hook: manifest.is_hook,
            may_be_recreated: manifest.annotation_keys().iter().any(|key| key == ON_IMMUTABLE),
        }
    }
}

impl Input {
    /// Points out what may not be meant.
    pub fn print_notes(&self, delivery: &Delivery) {
        if !self.lacking_namespace.is_empty() && delivery.template().default_namespace.is_none() {
            let objects = some_of(&self.lacking_namespace);
            output::hint(&format!("with no namespace, {objects} will land in \"default\" (see --default-namespace)"));
        }
        let has_values = match delivery {
            Delivery::Work(work) => work.spec.template.has_values(),
            Delivery::Set(set) => set.spec.has_values(),
        };
        if let Some(object) = self.with_expression.as_ref().filter(|_| !has_values) {
            output::hint(&format!(
                "{object} has ${{{{ … }}}}, which stays as it is without --substitute, --values or --set"
            ));
        }
    }
}
