//! Every relative link in the manual leads to a file that exists, and to a heading in it.

#![cfg(test)]

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn pages_under(folder: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            pages.extend(pages_under(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
    pages
}

/// The lines outside fenced code blocks.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    let mut in_code = false;
    page.lines().filter(move |line| {
        let is_fence = line.trim_start().starts_with("```");
        in_code ^= is_fence;
        !in_code && !is_fence
    })
}

/// The targets of inline links and images, without those that have a URL scheme.
fn relative_links(page: &str) -> impl Iterator<Item = &str> {
    let outside_code_spans = prose(page).flat_map(|line| line.split('`').step_by(2));
    outside_code_spans
        .flat_map(|text| text.split("](").skip(1))
        .filter_map(|rest| Some(rest.split_once(')')?.0))
        .filter(|target| !target.contains(':'))
}

/// The anchors that GitHub gives the headings.
fn anchors(page: &str) -> impl Iterator<Item = String> {
    let headings = prose(page).filter_map(|line| line.strip_prefix('#')?.trim_start_matches('#').strip_prefix(' '));
    headings.map(|heading| {
        heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    })
}

/// Why `link`, as written on `page`, leads nowhere.
fn fault(page: &Path, link: &str) -> Option<&'static str> {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.parent().unwrap().join(file) };
    if !target.exists() {
        return Some("no such file");
    }
    let found = anchor.is_empty() || anchors(&fs::read_to_string(target).unwrap()).any(|known| known == anchor);
    (!found).then_some("no such heading")
}

#[test]
fn every_link_leads_somewhere() {
    let root = Path::new(ROOT).canonicalize().unwrap();
    let mut pages = pages_under(&root.join("docs"));
    pages.extend(["README.md", "ARCHITECTURE.md", "CONTRIBUTING.md"].map(|name| root.join(name)));

    let mut broken = Vec::new();
    for page in pages {
        for link in relative_links(&fs::read_to_string(&page).unwrap()) {
            broken.extend(fault(&page, link).map(|fault| format!("{}: {link}: {fault}", page.display())));
        }
    }
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}

#[test]
fn links_and_headings_are_found_outside_code_only() {
    let page = "# `plan`, and \"more\"\n\
                [`a`](a.md#b), ![c](c.svg), `[d](d.md)`, [e](https://example.com)\n\
                ```sh\n# a comment with [f](f.md)\n```\n\
                ## Start-up\n";
    assert_eq!(relative_links(page).collect::<Vec<_>>(), ["a.md#b", "c.svg"]);
    assert_eq!(anchors(page).collect::<Vec<_>>(), ["plan-and-more", "start-up"]);
}

#[test]
fn a_missing_file_or_heading_is_a_fault() {
    let readme = Path::new(ROOT).join("README.md");
    assert_eq!(fault(&readme, "#berth"), None);
    assert_eq!(fault(&readme, "#absent"), Some("no such heading"));
    assert_eq!(fault(&readme, "docs/absent.md"), Some("no such file"));
}
