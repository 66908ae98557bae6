//! Collects text values: as dictionary codes while they are few and short, and plainly from then
//! on.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, DictionaryArray, StringArray, UInt16Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use tideload_base::vectorised;

use super::builder::take_values;
use super::cells::{Cell, Cells, longest};
use super::lanes::GROUP_CELLS;
use crate::narrow::prefetch_line;

/// A dictionary takes up to some hundred KiB, so in a very wide table only so many columns get one.
pub(crate) const MAX_CODED_COLUMNS: usize = 256;
const MAX_ENTRIES: usize = 4096;
/// The keys of a dictionary with no more entries are likely to stay in the cache.
const ENTRIES_IN_CACHE: usize = 512;
const SLOT_BITS: u32 = 14;
const MAX_KEY_BYTES: usize = 31;
/// Marks a slot that holds no code.
const EMPTY: u16 = u16::MAX;

/// A short value, padded with 0xff, which no UTF-8 has. So the first words that hold some padding
/// tell it from every other key.
type Key = [u64; 4];

/// For each length, the bits of a 32-byte load that lie past the value.
static PADDINGS: [Key; MAX_KEY_BYTES + 1] = {
    let mut paddings = [[u64::MAX; 4]; MAX_KEY_BYTES + 1];
    let mut length = 1;
    while length <= MAX_KEY_BYTES {
        paddings[length] = paddings[length - 1];
        paddings[length][(length - 1) / 8] <<= 8;
        length += 1;
    }
    paddings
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

    /// Appends cells up to the first indirect one, and returns how many that were.
    #[inline(always)]
    fn push_cells(&mut self, data: &[u8], cells: &[Cell]) -> usize {
        // Local vectors keep their lengths in registers.
        let mut local = Self {
            offsets: std::mem::take(&mut self.offsets),
            bytes: std::mem::take(&mut self.bytes),
        };
        let before = local.offsets.len();
        for cell in cells {
            let Some(span) = stored_span(*cell) else {
                break;
            };
            local.push(data, span.start, span.end);
        }
        *self = local;
        self.offsets.len() - before
    }

    fn into_array(self, nulls: Option<NullBuffer>, is_text: bool) -> ArrayRef {
        let offsets = OffsetBuffer::new(self.offsets.into());
        if is_text && self.bytes.is_ascii() {
            // SAFETY: the offsets end within the bytes, and every span of ASCII is valid UTF-8.
            // The builder has a validity bit for each value.
            Arc::new(unsafe { StringArray::new_unchecked(offsets, self.bytes.into(), nulls) })
        } else if is_text {
            Arc::new(StringArray::new(offsets, self.bytes.into(), nulls))
        } else {
            Arc::new(BinaryArray::new(offsets, self.bytes.into(), nulls))
        }
    }
}

/// Returns the text to store for a cell, unless it is indirect. A NULL has an empty placeholder.
#[inline(always)]
fn stored_span(cell: Cell) -> Option<Range<usize>> {
    let start = cell.start as usize;
    let length = if cell.is_null() { 0 } else { cell.length };
    (length != Cell::INDIRECT.length).then_some(start..start + length as usize)
}

/// Makes the key of a value, unless the value is too long for one. Only the first `WORDS` words
/// of the key may have any of the value's bytes.
#[inline(always)]
fn make_key<const WORDS: usize>(data: &[u8], start: usize, end: usize) -> Option<Key> {
    let length = end - start;
    let padding = PADDINGS.get(length)?;
    let mut near_end;
    let bytes = match data[start..].first_chunk::<32>() {
        Some(chunk) => chunk,
        None => {
            near_end = [0; 32];
            near_end[..length].copy_from_slice(&data[start..end]);
            &near_end
        }
    };
    let (words, _) = bytes.as_chunks::<8>();
    let mut key = [u64::MAX; 4];
    for index in 0..WORDS {
        key[index] = u64::from_le_bytes(words[index]) | padding[index];
    }
    Some(key)
}

