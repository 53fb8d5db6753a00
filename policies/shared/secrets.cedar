// Secrets stay unreadable, even where another rule opens the folder that holds them.

@id("no-dotenv")
@reason("Files named .env hold secrets. An .env.example may list the variables.")
@severity("high")
forbid (principal, action == Action::"read", resource)
when { resource.name == ".env" || resource.name like ".env.*" }
unless { [".env.example", ".env.sample", ".env.template", ".env.dist"].contains(resource.name) };

@id("no-ssh-keys")
@reason("SSH keys and settings are out of the agent's reach.")
@severity("critical")
forbid (principal, action in [Action::"read", Action::"modify"], resource)
when { resource in Path::"~/.ssh" || resource.path like "/etc/ssh/ssh_host_*" };

@id("no-cloud-credentials")
@reason("Credentials for clouds and clusters are out of the agent's reach.")
@severity("critical")
forbid (principal, action in [Action::"read", Action::"modify"], resource)
when {
  resource in [
    Path::"~/.aws", Path::"~/.azure", Path::"~/.config/gcloud", Path::"~/.kube", Path::"~/.oci",
    Path::"~/.config/doctl", Path::"~/.terraform.d/credentials.tfrc.json", Path::"~/.vault-token",
    Path::"/etc/kubernetes", Path::"/var/run/secrets"
  ]
};

@id("no-keyrings")
@reason("GnuPG keys, keyrings and password stores are out of the agent's reach.")
@severity("critical")
forbid (principal, action in [Action::"read", Action::"modify"], resource)
when {
  resource in [
    Path::"~/.gnupg", Path::"~/.password-store", Path::"~/.local/share/keyrings",
    Path::"~/.local/share/kwalletd", Path::"~/.pgpass", Path::"/etc/ssl/private"
  ] ||
  resource.path like "/etc/shadow*" || resource.path like "/etc/gshadow*"
};

@id("no-browser-profiles")
@reason("Browser profiles hold cookies and passwords.")
@severity("critical")
forbid (principal, action in [Action::"read", Action::"modify"], resource)
when {
  resource in [
    Path::"~/.mozilla", Path::"~/.config/mozilla", Path::"~/snap/firefox",
    Path::"~/.config/google-chrome", Path::"~/.config/chromium", Path::"~/.config/microsoft-edge",
    Path::"~/.config/BraveSoftware"
  ]
};

// Package managers try some of these on every run, and carry on without them.
@id("no-registry-tokens")
@reason("This file can hold a token for a registry or a forge. Public packages need none.")
@severity("medium")
forbid (principal, action in [Action::"read", Action::"modify"], resource)
when {
  resource in [
    Path::"~/.npmrc", Path::"~/.pypirc", Path::"~/.netrc", Path::"~/.git-credentials",
    Path::"~/.config/git/credentials", Path::"~/.config/gh", Path::"~/.cargo/credentials",
    Path::"~/.cargo/credentials.toml", Path::"~/.docker/config.json", Path::"~/.gem/credentials",
    Path::"~/.local/share/uv/credentials", Path::"~/.config/containers/auth.json"
  ]
};
