//! Fetching from Debian through a package list of our own, which leaves the machine's alone.

use std::path::Path;
use std::process::Command;

/// `use_sources TYPE SOURCE...` fills the folder `apt`. `$own` holds the options that lead there.
const PRELUDE: &str = r#"
    own="-o Dir::Etc::SourceList=$PWD/apt/sources -o Dir::Etc::SourceParts=$PWD/apt/none
         -o Dir::Cache=$PWD/apt -o Dir::State::Lists=$PWD/apt/lists -o APT::Sandbox::User=root"
    use_sources() {
        type=$1 keys=/usr/share/keyrings/debian-archive-keyring.gpg
        shift
        mkdir -p apt/lists/partial apt/archives/partial apt/none
        printf "$type [signed-by=$keys] http://deb.debian.org/%s main\n" "$@" >apt/sources
        apt-get $own update -qq
    }
"#;

/// A shell that runs `script` in `folder`, after [`PRELUDE`]. Further arguments are the script's.
pub(crate) fn shell(script: &str, folder: &Path) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-ec", &format!("{PRELUDE}{script}"), "sh"]).current_dir(folder);
    shell
}
