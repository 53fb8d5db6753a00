//! A resolver and a web server that stand in for the network.

use std::process::Command;

use cerco_test_servers::{Resolver, Web};

use crate::Scene;

/// All names have the address [`Internet::ADDRESS`], where the web server has port 443.
pub struct Internet {
    /// The name server of `/etc/resolv.conf`.
    pub resolver: Resolver,
    pub web: Web,
    roots: String,
}

impl Internet {
    pub const ADDRESS: &str = "127.0.7.1";
    pub const NAMES: [&str; 4] =
        ["api.example.test", "docs.example.test", "forge.example.test", "other.test"];
    /// The value of the variable `KEY`.
    pub const KEY: &str = "made-up-key-0123456789-abcdefghijklmnop";

    /// A rule that permits every name below `example.test`.
    pub const SITES: &str = r#"@id("sites") permit (principal, action == Action::"connect", resource)
        when { resource.host like "*.example.test" };"#;

    pub fn start(scene: &Scene) -> Self {
        let resolver = Resolver::at("127.0.0.1:53", &[]);
        Self::NAMES.iter().for_each(|name| resolver.set(&format!("{name} {}", Self::ADDRESS)));
        let web = Web::start(&format!("{}:443", Self::ADDRESS), &Self::NAMES);
        scene.write("roots.pem", &web.root);
        Self { resolver, web, roots: scene.path("roots.pem") }
    }

    /// Has `command` trust the web server, and gives it `KEY`.
    pub fn reach(&self, mut command: Command) -> Command {
        for variable in ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"]
        {
            command.env(variable, &self.roots);
        }
        command.env("KEY", Self::KEY);
        command
    }
}
