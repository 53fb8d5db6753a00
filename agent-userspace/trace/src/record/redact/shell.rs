//! Splits text as a shell does. That serves for JSON and most code too, which quote alike.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;

use super::bytes::{Found, is_blank, until};

pub(super) enum Token<'a> {
    Word(Word<'a>),
    /// With its target.
    Redirection(Word<'a>),
    /// A line of a here-document, or a here-string.
    Input(Word<'a>),
    Comment(Word<'a>),
    /// Of a subshell, a substitution or a call.
    Open,
    Close,
    /// Of a command.
    End,
}

/// A word with one level of quoting taken off.
pub(super) struct Word<'a> {
    pub(super) text: Cow<'a, [u8]>,
    /// The bytes on either side of it, or 0.
    pub(super) before: u8,
    pub(super) after: u8,
    source: Source,
}

enum Source {
    /// It stands at this place as it is.
    Bare(usize),
    /// The same, and no shell has split it: an argument, or a line.
    Whole(usize),
    Mixed(Vec<Byte>),
}

#[derive(Clone, Copy)]
struct Byte {
    at: usize,
    /// With its backslash.
    length: u8,
    quoted: bool,
}

impl<'a> Word<'a> {
    pub(super) fn whole(text: &'a [u8], range: Range<usize>) -> Self {
        let source = Source::Whole(range.start);
        Self { text: text[range].into(), before: 0, after: 0, source }
    }

    pub(super) fn is_bare(&self) -> bool {
        matches!(self.source, Source::Bare(_))
    }

    pub(super) fn is_quoted(&self, at: usize) -> bool {
        match &self.source {
            Source::Bare(_) => false,
            Source::Whole(_) => true,
            Source::Mixed(bytes) => bytes.get(at).is_some_and(|byte| byte.quoted),
        }
    }

    /// Adds where a part of it came from. Quotation marks stay, so the rest reads as it did.
    pub(super) fn locate(&self, range: Range<usize>, found: &mut Found) {
        match &self.source {
            Source::Bare(at) | Source::Whole(at) => found.push(at + range.start..at + range.end),
            Source::Mixed(bytes) => {
                for byte in &bytes[range] {
                    let end = byte.at + usize::from(byte.length);
                    match found.last_mut() {
                        Some(last) if last.end == byte.at => last.end = end,
                        _ => found.push(byte.at..end),
                    }
                }
            }
        }
    }
}

/// Whether `byte` ends a word or begins a quotation.
pub(super) fn is_special(byte: u8) -> bool {
    ends_word(byte) || matches!(byte, b'\'' | b'"' | b'\\')
}

pub(super) fn ends_word(byte: u8) -> bool {
    is_blank(byte) || matches!(byte, b';' | b'&' | b'|' | b'<' | b'>' | b'(' | b')' | b'`')
}

pub(super) struct Tokens<'a> {
    text: &'a [u8],
    at: usize,
    in_backticks: bool,
    /// Within `((…))`, where `<<` is a shift.
    in_arithmetic: bool,
    /// The lines that will end the here-documents announced so far.
    documents: VecDeque<Cow<'a, [u8]>>,
    in_document: bool,
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        loop {
            if self.in_document && self.at < self.text.len() {
                match self.document_line() {
                    Some(line) => return Some(Token::Input(line)),
                    None => continue,
                }
            }
            self.skip_blanks();
            let (length, token) = match self.text[self.at..] {
                [] => return None,
                [b'\n', ..] => {
                    self.in_document = !self.documents.is_empty();
                    (1, Token::End)
                }
                // As `printf` and JSON write a line's end.
                [b'\\', b'n', ..] => (2, Token::End),
                [b'#', ..] => {
                    let end = until(self.text, self.at, |byte| byte == b'\n');
                    let start = until(self.text, self.at, |byte| byte != b'#');
                    (end - self.at, Token::Comment(Word::whole(self.text, start..end)))
                }
                [b'<', b'<', b'<', ..] => return Some(Token::Input(self.word_after(3))),
                [b'<', b'<', ref rest @ ..] => {
                    let end = self.word_after(if rest.starts_with(b"-") { 3 } else { 2 }).text;
                    if !self.in_arithmetic
                        && end.first().is_some_and(|&first| !first.is_ascii_digit())
                    {
                        self.documents.push_back(end);
                    }
                    continue;
                }
                [b'=', b'>', ..] => (2, Token::Word(self.bare(self.at..self.at + 2))),
                [b'<' | b'>', b'&' | b'>' | b'|', ..] => {
                    return Some(Token::Redirection(self.word_after(2)));
                }
                [b'<' | b'>', ..] => return Some(Token::Redirection(self.word_after(1))),
                [b'(', ref rest @ ..] => {
                    self.in_arithmetic |= rest.starts_with(b"(");
                    (1, Token::Open)
                }
                [b')', ref rest @ ..] => {
                    self.in_arithmetic &= !rest.starts_with(b")");
                    (1, Token::Close)
                }
                [b'`', ..] => {
                    self.in_backticks = !self.in_backticks;
                    (1, if self.in_backticks { Token::Open } else { Token::Close })
                }
                [b';' | b'&' | b'|', ..] => (1, Token::End),
                _ => return Some(Token::Word(self.word_after(0))),
            };
            self.at += length;
            return Some(token);
        }
    }
}

