//! Which mount names a file.

use std::path::Path;

use cerco_policy::HostMounts;

const MOUNTINFO: &str = "\
20 30 0:5 / /proc rw - proc proc rw
21 30 0:40 / /mnt/pool rw shared:1 - btrfs /dev/a rw
30 1 0:40 /@ / rw shared:2 master:3 - btrfs /dev/a rw
31 30 0:40 /@home /home rw - btrfs /dev/a rw
32 30 8:1 /work /srv/my\\040work rw - ext4 /dev/b rw
33 30 8:1 /work/app /app rw - ext4 /dev/b rw
34 30 0:40 /@/etc /opt/hidden rw - btrfs /dev/a rw
35 30 0:41 / /opt rw - tmpfs tmpfs rw
36 35 0:40 /@/usr /opt rw - btrfs /dev/a rw
";

#[test]
fn a_file_is_named_through_the_oldest_mount_above_it() {
    let mounts = HostMounts::parse(MOUNTINFO.as_bytes());
    let ids: Vec<_> = mounts.anchors().iter().map(|mount| mount.id).collect();
    assert_eq!(ids, [30, 20, 21, 32, 35]);
    for (path, name) in [
        ("/", "/"),
        ("/etc/hosts", "/etc/hosts"),
        ("/mnt/pool/@/etc", "/etc"),
        ("/home/me", "/mnt/pool/@home/me"),
        ("/app", "/srv/my work/app"),
        ("/application", "/application"),
        ("/opt/hidden/a", "/usr/hidden/a"),
        ("/proc/self/maps", "/proc/self/maps"),
    ] {
        assert_eq!(mounts.canonical(Path::new(path)).as_os_str(), name);
    }
}

#[test]
fn this_machine_has_a_root() {
    let mounts = HostMounts::read().unwrap();
    assert_eq!(mounts.anchors()[0].mount_point, Path::new("/"));
    assert_eq!(mounts.real_path(Path::new("/proc/mounts")), Path::new("/proc/self/mounts"));
}
