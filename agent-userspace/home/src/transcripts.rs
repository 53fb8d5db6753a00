//! Exchanges this project's conversations between the user's home and the private one.
//!
//! Agents only add lines to a transcript. So each side gets the lines that the other has added, and
//! nothing of the user's is ever overwritten. What leaves a run is JSON without the catalog's
//! `transcript-settings`, in a conversation that belongs to the workspace.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Component, Path, PathBuf};

use cerco_catalog::{Catalog, Fact, Item};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::folder::Folder;
use crate::glob::{self, matches};
use crate::layout::{Layout, make_folder, relative};

const RECORD: &str = "transcripts";
const MAX_LINE: u64 = 64 << 20;
/// A transcript names its folder within this many bytes.
const HEAD: u64 = 32 << 10;

/// What is known of one pattern's transcripts.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Known {
    /// By name, how far the user's file and the private one have been exchanged.
    lengths: BTreeMap<PathBuf, [u64; 2]>,
    /// Any other file of the user's that is older than this second is another project's.
    looked: i64,
}

struct Exchange<'a> {
    layout: &'a Layout,
    settings: Vec<&'static str>,
    /// Whether other projects' transcripts lie among these.
    is_shared: bool,
    users: Folder,
    own: Folder,
}

pub(crate) fn exchange(layout: &Layout, items: &[&'static Item]) -> io::Result<()> {
    if items.is_empty() {
        return Ok(());
    }
    let [private, records] = layout.open()?;
    let text = records.read(RECORD.as_ref()).unwrap_or_default();
    let before: BTreeMap<String, Known> = serde_json::from_str(&text).unwrap_or_default();
    let mut all = before.clone();
    for item in items {
        for pattern in layout.for_project(item.text()) {
            let (folder, parts) = glob::split(&pattern);
            let known = all.entry(pattern.clone()).or_default();
            let done = Exchange::open(layout, &private, item, (folder, &parts))
                .and_then(|exchange| exchange.map_or(Ok(()), |it| it.all(&parts, known)));
            done.unwrap_or_else(|error| {
                log::warn!("can't exchange the transcripts in {folder}: {error}")
            });
        }
    }
    if all == before {
        Ok(())
    } else {
        records.write(RECORD.as_ref(), &serde_json::to_string(&all)?)
    }
}

impl<'a> Exchange<'a> {
    /// None if neither side has a transcript.
    fn open(
        layout: &'a Layout,
        private: &Folder,
        item: &'static Item,
        (folder, parts): (&str, &[&str]),
    ) -> io::Result<Option<Self>> {
        // `{NAME}` is the folder whose file NAME holds the workspace's path.
        let marked =
            folder.split_once("/{").and_then(|(top, rest)| Some((top, rest.split_once("}/")?)));
        let (top, marker, rest) =
            marked.map_or((folder, None, ""), |(top, (it, rest))| (top, Some(it), rest));
        let path = layout.users(&item.tool, top);
        let find = |top: io::Result<Folder>| {
            let top = top.ok()?;
            let name =
                marker.map_or(Some(OsString::new()), |it| marked_folder(&top, it, layout))?;
            top.child(Path::new(&name).join(rest)).ok()
        };
        let sides = [find(Folder::open(&path)), find(private.child(relative(top)))];
        if sides.iter().flatten().all(|side| list(side, parts).is_empty()) {
            return Ok(None);
        }
        let make = |top: Folder| match marker {
            Some(marker) => make_marked_folder(&top, marker, layout)?.make(rest),
            None => Ok(top),
        };
        make_folder(&path)?;
        Ok(Some(Self {
            layout,
            settings: Catalog::get()
                .of(&item.tool, Fact::TranscriptSettings)
                .iter()
                .map(Item::text)
                .collect(),
            is_shared: !item.text().contains('{'),
            users: make(Folder::open(&path)?)?,
            own: make(private.make(relative(top))?)?,
        }))
    }

    fn all(&self, parts: &[&str], known: &mut Known) -> io::Result<()> {
        let now = jiff::Timestamp::now().as_second();
        let (mut names, mut result) =
            (BTreeSet::from_iter(list(&self.own, parts).into_keys()), Ok(()));
        let is_news = |(name, time): &(PathBuf, i64)| {
            *time >= known.looked || known.lengths.contains_key(name)
        };
        names.extend(list(&self.users, parts).into_iter().filter(is_news).map(|(name, _)| name));
        known.lengths.retain(|name, _| names.contains(name));
        for name in names {
            let mut lengths = known.lengths.remove(&name);
            result = self.one(&name, &mut lengths).and(result);
            known.lengths.extend(lengths.map(|lengths| (name, lengths)));
        }
        result.inspect(|()| known.looked = now - 1)
    }

    fn one(&self, path: &Path, lengths: &mut Option<[u64; 2]>) -> io::Result<()> {
        let (folder, name) =
            (path.parent().unwrap_or(Path::new("")), path.file_name().unwrap_or_default());
        let open =
            |side: &Folder| side.child(folder).and_then(|it| it.file(name, OFlags::RDONLY)).ok();
        let (users, own) = (open(&self.users), open(&self.own));
        let size = |file: &Option<File>| {
            file.as_ref().map_or(Ok(0), |it| it.metadata().map(|it| it.len()))
        };
        let sizes = [size(&users)?, size(&own)?];
        let [from_users, from_own] = match (*lengths, &users, &own) {
            // The user has deleted or archived it.
            (Some([_, seen]), None, Some(_)) if seen == sizes[1] => {
                *lengths = None;
                return self.own.child(folder)?.remove(name);
            }
            (Some(seen), Some(_), Some(_)) => [seen[0].min(sizes[0]), seen[1].min(sizes[1])],
            (_, Some(file), None) | (_, None, Some(file)) if self.belongs(file)? => [0, 0],
            // Either it is another project's, or a run has taken the name of one that is.
            _ => return Ok(()),
        };
        let append = |side: &Folder| {
            side.make(folder)?.file(name, OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND)
        };
        let lengths = lengths.insert([from_users, from_own]);
        let mut added = 0;
        if let Some(own) = own.filter(|_| from_own < sizes[1]) {
            let read;
            (read, added) = add_lines(own, from_own..sizes[1], append(&self.users)?, |line| {
                self.as_data(line)
            })?;
            *lengths =
                [from_users + if from_users == sizes[0] { added } else { 0 }, from_own + read];
        }
        if let Some(users) = users.filter(|_| from_users < sizes[0]) {
            let (read, given) = add_lines(users, from_users..sizes[0], append(&self.own)?, Some)?;
            *lengths = [from_users + read + added, lengths[1] + given];
        }
        Ok(())
    }

    /// Whether the first folder that a transcript names is in the workspace.
    fn belongs(&self, file: &File) -> io::Result<bool> {
        let mut head = Vec::new();
        file.take(HEAD).read_to_end(&mut head)?;
        let named = memchr::memmem::find(&head, b"\"cwd\":").and_then(|at| {
            serde_json::Deserializer::from_slice(&head[at + 6..]).into_iter::<Value>().next()?.ok()
        });
        Ok(named.map_or(!self.is_shared, |folder| self.is_in_workspace(&folder)))
    }

    fn is_in_workspace(&self, folder: &Value) -> bool {
        folder.as_str().map(Path::new).is_some_and(|path| {
            path.starts_with(&self.layout.workspace)
                && !path.components().any(|it| it == Component::ParentDir)
        })
    }

    /// What of a line may leave the run.
    fn as_data(&self, line: Vec<u8>) -> Option<Vec<u8>> {
        let mut record = serde_json::from_slice::<Value>(&line).ok().filter(Value::is_object)?;
        self.clean(&mut record, 0)?;
        Some(format!("{record}\n").into_bytes())
    }

    /// Agents keep their own fields at the top of a line, or one level down.
    fn clean(&self, record: &mut Value, depth: usize) -> Option<()> {
        let Value::Object(fields) = record else { return Some(()) };
        let kind =
            format!("type={}", fields.get("type").and_then(Value::as_str).unwrap_or_default());
        // It would be offered to whoever resumes a conversation in that folder.
        let moves = self.is_shared && fields.get("cwd").is_some_and(|it| !self.is_in_workspace(it));
        (!moves && !self.settings.contains(&&*kind)).then_some(())?;
        fields.retain(|name, _| !self.settings.contains(&&**name));
        fields.values_mut().filter(|_| depth == 0).try_for_each(|inner| self.clean(inner, 1))
    }
}

/// Adds the whole lines in `range` to `to`, which gets the time of `from`. Gives how much was read,
/// and how much was written.
fn add_lines(
    mut from: File,
    range: std::ops::Range<u64>,
    to: File,
    pass: impl Fn(Vec<u8>) -> Option<Vec<u8>>,
) -> io::Result<(u64, u64)> {
    let time = from.metadata()?.modified()?;
    from.seek(SeekFrom::Start(range.start))?;
    let (mut reader, mut writer) =
        (BufReader::new(from.take(range.end - range.start)), BufWriter::new(&to));
    let (mut read, mut written) = (0, 0);
    loop {
        let mut line = Vec::new();
        (&mut reader).take(MAX_LINE).read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            writer.flush()?;
            return to.set_modified(time).map(|()| (read, written));
        }
        read += line.len() as u64;
        let line = pass(line).unwrap_or_default();
        writer.write_all(&line)?;
        written += line.len() as u64;
    }
}

