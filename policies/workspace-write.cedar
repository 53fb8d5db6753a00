// The default. The agent may change the workspace, temporary folders and package caches.
// It also gets the rules in shared/, apart from entry.cedar and learned.cedar.
//
// These places all have the same rights. If one had fewer, hard links and renames from it into
// another would fail, and package managers rely on both.

@id("workspace")
permit (principal, action in [Action::"read", Action::"modify", Action::"exec"], resource)
when { resource in [Path::".", Path::"$GIT_DIR"] };

// A home that lies inside a temporary folder is still a home.
@id("temporary")
permit (principal, action in [Action::"read", Action::"modify", Action::"exec"], resource)
when { resource in [Path::"/tmp", Path::"/var/tmp", Path::"/dev/shm"] }
unless { resource in Path::"~" };

@id("package-caches")
permit (principal, action in [Action::"read", Action::"modify", Action::"exec"], resource)
when { catalog("caches") };

@id("cache-parents")
permit (principal, action == Action::"create", resource)
when { catalog("cache-parents") };
