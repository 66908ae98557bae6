//! Finds a byte in 64 bytes at once, with one function for each instruction set.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

/// Returns a mask in which bit `i` is set where `chunk[i]` is `byte`.
#[inline(always)]
pub(super) fn portable(chunk: &[u8; 64], byte: u8) -> u64 {
    const LOW_BITS: u64 = 0x7f7f_7f7f_7f7f_7f7f;
    let (words, _) = chunk.as_chunks::<8>();
    let mut mask = 0;
    for (index, word) in words.iter().enumerate() {
        let differs = u64::from_le_bytes(*word) ^ u64::from_ne_bytes([byte; 8]);
        // The top bit of a byte is set here only if that byte of `differs` is zero.
        let equal = !(((differs & LOW_BITS) + LOW_BITS) | differs | LOW_BITS);
        // The product gathers the top bit of each byte in the top byte.
        let bits = (equal >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        mask |= bits << (8 * index);
    }
    mask
}

/// Returns the same mask as [`portable`], with AVX2.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
pub(super) fn avx2(chunk: &[u8; 64], byte: u8) -> u64 {
    // SAFETY: the load reads the first 32 of the 64 bytes, and needs no alignment.
    let low = unsafe { _mm256_loadu_si256(chunk.as_ptr().cast()) };
    // SAFETY: the load reads the last 32 of the 64 bytes, and needs no alignment.
    let high = unsafe { _mm256_loadu_si256(chunk[32..].as_ptr().cast()) };
    let wanted = _mm256_set1_epi8(byte as i8);
    let low = _mm256_movemask_epi8(_mm256_cmpeq_epi8(low, wanted)) as u32;
    let high = _mm256_movemask_epi8(_mm256_cmpeq_epi8(high, wanted)) as u32;
    u64::from(low) | u64::from(high) << 32
}

/// Returns the same mask as [`portable`], with NEON.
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