/// The regular files that fit `parts`, and the second in which each last changed or moved.
fn list(folder: &Folder, parts: &[&str]) -> BTreeMap<PathBuf, i64> {
    let (mut found, Some((part, rest))) = (BTreeMap::new(), parts.split_first()) else {
        return BTreeMap::new();
    };
    for (name, kind) in folder.entries().filter(|(name, _)| matches(part, name)) {
        if rest.is_empty() && kind.is_file() {
            found.extend(folder.stat(&name).map(|stat| (PathBuf::from(&name), stat.st_ctime)));
        } else if let Ok(inner) = folder.child(&name) {
            found.extend(
                list(&inner, rest).into_iter().map(|(it, time)| (Path::new(&name).join(it), time)),
            );
        }
    }
    found
}

fn marked_folder(top: &Folder, marker: &str, layout: &Layout) -> Option<OsString> {
    let owner = |name: &OsStr| top.child(name).ok()?.read(marker.as_ref());
    let mut names = top.entries().map(|(name, _)| name);
    names.find(|name| owner(name).is_some_and(|it| Path::new(it.trim()) == layout.workspace))
}

fn make_marked_folder(top: &Folder, marker: &str, layout: &Layout) -> io::Result<Folder> {
    if let Some(name) = marked_folder(top, marker, layout) {
        return top.child(name);
    }
    let folder =
        top.make(format!("project-{}", layout.private.file_name().unwrap_or_default().display()))?;
    folder.write(marker.as_ref(), &layout.workspace.to_string_lossy()).map(|()| folder)
}
