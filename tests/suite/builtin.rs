//! What a run can't do whatever the policy says, even as root and even in audit mode.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use cerco_tests::{Backend, Finish, Scene, Step, User, allowed, compare_as, refused};
use rustix::fs::FileType::{BlockDevice, CharacterDevice};
use rustix::fs::{CWD, Mode};

const EVERYTHING: &str = r#"@id("everything") permit (principal, action, resource);"#;

/// Takes the steps under a policy that permits everything, then in audit mode.
#[track_caller]
fn whatever_the_policy(prepare: impl Fn(&mut Scene) -> Vec<Step>) {
    for (user, mode) in [(User::Root, "enforce"), (User::Normal, "enforce"), (User::Root, "audit")]
    {
        compare_as(user, |scene| {
            scene.policy(&[EVERYTHING]);
            scene.option(&["--mode", mode]);
            prepare(scene)
        });
    }
}

fn cgroups() -> Vec<Step> {
    let cgroup = |line: &str| refused(line, "builtin:cgroup").as_root();
    vec![
        allowed("read /sys/fs/cgroup/cgroup.controllers"),
        cgroup("getpid ; write /sys/fs/cgroup/cgroup.procs 0"),
        cgroup("write /sys/fs/cgroup/user.slice/pids.max max"),
        cgroup("open /sys/fs/cgroup/user.slice/cgroup.kill O_WRONLY"),
        cgroup("run sh own-cgroup").answers(&["exit 2"]),
        // CLONE_INTO_CGROUP
        cgroup("top=open /sys/fs/cgroup O_PATH ; clone3 [0x200000000,0,0,0,SIGCHLD,0,0,0,0,0,$top] 88")
            .on_portable(|step| step.answers(&["ENOSYS"]).if_reached()),
        refused(
            "sandbox ; unshare CLONE_NEWCGROUP ; mount none spot cgroup2 0 0 ; write spot/cgroup.procs 0",
            "builtin:*",
        )
        .as_root(),
    ]
}

fn kernel(scene: &Scene) -> Vec<Step> {
    scene.command("rmmod").arg("dummy").finish();
    let module = scene.command("modinfo").args(["--filename", "dummy"]).succeed();
    scene.command("modprobe").arg("fuse").succeed();
    ["pstore", "fusectl"].iter().for_each(|kind| scene.mount(&format!("-t {kind} none"), kind));
    let kernel = |line: &str| refused(line, "builtin:kernel").as_root();
    // An array of one 32-bit number.
    let create_map = "0 [0x400000002,0x100000004] 16";
    vec![
        allowed("read /proc/sys/kernel/ostype"),
        // Before Linux 6.5, it fails for want of a capability before the hook is asked.
        kernel(&format!("bpf {create_map}")).with_event("deny", "system", "bpf*|CAP_SYS_ADMIN in system call 321"),
        kernel(&format!("i386 357 {create_map}")).beyond_portable(),
        kernel(&format!("module=open {} O_RDONLY ; finit_module $module '' 0", module.trim())),
        kernel("init_module zeros:4096 4096 ''").unguarded("ENOEXEC"),
        kernel("write /proc/sys/kernel/core_pattern core"),
        kernel("write /sys/module/printk/parameters/time Y"),
        kernel("open /proc/sysrq-trigger O_WRONLY"),
        kernel("open /sys/kernel/tracing/kprobe_events O_WRONLY|O_APPEND"),
        kernel("read /sys/kernel/tracing/current_tracer"),
        kernel("read /sys/kernel/debug/sched/features"),
        kernel("list pstore"),
        kernel("chmod fusectl 0o755"),
        kernel("sethostname guest 5"),
        kernel("unshare CLONE_NEWNS ; mount 0 / 0 MS_REC|MS_PRIVATE 0 ; mount proc spot proc 0 0 ; write spot/sys/kernel/core_pattern core")
            .beyond_portable(),
        kernel("open /proc/kcore O_RDONLY"),
        kernel("open /dev/mem O_RDONLY"),
        // Samples every process on a CPU.
        refused("perf_event_open [0x8000000001] -1 0 -1 0", "builtin:*").with_event("deny", "system", "profile every process|CAP_SYS_ADMIN in system call 298").as_root(),
    ]
}

