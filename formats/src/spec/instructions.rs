//! Detects the vector instructions that the text decoder may use.

/// An instruction set that this processor is known to have.
// The field is private because unsafe code relies on that knowledge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instructions(InstructionSet);

/// The instruction sets that the text decoder has code for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InstructionSet {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

impl Instructions {
    /// Plain 64-bit arithmetic, which every processor has.
    pub const PORTABLE: Self = Self(InstructionSet::Portable);

    /// Returns the fastest set that this processor has.
    pub fn best() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("popcnt")
        {
            return Self(InstructionSet::Avx2);
        }
        #[cfg(target_arch = "aarch64")]
        if std::arch::is_aarch64_feature_detected!("neon") {
            return Self(InstructionSet::Neon);
        }
        Self::PORTABLE
    }

    /// Returns which set this is.
    pub(crate) fn set(self) -> InstructionSet {
        self.0
    }
}
