//! Tests of the lazy listing, which compare it with a sorted list of all files.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;

use futures::executor::block_on;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use tideload_base::paths::Pattern;
use tideload_base::{Error, FileVersion, Properties, Result};

use crate::remote::{Client, Moving, Remote};
use crate::{FileStream, Mount, Stores, merge_sorted, mount};

/// `-` and `.` sort before `/`, and `0` after it.
const NAMES: &[&str] = &["a", "a.b", "a-b", "a0", "a b", "ab", "b", "é", "_a", ".a"];

const GLOBS: &[&str] = &[
    "",
    "*",
    "**",
    "a",
    "a/",
    "a*",
    "*/a*",
    "**/a.b",
    "_*",
    "missing",
    "{b,a,a.b,a-b,a}",
    "{**/a,a*,*/b}",
];

/// A linear congruential generator, so that a seed always gives the same tree.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1);
        (self.0 >> 33) % limit
    }
}

/// Returns the paths of the files of a random tree, relative to its top.
fn random_tree(seed: u64) -> Vec<String> {
    let mut files = Vec::new();
    add_files("", 3, &mut Random(seed), &mut files);
    files
}

fn add_files(directory: &str, depth: usize, random: &mut Random, files: &mut Vec<String>) {
    for name in NAMES {
        match random.below(3) {
            0 => files.push(format!("{directory}{name}")),
            1 if depth > 1 => add_files(&format!("{directory}{name}/"), depth - 1, random, files),
            _ => {}
        }
    }
}

fn write_files(top: &Path, files: &[impl AsRef<Path>]) {
    for file in files {
        let path = top.join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "x").unwrap();
    }
}

fn put_object(objects: &InMemory, key: &str) {
    let path = object_store::path::Path::parse(key).unwrap();
    block_on(objects.put(&path, "x".into())).unwrap();
}

/// Mounts a remote store whose objects are in memory.
fn mount_objects(root: &str, objects: Arc<InMemory>) -> Mount {
    let client = Client::new(objects, Moving::ByCopy, Vec::new(), 1);
    mount(root, Arc::new(Remote::new(root.to_owned(), client)))
}

fn walk(glob: &str) -> FileStream {
    Stores::new(Properties::default()).walk(glob).unwrap()
}

fn locations(files: FileStream) -> Vec<String> {
    files.map(|file| file.unwrap().location).collect()
}

/// Tests every file against the glob, without walking any directory.
fn expected_locations(top: &str, files: &[String], glob: &str) -> Vec<String> {
    let mut matching = BTreeSet::new();
    for pattern in Pattern::parse(glob).unwrap() {
        for file in files {
            let location = format!("{top}/{file}");
            let Some(rest) = location.strip_prefix(&pattern.base) else {
                continue;
            };
            let is_below = pattern.base.ends_with('/') || rest.is_empty() || rest.starts_with('/');
            if is_below && pattern.admits(rest, false) {
                matching.insert(location);
            }
        }
    }
    matching.into_iter().collect()
}

fn check_globs(top: &str, files: &[String]) {
    for glob in GLOBS {
        let glob = format!("{top}/{glob}");
        let expected = expected_locations(top, files, &glob);
        assert_eq!(locations(walk(&glob)), expected, "{glob}");
    }
}

#[test]
fn a_local_walk_gives_the_sorted_listing() {
    for seed in 0..20 {
        let directory = tempfile::tempdir().unwrap();
        let top = directory.path().join(format!("seed-{seed}"));
        let files = random_tree(seed);
        write_files(&top, &files);
        check_globs(&format!("file://{}", top.display()), &files);
    }
}

#[test]
fn a_remote_walk_gives_the_sorted_listing() {
    let objects = Arc::new(InMemory::new());
    let _guard = mount_objects("memory://sorted", objects.clone());
    for seed in 0..20 {
        let files = random_tree(seed);
        for file in &files {
            put_object(&objects, &format!("seed-{seed}/{file}"));
        }
        check_globs(&format!("memory://sorted/seed-{seed}"), &files);
    }
}

