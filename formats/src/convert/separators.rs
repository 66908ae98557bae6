//! Rewrites a number such as `1.234,5` as the usual grammar has it.

/// The marks that a source writes its numbers with.
#[derive(Clone)]
pub(crate) struct Separators {
    point: Vec<u8>,
    group: Option<Vec<u8>>,
}

impl Separators {
    pub(super) fn new(point: char, group: Option<char>) -> Self {
        Self {
            point: point.to_string().into_bytes(),
            group: group.map(|mark| mark.to_string().into_bytes()),
        }
    }

    /// Appends the number with a full stop and no groups. Returns `None` if a mark is misplaced, so
    /// that `1,5` never passes for fifteen.
    #[inline]
    pub(super) fn rewrite(&self, mut text: &[u8], out: &mut Vec<u8>) -> Option<()> {
        if let [sign @ (b'-' | b'+'), rest @ ..] = text {
            out.push(*sign);
            text = rest;
        }
        let starts_with_zero = text.first() == Some(&b'0');
        let mut digits = copy_digits(&mut text, out);
        let mut groups = 0;
        while let Some(group) = &self.group
            && let Some(rest) = after(text, group)
        {
            // India groups all but the last three digits in twos.
            let least = if groups == 0 { 1 } else { 2 };
            if !(least..=3).contains(&digits) || starts_with_zero {
                return None;
            }
            text = rest;
            digits = copy_digits(&mut text, out);
            groups += 1;
        }
        if groups > 0 && digits != 3 {
            return None;
        }
        if let Some(rest) = after(text, &self.point) {
            out.push(b'.');
            text = rest;
            copy_digits(&mut text, out);
        }
        // An exponent or a word such as NaN is left to the grammar.
        if !text.is_empty() {
            if text.contains(&b'.') {
                return None;
            }
            out.extend_from_slice(text);
        }
        Some(())
    }
}

#[inline(always)]
fn after<'a>(text: &'a [u8], mark: &[u8]) -> Option<&'a [u8]> {
    match (text, mark) {
        ([first, rest @ ..], [byte]) => (first == byte).then_some(rest),
        _ => text.strip_prefix(mark),
    }
}

/// Moves the leading digits of `text` to `out`, and returns how many there were.
#[inline(always)]
fn copy_digits(text: &mut &[u8], out: &mut Vec<u8>) -> usize {
    let before = text.len();
    while let [digit @ b'0'..=b'9', rest @ ..] = *text {
        out.push(*digit);
        *text = rest;
    }
    before - text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(text: &str, point: char, group: Option<char>) -> Option<String> {
        let mut out = Vec::new();
        Separators::new(point, group).rewrite(text.as_bytes(), &mut out)?;
        Some(String::from_utf8(out).unwrap())
    }

    #[test]
    fn marks_must_be_in_their_places() {
        assert_eq!(rewritten("-1.234,5", ',', Some('.')).unwrap(), "-1234.5");
        assert_eq!(rewritten("12,34,567", '.', Some(',')).unwrap(), "1234567");
        assert_eq!(
            rewritten("1\u{a0}000,5e3", ',', Some('\u{a0}')).unwrap(),
            "1000.5e3"
        );
        for bad in ["1,5", "1234,567", ",123", "0,123", "1,2,345", "1,234,"] {
            assert_eq!(rewritten(bad, '.', Some(',')), None, "{bad}");
        }
        assert_eq!(rewritten("1.5", ',', None), None);
    }
}
