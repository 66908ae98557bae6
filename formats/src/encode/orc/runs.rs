//! ORC's run-length encodings of bytes, bits and integers, in their first version.

const MIN_RUN: usize = 3;
const MAX_RUN: usize = 130;
const MAX_LITERALS: usize = 128;

/// Writes values as runs where `step_between` finds them, and as literals elsewhere.
fn encode<T: Copy>(
    values: &[T],
    step_between: impl Fn(T, T) -> Option<i8>,
    has_steps: bool,
    push: impl Fn(T, &mut Vec<u8>),
) -> Vec<u8> {
    let mut out = Vec::new();
    let push_literals = |literals: &[T], out: &mut Vec<u8>| {
        for group in literals.chunks(MAX_LITERALS) {
            out.push((group.len() as u8).wrapping_neg());
            for value in group {
                push(*value, out);
            }
        }
    };
    let mut literals_start = 0;
    let mut at = 0;
    while at + MIN_RUN <= values.len() {
        let Some(step) = step_between(values[at], values[at + 1]) else {
            at += 1;
            continue;
        };
        let pairs = values[at..].windows(2).take(MAX_RUN - 1);
        let length = 1 + pairs
            .take_while(|pair| step_between(pair[0], pair[1]) == Some(step))
            .count();
        if length < MIN_RUN {
            at += 1;
            continue;
        }
        push_literals(&values[literals_start..at], &mut out);
        out.push((length - MIN_RUN) as u8);
        if has_steps {
            out.push(step as u8);
        }
        push(values[at], &mut out);
        at += length;
        literals_start = at;
    }
    push_literals(&values[literals_start..], &mut out);
    out
}

pub(super) fn bytes(values: &[u8]) -> Vec<u8> {
    encode(
        values,
        |one, next| (one == next).then_some(0),
        false,
        |byte, out| out.push(byte),
    )
}

/// The first bit of each eight is the highest of its byte.
pub(super) fn bits(values: impl Iterator<Item = bool>) -> Vec<u8> {
    let mut packed = Vec::new();
    for (index, bit) in values.enumerate() {
        if index % 8 == 0 {
            packed.push(0);
        }
        packed[index / 8] |= u8::from(bit) << (7 - index % 8);
    }
    bytes(&packed)
}

fn small_step(one: i64, next: i64) -> Option<i8> {
    next.checked_sub(one)?.try_into().ok()
}

pub(super) fn signed(values: &[i64]) -> Vec<u8> {
    encode(values, small_step, true, |value, out| {
        push_signed(value.into(), out)
    })
}

pub(super) fn unsigned(values: &[i64]) -> Vec<u8> {
    encode(values, small_step, true, |value, out| {
        push_unsigned(value as u128, out)
    })
}

/// Appends a number with its sign as its lowest bit.
pub(super) fn push_signed(value: i128, out: &mut Vec<u8>) {
    push_unsigned(((value << 1) ^ (value >> 127)) as u128, out);
}

fn push_unsigned(mut value: u128, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}
