//! No two top-level modules of a crate import each other, directly or through others.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

const CRATES: &[&str] = &["cli", "executor", "frontend-proxy", "shared"];

/// Each top-level module, with those that it imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

#[test]
fn no_crate_has_a_circle() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let circles = CRATES.iter().filter_map(|name| {
        let imports = imports(&workspace.join(name).join("src"));
        let is_read = imports.values().any(|used| !used.is_empty());
        assert!(is_read, "found no imports in {name}");
        Some(format!("{name}: {}", circle(&imports)?.join(" -> ")))
    });
    let circles: Vec<_> = circles.collect();
    assert!(circles.is_empty(), "{}", circles.join("\n"));
}

#[test]
fn a_circle_through_a_grouped_import_is_found() {
    let modules = [
        ("a", "use crate::{b::{X, d}, e};"),
        ("b", "fn f() { crate::c::g() }"),
        ("c", "use crate::a::Y;"),
    ];
    let mut imports: Imports = modules
        .map(|(name, code)| (name.into(), names_after_crate(code)))
        .into();
    assert_eq!(imports["a"], ["b", "e"].map(String::from).into());
    assert_eq!(circle(&imports).unwrap(), ["a", "b", "c", "a"]);
    imports.remove("c");
    assert_eq!(circle(&imports), None);
}

fn imports(src: &Path) -> Imports {
    let mut sources = BTreeMap::new();
    for entry in fs::read_dir(src).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let source: &mut String = sources.entry(name).or_default();
        source.push_str(&code(&path));
    }
    let root = ["main", "lib"]
        .map(|name| sources.remove(name).unwrap_or_default())
        .concat();
    // An item that the root passes on counts as its module's.
    let mut homes: BTreeMap<&str, &str> = BTreeMap::new();
    for statement in root.split("use ").skip(1) {
        let mut words = words(statement.split(';').next().unwrap());
        let module = words.find(|word| !["crate", "self"].contains(word));
        if let Some(module) = module.filter(|&module| sources.contains_key(module)) {
            homes.extend(words.map(|item| (item, module)));
        }
    }
    homes.extend(sources.keys().map(|name| (&**name, &**name)));
    let imports = sources.iter().map(|(name, code)| {
        let used = names_after_crate(code);
        let used = used.iter().filter_map(|used| homes.get(&**used));
        let others = used.filter(|&used| used != name).map(ToString::to_string);
        (name.clone(), others.collect())
    });
    imports.collect()
}

/// All the Rust in a file or folder, without its comment lines.
fn code(path: &Path) -> String {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries.map(|entry| code(&entry.unwrap().path())).collect();
    }
    if path.extension().is_none_or(|extension| extension != "rs") {
        return String::new();
    }
    let text = fs::read_to_string(path).unwrap();
    let lines = text.split_inclusive('\n');
    lines
        .filter(|line| !line.trim_start().starts_with("//"))
        .collect()
}

/// The first name of each path from the crate's root.
fn names_after_crate(code: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for path in code.split("crate::").skip(1) {
        names.extend(words(path).next().map(String::from));
        let mut depth = 0;
        for (at, letter) in path.char_indices() {
            match letter {
                '{' => depth += 1,
                '}' => depth -= 1,
                ',' if depth == 1 && !path[at + 1..].trim_start().starts_with('}') => {
                    names.extend(words(&path[at..]).next().map(String::from));
                }
                _ => {}
            }
            if depth <= 0 {
                break;
            }
        }
    }
    names
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let parts = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    parts.filter(|word| !word.is_empty())
}

/// The modules of one circle, with the first again at the end.
fn circle(imports: &Imports) -> Option<Vec<&str>> {
    // What imports nothing that is left is in no circle.
    let mut left: BTreeSet<&str> = imports.keys().map(String::as_str).collect();
    let next = |left: &BTreeSet<&str>, module: &str| {
        let mut used = imports[module].iter().map(String::as_str);
        used.find(|used| left.contains(used))
    };
    while let Some(&leaf) = left.iter().find(|module| next(&left, module).is_none()) {
        left.remove(leaf);
    }
    let mut walk = vec![*left.first()?];
    loop {
        let step = next(&left, walk.last()?)?;
        let start = walk.iter().position(|&module| module == step);
        walk.push(step);
        if let Some(start) = start {
            return Some(walk.split_off(start));
        }
    }
}