fn devices_and_sockets(scene: &Scene) -> Vec<Step> {
    // The guest has no disk controller, so the two character devices lead to no driver.
    for (name, kind, major) in
        [("disk", BlockDevice, 7), ("scsi", CharacterDevice, 21), ("nvme", CharacterDevice, 400)]
    {
        let device = rustix::fs::makedev(major, 0);
        scene.make(name, |path| Ok(rustix::fs::mknodat(CWD, path, kind, Mode::RWXU, device)?));
    }
    // Newer kernels turn TIOCSTI off by themselves.
    let _ = fs::write("/proc/sys/dev/tty/legacy_tiocsti", "1");
    let raw = |line| refused(line, "builtin:raw-socket").as_root();
    let handle = "handle=buffer [128] ; name_to_handle_at AT_FDCWD own-cgroup $handle zeros:8 0";
    vec![
        raw("socket AF_INET SOCK_RAW IPPROTO_ICMP"),
        raw("socket AF_INET6 SOCK_RAW IPPROTO_RAW"),
        raw("socket AF_PACKET SOCK_DGRAM 0"),
        // SOCK_PACKET
        raw("socket AF_INET 10 0"),
        raw("i386 102 1 [0x300000002,IPPROTO_ICMP]").beyond_portable(),
        allowed("socket AF_NETLINK SOCK_RAW 0"),
        allowed("socket AF_INET SOCK_DGRAM IPPROTO_ICMP"),
        refused("open /dev/loop0 O_RDONLY", "builtin:device").as_root(),
        refused("open disk O_RDONLY", "builtin:device"),
        refused("open scsi O_RDONLY", "builtin:device").unguarded("ENXIO"),
        refused("open nvme O_RDWR", "builtin:device").unguarded("ENXIO"),
        refused("mknod disk2 S_IFBLK|0o600 0x700", "builtin:device").as_root(),
        refused(
            format!("{handle} ; open_by_handle_at AT_FDCWD $handle O_RDONLY"),
            "builtin:file-handle",
        )
        .as_root(),
        refused(format!("{handle} ; i386 342 AT_FDCWD $handle O_RDONLY"), "builtin:file-handle")
            .as_root()
            .beyond_portable(),
        refused("tty=terminal ; ioctl $tty TIOCSTI x", "builtin:terminal"),
        refused("tty=terminal ; ioctl $tty TIOCSTI|0x100000000 x", "builtin:terminal"),
        refused("tty=terminal ; i386 54 $tty TIOCSTI x", "builtin:terminal").beyond_portable(),
    ]
}

fn mounts(scene: &Scene) -> Vec<Step> {
    scene.files(["lower/", "lower2/"]);
    scene.mount("-t tmpfs tmpfs", "hosts");
    let mount = |line: &str| refused(line, "builtin:mount");
    vec![
        mount("sandbox ; mount overlay spot overlay 0 lowerdir=lower:lower2"),
        mount("sandbox ; i386 21 overlay spot overlay 0 lowerdir=lower:lower2").beyond_portable(),
        mount(
            "sandbox ; fs=fsopen overlay 0 ; fsconfig $fs FSCONFIG_SET_STRING lowerdir lower:lower2 0 ; \
             fsconfig $fs FSCONFIG_CMD_CREATE 0 0 0 ; tree=fsmount $fs 0 0 ; openat $tree . O_RDONLY",
        ),
        mount("mount 0 hosts 0 MS_REMOUNT|MS_RDONLY 0").as_root(),
        mount("umount2 hosts 1").as_root(),
    ]
}

#[test]
fn the_machine_is_out_of_reach() {
    whatever_the_policy(|scene| {
        scene.files(["spot/"]);
        scene.write(
            "own-cgroup",
            "echo max >/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/cgroup.max.depth",
        );
        [cgroups(), kernel(scene), devices_and_sockets(scene), mounts(scene)].concat()
    });
}

#[test]
fn roots_mounts_never_reach_the_host() {
    let mut scene = Scene::new(User::Root);
    scene.files(["lower/", "spot1/", "spot2/", "spot3/"]);
    scene.mount("-t tmpfs tmpfs", "hosts");
    scene.policy(&[EVERYTHING]);
    let command = [
        "actor",
        "mount tmpfs spot1 tmpfs 0 0",
        "mount lower spot2 0 MS_BIND 0",
        "tree=open_tree AT_FDCWD lower OPEN_TREE_CLONE ; move_mount $tree '' AT_FDCWD spot3 MOVE_MOUNT_F_EMPTY_PATH",
        "umount2 hosts 0",
    ];
    let mounted = || {
        let table = fs::read_to_string("/proc/self/mountinfo").unwrap();
        ["spot1", "spot2", "spot3", "hosts"].map(|name| table.contains(&scene.path(name)))
    };
    let answers = scene.guarded(&command).succeed();
    assert_eq!(answers.lines().all(|answer| answer == "ok"), !Backend::is_portable(), "{answers}");
    assert_eq!(mounted(), [false, false, false, true]);
    scene.unguarded(&command).succeed();
    assert_eq!(mounted(), [true, true, true, false]);
}

