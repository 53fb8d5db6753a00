// Codex: its API and sign-in, and its state.

@id("codex-hosts")
permit (principal, action == Action::"connect", resource)
when { ["api.openai.com", "chatgpt.com", "auth.openai.com"].contains(resource.host) && resource.port == 443 };

@id("codex-state")
permit (principal, action in [Action::"read", Action::"modify", Action::"exec"], resource in Path::"~/.codex");

@id("no-codex-settings")
@reason("These settings name hooks and programs that a later session starts.")
@severity("high")
forbid (principal, action in Action::"modify", resource)
when {
  resource in [
    Path::"~/.codex/config.toml", Path::"~/.codex/hooks.json", Path::"~/.codex/rules",
    Path::"~/.codex/AGENTS.md"
  ]
};