impl<'a> Tokens<'a> {
    pub(super) fn new(text: &'a [u8]) -> Self {
        Self {
            text,
            at: 0,
            in_backticks: false,
            in_arithmetic: false,
            documents: VecDeque::new(),
            in_document: false,
        }
    }

    fn skip_blanks(&mut self) {
        loop {
            match self.text[self.at..] {
                [b'\\', b'\n', ..] => self.at += 2,
                [byte, ..] if is_blank(byte) && byte != b'\n' => self.at += 1,
                _ => return,
            }
        }
    }

    /// Each line stands alone, since an apostrophe in prose quotes nothing. None for the last.
    fn document_line(&mut self) -> Option<Word<'a>> {
        let (text, start) = (self.text, self.at);
        let mut ends = memchr::memchr_iter(b'\n', &text[start..]).map(|at| start + at);
        let end = ends.find(|&end| !text[start..end].ends_with(b"\\")).unwrap_or(text.len());
        self.at = text.len().min(end + 1);
        let line = &text[start..end];
        self.documents.pop_front_if(|last| line.trim_ascii() == &last[..]).map_or_else(
            || Some(Word::whole(text, start..end)),
            |_| {
                self.in_document = !self.documents.is_empty();
                None
            },
        )
    }

    fn bare(&self, range: Range<usize>) -> Word<'a> {
        Word {
            before: range.start.checked_sub(1).map_or(0, |at| self.text[at]),
            after: self.text.get(range.end).copied().unwrap_or(0),
            source: Source::Bare(range.start),
            text: self.text[range].into(),
        }
    }

    /// The word after an operator of `length` bytes. It may be empty.
    fn word_after(&mut self, length: usize) -> Word<'a> {
        self.at += length;
        self.skip_blanks();
        let (text, start) = (self.text, self.at);
        let end = until(text, start, is_special);
        if text.get(end).is_none_or(|&byte| ends_word(byte)) || text[end..].starts_with(b"\\n") {
            self.at = end;
            return self.bare(start..end);
        }
        let mut word = Unquoting { source: text, at: start, text: vec![], bytes: vec![] };
        let end = word.read();
        self.at = word.at;
        Word { text: word.text.into(), source: Source::Mixed(word.bytes), ..self.bare(start..end) }
    }
}

struct Unquoting<'a> {
    source: &'a [u8],
    at: usize,
    text: Vec<u8>,
    bytes: Vec<Byte>,
}

impl Unquoting<'_> {
    /// Reads a word, and returns where it ends.
    fn read(&mut self) -> usize {
        loop {
            match self.source[self.at..] {
                [] | [b'\\', b'n', ..] => return self.at,
                [byte, ..] if ends_word(byte) => return self.at,
                [b'\\', b'\n', ..] => self.at += 2,
                [b'\\', _, ..] => self.take(2, true),
                [b'$', b'\'', ..] => self.quotation(2, b'\'', b"'\\"),
                [b'\'', ..] => self.quotation(1, b'\'', b""),
                [b'"', ..] => self.quotation(1, b'"', b"\"\\$`"),
                _ => self.take(1, false),
            }
            // The items of a list, in JSON or code, are words of their own.
            if matches!(self.source[self.at - 1..], [b'"' | b'\'', b',' | b']' | b'}', ..]) {
                self.at += 1;
                return self.at - 1;
            }
        }
    }

    /// A quotation that is never closed runs to the end.
    fn quotation(&mut self, opening: u8, mark: u8, escapable: &[u8]) {
        self.at += usize::from(opening);
        loop {
            match self.source[self.at..] {
                [] => return,
                [byte, ..] if byte == mark => return self.at += 1,
                [b'\\', byte, ..] if escapable.contains(&byte) => self.take(2, true),
                [b'$', b'(', ..] if mark == b'"' => self.substitution(),
                _ => self.take(1, true),
            }
        }
    }

    /// Takes `$(…)` as it is. Its quotation marks are its own.
    fn substitution(&mut self) {
        (0..2).for_each(|_| self.take(1, true));
        let mut closers = vec![b')'];
        while let Some(&closer) = closers.last() {
            match (&self.source[self.at..], closer) {
                ([], _) => return,
                ([byte, ..], _) if *byte == closer => drop(closers.pop()),
                (_, b'\'') => {}
                ([b'\\', _, ..], _) => self.take(1, true),
                ([b'$', b'(', ..], b'"') => {
                    self.take(1, true);
                    closers.push(b')');
                }
                ([b'(', ..], b')') => closers.push(b')'),
                ([mark @ (b'"' | b'\''), ..], b')') => closers.push(*mark),
                _ => {}
            }
            self.take(1, true);
        }
    }

    /// Takes `length` bytes, which stand for the last of them.
    fn take(&mut self, length: u8, quoted: bool) {
        self.bytes.push(Byte { at: self.at, length, quoted });
        self.at += usize::from(length);
        self.text.push(self.source[self.at - 1]);
    }
}
