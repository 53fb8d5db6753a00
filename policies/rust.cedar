// The crates.io index and its downloads. Its API, which publishes, is on another host.

@id("rust-registry")
permit (principal, action == Action::"connect", resource)
when { ["index.crates.io", "static.crates.io"].contains(resource.host) && resource.port == 443 };