#[test]
fn a_remote_name_can_be_both_a_file_and_a_directory() {
    let objects = Arc::new(InMemory::new());
    let _guard = mount_objects("memory://both", objects.clone());
    let keys = ["a", "a-b/c", "a.b", "a/c", "a0"];
    for key in keys {
        put_object(&objects, key);
    }
    let expected = keys.map(|key| format!("memory://both/{key}"));
    assert_eq!(locations(walk("memory://both/*")), expected);
}

#[test]
fn a_remote_walk_lists_only_a_few_directories_ahead() {
    let objects = Arc::new(InMemory::new());
    let _guard = mount_objects("memory://lazy", objects.clone());
    for directory in 100..200 {
        put_object(&objects, &format!("{directory}/a"));
    }
    let mut files = walk("memory://lazy/*");
    files.next().unwrap().unwrap();
    put_object(&objects, "199/late");
    assert_eq!(locations(files).last().unwrap(), "memory://lazy/199/late");
}

#[test]
fn a_local_walk_looks_at_nothing_before_it_is_reached() {
    let directory = tempfile::tempdir().unwrap();
    let top = directory.path();
    write_files(top, &["a", "b", "c/a"]);
    let mut files = walk(&format!("{}/*", top.display()));
    files.next().unwrap().unwrap();

    fs::write(top.join("b"), "longer").unwrap();
    write_files(top, &["c/late"]);
    assert_eq!(files.next().unwrap().unwrap().size, 6);
    assert_eq!(files.count(), 2);
}

#[test]
fn links_sort_as_their_targets_and_a_broken_one_ends_the_walk() {
    let directory = tempfile::tempdir().unwrap();
    let top = directory.path();
    write_files(top, &["_target/c", "a.b", "z"]);
    symlink("_target", top.join("a")).unwrap();
    symlink(".", top.join("circle")).unwrap();
    symlink("missing", top.join("d")).unwrap();

    let mut files = walk(&format!("{}/*", top.display()));
    assert!(files.next().unwrap().unwrap().location.ends_with("/a.b"));
    assert!(files.next().unwrap().unwrap().location.ends_with("/a/c"));
    let error = files.next().unwrap().unwrap_err();
    assert!(error.message.contains("cannot read"));
    assert!(files.next().is_none());
}

fn file(location: &str, size: u64) -> Result<FileVersion> {
    Ok(FileVersion {
        location: location.to_owned(),
        size,
        version: String::new(),
    })
}

fn stream(items: Vec<Result<FileVersion>>) -> FileStream {
    Box::new(items.into_iter())
}

#[test]
fn a_merge_takes_a_duplicate_from_the_first_stream() {
    let merged = merge_sorted(vec![
        stream(vec![file("b", 2), file("c", 2)]),
        stream(Vec::new()),
        stream(vec![file("a", 1), file("b", 1)]),
    ]);
    let merged: Vec<_> = merged.collect();
    assert_eq!(merged, [file("a", 1), file("b", 2), file("c", 2)]);
}

#[test]
fn a_merge_ends_with_the_first_error() {
    let failure = Err(Error::source("the listing failed"));
    let merged = merge_sorted(vec![
        stream(vec![file("a", 1), failure.clone()]),
        stream(vec![file("b", 1)]),
    ]);
    let merged: Vec<_> = merged.collect();
    assert_eq!(merged, [file("a", 1), failure]);
}

#[test]
fn a_merge_copes_with_as_many_streams_as_braces_can_give() {
    let mut streams = Vec::new();
    for number in (0..100_000).rev() {
        streams.push(stream(vec![file(&format!("{:05}", number / 2), 1)]));
    }
    let merged = locations(merge_sorted(streams));
    assert_eq!(merged.len(), 50_000);
    assert!(merged.is_sorted());
}
