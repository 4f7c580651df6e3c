//! `--selector`, in kubectl's syntax.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

pub fn parse(text: &str) -> Result<LabelSelector, String> {
    let labels = text.split(',').map(crate::cli::names::label_pair).collect::<Result<_, _>>()?;
    Ok(LabelSelector { match_labels: Some(labels), match_expressions: None })
}
