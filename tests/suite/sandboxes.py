"""Sandboxes that a program sets up for itself. The cases are run as those of `system_calls.py` are."""

import ctypes
import os
import pty
import resource
import signal
import socket
import struct
import subprocess
import threading
from pathlib import Path

from system_calls import call, in_child, join, libc, main, outcome

NEWNS, NEWUTS, NEWUSER, NEWPID, NEWNET = 0x20000, 0x4000000, 0x10000000, 0x20000000, 0x40000000
RDONLY, REMOUNT, BIND, MOVE, REC, PRIVATE = 1, 32, 0x1000, 0x2000, 0x4000, 0x40000
PR_SET_PDEATHSIG, PR_GET_DUMPABLE, PR_SET_DUMPABLE, PR_SET_NO_NEW_PRIVS = 1, 3, 4, 38
PTRACE_SEIZE, SYS_PIDFD_GETFD = 0x4206, 438
# Landlock's first thirteen rights over files, and those of them that change nothing.
ALL_RIGHTS, READING = (1 << 13) - 1, 0b1101


def enter(kinds=0):
    """Becomes root in new user and mount namespaces."""
    uid, gid = os.getuid(), os.getgid()
    call(libc.unshare, NEWUSER | NEWNS | kinds)
    for name, text in {
        "setgroups": "deny",
        "uid_map": f"0 {uid} 1",
        "gid_map": f"0 {gid} 1",
    }.items():
        os.write(os.open("/proc/self/" + name, os.O_WRONLY), text.encode())
    mount(None, "/", flags=REC | PRIVATE)


def mount(source, target, kind=None, flags=0, options=None):
    source, target, kind, options = (it and it.encode() for it in (source, target, kind, options))
    call(libc.mount, source, target, kind, flags, options)


def drop_capabilities():
    call(libc.capset, struct.pack("Ii", 0x20080522, 0), bytes(24))


def read(path):
    return outcome(Path(path).read_bytes)


def changes(folder):
    """What comes of each way to change `folder`, which holds `file`."""
    file, new = folder + "/file", folder + "/new"
    return [
        outcome(lambda: os.close(os.open(file, os.O_WRONLY))),
        outcome(Path(new).write_text, ""),
        outcome(os.mkdir, new + "-folder"),
        outcome(os.mkfifo, new + "-fifo"),
        outcome(os.symlink, "file", new + "-link"),
        outcome(os.link, file, new + "-hard"),
        outcome(socket.socket(socket.AF_UNIX).bind, new + "-socket"),
        outcome(os.rename, file, new + "-moved"),
        outcome(os.unlink, new + "-moved" if os.path.exists(new + "-moved") else file),
    ]


def folders(*names):
    for name in names:
        os.mkdir(name)
        Path(name, "file").write_text(name)


