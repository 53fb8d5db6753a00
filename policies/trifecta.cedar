// An agent that has private data, reads what strangers wrote and can send, can be told to leak.
// Once a run has done the first two, it reaches only its model. This preset grants nothing.

// Mark your own data the same way, or put @mark("private") on the permit that opens it.
@id("private-data")
@mark("private")
@onlyMarks
permit (principal, action == Action::"read", resource)
when {
  resource.path like "./private/*" || resource.path like "./secrets/*" ||
  resource.path like "./customers/*" || resource.path like "./data/*" ||
  resource in [Path::"~/Documents", Path::"~/Mail", Path::"~/.ssh", Path::"~/.aws"] ||
  resource.name == ".env"
};

@id("untrusted-content")
@mark("untrusted")
@onlyMarks
permit (principal, action == Action::"connect", resource)
unless {
  context.sameRun ||
  (principal == Agent::"claude-code" && resource.host == "api.anthropic.com") ||
  (principal == Agent::"codex" && ["api.openai.com", "chatgpt.com"].contains(resource.host)) ||
  (principal == Agent::"gemini-cli" &&
   ["generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com"].contains(resource.host)) ||
  (![Agent::"claude-code", Agent::"codex", Agent::"gemini-cli"].contains(principal) &&
   ["api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com"].contains(resource.host))
};

@id("trifecta")
@reason("This run has both read private data and reached untrusted content, so it reaches only its model.")
@severity("high")
forbid (principal, action == Action::"connect", resource)
when { context.marks.containsAll(["private", "untrusted"]) }
unless {
  context.sameRun ||
  (principal == Agent::"claude-code" && resource.host == "api.anthropic.com") ||
  (principal == Agent::"codex" && ["api.openai.com", "chatgpt.com"].contains(resource.host)) ||
  (principal == Agent::"gemini-cli" &&
   ["generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com"].contains(resource.host)) ||
  (![Agent::"claude-code", Agent::"codex", Agent::"gemini-cli"].contains(principal) &&
   ["api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com"].contains(resource.host))
};
