"""Ordinary uses of system calls. `system_calls.py NAME...` runs each in a new folder and process.

Each must pass, and print the same, with and without a guard.
"""

import array
import contextlib
import ctypes
import errno
import fcntl
import itertools
import os
import pty
import resource
import select
import shutil
import signal
import socket
import stat
import struct
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

libc = ctypes.CDLL(None, use_errno=True)
AT_FDCWD = -100
SYS_OPENAT2 = 437


def call(function, *arguments):
    """A C function's result, without Python's retry after EINTR."""
    result = function(*arguments)
    if result == -1:
        raise OSError(ctypes.get_errno(), "")
    return result


def outcome(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"


def in_child(function):
    sys.stdout.flush()
    pid = os.fork()
    if pid == 0:
        try:
            function()
            sys.stdout.flush()
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    return pid


def join(pid):
    assert os.waitpid(pid, 0)[1] == 0


def alone_and_with_threads(function):
    """The guard leaves more to the kernel when a process has one thread."""

    def both():
        function()
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        function()

    return both


def plant():
    shutil.rmtree("t", ignore_errors=True)
    os.makedirs("t/full/inner")
    os.mkdir("t/empty")
    Path("t/file").write_text("text")
    links = {"link": "file", "way": "empty", "dangling": "new", "loop": "loop"}
    for link, target in links.items():
        os.symlink(target, "t/" + link)


def tree():
    names = sorted(os.listdir("t")) + ["empty/" + n for n in listing("t/empty")]
    about = [(name, os.lstat("t/" + name)) for name in names]
    return [(n, oct(s.st_mode), stat.S_ISREG(s.st_mode) and s.st_size) for n, s in about]


def listing(folder):
    return sorted(os.listdir(folder)) if os.path.isdir(folder) else []


NAMES = ["file", "empty", "full", "link", "way", "dangling", "loop", "missing"]
PATHS = ["t/" + name + end for name in NAMES for end in ("", "/", "/.", "/x")]
PATHS += ["", "t/empty/..", "t//file", "t/way/../file", "t/" + "n" * 256, "t/" * 2048]


def try_all(label, function, paths):
    plant()
    fresh = tree()
    for path in paths:
        result = outcome(function, path)
        after = tree()
        print(label, str(path)[:60], result, after if after != fresh else "")
        if after != fresh:
            plant()


def open_flags():
    def close_after(flags):
        return lambda path: os.close(os.open(path, flags, 0o654))

    extras = [os.O_CREAT, os.O_EXCL, os.O_TRUNC, os.O_NOFOLLOW, os.O_DIRECTORY]
    for access in (os.O_RDONLY, os.O_WRONLY):
        for choice in itertools.product(*[(0, flag) for flag in extras]):
            flags = access | sum(choice)
            try_all(oct(flags), close_after(flags), PATHS)
    for flags in (os.O_TMPFILE, os.O_TMPFILE | os.O_RDWR):
        try_all(oct(flags), close_after(flags), PATHS)


def name_errors():
    for label, function in {
        "mkdir": os.mkdir,
        "rmdir": os.rmdir,
        "unlink": os.unlink,
        "mkfifo": os.mkfifo,
        "symlink": lambda path: os.symlink("target", path),
        "link to": lambda path: os.link("t/file", path),
        "link from": lambda path: call(libc.link, path.encode(), b"t/made"),
        "link through": lambda path: call(
            libc.linkat, AT_FDCWD, path.encode(), AT_FDCWD, b"t/made", 0x400
        ),
        "truncate": lambda path: os.truncate(path, 2),
        "chmod": lambda path: os.chmod(path, 0o751),
        "lchown": lambda path: os.lchown(path, -1, -1),
        "utime": lambda path: os.utime(path, (1, 2)),
        "exec": lambda path: call(libc.execv, path.encode(), None),
        "connect": lambda path: socket.socket(socket.AF_UNIX).connect(path[:100] or "t"),
        "bind": lambda path: socket.socket(socket.AF_UNIX).bind(path[:100] or "t"),
    }.items():
        try_all(label, function, PATHS)
    ends = ["t/" + name + end for name in NAMES[:4] + ["missing"] for end in ("", "/")]
    for flags in (0, 1, 2, 3):

        def rename(pair, flags=flags):
            call(libc.renameat2, AT_FDCWD, pair[0].encode(), AT_FDCWD, pair[1].encode(), flags)

        try_all(f"rename {flags}", rename, itertools.product(ends + ["t/."], repeat=2))


def bad_arguments():
    Path("file").write_text("text")
    file, handle = os.open("file", os.O_RDONLY), os.open("file", os.O_PATH)
    os.chmod("file", 0o200)
    for function, *arguments in [
        (libc.open, None, 0),
        (libc.open, b"file", 0),
        (libc.openat, 999, b"file", 0),
        (libc.openat, 999, b"/dev/null", 0),
        (libc.openat, file, b"file", 0),
        (libc.unlinkat, AT_FDCWD, b"file", 1),
        (libc.fchmod, 999, 0),
        (libc.fchmod, handle, 0),
        (libc.truncate, b"file", ctypes.c_long(-1)),
        (libc.connect, file, b"", 0),
        (libc.listen, 999, 0),
        (libc.kill, 2**22 + 1, 0),
        (libc.rmdir, b"/"),
        (libc.mkdir, b"/", 0),
    ]:
        print(function.__name__, outcome(call, function, *arguments))
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
    assert outcome(os.open, "/dev/null", os.O_RDONLY) == "EMFILE"


def descriptor_flags():
    Path("file").write_text("text")
    for flags in (0, os.O_CLOEXEC, os.O_WRONLY | os.O_APPEND, os.O_RDWR | os.O_NONBLOCK):
        file = call(libc.open, b"file", flags)
        print(file, fcntl.fcntl(file, fcntl.F_GETFD), fcntl.fcntl(file, fcntl.F_GETFL))
    os.close(0)
    assert os.open("file", os.O_RDONLY) == 0
    os.write(os.open("sealed", os.O_CREAT | os.O_WRONLY, 0o400), b"written all the same")


def openat2():
    plant()
    folder = os.open("t", os.O_PATH)
    os.symlink("/file", "t/rooted")
    for limits in (0, 0x02, 0x04, 0x08, 0x10, 0x800):
        for path in ("file", "link", "../t/file", "/file", "rooted", "way/missing"):
            for flags in (os.O_RDONLY, os.O_PATH, os.O_PATH | os.O_NOFOLLOW):
                how = struct.pack("QQQ", flags, 0, limits)
                file = libc.syscall(
                    SYS_OPENAT2, folder, path.encode(), how, ctypes.c_long(len(how))
                )
                if file == -1:
                    print(limits, path, flags, errno.errorcode[ctypes.get_errno()])
                else:
                    name = os.path.relpath(os.readlink(f"/proc/self/fd/{file}"))
                    print(limits, path, flags, file, name, fcntl.fcntl(file, fcntl.F_GETFL))


def modes_and_owners():
    for umask in (0o022, 0o077, 0):
        os.umask(umask)
        Path(f"file{umask}").touch()
        os.mkdir(f"folder{umask}")
        os.mkfifo(f"fifo{umask}")
        socket.socket(socket.AF_UNIX).bind(f"socket{umask}")
    os.symlink("file0", "link")
    os.utime("link", ns=(1, 2), follow_symlinks=False)
    os.utime(os.open("file0", os.O_RDONLY), ns=(3, 4))
    assert (os.lstat("link").st_mtime_ns, os.stat("link").st_mtime_ns) == (2, 4)
    print(outcome(os.setxattr, "link", "user.note", b"text"))
    print([os.getxattr("file0", name) for name in os.listxattr("file0")])
    print(outcome(os.removexattr, "file0", "user.note"), outcome(os.chown, "file0", 7, 7))
    unnamed = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o640)
    call(libc.linkat, AT_FDCWD, b"/proc/self/fd/%d" % unnamed, AT_FDCWD, b"named", 0x400)
    for name in sorted(os.listdir()):
        about = os.lstat(name)
        print(name, oct(about.st_mode), about.st_uid, about.st_gid)


