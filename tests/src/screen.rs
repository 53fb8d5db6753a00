//! A program in tmux, which draws what a person would see.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::process::patience;
use crate::{Finish, Scene};

/// The server ends when this is dropped.
pub struct Screen<'a>(&'a Scene);

impl<'a> Screen<'a> {
    /// Has the scene's user start a guarded `command`, through sudo unless the scene has no root.
    pub fn open(scene: &'a Scene, command: &Command) -> Self {
        let screen = Self(scene);
        let mut tmux = screen.tmux(&["new-session", "-d", "-x", "120", "-y", "50"]);
        tmux.args(["sh", "-c", r#""$@"; echo ended with $?; exec sleep 1d"#, "sh"]);
        if !scene.has_no_root() {
            tmux.args(["sudo", "--preserve-env", "env", &format!("HOME={}", scene.path("~"))]);
        }
        tmux.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        tmux.arg(command.get_program()).args(command.get_args()).succeed();
        screen
    }

    fn tmux(&self, words: &[&str]) -> Command {
        let socket = self.0.path("~/tmux-socket");
        self.0.unguarded(&[&["tmux", "-f", "/dev/null", "-S", &socket], words].concat())
    }

    /// Waits until `text` is shown. Meanwhile it answers each of `dialogs` once: a text, and the keys
    /// to press, as tmux names them.
    #[track_caller]
    pub fn until(&self, text: &str, dialogs: &[(&str, &[&str])]) -> String {
        let (start, mut dialogs) = (Instant::now(), dialogs.to_vec());
        loop {
            let shown = self.tmux(&["capture-pane", "-p", "-J"]).succeed();
            if shown.contains(text) {
                return shown;
            }
            let is_over = shown.contains("ended with")
                || start.elapsed()
                    > patience() / if std::path::Path::new("/run/guest").exists() { 1 } else { 10 };
            assert!(!is_over, "{text:?} didn't appear in:\n{shown}");
            if let Some(place) = dialogs.iter().position(|(sign, _)| shown.contains(sign)) {
                self.press(dialogs.remove(place).1);
            }
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    /// At a person's pace, since programs take a burst of keys for pasted text, or ignore an early one.
    pub fn press(&self, keys: &[&str]) {
        for key in keys {
            std::thread::sleep(Duration::from_millis(700));
            self.tmux(&["send-keys", key]).succeed();
        }
    }
}

impl Drop for Screen<'_> {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]).finish();
    }
}
