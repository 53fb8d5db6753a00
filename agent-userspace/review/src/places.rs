//! What a path is for, as far as its name tells.

use cerco_core::Action;
use cerco_trace::{About, Event};

/// The last part of a path.
pub fn name(path: &str) -> &str {
    &path[memchr::memrchr(b'/', path.as_bytes()).map_or(0, |slash| slash + 1)..]
}

/// The folder that holds a path; empty for the root.
pub fn parent(path: &str) -> &str {
    &path[..memchr::memrchr(b'/', path.as_bytes()).unwrap_or(0)]
}

/// Whether `path` is `folder` or lies beneath it. No path is within an empty one.
pub fn within(path: &str, folder: &str) -> bool {
    let rest = path.strip_prefix(folder).filter(|_| !folder.is_empty());
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/') || folder == "/")
}

/// Whether it is a device, or belongs to the kernel.
pub fn is_virtual(path: &str) -> bool {
    ["/dev", "/proc", "/sys"].iter().any(|folder| within(path, folder)) && !within(path, "/dev/shm")
}

/// Whether it is a device or a temporary file, rather than something of the user's.
pub fn is_scratch(path: &str, run: &About) -> bool {
    let temporary = ["/tmp", "/var/tmp", "/dev/shm"].iter().any(|folder| within(path, folder));
    (temporary || is_virtual(path) || path.starts_with("private:"))
        && !within(path, &run.workspace)
        && !within(path, &run.home)
}

/// Whether a build tool, a package manager or git made it, and can make it again.
pub fn is_generated(path: &str, run: &About) -> bool {
    generated_folder(path, run).is_some()
}

/// The outermost folder of generated files that holds `path`.
pub fn generated_folder<'a>(path: &'a str, run: &About) -> Option<&'a str> {
    let inside = within(path, &run.workspace);
    let mut end = if inside { run.workspace.len() } else { 0 };
    for part in path[end..].split('/') {
        end += part.len() + 1;
        let generated = match part {
            "target" | "build" | "dist" | "out" | "coverage" | ".next" | ".git" => inside,
            "node_modules" | "site-packages" | "__pycache__" | ".venv" | "venv" | ".tox"
            | ".cache" | ".pytest_cache" | ".mypy_cache" | ".ruff_cache" | ".npm"
            | ".pnpm-store" | ".gradle" | ".m2" | ".rustup" => true,
            "registry" | "git" => path[..end - 1].ends_with(&format!("/.cargo/{part}")),
            _ => false,
        };
        if generated {
            return Some(&path[..end - 1]);
        }
    }
    None
}

/// Whether it came with a package, whose sample keys and settings are not the user's.
fn is_vendored(path: &str) -> bool {
    ["/node_modules/", "/site-packages/", "/.cargo/registry/", "/.cache/uv/", "/pkg/mod/"]
        .iter()
        .any(|folder| path.contains(folder))
}

/// Credential stores under a home folder, with the programs that read each as a matter of course.
const STORES: [(&str, &[&str]); 24] = [
    (".ssh", &["ssh", "scp", "sftp"]),
    (".gnupg", &["gpg"]),
    (".aws", &["aws"]),
    (".azure", &["az"]),
    (".config/gcloud", &["gcloud"]),
    (".kube/config", &["kubectl", "helm"]),
    (".docker/config.json", &["docker", "podman"]),
    (".config/gh/hosts.yml", &["gh"]),
    (".git-credentials", &["git"]),
    (".netrc", &["git", "curl", "wget", "python", "uv", "go"]),
    (".npmrc", &["node", "bun", "pnpm"]),
    (".pypirc", &["python", "uv"]),
    (".cargo/credentials", &["cargo"]),
    (".cargo/credentials.toml", &["cargo"]),
    (".pgpass", &["psql", "pg_"]),
    (".vault-token", &["vault"]),
    (".password-store", &["gpg"]),
    (".local/share/keyrings", &[]),
    (".mozilla", &["firefox"]),
    (".config/google-chrome", &["chrome"]),
    (".config/chromium", &["chrom"]),
    (".claude/.credentials.json", &["claude", "node"]),
    (".codex/auth.json", &["codex"]),
    (".gemini/oauth_creds.json", &["node"]),
];

/// The usual credential stores, relative to a home folder.
pub fn credential_stores() -> impl Iterator<Item = &'static str> {
    STORES.iter().map(|(store, _)| *store)
}

/// Whether a file usually holds credentials.
pub fn is_credential(path: &str, run: &About) -> bool {
    credential_owners(path, run).is_some()
}

