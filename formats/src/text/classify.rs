//! Finds a byte in 64 bytes at once, with the instructions that this processor has.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

/// An instruction set that this processor is known to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instructions(pub(super) Set);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Set {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

impl Instructions {
    pub const PORTABLE: Self = Self(Set::Portable);

    pub fn best() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("popcnt")
        {
            return Self(Set::Avx2);
        }
        #[cfg(target_arch = "aarch64")]
        if std::arch::is_aarch64_feature_detected!("neon") {
            return Self(Set::Neon);
        }
        Self::PORTABLE
    }
}

/// Bit `i` is set where `chunk[i]` is `byte`.
#[inline(always)]
pub(super) fn portable(chunk: &[u8; 64], byte: u8) -> u64 {
    const LOW_BITS: u64 = 0x7f7f_7f7f_7f7f_7f7f;
    chunk
        .as_chunks()
        .0
        .iter()
        .enumerate()
        .fold(0, |mask, (index, word)| {
            let differs = u64::from_le_bytes(*word) ^ u64::from_ne_bytes([byte; 8]);
            let equal = !(((differs & LOW_BITS) + LOW_BITS) | differs | LOW_BITS);
            // The product gathers the top bit of each byte in the top byte.
            mask | ((equal >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56) << (8 * index)
        })
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
pub(super) fn avx2(chunk: &[u8; 64], byte: u8) -> u64 {
    // SAFETY: both loads lie within the 64 bytes, and need no alignment.
    let (low, high) = unsafe {
        (
            _mm256_loadu_si256(chunk.as_ptr().cast()),
            _mm256_loadu_si256(chunk[32..].as_ptr().cast()),
        )
    };
    let wanted = _mm256_set1_epi8(byte as i8);
    let low = _mm256_movemask_epi8(_mm256_cmpeq_epi8(low, wanted)) as u32;
    let high = _mm256_movemask_epi8(_mm256_cmpeq_epi8(high, wanted)) as u32;
    u64::from(low) | u64::from(high) << 32
}

#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "neon")]
#[inline]
pub(super) fn neon(chunk: &[u8; 64], byte: u8) -> u64 {
    // SAFETY: the load reads exactly the 64 bytes, and needs no alignment.
    let uint8x16x4_t(first, second, third, fourth) = unsafe { vld1q_u8_x4(chunk.as_ptr()) };
    // Each lane keeps its own bit of a byte; three rounds of pairwise sums join eight lanes.
    let bits = vreinterpretq_u8_u64(vdupq_n_u64(0x8040_2010_0804_0201));
    let matches = |lanes| vandq_u8(vceqq_u8(lanes, vdupq_n_u8(byte)), bits);
    let sums = vpaddq_u8(
        vpaddq_u8(matches(first), matches(second)),
        vpaddq_u8(matches(third), matches(fourth)),
    );
    vgetq_lane_u64::<0>(vreinterpretq_u64_u8(vpaddq_u8(sums, sums)))
}
