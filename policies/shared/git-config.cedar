// Loaded with workspace-write when the workspace already has a repository.
//
// The cost: `git config`, `git remote add`, `git submodule init` and `git push -u` can't save
// their settings, a new branch can't record its upstream, and `git branch -m` reports an error.

@id("no-git-config")
@reason("Git's config can name programs that run later, outside the guard. Use `git -c name=value`.")
@severity("high")
forbid (principal, action in Action::"modify", resource)
when {
  [
    Path::"$GIT_DIR/config", Path::"$GIT_DIR/config.worktree", Path::"$GIT_DIR/commondir"
  ].contains(resource) ||
  (resource == Path::"./.git" && action != Action::"create")
};
