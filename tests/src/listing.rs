//! All that is in a folder, for comparing one state with another.

use std::collections::BTreeMap;
use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::{Finish, Scene};

/// For each path from the folder: its kind and mode, its owner, and what it holds.
pub type Listing = BTreeMap<PathBuf, String>;

impl Scene {
    pub fn listing(&self, folder: &str) -> Listing {
        let top = PathBuf::from(self.path(folder));
        let (mut listing, mut pending) = (Listing::new(), vec![top.clone()]);
        while let Some(path) = pending.pop() {
            let about = fs::symlink_metadata(&path).unwrap();
            let content = if about.is_dir() {
                pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
                String::new()
            } else if about.is_file() {
                describe(&path)
            } else {
                format!("{:?}", fs::read_link(&path).ok())
            };
            let inner = path.strip_prefix(&top).unwrap().into();
            listing.insert(inner, format!("{:o} {} {content}", about.mode(), about.uid()));
        }
        listing
    }

    /// Fails unless `folder` has `expected`, and says what differs.
    #[track_caller]
    pub fn assert_has(&self, folder: &str, expected: &Listing) {
        let found = self.listing(folder);
        let differing =
            found.keys().chain(expected.keys()).filter(|it| found.get(*it) != expected.get(*it));
        let lines = differing
            .map(|it| format!("{it:?} is {:?}, not {:?}", found.get(it), expected.get(it)));
        let lines = Vec::from_iter(lines);
        assert!(lines.is_empty(), "in {folder}:\n{}", lines.join("\n"));
    }

    /// Runs `script` unguarded, as the user, and gives its output.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        self.unguarded(&["sh", "-ec", script]).succeed()
    }
}

fn describe(file: &Path) -> String {
    let (bytes, mut hasher) = (fs::read(file).unwrap(), DefaultHasher::new());
    hasher.write(&bytes);
    format!("{} {:x}", bytes[..bytes.len().min(30)].escape_ascii(), hasher.finish())
}
