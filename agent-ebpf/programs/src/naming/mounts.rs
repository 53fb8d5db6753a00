//! Leaving one filesystem for the one that it is mounted on.

use cerco_core::kernel::{Anchor, AnchorKey, HEAD, flag};

use super::{Location, Naming, magic};
use crate::authorizer::Authorizer;
use crate::maps::{ANCHORS, PRIVATE, found};
use crate::memory::{Pointer, offset};

impl Authorizer {
    #[inline(always)]
    pub(super) fn may_be_anchor(&self, dentry: u64) -> bool {
        self.run.subtree_filter != 0 && self.run.subtree_filter & Anchor::filter_bit(dentry) != 0
    }

    #[inline(never)]
    pub(super) fn cross_anchor(&mut self) -> bool {
        let dentry = self.scratch.walk.at.dentry;
        let key = AnchorKey { slot: self.run.slot, dentry: dentry.0 };
        let Some(&mut anchor) = found(ANCHORS.get_ptr_mut(key)) else { return false };
        if anchor.mount == 0 {
            self.reach_root();
            return true;
        }
        self.cross(Pointer(anchor.mount), Pointer(anchor.point))
    }

    /// Moves to `point`, if `mount` still has the current dentry mounted there.
    #[inline(always)]
    fn cross(&mut self, mount: Pointer, point: Pointer) -> bool {
        let walk = &mut self.scratch.walk;
        mount.copy_to(walk.head.as_mut_ptr().cast(), HEAD);
        let intact = walk.head_field::<u64>(offset!(mount_root)) == walk.at.dentry.0
            && walk.head_field::<u64>(offset!(mount_point)) == point.0
            && point != walk.at.dentry;
        if intact {
            walk.at =
                Location { dentry: point, mount: Pointer(walk.head_field(offset!(mount_parent))) };
            (walk.crossed, walk.topmost) = (1, 0);
        }
        intact
    }

    /// Goes on from the top of a filesystem that has no anchor.
    #[inline(never)]
    pub(super) fn leave_unlisted_filesystem(&mut self) {
        const KERNEL_ONLY: u64 = 1 << 22 | 1 << 31;
        let Location { dentry, mount } = self.scratch.walk.at;
        let filesystem = dentry.follow(offset!(dentry_filesystem));
        let kind = filesystem.u32(offset!(filesystem_magic));
        // With no hook to see it mounted, one that is on no mount of the host's is taken as private.
        let seems_private = self.run.flags & flag::NO_HOOKS != 0
            && mount.is_null()
            && matches!(kind, magic::TMPFS | magic::RAMFS);
        if seems_private
            || found(PRIVATE.get_ptr_mut(filesystem.0)).is_some_and(|run| *run == self.run.cgroup)
        {
            return self.finish_with(Pointer::to(b"private:"), 8);
        }
        // Each namespace has its own copy of these.
        match kind {
            magic::PROC => return self.finish_with(Pointer::to(b"/proc"), 5),
            magic::SYSFS => return self.finish_with(Pointer::to(b"/sys"), 4),
            magic::MQUEUE => return self.finish_with(Pointer::to(b"/dev/mqueue"), 11),
            _ => {}
        }
        if filesystem.u64(offset!(filesystem_flags)) & KERNEL_ONLY != 0 {
            let label = dentry.follow(offset!(dentry_name));
            self.finish_with(label, dentry.u32(offset!(dentry_name_length)));
            self.scratch.walk.naming = Naming::Anonymous;
        } else if mount.is_null() {
            self.scratch.walk.naming = Naming::Failed;
        } else if !self.trusts_mounts_of(mount.u64(offset!(mount_namespace))) {
            // The host may have mounted it a moment ago, and this be a copy that was propagated.
            self.scratch.walk.at.mount = mount.follow(offset!(mount_master));
        } else if !self.cross(mount, mount.follow(offset!(mount_point))) {
            self.scratch.walk.naming = Naming::Failed;
        }
    }

    /// A container can't mount in its own namespace, so what is there, its runtime put there.
    #[inline(always)]
    fn trusts_mounts_of(&self, namespace: u64) -> bool {
        namespace != 0
            && (namespace == self.run.host_mounts || namespace == self.run.container_mounts)
    }
}
