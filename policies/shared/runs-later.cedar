// Whatever runs later, outside the guard, can't be changed from inside it.
// The rules are anchored at the workspace and the home, so that a clone or a package further down
// can still be unpacked.

@id("no-git-hooks")
@reason("Git hooks run later, outside the guard.")
@severity("high")
forbid (principal, action in Action::"modify", resource)
when { resource in [Path::"$GIT_DIR/hooks", Path::"./.git/hooks"] }
unless { resource.name like "*.sample" || (resource.name == "hooks" && action == Action::"create") };

// Git is exempt so that `git init` works. In an existing repository, git-config.cedar applies too.
@id("no-planted-repository")
@reason("Only git may set up the workspace's repository, since its settings can name programs to run.")
@severity("high")
forbid (principal, action in Action::"modify", resource)
when { [Path::"./.git", Path::"./.git/config", Path::"./.git/commondir"].contains(resource) }
unless { context.program.name == "git" };

@id("no-shell-startup")
@reason("Shell start-up files run later, outside the guard.")
@severity("high")
forbid (principal, action in Action::"modify", resource)
when { catalog("shell-startup") };

@id("no-autostart")
@reason("What is put here starts later, outside the guard.")
@severity("high")
forbid (principal, action in Action::"modify", resource)
when { catalog("autostart") };

@id("no-agent-settings")
@reason("An agent's settings can name hooks and servers that its next session starts.")
@severity("high")
forbid (principal, action in Action::"modify", resource)
when { catalog("agent-settings") };

@id("no-editor-tasks")
@reason("Editors run what these files name, outside the guard.")
@severity("medium")
forbid (principal, action in Action::"modify", resource)
when { catalog("editor-tasks") };