/// Hashes a key to the slot at which the search for it starts.
#[inline(always)]
fn first_slot(key: &Key) -> usize {
    let folded = key[0] ^ key[1].rotate_left(21) ^ key[2].rotate_left(42) ^ key[3].rotate_left(11);
    (folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize
}

/// Compares the first words of two keys with a single branch.
#[inline(always)]
fn keys_are_equal<const WORDS: usize>(one: &Key, other: &Key) -> bool {
    let mut differences = 0;
    for index in 0..WORDS {
        differences |= one[index] ^ other[index];
    }
    differences == 0
}

impl Dictionary {
    /// Returns the code of `data[start..end]`, or `None` if the value is too long or the dictionary
    /// is full. A value that is not too long must be shorter than `WORDS` words.
    #[inline(always)]
    fn code<const WORDS: usize>(&mut self, data: &[u8], start: usize, end: usize) -> Option<u16> {
        let key = make_key::<WORDS>(data, start, end)?;
        let mut slot = first_slot(&key);
        loop {
            let code = self.slots[slot];
            // The code in an empty slot is past the last key.
            let Some(known) = self.keys.get(usize::from(code)) else {
                return self.add(slot, &data[start..end]);
            };
            if keys_are_equal::<WORDS>(known, &key) {
                return Some(code);
            }
            slot = (slot + 1) % self.slots.len();
        }
    }

    /// Gives cells their codes up to the first that can have none, and returns how many that were.
    #[inline(always)]
    fn code_cells<const WORDS: usize>(
        &mut self,
        data: &[u8],
        cells: &[Cell],
        codes: &mut [u16],
    ) -> usize {
        if self.keys.len() > ENTRIES_IN_CACHE {
            // Fetching all the keys at once is quicker than waiting for each in turn.
            for span in cells.iter().filter_map(|cell| stored_span(*cell)) {
                if let Some(key) = make_key::<WORDS>(data, span.start, span.end) {
                    let code = usize::from(self.slots[first_slot(&key)]);
                    prefetch_line(self.keys.as_ptr().wrapping_add(code % MAX_ENTRIES).cast());
                }
            }
        }
        for (index, (cell, slot)) in cells.iter().zip(codes).enumerate() {
            let Some(span) = stored_span(*cell) else {
                return index;
            };
            let Some(code) = self.code::<WORDS>(data, span.start, span.end) else {
                return index;
            };
            *slot = code;
        }
        cells.len()
    }

    #[cold]
    fn add(&mut self, slot: usize, value: &[u8]) -> Option<u16> {
        if self.keys.len() == MAX_ENTRIES {
            return None;
        }
        self.slots[slot] = self.keys.len() as u16;
        self.keys.push(make_key::<4>(value, 0, value.len())?);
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
            if let Some(code) = dictionary.code::<4>(value, 0, value.len()) {
                codes.push(code);
                return;
            }
            *self = Self::Plain(dictionary.decode(codes));
        }
        if let Self::Plain(plain) = self {
            plain.push(value, 0, value.len());
        }
    }

    /// Appends the first cells, as far as that is quick, and returns how many that were. None is
    /// longer than `longest`.
    pub(super) fn push_cells(&mut self, data: &[u8], cells: &[Cell], longest: usize) -> usize {
        vectorised(
            #[inline(always)]
            || match self {
                Self::Plain(plain) => plain.push_cells(data, cells),
                Self::Coded { codes, dictionary } => {
                    let before = codes.len();
                    codes.resize(before + cells.len(), 0);
                    let room = &mut codes[before..];
                    let pushed = match longest {
                        ..8 => dictionary.code_cells::<1>(data, cells, room),
                        8..16 => dictionary.code_cells::<2>(data, cells, room),
                        _ => dictionary.code_cells::<4>(data, cells, room),
                    };
                    codes.truncate(before + pushed);
                    pushed
                }
            },
        )
    }

    /// Takes the values as an array. A dictionary is kept for the next batch.
    pub(super) fn finish(&mut self, nulls: Option<NullBuffer>, is_text: bool) -> ArrayRef {
        match self {
            Self::Coded { codes, dictionary } => {
                let entries = dictionary.shared_entries(is_text);
                let codes = UInt16Array::new(take_values(codes).into(), nulls);
                // SAFETY: each code is the index of an entry, and entries are never removed.
                Arc::new(unsafe { DictionaryArray::new_unchecked(codes, entries) })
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
        let mut located = [Cell::NULL; GROUP_CELLS];
        for first_row in (0..text.len()).step_by(GROUP_CELLS) {
            let cells = &mut located[..GROUP_CELLS.min(text.len() - first_row)];
            text.locate(first_row, cells);
            if strings.push_cells(text.value_data(), cells, longest(cells)) < cells.len() {
                return None;
            }
        }
        let coded = strings.finish(text.nulls().cloned(), true);
        self.strings = Some(strings);
        Some(coded)
    }
}
