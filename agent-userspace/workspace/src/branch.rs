//! Turning a dry run into a commit on a new branch, with git's own commands.
//!
//! The work tree, the index and the other branches aren't touched. Git never sees a config or a hook
//! of the run's.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cerco_linux::User;
use cerco_trace::printable;

use crate::access::{Access, Top};
use crate::git::InRepository;
use crate::item::{Item, Place, Version, moved};
use crate::record::DryState;
use crate::restore::{Action, Writer};
use crate::snapshot::{Difference, compare, find};
use crate::work::Work;

/// What a repository needs to say where `HEAD` is.
const REFERENCES: [&str; 5] = ["refs", "packed-refs", "reftable", "shallow", "HEAD"];

/// A commit that was made.
pub struct Committed {
    pub commit: String,
    /// What the run changed that the commit lacks: files that git ignores or that are outside the
    /// work tree, secrets that it didn't track, and other repositories.
    pub left_out: Vec<Place>,
}

struct Git {
    /// The system's, since `PATH` can lead to a folder that a run writes.
    program: PathBuf,
    folder: PathBuf,
    /// A work tree with only what the run changed, and an index.
    scratch: PathBuf,
}

impl Git {
    fn command(&self, folder: &Path) -> Command {
        let mut git = Command::new(&self.program);
        for name in ["GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_NAMESPACE"] {
            git.env_remove(name);
        }
        git.env("GIT_DIR", folder).env("GIT_INDEX_FILE", self.scratch.join("index"));
        git.env("GIT_WORK_TREE", self.scratch.join("tree")).current_dir(self.scratch.join("tree"));
        for setting in
            ["core.fsmonitor=false", "core.sparseCheckout=false", "core.splitIndex=false"]
        {
            git.args(["-c", setting]);
        }
        git
    }

    /// Gives what it prints. An exit of 1 with no message is a "no", and gives nothing.
    fn ask(&self, folder: &Path, words: &[&dyn AsRef<OsStr>], input: &[u8]) -> Result<Vec<u8>> {
        let mut stdin = tempfile::tempfile_in(&self.scratch)?;
        stdin.write_all(input).and_then(|()| stdin.rewind())?;
        let output =
            self.command(folder).args(words).stdin(stdin).output().context("can't run git")?;
        let is_no = output.status.code() == Some(1) && output.stderr.is_empty();
        let said = output.stderr.split(|byte| *byte == b'\n').map(printable);
        ensure!(
            output.status.success() || is_no,
            "git says: {}",
            Vec::from_iter(said).join("\n").trim()
        );
        Ok(output.stdout)
    }

    fn line(&self, words: &[&dyn AsRef<OsStr>]) -> Result<String> {
        Ok(String::from_utf8(self.ask(&self.folder, words, &[])?)?.trim().to_owned())
    }
}

