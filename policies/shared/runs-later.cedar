// Whatever runs later, outside the guard, can't be changed from inside it.
// The rules are anchored at the workspace and the home, so that a clone or a package further down
// can still be unpacked. git.cedar has the rules on repositories.
//
// `harmlessConfig` is true as git checks out a version that the user committed.

@id("no-shell-startup")
@reason("Shell start-up files run later, outside the guard.")
@severity("high")
forbid (principal, action in Action::"modify", resource)
when { catalog("shell-startup") }
unless { context.harmlessConfig };

@id("no-autostart")
@reason("What is put here starts later, outside the guard.")
@severity("high")
forbid (principal, action in Action::"modify", resource)
when { catalog("autostart") };

// An agent's own sandbox makes some of these as mount points, which can never be given content.
@id("no-agent-settings")
@reason("An agent's settings can name hooks and servers that its next session starts.")
@severity("high")
forbid (principal, action in Action::"modify", resource)
when { catalog("agent-settings") }
unless { context.harmlessConfig }
unless { context.empty && catalog("mount-points") && (action == Action::"delete" || context.program.name == "bwrap") };

@id("no-editor-tasks")
@reason("Editors run what these files name, outside the guard.")
@severity("medium")
forbid (principal, action in Action::"modify", resource)
when { catalog("editor-tasks") }
unless { context.harmlessConfig };

// pnpm, uv and `git clone` link a project's files to those of a store or of another repository.
@id("no-hard-linked-writes")
@reason("This file has another name, perhaps in a package store, and would change there too. Replace it with a copy first.")
@severity("medium")
forbid (principal, action == Action::"write", resource)
when { context.hardLinked && resource in [Path::".", Path::"$GIT_DIR"] };
