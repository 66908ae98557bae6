//! The steps of cutting text that depend on the processor's instructions.
//!
//! They work on chunks of 64 bytes, and on masks in which bit `i` stands for byte `i` of a chunk.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

/// A value of such a type proves that the processor has its instructions.
pub(super) trait Classifier: Copy {
    /// Returns a mask in which bit `i` is set where `chunk[i]` is `byte`.
    fn find(self, chunk: &[u8; 64], byte: u8) -> u64;

    /// Sets each bit that has an odd number of set bits at or below it. For a mask of quotes, those
    /// are the bytes from an opening quote up to its closing one.
    #[inline(always)]
    fn prefix_parity(self, mut bits: u64) -> u64 {
        for shift in [1, 2, 4, 8, 16, 32] {
            bits ^= bits << shift;
        }
        bits
    }

    /// Appends the position of each set bit, plus `base`.
    #[inline(always)]
    fn push_positions(self, out: &mut Vec<u32>, bits: u64, base: u32) {
        push_for_bits::<12>(out, bits, |rest| base + rest.trailing_zeros());
    }

    /// Appends, for each bit of `some`, how many bits of `all` lie at or below it, plus `base`. Each
    /// bit of `some` is in `all` too.
    #[inline(always)]
    fn push_ranks(self, out: &mut Vec<u32>, some: u64, all: u64, base: u32) {
        push_for_bits::<3>(out, some, |rest| {
            base + (all & (rest ^ rest.wrapping_sub(1))).count_ones()
        });
    }
}

/// Appends a number for each set bit, which `of_lowest` makes from the bits that are left. It makes
/// several at a time, needed or not, because a loop that stops at the last bit mispredicts on
/// every chunk.
#[inline(always)]
fn push_for_bits<const AT_ONCE: usize>(
    out: &mut Vec<u32>,
    mut bits: u64,
    of_lowest: impl Fn(u64) -> u32,
) {
    let length = out.len() + bits.count_ones() as usize;
    loop {
        let mut group = [0; AT_ONCE];
        for number in &mut group {
            *number = of_lowest(bits);
            bits &= bits.wrapping_sub(1);
        }
        out.extend_from_slice(&group);
        if bits == 0 {
            break;
        }
    }
    out.truncate(length);
}

#[derive(Clone, Copy)]
pub(super) struct Portable;

impl Classifier for Portable {
    #[inline(always)]
    fn find(self, chunk: &[u8; 64], byte: u8) -> u64 {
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
}

#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
pub(super) struct Avx2(());

#[cfg(target_arch = "x86_64")]
impl Avx2 {
    #[target_feature(enable = "avx2,pclmulqdq")]
    pub(super) fn new() -> Self {
        Self(())
    }
}

#[cfg(target_arch = "x86_64")]
impl Classifier for Avx2 {
    #[inline(always)]
    fn find(self, chunk: &[u8; 64], byte: u8) -> u64 {
        // SAFETY: the processor has the features, and the loads read only the 64 bytes.
        unsafe {
            let low = _mm256_loadu_si256(chunk.as_ptr().cast());
            let high = _mm256_loadu_si256(chunk[32..].as_ptr().cast());
            let wanted = _mm256_set1_epi8(byte as i8);
            let low = _mm256_movemask_epi8(_mm256_cmpeq_epi8(low, wanted)) as u32;
            let high = _mm256_movemask_epi8(_mm256_cmpeq_epi8(high, wanted)) as u32;
            u64::from(low) | u64::from(high) << 32
        }
    }

    /// A multiplication without carries, by all ones, adds up the bits below each.
    #[inline(always)]
    fn prefix_parity(self, bits: u64) -> u64 {
        // SAFETY: the processor has the features.
        unsafe {
            let product =
                _mm_clmulepi64_si128::<0>(_mm_cvtsi64_si128(bits as i64), _mm_set1_epi8(-1));
            _mm_cvtsi128_si64(product) as u64
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy)]
pub(super) struct Avx512(Avx2);

#[cfg(target_arch = "x86_64")]
impl Avx512 {
    #[target_feature(enable = "avx512bw,avx512vbmi2,bmi2,pclmulqdq")]
    pub(super) fn new() -> Self {
        Self(Avx2::new())
    }
}

#[cfg(target_arch = "x86_64")]
impl Classifier for Avx512 {
    #[inline(always)]
    fn find(self, chunk: &[u8; 64], byte: u8) -> u64 {
        // SAFETY: the processor has the features, and the loads read only the 64 bytes.
        unsafe {
            let bytes = _mm512_loadu_si512(chunk.as_ptr().cast());
            _mm512_cmpeq_epi8_mask(bytes, _mm512_set1_epi8(byte as i8))
        }
    }

    #[inline(always)]
    fn prefix_parity(self, bits: u64) -> u64 {
        self.0.prefix_parity(bits)
    }

    #[inline(always)]
    fn push_positions(self, out: &mut Vec<u32>, bits: u64, base: u32) {
        const COUNTING: [u8; 64] = {
            let mut bytes = [0; 64];
            let mut index = 0;
            while index < 64 {
                bytes[index] = index as u8;
                index += 1;
            }
            bytes
        };
        let count = bits.count_ones() as usize;
        out.reserve(64);
        // SAFETY: the processor has the features. The stores write at most 64 numbers, for which
        // there is room, and at least `count`.
        unsafe {
            let room = out.as_mut_ptr().add(out.len());
            let counting = _mm512_loadu_si512(COUNTING.as_ptr().cast());
            let mut positions = _mm512_maskz_compress_epi8(bits, counting);
            let mut stored = 0;
            loop {
                let sixteen = _mm512_cvtepu8_epi32(_mm512_castsi512_si128(positions));
                let numbers = _mm512_add_epi32(sixteen, _mm512_set1_epi32(base as i32));
                _mm512_storeu_si512(room.add(stored).cast(), numbers);
                stored += 16;
                if stored >= count {
                    break;
                }
                positions = _mm512_alignr_epi32::<4>(positions, positions);
            }
            out.set_len(out.len() + count);
        }
    }

    #[inline(always)]
    fn push_ranks(self, out: &mut Vec<u32>, some: u64, all: u64, base: u32) {
        // SAFETY: the processor has the features.
        let among_all = unsafe { _pext_u64(some, all) };
        self.push_positions(out, among_all, base + 1);
    }
}

#[cfg(target_arch = "aarch64")]
#[derive(Clone, Copy)]
pub(super) struct Neon(());

#[cfg(target_arch = "aarch64")]
impl Neon {
    #[target_feature(enable = "neon")]
    pub(super) fn new() -> Self {
        Self(())
    }
}

#[cfg(target_arch = "aarch64")]
impl Classifier for Neon {
    #[inline(always)]
    fn find(self, chunk: &[u8; 64], byte: u8) -> u64 {
        // SAFETY: the processor has the features, and the loads read only the 64 bytes.
        unsafe {
            let uint8x16x4_t(first, second, third, fourth) = vld1q_u8_x4(chunk.as_ptr());
            // Each lane keeps its own bit of a byte; three rounds of pairwise sums join eight lanes.
            let bits = vreinterpretq_u8_u64(vdupq_n_u64(0x8040_2010_0804_0201));
            let matches = |lanes| vandq_u8(vceqq_u8(lanes, vdupq_n_u8(byte)), bits);
            let sums = vpaddq_u8(
                vpaddq_u8(matches(first), matches(second)),
                vpaddq_u8(matches(third), matches(fourth)),
            );
            vgetq_lane_u64::<0>(vreinterpretq_u64_u8(vpaddq_u8(sums, sums)))
        }
    }
}