def dropped_privileges():
    if os.getuid() != 0:
        assert outcome(os.open, "/etc/shadow", os.O_RDONLY) == "EACCES"
        return
    os.chmod(".", 0o777)
    os.close(os.open("private", os.O_CREAT, 0o600))

    def as_another():
        os.setgroups([])
        os.setresgid(7, 7, 7)
        os.setresuid(7, 7, 7)
        assert outcome(os.open, "private", os.O_RDONLY) == "EACCES"
        assert os.fstat(os.open("theirs", os.O_CREAT)).st_uid == 7

    join(in_child(as_another))
    assert outcome(os.open, "private", os.O_RDONLY) == "ok"


def proc_self():
    def check():
        assert Path("/proc/self/stat").read_text().split()[0] == str(os.getpid())
        tid = Path("/proc/thread-self/stat").read_text().split()[0]
        assert tid == str(threading.get_native_id())
        assert "[stack]" in Path("/proc/self/maps").read_text()
        assert Path("/proc/mounts").read_text()
        reader, writer = os.pipe()
        Path(f"/dev/fd/{writer}").write_text("piped")
        assert os.read(reader, 9) == b"piped"
        assert str(writer) in os.listdir("/proc/self/fd")
        assert outcome(os.open, "/proc/self/fd/999", os.O_RDONLY) == "ENOENT"
        Path("/proc/self/cwd/here").write_text("here")
        assert Path("here").read_text() == "here"
        memory = os.memfd_create("scratch")
        os.write(memory, b"kept")
        assert Path(f"/proc/self/fd/{memory}").read_text() == "kept"
        passed.append(True)

    passed = []
    join(in_child(check))
    thread = threading.Thread(target=check)
    thread.start()
    thread.join()
    call(libc.prctl, 4, 0, 0, 0, 0)  # No longer dumpable, so root owns its folder in /proc.
    check()
    assert len(passed) == 2


