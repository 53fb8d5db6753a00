//! A dry run's copy of the workspace, for where nothing can be mounted.
//!
//! Each folder keeps its whole path beneath the copy's top, so relative links between them still hold.

use crate::snapshot::Progress;
use std::fs;
use std::io::{BufRead, BufReader, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cerco_linux::User;
use cerco_policy::{Copied, Setting};
use cerco_trace::printable;

use super::Fork;
use crate::item::{Place, moved};
use crate::skipped::COPIES;
use crate::store::make_folder;

fn beneath(top: &Path, path: &Path) -> PathBuf {
    moved(path, "/".as_ref(), top).unwrap_or_else(|| top.into())
}

pub(super) fn make(fork: &mut Fork, setting: &mut Setting, progress: Progress<'_>) -> Result<()> {
    let top = setting.home.join(COPIES).join(&fork.record.id);
    make_folder(&top)?;
    let top = top.canonicalize()?;
    fork.dry().copy = Some(Place(top.clone()));
    let Fork { record, store, parent, .. } = fork;
    store.write_record(record)?;
    // Git would take the rest of a work tree for deleted.
    let mut folders = vec![record.tree.0.clone()];
    folders.extend(
        Some(record.repository.0.clone())
            .filter(|it| it.exists() && !it.starts_with(&*record.tree)),
    );
    record.roots.retain(|root| folders.iter().any(|it| root.path.starts_with(it)));
    let earlier = parent.as_ref().and_then(|it| it.dry()?.copy.as_ref());
    for folder in &folders {
        ensure!(
            !top.starts_with(folder),
            "{} holds cerco's own files, so it can't be copied",
            Place::from(folder)
        );
        let source = earlier
            .map(|it| beneath(it, folder))
            .filter(|it| it.symlink_metadata().is_ok_and(|it| it.is_dir()));
        let copy = beneath(&top, folder);
        make_folder(&copy.with_file_name(""))?;
        copy_folder(source.as_ref().unwrap_or(folder), &copy, progress)
            .with_context(|| format!("can't copy {}", Place::from(folder)))?;
    }
    let real_tree = record.tree.join(".git");
    if let Some(folder) = repoint(&real_tree, "gitdir: ", &top)? {
        repoint(&folder.join("gitdir"), "", &top)?;
    }
    for root in &mut record.roots {
        root.source = Place(beneath(&top, &root.path));
    }
    record.aliases.push((Place(top.clone()), "/".into()));
    let current = std::env::current_dir()?;
    if folders.iter().any(|folder| current.starts_with(folder)) {
        std::env::set_current_dir(beneath(&top, &current))?;
    }
    setting.workspace = beneath(&top, &setting.workspace);
    setting.copied = Some(Copied { top, folders });
    Ok(())
}

fn copy_folder(from: &Path, to: &Path, progress: Progress<'_>) -> Result<()> {
    let mut said = tempfile::tempfile_in(to.with_file_name(""))?;
    let mut cp = Command::new(User::system_program("cp").context("the system has no cp")?)
        .arg("-a")
        .args([from, to])
        .stderr(said.try_clone()?)
        .spawn()?;
    while cp.try_wait()?.is_none() {
        progress(0, 0);
        std::thread::sleep(Duration::from_millis(2));
    }
    let mut line = Vec::new();
    said.rewind().and_then(|()| BufReader::new(said).read_until(b'\n', &mut line))?;
    ensure!(cp.wait()?.success(), "{}", printable(line.trim_ascii()));
    Ok(())
}

/// Has the copy of a file in which git keeps an absolute path name the copy of that. Gives the path.
fn repoint(file: &Path, prefix: &str, top: &Path) -> Result<Option<PathBuf>> {
    let text = if file.is_file() { fs::read(file)? } else { Vec::new() };
    let named =
        text.trim_ascii_end().strip_prefix(prefix.as_bytes()).map(std::ffi::OsStr::from_bytes);
    let Some(named) = named.map(PathBuf::from).filter(|it| it.is_absolute()) else {
        return Ok(None);
    };
    let copy = beneath(top, file);
    // In the copy of an earlier run's copy, it could be a link.
    if copy.parent().is_some_and(|it| it.canonicalize().is_ok_and(|real| real == it))
        && fs::remove_file(&copy).is_ok()
    {
        fs::write(
            copy,
            [prefix.as_bytes(), beneath(top, &named).as_os_str().as_bytes(), b"\n"].concat(),
        )?;
    }
    Ok(Some(named))
}
