//! Fits text to a terminal's columns, where a character can take none, one or two.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// `text`, with spaces up to `width`.
pub(super) fn pad(text: &str, width: usize) -> String {
    text.to_owned() + &" ".repeat(width.saturating_sub(text.width()))
}

/// `text`, cut to `width`.
pub(super) fn shorten(text: &str, width: usize) -> String {
    if fitting(text.chars(), width) == text.len() {
        return text.to_owned();
    }
    format!("{}…", &text[..fitting(text.chars(), width - 1)])
}

/// Cuts from the middle, since both ends of a path say the most.
pub(super) fn cut_middle(text: &str, width: usize) -> String {
    if fitting(text.chars(), width) == text.len() {
        return text.to_owned();
    }
    let (head, tail) = (fitting(text.chars(), width / 2), fitting(text.chars().rev(), width / 2));
    format!("{}…{}", &text[..head], &text[text.len() - tail..])
}

/// How many bytes of `characters` fit in `width`. At most four are taken for each column, so that a
/// flood of accents is cut too.
fn fitting(characters: impl Iterator<Item = char>, width: usize) -> usize {
    let mut used = 0;
    let fits = |character: &char| {
        used += character.width().unwrap_or(1);
        used <= width
    };
    characters.take(width.saturating_mul(4)).take_while(fits).map(char::len_utf8).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_take_two_columns_and_accents_none() {
        assert_eq!([pad("日本", 5), pad("e\u{301}", 2)], ["日本 ", "e\u{301} "]);
        assert_eq!([shorten("日本語", 6), shorten("日本語", 5)], ["日本語", "日本…"]);
        assert_eq!(cut_middle("/日本語/日本語", 8), "/日…本語");
        assert_eq!(shorten(&"\u{301}".repeat(99), 3), "\u{301}".repeat(8) + "…");
    }
}
