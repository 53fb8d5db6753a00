// The services behind these sockets start programs on request, outside the run's cgroup.

@id("no-escape-sockets")
@reason("This service would start programs outside the guard.")
@severity("critical")
forbid (principal, action == Action::"connectUnix", resource)
when { catalog("escape-sockets") }
unless { context.sameRun };
