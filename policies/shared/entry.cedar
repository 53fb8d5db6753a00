// The preset of each catalog entry that has `commands` or a `registry`. NAME is the entry's name,
// and the lists are its own.

@id("NAME-hosts")
permit (principal, action == Action::"connect", resource)
when { catalog("models", "hosts") }
when { resource.port == 443 };

@id("NAME-registry")
permit (principal, action == Action::"connect", resource)
when { catalog("registry") }
when { resource.port == 443 };

@id("NAME-state")
permit (principal, action in [Action::"read", Action::"modify", Action::"exec"], resource)
when { catalog("private-state") };

// These three are for a run that has no private home.
@id("NAME-shared-state")
permit (principal, action in [Action::"read", Action::"modify", Action::"exec"], resource)
when { catalog("shared-state") };

@id("NAME-state-parents")
permit (principal, action == Action::"create", resource)
when { catalog("shared-state-parents") };

@id("NAME-settings")
permit (principal, action == Action::"read", resource)
when { catalog("shared-settings") };

@id("NAME-program")
permit (principal, action in [Action::"read", Action::"exec"], resource)
when { catalog("installation") };

@id("NAME-scripts")
permit (principal, action in [Action::"read", Action::"exec"], resource)
when { catalog("own-scripts") };

// bubblewrap opens each folder on the way to a mount point.
@id("NAME-folders")
permit (principal, action == Action::"read", resource)
when { catalog("listed") };

@id("no-NAME-settings")
@reason("These settings name hooks and programs that a later session starts.")
@severity("high")
forbid (principal, action in Action::"modify", resource)
when { catalog("own-hooks") };
