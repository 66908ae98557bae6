//! Tests of mounted stores. Tests share the process's mounts, so each has a root of its own.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use tideload_base::paths::Pattern;
use tideload_base::{FileVersion, Output, Properties, Result, SourceFile};

use crate::{Move, Store, Stores, mount};

/// A store in which every directory holds the files `b` and `a`, and every file the same text.
struct Fixed(&'static str);

impl Store for Fixed {
    fn list(&self, pattern: &Pattern) -> Result<Vec<FileVersion>> {
        let mut files = Vec::new();
        for name in ["b", "a"] {
            files.push(FileVersion {
                location: format!("{}{name}", pattern.base),
                size: self.0.len() as u64,
                version: String::new(),
            });
        }
        Ok(files)
    }

    fn read(&self, _location: &str) -> Result<Bytes> {
        Ok(Bytes::from(self.0))
    }

    fn open(&self, _file: &FileVersion, _ahead: Range<u64>) -> Result<Arc<dyn SourceFile>> {
        unreachable!("these tests open no file")
    }

    fn output(&self, _scratch: &Path) -> Box<dyn Output> {
        unreachable!("these tests write no file")
    }

    fn rename(&self, _moves: &[Move]) -> Result<Vec<Move>> {
        unreachable!("these tests move no file")
    }

    fn delete(&self, _locations: &[String], _root: &str) -> Result<()> {
        unreachable!("these tests delete no file")
    }
}

fn read(stores: &Stores, location: &str) -> Result<Bytes> {
    stores.at(location)?.read(location)
}

#[test]
fn a_mount_serves_its_own_root_until_it_is_dropped() {
    let stores = Stores::new(Properties::default());
    let guard = mount("memory://one", Arc::new(Fixed("text")));
    assert_eq!(read(&stores, "memory://one/a").unwrap(), "text");
    assert!(stores.at("memory://one").is_ok());
    assert!(stores.at("memory://one-more/a").is_err());

    drop(guard);
    let error = read(&stores, "memory://one/a").unwrap_err();
    assert!(error.message.contains("memory:// is not supported"));
}

#[test]
fn the_newest_mount_of_a_root_serves_it() {
    let stores = Stores::new(Properties::default());
    let _older = mount("memory://two", Arc::new(Fixed("older")));
    let newer = mount("memory://two/", Arc::new(Fixed("newer")));
    assert_eq!(read(&stores, "memory://two/a").unwrap(), "newer");
    drop(newer);
    assert_eq!(read(&stores, "memory://two/a").unwrap(), "older");
}

#[test]
fn a_mounted_store_is_walked_in_order_and_reads_no_properties() {
    // This property cannot be resolved, so any store that read it would fail.
    let mut properties = Properties::default();
    let unset = "env:TIDELOAD_TEST_UNSET".to_owned();
    properties.0.insert("s3.secret_key".to_owned(), unset);
    let _guard = mount("memory://three", Arc::new(Fixed("text")));

    let files = Stores::new(properties).glob("memory://three/*").unwrap();
    let locations: Vec<&str> = files.iter().map(|file| file.location.as_str()).collect();
    assert_eq!(locations, ["memory://three/a", "memory://three/b"]);
}
