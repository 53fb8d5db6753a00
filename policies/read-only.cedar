// The agent may read and run the workspace, and change only its own temporary files.
// It also gets those of workspace-write's rules in shared/ that concern reading or the network.

@id("workspace")
permit (principal, action in [Action::"read", Action::"exec"], resource)
when { resource in [Path::".", Path::"$GIT_DIR"] };