impl Work<'_> {
    /// Commits the changes at and beneath `paths`, on top of any commits that the run made itself.
    /// None if there is nothing to commit.
    pub fn commit(
        &mut self,
        branch: &str,
        paths: &[PathBuf],
        message: &str,
    ) -> Result<Option<Committed>> {
        self.check_dry()?;
        let tree = &*self.record.tree;
        let program = User::system_program("git").context("the system has no git")?;
        let mut find_folder = Command::new(&program);
        let found =
            find_folder.arg("-C").arg(tree).args(["rev-parse", "--absolute-git-dir"]).output();
        let found = found.context("can't run git")?;
        ensure!(
            found.status.success() && self.record.repository.exists(),
            "{} is in no git repository",
            self.record.workspace
        );
        let folder = PathBuf::from(<OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(
            found.stdout.trim_ascii_end(),
        ));
        let held = self.store.hold()?;
        let scratch = tempfile::tempdir_in(self.store.path("objects"))?;
        let git = Git { program, folder, scratch: scratch.path().into() };
        std::fs::create_dir(git.scratch.join("tree"))?;

        let reference = format!("refs/heads/{branch}");
        let is_name =
            git.command(&git.folder).args(["check-ref-format", &reference]).status()?.success();
        ensure!(is_name && !branch.starts_with('-'), "git takes no branch called {branch:?}");
        ensure!(
            git.line(&[&"rev-parse", &"-q", &"--verify", &reference])?.is_empty(),
            "there is a branch {branch} already"
        );
        let start = self.head(&git, 0, "start")?;
        let parent = if paths.is_empty() {
            self.head(&git, self.record.checkpoints.len() - 1, "end")?
        } else {
            start.clone()
        };
        git.line(&[&"read-tree", &parent.as_deref().unwrap_or("--empty")])?;
        let unchanged = git.line(&[&"write-tree"])?;
        let left_out = self.stage(&git, paths)?;
        let staged = git.line(&[&"write-tree"])?;
        let commit = match &parent {
            _ if staged == unchanged && parent == start => return Ok(None),
            Some(parent) if staged == unchanged => parent.clone(),
            Some(parent) => git.line(&[&"commit-tree", &"-m", &message, &"-p", parent, &staged])?,
            None => git.line(&[&"commit-tree", &"-m", &message, &staged])?,
        };
        git.line(&[&"update-ref", &"-m", &"cerco apply", &reference, &commit, &""])?;
        drop((scratch, held));
        if paths.is_empty() && left_out.is_empty() {
            self.update_dry(|dry| {
                dry.state =
                    if dry.state == DryState::Pending { DryState::OnBranch } else { dry.state }
            })?;
        }
        Ok(Some(Committed { commit, left_out }))
    }

    /// What `path` was at a checkpoint.
    fn at(&self, checkpoint: usize, path: &Path) -> Result<Version> {
        let root = self.record.roots.iter().find(|root| path.starts_with(&*root.path));
        let Some((root, version)) =
            root.and_then(|it| Some((it, self.record.version(checkpoint, &it.path)?)))
        else {
            return Ok(None);
        };
        Ok(find(&self.store.objects, version, path.strip_prefix(&*root.path)?)?)
    }

    /// Writes saved files into a folder of our own.
    fn write_out(&self, top: &Path, files: Vec<(PathBuf, Item)>) -> Result<()> {
        let mut actions = BTreeMap::new();
        for (path, item) in files {
            let new = |to| Box::new(Action { from: None, to: Some(to), is_secret: false });
            let above = path
                .ancestors()
                .skip(1)
                .take_while(|it| *it != top && it.symlink_metadata().is_err());
            actions.extend(above.map(|folder| (folder.into(), new(Item::folder(0o700)))));
            actions.insert(path, new(Item { mode: item.mode & 0o700 | 0o400, ..item }));
        }
        let access = Access::new(Top::open()?);
        Writer {
            access: &access,
            objects: &self.store.objects,
            draft: ".cerco.tmp",
            keeps_times: false,
        }
        .carry_out(&actions)
    }

    /// The run's `HEAD` at a checkpoint. The real repository gets that commit, if it lacks it.
    fn head(&self, git: &Git, checkpoint: usize, name: &str) -> Result<Option<String>> {
        let (common, copy) = (&*self.record.repository, git.scratch.join(name));
        for folder in ["refs", "objects/info"] {
            std::fs::create_dir_all(copy.join(folder))?;
        }
        std::fs::copy(common.join("config"), copy.join("config"))?;
        std::fs::write(
            copy.join("objects/info/alternates"),
            common.join("objects").as_os_str().as_encoded_bytes(),
        )?;
        let mut files = Vec::new();
        for name in REFERENCES {
            let source = if name == "HEAD" { &git.folder } else { common }.join(name);
            let whole = Difference {
                path: copy.join(name),
                before: None,
                after: self.at(checkpoint, &source)?,
            };
            compare(&self.store.objects, whole, |it| {
                files.extend(it.after.map(|item| (it.path, item)))
            })?;
        }
        let objects = [common.join("objects")];
        let is_object = |path: &Path| {
            InRepository::of(path, common).is_some_and(|it| it.is_object())
                && !path.ends_with("alternates")
        };
        let made = self.changes(&objects).filter(|it| checkpoint > 0 && is_object(it.path));
        files.extend(
            made.filter_map(|it| Some((moved(it.path, common, &copy)?, it.after.clone()?))),
        );
        files.retain(|(_, item)| item.digest().is_some());
        ensure!(
            files.iter().any(|(path, _)| *path == copy.join("HEAD")),
            "the run had no repository at its {name}"
        );
        self.write_out(&copy, files)?;
        let head = git.ask(&copy, &[&"rev-parse", &"-q", &"--verify", &"HEAD^{commit}"], &[])?;
        let head = Some(String::from_utf8(head)?.trim().to_owned()).filter(|head| !head.is_empty());
        if let Some(head) = &head
            && git
                .line(&[&"rev-parse", &"-q", &"--verify", &format!("{head}^{{commit}}")])?
                .is_empty()
        {
            let options = [
                "--quiet",
                "--no-tags",
                "--no-write-fetch-head",
                "--no-recurse-submodules",
                "--no-auto-gc",
            ];
            let mut words: Vec<&dyn AsRef<OsStr>> = vec![
                &"-c",
                &"fetch.fsckObjects=true",
                &"-c",
                &"protocol.file.allow=always",
                &"fetch",
            ];
            words.extend(
                options.iter().map(|it| it as &dyn AsRef<OsStr>).chain([&copy as _, &"HEAD" as _]),
            );
            git.line(&words)?;
        }
        Ok(head)
    }

    /// Puts the run's files in the index. Gives those that it leaves out.
    fn stage(&self, git: &Git, paths: &[PathBuf]) -> Result<Vec<Place>> {
        let (tree, copy, end) =
            (&*self.record.tree, git.scratch.join("tree"), self.record.checkpoints.len() - 1);
        let (mut changes, mut left_out, mut files) = (Vec::new(), Vec::new(), Vec::new());
        let mut folders = BTreeMap::new();
        for change in self.changes(paths).filter(|it| !it.is_in_repository && !it.is_folder()) {
            let mut is_nested = false;
            for folder in change.path.ancestors().skip(1).take_while(|it| it.starts_with(tree)) {
                if !folders.contains_key(folder) {
                    folders.insert(
                        folder,
                        folder != tree && self.at(end, &folder.join(".git"))?.is_some(),
                    );
                }
                is_nested |= folders[folder];
            }
            match change.path.strip_prefix(tree) {
                Ok(inner) if !is_nested && matches!(change.kind(), "file" | "link" | "folder") => {
                    changes.push((inner, change))
                }
                _ => left_out.push(change.path.clone()),
            }
        }
        for path in folders
            .keys()
            .flat_map(|folder| [".gitignore", ".gitattributes"].map(|it| folder.join(it)))
        {
            files.extend(
                self.at(end, &path)?
                    .filter(|it| it.digest().is_some())
                    .zip(moved(&path, tree, &copy))
                    .map(|(item, path)| (path, item)),
            );
        }
        let present =
            changes.iter().filter_map(|(inner, it)| Some((copy.join(inner), it.after.clone()?)));
        files.extend(present.filter(|(_, item)| !item.is_folder()));
        self.write_out(&copy, files)?;

        let listed = |output: Vec<u8>| {
            HashSet::<Vec<u8>>::from_iter(output.split(|byte| *byte == 0).map(Vec::from))
        };
        let name = |inner: &Path| inner.as_os_str().as_encoded_bytes().to_vec();
        let tracked = listed(git.ask(&git.folder, &[&"ls-files", &"-z"], &[])?);
        changes.retain(|(inner, it)| {
            tracked.contains(&name(inner)) || (it.after.is_some() && it.kind() != "folder")
        });
        // The dot keeps a name from being read as a pattern's options.
        let dotted = |inner: &Path| [b"./", &name(inner)[..]].concat();
        let new = changes.iter().filter(|(inner, _)| !tracked.contains(&name(inner)));
        let input = Vec::from_iter(new.flat_map(|(inner, _)| [dotted(inner), vec![0]].concat()));
        let ignored = listed(git.ask(
            &git.folder,
            &[&"check-ignore", &"--no-index", &"-z", &"--stdin"],
            &input,
        )?);
        let mut input = Vec::new();
        for (inner, change) in changes {
            match !tracked.contains(&name(inner))
                && (change.is_secret || ignored.contains(&dotted(inner)))
            {
                true => left_out.push(change.path.clone()),
                false => input.extend([name(inner), vec![0]].concat()),
            }
        }
        git.ask(
            &git.folder,
            &[&"update-index", &"--add", &"--remove", &"--replace", &"-z", &"--stdin"],
            &input,
        )?;
        Ok(left_out)
    }
}
