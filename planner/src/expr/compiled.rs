//! Keeps what patterns, paths and zones compile to. They are arguments like any other, but nearly
//! always constants.

use std::cell::RefCell;
use std::rc::Rc;
use std::str::FromStr;
use std::thread::LocalKey;

use regex::Regex;
use tideload_formats::JsonPath;
use tideload_formats::convert::{TimePattern, Zone};

/// A thread keeps this many texts of each kind.
const KEPT: usize = 8;

/// A text, and what it compiled to if it is valid.
struct Entry<T> {
    text: String,
    compiled: Option<Rc<T>>,
}

/// The texts that a thread used last, with the latest first.
type Recent<T> = RefCell<Vec<Entry<T>>>;

thread_local! {
    static REGEXES: Recent<Regex> = const { RefCell::new(Vec::new()) };
    static PATHS: Recent<JsonPath> = const { RefCell::new(Vec::new()) };
    static PATTERNS: Recent<TimePattern> = const { RefCell::new(Vec::new()) };
    static ZONES: Recent<Zone> = const { RefCell::new(Vec::new()) };
}

pub(super) fn regex(text: &str) -> Option<Rc<Regex>> {
    compiled(&REGEXES, text)
}

pub(super) fn json_path(text: &str) -> Option<Rc<JsonPath>> {
    compiled(&PATHS, text)
}

pub(super) fn time_pattern(text: &str) -> Option<Rc<TimePattern>> {
    compiled(&PATTERNS, text)
}

pub(super) fn zone(text: &str) -> Option<Zone> {
    compiled(&ZONES, text).as_deref().copied()
}

fn compiled<T: FromStr>(recent: &'static LocalKey<Recent<T>>, text: &str) -> Option<Rc<T>> {
    recent.with_borrow_mut(|entries| {
        match entries.iter().position(|entry| entry.text == text) {
            // A call has at most two of one kind, which would otherwise swap places on every row.
            Some(place @ ..2) => return entries[place].compiled.clone(),
            Some(place) => entries[..=place].rotate_right(1),
            None => {
                let entry = Entry {
                    text: text.to_owned(),
                    compiled: text.parse().ok().map(Rc::new),
                };
                entries.truncate(KEPT - 1);
                entries.insert(0, entry);
            }
        }
        entries[0].compiled.clone()
    })
}
