// What git needs to read, and what it keeps that a run must not.
//
// As the rules load, each found("…") becomes the places that cerco has found. A rule that has none is
// left out. docs/git.md describes them.

// The workspace may be one package of a monorepo.
@id("repository")
permit (principal, action in [Action::"read", Action::"exec"], resource)
when { found("rest-of-repository") };

@id("git-settings")
permit (principal, action in [Action::"read", Action::"exec"], resource)
when { found("named-places") };

// It permits nothing new, but tells the record why no-dotenv didn't apply.
@id("not-a-secret")
permit (principal, action == Action::"read", resource)
when { found("open-dotenv") }
when { context.sameRun || found("readable") };

@id("dotenv-opening")
@reason("cerco is about to open this name, and first makes sure that nothing is there. Try again.")
@severity("low")
forbid (principal, action == Action::"create", resource)
when { found("opening-dotenv") };

@id("dotenv-closed")
@reason("Somebody else has changed this file during the run, so it may hold a secret now.")
@severity("low")
forbid (principal, action == Action::"create", resource)
when { found("closed-dotenv") };

@id("no-git-credentials")
@reason("This config holds a token. Programs that open it plainly get a copy with a placeholder.")
@severity("medium")
forbid (principal, action == Action::"read", resource)
when { found("configs-with-tokens") }
unless { context.harmlessConfig };
