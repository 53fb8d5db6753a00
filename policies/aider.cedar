// Aider: the usual model providers, and its state. Add any other provider with --allow-host.

@id("aider-hosts")
permit (principal, action == Action::"connect", resource)
when {
  [
    "api.openai.com", "api.anthropic.com", "generativelanguage.googleapis.com", "api.deepseek.com",
    "openrouter.ai"
  ].contains(resource.host) &&
  resource.port == 443
};

@id("aider-state")
permit (principal, action in [Action::"read", Action::"modify"], resource in Path::"~/.aider");

@id("aider-settings")
permit (principal, action == Action::"read", resource)
when {
  resource in [
    Path::"~/.aider.conf.yml", Path::"~/.aider.model.settings.yml", Path::"~/.aider.model.metadata.json"
  ]
};
