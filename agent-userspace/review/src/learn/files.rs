//! Generalises the files that runs touched to folders and temporary names.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use cerco_catalog::{Catalog, Fact, Item, PRIVATE_HOME, TMPDIR};
use cerco_core::Action;
use cerco_policy::write::{set, string};
use cerco_trace::{Event, Run};

use super::draft::Draft;
use super::places::{Places, Reach, is_spellable};
use crate::places::{
    TEMPORARY_FOLDERS, is_scratch, is_virtual, name, parent, temporary_entry, within,
};
use crate::words;

/// This many places in one folder stand for the folder.
const CROWD: usize = 12;
/// The same for programs, where each name matters more.
const CROWD_OF_PROGRAMS: usize = 60;

/// Of all the names together, so that the policy fits in a table.
const MOST_BYTES: usize = 96 << 10;

/// Folders that hold unrelated things. A place is always something in them, never all of them.
const SHARED: [&str; 23] = [
    "",
    "~",
    "~/.cerco",
    "~/.cerco/homes",
    "~/.cache",
    "~/.config",
    "~/.local",
    "~/.local/share",
    "~/.local/state",
    "~/Documents",
    "/dev",
    "/home",
    "/media",
    "/mnt",
    "/opt",
    "/proc",
    "/root",
    "/run",
    "/run/user",
    "/srv",
    "/var",
    "/var/cache",
    "/var/lib",
];

/// [`SHARED`], and the folders in which tools keep a cache beside settings and programs.
static UNRELATED: LazyLock<BTreeSet<&str>> = LazyLock::new(|| {
    Catalog::get().all(Fact::Caches).iter().flat_map(Item::parents).chain(SHARED).collect()
});

/// Folders whose entries are granted one by one, unless there are many.
const LISTED: [&str; 5] = [".", "/etc", "/usr", "/sys", "/usr/local"];

#[derive(Default)]
pub(super) struct Files {
    read: Places,
    written: Places,
    devices: Places,
    executed: Places,
    /// The shared folders in which runs used what they had made, and whether they ran any of it.
    own: BTreeSet<&'static str>,
    runs_own: bool,
    /// What was made directly in those, in a trace too old to say whose each file is.
    made: BTreeSet<String>,
    /// Places that were made under one name and then removed or renamed.
    created: BTreeSet<String>,
    fleeting: BTreeSet<String>,
    /// The folders above each workspace and home.
    above: BTreeSet<String>,
}

impl Files {
    pub(super) fn new(runs: &[Run]) -> Self {
        let mut files = Self::default();
        for (run, mut path) in
            runs.iter().flat_map(|run| [(run, &*run.workspace), (run, &*run.home)])
        {
            while !path.is_empty() {
                path = parent(path);
                files.above.insert(words::path(path, run));
            }
        }
        files
    }

    pub(super) fn add(&mut self, event: &Event, real: &str, run: &Run) {
        let (action, path) = (event.ruling.action, words::path(real, run));
        let modifies = !matches!(action, Action::Read | Action::Exec);
        let mut shared = TEMPORARY_FOLDERS.into_iter().chain(["/dev/pts"]);
        if let Some(folder) = shared.find(|it| event.is_own_file() && within(&path, it)) {
            self.own.insert(folder);
            self.runs_own |= action == Action::Exec;
            return;
        }
        let entry = temporary_entry(&path);
        if action == Action::Create && entry == Some(&path) && self.made.len() < 1 << 16 {
            self.made.insert(path.clone());
        }
        let is_handed_in = entry.is_some_and(|entry| !self.made.contains(entry));
        let (place, reach) = match action {
            _ if within(&path, "/dev/pts") => (&*path, Reach::Itself),
            _ if path.starts_with("private:") => ("private:", Reach::Beneath),
            Action::Exec => (&*path, Reach::Itself),
            _ if within(&path, TMPDIR) => (TMPDIR, Reach::Beneath),
            Action::Read if within(&path, ".") => (".", Reach::Beneath),
            // Another process will have another number next time.
            Action::Read if is_other_process(&path) => ("/proc", Reach::Beneath),
            _ if modifies && is_scratch(real, run) && !is_virtual(real) && !is_handed_in => {
                self.temporary(&path)
            }
            _ => self.place(&path),
        };
        let (place, reach) = match is_spellable(place) {
            false if modifies && within(place, ".") => (".", Reach::Beneath),
            false if modifies && is_scratch(real, run) => (parent(place), Reach::Beneath),
            _ => (place, reach),
        };
        if place.len() == path.len() && self.created.len() < 1 << 16 {
            match action {
                Action::Create => self.created.insert(path.clone()),
                Action::Delete if self.created.contains(&path) => {
                    self.fleeting.insert(path.clone())
                }
                _ => false,
            };
        }
        let places = match action {
            Action::Read => &mut self.read,
            Action::Exec => &mut self.executed,
            Action::Write if is_virtual(real) => &mut self.devices,
            _ => &mut self.written,
        };
        places.add(place, reach);
        if places.has_grown() {
            self.shorten();
        }
    }

