// Loaded for a container, where these places belong to the container alone.

@id("container")
permit (principal, action in [Action::"read", Action::"modify", Action::"exec"], resource)
when { resource in [Path::"/tmp", Path::"/var/tmp", Path::"/dev/shm", Path::"/dev/pts", Path::"ipc:"] }
unless { resource in [Path::".", Path::"~"] };
