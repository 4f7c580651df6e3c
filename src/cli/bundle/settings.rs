//! The flags for a Work's settings and a set's rollout. An omitted flag leaves its field unchanged.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use fleetcast_actors::api::{OnConflict, OnDelete, OnDrift, Rollout, WorkTemplate};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::de::value::StrDeserializer;
use serde::de::{DeserializeOwned, IntoDeserializer};

use crate::cli::delivery::{self, Name};
use crate::cli::output;
use crate::cli::server::Server;
use crate::names;

#[derive(clap::Args)]
#[command(next_help_heading = "Settings (on an update, one that is left out keeps its value)")]
pub struct Settings {
    /// The members' namespace for manifests that name none [default: default]
    #[arg(long, value_name = "NAME", value_parser = names::label)]
    default_namespace: Option<String>,
    /// Create the default namespace on members that lack it
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    create_namespace: Option<bool>,
    /// Deliver no change until these are Ready on the member: NAME, work/NAME or workset/NAME
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    depends_on: Vec<Name>,
    /// Drop the dependencies of an earlier --depends-on
    #[arg(long, conflicts_with = "depends_on")]
    no_dependencies: bool,
    /// What to do when an object exists and is not ours [default: Refuse]
    #[arg(long, value_name = "POLICY", ignore_case = true)]
    #[arg(value_parser = policy::<OnConflict>(&["Refuse", "Adopt", "AdoptIfSame"]))]
    on_conflict: Option<OnConflict>,
    /// What to do when someone changes or deletes what was applied [default: Correct]
    #[arg(long, value_name = "POLICY", ignore_case = true, value_parser = policy::<OnDrift>(&["Correct", "Report"]))]
    on_drift: Option<OnDrift>,
    /// What to do with an object that is no longer wanted [default: Delete]
    #[arg(long, value_name = "POLICY", ignore_case = true, value_parser = policy::<OnDelete>(&["Delete", "Orphan"]))]
    on_delete: Option<OnDelete>,
    /// Store the bundle but deliver nothing, until --paused=false
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    paused: Option<bool>,
    /// Update this many members of a stage at a time, such as 2 or 25%, going on only as they become Ready
    #[arg(long, value_name = "N", conflicts_with = "cluster", value_parser = count_or_percentage)]
    max_concurrent: Option<IntOrString>,
    /// Update members in the order of this label's values, by default one at a time
    #[arg(long, value_name = "KEY", conflicts_with = "cluster", value_parser = names::label_key)]
    order_by_label: Option<String>,
    /// Update all members at once, as a new WorkSet does
    #[arg(long, conflicts_with_all = ["cluster", "max_concurrent", "order_by_label"])]
    all_at_once: bool,
}

impl Settings {
    /// Finds out whether each bare name in `--depends-on` is a Work or a WorkSet, and warns of those that are neither yet.
    pub async fn look_up_dependencies(&mut self, hub: &Server) -> Result<(), delivery::Error> {
        for name in &mut self.depends_on {
            match name.find(hub).await {
                Ok(found) => *name = Name::of(&found),
                Err(error @ delivery::Error::NotFound { .. }) => {
                    output::warn(&format!("nothing is delivered until this dependency exists: {error}"));
                }
                Err(error) if name.is_bare() => return Err(error),
                Err(_) => {}
            }
        }
        Ok(())
    }

    /// `is_set` says whether the template is a WorkSet's. A bare name that was not found is taken for the same kind.
    pub fn edit_template(&self, template: &mut WorkTemplate, is_set: bool) {
        if self.no_dependencies || !self.depends_on.is_empty() {
            template.depends_on = self.depends_on.iter().map(|name| name.to_dependency(is_set)).collect();
        }
        template.create_namespace = self.create_namespace.unwrap_or(template.create_namespace);
        template.default_namespace = self.default_namespace.clone().or(template.default_namespace.take());
        template.on_conflict = self.on_conflict.unwrap_or(template.on_conflict);
        template.on_drift = self.on_drift.unwrap_or(template.on_drift);
        template.on_delete = self.on_delete.unwrap_or(template.on_delete);
        template.delivery_paused = self.paused.unwrap_or(template.delivery_paused);
    }

    pub fn edit_rollout(&self, rollout: &mut Option<Rollout>) {
        if self.all_at_once {
            *rollout = None;
        }
        if let Some(amount) = &self.max_concurrent {
            rollout.get_or_insert_default().max_concurrent = amount.clone();
        }
        if let Some(key) = &self.order_by_label {
            rollout.get_or_insert_default().order_by_label = Some(key.clone());
        }
    }
}

fn count_or_percentage(text: &str) -> Result<IntOrString, String> {
    let in_range = |text: &str, most| text.parse().ok().filter(|number| (1..=most).contains(number));
    let amount = match text.strip_suffix('%') {
        Some(percent) => in_range(percent, 100).map(|percent| IntOrString::String(format!("{percent}%"))),
        None => in_range(text, 1_000_000).map(IntOrString::Int),
    };
    amount.ok_or_else(|| "use a count from 1 to 1000000, or a percentage from 1% to 100%".to_owned())
}

/// Parses one of an API enum's `values`, ignoring case.
fn policy<T>(values: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(values).try_map(|typed| {
        let value = values.iter().find(|value| value.eq_ignore_ascii_case(&typed)).copied().unwrap_or_default();
        let deserializer: StrDeserializer<serde::de::value::Error> = value.into_deserializer();
        T::deserialize(deserializer)
    })
}
