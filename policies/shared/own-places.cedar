// What a run gets in place of the user's own folders. docs/home.md describes them.

@id("own-temporary-folder")
permit (principal, action in [Action::"read", Action::"modify", Action::"exec"], resource in Path::"$TMPDIR");

// Each agent's preset opens its own state.
@id("private-home")
permit (principal, action in [Action::"read", Action::"exec"], resource in Path::"$PRIVATE_HOME")
unless { catalog("private-state") };

// bubblewrap opens each folder on the way to a mount point.
@id("way-to-private-home")
permit (principal, action == Action::"read", resource)
when { [Path::"~", Path::"~/.cerco", Path::"~/.cerco/homes"].contains(resource) };

// The private home links to what these hold.
@id("user-caches")
permit (principal, action in [Action::"read", Action::"exec"], resource)
when { catalog("caches") };
