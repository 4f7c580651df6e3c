//! The library's modules import only downwards, and the topics within `rules/` import each other in no cycle.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

/// A module may import only the modules after it.
const LAYERS: [&str; 16] = [
    "internal",
    "controller",
    "election",
    "fleet",
    "hub",
    "workset",
    "cluster",
    "work",
    "context",
    "informer",
    "hub_api",
    "rules",
    "client",
    "object",
    "runtime",
    "api",
];

/// These import no layer, and no layer imports them.
const APART: [&str; 2] = ["sandbox", "doc_pages"];

/// A path from the root of the crate, such as `["rules", "prune", "Action"]`.
type ItemPath = Vec<String>;

struct Import {
    file: PathBuf,
    from: ItemPath,
    to: ItemPath,
}

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).expect("a source folder").map(|entry| entry.expect("a folder entry").path());
    let files = paths.flat_map(|path| if path.is_dir() { rust_files(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// Reads the path or `use` tree at the start of `text`, and adds each path in it to `paths`. Returns the rest of `text`.
fn read_tree<'a>(text: &'a str, mut path: ItemPath, paths: &mut Vec<ItemPath>) -> &'a str {
    let text = text.trim_start();
    if let Some(mut rest) = text.strip_prefix('{') {
        loop {
            rest = read_tree(rest, path.clone(), paths);
            // This also skips `as name` and `*`.
            let (item_end, after) = rest.split_at(rest.find([',', '}']).expect("a closing brace") + 1);
            rest = after;
            if item_end.ends_with('}') {
                return rest;
            }
        }
    }
    let (name, rest) = text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()));
    match name {
        "" if !rest.starts_with('*') => return rest,
        "crate" => path.clear(),
        "super" => path.truncate(path.len().saturating_sub(1)),
        "" | "self" => {}
        _ => path.push(name.to_owned()),
    }
    if let Some(rest) = rest.strip_prefix("::") {
        return read_tree(rest, path, paths);
    }
    paths.push(path);
    rest
}

/// Each path that starts with `crate::` or `super::` in the code of `module`.
fn imports_in(source: &str, module: &ItemPath) -> Vec<ItemPath> {
    let code: Vec<&str> = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let code = code.join("\n");
    let (main, tests) = code.split_once("mod tests {").unwrap_or((&code, ""));
    let tests_module = [module.as_slice(), &["tests".to_owned()]].concat();
    let mut paths = Vec::new();
    for (mut text, module) in [(main, module), (tests, &tests_module)] {
        while let Some(start) = ["crate::", "super::"].iter().filter_map(|root| text.find(root)).min() {
            text = read_tree(&text[start..], module.clone(), &mut paths);
        }
    }
    paths
}

fn all_imports() -> Vec<Import> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("actors/src");
    let mut imports = Vec::new();
    for path in rust_files(&root) {
        let file = path.strip_prefix(&root).expect("a file below the root").to_owned();
        let mut from: ItemPath = file.with_extension("").iter().map(|part| part.to_string_lossy().into()).collect();
        from.pop_if(|name| name == "mod");
        let source = fs::read_to_string(&path).expect("a source file");
        for to in imports_in(&source, &from) {
            imports.push(Import { file: file.clone(), from: from.clone(), to });
        }
    }
    imports
}

#[test]
fn every_form_of_import_is_found() {
    let source = "
        // crate::comment
        use crate::{a::{self, B as C}, d::*, e};
        fn f() { super::super::g::h(); }
        mod tests { use super::i; }
    ";
    let paths = imports_in(source, &["x", "y", "z"].map(String::from).into());
    let paths: Vec<_> = paths.iter().map(|path| path.join("::")).collect();
    assert_eq!(paths, ["a", "a::B", "d", "e", "x::g::h", "x::y::z::i"]);
}

#[test]
fn modules_import_only_downwards() {
    let layer = |module: &str| LAYERS.iter().position(|layer| *layer == module);
    let mut wrong = BTreeSet::new();
    for Import { file, from, to } in all_imports() {
        let (from, to) = (from[0].as_str(), to[0].as_str());
        assert!(layer(from).is_some() || APART.contains(&from), "add the module {from} to LAYERS");
        let is_downwards = layer(from).zip(layer(to)).is_some_and(|(from, to)| from < to);
        if from != to && !is_downwards {
            wrong.insert(format!("{} imports {to}", file.display()));
        }
    }
    assert!(wrong.is_empty(), "these imports do not go down {LAYERS:?}: {wrong:#?}");
}

#[test]
fn the_topics_of_rules_have_no_cycle() {
    let mut topics: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for Import { from, to, .. } in all_imports() {
        if let ([from_layer, from, ..], [to_layer, to, ..]) = (from.as_slice(), to.as_slice())
            && from_layer == "rules"
            && to_layer == "rules"
            && from != to
        {
            topics.entry(from.clone()).or_default().insert(to.clone());
        }
    }
    assert!(!topics.is_empty(), "no import between topics was found");
    // Keep removing the topics that import no remaining topic. What is left is in a cycle, or imports a cycle.
    while let Some((leaf, _)) = topics.iter().find(|(_, imported)| !imported.iter().any(|to| topics.contains_key(to))) {
        topics.remove(&leaf.clone());
    }
    assert!(topics.is_empty(), "these topics contain a cycle: {topics:#?}");
}