def standard_streams():
    script = "echo one >/dev/stdout; echo two >/dev/null; cat /dev/stdin; cat <(echo four)"
    piped = subprocess.check_output(["bash", "-c", script], input=b"three\n")
    assert piped == b"one\nthree\nfour\n", piped
    with open("out", "w") as out:
        subprocess.run(["sh", "-c", "echo five >/dev/stdout"], stdout=out, check=True)
    assert Path("out").read_text() == "five\n"


def terminals():
    pid, master = pty.fork()
    if pid == 0:
        os.write(os.open("/dev/tty", os.O_WRONLY), b"mine")
        os._exit(0)
    assert os.read(master, 9) == b"mine"
    join(pid)
    assert os.isatty(call(libc.ioctl, master, 0x5441, os.O_RDWR | os.O_NOCTTY))  # TIOCGPTPEER

    def without_one():
        os.setsid()
        assert outcome(os.open, "/dev/tty", os.O_RDWR) == "ENXIO"

    join(in_child(without_one))


def fifos():
    names = [f"fifo{number}" for number in range(40)]
    for name in names:
        os.mkfifo(name)
    assert outcome(os.open, names[0], os.O_WRONLY | os.O_NONBLOCK) == "ENXIO"
    readers = [subprocess.Popen(["cat", name], stdout=subprocess.PIPE) for name in names]
    for name in reversed(names):
        Path(name).write_text(name)
    assert [reader.communicate()[0].decode() for reader in readers] == names


def signals_during_a_call():
    os.mkfifo("fifo")
    handled, notifier = os.pipe()
    os.set_blocking(notifier, False)
    signal.set_wakeup_fd(notifier)
    signal.signal(signal.SIGALRM, lambda *_: None)

    def write_after_three_signals():
        for _ in range(3):
            os.read(handled, 1)
        Path("fifo").write_text("late")

    signal.siginterrupt(signal.SIGALRM, False)
    writer = in_child(write_after_three_signals)
    signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
    with open(call(libc.open, b"fifo", os.O_RDONLY)) as fifo:
        assert fifo.read() == "late"
    join(writer)
    signal.siginterrupt(signal.SIGALRM, True)
    assert outcome(call, libc.open, b"fifo", os.O_RDONLY) == "EINTR"
    signal.setitimer(signal.ITIMER_REAL, 0)

    # A reader that is killed while it waits must not stay behind as a reader.
    reader = in_child(lambda: os.open("fifo", os.O_RDONLY))
    time.sleep(0.2)
    os.kill(reader, signal.SIGTERM)
    os.waitpid(reader, 0)
    time.sleep(0.2)
    while outcome(lambda: os.close(os.open("fifo", os.O_WRONLY | os.O_NONBLOCK))) != "ENXIO":
        time.sleep(0.1)


def a_storm_of_signals():
    """No call that restarts takes effect twice."""
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.siginterrupt(signal.SIGALRM, False)
    signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
    for _ in range(2000):
        call(libc.mkdir, b"folder", 0o700)
        file = call(libc.open, b"folder/file", os.O_CREAT | os.O_EXCL, 0o600)
        assert file == 3
        os.close(file)
        call(libc.unlink, b"folder/file")
        call(libc.rmdir, b"folder")
    signal.setitimer(signal.ITIMER_REAL, 0)


def no_call_is_interrupted_that_never_waits():
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.siginterrupt(signal.SIGALRM, True)
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
    for _ in range(200):
        call(libc.mkdir, b"folder", 0o700)
        os.close(call(libc.open, b"folder/file", os.O_CREAT | os.O_EXCL, 0o600))
        call(libc.unlink, b"folder/file")
        call(libc.rmdir, b"folder")
        assert outcome(call, libc.recvmsg, theirs.fileno(), bytes(56), 0) == "EAGAIN"
    assert outcome(call, libc.recvmsg, ours.fileno(), ctypes.create_string_buffer(56), 0) == "EINTR"
    assert outcome(call, libc.read, ours.fileno(), ctypes.create_string_buffer(1), 1) == "EINTR"
    signal.setitimer(signal.ITIMER_REAL, 0)


