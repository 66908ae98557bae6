//! Parquet's bit-level encodings.

/// Appends a number seven bits at a time, lowest first. A high bit says that more bytes follow.
pub(super) fn varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Appends a signed number as a varint whose lowest bit is the sign.
pub(super) fn zigzag(out: &mut Vec<u8>, value: i64) {
    varint(out, (value << 1 ^ value >> 63) as u64);
}

/// Returns the number of bits that values up to `greatest` need.
pub(super) fn width_of(greatest: u64) -> usize {
    (64 - greatest.leading_zeros()) as usize
}

/// Packs 32 values. A width known to the compiler unrolls into shifts by constants.
#[inline(always)]
fn pack_as<const WIDTH: usize, T: Copy + Into<u64>>(out: &mut Vec<u8>, values: &[T; 32]) {
    let mut bytes = [0; 32 * 8 + 8];
    // Eight values fill exactly `WIDTH` bytes.
    let (groups, _) = values.as_chunks::<8>();
    for (group, values) in groups.iter().enumerate() {
        let mut words = [0u64; 9];
        for (index, value) in values.iter().enumerate() {
            let word = index * WIDTH / 64;
            let shift = index * WIDTH % 64;
            words[word] |= (*value).into() << shift;
            if shift + WIDTH > 64 {
                words[word + 1] |= (*value).into() >> (64 - shift);
            }
        }
        for (index, word) in words[..WIDTH.div_ceil(8)].iter().enumerate() {
            bytes[group * WIDTH + index * 8..][..8].copy_from_slice(&word.to_le_bytes());
        }
    }
    out.extend_from_slice(&bytes[..4 * WIDTH]);
}

/// Packs 32 values into `width` bits each.
fn pack<T: Copy + Into<u64>>(out: &mut Vec<u8>, values: &[T; 32], width: usize) {
    macro_rules! by_width {
        ($($width:literal)*) => {
            match width {
                $($width => pack_as::<$width, T>(out, values),)*
                _ => pack_any_width(out, values, width),
            }
        };
    }
    by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);
}

/// Packs 32 values of a width that has no unrolled version.
#[inline(always)]
fn pack_any_width<T: Copy + Into<u64>>(out: &mut Vec<u8>, values: &[T; 32], width: usize) {
    let mut pending = 0u128;
    let mut pending_bits = 0;
    for value in values {
        pending |= u128::from((*value).into()) << pending_bits;
        pending_bits += width;
        if pending_bits >= 64 {
            out.extend_from_slice(&(pending as u64).to_le_bytes());
            pending >>= 64;
            pending_bits -= 64;
        }
    }
    out.extend_from_slice(&pending.to_le_bytes()[..pending_bits / 8]);
}

/// Appends values in the hybrid of run-length encoding and bit-packing. Runs are sought in whole
/// blocks of 32 values, which needs no branch for each value.
pub(super) fn hybrid(out: &mut Vec<u8>, mut values: &[u16], width: usize) {
    while !values.is_empty() {
        let first_block = &values[..values.len().min(32)];
        let written = if is_constant(first_block) {
            repeated_run(out, values, width)
        } else {
            packed_run(out, values, width)
        };
        values = &values[written..];
    }
}

#[inline(always)]
fn is_constant(block: &[u16]) -> bool {
    // The loop has no early exit, so that the compiler can vectorise it.
    let mut differences = 0;
    for value in block {
        differences |= value ^ block[0];
    }
    differences == 0
}

/// Appends the first value with the number of times that it repeats, and returns that number.
#[inline(always)]
fn repeated_run(out: &mut Vec<u8>, values: &[u16], width: usize) -> usize {
    let first = values[0];
    let first_other = values.iter().position(|value| *value != first);
    let count = first_other.unwrap_or(values.len());
    varint(out, (count as u64) << 1);
    out.extend_from_slice(&first.to_le_bytes()[..width.div_ceil(8)]);
    count
}

/// Packs blocks up to the next constant one, and returns the number of values packed.
#[inline(always)]
fn packed_run(out: &mut Vec<u8>, values: &[u16], width: usize) -> usize {
    // Readers expect at most 63 groups of 8 in a packed run.
    const MAX_BLOCKS: usize = 15;
    let mut count = 0;
    for block in values.chunks(32).take(MAX_BLOCKS) {
        if is_constant(block) {
            break;
        }
        count += block.len();
    }
    let groups = count.div_ceil(8);
    varint(out, (groups as u64) << 1 | 1);
    let end = out.len() + groups * width;
    let (blocks, rest) = values[..count].as_chunks::<32>();
    for block in blocks {
        pack(out, block, width);
    }
    if !rest.is_empty() {
        let mut padded = [0u16; 32];
        padded[..rest.len()].copy_from_slice(rest);
        pack(out, &padded, width);
        out.truncate(end);
    }
    count
}

/// Appends values as DELTA_BINARY_PACKED. No two of them may differ by more than the greatest value
/// of the column's type.
pub(super) fn delta(out: &mut Vec<u8>, values: &[i64]) {
    const BLOCK: usize = 128;
    const MINIBLOCKS: usize = 4;
    varint(out, BLOCK as u64);
    varint(out, MINIBLOCKS as u64);
    varint(out, values.len() as u64);
    zigzag(out, values.first().copied().unwrap_or(0));
    for start in (1..values.len()).step_by(BLOCK) {
        // The block starts one value early, since its first delta is from that value.
        let block = &values[start - 1..values.len().min(start + BLOCK)];
        let count = block.len() - 1;
        let mut deltas = [0u64; BLOCK];
        let mut least = i64::MAX;
        let neighbours = block.iter().zip(&block[1..]);
        for (delta, (before, value)) in deltas.iter_mut().zip(neighbours) {
            least = least.min(value - before);
            *delta = (value - before) as u64;
        }
        for delta in &mut deltas[..count] {
            *delta = delta.wrapping_sub(least as u64);
        }
        zigzag(out, least);
        let (miniblocks, _) = deltas.as_chunks::<32>();
        let widths: [u8; MINIBLOCKS] = std::array::from_fn(|index| widest(&miniblocks[index]));
        out.extend_from_slice(&widths);
        for index in 0..count.div_ceil(32) {
            pack(out, &miniblocks[index], widths[index].into());
        }
    }
}

/// Returns the number of bits that the greatest of the values needs.
#[inline(always)]
fn widest(values: &[u64; 32]) -> u8 {
    let mut all_bits = 0;
    for value in values {
        all_bits |= value;
    }
    width_of(all_bits) as u8
}
