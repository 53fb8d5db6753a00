//! Recognises an agent's own processes, and a package's install script by what started it.

use cerco_catalog::{Catalog, Fact};
use cerco_trace::{About, Lineage};

use super::agent;
use crate::places::name;

/// The lineage of a process after it runs `program`.
pub(super) fn after_exec(
    before: Lineage,
    program: &str,
    arguments: &[String],
    run: &About,
) -> Lineage {
    match before {
        Lineage::Agent if agent::chosen_command(&run.agent, program, arguments).is_some() => {
            Lineage::Chosen
        }
        Lineage::Agent => before,
        Lineage::Ordinary if agent::is_started_by(program, arguments, run) => Lineage::Agent,
        Lineage::Chosen => among_installers(Lineage::Ordinary, program, arguments),
        _ => among_installers(before, program, arguments),
    }
}

fn among_installers(before: Lineage, program: &str, arguments: &[String]) -> Lineage {
    let program = name(program);
    let early = || arguments.iter().take(4).map(|argument| name(argument));
    let shell = matches!(program, "sh" | "bash" | "dash" | "zsh" | "busybox")
        && arguments.get(1).is_some_and(|flag| flag == "-c");
    let build_hook = early()
        .any(|word| matches!(word, "setup.py" | "_in_process.py" | "extconf.rb"))
        || (program.starts_with("python")
            && arguments
                .iter()
                .any(|word| word.contains("setuptools") || word.contains("backend.")));
    let cargo_script = program.starts_with("build-script-") || program.starts_with("build_script_");
    match before {
        Lineage::InstallScript => before,
        _ if cargo_script || early().any(is_maintainer_script) => Lineage::InstallScript,
        // An installer's own downloads go through these, and pip runs pip for build requirements.
        Lineage::Installer if matches!(program, "git" | "ssh") => Lineage::Ordinary,
        _ if installs(arguments) => Lineage::Installer,
        Lineage::Installer if shell || build_hook => Lineage::InstallScript,
        _ => before,
    }
}

fn is_maintainer_script(name: &str) -> bool {
    name.ends_with(".postinst") || name == "preinst"
}

fn installs(arguments: &[String]) -> bool {
    let manager = arguments.iter().take(4).position(|word| {
        let stem = name(word).split(['.', '-']).next().unwrap_or_default();
        Catalog::get().tool_listing(Fact::Installers, stem).is_some()
    });
    let Some(manager) = manager else { return false };
    let mut verbs =
        arguments[manager + 1..].iter().filter(|word| !word.starts_with('-')).peekable();
    if verbs.peek().is_none() {
        return name(&arguments[manager]).starts_with("yarn");
    }
    verbs.take_while(|verb| !matches!(verb.as_str(), "run" | "exec" | "test")).take(3).any(|verb| {
        matches!(verb.as_str(), "install" | "i" | "ci" | "add" | "update" | "rebuild" | "sync")
    })
}
