//! The second step: choosing what to leave unsaved, so that the rest fits.
//!
//! A rule must name all of that. So it is a few large files, and then as few folders as will do.

use std::cmp::Reverse;

use anyhow::Result;

use super::list::{Entry, Folder, State};
use super::{Scan, Taken};
use crate::item::Item;

const MOST_CHOSEN: usize = 64;

/// What a file takes of a disk.
pub(crate) fn weight(item: &Item) -> u64 {
    item.size.next_multiple_of(4096)
}

pub(super) fn fit(scan: &Scan<'_>, folders: &mut [Folder], taken: &mut Taken) -> Result<()> {
    let entries = || folders.iter().flat_map(|folder| &folder.entries);
    let is_held = |entry: &&Entry| !scan.continues && entry.item.digest().is_some();
    let held: u64 = entries().filter(is_held).map(|entry| weight(&entry.item)).sum();
    let wanted = entries().map(|entry| to_save(entry, &[])).fold(0, u64::saturating_add);
    let room = scan.limit.saturating_sub(held).min(scan.objects.free_space()? / 2);
    let mut excess = wanted.saturating_sub(room);
    let mut leave = |folders: &mut [Folder], (folder, entry): (usize, usize)| {
        taken
            .unsaved
            .push(folders[folder].path_of(scan.root, &folders[folder].entries[entry].name));
        leave_unsaved(folders, folder, entry)
    };
    let mut left = 0;
    if excess > 0 {
        let all = (0..folders.len())
            .flat_map(|at| (0..folders[at].entries.len()).map(move |it| (at, it)));
        let size =
            |&(folder, entry): &(usize, usize)| to_save(&folders[folder].entries[entry], &[]);
        let mut large = Vec::from_iter(all.filter(|file| size(file) > room / MOST_CHOSEN as u64));
        large.sort_by_key(|file| Reverse(size(file)));
        for file in large.into_iter().take(MOST_CHOSEN) {
            left += if left < excess { leave(folders, file) } else { 0 };
        }
        excess = excess.saturating_sub(left);
    }
    if excess > 0 {
        left +=
            choose_folders(folders, excess).into_iter().map(|it| leave(folders, it)).sum::<u64>();
    }
    taken.added = wanted.saturating_sub(left);
    taken.counted = held + taken.added;
    Ok(())
}

/// `totals` has that of each folder, or is empty.
fn to_save(entry: &Entry, totals: &[u64]) -> u64 {
    match entry.state {
        State::ToSave => weight(&entry.item),
        State::Folder(index) => totals.get(index).copied().unwrap_or(0),
        State::Done | State::Gone => 0,
    }
}

/// Takes a folder's largest entries, and goes into the last one if part of it is enough.
fn choose_folders(folders: &[Folder], mut excess: u64) -> Vec<(usize, usize)> {
    let mut totals = vec![0; folders.len()];
    for (index, folder) in folders.iter().enumerate().rev() {
        totals[index] =
            folder.entries.iter().map(|it| to_save(it, &totals)).fold(0, u64::saturating_add);
    }
    let (mut chosen, mut last) = (Vec::new(), (0, 0));
    while let State::Folder(index) = folders[last.0].entries[last.1].state {
        let size = |entry: usize| to_save(&folders[index].entries[entry], &totals);
        let mut largest = Vec::from_iter(0..folders[index].entries.len());
        largest.sort_by_key(|entry| Reverse(size(*entry)));
        let mut sum = 0;
        let suffices = |entry: &usize| (sum = size(*entry).saturating_add(sum), sum >= excess).1;
        let Some(count) = largest.iter().take(MOST_CHOSEN).position(suffices) else { break };
        excess -= largest[..count].iter().map(|entry| size(*entry)).sum::<u64>();
        chosen.extend(largest[..count].iter().map(|entry| (index, *entry)));
        last = (index, largest[count]);
    }
    chosen.push(last);
    chosen
}

/// Gives how much that spares.
fn leave_unsaved(folders: &mut [Folder], folder: usize, entry: usize) -> u64 {
    let (mut spared, mut pending) = (0, vec![(folder, entry)]);
    while let Some((folder, entry)) = pending.pop() {
        let entry = &mut folders[folder].entries[entry];
        match entry.state {
            State::ToSave => {
                (spared, entry.state) = (weight(&entry.item).saturating_add(spared), State::Done)
            }
            State::Folder(index) => {
                pending.extend((0..folders[index].entries.len()).map(|it| (index, it)))
            }
            State::Done | State::Gone => {}
        }
    }
    spared
}
