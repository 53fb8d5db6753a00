//! Keeping the store within its limits.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;

use crate::access::remove_tree;
use crate::item::{Digest, Item, SECOND, Version};
use crate::record::{Dry, DryState, Record};
use crate::snapshot::weight;
use crate::store::Store;

const DAY: u64 = 24 * 3600;
const MOST_DAYS: i64 = 14;
const MOST_BYTES: u64 = 16 << 30;
/// In mebibytes, between one tidying and the next.
const MOST_GROWTH: u64 = 1024;

/// What tidying did.
#[derive(Debug, Default)]
pub struct Tidied {
    /// The ids of the records that went.
    pub removed: Vec<String>,
    /// Those of dry runs that are old enough to go, but haven't been applied.
    pub pending: Vec<String>,
    pub freed: u64,
}

enum Holder {
    Record(Box<Record>),
    /// The snapshot that the next run in some folder starts from.
    Latest(PathBuf),
}

impl Store {
    /// Once a day, or when the store has grown much. It waits for nobody.
    pub(crate) fn tidy_if_due(&self) -> Result<()> {
        let last =
            fs::metadata(self.path("tidied")).or_else(|_| fs::metadata(self.path("lock")))?;
        let is_old = last.modified()?.elapsed().is_ok_and(|age| age > Duration::from_secs(DAY));
        let has_grown = fs::metadata(self.path("growth")).is_ok_and(|it| it.len() > MOST_GROWTH);
        if (has_grown || is_old)
            && let Ok(_alone) = self.hold_alone(false)
        {
            self.tidy(i64::MIN, MOST_BYTES, false)?;
        }
        Ok(())
    }

    /// Removes what is past the limits, and what was last used before `time`.
    pub fn prune(&self, time: jiff::Timestamp, only_lists: bool) -> Result<Tidied> {
        let _alone = self.hold_alone(true)?;
        self.tidy(time.as_nanosecond().try_into().unwrap_or(i64::MAX), MOST_BYTES, only_lists)
    }

    pub(crate) fn tidy(&self, time: i64, most_bytes: u64, only_lists: bool) -> Result<Tidied> {
        let time = time.max(cerco_linux::time::now() - MOST_DAYS * DAY as i64 * SECOND);
        let (mut tidied, mut holders) = (Tidied::default(), Vec::new());
        let (mut wanted, mut size) = (HashSet::new(), 0);
        for id in self.ids()? {
            let record = match self.record(&id) {
                Ok(Some(record)) => record,
                _ if self.is_in_progress(&id) || only_lists => continue,
                // It may be a newer cerco's, and nothing says which objects it needs.
                Err(error) if modified(&self.record_folder(&id)) >= time => return Err(error),
                _ => {
                    remove_tree(&self.record_folder(&id))?;
                    continue;
                }
            };
            let used = record.checkpoints.last().map_or(0, |it| it.ended).max(record.started);
            let is_pending = self.is_pending(&record);
            tidied.pending.extend((is_pending && used < time).then(|| id.clone()));
            let is_fixed = is_pending || self.is_in_progress(&id);
            holders.push((if is_fixed { i64::MAX } else { used }, Holder::Record(record.into())));
        }
        for entry in fs::read_dir(self.path("latest"))?.flatten() {
            holders.push((modified(&entry.path()), Holder::Latest(entry.path())));
        }
        holders.sort_by_key(|(used, _)| std::cmp::Reverse(*used));
        let mut has_kept_one = false;
        for (used, holder) in holders {
            // The newest can be undone however large the dry runs are.
            if used == i64::MAX || (used >= time && (size < most_bytes || !has_kept_one)) {
                has_kept_one |= used != i64::MAX && matches!(holder, Holder::Record(_));
                size += self.mark(self.versions_of(&holder)?, &mut wanted);
                continue;
            }
            match holder {
                Holder::Record(record) if only_lists => tidied.removed.push(record.id),
                Holder::Record(record) => {
                    self.remove(&record).map(|()| tidied.removed.push(record.id))?
                }
                Holder::Latest(file) => _ = only_lists || fs::remove_file(file).map(|()| true)?,
            }
        }
        if !only_lists {
            self.remove_unused_layers()?;
            tidied.freed = self.objects.retain(|digest| wanted.contains(digest))?;
            ["growth", "tidied"].iter().try_for_each(|name| fs::write(self.path(name), ""))?;
        }
        Ok(tidied)
    }

    /// Whether it is a dry run with work that is nowhere else.
    fn is_pending(&self, record: &Record) -> bool {
        let has_started = |dry: &Dry| !record.checkpoints.is_empty() || !dry.layers.is_empty();
        record.dry().is_some_and(|dry| dry.state == DryState::Pending && has_started(dry))
            && !matches!(self.changes(&record.id), Ok(Some(changes)) if changes.files.is_empty())
    }

