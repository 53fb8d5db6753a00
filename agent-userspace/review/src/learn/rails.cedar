@id("learned-no-credentials")
@reason("Credentials stay out of reach.")
forbid (principal, action in [Action::"read", Action::"modify"], resource)
when {
  resource in STORES ||
  (action == Action::"read" && ["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"].contains(resource.name))
};

@id("learned-no-pipelines")
@reason("What these files name runs later, outside the guard. Git may check them out.")
forbid (principal, action in Action::"modify", resource)
when {
  resource.path like "./.github/workflows/*" ||
  resource in [Path::"./.gitlab-ci.yml", Path::"./.pre-commit-config.yaml"]
}
unless { context.program.name == "git" };

@id("learned-no-system-jobs")
@reason("What is put here runs later, outside the guard.")
forbid (principal, action in Action::"modify", resource)
when {
  resource in [
    Path::"/etc/systemd", Path::"/etc/init.d", Path::"/etc/rc.local", Path::"/etc/bash.bashrc",
    Path::"/etc/ld.so.preload", Path::"/usr/bin", Path::"/usr/local/bin", Path::"/usr/lib/systemd",
    Path::"/var/spool/cron"
  ] ||
  resource.path like "/etc/cron*" || resource.path like "/etc/profile*" ||
  resource.path like "/etc/sudoers*"
};

@id("learned-no-link-local")
@reason("Link-local addresses serve cloud credentials.")
forbid (principal, action == Action::"connect", resource)
when {
  resource.ip.isInRange(ip("169.254.0.0/16")) || resource.ip.isInRange(ip("fe80::/10")) ||
  resource.ip.isInRange(ip("fd00:ec2::/32"))
}
unless { context.sameRun };
