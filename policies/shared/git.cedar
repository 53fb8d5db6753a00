// What git would run later, in every repository of the workspace and of the --write folders.
//
// As the rules load, found("hooks") and found("configs") become the places that git's settings name,
// and found("hook-names") the names of its hooks. found("git-unread") is git itself, where cerco
// can't read a config before it lands. cerco writes the one that it has read as config.cerco first.
//
// `sameRun` is true in a .git that the run made. Programs that copy repositories may write those
// unread, and cerco checks them when the run ends.

@id("no-git-hooks")
@reason("Git hooks run later, outside the guard.")
@severity("high")
forbid (principal, action in Action::"modify", resource)
when { resource in [Path::".", Path::"$GIT_DIR"] }
when {
  resource in Path::"$GIT_DIR/hooks" ||
  (action != Action::"delete" &&
   (resource.path like "*/.git/hooks/*" || found("hooks") ||
    ((resource.path like "*/.git/*" || resource in Path::"$GIT_DIR") &&
     resource.path like "*/hooks/*" && found("hook-names"))))
}
unless { context.harmlessConfig }
unless { resource.name like "*.sample" || (resource.name == "hooks" && action == Action::"create") }
unless { context.sameRun && (action == Action::"delete" || catalog("repository-copiers") || context.program.name == "git") };

@id("no-git-config")
@reason("This git setting could name a program that runs later, or lead your pushes to a host that the run may not reach. Use `git -c name=value`.")
@severity("high")
forbid (principal, action in [Action::"write", Action::"create", Action::"delete"], resource)
when { resource in [Path::".", Path::"$GIT_DIR"] }
when {
  resource == Path::"$GIT_DIR/config" || resource.name == "config.cerco" ||
  (action != Action::"delete" &&
   (found("configs") ||
    ((resource.path like "*/.git/*" || resource in Path::"$GIT_DIR") &&
     ["config", "config.worktree"].contains(resource.name) &&
     !(resource.path like "*/.git/refs/*" || resource.path like "*/.git/logs/*" ||
       resource in [Path::"$GIT_DIR/refs", Path::"$GIT_DIR/logs"]))))
}
unless { context.harmlessConfig }
unless { context.empty && resource.name == "config.worktree" && (action == Action::"delete" || context.program.name == "bwrap") }
unless { context.sameRun && (action == Action::"delete" || catalog("repository-copiers") || found("git-unread")) };

@id("no-planted-repository")
@reason("Only git and programs that unpack may say where a repository is, since its settings can name programs to run.")
@severity("high")
forbid (principal, action in [Action::"write", Action::"create", Action::"delete"], resource)
when { resource in [Path::".", Path::"$GIT_DIR"] }
when {
  (!context.sameRun &&
   (resource == Path::"$GIT_DIR/commondir" || (resource == Path::"./.git" && action != Action::"create"))) ||
  (action != Action::"delete" && !(catalog("repository-copiers") || context.program.name == "git") &&
   (resource.name == ".git" ||
    (resource.name == "commondir" && (resource.path like "*/.git/*" || resource in Path::"$GIT_DIR"))))
}
unless { context.empty && resource.name == ".git" && (action == Action::"delete" || context.program.name == "bwrap") };