    /// The first thing on the way to `path` that is not a folder of unrelated things.
    fn place<'a>(&self, path: &'a str) -> (&'a str, Reach) {
        let passed = |folder: &str| LISTED.contains(&folder) || !may_take(folder, &self.above);
        let mut folders = path.match_indices('/').map(|(at, _)| &path[..at]);
        folders
            .find(|folder| !passed(folder))
            .map_or((path, Reach::Itself), |folder| (folder, Reach::Beneath))
    }

    /// A pattern that the next run's temporary names will fit too.
    fn temporary<'a>(&self, path: &'a str) -> (&'a str, Reach) {
        let Some(folder) = TEMPORARY_FOLDERS.iter().find(|folder| within(path, folder)) else {
            return self.place(path);
        };
        let entry = path[folder.len()..].split('/').nth(1).unwrap_or_default();
        if self.above.contains(&path[..(folder.len() + 1 + entry.len()).min(path.len())])
            && !entry.is_empty()
        {
            return self.place(path);
        }
        let stems = Catalog::get().all(Fact::TemporaryStems).iter().map(Item::text);
        let known = stems.filter(|stem| entry.starts_with(stem)).map(str::len).min();
        let word = entry.bytes().take_while(u8::is_ascii_lowercase).count();
        let separated =
            word >= 3 && entry[word..].starts_with(['-', '.']) && entry.len() > word + 6;
        match known.or(separated.then_some(word + 1)) {
            Some(stem) => (&path[..folder.len() + 1 + stem], Reach::Prefix),
            None => (&path[..folder.len()], Reach::Beneath),
        }
    }

    fn shorten(&mut self) {
        let may_take = |folder: &str| may_take(folder, &self.above);
        self.read.shorten(CROWD * 2, may_take);
        self.written.shorten(CROWD, |folder| {
            may_take(folder) && (folder == "." || !LISTED.contains(&folder))
        });
        self.executed.shorten(CROWD_OF_PROGRAMS, may_take);
    }

    /// Widens the names that came and went, as they will differ next time.
    fn widen_fleeting(&mut self) {
        for path in
            self.fleeting.iter().filter(|path| !TEMPORARY_FOLDERS.iter().any(|it| within(path, it)))
        {
            let start = path.len() - name(path).len();
            let mut ends = start + 1..path.len();
            let sibling =
                ends.find(|end| path.get(..*end).is_some_and(|it| self.written.contains(it)));
            let digit = name(path).find(|it: char| it.is_ascii_digit()).filter(|&at| at >= 3);
            let stem = sibling.or(digit.map(|at| start + at)).map(|end| &path[..end]);
            match stem.filter(|stem| !stem.contains('\\')) {
                Some(stem) if sibling.is_some() || parent(path) != "." => {
                    self.written.add(stem, Reach::Prefix)
                }
                _ if parent(path) == "." => self.written.add(".", Reach::Beneath),
                _ => {}
            }
        }
    }

    pub(super) fn write(&mut self, draft: &mut Draft, runs: &[Run]) {
        self.widen_fleeting();
        self.shorten();
        let mut bytes_left = MOST_BYTES;
        for places in [&mut self.devices, &mut self.written, &mut self.executed, &mut self.read] {
            places.drop_to_fit(&mut bytes_left);
        }
        let (written, devices) = (&self.written, &self.devices);
        self.read.retain(|path, reach| {
            written.covering(path, reach).or(devices.covering(path, reach)).is_none()
        });

        // A build renames its programs into place, and a rename may not gain the right to run.
        let mut built = Places::default();
        self.executed.retain(|path, reach| {
            written.covering(path, reach).map(|(it, reach)| built.add(it, reach)).is_none()
        });
        let mut data = Places::default();
        written
            .iter()
            .filter(|&(path, reach)| built.covering(path, reach).is_none())
            .for_each(|(it, reach)| data.add(it, reach));

        let rules: [(_, _, &[&str], _); 5] = [
            ("read", "What it reads.", &["read"], &self.read),
            ("programs", "The programs that it runs.", &["read", "exec"], &self.executed),
            ("devices", "Devices and kernel files that it writes.", &["read", "write"], devices),
            ("write", "Where it writes.", &["read", "modify"], &data),
            (
                "build",
                "Where it both writes and runs programs.",
                &["read", "modify", "exec"],
                &built,
            ),
        ];
        for (id, comment, actions, places) in rules {
            draft.permit(
                &format!("learned-{id}"),
                comment,
                actions,
                &self.conditions(places, runs),
            );
        }
        let folders = set(self.own.iter().map(|folder| format!("Path::{}", string(folder))));
        let own =
            (!self.own.is_empty()).then(|| format!("resource in {folders} && context.sameRun"));
        let actions = &["read", "modify", "exec"][..2 + usize::from(self.runs_own)];
        draft.permit(
            "learned-temporary",
            "What it makes in shared folders.",
            actions,
            own.as_slice(),
        );
    }

    /// A home or a workspace inside a temporary folder is no temporary file.
    fn conditions(&self, places: &Places, runs: &[Run]) -> Vec<String> {
        let (mut plain, mut around) = (Places::default(), Places::default());
        for (path, reach) in places.iter() {
            let encloses = TEMPORARY_FOLDERS.iter().any(|folder| within(path, folder))
                && reach != Reach::Itself
                && self.above.iter().any(|folder| {
                    path == folder || (reach == Reach::Prefix && parent(path) == folder)
                });
            if encloses { &mut around } else { &mut plain }.add(path, reach);
        }
        let apart =
            |condition| format!("({condition} && !(resource in [Path::\"~\", Path::\".\"]))");
        plain
            .conditions(runs)
            .into_iter()
            .chain(around.conditions(runs).into_iter().map(apart))
            .collect()
    }
}