def many_threads():
    def work(number):
        for turn in range(100):
            Path(f"draft{number}").write_text(f"{number} {turn}")
            os.rename(f"draft{number}", f"final{number}")
            assert Path(f"final{number}").read_text() == f"{number} {turn}"
            with contextlib.suppress(FileExistsError):
                os.close(os.open(f"lock{turn}", os.O_CREAT | os.O_EXCL))
                winners.append(turn)
            os.close(os.open(f"shared{turn}", os.O_CREAT))
        finished.append(number)

    winners, finished = [], []
    threads = [threading.Thread(target=work, args=(number,)) for number in range(32)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (sorted(winners), len(finished)) == (list(range(100)), 32)


def programs():
    for turn in range(100):
        Path("script").write_text(f"#!/bin/sh -e\necho {turn} $0 $1\n")
        os.chmod("script", 0o755)
        assert subprocess.check_output(["./script", "a"]) == b"%d ./script a\n" % turn
    for name, text in {
        "nested": "#!./script x y",
        "bare": "echo",
        "lost": "#!/missing",
        "endless": "#!./endless",
    }.items():
        Path(name).write_text(text)
        os.chmod(name, 0o755)
        sys.stdout.flush()
        print(name, outcome(subprocess.run, ["./" + name]))
    shutil.copy("/bin/true", "unreadable")
    os.chmod("unreadable", 0o111)
    subprocess.run(["./unreadable", *["argument"] * 20000], check=True)
    assert outcome(subprocess.run, ["/bin/true", "a" * 200000]) == "E2BIG"
    join(in_child(lambda: os.execve(os.open("/bin/true", os.O_RDONLY), ["true"], {})))
    assert b"libc.so" in subprocess.check_output(["ldd", "/bin/true"])


def process_groups():
    sleepers = [subprocess.Popen(["sleep", "600"], process_group=0) for _ in range(3)]
    os.kill(sleepers[0].pid, signal.SIGTERM)
    os.killpg(sleepers[1].pid, signal.SIGTERM)
    signal.pidfd_send_signal(os.pidfd_open(sleepers[2].pid), signal.SIGTERM)
    assert [sleeper.wait() for sleeper in sleepers] == [-signal.SIGTERM] * 3
    assert outcome(os.killpg, sleepers[1].pid, 0) == "ESRCH"


@alone_and_with_threads
def unix_sockets():
    for address in ("socket", os.path.abspath("socket"), b"\0cerco-%d" % os.getpid()):
        with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
            server.bind(address)
            server.listen()
            assert server.getsockname() == address
            client.connect(address)
            peer = server.accept()[0]
            ids = struct.unpack("3i", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            assert ids[1:] == (os.getuid(), os.getgid())
            reader, writer = os.pipe()
            socket.send_fds(client, [b"one ", b"two"], [writer])
            text, [passed], _, _ = socket.recv_fds(peer, 99, 1)
            os.write(passed, text)
            assert os.read(reader, 99) == b"one two"
        Path("socket").unlink(missing_ok=True)

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server:
        server.bind("")
        server.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"hello", server.getsockname())
        text, [(_, _, ids)], _, _ = server.recvmsg(99, 99)
        assert text == b"hello"
        pid, *owner = array.array("i", ids)
        assert owner == [os.getuid(), os.getgid()]
        # Naming another process as the sender takes root.
        assert pid == os.getpid() or "ROOTLESS" in os.environ

    ours, theirs = socket.socketpair()
    data = os.urandom(3 << 20)

    def receive():
        assert theirs.makefile("rb").read(len(data)) == data

    receiver = in_child(receive)
    assert ours.sendmsg([data[:5], b"", data[5:]]) == len(data)
    join(receiver)
    theirs.close()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])
    assert outcome(ours.sendmsg, [b"lost"]) == "EPIPE"
    assert signal.sigtimedwait([signal.SIGPIPE], 0)


@alone_and_with_threads
def internet_sockets():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        socket.create_connection(address).sendmsg([b"one ", b"two"])
        assert server.accept()[0].recv(99) == b"one two"
        client = socket.socket()
        client.setblocking(False)
        assert client.connect_ex(address) in (0, errno.EINPROGRESS)
        assert select.select([], [client], [])[1]
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        socket.socket(type=socket.SOCK_DGRAM).sendto(b"hello", server.getsockname())
        assert server.recv(99) == b"hello"
    assert socket.getaddrinfo("localhost", 80, flags=socket.AI_PASSIVE)


def main(cases):
    def start(name):
        print(name)
        os.mkdir(name)
        os.chdir(name)
        cases[name]()

    for case in sys.argv[1:]:
        join(in_child(lambda case=case: start(case)))


if __name__ == "__main__":
    main(globals())
