//! The parser gives statements or an error that says where, and never panics.

use tideload_base::ErrorKind;
use tideload_planner::parse_script;

/// Parses `input` as a script, and panics if the parser does or if its error names no line.
pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input).into_owned();
    let variables = [("day".to_owned(), "2031-05-06".to_owned())];
    // The parser recurses as deep as its limits allow, so it gets a large stack, as in the command.
    let thread = std::thread::Builder::new()
        .stack_size(64 << 20)
        .spawn(move || parse_script(&text, &variables).map(drop))
        .expect("a thread starts");
    if let Err(error) = thread.join().expect("the parser does not panic") {
        assert!(
            error.kind == ErrorKind::Syntax && error.message.contains("line "),
            "{error:?}"
        );
    }
}

#[cfg(test)]
mod tests {
    const AWKWARD_WORDS: [&str; 8] = ["'", "`", "${day}", "${", "/*", "\u{f8}", "\\", "<"];

    #[test]
    fn mangled_statements_never_panic() {
        let script = include_str!("../../fixtures/example/trips.sql");
        let script_words: Vec<&str> = script.split_inclusive([' ', '(', ',']).collect();
        let mut all_words = script_words.clone();
        all_words.extend(AWKWARD_WORDS);

        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut mangled = script_words.clone();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..mangled.len());
                let removed = random.usize(..2);
                mangled.drain(at..at + removed);
                if random.bool() {
                    mangled.insert(at, all_words[random.usize(..all_words.len())]);
                }
            }
            super::check(mangled.concat().as_bytes());
        }
    }
}
