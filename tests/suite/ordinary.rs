//! Ordinary work under the default preset gives what it gives without a guard.

use cerco_tests::{Finish, Scene, User, allowed, compare_as, denied};

const GIT_IDENTITY: &str =
    "[user]\nname = Tester\nemail = tester@example.test\n[init]\ndefaultBranch = main\n";

#[test]
fn git_gcc_and_python_do_not_notice() {
    let work = "git clone --quiet origin copy && cd copy
        git log --format=%s
        gcc -o greet greet.c && ./greet
        python3 count.py";
    let [unguarded, guarded] = [Scene::unguarded, Scene::guarded].map(|command| {
        let scene = Scene::new(User::Normal);
        scene.write("~/.gitconfig", GIT_IDENTITY);
        scene.write("origin/greet.c", "#include <stdio.h>\nint main(void) { puts(\"hello\"); }\n");
        scene.write(
            "origin/count.py",
            "import os, tempfile\nwith tempfile.TemporaryFile() as f:\n    print(f.write(b'abc'), sorted(os.listdir()))\n",
        );
        scene.unguarded(&["sh", "-ec", "cd origin; git init -q; git add .; git commit -qm Begin"]).succeed();
        command(&scene, &["sh", "-ec", work]).succeed()
    });
    assert_eq!(unguarded, "Begin\nhello\n3 ['.git', 'count.py', 'greet', 'greet.c']\n");
    assert_eq!(guarded, unguarded);
}

#[test]
fn a_linked_worktree_can_commit_while_its_hooks_stay_protected() {
    compare_as(User::Normal, |scene| {
        scene.write("~/.gitconfig", GIT_IDENTITY);
        let setup = "git init -q ~/main; cd ~/main; git commit -q --allow-empty -m Begin; git worktree add -q ~/project";
        scene.unguarded(&["sh", "-ec", setup]).succeed();
        scene.files(["notes"]);
        vec![
            allowed("run git add notes"),
            allowed("run git commit -qm Notes"),
            allowed("run git log --format=%s"),
            denied(
                "save ~/main/.git/hooks/pre-commit text",
                "create",
                "~/main/.git/hooks/pre-commit",
            ),
            denied("save ~/main/notes text", "create", "~/main/notes"),
        ]
    });
}

#[test]
fn a_linked_start_up_file_is_protected_at_both_ends() {
    compare_as(User::Normal, |scene| {
        scene.files([
            "dotfiles/bashrc",
            "dotfiles/other",
            "~/.bashrc -> ~/project/dotfiles/bashrc",
        ]);
        vec![
            allowed("write dotfiles/other text"),
            denied("write ~/.bashrc text", "write", "./dotfiles/bashrc"),
            denied("write dotfiles/bashrc text", "write", "./dotfiles/bashrc"),
            denied("unlink ~/.bashrc", "delete", "~/.bashrc"),
        ]
    });
}

#[test]
fn a_checkout_of_uncommitted_editor_files_names_the_rule_to_drop() {
    let mut scene = Scene::new(User::Normal);
    scene.write("~/.gitconfig", GIT_IDENTITY);
    scene.files([".vscode/tasks.json"]);
    scene.unguarded(&["sh", "-ec", "git init -q; git add .; rm .vscode/*"]).succeed();
    let checkout = ["git", "checkout", "--quiet", "--", "."];
    assert_ne!(scene.guarded(&checkout).finish().said("no-editor-tasks").code, 0);
    assert!(!scene.exists(".vscode/tasks.json"));

    scene.option(&["--drop-rule", "no-editor-tasks"]);
    scene.guarded(&checkout).succeed();
    assert!(scene.exists(".vscode/tasks.json"));
}
