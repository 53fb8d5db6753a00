// An agent that has private data, reads what strangers wrote and can send, can be told to leak.
// Once a run has done the first two, it reaches only its model. This preset grants nothing.

// Logins and registry tokens are left out, since tools read theirs on every run.
// Mark your own data the same way, or put @mark("private") on the permit that opens it.
@id("private-data")
@mark("private")
@onlyMarks
permit (principal, action == Action::"read", resource)
when {
  resource.path like "./private/*" || resource.path like "./secrets/*" ||
  resource.path like "./customers/*" || resource.path like "./data/*" ||
  resource in [Path::"~/Documents", Path::"~/Mail"] ||
  catalog("cloud-credentials", "keyrings", "browser-profiles") ||
  (catalog("dotenv", "ssh-keys") && !catalog("harmless"))
};

@id("untrusted-content")
@mark("untrusted")
@onlyMarks
permit (principal, action == Action::"connect", resource)
unless { context.sameRun || catalog("run-models") };

@id("trifecta")
@reason("This run has both read private data and reached untrusted content, so it reaches only its model.")
@severity("high")
forbid (principal, action == Action::"connect", resource)
when { context.marks.containsAll(["private", "untrusted"]) }
unless { context.sameRun || catalog("run-models") };
