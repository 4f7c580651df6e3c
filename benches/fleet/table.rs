//! The figures of one run, printed as Markdown.

use std::{collections::BTreeMap, fmt};

use crate::dialect::Dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contender {
    Fleetcast,
    OnKarmadaApi,
    KubeRs,
    KubeRsWithSelector,
    Peer,
}

impl Contender {
    const ALL: [Self; 5] = [Self::Fleetcast, Self::OnKarmadaApi, Self::KubeRs, Self::KubeRsWithSelector, Self::Peer];

    pub fn title(self) -> &'static str {
        match self {
            Self::Fleetcast => "Fleetcast",
            Self::OnKarmadaApi => "Fleetcast on Karmada's API",
            Self::KubeRs => "kube-rs",
            Self::KubeRsWithSelector => "kube-rs with a selector",
            Self::Peer => "Karmada",
        }
    }

    pub fn dialect(self) -> Dialect {
        if self == Self::Fleetcast { Dialect::Native } else { Dialect::Karmada }
    }
}

#[derive(Clone, Copy)]
pub enum Unit {
    Mebibytes,
    Bytes,
    Seconds,
    Milliseconds,
    Percent,
    Count,
    Times,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        let suffix = match self {
            Self::Mebibytes => " MiB",
            Self::Bytes => " B",
            Self::Seconds => " s",
            Self::Milliseconds => " ms",
            Self::Percent => "%",
            Self::Count => "",
            Self::Times => "×",
        };
        let decimals = match value.abs() {
            size if size >= 100.0 || size.fract() == 0.0 => 0,
            size if size >= 10.0 => 1,
            _ => 2,
        };
        format!("{value:.decimals$}{suffix}")
    }
}

pub struct Row {
    pub measure: String,
    pub unit: Unit,
    /// Whether the row is drawn in the chart.
    pub headline: bool,
    pub values: BTreeMap<Contender, f64>,
}

/// Each scenario's title and rows.
#[derive(Default)]
pub struct Table(pub Vec<(String, Vec<Row>)>);

pub struct Rows<'a>(&'a mut (String, Vec<Row>));

impl Table {
    pub fn scenario(&mut self, title: String) -> Rows<'_> {
        let at = self.0.iter().position(|(known, _)| *known == title).unwrap_or_else(|| {
            self.0.push((title, Vec::new()));
            self.0.len() - 1
        });
        Rows(&mut self.0[at])
    }
}

impl Rows<'_> {
    pub fn add(&mut self, measure: &str, contender: Contender, value: f64, unit: Unit) -> &mut Row {
        let (title, rows) = &mut *self.0;
        eprintln!("{title}: {measure}: {} {}", contender.title(), unit.show(value));
        let at = rows.iter().position(|row| row.measure == measure).unwrap_or_else(|| {
            rows.push(Row { measure: measure.to_owned(), unit, headline: false, values: BTreeMap::new() });
            rows.len() - 1
        });
        rows[at].values.insert(contender, value);
        &mut rows[at]
    }

    pub fn headline(&mut self, measure: &str, contender: Contender, value: f64, unit: Unit) {
        self.add(measure, contender, value, unit).headline = true;
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ran = |contender: &Contender| {
            self.0.iter().flat_map(|(_, rows)| rows).any(|row| row.values.contains_key(contender))
        };
        let columns: Vec<Contender> = Contender::ALL.into_iter().filter(ran).collect();
        let titles: Vec<_> = columns.iter().map(|contender| contender.title()).collect();
        writeln!(f, "| Scenario | {} |\n|---|{}", titles.join(" | "), "--:|".repeat(columns.len()))?;
        for (title, rows) in &self.0 {
            writeln!(f, "| **{title}** |{}", " |".repeat(columns.len()))?;
            for Row { measure, unit, values, .. } in rows {
                let cell = |contender: &Contender| match (values.get(contender), values.get(&Contender::Fleetcast)) {
                    (Some(value), Some(ours)) if *contender >= Contender::KubeRs && *ours > 0.0 => {
                        format!("{} ({:.1}×)", unit.show(*value), value / ours)
                    }
                    (value, _) => value.map(|value| unit.show(*value)).unwrap_or_default(),
                };
                writeln!(f, "| {measure} | {} |", columns.iter().map(cell).collect::<Vec<_>>().join(" | "))?;
            }
        }
        Ok(())
    }
}
