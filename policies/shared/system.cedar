// What any program needs: the system, toolchains, and the run's own terminals, temporary files
// and servers.

// The files named singly are often links into /run or /var.
@id("system")
permit (principal, action in [Action::"read", Action::"exec"], resource)
when {
  resource in [
    Path::"/usr", Path::"/bin", Path::"/sbin", Path::"/lib", Path::"/lib32", Path::"/lib64",
    Path::"/etc", Path::"/opt", Path::"/nix", Path::"/snap", Path::"/home/linuxbrew",
    Path::"/etc/resolv.conf", Path::"/etc/hosts", Path::"/etc/machine-id",
    Path::"/var/lib/dpkg", Path::"/var/cache/fontconfig", Path::"/var/cache/man",
    Path::"/var/lib/ca-certificates", Path::"/var/lib/sss/mc"
  ]
};

// Other processes' memory and environment are refused whatever the policy says.
@id("kernel-information")
permit (principal, action == Action::"read", resource)
when { resource in [Path::"/proc", Path::"/sys", Path::"/run/systemd/userdb"] }
unless { resource == Path::"/proc/keys" };

@id("shared-folders")
permit (principal, action == Action::"read", resource)
when { [Path::"/dev", Path::"/dev/pts", Path::"/dev/shm", Path::"/tmp", Path::"/var/tmp"].contains(resource) };

@id("no-outside-command-lines")
@reason("Other programs' arguments can hold secrets. --drop-rule no-outside-command-lines shows them.")
@severity("low")
forbid (principal, action == Action::"read", resource)
when { resource in Path::"/proc" && resource.name == "cmdline" }
unless { resource in [Path::"/proc/self", Path::"/proc/cmdline"] };

@id("toolchains")
permit (principal, action in [Action::"read", Action::"exec"], resource)
when { catalog("toolchains") };

@id("tool-settings")
permit (principal, action == Action::"read", resource)
when { catalog("settings") };

@id("devices")
permit (principal, action in [Action::"read", Action::"write"], resource)
when {
  resource in [
    Path::"/dev/null", Path::"/dev/zero", Path::"/dev/full", Path::"/dev/random",
    Path::"/dev/urandom", Path::"/dev/tty", Path::"/dev/ptmx", Path::"/dev/pts/ptmx"
  ]
};

// In these folders a run has what it made, and nothing of anyone else's.
@id("temporary")
permit (principal, action in [Action::"read", Action::"modify", Action::"exec"], resource)
when { resource in [Path::"/tmp", Path::"/var/tmp", Path::"/dev/shm", Path::"/dev/pts"] }
when { context.sameRun };

// Every JVM tries this folder, and does without it.
@id("no-outside-counters")
@reason("This folder describes the JVMs outside the run.")
@severity("low")
forbid (principal, action in [Action::"read", Action::"modify"], resource)
when { resource.path like "/tmp/hsperfdata_*" }
unless { context.sameRun };

// Thread names, and the id maps that a sandbox inside the run sets up.
@id("own-processes")
permit (principal, action == Action::"write", resource in Path::"/proc/self");

// Filesystems that the run mounted itself, as bubblewrap does.
@id("own-filesystems")
permit (principal, action in [Action::"read", Action::"modify", Action::"exec"], resource in Path::"private:");

@id("own-servers")
permit (principal, action in [Action::"connect", Action::"connectUnix"], resource)
when { context.sameRun };

// Another host reaches a server at one of this machine's other addresses, so it gets no answer.
@id("listen")
permit (principal, action == Action::"listen", resource)
when { resource.ip.isLoopback() || [ip("0.0.0.0"), ip("::")].contains(resource.ip) };

// How libc learns the names of users from systemd or SSSD.
@id("user-database")
permit (principal, action == Action::"connectUnix", resource)
when { resource in [Path::"/run/systemd/userdb", Path::"/var/lib/sss/pipes/nss"] };
