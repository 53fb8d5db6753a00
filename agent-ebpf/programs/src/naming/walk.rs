//! The walk climbs from dentry to parent, so the caller's mounts, root and namespace play no part.
//! It leaves a filesystem only through an *anchor*: a host mount that the supervisor has listed.
//! It then climbs again to see that no dentry was renamed meanwhile, and starts over if one was.

use aya_log_ebpf::debug;
use cerco_core::kernel::{HEAD, flag};
use cerco_core::{MAX_PATH, Step, repeat};

use super::{Location, Naming, Owner, magic};
use crate::authorizer::Authorizer;
use crate::memory::{Pointer, Typed, offset};
use crate::{run, task};

/// A rename holds a dentry for about as long as a few attempts take, unless its CPU is taken away.
const ATTEMPTS: u32 = 1 << 16;
/// A turn climbs one part, of two bytes at least, or crosses one mount; and there are two climbs.
const TURNS: u32 = 4 * MAX_PATH as u32;

impl Authorizer {
    /// Puts the path of `location` in `line`, and the result in `scratch.walk`.
    #[inline(always)]
    pub fn name(&mut self, line: u32, location: Location) {
        self.scratch.walk.origin = location;
        self.name_origin(line);
    }

    #[inline(never)]
    fn name_origin(&mut self, line: u32) {
        let filesystem = self.scratch.walk.origin.dentry.follow(offset!(dentry_filesystem));
        self.prepare(line, filesystem.u32(offset!(filesystem_magic)));
        repeat(ATTEMPTS, || {
            self.start_attempt();
            self.climb_probing();
            self.end_attempt()
        });
        self.finish_name();
    }

    /// [`Self::name`] for an open file. It is the hot path, so within the file's own filesystem it
    /// follows typed pointers.
    #[inline(never)]
    pub(super) fn name_open_file(&mut self, file: Typed) {
        let dentry = file.follow(offset!(file_path) + offset!(path_dentry));
        let mount = file.follow(offset!(file_path) + offset!(path_mount));
        self.scratch.walk.origin = Location {
            dentry: Pointer(dentry.0 as u64),
            mount: mount.untyped(&mut self.scratch.spare).container(offset!(mount_public)),
        };
        let magic: u64 = dentry.follow(offset!(dentry_filesystem)).load(offset!(filesystem_magic));
        self.prepare(0, magic as u32);
        repeat(ATTEMPTS, || {
            self.start_attempt();
            if self.scratch.walk.proc_root.is_null() {
                self.climb_directly(dentry);
            }
            self.climb_probing();
            self.check_directly(dentry);
            self.end_attempt()
        });
        self.finish_name();
    }

    #[inline(always)]
    fn prepare(&mut self, line: u32, magic: u32) {
        let walk = &mut self.scratch.walk;
        (walk.line, walk.magic, walk.owner) = (line, magic, Owner::Nobody);
        walk.proc_root = Pointer::NULL;
        if magic == magic::PROC {
            let filesystem = walk.origin.dentry.follow(offset!(dentry_filesystem));
            walk.proc_root = filesystem.follow(offset!(filesystem_root));
        }
    }

    #[inline(always)]
    fn start_attempt(&mut self) {
        let name = self.text();
        (name.start, name.last) = (MAX_PATH as u32, 0);
        let walk = &mut self.scratch.walk;
        (walk.at, walk.digest, walk.naming) = (walk.origin, 0, Naming::Climbing);
        (walk.direct, walk.movable, walk.second_climb) = (0, 0, 0);
        (walk.crossed, walk.topmost, walk.from_origin) = (0, 0, 0);
        walk.trail.clear();
    }

    #[inline(always)]
    fn end_attempt(&mut self) -> Step {
        let walk = &mut self.scratch.walk;
        if walk.naming == Naming::Named && walk.digest != 0 {
            walk.naming = Naming::Renamed;
        }
        if walk.naming == Naming::Renamed { Step::Next } else { Step::Stop }
    }

    #[inline(always)]
    fn finish_name(&mut self) {
        let walk = &mut self.scratch.walk;
        if walk.naming != Naming::Named && walk.naming != Naming::Anonymous {
            walk.naming = Naming::Failed;
            if self.run.flags & flag::VERBOSE != 0 {
                explain_failure(self.run.slot, walk.magic);
            }
        }
        let name = self.text();
        if name.last == 0 {
            name.last = name.start;
        }
    }

