// Stops an agent that means well from releasing something. It is no boundary: an agent can write
// its own client. Keep tokens unreadable and hosts closed for that.

// Twine is also run as `python -m twine`.
@id("no-package-publish")
@reason("Publishing is left to a person.")
@severity("high")
forbid (principal, action == Action::"exec", resource)
when {
  catalog("publishers") ||
  context.args.containsAll(["twine", "upload"])
}
unless { context.args.contains("--dry-run") && catalog("dry-runs") };

@id("no-image-push")
@reason("Pushing images is left to a person.")
@severity("high")
forbid (principal, action == Action::"exec", resource)
when { catalog("image-pushers") };

// `git stash push` is local, and a commit's message may be the word "push".
@id("no-git-push")
@reason("Pushing is left to a person.")
@severity("high")
forbid (principal, action == Action::"exec", resource)
when {
  ["git-push", "git-send-pack", "git-http-push", "git-receive-pack"].contains(context.command) ||
  (context.command == "git" &&
   (context.commandLine like "git push*" || context.args.contains("send-pack") ||
    (context.args.contains("push") && !context.args.containsAny(["stash", "commit", "grep", "log"]))))
};
