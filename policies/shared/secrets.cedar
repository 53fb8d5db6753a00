// Secrets stay unreadable, even where another rule opens the folder that holds them.

@id("no-dotenv")
@reason("Files named .env hold secrets. An .env.example may list the variables, and one that is as it was committed is open.")
@severity("high")
forbid (principal, action == Action::"read", resource)
when { catalog("dotenv") }
unless { [".env.example", ".env.sample", ".env.template", ".env.dist"].contains(resource.name) }
unless { found("open-dotenv") }
unless { catalog("private-state") };

@id("no-ssh-keys")
@reason("SSH keys and settings are out of the agent's reach. --ssh HOST logs in without them.")
@severity("critical")
forbid (principal, action in [Action::"read", Action::"modify"], resource)
when { catalog("ssh-keys") }
unless { action == Action::"read" && (resource.name like "*.pub" || ["known_hosts", "known_hosts2", "allowed_signers"].contains(resource.name)) };

@id("ssh-public-files")
permit (principal, action == Action::"read", resource in Path::"~/.ssh")
when { resource.name like "*.pub" || ["known_hosts", "known_hosts2", "allowed_signers"].contains(resource.name) };

@id("no-cloud-credentials")
@reason("Credentials for clouds and clusters are out of the agent's reach.")
@severity("critical")
forbid (principal, action in [Action::"read", Action::"modify"], resource)
when { catalog("cloud-credentials") };

@id("no-keyrings")
@reason("GnuPG keys, keyrings and password stores are out of the agent's reach.")
@severity("critical")
forbid (principal, action in [Action::"read", Action::"modify"], resource)
when { catalog("keyrings") };

@id("no-browser-profiles")
@reason("Browser profiles hold cookies and passwords.")
@severity("critical")
forbid (principal, action in [Action::"read", Action::"modify"], resource)
when { catalog("browser-profiles") };

// Package managers try some of these on every run, and carry on without them.
@id("no-registry-tokens")
@reason("This file can hold a token for a registry or a forge. Public packages need none.")
@severity("medium")
forbid (principal, action in [Action::"read", Action::"modify"], resource)
when { catalog("registry-tokens") || catalog("replaced-settings") };

@id("no-secret-settings")
@reason("These settings hold a credential. Move it to a file of its own, and the run can read the rest.")
@severity("low")
forbid (principal, action == Action::"read", resource)
when { catalog("secret-settings") };

@id("no-agent-logins")
@reason("An agent's login stays outside the run, which has placeholders for its own. --shared-home hands it in.")
@severity("high")
forbid (principal, action in [Action::"read", Action::"modify"], resource)
when { catalog("unused-logins") };

@id("no-other-homes")
@reason("This is another workspace's private home, or what cerco keeps about one.")
@severity("high")
forbid (principal, action in [Action::"read", Action::"modify", Action::"exec"], resource in Path::"~/.cerco")
unless { resource.path like "$PRIVATE_HOME/*" }
unless { action == Action::"read" && [Path::"~/.cerco", Path::"~/.cerco/homes", Path::"$PRIVATE_HOME"].contains(resource) };
