//! Collects text values: as dictionary codes while they are few and short, and plainly from then
//! on.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, DictionaryArray, StringArray, UInt16Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};

use super::builder::take_values;

/// A dictionary takes up to some hundred KiB, so in a very wide table only so many columns get one.
pub(crate) const MAX_CODED_COLUMNS: usize = 256;
const MAX_ENTRIES: usize = 4096;
const SLOT_BITS: u32 = 14;
const MAX_KEY_BYTES: usize = 31;
/// Marks a slot that holds no code.
const EMPTY: u16 = u16::MAX;

/// A short value padded with zeros, with its length in the last byte.
type Key = [u64; 4];

/// For each length, the bits of a 32-byte load that belong to the value.
static KEY_MASKS: [Key; MAX_KEY_BYTES + 1] = {
    let mut masks = [[0; 4]; MAX_KEY_BYTES + 1];
    let mut length = 1;
    while length <= MAX_KEY_BYTES {
        masks[length] = masks[length - 1];
        masks[length][(length - 1) / 8] |= 0xff << ((length - 1) % 8 * 8);
        length += 1;
    }
    masks
};

/// The values of a text or binary column that is being built.
pub(super) enum Strings {
    Coded {
        codes: Vec<u16>,
        dictionary: Box<Dictionary>,
    },
    Plain(Plain),
}

/// Values laid end to end, as in an Arrow string array.
#[derive(Clone)]
pub(super) struct Plain {
    offsets: Vec<i32>,
    bytes: Vec<u8>,
}

/// Gives each distinct value a code, in the order in which the values first appear.
pub(super) struct Dictionary {
    /// A hash table of codes, with linear probing.
    slots: [u16; 1 << SLOT_BITS],
    /// The key of each code.
    keys: Vec<Key>,
    /// The value of each code.
    entries: Plain,
    /// Batches share one array of entries for as long as none is added, which lets the encoder
    /// reuse its work.
    shared: Option<ArrayRef>,
}

impl Plain {
    fn with_capacity(values: usize, bytes: usize) -> Self {
        let mut offsets = Vec::with_capacity(values + 1);
        offsets.push(0);
        Self {
            offsets,
            bytes: Vec::with_capacity(bytes),
        }
    }

    /// Appends `data[start..end]`.
    #[inline(always)]
    pub(super) fn push(&mut self, data: &[u8], start: usize, end: usize) {
        let length = self.bytes.len() + (end - start);
        // A copy of a fixed size needs no call and no branch on the length.
        match data[start..].first_chunk::<64>() {
            Some(chunk) if end - start <= 64 => {
                self.bytes.extend_from_slice(chunk);
                self.bytes.truncate(length);
            }
            _ => self.bytes.extend_from_slice(&data[start..end]),
        }
        self.offsets.push(length as i32);
    }

    fn into_array(self, nulls: Option<NullBuffer>, is_text: bool) -> ArrayRef {
        let offsets = OffsetBuffer::new(self.offsets.into());
        if is_text {
            Arc::new(StringArray::new(offsets, self.bytes.into(), nulls))
        } else {
            Arc::new(BinaryArray::new(offsets, self.bytes.into(), nulls))
        }
    }
}

/// Makes the key of a value, unless the value is too long for one.
#[inline(always)]
fn make_key(data: &[u8], start: usize, end: usize) -> Option<Key> {
    let length = end - start;
    let mask = KEY_MASKS.get(length)?;
    let padded = match data[start..].first_chunk::<32>() {
        Some(chunk) => *chunk,
        None => {
            let mut padded = [0; 32];
            padded[..length].copy_from_slice(&data[start..end]);
            padded
        }
    };
    let (words, _) = padded.as_chunks::<8>();
    let mut key: Key = std::array::from_fn(|lane| u64::from_le_bytes(words[lane]) & mask[lane]);
    key[3] |= (length as u64) << 56;
    Some(key)
}

