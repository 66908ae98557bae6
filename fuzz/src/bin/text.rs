//! The libFuzzer target for the text decoder. `fuzz/run text` builds and runs it.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tideload_fuzz::text::check(input));
