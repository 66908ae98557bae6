//! The libFuzzer target for the SQL parser. `fuzz/run sql` builds and runs it.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tideload_fuzz::sql::check(input));
