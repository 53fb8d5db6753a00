//! Man pages and shell completions, for packages.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap_complete::Shell;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder to fill, laid out like /usr/share
    share: PathBuf,
}

impl Args {
    pub(crate) fn run(&self, mut cerco: clap::Command) -> anyhow::Result<ExitCode> {
        let folder = |name: &str| {
            let folder = self.share.join(name);
            let created = fs::create_dir_all(&folder);
            created.with_context(|| format!("can't create {}", folder.display())).map(|()| folder)
        };
        clap_mangen::generate_to(cerco.clone(), folder("man/man1")?)?;
        for (shell, place, name) in [
            (Shell::Bash, "bash-completion/completions", "cerco"),
            (Shell::Fish, "fish/vendor_completions.d", "cerco.fish"),
            (Shell::Zsh, "zsh/vendor-completions", "_cerco"),
        ] {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut cerco, "cerco", &mut script);
            fs::write(folder(place)?.join(name), script)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
