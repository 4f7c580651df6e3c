//! A preview as text. Each line of a change begins with `+` or `-`, so it reads as a diff wherever it is pasted.

use console::style;
use fleetcast_actors::api::{
    FieldChange, FieldOp, Membership, ObjectAction, ObjectChange, PreviewResult, PreviewStage,
};
use serde_json::Value;

use super::{Report, has_changes, has_errors};
use crate::cli::output::{count, members_in_full};
use crate::cli::preview::title_of;
use crate::messages::{safe, some_of};

pub(super) fn lines(Report { name, status, .. }: &Report) -> Vec<String> {
    let mut blocks = Vec::new();
    let mut results = Vec::from_iter(&status.results);
    results.sort_by_key(|result| (!has_errors(result), result.not_checked.is_none(), !has_changes(result)));
    blocks.extend(results.into_iter().map(result_lines));

    let mut end = Vec::new();
    if status.results.iter().any(has_changes) && !status.stages.is_empty() {
        let stages = status.stages.iter().zip(1..).map(|(stage, number)| stage_line(number, stage));
        blocks.push([style("Stages, in order:").bold().to_string()].into_iter().chain(stages).collect());
    }
    end.extend(status.warnings.iter().map(|warning| format!("Note: {}.", safe(warning))));
    if status.trimmed {
        end.push("Note: some detail is left out, since the result is too large for the hub.".to_owned());
    }
    end.push(format!("{}: {}", style(name).bold(), totals(&status.results)));
    blocks.push(end);
    blocks.join(&String::new())
}

fn totals(results: &[PreviewResult]) -> String {
    let members = |test: &dyn Fn(&PreviewResult) -> bool| -> usize {
        results.iter().filter(|result| test(result)).map(|result| result.clusters.len()).sum()
    };
    let removals: usize = results.iter().map(|result| result.summary.removals as usize * result.clusters.len()).sum();
    let parts = [
        (members(&|result| result.membership == Membership::Join), "would join"),
        (members(&|result| result.membership == Membership::Leave), "would leave"),
        (members(&has_errors), "would fail"),
        (members(&|result| result.not_checked.is_some()), "not checked"),
    ];
    let mut all = vec![format!("{} of {} would change", members(&has_changes), count(members(&|_| true), "member"))];
    all.extend(parts.iter().filter(|(number, _)| *number > 0).map(|(number, what)| format!("{number} {what}")));
    all.extend((removals > 0).then(|| format!("{} would be deleted", count(removals, "object"))));
    all.join("; ")
}

fn stage_line(number: usize, stage: &PreviewStage) -> String {
    let mut parts = vec![some_of(&stage.clusters)];
    parts.extend(stage.approval.then(|| "after an approval".to_owned()));
    parts.extend((stage.clusters.len() > 1).then(|| format!("{} at a time", stage.max_concurrent)));
    parts.extend(stage.soak.iter().map(|soak| format!("then a soak of {soak}")));
    safe(&format!("  {number}. {}: {}", stage.name, parts.join("; ")))
}

fn result_lines(result: &PreviewResult) -> Vec<String> {
    let members = style(safe(&members_in_full(&result.clusters))).bold();
    let membership = match result.membership {
        Membership::Join => ", joining",
        Membership::Leave => ", leaving",
        _ => "",
    };
    let headline = match (&result.not_checked, &result.error) {
        (Some(why), _) => format!(" {}: {}", style("not checked").yellow(), safe(why)),
        (_, Some(why)) => format!(" {}: {}", style("would fail").red(), safe(why)),
        _ if result.summary.changes == 0 => " no object changes".to_owned(),
        _ => String::new(),
    };
    let mut lines = vec![format!("{members}{membership}:{headline}")];
    lines.extend(result.objects.iter().flat_map(object_lines));
    let omitted = (result.summary.changes as usize).saturating_sub(result.objects.len());
    lines.extend((omitted > 0).then(|| format!("  and {} that there is no room for", count(omitted, "change"))));
    lines.extend(result.notes.iter().map(|note| format!("  Note: {}.", safe(note))));
    lines
}

fn object_lines(change: &ObjectChange) -> Vec<String> {
    let (sign, verb) = match change.action {
        ObjectAction::Create => ('+', "create"),
        ObjectAction::Adopt => ('~', "adopt"),
        ObjectAction::Recreate => ('!', "re-create"),
        ObjectAction::RunHook => ('>', "run the hook"),
        ObjectAction::Prune => ('-', "prune"),
        ObjectAction::Orphan => ('~', "orphan"),
        ObjectAction::HandOver => ('~', "hand over"),
        _ => ('~', "change"),
    };
    let event = change.event.as_ref().map(|event| format!(" ({event})")).unwrap_or_default();
    let mut lines = vec![style(signed(sign, &format!(" {verb} {}{event}", title_of(change)))).bold().to_string()];
    lines.extend(change.error.iter().map(|why| signed('!', &format!("     would fail: {why}"))));
    lines.extend(change.message.iter().map(|message| signed(' ', &format!("     {message}"))));
    lines.extend(change.fields.iter().flat_map(|field| field_lines(field, change.kind == "Secret")));
    lines
}

fn field_lines(FieldChange { op, path, before, after, lines, .. }: &FieldChange, is_secret: bool) -> Vec<String> {
    if let Some(diff) = lines {
        let of_text = diff.lines().map(|line| match line.split_at_checked(1) {
            Some((sign @ ("+" | "-" | " "), text)) => {
                signed(sign.chars().next().unwrap_or(' '), &format!("       {text}"))
            }
            _ => signed(' ', &format!("       {line}")),
        });
        return [signed(' ', &format!("     {path}:"))].into_iter().chain(of_text).collect();
    }
    let values = [('-', before), ('+', after)].into_iter();
    let shown = Vec::from_iter(
        values.flat_map(|(sign, value)| value.iter().flat_map(move |value| value_lines(sign, path, value))),
    );
    if !shown.is_empty() {
        return shown;
    }
    let sign = match op {
        FieldOp::Add => '+',
        FieldOp::Remove => '-',
        _ => '~',
    };
    vec![signed(sign, &format!("     {path}: {}", if is_secret { "(masked)" } else { "(not shown)" }))]
}

fn value_lines(sign: char, path: &str, value: &Value) -> Vec<String> {
    let yaml = serde_saphyr::to_string(value).unwrap_or_else(|_| value.to_string());
    let is_nested =
        value.as_object().is_some_and(|map| !map.is_empty()) || value.as_array().is_some_and(|list| !list.is_empty());
    let (first, rest) = if is_nested { ("", yaml.as_str()) } else { yaml.split_once('\n').unwrap_or((&yaml, "")) };
    let below = rest.lines().map(|line| signed(sign, &format!("       {line}")));
    [signed(sign, format!("     {path}: {first}").trim_end())].into_iter().chain(below).collect()
}

fn signed(sign: char, text: &str) -> String {
    let line = style(format!("{sign}{}", safe(text)));
    match sign {
        '+' => line.green(),
        '-' | '!' => line.red(),
        '~' => line.yellow(),
        _ => line,
    }
    .to_string()
}
