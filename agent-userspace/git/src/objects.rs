//! Reads a repository's commits and trees. A run can write any file there, so each is checked against
//! its id. gitformat-pack(5) has the formats.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flate2::bufread::ZlibDecoder;
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use crate::files::{list, open};

const MOST_OBJECT_BYTES: usize = 16 << 20;
const MOST_CACHED_BYTES: usize = 32 << 20;
const MOST_DELTAS: usize = 512;
const MOST_PACKS: usize = 256;

/// An object's id: 20 bytes of SHA-1, or 32 of SHA-256.
pub(crate) type Id = Vec<u8>;

/// The id, of this `width`, that git gives to `content`.
pub(crate) fn id_of(kind: &str, content: &[u8], width: usize) -> Id {
    let mut hash = Context::new(if width == 32 { &SHA256 } else { &SHA1_FOR_LEGACY_USE_ONLY });
    hash.update(format!("{kind} {}\0", content.len()).as_bytes());
    hash.update(content);
    hash.finish().as_ref().into()
}

pub(crate) fn to_hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn from_hex(text: &[u8]) -> Option<Id> {
    let byte = |pair| u8::from_str_radix(std::str::from_utf8(pair).ok()?, 16).ok();
    matches!(text.len(), 40 | 64).then(|| text.chunks(2).map(byte).collect())?
}

/// The ids of the blobs that a checkout could have written as `content`.
pub(crate) fn blobs_behind(content: &[u8], width: usize) -> [Id; 3] {
    let is_line_end = |at: &usize| content[*at..].starts_with(b"\r\n");
    let unix =
        Vec::from_iter((0..content.len()).filter(|at| !is_line_end(at)).map(|at| content[at]));
    let pointer = format!(
        "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {}\n",
        to_hex(ring::digest::digest(&SHA256, content).as_ref()),
        content.len()
    );
    [content, &unix, pointer.as_bytes()].map(|blob| id_of("blob", blob, width))
}

struct Pack {
    index: File,
    data: File,
}

pub(crate) struct Store {
    folders: Vec<PathBuf>,
    packs: Vec<Pack>,
    /// By pack and offset.
    cache: HashMap<(usize, u64), Arc<[u8]>>,
    cached_bytes: usize,
}

impl Store {
    pub(crate) fn new(folders: Vec<PathBuf>) -> Self {
        Self { folders, packs: Vec::new(), cache: HashMap::new(), cached_bytes: 0 }
    }

    /// `kind` is `commit` or `tree`.
    pub(crate) fn read(&mut self, kind: &str, id: &[u8]) -> Option<Arc<[u8]>> {
        let find = |store: &mut Self| store.packed(id).or_else(|| store.loose(id));
        // Git may have packed it since.
        let content = find(self).or_else(|| {
            self.list_packs();
            find(self)
        })?;
        (id_of(kind, &content, id.len()) == id).then_some(content)
    }

    fn list_packs(&mut self) {
        let files = self.folders.iter().flat_map(|it| list(&it.join("pack")).unwrap_or_default());
        let indexes =
            files.map(|(path, _)| path).filter(|it| it.extension() == Some("idx".as_ref()));
        let pack = |path: PathBuf| {
            Some(Pack { index: open(&path)?, data: open(&path.with_extension("pack"))? })
        };
        self.packs = indexes.filter_map(pack).take(MOST_PACKS).collect();
        (self.cache, self.cached_bytes) = Default::default();
    }

    fn loose(&self, id: &[u8]) -> Option<Arc<[u8]>> {
        let name = Path::new(&to_hex(id.get(..1)?)).join(to_hex(&id[1..]));
        let file = self.folders.iter().find_map(|folder| open(&folder.join(&name)))?;
        let object = inflate(BufReader::new(&file))?;
        Some(object[object.iter().position(|byte| *byte == 0)? + 1..].into())
    }

    fn packed(&mut self, id: &[u8]) -> Option<Arc<[u8]>> {
        let mut packs = self.packs.iter().enumerate();
        let (number, mut offset) = packs.find_map(|(number, it)| Some((number, it.find(id)?)))?;
        let (mut deltas, mut held) = (Vec::new(), 0);
        let mut content = loop {
            if let Some(cached) = self.cache.get(&(number, offset)) {
                break Arc::clone(cached);
            }
            let (bytes, base) = self.packs[number].entry(offset, id.len())?;
            let Some(base) = base else { break self.keep((number, offset), bytes) };
            held += bytes.len();
            deltas.push((std::mem::replace(&mut offset, base), bytes));
            (deltas.len() <= MOST_DELTAS && held <= MOST_OBJECT_BYTES).then_some(())?;
        };
        for (offset, delta) in deltas.into_iter().rev() {
            content = self.keep((number, offset), apply(&content, &delta)?);
        }
        Some(content)
    }

