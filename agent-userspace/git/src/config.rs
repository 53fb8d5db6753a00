//! Reads a config file as git does.

use std::iter::Peekable;

/// One setting.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Entry {
    /// `section.key` or `section.subsection.key`, in lower case but for a subsection in quotes.
    pub(crate) name: Vec<u8>,
    /// Empty for a key that stands alone.
    pub(crate) value: Vec<u8>,
}

impl Entry {
    /// Its name, with `*` for any subsection.
    pub(crate) fn kind(&self) -> String {
        let name = String::from_utf8_lossy(&self.name);
        match name
            .split_once('.')
            .and_then(|(section, rest)| Some((section, rest.rsplit_once('.')?.1)))
        {
            Some((section, key)) => format!("{section}.*.{key}"),
            None => name.into(),
        }
    }
}

/// The settings up to the first mistake, and whether there was none.
pub(crate) fn parse(text: &[u8]) -> (Vec<Entry>, bool) {
    let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
    let is_line_end = |at: usize| text[at..].starts_with(b"\r\n");
    let bytes = (0..text.len()).filter(|at| !is_line_end(*at)).map(|at| text[at]);
    let mut parser = Parser { bytes: bytes.peekable(), entries: Vec::new() };
    // Git would cut a name or a value short at a NUL.
    let is_whole = parser.file().is_some() && !text.contains(&0);
    (parser.entries, is_whole)
}

struct Parser<I: Iterator<Item = u8>> {
    bytes: Peekable<I>,
    entries: Vec<Entry>,
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r')
}

fn is_in_key(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'-'
}

impl<I: Iterator<Item = u8>> Parser<I> {
    /// The end of the text reads as the end of a line.
    fn next(&mut self) -> u8 {
        self.bytes.next().unwrap_or(b'\n')
    }

    fn take(&mut self, wanted: impl Fn(u8) -> bool) -> Vec<u8> {
        std::iter::from_fn(|| self.bytes.next_if(|byte| wanted(*byte))).collect()
    }

    fn file(&mut self) -> Option<()> {
        let mut section = Vec::new();
        while let Some(byte) = self.bytes.next() {
            match byte {
                b'#' | b';' => drop(self.take(|byte| byte != b'\n')),
                b'[' => section = self.section()?,
                _ if byte == b'\n' || is_space(byte) => {}
                _ if byte.is_ascii_alphabetic() => {
                    let key = [vec![byte], self.take(is_in_key)].concat().to_ascii_lowercase();
                    self.take(|byte| byte == b' ' || byte == b'\t');
                    let value = match self.next() {
                        b'\n' => Vec::new(),
                        b'=' => self.value()?,
                        _ => return None,
                    };
                    self.entries.push(Entry { name: [&section[..], b".", &key].concat(), value });
                }
                _ => return None,
            }
        }
        Some(())
    }

    fn section(&mut self) -> Option<Vec<u8>> {
        let mut name = self.take(|byte| is_in_key(byte) || byte == b'.').to_ascii_lowercase();
        if !self.take(is_space).is_empty() {
            (self.next() == b'"').then_some(())?;
            name.push(b'.');
            loop {
                match self.next() {
                    b'"' => break,
                    b'\n' => return None,
                    b'\\' => name.push(Some(self.next()).filter(|byte| *byte != b'\n')?),
                    byte => name.push(byte),
                }
            }
        }
        (self.next() == b']' && !name.is_empty()).then_some(name)
    }

    fn value(&mut self) -> Option<Vec<u8>> {
        // How long the value is without the spaces at its end.
        let (mut value, mut length, mut is_quoted) = (Vec::new(), 0, false);
        loop {
            match self.next() {
                b'\n' => {
                    value.truncate(length);
                    return (!is_quoted).then_some(value);
                }
                b'#' | b';' if !is_quoted => {
                    self.take(|byte| byte != b'\n');
                    continue;
                }
                byte if is_space(byte) && !is_quoted => {
                    value.extend((!value.is_empty()).then_some(byte));
                    continue;
                }
                b'"' => is_quoted = !is_quoted,
                b'\\' => match self.next() {
                    b'\n' => {}
                    b't' => value.push(b'\t'),
                    b'b' => value.push(8),
                    b'n' => value.push(b'\n'),
                    byte @ (b'\\' | b'"') => value.push(byte),
                    _ => return None,
                },
                byte => value.push(byte),
            }
            length = value.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// What git lists, unless it finds a mistake. Spaces inside a value differ between its versions.
    fn by_git(file: &std::path::Path) -> Option<Vec<u8>> {
        let output =
            Command::new("git").args(["config", "--null", "--list", "--file"]).arg(file).output();
        let output = output.unwrap();
        output.status.success().then_some(output.stdout)
    }

    fn plain(listed: &[u8]) -> Vec<String> {
        let entry = |entry: &[u8]| {
            String::from_utf8_lossy(entry).replace(['\t', '\r'], " ").trim_end_matches('\n').into()
        };
        listed.split(|byte| *byte == 0).map(entry).collect()
    }

    #[test]
    fn fuzz_whatever_is_read_whole_is_read_as_git_reads_it() {
        let pieces = [
            "[core]",
            "[Remote \"O\\\"r.g\"]",
            "[a.B]",
            "[x ",
            "\n",
            "\n",
            "\n",
            "\r\n",
            "\r",
            " ",
            "\t",
            "\nkey = ",
            "\nfsMonitor=",
            "flag",
            "v",
            "\"",
            "\"q #\"",
            "#",
            ";",
            "\\\n",
            "\\n",
            "\\",
            "]",
        ];
        let (mut random, file) =
            (fastrand::Rng::with_seed(1), tempfile::NamedTempFile::new().unwrap());
        let mut compared = 0;
        for _ in 0..1500 {
            let body: String = (0..8).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let text = format!("{}[s]\nk ={body}", ["", "\u{feff}"][random.usize(..2)]);
            let (entries, is_whole) = parse(text.as_bytes());
            if !is_whole || compared == 300 {
                continue;
            }
            std::fs::write(&file, &text).unwrap();
            let listed =
                entries.iter().flat_map(|it| [&it.name[..], b"\n", &it.value, b"\0"].concat());
            let theirs = by_git(file.path()).unwrap_or_else(|| panic!("git refuses {text:?}"));
            assert_eq!(plain(&Vec::from_iter(listed)), plain(&theirs), "{text:?}");
            compared += 1;
        }
        assert_eq!(compared, 300);
    }
}
