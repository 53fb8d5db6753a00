//! Git's own tests, from Debian's source package: bare, and then under `rootless`.

use anyhow::{Context, Result, ensure};

use crate::host::{self, Checked};
use crate::{apt, cache, disposable};

const BUILD: &str = r#"
    use_sources deb-src "debian bookworm"
    apt-get $own source -qq git >/dev/null
    rm -r apt git_*
    mv git-* git
    make --silent --jobs="$(nproc)" --directory=git CFLAGS=-O0 \
        NO_CURL=1 NO_EXPAT=1 NO_GETTEXT=1 NO_OPENSSL=1 NO_PYTHON=1 NO_TCLTK=1
    find git -name '*.[oa]' -delete
"#;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Which of git's scripts to run, by patterns for the starts of their names
    #[arg(default_value = "t[0-9]")]
    scripts: Vec<String>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    host::install(&["dpkg-dev", "gcc", "iproute2", "make", "util-linux", "zlib1g-dev"])?;
    let source = cache::entry("git-suite", |folder| apt::shell(BUILD, folder).run())?;
    // The black-box suite's build, so that neither repeats the other's.
    let mut built = host::build(&["--workspace", "--bins", "--test", "suite"])?;
    let cerco = built.remove("cerco").context("cargo built no cerco")?;
    let results = host::checkout().join("target/git-suite");
    cache::recreate(&results)?;

    let mut command = ["sh", "-c", include_str!("git-suite.sh"), "sh"].map(String::from).to_vec();
    command.extend([source.join("git"), results].map(|path| path.display().to_string()));
    command.push(options.scripts.join(" "));
    ensure!(disposable::run(None, &[cerco], &command, None)?, "git's tests noticed the guard");
    Ok(())
}
