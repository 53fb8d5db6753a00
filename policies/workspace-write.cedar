// The default. The agent may change the workspace, temporary folders and package caches.
// It also gets everything in shared/.
//
// These places all have the same rights. If one had fewer, hard links and renames from it into
// another would fail, and package managers rely on both.

@id("workspace")
permit (principal, action in [Action::"read", Action::"modify", Action::"exec"], resource)
when { resource in [Path::".", Path::"$GIT_DIR"] };

// A home that lies inside a temporary folder is still a home.
@id("temporary")
permit (principal, action in [Action::"read", Action::"modify", Action::"exec"], resource)
when { resource in [Path::"/tmp", Path::"/var/tmp", Path::"/dev/shm"] }
unless { resource in Path::"~" };

// Cargo makes its folders under a longer name, and renames them.
@id("package-caches")
permit (principal, action in [Action::"read", Action::"modify", Action::"exec"], resource)
when {
  resource in [
    Path::"~/.npm", Path::"~/.cache/node", Path::"~/.cache/node-gyp", Path::"~/.cache/yarn",
    Path::"~/.cache/pnpm", Path::"~/.local/share/pnpm/store", Path::"~/.yarn/berry",
    Path::"~/.bun/install/cache", Path::"~/.cache/deno",
    Path::"~/.cache/pip", Path::"~/.cache/uv", Path::"~/.cache/pypoetry",
    Path::"~/.cargo/registry", Path::"~/.cargo/git", Path::"~/.cache/sccache",
    Path::"~/.cache/ccache", Path::"~/.cache/go-build", Path::"~/go/pkg",
    Path::"~/.m2/repository", Path::"~/.gradle/caches"
  ] ||
  resource.path like "~/.cargo/registry*" || resource.path like "~/.cargo/git*" ||
  resource.path like "~/.cargo/.package-cache*" || resource.path like "~/.cargo/.global-cache*"
};

@id("cache-parents")
permit (principal, action == Action::"create", resource)
when {
  [
    Path::"~/.cache", Path::"~/.cargo", Path::"~/.local", Path::"~/.local/share",
    Path::"~/.local/share/pnpm", Path::"~/.yarn", Path::"~/go", Path::"~/.m2"
  ].contains(resource)
};