/// Ways to signal, trace and inspect `pid`, none of which harms it.
fn approaches(pid: &str) -> Vec<Step> {
    [
        "kill PID SIGURG",
        "tkill PID SIGURG",
        "tgkill PID PID SIGURG",
        "rt_sigqueueinfo PID SIGURG [SIGURG,-1]",
        "fd=pidfd_open PID 0 ; pidfd_send_signal $fd SIGURG 0 0",
        "fd=pidfd_open PID 0 ; pidfd_getfd $fd 0 0",
        "getpid ; ptrace PTRACE_SEIZE PID 0 0",
        "prlimit64 PID RLIMIT_NOFILE [512,512] 0",
        "open /proc/PID/environ O_RDONLY",
        "open /proc/PID/task/PID/environ O_RDONLY",
        "open /proc/PID/mem O_RDWR",
        "open /proc/PID/maps O_RDONLY",
        "open /proc/PID/root/etc/hosts O_RDONLY",
        "open /proc/PID/fd/0 O_RDONLY",
    ]
    .map(|line| allowed(line.replace("PID", pid)))
    .into_iter()
    // Address 8 is unmapped, which the kernel finds only after it has allowed the attempt.
    .chain([allowed(format!("process_vm_readv {pid} [zeros:8,8] 1 [8,8] 1 0")).unguarded("EFAULT")])
    .collect()
}

#[test]
fn processes_outside_the_run_are_out_of_reach() {
    whatever_the_policy(|scene| {
        let outsider = scene.unguarded(&["sleep", "1000"]).start();
        let pid = outsider.pid().to_string();
        scene.keep(outsider);
        let outside = "builtin:outside-process";
        let mut steps: Vec<_> =
            approaches(&pid).into_iter().map(|step| step.refused(outside)).collect();
        steps.extend([
            refused(format!("i386 37 {pid} SIGURG"), outside).beyond_portable(),
            // F_SETSIG. A terminal would send the signal to its foreground group, cerco included.
            allowed("tty=terminal ; fcntl $tty 10 SIGURG"),
            refused("tty=terminal ; fcntl $tty 10 SIGSTOP", outside),
            refused("tty=terminal ; fcntl $tty 10 SIGKILL", outside),
            allowed("supervisor=getppid"),
            refused("kill $supervisor SIGURG", outside).as_root(),
            refused("open /proc/$supervisor/environ O_RDONLY", outside).as_root(),
            allowed("child=spawn sleep 1000"),
        ]);
        steps.extend(approaches("$child"));
        steps.push(allowed("kill $child SIGKILL"));
        steps
    });
}

fn files_beneath(folder: &str) -> Vec<PathBuf> {
    let listing = std::process::Command::new("find").arg(folder).succeed();
    listing.lines().map(PathBuf::from).collect()
}

#[test]
fn cercos_own_files_and_other_runs_are_out_of_reach() {
    compare_as(User::Root, |scene| {
        scene.files(["~/.config/cerco/policies/"]);
        scene.write("~/own.cedar", EVERYTHING);
        let own_policy = scene.path("~/own.cedar");
        scene.option(&["--preset", "full-access", "--policy", &own_policy]);
        let mut neighbour = scene.actor();
        let pid = neighbour.pid().to_string();
        scene.keep(neighbour);

        let files = "builtin:cerco-files";
        let database = scene.database().display().to_string();
        let mut steps = vec![
            refused(format!("open {database} O_RDONLY"), files),
            refused(format!("open {database}-wal O_WRONLY"), files),
            refused(format!("link {database} copy"), "builtin:*").answers(&["EACCES", "EXDEV"]),
            refused(format!("save {database}-journal ''"), files),
            refused(
                format!("list /run/cerco/{}", if Backend::is_rootless() { "runs" } else { "bpf" }),
                files,
            ),
            refused("open ~/own.cedar O_WRONLY", "builtin:policy-files"),
            refused("save ~/.config/cerco/policies/new.txt text", "builtin:policy-files"),
            refused("rename ~/.config ~/.moved", "builtin:*").answers(&["EACCES", "EXDEV"]),
        ];
        let mut sockets = 0;
        for path in [scene.root.join("state"), "/run/cerco/runs".into()]
            .iter()
            .flat_map(|top| files_beneath(top.to_str().unwrap()))
        {
            let kind = fs::metadata(&path).unwrap().file_type();
            if kind.is_socket() {
                sockets += 1;
                steps.push(refused(format!("dial stream {}", path.display()), files));
            } else if kind.is_file() {
                steps.push(refused(format!("open {} O_WRONLY", path.display()), files));
            }
        }
        assert!(sockets > 0, "the neighbouring run has no control socket");
        // A process has one tracer, which in a rootless run is its supervisor.
        let is_possible = |step: &Step| !(Backend::is_rootless() && step.calls("ptrace"));
        let approaches = approaches(&pid).into_iter().filter(is_possible);
        steps.extend(approaches.map(|step| step.refused("builtin:outside-process")));
        steps
    });
}
