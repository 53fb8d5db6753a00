#!/bin/sh
# Prepares a disposable machine for the black-box suite, and runs a command on it.
#
#     enter.sh guest|native PROGRAMS COMMAND...
#
# `guest` is for `cargo xtask vm`. `native` makes private namespaces on this machine, in which
# /etc, /opt, /run and /usr/local/bin can be changed freely. PROGRAMS, a list like PATH, are installed.
# FOLDER=PROGRAM among them puts the folder in /opt, and links to the program in it.
set -eu
place=$1 programs=$2
shift 2

case $place in
guest)
    [ -d /run/guest ]
    export CERCO_TEST_CGROUP=/sys/fs/cgroup
    truncate --size 1G /dev/shm/scratch.img
    /sbin/mkfs.ext4 -q -O ^has_journal -E nodiscard /dev/shm/scratch.img
    /sbin/modprobe -a loop ext4
    # Newer kernels have this checksum built in.
    /sbin/modprobe --quiet crc32c_generic || true
    mkdir /run/scratch
    mount -o loop,noinit_itable /dev/shm/scratch.img /run/scratch
    ;;
native)
    # A cgroup of our own lets us end and remove whatever a failed test leaves.
    hierarchy=$(findmnt --noheadings --first-only --types cgroup2 --output TARGET)
    CERCO_TEST_CGROUP=$(mktemp -d "$hierarchy$(sed -n 's/^0:://p' /proc/self/cgroup)/suite-XXXXXX")
    chmod 755 "$CERCO_TEST_CGROUP"
    export CERCO_TEST_CGROUP
    # shellcheck disable=SC2317 # The trap calls it.
    clean_up() {
        echo 1 >"$CERCO_TEST_CGROUP/cgroup.kill"
        while grep -q 'populated 1' "$CERCO_TEST_CGROUP/cgroup.events"; do sleep 0.1; done
        find "$CERCO_TEST_CGROUP" -depth -type d -exec rmdir {} +
    }
    trap clean_up EXIT
    trap exit INT TERM
    # No signal reaches the machine's processes from there, and no orphan falls to its init.
    unshare --mount --net --uts --ipc --pid --fork --mount-proc sh "$0" inside-namespaces "$programs" "$@"
    exit
    ;;
inside-namespaces)
    echo $$ >"$CERCO_TEST_CGROUP/cgroup.procs"
    ip link set lo up
    echo 0 2147483647 >/proc/sys/net/ipv4/ping_group_range
    mount -t tmpfs -o mode=755 tmpfs /run
    mkdir /run/scratch
    mount -t tmpfs -o mode=755 tmpfs /run/scratch
    for folder in /etc /opt /usr/local/bin; do
        layer=/run/layers$folder
        mkdir -p "$layer/upper" "$layer/work"
        mount -t overlay -o "lowerdir=$folder,upperdir=$layer/upper,workdir=$layer/work" overlay $folder
    done
    sh "$(dirname "$0")/../xtask/src/vm/etc.sh"
    # eBPF is loaded in guests only, since a fault in it or in the kernel takes the machine down.
    mkdir -p /etc/cerco
    echo rootless >/etc/cerco/backends
    ;;
esac

IFS=:
for program in $programs; do
    case $program in
    *=*)
        # Unlike a bind mount, an overlay gives the files names of their own.
        folder=/opt/$(basename "${program%=*}")
        mkdir -p "$folder" /run/empty
        mount -t overlay -o "ro,lowerdir=${program%=*}:/run/empty" overlay "$folder"
        ln -sf "$folder/${program##*=}" /usr/local/bin/
        ;;
    *) install "$program" /usr/local/bin/ ;;
    esac
done
unset IFS
touch /run/scratch/disposable
# No `exec`: as process 1, this shell collects the orphans.
"$@" || exit
