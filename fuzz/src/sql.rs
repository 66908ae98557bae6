//! The parser gives statements or an error that says where, and never panics.

use tideload_base::ErrorKind;
use tideload_planner::parse_script;

pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input).into_owned();
    // The parser recurses as deep as its limits allow, which is what the command gives it a large stack for.
    let parse =
        move || parse_script(&text, &[("day".to_owned(), "2031-05-06".to_owned())]).map(drop);
    let thread = std::thread::Builder::new()
        .stack_size(64 << 20)
        .spawn(parse)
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
    #[test]
    fn mangled_statements_never_panic() {
        let script = include_str!("../../fixtures/example/trips.sql");
        let words: Vec<&str> = script
            .split_inclusive([' ', '(', ','])
            .chain(["'", "`", "${day}", "${", "/*", "\u{f8}", "\\", "<"])
            .collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut mangled = words[..words.len() - 8].to_vec();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..mangled.len());
                mangled.splice(
                    at..at + random.usize(..2),
                    random.bool().then(|| words[random.usize(..words.len())]),
                );
            }
            super::check(mangled.concat().as_bytes());
        }
    }
}