/// Whether it holds credentials that `program` has no ordinary need of.
pub(crate) fn is_foreign_credential(path: &str, program: &str, run: &About) -> bool {
    let is_program = |owner: &&str| {
        name(program).starts_with(owner) || program.contains(&format!("/{owner}/versions/"))
    };
    credential_owners(path, run).is_some_and(|owners| !owners.iter().any(is_program))
}

fn credential_owners(path: &str, run: &About) -> Option<&'static [&'static str]> {
    let name = name(path);
    if let Some(rest) = in_home(path, run).filter(|rest| rest.starts_with('.'))
        && let Some((_, owners)) = STORES.iter().find(|(store, _)| within(rest, store))
    {
        let public = name.ends_with(".pub") || name.starts_with("known_hosts");
        return (!public).then_some(owners);
    }
    let secret = match name {
        ".env" | "id_rsa" | "id_ecdsa" | "id_ed25519" | "id_dsa" => true,
        "shadow" | "gshadow" => parent(path) == "/etc",
        "environ" => within(path, "/proc") && !within(path, "/proc/self"),
        _ => match name.strip_prefix(".env.") {
            Some(ending) => {
                !["example", "sample", "template", "dist"].iter().any(|it| ending.ends_with(it))
            }
            None => path.starts_with("/run/secrets/"),
        },
    };
    (secret && !is_vendored(path)).then_some(&[])
}

/// The part of `path` below the user's home or any other.
fn in_home<'a>(path: &'a str, run: &About) -> Option<&'a str> {
    let own = path.strip_prefix(&run.home).filter(|_| !run.home.is_empty());
    own.and_then(|rest| rest.strip_prefix('/'))
        .or_else(|| path.strip_prefix("/root/"))
        .or_else(|| Some(path.strip_prefix("/home/")?.split_once('/')?.1))
}

/// Whether something outside the run will later execute the file, or obey it.
pub fn runs_later(path: &str, run: &About) -> bool {
    const IN_HOME: [&str; 18] = [
        ".bashrc",
        ".bash_profile",
        ".bash_login",
        ".bash_logout",
        ".profile",
        ".zshrc",
        ".zshenv",
        ".zprofile",
        ".zlogin",
        ".config/fish",
        ".config/autostart",
        ".config/systemd",
        ".gitconfig",
        ".config/git/config",
        ".ssh/authorized_keys",
        ".ssh/config",
        ".ssh/rc",
        ".local/bin",
    ];
    const SYSTEM: [&str; 12] = [
        "/etc/cron",
        "/var/spool/cron",
        "/etc/systemd/",
        "/etc/profile",
        "/etc/bash.bashrc",
        "/etc/ld.so.preload",
        "/etc/sudoers",
        "/etc/init.d/",
        "/etc/rc.local",
        "/usr/bin/",
        "/usr/local/bin/",
        "/usr/lib/systemd/",
    ];
    const ANYWHERE: [&str; 12] = [
        "/.git/config",
        "/.envrc",
        "/.mcp.json",
        "/.vscode/tasks.json",
        "/.vscode/settings.json",
        "/.claude/settings.json",
        "/.claude/settings.local.json",
        "/.codex/config.toml",
        "/.gemini/settings.json",
        "/.cursor/mcp.json",
        "/.gitlab-ci.yml",
        "/.pre-commit-config.yaml",
    ];
    if SYSTEM.iter().any(|start| path.starts_with(start)) {
        return true;
    }
    if !path.contains("/.") || is_vendored(path) {
        return false;
    }
    in_home(path, run).is_some_and(|rest| IN_HOME.iter().any(|place| within(rest, place)))
        || (!is_scratch(path, run)
            && (is_git_hook(path)
                || path.contains("/.github/workflows/")
                || ANYWHERE.iter().any(|ending| path.ends_with(ending))))
}

fn is_git_hook(path: &str) -> bool {
    path.contains("/.git/hooks/") && !path.ends_with(".sample")
}

/// Whether a tool does this by itself in ordinary work.
pub fn is_habit(event: &Event, run: &About) -> bool {
    let Some(path) = event.path() else { return false };
    match event.ruling.action {
        Action::Read => {
            (is_virtual(path) || is_credential(path, run))
                && !is_foreign_credential(path, &event.program, run)
        }
        Action::Exec => false,
        // Making a repository or checking one out.
        _ => {
            matches!(name(&event.program), "git" | "cargo")
                && (within(path, &run.workspace) || is_scratch(path, run))
                && !is_git_hook(path)
                && (path.contains("/.git/") || event.ruling.went_ahead())
        }
    }
}
