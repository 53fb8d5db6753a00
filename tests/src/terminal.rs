//! An interactive shell on a pseudo-terminal, as a person would use it.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::mpsc::{self, Receiver};

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::Scene;
use crate::process::patience;

pub struct Terminal {
    keyboard: File,
    screen: Receiver<Vec<u8>>,
    unread: String,
    shell: Child,
}

impl Terminal {
    pub const PROMPT: &str = "prompt> ";

    /// Starts bash as the scene's user, and waits for its prompt.
    pub fn open(scene: &Scene) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&keyboard).unwrap();
        let line = File::from(pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap());
        std::os::unix::fs::fchown(&line, Some(scene.user.id()), None).unwrap();
        let end = || line.try_clone().unwrap();
        let mut bash = scene.unguarded(&["setsid", "--ctty", "bash", "--norc", "--noediting"]);
        let shell =
            bash.env("PS1", Self::PROMPT).stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();

        let (sender, screen) = mpsc::channel();
        let mut output = keyboard.try_clone().unwrap();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut buffer)
                && sender.send(buffer[..length].to_vec()).is_ok()
            {}
        });
        let mut terminal = Self { keyboard, screen, unread: String::new(), shell };
        terminal.resize(24, 80);
        terminal.until(Self::PROMPT);
        terminal
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        tcsetwinsize(&self.keyboard, size).unwrap();
    }

    /// Waits for `text` to appear, and gives what was printed before it.
    #[track_caller]
    pub fn until(&mut self, text: &str) -> String {
        loop {
            if let Some((before, after)) = self.unread.split_once(text) {
                let before = before.to_owned();
                self.unread = after.to_owned();
                return before;
            }
            match self.screen.recv_timeout(patience() / 5) {
                Ok(bytes) => self.unread += &String::from_utf8_lossy(&bytes),
                Err(why) => panic!("{text:?} didn't appear ({why}) in {:?}", self.unread),
            }
        }
    }
}

impl Drop for Terminal {
    /// The shell's end hangs up on its jobs.
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}