def waiting_child(prepare=lambda: None):
    """A child that has done `prepare`, and holds the pipe whose number is given too."""
    reader, writer = os.pipe()

    def wait():
        # It must not outlive a case that fails.
        call(libc.prctl, PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        prepare()
        os.write(writer, b".")
        signal.pause()

    pid = in_child(wait)
    os.read(reader, 1)
    return pid, reader


def end(pid):
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def mounts_hold():
    folders("sealed", "open", "spot", "other")
    outsider, _ = waiting_child()

    def inside():
        enter()
        mount("sealed", "sealed", flags=BIND)
        locked = os.statvfs("sealed").f_flag & 0b1110
        mount(None, "sealed", flags=BIND | REMOUNT | RDONLY | locked)
        assert set(changes("sealed")) == {"EROFS"}
        assert outcome(os.chmod, "sealed/file", 0o600) == "EROFS"
        assert set(changes("open")) == {"ok"}
        mount("/dev/null", "open/new", flags=BIND)
        undoings = [
            (os.rename, "sealed", "moved"),
            (os.unlink, "open/new"),
            (os.rename, "other/file", "open/new"),
        ]
        assert {outcome(*undoing) for undoing in undoings} == {"EBUSY"}
        assert read(f"/proc/{outsider}/cwd/sealed/file") == "EACCES"
        assert read(f"/proc/{outsider}/environ") == "EACCES"

        mount("scratch", "spot", "tmpfs", 0b110, "mode=750,size=1m")
        print(Path("/proc/self/mounts").read_text().splitlines()[-1].split()[::3])
        assert os.listdir("spot") == []
        Path("spot/made").write_text("made")
        mount("spot", "other", flags=MOVE)
        assert Path("other/made").read_text() == "made"
        mount(None, "other", flags=REMOUNT | RDONLY)
        assert outcome(os.unlink, "other/made") == "EROFS"
        call(libc.umount2, b"other", 0)
        assert Path("other/file").read_text() == "other"
        drop_capabilities()
        assert outcome(call, libc.umount2, b"sealed", 2) == "EPERM"
        assert outcome(mount, "open", "sealed", flags=BIND) == "EPERM"

    join(in_child(inside))
    end(outsider)


def a_new_root_holds():
    folders("jail", "jail/inner", "outside")
    os.symlink("/file", "jail/inner/rooted")
    enter()
    os.chroot("jail")
    os.chdir("/inner")
    for path in ("/file", "../file", "../../file", "/../file", "rooted"):
        assert Path(path).read_text() == "jail", path
    assert read("../../outside/file") == "ENOENT"
    server = socket.socket(socket.AF_UNIX)
    server.bind("/inner/socket")
    assert server.getsockname() == "/inner/socket"


def capabilities_count():
    folders("closed")
    os.chmod("closed/file", 0)
    os.chmod("closed", 0)
    enter(NEWUTS)
    assert "Uid:\t0\t0" in Path("/proc/self/status").read_text()
    assert Path("closed/file").read_text() == "closed"
    assert [outcome(os.chown, "closed/file", id, id) for id in (0, 1)] == ["ok", "EINVAL"]
    assert set(changes("closed")) == {"ok"}
    socket.sethostname("inner")
    drop_capabilities()
    assert read("closed/new") == "EACCES"


def processes_have_their_own_numbers():
    def first():
        mount("proc", "/proc", "proc")
        assert Path("/proc/self/stat").read_text().split()[0] == "1"
        assert Path("/proc/thread-self/stat").read_text().split()[0] == "1"
        assert b"PATH=" in Path("/proc/self/environ").read_bytes()
        child, pipe = waiting_child()
        assert [read(f"/proc/{child}/{name}") for name in ("environ", "status")] == ["ok", "ok"]
        os.close(os.open(f"/proc/{child}/fd/{pipe}", os.O_RDONLY))
        end(child)
        assert outcome(os.kill, child, 0) == "ESRCH"
        if is_ordinary:
            assert approaches(*waiting_child(hide)) == {"EACCES", "EPERM"}

        mount("devpts", "/dev/pts", "devpts", options="newinstance,ptmxmode=666")
        mount("/dev/pts/ptmx", "/dev/ptmx", flags=BIND)
        pid, master = pty.fork()
        if pid == 0:
            os.write(os.open("/dev/tty", os.O_WRONLY), b"mine")
            os._exit(0)
        assert os.read(master, 9) == b"mine"

    is_ordinary = os.getuid() != 0
    enter(NEWPID)
    join(in_child(first))


def abstract_names_are_apart():
    def serve_and_visit():
        server = socket.socket(socket.AF_UNIX)
        server.bind(b"\0cerco-sandbox")
        server.listen()
        socket.socket(socket.AF_UNIX).connect(b"\0cerco-sandbox")
        return server

    outer = serve_and_visit()
    join(in_child(lambda: (enter(NEWNET), serve_and_visit())))
    socket.socket(socket.AF_UNIX).connect(outer.getsockname())


def ruleset(rules, scopes=0):
    attributes = struct.pack("QQQ", ALL_RIGHTS, 0, scopes)
    made = call(libc.syscall, 444, attributes, ctypes.c_long(len(attributes)), 0)
    for path, rights in rules.items():
        grant(made, path, rights)
    return made


def grant(made, path, rights):
    call(libc.syscall, 445, made, 1, struct.pack("=Qi", rights, os.open(path, os.O_PATH)), 0)


def restrict(made):
    call(libc.prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call(libc.syscall, 446, made, 0)


SYSTEM = {"/usr": READING, "/etc": READING, "/proc": READING}


def landlock_holds():
    folders("sealed", "open", "closed")
    outsider, _ = waiting_child()

    def inside():
        made = ruleset({**SYSTEM, "sealed": READING, "open": ALL_RIGHTS})
        restrict(made)
        grant(made, "closed", ALL_RIGHTS)
        assert set(changes("sealed")) == {"EACCES"}
        assert set(changes("open")) == {"ok"}
        assert [read("sealed/file"), read("closed/file")] == ["ok", "EACCES"]
        assert [read("/proc/self/maps"), read(f"/proc/{outsider}/mem")] == ["ok", "EACCES"]
        outcome(resource.setrlimit, 10, (5, 5))  # RLIMIT_LOCKS
        assert subprocess.call(["cat", "closed/file"], stderr=subprocess.PIPE) == 1
        reader = subprocess.Popen(["cat", "open/new-fifo"], stdout=subprocess.PIPE)
        Path("open/new-fifo").write_text("met")
        assert reader.communicate()[0] == b"met"
        restrict(ruleset({"closed": READING, "open": READING}))
        names = ("open/new", "sealed/file", "closed/file", "/proc/self/maps")
        assert [read(name) for name in names] == ["ok", "EACCES", "EACCES", "EACCES"]

    def scoped():
        restrict(ruleset(SYSTEM, scopes=1))
        own = socket.socket(socket.AF_UNIX)
        own.bind("")
        own.listen()
        visits = [
            outcome(socket.socket(socket.AF_UNIX).connect, it.getsockname()) for it in (own, others)
        ]
        assert visits == ["ok", "EPERM"]

    join(in_child(inside))
    assert read("closed/file") == "ok"
    end(outsider)
    others = socket.socket(socket.AF_UNIX)
    others.bind("")
    others.listen()
    if libc.syscall(444, 0, 0, 1) >= 6:
        join(in_child(scoped))


def landlock_belongs_to_a_thread():
    folders("closed")
    made, answers, together = ruleset(SYSTEM), [], threading.Barrier(20)

    def work():
        together.wait()
        restrict(made)
        answers.append(read("closed/file"))

    threads = [threading.Thread(target=work) for _ in range(together.parties)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert answers == ["EACCES"] * len(threads)
    assert read("closed/file") == "ok"


def landlock_outlasts_other_rulesets():
    folders("open", "closed")
    restrict(ruleset({**SYSTEM, "open": READING}))
    for _ in range(70):
        join(in_child(lambda: restrict(ruleset({}))))
    assert [read("open/file"), read("closed/file")] == ["ok", "EACCES"]


def hide():
    call(libc.prctl, PR_SET_DUMPABLE, 0, 0, 0, 0)


def approaches(pid, pipe):
    byte = ctypes.create_string_buffer(1)
    piece = struct.pack("QQ", ctypes.addressof(byte), 1)
    one = ctypes.c_long(1)
    names = ("environ", "maps", "mem", f"task/{pid}/mem", f"fd/{pipe}", "fd", "cwd")
    return {outcome(os.open, f"/proc/{pid}/{name}", os.O_RDONLY) for name in names} | {
        outcome(call, libc.process_vm_readv, pid, piece, one, piece, one, ctypes.c_long(0)),
        outcome(call, libc.syscall, SYS_PIDFD_GETFD, os.pidfd_open(pid), pipe, 0),
        outcome(call, libc.ptrace, PTRACE_SEIZE, pid, 0, 0),
    }


def a_hidden_process_stays_hidden():
    def check(prepare, expected):
        pid, pipe = waiting_child(prepare)
        assert read(f"/proc/{pid}/status") == "ok"
        answers = approaches(pid, pipe)
        assert answers == expected, answers
        assert answers == {"ok"} or outcome(through_a_handle, pid, pipe) == "EACCES"
        end(pid)

    def through_a_handle(pid, pipe):
        handle = os.open(f"/proc/{pid}/fd/{pipe}", os.O_PATH)
        os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK)

    def show():
        call(libc.prctl, PR_SET_DUMPABLE, 1, 0, 0, 0)

    check(hide, {"EACCES", "EPERM"})
    check(lambda: None, {"ok"})
    check(lambda: (hide(), show()), {"ok"})
    hide()
    assert libc.prctl(PR_GET_DUMPABLE) == 0
    check(lambda: None, {"EACCES", "EPERM"})
    program = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    os.write(program.stdin.fileno(), b".")
    program.stdout.read(1)
    assert read(f"/proc/{program.pid}/environ") == "ok"
    program.communicate()


main(globals())
