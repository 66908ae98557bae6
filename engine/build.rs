//! Digests the sources, so that the processes of a cluster can tell whether they are one build.

use std::hash::{DefaultHasher, Hasher};
use std::path::Path;
use std::{fs, io};

/// Feeds the Rust files below a directory to the hasher, in the order of their names.
fn digest(directory: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(directory)? {
        paths.push(entry?.path());
    }
    paths.sort();
    for path in paths {
        if path.is_dir() {
            digest(&path, hasher)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            hasher.write(&fs::read(path)?);
        }
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    let sources = [
        "src",
        "../planner/src",
        "../operators/src",
        "../base/src",
        "../catalog/src",
        "../formats/src",
        "../routing/src",
        "../stores/src",
    ];
    for directory in sources {
        // A packaged crate has only its own sources.
        if !Path::new(directory).is_dir() {
            continue;
        }
        println!("cargo::rerun-if-changed={directory}");
        digest(Path::new(directory), &mut hasher)?;
    }
    println!(
        "cargo::rustc-env=TIDELOAD_SOURCE_DIGEST={:08x}",
        hasher.finish() as u32
    );
    Ok(())
}
