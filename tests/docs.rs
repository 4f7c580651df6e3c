//! No Rust block of the README or the docs is left out of the doctests.
#![cfg(test)]

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const DOC_PAGES: &str = "actors/src/doc_pages.rs";

/// The Markdown files in `folder` and below it, relative to the repository.
fn pages_in(folder: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(Path::new(ROOT).join(folder)).unwrap() {
        let entry = entry.unwrap();
        let path = folder.join(entry.file_name());
        if entry.path().is_dir() {
            pages.extend(pages_in(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
    pages
}

/// The text after the opening fence of each block that GitHub shows as Rust.
fn rust_labels(page: &str) -> Vec<&str> {
    let is_rust = |label: &&str| {
        let language = label.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
        ["rust", "rs"].contains(&language.to_lowercase().as_str())
    };
    let fences = page.lines().filter_map(|line| line.split_once("```").or_else(|| line.split_once("~~~")));
    fences.map(|(_, label)| label.trim_start_matches(['`', '~']).trim()).filter(is_rust).collect()
}

#[test]
fn every_rust_block_of_the_readme_and_the_docs_is_a_doctest() {
    let read = |path: &Path| fs::read_to_string(Path::new(ROOT).join(path)).unwrap();
    let doc_pages = read(DOC_PAGES.as_ref());
    let mut blocks = 0;
    for path in pages_in("docs".as_ref()).into_iter().chain(["README.md".into()]) {
        let include = format!(r#"#[doc = include_str!("../../{}")]"#, path.display());
        for label in rust_labels(&read(&path)) {
            assert_eq!(label, "rust", "{}: rustdoc may skip a block with another label", path.display());
            assert!(doc_pages.lines().any(|line| line == include), "add a module with {include} to {DOC_PAGES}");
            blocks += 1;
        }
    }
    assert_ne!(blocks, 0, "found no Rust block");
}

#[test]
fn a_rust_block_is_found_however_it_is_fenced() {
    let page = "```rust\n```\n  ~~~ Rust\n  ~~~\n> ````rs\n> ````\n```rust,ignore\n```\n```rst\n```\n```sh\n```\n";
    assert_eq!(rust_labels(page), ["rust", "Rust", "rs", "rust,ignore"]);
}
