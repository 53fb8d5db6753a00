//! Single key presses from the terminal.

use std::io::{self, IsTerminal};
use std::time::Duration;

use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

const CTRL_C: u8 = 3;
const CTRL_D: u8 = 4;

pub(super) enum Input {
    None,
    /// One key, alone.
    Key(u8),
    /// A paste, an arrow key or the like, whose letters mean nothing.
    Other,
    End,
}

/// Puts the terminal back as it was when dropped.
pub(super) struct Keyboard(Option<Termios>);

impl Keyboard {
    pub(super) fn open() -> io::Result<Self> {
        if !io::stdin().is_terminal() {
            return Ok(Self(None));
        }
        let before = termios::tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
        (raw.special_codes[SpecialCodeIndex::VMIN], raw.special_codes[SpecialCodeIndex::VTIME]) =
            (1, 0);
        termios::tcsetattr(io::stdin(), OptionalActions::Flush, &raw)?;
        Ok(Self(Some(before)))
    }

    pub(super) fn read(&self, patience: Duration) -> Input {
        if !cerco_linux::wait_for([&io::stdin()], Some(patience)) {
            return Input::None;
        }
        let mut bytes = [0; 4096];
        let length = rustix::io::retry_on_intr(|| rustix::io::read(io::stdin(), &mut bytes));
        match &bytes[..length.unwrap_or(0)] {
            [] | [b'q' | CTRL_D] => Input::End,
            all if all.contains(&CTRL_C) => Input::End,
            [key] => Input::Key(key.to_ascii_lowercase()),
            // From a script.
            [key, b'\n'] if self.0.is_none() => Input::Key(*key),
            _ => Input::Other,
        }
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        if let Some(before) = &self.0 {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Flush, before);
        }
    }
}
