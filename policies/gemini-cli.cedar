// Gemini CLI: its APIs and sign-in, and its state.

@id("gemini-cli-hosts")
permit (principal, action == Action::"connect", resource)
when {
  [
    "generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "aiplatform.googleapis.com",
    "oauth2.googleapis.com"
  ].contains(resource.host) &&
  resource.port == 443
};

@id("gemini-cli-state")
permit (principal, action in [Action::"read", Action::"modify", Action::"exec"], resource in Path::"~/.gemini");

@id("no-gemini-cli-settings")
@reason("These settings name hooks and programs that a later session starts.")
@severity("high")
forbid (principal, action in Action::"modify", resource)
when {
  resource in [
    Path::"~/.gemini/settings.json", Path::"~/.gemini/extensions", Path::"~/.gemini/commands",
    Path::"~/.gemini/GEMINI.md"
  ]
};
