// The agent may read and run the workspace, and change only temporary files.
// It also gets those of workspace-write's rules in shared/ that concern reading or the network.

@id("workspace")
permit (principal, action in [Action::"read", Action::"exec"], resource)
when { resource in [Path::".", Path::"$GIT_DIR"] };

// Shells and agents don't start without somewhere to write.
@id("temporary")
permit (principal, action in [Action::"read", Action::"modify", Action::"exec"], resource)
when { resource in [Path::"/tmp", Path::"/var/tmp", Path::"/dev/shm"] }
unless { resource in [Path::".", Path::"$GIT_DIR"] }
unless { resource in Path::"~" };
