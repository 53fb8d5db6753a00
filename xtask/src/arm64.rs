//! Building for arm64 on x86-64, and Debian's programs and kernel for an arm64 guest.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::host::{self, Checked};
use crate::{apt, cache};

const TARGET: &str = "aarch64-unknown-linux-gnu";

/// What the guest and the core suite run.
const PACKAGES: &str = "bash bubblewrap busybox-static coreutils dash dpkg e2fsprogs \
    findutils gcc git grep gzip hostname iproute2 kmod libc6-dev mount python3 sed tar util-linux";

const DOWNLOAD: &str = r#"
    mkdir apt
    : >apt/status
    own="$own -o Dir::State::status=$PWD/apt/status -o Dir::Etc::PreferencesParts=$PWD/apt/none
         -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1"
    use_sources deb "debian bookworm" "debian-security bookworm-security"
    apt-get $own install -qq --yes --download-only --no-install-recommends $1
    mv apt/archives/$2.deb .
    rm -r apt
"#;

/// Lays the files out to go over this machine's, whose /etc and /var stay.
const UNPACK: &str = r#"
    mkdir -p root/usr/bin root/usr/sbin root/usr/lib
    for folder in bin sbin lib; do ln -s usr/$folder root/$folder; done
    for file in *.deb; do
        dpkg-deb --fsys-tarfile "$file" | tar --extract --keep-directory-symlink --directory root
    done
    rm -r ./*.deb
    find root -mindepth 1 -maxdepth 1 ! -name usr -exec rm -r {} +
"#;

/// Puts those of `packages` and their dependencies whose files match `wanted` in `folder`.
pub(crate) fn download(packages: &str, wanted: &str, folder: &Path) -> Result<()> {
    apt::shell(DOWNLOAD, folder).args([packages, wanted]).run()
}

/// A folder whose `usr` holds [`PACKAGES`].
pub(crate) fn programs() -> Result<PathBuf> {
    let entry = cache::entry("debian-arm64", |folder| {
        download(PACKAGES, "*", folder)?;
        Command::new("sh").args(["-ec", UNPACK]).current_dir(folder).run()
    })?;
    Ok(entry.join("root"))
}

/// [`host::build`] for arm64.
pub(crate) fn build(arguments: &[&str]) -> Result<BTreeMap<String, String>> {
    host::install(&["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"])?;
    let mut cargo = host::cargo();
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
    Command::new("rustup").args(["target", "add", TARGET]).run()?;
    let folder = host::checkout().join("target/arm64").display().to_string();
    host::build_with(cargo, &[&["--target", TARGET, "--target-dir", &folder], arguments].concat())
}