    #[inline(always)]
    fn climb_directly(&mut self, mut dentry: Typed) {
        repeat(TURNS, || {
            let sequence: u32 = dentry.load(offset!(dentry_sequence));
            let parent = dentry.follow(offset!(dentry_parent));
            let here = dentry.untyped(&mut self.scratch.walk.at.dentry.0).0;
            if parent.0 as u64 == here {
                self.scratch.walk.topmost = 1;
                return Step::Stop;
            }
            if here == self.run.root || self.may_be_anchor(here) {
                return Step::Stop;
            }
            let part = Pointer(dentry.load(offset!(dentry_name)));
            self.prepend_part(part, dentry.load(offset!(dentry_name_length)));
            self.note(here, sequence);
            self.scratch.walk.trail.add(Pointer(here), sequence, dentry.load(offset!(dentry_hash)));
            self.scratch.walk.direct += 1;
            dentry = parent;
            if self.scratch.walk.naming == Naming::Climbing { Step::Next } else { Step::Stop }
        });
    }

    #[inline(always)]
    fn check_directly(&mut self, mut dentry: Typed) {
        repeat(self.scratch.walk.direct, || {
            let here = dentry.untyped(&mut self.scratch.spare).0;
            self.scratch.walk.digest ^= mix(here, dentry.load(offset!(dentry_sequence)));
            dentry = dentry.follow(offset!(dentry_parent));
            Step::Next
        });
    }

    /// Adds a dentry to the digest. An odd count means that a rename is under way.
    #[inline(always)]
    fn note(&mut self, dentry: u64, sequence: u32) {
        self.scratch.walk.digest ^= mix(dentry, sequence);
        if sequence & 1 != 0 {
            self.scratch.walk.naming = Naming::Renamed;
        }
    }

    #[inline(always)]
    fn climb_probing(&mut self) {
        self.scratch.walk.resumed = self.scratch.walk.at;
        repeat(TURNS, || {
            if self.scratch.walk.naming == Naming::Climbing {
                self.probe_one();
            }
            let walk = &mut self.scratch.walk;
            if walk.naming == Naming::Named && walk.movable != 0 && walk.second_climb == 0 {
                (walk.at, walk.naming, walk.second_climb) = (walk.resumed, Naming::Climbing, 1);
                (walk.crossed, walk.topmost) = (0, 0);
            }
            if walk.naming == Naming::Climbing { Step::Next } else { Step::Stop }
        });
    }

    #[inline(always)]
    fn probe_one(&mut self) {
        let dentry = self.scratch.walk.at.dentry;
        if dentry.0 == self.run.root {
            return self.reach_root();
        }
        let topmost = self.scratch.walk.topmost != 0;
        if topmost || self.may_be_anchor(dentry.0) {
            if self.cross_anchor() {
                return;
            }
            if topmost {
                return self.leave_unlisted_filesystem();
            }
        }
        let walk = &mut self.scratch.walk;
        if !dentry.copy_to(walk.head.as_mut_ptr().cast(), HEAD) {
            walk.naming = Naming::Failed;
            return;
        }
        let parent = Pointer(walk.head_field(offset!(dentry_parent)));
        if parent == dentry {
            walk.topmost = 1;
            return;
        }
        let (crossed, first_climb) = (walk.crossed != 0, walk.second_climb == 0);
        let sequence: u32 = walk.head_field(offset!(dentry_sequence));
        let part = Pointer(walk.head_field(offset!(dentry_name)));
        let length = walk.head_field(offset!(dentry_name_length));
        (walk.at.dentry, walk.crossed) = (parent, 0);
        if first_climb {
            walk.trail.add(dentry, sequence, walk.head_field(offset!(dentry_hash)));
            let proc_root = walk.proc_root;
            if self.text().last == 0 && !crossed && proc_root.is_null() {
                self.scratch.walk.from_origin = 1;
            }
            if parent == proc_root && self.is_own_process(dentry) {
                self.prepend_part(Pointer::to(b"self"), 4);
            } else {
                self.prepend_part(part, length);
            }
        }
        if !crossed {
            self.scratch.walk.movable += 1;
            self.note(dentry.0, sequence);
        }
    }

    /// Whether `dentry`, at the top of a procfs, is the folder of one of the run's processes.
    #[inline(always)]
    fn is_own_process(&mut self, dentry: Pointer) -> bool {
        let pid = task::pid_of_folder(dentry.follow(offset!(dentry_inode)));
        if pid.is_null() {
            return false;
        }
        self.scratch.walk.owner = match run::of_cgroup(run::cgroup_of(task::of_pid(pid))) {
            Some(run) if run.slot == self.run.slot => Owner::ThisRun,
            Some(_) => Owner::OtherRun,
            None => Owner::Host,
        };
        self.scratch.walk.owner == Owner::ThisRun
    }
}

#[inline(always)]
fn mix(dentry: u64, sequence: u32) -> u64 {
    (dentry ^ u64::from(sequence)).wrapping_mul(dentry | 1)
}

#[inline(never)]
fn explain_failure(slot: u64, magic: u32) {
    debug!((), "run in slot {}: a file on a filesystem of type {:x} has no path", slot, magic);
}
