//! A change as lines to read, and as a patch that `git apply` takes.

use std::io::{self, Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::read::ZlibEncoder;
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use similar::{Algorithm, DiffTag};

use crate::item::{Content, Item};
use crate::work::{Change, Work};

const CONTEXT: usize = 3;
/// A larger file is treated as binary.
const LARGEST_TEXT: u64 = 8 << 20;
/// After this long, a diff is still right but may not be the shortest.
const PATIENCE: Duration = Duration::from_secs(1);

/// Lines that changed, with some around them.
pub struct Hunk {
    /// As in `@@ -1,3 +1,4 @@`.
    pub header: String,
    /// Each has ` `, `-` or `+`, and its ending if it has one.
    pub lines: Vec<(char, Vec<u8>)>,
}

/// How what a file holds changed.
pub enum Body {
    Text(Vec<Hunk>),
    Binary,
    /// Why it isn't shown.
    Withheld(&'static str),
}

impl Body {
    /// The lines added and removed.
    pub fn counts(&self) -> [u64; 2] {
        let hunks = if let Self::Text(hunks) = self { &hunks[..] } else { &[] };
        ['+', '-'].map(|sign| {
            hunks.iter().flat_map(|it| &it.lines).filter(|it| it.0 == sign).count() as u64
        })
    }
}

/// What git would call its mode. None for what git doesn't keep.
fn git_mode(item: &Item) -> Option<&'static str> {
    match item.content {
        Content::Link(_) => Some("120000"),
        _ if item.is_file() => Some(if item.mode & 0o100 == 0 { "100644" } else { "100755" }),
        _ => None,
    }
}

fn hunks(old: &[u8], new: &[u8]) -> Vec<Hunk> {
    let [old, new] =
        [old, new].map(|text| Vec::from_iter(text.split_inclusive(|byte| *byte == b'\n')));
    let deadline = Some(Instant::now() + PATIENCE);
    let steps = similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
    let (mut hunks, mut shift) = (Vec::new(), 0);
    for group in similar::group_diff_ops(steps, CONTEXT) {
        let mut lines = Vec::new();
        for (tag, removed, added) in group.iter().map(|step| step.as_tag_tuple()) {
            let is_same = tag == DiffTag::Equal;
            lines.extend(
                old[removed].iter().map(|line| (if is_same { ' ' } else { '-' }, line.to_vec())),
            );
            lines.extend(new[added].iter().filter(|_| !is_same).map(|line| ('+', line.to_vec())));
        }
        let start = group.first().map_or(0, |step| step.old_range().start) as isize;
        let [before, after] =
            ['+', '-'].map(|other| lines.iter().filter(|it| it.0 != other).count() as isize);
        let range =
            |start: isize, length: isize| format!("{},{length}", start + isize::from(length > 0));
        hunks.push(Hunk {
            header: format!("@@ -{} +{} @@", range(start, before), range(start + shift, after)),
            lines,
        });
        shift += after - before;
    }
    hunks
}

/// A name as git writes it in a header.
fn quoted(side: &str, path: &Path) -> String {
    let bytes = path.as_os_str().as_encoded_bytes();
    let spell = |&byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    let text = String::from_iter(bytes.iter().map(spell));
    if text.len() == bytes.len() { format!("{side}/{text}") } else { format!("\"{side}/{text}\"") }
}

/// Writes git's `literal` block: zlib, in lines of base 85.
fn write_literal(out: &mut dyn Write, content: impl Read, size: u64) -> io::Result<()> {
    const DIGITS: &[u8; 85] =
        b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    writeln!(out, "literal {size}")?;
    let (mut packed, mut bytes) =
        (io::BufReader::new(ZlibEncoder::new(content, Compression::fast())), Vec::new());
    while let length @ 1.. = packed.by_ref().take(52).read_to_end(&mut bytes)? {
        let mut line = vec![DIGITS[9 + length]];
        bytes.resize(length.next_multiple_of(4), 0);
        for word in bytes.as_chunks().0.iter().copied().map(u32::from_be_bytes) {
            line.extend((0..5).rev().map(|place| DIGITS[(word / 85_u32.pow(place) % 85) as usize]));
        }
        line.push(b'\n');
        out.write_all(&line)?;
        bytes.clear();
    }
    writeln!(out)
}

impl Work<'_> {
    fn open<'i>(&self, item: Option<&'i Item>) -> io::Result<(Box<dyn Read + 'i>, u64)> {
        Ok(match item.map(|item| (&item.content, item.digest(), item.size)) {
            Some((Content::Link(target), ..)) => (Box::new(&target[..]), target.len() as u64),
            Some((_, Some(digest), size)) => (Box::new(self.store.objects.file(digest)?), size),
            _ => (Box::new(io::empty()), 0),
        })
    }

    fn body_of(&self, change: &Change<'_>, sides: [Option<&Item>; 2]) -> io::Result<Body> {
        if change.is_secret {
            return Ok(Body::Withheld("it holds secrets"));
        }
        if let [Some(old), Some(new)] = sides
            && old.has_content_of(new)
        {
            return Ok(Body::Text(Vec::new()));
        }
        if sides.iter().flatten().any(|item| item.content == Content::Unsaved) {
            return Ok(Body::Withheld("it was too large to save, or couldn't be read"));
        }
        let (mut texts, mut is_binary) = ([Vec::new(), Vec::new()], false);
        for (text, side) in texts.iter_mut().zip(sides) {
            let (content, size) = self.open(side)?;
            content.take(LARGEST_TEXT).read_to_end(text)?;
            is_binary |= size > LARGEST_TEXT || text.contains(&0);
        }
        if texts.iter().any(|text| cerco_trace::holds_key(text)) {
            return Ok(Body::Withheld("it holds what looks like a key"));
        }
        Ok(if is_binary { Body::Binary } else { Body::Text(hunks(&texts[0], &texts[1])) })
    }

    /// How what a file or link holds changed.
    pub fn body(&self, change: &Change<'_>) -> io::Result<Body> {
        self.body_of(
            change,
            [change.before, change.after].map(|it| it.as_ref().filter(|it| git_mode(it).is_some())),
        )
    }

    /// Whether a patch that applies in the work tree can name it.
    pub fn is_in_tree(&self, change: &Change<'_>) -> bool {
        !change.is_in_repository && change.path.starts_with(&*self.record.tree)
    }

    /// Writes its part of a patch, which may be nothing. If it is withheld, gives the reason.
    pub fn write_patch(
        &self,
        out: &mut dyn Write,
        change: &Change<'_>,
    ) -> io::Result<Option<&'static str>> {
        let [old, new] =
            [change.before, change.after].map(|it| it.as_ref().filter(|it| git_mode(it).is_some()));
        let is_link = |item: &Item| matches!(item.content, Content::Link(_));
        let parts = match (old, new) {
            (None, None) => vec![],
            (Some(old), Some(new)) if is_link(old) != is_link(new) => {
                vec![[Some(old), None], [None, Some(new)]]
            }
            _ => vec![[old, new]],
        };
        let bodies = parts
            .iter()
            .map(|sides| self.body_of(change, *sides))
            .collect::<io::Result<Vec<_>>>()?;
        if let Some(Body::Withheld(why)) = bodies.iter().find(|it| matches!(it, Body::Withheld(_)))
        {
            return Ok(Some(why));
        }
        let path = change.path.strip_prefix(&*self.record.tree).or(change.path.strip_prefix("/"));
        let path = path.unwrap_or(change.path);
        parts
            .into_iter()
            .zip(bodies)
            .try_for_each(|(sides, body)| self.write_part(out, path, sides, body))
            .map(|()| None)
    }

    fn write_part(
        &self,
        out: &mut dyn Write,
        path: &Path,
        sides: [Option<&Item>; 2],
        body: Body,
    ) -> io::Result<()> {
        let (a, b) = (quoted("a", path), quoted("b", path));
        let modes = match sides.map(|side| side.and_then(git_mode)) {
            [None, Some(new)] => format!("new file mode {new}\n"),
            [Some(old), None] => format!("deleted file mode {old}\n"),
            [Some(old), Some(new)] if old != new => format!("old mode {old}\nnew mode {new}\n"),
            _ => String::new(),
        };
        let is_empty = matches!(&body, Body::Text(hunks) if hunks.is_empty());
        if is_empty && modes.is_empty() {
            return Ok(());
        }
        let same_mode = sides[0].and_then(git_mode).filter(|_| modes.is_empty());
        let same_mode = same_mode.map(|mode| format!(" {mode}")).unwrap_or_default();
        write!(out, "diff --git {a} {b}\n{modes}")?;
        if !is_empty || sides.contains(&None) {
            writeln!(
                out,
                "index {}..{}{same_mode}",
                self.blob_name(sides[0])?,
                self.blob_name(sides[1])?
            )?;
        }
        let Body::Text(hunks) = body else {
            writeln!(out, "GIT binary patch")?;
            return [sides[1], sides[0]].into_iter().try_for_each(|side| {
                self.open(side).and_then(|(content, size)| write_literal(out, content, size))
            });
        };
        for (sign, name, side) in
            [("---", a, sides[0]), ("+++", b, sides[1])].iter().filter(|_| !is_empty)
        {
            // The tab tells where a name with a space ends.
            let (name, end) =
                if side.is_some() { (&**name, name.contains(' ')) } else { ("/dev/null", false) };
            writeln!(out, "{sign} {name}{}", if end { "\t" } else { "" })?;
        }
        for Hunk { header, lines } in hunks {
            writeln!(out, "{header}")?;
            for (sign, line) in lines {
                let end: &[u8] =
                    if line.ends_with(b"\n") { b"" } else { b"\n\\ No newline at end of file\n" };
                out.write_all(&[&[sign as u8], &line[..], end].concat())?;
            }
        }
        Ok(())
    }

    /// The name that git gives it, which it checks for a binary file.
    fn blob_name(&self, side: Option<&Item>) -> io::Result<String> {
        let algorithm =
            if self.record.has_long_hashes { &SHA256 } else { &SHA1_FOR_LEGACY_USE_ONLY };
        let ((mut content, size), mut hash, mut buffer) =
            (self.open(side)?, Context::new(algorithm), [0; 1 << 16]);
        hash.update(format!("blob {size}\0").as_bytes());
        while let length @ 1.. = content.read(&mut buffer)? {
            hash.update(&buffer[..length]);
        }
        let hash = hash.finish();
        Ok(hash.as_ref().iter().map(|byte| format!("{:02x}", side.map_or(0, |_| *byte))).collect())
    }
}
