//! Promises that the repository makes about itself.

use std::fs;
use std::path::{Path, PathBuf};

use crate::lab::Lab;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn files_under(folder: &str) -> Vec<PathBuf> {
    let (mut files, mut pending) = (Vec::new(), vec![Path::new(ROOT).join(folder)]);
    while let Some(path) = pending.pop() {
        match fs::read_dir(&path) {
            Ok(entries) => pending.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => files.push(path),
        }
    }
    files
}

#[test]
fn the_examples_in_the_manual_are_valid() {
    let lab = Lab::new();
    lab.write("allowlists/example.toml", include_str!("../../allowlists/example.toml"));
    lab.write("social.txt", "social.example.com");
    let pages = files_under("docs")
        .into_iter()
        .chain(files_under("README.md"))
        .filter(|page| page.extension().is_some_and(|extension| extension == "md"))
        .map(|page| fs::read_to_string(page).unwrap());
    let text: String = pages.collect();
    let examples: Vec<_> =
        text.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(examples.len() >= 5);
    for example in examples {
        lab.write("example.toml", example);
        let flag = if example.contains("reason =") { "--allowlist" } else { "--config" };
        assert_eq!(lab.cli(&format!("check {flag} example.toml")).ok().err, "", "{example}");
    }
}

#[test]
fn modules_import_only_from_rows_below_their_own() {
    let table =
        include_str!("../../docs/architecture.md").lines().map(|line| line.split('|').collect::<Vec<_>>());
    let rows: Vec<(u8, &str)> =
        table.filter_map(|cells| Some((cells.get(1)?.trim().parse().ok()?, cells[2]))).collect();
    let row = |module: &str| {
        rows.iter().find(|(_, modules)| modules.contains(&format!("`{module}`"))).map(|(row, _)| *row)
    };

    for path in
        files_under("src").iter().filter(|path| path.extension().is_some_and(|extension| extension == "rs"))
    {
        let name = path.strip_prefix(ROOT).unwrap().to_str().unwrap();
        let [_, module, _, ..] = name.split('/').collect::<Vec<_>>()[..] else { continue };
        if name.contains("/tests") {
            continue;
        }
        let own = row(module).unwrap_or_else(|| panic!("{module} is not in the architecture note"));
        let source = fs::read_to_string(path).unwrap();
        for import in source.split("#[cfg(test)]\nmod tests {").next().unwrap().split("crate::").skip(1) {
            let targets = import
                .strip_prefix('{')
                .map_or(import.split([':', ';']).next(), |list| list.split('}').next());
            for target in targets.unwrap().split(", ").filter(|target| *target != module) {
                assert!(row(target).is_some_and(|row| row < own), "{name} imports {target}");
            }
        }
    }
}