    fn keep(&mut self, place: (usize, u64), content: Vec<u8>) -> Arc<[u8]> {
        if self.cached_bytes > MOST_CACHED_BYTES {
            (self.cache, self.cached_bytes) = Default::default();
        }
        self.cached_bytes += content.len() + size_of::<((usize, u64), Arc<[u8]>)>();
        let content = Arc::<[u8]>::from(content);
        self.cache.insert(place, Arc::clone(&content));
        content
    }
}

impl Pack {
    /// The offset of an object, by an index of version 2.
    fn find(&self, id: &[u8]) -> Option<u64> {
        const FANOUT: u64 = 8;
        const IDS: u64 = FANOUT + 256 * 4;
        const IS_LARGE: u64 = 1 << 31;
        let bytes = |at, length| {
            let mut bytes = vec![0; length];
            self.index.read_exact_at(&mut bytes, at).ok().map(|()| bytes)
        };
        let number = |at, length| {
            Some(bytes(at, length)?.iter().fold(0, |all, byte| all << 8 | u64::from(*byte)))
        };
        let (first, width, count) = (u64::from(*id.first()?), id.len() as u64, number(IDS - 4, 4)?);
        let mut low = if first == 0 { 0 } else { number(FANOUT + (first - 1) * 4, 4)? };
        let mut high = number(FANOUT + first * 4, 4)?;
        while low < high {
            let middle = (low + high) / 2;
            match bytes(IDS + middle * width, id.len())?[..].cmp(id) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => {
                    let offsets = IDS + count * (width + 4);
                    let small = number(offsets + middle * 4, 4)?;
                    let large = || number(offsets + count * 4 + (small - IS_LARGE) * 8, 8);
                    return if small < IS_LARGE { Some(small) } else { large() };
                }
            }
        }
        None
    }

    /// What is stored at `offset`, and the offset of its base if it is a delta.
    fn entry(&self, offset: u64, width: usize) -> Option<(Vec<u8>, Option<u64>)> {
        const BY_OFFSET: u8 = 6;
        const BY_ID: u8 = 7;
        let mut reader = BufReader::with_capacity(1024, &self.data);
        reader.seek(SeekFrom::Start(offset)).ok()?;
        let mut bytes = reader.by_ref().bytes().map_while(Result::ok).take(64);
        let first = bytes.next()?;
        if first & 0x80 != 0 {
            bytes.find(|byte| byte & 0x80 == 0)?;
        }
        let base = match first >> 4 & 7 {
            BY_OFFSET => Some(offset.checked_sub(distance(&mut bytes)?)?),
            BY_ID => Some(self.find(&Vec::from_iter(bytes.take(width)))?),
            _ => None,
        };
        Some((inflate(reader)?, base))
    }
}

/// A number as packs write an offset, and as an index of version 4 writes a length.
pub(crate) fn distance(bytes: &mut impl Iterator<Item = u8>) -> Option<u64> {
    let mut number = 0_u64;
    loop {
        let byte = bytes.next()?;
        number |= u64::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(number);
        }
        number = number.checked_add(1)?.checked_mul(0x80)?;
    }
}

fn inflate(stream: BufReader<&File>) -> Option<Vec<u8>> {
    let (most, mut content) = (MOST_OBJECT_BYTES as u64, Vec::new());
    ZlibDecoder::new(stream.take(2 * most)).take(most).read_to_end(&mut content).ok()?;
    Some(content)
}

fn apply(base: &[u8], mut delta: &[u8]) -> Option<Vec<u8>> {
    for _size in 0..2 {
        delta = &delta[delta.iter().position(|byte| byte & 0x80 == 0)? + 1..];
    }
    let mut content = Vec::new();
    while let Some(&order) = delta.split_off_first() {
        let mut number = |first: u8, bytes: u8| {
            let mut present = (0..bytes).filter(|index| order >> (first + index) & 1 == 1);
            present.try_fold(0, |all, index| {
                Some(all | usize::from(*delta.split_off_first()?) << (8 * index))
            })
        };
        content.extend(if order & 0x80 == 0 {
            delta.split_off(..usize::from(order))?
        } else {
            let (start, length) = (number(0, 4)?, number(4, 3)?);
            base.get(start..)?.get(..if length == 0 { 1 << 16 } else { length })?
        });
        (content.len() <= MOST_OBJECT_BYTES).then_some(())?;
    }
    Some(content)
}