    fn versions_of(&self, holder: &Holder) -> Result<Vec<Version>> {
        Ok(match holder {
            Holder::Latest(file) => vec![Self::latest_in(file).0],
            Holder::Record(record) if record.checkpoints.is_empty() => {
                let files = self.changes(&record.id)?.unwrap_or_default().files;
                // The listings of its folders were never stored.
                files
                    .iter()
                    .flat_map(|it| it.versions())
                    .filter(|it| !crate::item::is_folder(it))
                    .cloned()
                    .collect()
            }
            Holder::Record(record) => {
                record.checkpoints.iter().flat_map(|it| it.versions.clone()).collect()
            }
        })
    }

    /// Adds the objects of `versions`, and gives the size of those that are new.
    fn mark(&self, versions: Vec<Version>, wanted: &mut HashSet<Digest>) -> u64 {
        let (mut size, mut pending): (_, Vec<Item>) = (0, versions.into_iter().flatten().collect());
        // A file can hold the same bytes as a listing, and so have its name.
        let listed = |digest: &Digest| digest.map(|byte| !byte);
        while let Some(item) = pending.pop() {
            size +=
                if item.digest().is_some_and(|it| wanted.insert(*it)) { weight(&item) } else { 0 };
            if let Some(digest) = item.tree().filter(|digest| wanted.insert(listed(digest))) {
                wanted.insert(digest);
                let tree = self.objects.tree(&digest).unwrap_or_default();
                size += (100 * tree.len() as u64).next_multiple_of(4096);
                pending.extend(tree.into_iter().map(|(_, item)| item));
            }
        }
        size
    }

    pub(crate) fn remove(&self, record: &Record) -> Result<()> {
        record.dry().and_then(|dry| dry.copy.as_ref()).map_or(Ok(()), |copy| remove_tree(copy))?;
        Ok(remove_tree(&self.record_folder(&record.id))?)
    }

    /// Call it while nobody else holds the store.
    pub(crate) fn remove_unused_layers(&self) -> Result<()> {
        let layers =
            Vec::from_iter(fs::read_dir(self.path("layers")).into_iter().flatten().flatten());
        let records = if layers.is_empty() { Vec::new() } else { self.records()? };
        let used: HashSet<_> =
            records.iter().filter_map(Record::dry).flat_map(|it| &it.layers).collect();
        for layer in layers {
            let id = layer.file_name().to_string_lossy().into_owned();
            if !used.contains(&id) && !self.is_in_progress(&id) {
                remove_tree(&layer.path())?;
            }
        }
        Ok(())
    }
}

fn modified(path: &Path) -> i64 {
    let time = fs::metadata(path).and_then(|it| it.modified()).unwrap_or(UNIX_EPOCH);
    time.duration_since(UNIX_EPOCH).map_or(0, |time| time.as_nanos() as i64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::item::Content;
    use crate::record::{Checkpoint, Kind};

    #[test]
    fn the_oldest_go_first_but_never_a_dry_run() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let (store, now) = (Store::open(folder.path())?, cerco_linux::time::now());
        let (mut digests, dry) =
            (Vec::new(), || Kind::Dry(Dry { layers: vec!["any".into()], ..Dry::default() }));
        for (id, days, kind) in [
            ("dry", 99, dry()),
            ("stale", 15, Kind::Run),
            ("old", 2, Kind::Run),
            ("new", 1, Kind::Run),
        ] {
            digests.push(store.objects.add(id.as_bytes())?);
            let file = Item {
                content: Content::File(digests[digests.len() - 1]),
                size: id.len() as u64,
                ..Item::folder(0o600)
            };
            let time = now - days * DAY as i64 * SECOND;
            let checkpoints = vec![Checkpoint {
                ended: time,
                versions: vec![Some(file)],
                ..Checkpoint::default()
            }];
            store.claim(id)?;
            store.write_record(&Record {
                id: id.into(),
                kind,
                started: time,
                checkpoints,
                ..Record::default()
            })?;
        }
        let tidied = store.tidy(i64::MIN, MOST_BYTES, false)?;
        assert_eq!([tidied.removed, tidied.pending], [["stale"], ["dry"]]);
        assert_eq!(store.tidy(i64::MIN, 1, false)?.removed, ["old"]);
        let kept = digests.iter().map(|digest| store.objects.read(digest).is_ok());
        assert_eq!(Vec::from_iter(kept), [true, false, false, true]);
        Ok(())
    }
}
