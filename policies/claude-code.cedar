// Claude Code: its API and sign-in, its state, and its own installation.

@id("claude-code-hosts")
permit (principal, action == Action::"connect", resource)
when {
  ["api.anthropic.com", "claude.ai", "platform.claude.com", "console.anthropic.com"].contains(resource.host) &&
  resource.port == 443
};

@id("claude-code-state")
permit (principal, action in [Action::"read", Action::"modify", Action::"exec"], resource)
when {
  resource in [
    Path::"~/.claude", Path::"~/.claude.json", Path::"~/.claude.lock", Path::"~/.cache/claude",
    Path::"~/.cache/claude-cli-nodejs", Path::"~/.local/state/claude"
  ] ||
  resource.path like "~/.claude.json*"
};

@id("claude-code-state-parents")
permit (principal, action == Action::"create", resource)
when { [Path::"~/.cache", Path::"~/.local", Path::"~/.local/state"].contains(resource) };

@id("claude-code-program")
permit (principal, action in [Action::"read", Action::"exec"], resource in Path::"~/.local/share/claude");

@id("no-claude-code-settings")
@reason("These settings name hooks and programs that a later session starts.")
@severity("high")
forbid (principal, action in Action::"modify", resource)
when {
  resource in [
    Path::"~/.claude/settings.json", Path::"~/.claude/hooks", Path::"~/.claude/local",
    Path::"~/.claude/agents", Path::"~/.claude/commands", Path::"~/.claude/skills",
    Path::"~/.claude/CLAUDE.md"
  ]
};
