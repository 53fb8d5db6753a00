// Stops an agent that means well from releasing something. It is no boundary: an agent can write
// its own client. Keep tokens unreadable and hosts closed for that.

@id("no-package-publish")
@reason("Publishing is left to a person.")
@severity("high")
forbid (principal, action == Action::"exec", resource)
when {
  (["npm", "pnpm", "yarn", "bun", "npm-cli.js"].contains(context.command) &&
   context.args.containsAny(["publish", "unpublish", "deprecate"])) ||
  (context.command == "cargo" && context.args.containsAny(["publish", "yank"])) ||
  (["uv", "poetry", "hatch", "flit", "pdm"].contains(context.command) && context.args.contains("publish")) ||
  ((context.command == "twine" || context.args.contains("twine")) && context.args.contains("upload")) ||
  (context.command == "gem" && context.args.contains("push"))
}
unless { context.args.contains("--dry-run") && ["npm", "pnpm", "cargo"].contains(context.command) };

@id("no-image-push")
@reason("Pushing images is left to a person.")
@severity("high")
forbid (principal, action == Action::"exec", resource)
when { ["docker", "podman", "buildah"].contains(context.command) && context.args.containsAny(["push", "--push"]) };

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
