#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| relane::storage::fuzzing::frames(data));
