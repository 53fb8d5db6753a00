// What git may change once cerco has looked. See repository.cedar for found("…").

// Only from one version that the user has committed to another.
@id("git-checkouts")
permit (principal, action in [Action::"create", Action::"write", Action::"delete"], resource)
when { found("rest-of-repository") }
when { context.harmlessConfig };

// Only the new folder of `git worktree add`, which the run then has as if --write named it.
@id("git-worktrees")
permit (principal, action == Action::"create", resource)
when { found("beside-repository") }
when { context.harmlessConfig };

@id("no-pending-files")
@reason("cerco keeps a file of a checkout under this name until it has read it.")
@severity("high")
forbid (principal, action in Action::"modify", resource)
when { resource.name like ".cerco-pending-*" };
