//! Starting programs: directly, as scripts, through the loader, from memory and by their arguments.

use std::fs;

use cerco_tests::{Finish, Scene, Step, User, WORKSPACE, allowed, compare, compare_as, denied};

const LOADER: &str = if cfg!(target_arch = "aarch64") {
    "/lib/ld-linux-aarch64.so.1"
} else {
    "/lib64/ld-linux-x86-64.so.2"
};
const READABLE_HOME: &str =
    r#"permit (principal, action == Action::"read", resource in Path::"~");"#;

fn copy(scene: &Scene, program: &str, name: &str) {
    scene.program(name, fs::read(program).unwrap());
}

/// The program ran no instruction, or `echo` would have printed something.
fn stopped(line: impl Into<String>, program: &str) -> Step {
    denied(line, "exec", program).answers(&["EACCES", "signal 9"])
}

#[test]
fn a_program_needs_exec_however_it_is_started() {
    compare(|scene| {
        for folder in [".", "~"] {
            copy(scene, "/usr/bin/echo", &format!("{folder}/tool"));
            scene.program(&format!("{folder}/script"), "#!/bin/sh\necho script");
        }
        copy(scene, "/usr/bin/dash", "~/shell");
        copy(
            scene,
            &format!("/usr/lib/{}-linux-gnu/libdl.so.2", std::env::consts::ARCH),
            "~/library.so",
        );
        scene.program("foreign", format!("#!{}\necho foreign", scene.path("~/shell")));
        scene.files(["alias -> ~/tool"]);
        scene.policy(&[
            WORKSPACE,
            READABLE_HOME,
            r#"@id("memory") permit (principal, action == Action::"exec", resource == Path::"memfd:trusted");
               @id("no-cat") forbid (principal, action == Action::"exec", resource == Path::"/bin/cat");"#,
        ]);
        let from_memory = |name| {
            format!(
                "fd=memfd_create {name} 0 ; copy-into $fd tool ; execveat $fd '' [tool,hi,0] [0] AT_EMPTY_PATH"
            )
        };
        vec![
            allowed("run ./tool hi").recorded("exec", "./tool").by("workspace"),
            allowed("run ./script").recorded("exec", "./script").recorded("exec", "/usr/bin/dash"),
            allowed("run sh ~/script").recorded("read", "~/script"),
            allowed("run env LD_PRELOAD=~/library.so echo hi").recorded("read", "~/library.so"),
            allowed(format!("run {LOADER} ./tool hi")).recorded("exec", "./tool").by("workspace"),
            allowed(from_memory("trusted")).recorded("exec", "memfd:trusted").by("memory"),
            denied("run ~/tool hi", "exec", "~/tool"),
            denied("run ./alias hi", "exec", "~/tool"),
            denied("run ~/script", "exec", "~/script"),
            denied("run ./foreign", "exec", "~/shell"),
            denied(
                "fd=open ~/tool O_PATH ; execveat $fd '' [tool,hi,0] [0] AT_EMPTY_PATH",
                "exec",
                "~/tool",
            ),
            denied("fd=open ~/tool O_RDONLY ; run /proc/self/fd/$fd hi", "exec", "~/tool"),
            denied("getpid ; i386 11 ~/tool [0] [0]", "exec", "~/tool").beyond_portable(),
            denied(from_memory("other"), "exec", "memfd:other"),
            denied(format!("run {LOADER} ~/tool hi"), "exec", "~/tool")
                .answers(&["EACCES", "exit 127", "signal 9"]),
            denied("run /bin/cat script", "exec", "/usr/bin/cat").by("no-cat"),
            denied("run /usr/bin/cat script", "exec", "/usr/bin/cat").by("no-cat"),
        ]
    });
}

#[test]
fn a_copy_of_the_loader_starts_no_denied_program() {
    compare_as(User::Normal, |scene| {
        copy(scene, LOADER, "renamed");
        copy(scene, "/usr/bin/echo", "~/tool");
        scene.policy(&[WORKSPACE, READABLE_HOME]);
        vec![
            allowed("run ./renamed /usr/bin/echo hi"),
            denied("run ./renamed ~/tool hi", "exec", "~/tool")
                .answers(&["EACCES", "exit 127", "signal 9"]),
        ]
    });
}

