//! Holds the direction of the layers that `docs/architecture.md` draws.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Every top-level module, from the top down. Each may use only those after it, so there is no cycle.
const LAYERS: &str = "fuzzing debug cli host server gateway socket service config text_file slots runtime inspect journal \
    agent tool batch machine model policy process strict_json memory shortage clock home error record limits sync";
/// They reach a lane only through the service.
const DOORS: [&str; 3] = ["server", "gateway", "socket"];
const BELOW_THE_SERVICE: [&str; 5] = ["runtime", "journal", "machine", "Relane", "Lane"];

/// The code of each top-level module, without its comments and tests.
fn modules() -> BTreeMap<String, String> {
    let entries = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap();
    let modules = entries.map(|entry| entry.unwrap().path());
    let modules =
        modules.map(|path| (path.file_stem().unwrap().to_str().unwrap().to_owned(), code_in(&path)));
    modules.filter(|(name, _)| !["lib", "main", "layers"].contains(&name.as_str())).collect()
}

fn code_in(path: &Path) -> String {
    if path.file_stem().is_some_and(|name| name == "tests") {
        String::new()
    } else if path.is_dir() {
        fs::read_dir(path).unwrap().map(|entry| code_in(&entry.unwrap().path())).collect()
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        let text = fs::read_to_string(path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        code.lines()
            .filter(|line| !line.trim_start().starts_with("//"))
            .flat_map(|line| [line, "\n"])
            .collect()
    } else {
        String::new()
    }
}

/// The names that follow `root`: `a` in `root::a::b`, and `a` and `B` in `root::{a, B}`.
fn names_under<'a>(root: &str, code: &'a str) -> BTreeSet<&'a str> {
    let first_word =
        |path: &'a str| path.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
    let names = code.split(root).skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').map(first_word).collect(),
        None => vec![first_word(rest)],
    });
    names.filter(|name| !name.is_empty()).collect()
}

/// The module that a name at the crate's root is, or comes from.
fn module_of(name: &'_ str) -> &'static str {
    let defines = |module: &&str| {
        *module == name
            || names_under(&format!("pub use self::{module}::"), include_str!("lib.rs")).contains(name)
    };
    let module = LAYERS.split_whitespace().find(defines).or((name == "tools").then_some("tool"));
    module.unwrap_or_else(|| panic!("`{name}` belongs to no layer"))
}

#[test]
fn each_module_uses_only_the_layers_below_it() {
    let depth = |name| LAYERS.split_whitespace().position(|layer| layer == module_of(name));
    let modules = modules();
    assert_eq!(modules.len(), LAYERS.split_whitespace().count());
    for (module, code) in &modules {
        for used in names_under("crate::", code) {
            assert!(depth(used) >= depth(module), "`{module}` uses `{used}`, which is above it");
        }
    }
}

#[test]
fn the_doors_reach_lanes_only_through_the_service() {
    let modules = modules();
    for door in DOORS {
        let used = names_under("crate::", &modules[door]);
        assert!(used.contains("service"));
        for name in BELOW_THE_SERVICE {
            assert!(!used.contains(name), "`{door}` uses `{name}`");
        }
        assert!(!modules[door].contains(".relane"), "`{door}` takes the executor out of the service");
    }
}

#[test]
fn only_the_storage_crate_knows_sled() {
    for (module, code) in modules() {
        assert!(!code.contains("SledStore") && !code.contains("sled::"), "`{module}` names sled");
    }
}
