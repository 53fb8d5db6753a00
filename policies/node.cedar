// The public registries of npm, pnpm and Yarn, and the headers that native modules build with.

@id("node-registry")
permit (principal, action == Action::"connect", resource)
when { ["registry.npmjs.org", "registry.yarnpkg.com", "nodejs.org"].contains(resource.host) && resource.port == 443 };