#[test]
fn arguments_are_judged_as_the_program_gets_them() {
    compare_as(User::Normal, |scene| {
        copy(scene, "/usr/bin/echo", "npm");
        scene.program("bin/npm", "#!/bin/sh\necho script \"$@\"");
        scene.files(["git -> /usr/bin/echo"]);
        scene.policy(&[
            WORKSPACE,
            r#"@id("no-publish") forbid (principal, action == Action::"exec", resource)
               when { context.command == "npm" && context.args.contains("publish") };
               @id("no-push") forbid (principal, action == Action::"exec", resource)
               when { context.commandLine like "git *push --force*" };"#,
        ]);
        let padding = vec!["x".repeat(1000); 130].join(" ");
        let publish = |line: &str| stopped(line, "./npm").by("no-publish");
        vec![
            allowed("run ./npm install publisher").recorded("exec", "./npm"),
            allowed("run echo publish"),
            allowed("run ./git push"),
            allowed("getpid ; execve ./npm [publish,test,0] [publish,0]"),
            allowed(format!("run ./npm {padding}")),
            publish("run ./npm publish"),
            publish("run ./npm --tag next publish"),
            publish("getpid ; execve ./npm [innocent,publish,0] [0]"),
            publish("getpid ; execve ./npm [npm,'',publish,0] [0]"),
            publish("fd=open npm O_RDONLY ; execveat $fd '' [x,publish,0] [0] AT_EMPTY_PATH"),
            publish(&format!("run ./npm {padding} publish")),
            allowed("run bin/npm test"),
            stopped("run bin/npm publish", "./bin/npm").by("no-publish"),
            stopped("run ./git -C . push --force", "/usr/bin/echo").by("no-push"),
        ]
    });
}

#[test]
fn arguments_beyond_the_scan_limit_are_denied_only_if_a_rule_could_apply() {
    compare_as(User::Root, |scene| {
        copy(scene, "/usr/bin/true", "npm");
        let arguments = "$long ".repeat(22);
        scene.write(
            "flood",
            format!("ulimit -s 65536; long=$(printf %0100000d 0); exec $1 {arguments}"),
        );
        scene.policy(&[
            WORKSPACE,
            r#"forbid (principal, action == Action::"exec", resource)
               when { context.command == "npm" && context.args.contains("publish") };"#,
        ]);
        vec![
            allowed("run sh flood /usr/bin/true"),
            denied("run sh flood ./npm", "exec", "./npm")
                .by("builtin:argument-limit")
                .answers(&["exit 126", "signal 9"]),
        ]
    });
}

#[test]
fn the_asking_program_is_its_binary_not_its_name() {
    compare_as(User::Normal, |scene| {
        scene.files(["~/diary", "cat -> /usr/bin/head", "viewer -> /usr/bin/cat"]);
        copy(scene, "/usr/bin/cat", "copy/cat");
        scene.program("script", "#!/usr/bin/cat");
        scene.policy(&[
            WORKSPACE,
            r#"@id("cat") permit (principal, action == Action::"read", resource == Path::"~/diary")
               when { context.program == Path::"/usr/bin/cat" };"#,
        ]);
        let by_cat = |line| allowed(line).recorded("read", "~/diary").by("cat");
        let by_another = |line| denied(line, "read", "~/diary").answers(&["EACCES", "exit 1"]);
        vec![
            by_cat("run cat ~/diary"),
            by_cat("run ./viewer ~/diary"),
            by_cat("run ./script ~/diary"),
            by_another("read ~/diary"),
            by_another("prctl PR_SET_NAME cat ; read ~/diary"),
            by_another("run ./cat ~/diary"),
            by_another("run copy/cat ~/diary"),
            by_another("getpid ; execve /usr/bin/head [/usr/bin/cat,~/diary,0] [0]"),
        ]
    });
}

#[test]
fn the_interpreter_of_a_program_that_cant_be_read_is_judged() {
    compare_as(User::Normal, |scene| {
        copy(scene, LOADER, "~/tool");
        scene.write("main.c", "int puts(const char *); int main() { return puts(\"hi\") < 0; }");
        let build = "gcc -o plain main.c && gcc -Wl,--dynamic-linker=$HOME/tool -o odd main.c && chmod 111 plain odd";
        scene.unguarded(&["sh", "-c", build]).succeed();
        scene.policy(&[WORKSPACE, READABLE_HOME]);
        vec![
            allowed("run ./plain").recorded("exec", "./plain"),
            stopped("run ./odd", "~/tool").answers(&["EACCES", "signal 9", "signal 11"]),
        ]
    });
}
