//! Detects the processor's vector instructions, and runs loops with them.

use std::sync::LazyLock;

/// An instruction set that this processor is known to have.
// The field is private because unsafe code relies on that knowledge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instructions(InstructionSet);

/// The instruction sets that there is code for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstructionSet {
    /// Plain 64-bit arithmetic.
    Portable,
    /// AVX2, with the bit instructions of the same processors.
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// AVX-512, with its byte instructions.
    #[cfg(target_arch = "x86_64")]
    Avx512,
    /// Arm's vector instructions.
    #[cfg(target_arch = "aarch64")]
    Neon,
}

impl Instructions {
    /// Plain 64-bit arithmetic, which every processor has.
    pub const PORTABLE: Self = Self(InstructionSet::Portable);

    /// Returns every set that this processor has, with the fastest last.
    pub fn available() -> Vec<Self> {
        let mut sets = vec![Self::PORTABLE];
        #[cfg(target_arch = "x86_64")]
        if has_avx2() {
            sets.push(Self(InstructionSet::Avx2));
            if has_avx512() {
                sets.push(Self(InstructionSet::Avx512));
            }
        }
        #[cfg(target_arch = "aarch64")]
        if std::arch::is_aarch64_feature_detected!("neon") {
            sets.push(Self(InstructionSet::Neon));
        }
        sets
    }

    /// Returns the fastest set that this processor has.
    #[inline]
    pub fn best() -> Self {
        static BEST: LazyLock<Option<Instructions>> =
            LazyLock::new(|| Instructions::available().pop());
        BEST.unwrap_or(Self::PORTABLE)
    }

    /// Returns which set this is.
    pub fn set(self) -> InstructionSet {
        self.0
    }
}

/// Runs `work` as the compiler builds it for the processor's best instructions. That reaches only
/// code which is inlined, so the closure and what it calls need `#[inline(always)]`.
#[inline(always)]
pub fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    match Instructions::best().0 {
        // SAFETY: `Instructions` holds this set only if the processor has its features.
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx2 => unsafe { with_avx2(work) },
        // SAFETY: `Instructions` holds this set only if the processor has its features.
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx512 => unsafe { with_avx512(work) },
        _ => work(),
    }
}

#[cfg(target_arch = "x86_64")]
fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("lzcnt")
        && is_x86_feature_detected!("pclmulqdq")
        && is_x86_feature_detected!("popcnt")
}

/// Asking for VBMI2 also leaves out the first processors with AVX-512, which slow down to use it.
#[cfg(target_arch = "x86_64")]
fn has_avx512() -> bool {
    is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
        && is_x86_feature_detected!("avx512vbmi")
        && is_x86_feature_detected!("avx512vbmi2")
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt")]
fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512bw,avx512dq,avx512vl,avx512vbmi,avx512vbmi2")]
#[target_feature(enable = "bmi1,bmi2,lzcnt,popcnt")]
fn with_avx512<R>(work: impl FnOnce() -> R) -> R {
    work()
}
