// The services behind these sockets start programs on request, outside the run's cgroup.

@id("no-escape-sockets")
@reason("This service would start programs outside the fence.")
@severity("critical")
forbid (principal, action == Action::"connectUnix", resource)
when {
  resource in [
    Path::"/run/docker", Path::"/run/containerd", Path::"/run/podman", Path::"/run/crio",
    Path::"/run/libvirt", Path::"/run/dbus", Path::"/run/systemd/private", Path::"/run/snapd.socket",
    Path::"/var/lib/incus", Path::"/var/lib/lxd", Path::"/var/snap/lxd"
  ] ||
  ["docker.sock", "podman.sock", "containerd.sock", "io.systemd.Manager"].contains(resource.name) ||
  resource.path like "/run/user/*/bus" || resource.path like "/run/user/*/systemd/private" ||
  resource.path like "/tmp/dbus-*" || resource.path like "@/tmp/dbus-*" ||
  resource.path like "/tmp/tmux-*"
}
unless { context.sameRun };