/// Hashes a key to the slot at which the search for it starts.
#[inline(always)]
fn first_slot(key: &Key) -> usize {
    let folded = key[0] ^ key[1].rotate_left(21) ^ key[2].rotate_left(42) ^ key[3].rotate_left(11);
    (folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize
}

/// Compares two keys with a single branch.
#[inline(always)]
fn keys_are_equal(one: &Key, other: &Key) -> bool {
    let differences =
        (one[0] ^ other[0]) | (one[1] ^ other[1]) | (one[2] ^ other[2]) | (one[3] ^ other[3]);
    differences == 0
}

impl Dictionary {
    /// Returns the code of `data[start..end]`, or `None` if the value is too long or the dictionary
    /// is full.
    #[inline(always)]
    pub(super) fn code(&mut self, data: &[u8], start: usize, end: usize) -> Option<u16> {
        let key = make_key(data, start, end)?;
        let mut slot = first_slot(&key);
        loop {
            let code = self.slots[slot];
            // The code in an empty slot is past the last key.
            let Some(known) = self.keys.get(usize::from(code)) else {
                return self.add(slot, key, &data[start..end]);
            };
            if keys_are_equal(known, &key) {
                return Some(code);
            }
            slot = (slot + 1) % self.slots.len();
        }
    }

    #[cold]
    fn add(&mut self, slot: usize, key: Key, value: &[u8]) -> Option<u16> {
        if self.keys.len() == MAX_ENTRIES {
            return None;
        }
        self.slots[slot] = self.keys.len() as u16;
        self.keys.push(key);
        self.entries.push(value, 0, value.len());
        self.shared = None;
        Some(self.slots[slot])
    }

    /// Returns the values that the codes stand for.
    fn decode(&self, codes: &[u16]) -> Plain {
        let mut plain = Plain::with_capacity(codes.len(), 0);
        for &code in codes {
            let start = self.entries.offsets[usize::from(code)] as usize;
            let end = self.entries.offsets[usize::from(code) + 1] as usize;
            plain.push(&self.entries.bytes, start, end);
        }
        plain
    }

    /// Returns the entries as an array, which is the same array until an entry is added.
    fn shared_entries(&mut self, is_text: bool) -> ArrayRef {
        if let Some(shared) = &self.shared {
            return shared.clone();
        }
        let array = self.entries.clone().into_array(None, is_text);
        self.shared = Some(array.clone());
        array
    }
}

impl Strings {
    pub(super) fn coded() -> Self {
        let entries = Plain::with_capacity(0, 0);
        let dictionary = Box::new(Dictionary {
            slots: [EMPTY; 1 << SLOT_BITS],
            keys: Vec::new(),
            entries,
            shared: None,
        });
        Self::Coded {
            codes: Vec::new(),
            dictionary,
        }
    }

    pub(super) fn plain() -> Self {
        Self::Plain(Plain::with_capacity(0, 0))
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Coded { codes, .. } => codes.len(),
            Self::Plain(plain) => plain.offsets.len() - 1,
        }
    }

    /// Appends a value, and gives up the dictionary if it cannot take the value.
    pub(super) fn push(&mut self, value: &[u8]) {
        if let Self::Coded { codes, dictionary } = self {
            if let Some(code) = dictionary.code(value, 0, value.len()) {
                codes.push(code);
                return;
            }
            *self = Self::Plain(dictionary.decode(codes));
        }
        if let Self::Plain(plain) = self {
            plain.push(value, 0, value.len());
        }
    }

    /// Takes the values as an array. A dictionary is kept for the next batch.
    pub(super) fn finish(&mut self, nulls: Option<NullBuffer>, is_text: bool) -> ArrayRef {
        match self {
            Self::Coded { codes, dictionary } => {
                let entries = dictionary.shared_entries(is_text);
                let codes = UInt16Array::new(take_values(codes).into(), nulls);
                Arc::new(DictionaryArray::new(codes, entries))
            }
            Self::Plain(plain) => {
                // The next batch is likely to be about as large.
                let next = Plain::with_capacity(
                    plain.offsets.len() * 17 / 16,
                    plain.bytes.len() * 17 / 16,
                );
                std::mem::replace(plain, next).into_array(nulls, is_text)
            }
        }
    }
}

/// Gives a column that arrives as plain text the codes that a text decoder would have given it.
pub struct Coder {
    /// This is `None` once the column has proved unfit for a dictionary.
    strings: Option<Strings>,
}

impl Default for Coder {
    fn default() -> Self {
        Self {
            strings: Some(Strings::coded()),
        }
    }
}

impl Coder {
    /// Returns the text as a dictionary array. Once a value is too long, or there are too many
    /// values, it returns `None` from then on.
    pub(crate) fn code(&mut self, text: &StringArray) -> Option<ArrayRef> {
        let mut strings = self.strings.take()?;
        let Strings::Coded { codes, dictionary } = &mut strings else {
            return None;
        };
        for offsets in text.value_offsets().windows(2) {
            let start = offsets[0] as usize;
            let end = offsets[1] as usize;
            codes.push(dictionary.code(text.value_data(), start, end)?);
        }
        let coded = strings.finish(text.nulls().cloned(), true);
        self.strings = Some(strings);
        Some(coded)
    }
}
