//! Collects text values: as dictionary codes while they are few and short, and plainly from then on.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, DictionaryArray, StringArray, UInt16Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};

const MAX_ENTRIES: usize = 4096;
const SLOT_BITS: u32 = 14;
const MAX_KEY_BYTES: usize = 31;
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

pub(super) enum Strings {
    Coded {
        codes: Vec<u16>,
        dictionary: Box<Dictionary>,
    },
    Plain(Plain),
}

pub(super) struct Plain {
    offsets: Vec<i32>,
    bytes: Vec<u8>,
}

pub(super) struct Dictionary {
    slots: [u16; 1 << SLOT_BITS],
    keys: Vec<Key>,
    entries: Plain,
    /// Batches share one array of entries for as long as none is added, which lets the encoder reuse its work.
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

impl Dictionary {
    /// The value's code, or nothing if the value is too long or the dictionary is full.
    #[inline(always)]
    pub(super) fn code(&mut self, data: &[u8], start: usize, end: usize) -> Option<u16> {
        let mask = KEY_MASKS.get(end - start)?;
        let padded = data[start..]
            .first_chunk::<32>()
            .copied()
            .unwrap_or_else(|| {
                let mut padded = [0; 32];
                padded[..end - start].copy_from_slice(&data[start..end]);
                padded
            });
        let mut key: Key =
            std::array::from_fn(|lane| u64::from_le_bytes(padded.as_chunks().0[lane]) & mask[lane]);
        key[3] |= ((end - start) as u64) << 56;
        let folded =
            key[0] ^ key[1].rotate_left(21) ^ key[2].rotate_left(42) ^ key[3].rotate_left(11);
        let mut slot = (folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize;
        loop {
            let code = self.slots[slot];
            match self.keys.get(usize::from(code)) {
                Some(known)
                    if (0..4).fold(0, |differs, lane| differs | (known[lane] ^ key[lane])) == 0 =>
                {
                    return Some(code);
                }
                Some(_) => slot = (slot + 1) % self.slots.len(),
                None => return self.add(slot, key, &data[start..end]),
            }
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

    pub(super) fn push(&mut self, value: &[u8]) {
        if let Self::Coded { codes, dictionary } = self {
            if let Some(code) = dictionary.code(value, 0, value.len()) {
                return codes.push(code);
            }
            let (entries, mut plain) = (&dictionary.entries, Plain::with_capacity(codes.len(), 0));
            for code in codes.iter().map(|code| usize::from(*code)) {
                plain.push(
                    &entries.bytes,
                    entries.offsets[code] as usize,
                    entries.offsets[code + 1] as usize,
                );
            }
            *self = Self::Plain(plain);
        }
        if let Self::Plain(plain) = self {
            plain.push(value, 0, value.len());
        }
    }

    pub(super) fn finish(&mut self, nulls: Option<NullBuffer>, is_text: bool) -> ArrayRef {
        match self {
            Self::Coded { codes, dictionary } => {
                let Dictionary {
                    entries, shared, ..
                } = &mut **dictionary;
                let entries = shared.get_or_insert_with(|| {
                    Plain {
                        offsets: entries.offsets.clone(),
                        bytes: entries.bytes.clone(),
                    }
                    .into_array(None, is_text)
                });
                Arc::new(DictionaryArray::new(
                    UInt16Array::new(super::builder::take_values(codes).into(), nulls),
                    entries.clone(),
                ))
            }
            Self::Plain(plain) => {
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
pub struct Coder(Option<Strings>);

impl Default for Coder {
    fn default() -> Self {
        Self(Some(Strings::coded()))
    }
}

impl Coder {
    /// Once a value is too long, or there are too many, it returns `None` for good.
    pub(crate) fn code(&mut self, text: &StringArray) -> Option<ArrayRef> {
        let mut strings = self.0.take()?;
        let Strings::Coded { codes, dictionary } = &mut strings else {
            return None;
        };
        for ends in text.value_offsets().windows(2) {
            codes.push(dictionary.code(text.value_data(), ends[0] as usize, ends[1] as usize)?);
        }
        Some(self.0.insert(strings).finish(text.nulls().cloned(), true))
    }
}
