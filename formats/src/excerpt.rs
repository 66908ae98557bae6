//! Shortens a value so that a message can show it.

const SHOWN_BYTES: usize = 200;

/// Returns a value as a message shows it: as text, and cut short with `...` if it is long.
pub fn abridge(value: &[u8]) -> String {
    if value.len() <= SHOWN_BYTES {
        return String::from_utf8_lossy(value).into_owned();
    }
    let shown = String::from_utf8_lossy(&value[..SHOWN_BYTES]);
    // The cut may fall inside a character, which leaves a replacement mark.
    format!("{}...", shown.trim_end_matches('\u{fffd}'))
}
