//! The keys of the objects at one place in the rows. Most objects have the keys of the one before,
//! in the same order, so each key is first compared with the one that came next last time.

use foldhash::HashMap;

use super::scan::Row;

/// At most this many keys that match no name are reported.
const MAX_UNKNOWN_KEYS: usize = 10;
/// At most this many keys are remembered, beyond one for each name.
const MAX_OTHER_KEYS: usize = 512;
/// The number of the key that stands for the start of an object.
pub(super) const BEFORE_FIRST: usize = 0;

/// How a key is compared with the names.
#[derive(Clone, Copy)]
pub(super) enum Matching {
    /// The fields of a row match in any case, and with spaces around them.
    Fields,
    /// The members of a struct match in any case of their ASCII letters.
    Members,
}

pub(super) struct Keys {
    matching: Matching,
    /// The index of each name, by its lower case.
    names: HashMap<String, usize>,
    known: Vec<KnownKey>,
    /// The number of each known key, by its text.
    numbers: HashMap<Vec<u8>, usize>,
    /// The first keys that matched no name.
    pub unknown: Vec<String>,
}

struct KnownKey {
    spelling: Spelling,
    /// The index of the name that the key matches.
    name: Option<usize>,
    /// The number of the key that followed this one last time.
    next: usize,
}

/// A key with its quotes and its colon, as words that can be compared without a call.
struct Spelling {
    words: [u64; 4],
    /// The bits of `words` that count.
    masks: [u64; 4],
    length: usize,
}

/// A key that was read.
pub(super) struct FoundKey {
    pub number: usize,
    pub name: Option<usize>,
    pub value_start: usize,
}

impl Spelling {
    /// Nothing is spelled so.
    const NONE: Self = Self {
        words: [1; 4],
        masks: [0; 4],
        length: 0,
    };

    fn of(key: &[u8]) -> Self {
        let text = [b"\"", key, b"\":"].concat();
        if text.len() > 32 {
            return Self::NONE;
        }
        let mut spelling = Self {
            words: [0; 4],
            masks: [0; 4],
            length: text.len(),
        };
        for (index, byte) in text.into_iter().enumerate() {
            spelling.words[index / 8] |= u64::from(byte) << (index % 8 * 8);
            spelling.masks[index / 8] |= 0xff << (index % 8 * 8);
        }
        spelling
    }

    #[inline(always)]
    fn is_at(&self, data: &[u8], at: usize) -> bool {
        let Some(bytes) = data.get(at..at + 32) else {
            return false;
        };
        let mut differences = 0;
        for (index, word) in bytes.as_chunks::<8>().0.iter().enumerate() {
            differences |= (u64::from_le_bytes(*word) & self.masks[index]) ^ self.words[index];
        }
        differences == 0
    }
}

impl Keys {
    pub(super) fn new<'a>(names: impl Iterator<Item = &'a str>, matching: Matching) -> Self {
        let mut indices = HashMap::default();
        for (index, name) in names.enumerate() {
            let lower_case = match matching {
                Matching::Fields => name.to_lowercase(),
                Matching::Members => name.to_ascii_lowercase(),
            };
            indices.insert(lower_case, index);
        }
        let before_first = KnownKey {
            spelling: Spelling::NONE,
            name: None,
            next: BEFORE_FIRST,
        };
        Self {
            matching,
            names: indices,
            known: vec![before_first],
            numbers: HashMap::default(),
            unknown: Vec::new(),
        }
    }

    /// Reads the key at `at`, which follows the one with the number `previous`.
    #[inline(always)]
    pub(super) fn read(&mut self, row: &Row, at: usize, previous: usize) -> Option<FoundKey> {
        let number = self.known[previous].next;
        let expected = &self.known[number];
        if !expected.spelling.is_at(row.data, at) {
            return self.read_unexpected(row, at, previous);
        }
        Some(FoundKey {
            number,
            name: expected.name,
            value_start: row.after_spaces(at + expected.spelling.length),
        })
    }

    #[inline(never)]
    fn read_unexpected(&mut self, row: &Row, at: usize, previous: usize) -> Option<FoundKey> {
        let end = row.key_end(at)?;
        let key = &row.data[at + 1..end - 1];
        let mut found = FoundKey {
            number: previous,
            name: None,
            value_start: row.after_colon(end)?,
        };
        if let Some(&number) = self.numbers.get(key) {
            self.known[previous].next = number;
            found.number = number;
            found.name = self.known[number].name;
        } else {
            found.name = self.learn(str::from_utf8(key).ok()?);
        }
        Some(found)
    }

    /// Returns the index of the name that a key matches.
    pub(super) fn name_of(&mut self, key: &str) -> Option<usize> {
        match self.numbers.get(key.as_bytes()) {
            Some(number) => self.known[*number].name,
            None => self.learn(key),
        }
    }

    fn learn(&mut self, key: &str) -> Option<usize> {
        let lower_case = match self.matching {
            Matching::Fields => key.trim().to_lowercase(),
            Matching::Members => key.to_ascii_lowercase(),
        };
        let name = self.names.get(&lower_case).copied();
        if name.is_none()
            && self.unknown.len() < MAX_UNKNOWN_KEYS
            && self.unknown.iter().all(|unknown| unknown != key)
        {
            self.unknown.push(key.to_owned());
        }
        // A key can be as long as its record, so only a short one is worth its memory.
        if self.known.len() <= self.names.len() + MAX_OTHER_KEYS && key.len() <= 256 {
            self.numbers.insert(key.into(), self.known.len());
            self.known.push(KnownKey {
                spelling: Spelling::of(key.as_bytes()),
                name,
                next: BEFORE_FIRST,
            });
        }
        name
    }
}
