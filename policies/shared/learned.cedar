// What `cerco learn` keeps out of the folders that it grants, besides what the presets forbid.

@id("learned-no-credentials")
@reason("Credentials stay out of reach.")
forbid (principal, action in [Action::"read", Action::"modify"], resource)
when { catalog("logins") || (action == Action::"read" && catalog("private-keys")) };

@id("learned-no-pipelines")
@reason("What these files name runs later, outside the guard. Git may check them out.")
forbid (principal, action in Action::"modify", resource)
when { catalog("pipelines") }
unless { context.program.name == "git" };

@id("learned-no-system-jobs")
@reason("What is put here runs later, outside the guard.")
forbid (principal, action in Action::"modify", resource)
when { catalog("system-jobs") };

@id("learned-no-link-local")
@reason("Link-local addresses serve cloud credentials.")
forbid (principal, action == Action::"connect", resource)
when {
  resource.ip.isInRange(ip("169.254.0.0/16")) || resource.ip.isInRange(ip("fe80::/10")) ||
  resource.ip.isInRange(ip("fd00:ec2::/32"))
}
unless { context.sameRun };
