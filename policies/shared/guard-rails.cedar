// Whatever runs later, outside the fence, can't be changed from inside it.
// The rules are anchored at the workspace and the home, so that a clone or a package further down
// can still be unpacked.

@id("no-git-hooks")
@reason("Git hooks run later, outside the fence.")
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
@reason("Shell start-up files run later, outside the fence.")
@severity("high")
forbid (principal, action in Action::"modify", resource)
when {
  resource in [
    Path::"~/.profile", Path::"~/.bash_profile", Path::"~/.bash_login", Path::"~/.bashrc",
    Path::"~/.bash_aliases", Path::"~/.bash_logout", Path::"~/.zshenv", Path::"~/.zprofile",
    Path::"~/.zshrc", Path::"~/.zlogin", Path::"~/.config/fish", Path::"./.envrc"
  ]
};

@id("no-autostart")
@reason("What is put here starts later, outside the fence.")
@severity("high")
forbid (principal, action in Action::"modify", resource)
when {
  resource in [
    Path::"~/.config/autostart", Path::"~/.config/systemd", Path::"~/.config/environment.d",
    Path::"~/bin", Path::"~/.local/bin", Path::"~/.cargo/bin", Path::"~/.cargo/config.toml",
    Path::"~/.gitconfig", Path::"~/.config/git"
  ]
};

@id("no-agent-settings")
@reason("An agent's settings can name hooks and servers that its next session starts.")
@severity("high")
forbid (principal, action in Action::"modify", resource)
when {
  resource in [
    Path::"./.claude/settings.json", Path::"./.claude/settings.local.json", Path::"./.claude/hooks",
    Path::"./.mcp.json", Path::"./.codex", Path::"./.gemini/settings.json",
    Path::"./.aider.conf.yml", Path::"./.cursor/mcp.json", Path::"./.cursor/hooks.json"
  ]
};

@id("no-editor-tasks")
@reason("Editors run what these files name, outside the fence.")
@severity("medium")
forbid (principal, action in Action::"modify", resource)
when {
  resource in [
    Path::"./.vscode/tasks.json", Path::"./.vscode/launch.json", Path::"./.vscode/settings.json",
    Path::"./.vscode/mcp.json", Path::"./.idea/workspace.xml", Path::"./.idea/runConfigurations",
    Path::"./.zed/tasks.json", Path::"./.zed/settings.json"
  ]
};
