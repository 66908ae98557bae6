//! A store in memory. Any request to it may fail, lose its reply, or be the last thing that the process does.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use tideload_base::paths::Pattern;
use tideload_base::{Error, ErrorKind, FileVersion, Output, Receipt, Result, Slot, SourceFile};
use tideload_stores::{Move, Store};

use super::world::{State, World};

#[derive(Clone)]
pub struct MemoryStore(pub World);

fn unavailable(cause: &str) -> Error {
    Error::new(ErrorKind::Unavailable, cause)
}

impl MemoryStore {
    fn request<T>(&self, name: &str, serve: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut state = self.0.state();
        if !state.is_on_own_thread() {
            return serve(&mut state);
        }
        if state.is_killed {
            return Err(unavailable("the process is dead"));
        }
        state.record(name);
        // The statement makes few requests, and they are the ones that commit.
        let weight = if state.is_in_worker { 0.3 } else { 8.0 };
        let mut reply = if state.strikes("refused request", weight) {
            Err(unavailable("the store failed"))
        } else {
            serve(&mut state)
        };
        if state.strikes("lost reply", weight) {
            reply = Err(unavailable("the reply was lost"));
        }
        state.is_killed = state.strikes("crash at a request", weight);
        drop(state);
        self.0.die_if_killed();
        reply
    }
}

fn bytes_at(state: &State, location: &str) -> Result<Bytes> {
    match state.files.get(location) {
        Some(file) => Ok(file.bytes.clone()),
        None => Err(Error::new(
            ErrorKind::Storage,
            format_args!("{location} does not exist"),
        )),
    }
}

impl Store for MemoryStore {
    fn list(&self, pattern: &Pattern) -> Result<Vec<FileVersion>> {
        self.request("list", |state| {
            let mut found = Vec::new();
            for (location, file) in &state.files {
                if location
                    .strip_prefix(&pattern.base)
                    .is_some_and(|rest| pattern.admits(rest, false))
                {
                    let size = file.bytes.len() as u64;
                    found.push(FileVersion {
                        location: location.clone(),
                        size,
                        version: file.version.to_string(),
                    });
                }
            }
            Ok(found)
        })
    }

    fn open(&self, file: &FileVersion, _: Range<u64>) -> Result<Arc<dyn SourceFile>> {
        Ok(Arc::new(self.request("open", |state| {
            bytes_at(state, &file.location)
        })?))
    }

    fn read(&self, location: &str) -> Result<Bytes> {
        self.request("read", |state| bytes_at(state, location))
    }

    fn output(&self, _: &Path) -> Box<dyn Output> {
        Box::new(MemoryOutput {
            store: self.clone(),
            unsynced: BTreeSet::new(),
        })
    }

    fn rename(&self, moves: &[Move]) -> Result<Vec<Move>> {
        let mut blocked = Vec::new();
        for step in moves {
            let is_moved = self.request("rename", |state| {
                let target = state
                    .files
                    .get(&step.to)
                    .map(|file| file.version.to_string());
                if target.is_some() && !state.files.contains_key(&step.from) {
                    return Ok(true);
                }
                if target.is_some_and(|version| !step.replaces.admits(&version)) {
                    return Ok(false);
                }
                bytes_at(state, &step.from)?;
                let file = state.files.remove(&step.from).unwrap();
                state.files.insert(step.to.clone(), file);
                Ok(true)
            })?;
            if !is_moved {
                blocked.push(step.clone());
            }
        }
        Ok(blocked)
    }

    fn delete(&self, locations: &[String], _: &str) -> Result<()> {
        self.request("delete", |state| {
            for location in locations {
                state.files.remove(location);
            }
            Ok(())
        })
    }
}

struct MemoryOutput {
    store: MemoryStore,
    unsynced: BTreeSet<String>,
}

impl Output for MemoryOutput {
    fn append(&mut self, location: &str, pieces: Vec<Bytes>, _: bool) -> Result<()> {
        self.unsynced.insert(location.to_owned());
        self.store.request("append", |state| {
            let before = bytes_at(state, location).unwrap_or_default();
            state.put(
                location,
                [&before[..], &pieces.concat()].concat().into(),
                false,
            );
            Ok(())
        })
    }

    fn reserve(&mut self, location: &str, length: u64) -> Result<Slot> {
        self.store.request("reserve", |state| {
            let mut bytes = bytes_at(state, location)?.to_vec();
            let offset = bytes.len().next_multiple_of(16) as u64;
            let end = (offset + length).next_multiple_of(16);
            bytes.resize(end as usize, 0);
            state.put(location, bytes.into(), false);
            Ok(Slot {
                location: location.to_owned(),
                offset,
                end,
                ..Slot::default()
            })
        })
    }

    fn fill(&mut self, slot: Slot, pieces: Vec<Bytes>) -> Result<Receipt> {
        self.store.request("fill", |state| {
            let mut bytes = bytes_at(state, &slot.location)?.to_vec();
            let part = pieces.concat();
            bytes[slot.offset as usize..][..part.len()].copy_from_slice(&part);
            state.put(&slot.location, bytes.into(), false);
            Ok(())
        })?;
        Ok(Receipt {
            location: slot.location,
            part: slot.part,
            tag: String::new(),
        })
    }

    fn sync(&mut self) -> Result<()> {
        self.store.request("sync", |state| {
            for location in &self.unsynced {
                state
                    .files
                    .get_mut(location)
                    .expect("a file is synced after it was deleted")
                    .is_durable = true;
            }
            Ok(())
        })?;
        self.unsynced.clear();
        Ok(())
    }
}

impl Drop for MemoryOutput {
    fn drop(&mut self) {
        let mut state = self.store.0.state();
        if !state.is_killed {
            state
                .files
                .retain(|location, _| !self.unsynced.contains(location));
        }
    }
}
