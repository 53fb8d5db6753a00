// The default. The agent may change the workspace and its package caches.
// It also gets the rules in shared/, apart from entry.cedar, container.cedar and learned.cedar.
//
// These places all have the same rights. If one had fewer, hard links from it into another would
// fail, and package managers rely on them.

@id("workspace")
permit (principal, action in [Action::"read", Action::"modify", Action::"exec"], resource)
when { resource in [Path::".", Path::"$GIT_DIR"] };

@id("package-caches")
permit (principal, action in [Action::"read", Action::"modify", Action::"exec"], resource)
when {
  (resource.path like "$PRIVATE_HOME/*" && !catalog("private-state")) || catalog("shared-caches")
};

@id("cache-parents")
permit (principal, action == Action::"create", resource)
when { catalog("shared-cache-parents") };
