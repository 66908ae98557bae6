//! Parquet's bit-level encodings.

pub(super) fn varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub(super) fn zigzag(out: &mut Vec<u8>, value: i64) {
    varint(out, (value << 1 ^ value >> 63) as u64);
}

pub(super) fn width_of(greatest: u64) -> usize {
    (64 - greatest.leading_zeros()) as usize
}

/// Packs 32 values. A width known to the compiler unrolls into shifts by constants.
#[inline(always)]
fn pack_as<const WIDTH: usize, T: Copy + Into<u64>>(out: &mut Vec<u8>, values: &[T; 32]) {
    let mut bytes = [0; 32 * 8 + 8];
    for (group, values) in values.as_chunks::<8>().0.iter().enumerate() {
        let mut words = [0u64; 9];
        for (index, value) in values.iter().enumerate() {
            let (word, shift) = (index * WIDTH / 64, index * WIDTH % 64);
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

fn pack<T: Copy + Into<u64>>(out: &mut Vec<u8>, values: &[T; 32], width: usize) {
    macro_rules! by_width {
        ($($width:literal)*) => {
            match width {
                $($width => pack_as::<$width, T>(out, values),)*
                _ => {
                    let (mut pending, mut bits) = (0u128, 0);
                    for value in values {
                        pending |= u128::from((*value).into()) << bits;
                        bits += width;
                        if bits >= 64 {
                            out.extend_from_slice(&(pending as u64).to_le_bytes());
                            (pending, bits) = (pending >> 64, bits - 64);
                        }
                    }
                    out.extend_from_slice(&pending.to_le_bytes()[..bits / 8]);
                }
            }
        };
    }
    by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);
}

/// The RLE and bit-packing hybrid. Runs are sought in whole blocks of 32 values, which needs no branch per value.
pub(super) fn hybrid(out: &mut Vec<u8>, mut values: &[u16], width: usize) {
    // Readers expect at most 63 groups of 8 in a packed run.
    const MAX_BLOCKS: usize = 15;
    let is_constant = |block: &[u16]| {
        block
            .iter()
            .fold(0, |differs, value| differs | (value ^ block[0]))
            == 0
    };
    while let Some(&first) = values.first() {
        let taken = if is_constant(&values[..values.len().min(32)]) {
            let run = values
                .iter()
                .position(|value| *value != first)
                .unwrap_or(values.len());
            varint(out, (run as u64) << 1);
            out.extend_from_slice(&first.to_le_bytes()[..width.div_ceil(8)]);
            run
        } else {
            let blocks = values
                .chunks(32)
                .take(MAX_BLOCKS)
                .take_while(|block| !is_constant(block));
            let count: usize = blocks.map(<[u16]>::len).sum();
            varint(out, (count.div_ceil(8) as u64) << 1 | 1);
            let end = out.len() + count.div_ceil(8) * width;
            let (whole, rest) = values[..count].as_chunks::<32>();
            whole.iter().for_each(|block| pack(out, block, width));
            if !rest.is_empty() {
                pack(
                    out,
                    &std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0)),
                    width,
                );
                out.truncate(end);
            }
            count
        };
        values = &values[taken..];
    }
}

/// DELTA_BINARY_PACKED, in blocks of 128 with four miniblocks. No two values differ by more than the type's
/// greatest value.
pub(super) fn delta(out: &mut Vec<u8>, values: &[i64]) {
    for header in [128, 4, values.len() as u64] {
        varint(out, header);
    }
    zigzag(out, values.first().copied().unwrap_or(0));
    for start in (1..values.len()).step_by(128) {
        let block = &values[start - 1..values.len().min(start + 128)];
        let count = block.len() - 1;
        let mut deltas = [0u64; 128];
        let mut least = i64::MAX;
        for (delta, (before, value)) in deltas.iter_mut().zip(block.iter().zip(&block[1..])) {
            least = least.min(value - before);
            *delta = (value - before) as u64;
        }
        deltas[..count]
            .iter_mut()
            .for_each(|delta| *delta = delta.wrapping_sub(least as u64));
        zigzag(out, least);
        let miniblocks = deltas.as_chunks::<32>().0;
        let widths: [u8; 4] = std::array::from_fn(|index| {
            width_of(miniblocks[index].iter().fold(0, |all, delta| all | delta)) as u8
        });
        out.extend_from_slice(&widths);
        for (miniblock, width) in miniblocks.iter().zip(widths).take(count.div_ceil(32)) {
            pack(out, miniblock, width.into());
        }
    }
}
