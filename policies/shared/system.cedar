// What any program needs: the system, toolchains, a terminal, and the run's own servers.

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
when { resource in [Path::"/proc", Path::"/sys", Path::"/run/systemd/userdb"] || resource == Path::"/dev" };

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
    Path::"/dev/urandom", Path::"/dev/tty", Path::"/dev/ptmx", Path::"/dev/pts"
  ]
};

// Thread names, and the id maps that a sandbox inside the run sets up.
@id("own-processes")
permit (principal, action == Action::"write", resource in Path::"/proc/self");

// Filesystems that the run mounted itself, as bubblewrap does.
@id("own-filesystems")
permit (principal, action in [Action::"read", Action::"modify", Action::"exec"], resource in Path::"private:");

@id("own-servers")
permit (principal, action in [Action::"connect", Action::"connectUnix"], resource)
when { context.sameRun };

@id("listen")
permit (principal, action == Action::"listen", resource)
when { resource.ip.isLoopback() || [ip("0.0.0.0"), ip("::")].contains(resource.ip) };

// How libc learns the names of users from systemd or SSSD.
@id("user-database")
permit (principal, action == Action::"connectUnix", resource)
when { resource in [Path::"/run/systemd/userdb", Path::"/var/lib/sss/pipes/nss"] };