/// Whether a whole folder may be granted for the sake of things in it.
fn may_take(folder: &str, above: &BTreeSet<String>) -> bool {
    // A private home is laid out like the user's.
    if let Some(rest) = folder.strip_prefix(PRIVATE_HOME) {
        return may_take(&format!("~{rest}"), above);
    }
    let of_a_user = matches!(parent(folder), "/home" | "/run/user");
    // Another user's home is laid out like the run's own.
    let in_other_home = (folder.strip_prefix("/root/"))
        .or_else(|| Some(folder.strip_prefix("/home/")?.split_once('/')?.1));
    let is_shared_there = |rest| {
        let folder = format!("~/{rest}");
        let mut stores = Fact::CREDENTIALS.iter().flat_map(|kind| Catalog::get().all(*kind));
        UNRELATED.contains(&*folder) || stores.any(|store| within(store.text(), &folder))
    };
    !UNRELATED.contains(folder)
        && !in_other_home.is_some_and(is_shared_there)
        && !TEMPORARY_FOLDERS.contains(&folder)
        && !above.contains(folder)
        && !of_a_user
}

fn is_other_process(path: &str) -> bool {
    path.strip_prefix("/proc/").is_some_and(|rest| rest.starts_with(|it: char| it.is_ascii_digit()))
}
