//! Scanning and recording the command and arguments of an exec.
//!
//! They pass through the second line, a piece at a time.

use cerco_core::kernel::Kind;
use cerco_core::table::Attribute;
use cerco_core::{MAX_ARGUMENT_BYTES, MAX_PATH, Step, index, repeat};

use crate::authorizer::{Authorizer, Buffer, FIRST, SECOND};
use crate::memory::{Pointer, copy_from_user, copy_string_from_user, user_word};
use crate::ring::{self, PIECE, Priority};
use crate::scan::{Received, Scan, Scanned, Source};

impl Authorizer {
    #[inline(always)]
    fn piece(&mut self) -> *mut u8 {
        self.line(SECOND).name.text.as_mut_ptr()
    }

    #[inline(always)]
    fn send_piece(&mut self, kind: Kind, length: u32, priority: Priority) {
        self.scratch.lines[SECOND as usize].tail = ring::tail(kind, self.scratch.caller);
        if !ring::send_piece(self.run, &mut self.scratch.lines[SECOND as usize], length, priority) {
            self.scratch.scan.lost = 1;
        }
    }

    /// Starts the pieces of an exec, with the text in the second line as its working folder.
    #[inline(always)]
    pub fn open_pieces(&mut self, priority: Priority) {
        let line = &mut self.scratch.lines[SECOND as usize];
        line.tail = ring::tail(Kind::Folder, self.scratch.caller);
        let (record, length) = ring::span(line);
        self.scratch.scan.lost = (!ring::write(self.run, record, length, priority)).into();
    }

    /// Sends the first line's command.
    #[inline(never)]
    pub fn send_command(&mut self, priority: Priority) {
        let piece = self.piece();
        let line = self.line(FIRST);
        let length = line.command_length;
        Pointer::to(&line.command).copy_to(piece, index::<256>(length));
        self.send_piece(Kind::Command, length, priority);
    }

    /// Takes the `count` strings at `start` as the arguments received. The environment follows
    /// them, and the kernel notes where only once it has loaded the program.
    #[inline(never)]
    pub fn measure_received(&mut self, start: u64, count: u32) {
        self.scratch.scan.received = Received { start, end: start, count, missing: count };
        repeat(2 * MAX_ARGUMENT_BYTES as u32, || {
            let piece = self.piece();
            let received = &mut self.scratch.scan.received;
            let Some(length) = copy_string_from_user(piece, PIECE as u32 + 1, received.end) else {
                return Step::Stop;
            };
            let ended = u32::from(length < PIECE as u32);
            received.end += u64::from(length + ended);
            received.missing -= ended;
            if received.missing == 0 { Step::Stop } else { Step::Next }
        });
    }

    /// Sends all the arguments received, up to the scan limit.
    #[inline(never)]
    pub fn send_received_arguments(&mut self) {
        self.scratch.scan.source = Source::last(&self.scratch.scan.received, 0);
        repeat((MAX_ARGUMENT_BYTES / PIECE) as u32, || {
            let Source { at, end, .. } = self.scratch.scan.source;
            let length = end.saturating_sub(at).min(PIECE as u64) as u32;
            if length == 0 || !copy_from_user(self.piece(), index::<MAX_PATH>(length), at) {
                return Step::Stop;
            }
            self.send_piece(Kind::Arguments, length, Priority::Process);
            self.scratch.scan.source.at += u64::from(length);
            Step::Next
        });
    }

    /// Sends the arguments of an exec that is being refused.
    #[inline(never)]
    pub fn send_proposed_arguments(&mut self, vector: u64) {
        self.start_scan(Source::proposed(vector));
        repeat(MAX_ARGUMENT_BYTES as u32, || {
            let Some((length, ended)) = self.read_piece() else { return Step::Stop };
            self.send_piece(Kind::Arguments, length + u32::from(ended), Priority::Denied);
            Step::Next
        });
    }

    /// Classifies the first line's command.
    #[inline(never)]
    pub fn classify_command(&mut self) {
        let line = &self.scratch.lines[FIRST as usize];
        let (text, whole) = (Buffer::on(line.command.as_ptr()), (0, line.command_length));
        let (table, request) = (self.table, &mut self.scratch.request);
        request.classify(table, Attribute::Command, text, whole);
        request.begin(table, Attribute::CommandLine);
        request.feed(table, Attribute::CommandLine, text, whole);
    }

    #[inline(always)]
    pub fn start_scan(&mut self, source: Source) {
        let scan = &mut self.scratch.scan;
        (scan.source, scan.result) = (source, Scanned::Unfinished);
        (scan.within_argument, scan.bytes, scan.skipped) = (0, 0, source.skip);
    }

    /// Classifies the arguments of the scan just started, after [`Self::classify_command`].
    #[inline(never)]
    pub fn classify_arguments(&mut self) {
        self.scratch.request.clear_arguments();
        repeat(2 * MAX_ARGUMENT_BYTES as u32, || {
            let starts = self.scratch.scan.within_argument == 0;
            let Some((length, ended)) = self.read_piece() else { return Step::Stop };
            if !self.passes_over(starts, ended) {
                self.classify_piece(length, starts, ended);
            }
            Step::Next
        });
        self.scratch.request.finish(self.table, Attribute::CommandLine);
    }

    #[inline(always)]
    fn passes_over(&mut self, starts: bool, ended: bool) -> bool {
        let text = &self.scratch.lines[SECOND as usize].name.text;
        let Scan { source, skipped, .. } = &mut self.scratch.scan;
        if starts && source.skip == 0 && source.loader != 0 {
            // Nearly all of the loader's options take a value. The first other word is the program.
            let option = text[0] == b'-' && text[1] == b'-';
            (source.skip, source.loader) = (1 + u32::from(option), option.into());
            *skipped += source.skip;
        }
        let passes = source.skip != 0;
        source.skip -= u32::from(passes && ended);
        passes
    }

    #[inline(always)]
    fn classify_piece(&mut self, length: u32, starts: bool, ended: bool) {
        let text = Buffer::on(self.piece());
        let (table, request) = (self.table, &mut self.scratch.request);
        if starts {
            request.feed_byte(table, Attribute::CommandLine, b' ');
            request.begin(table, Attribute::Argument);
        }
        request.feed(table, Attribute::CommandLine, text, (0, length));
        request.feed(table, Attribute::Argument, text, (0, length));
        if ended {
            request.finish_argument(table);
        }
    }

    /// Reads the next piece: its length, and whether it ends an argument.
    #[inline(always)]
    fn read_piece(&mut self) -> Option<(u32, bool)> {
        let piece = self.piece();
        let scan = &mut self.scratch.scan;
        let source = &mut scan.source;
        scan.result = Scanned::Unreadable;
        if scan.within_argument == 0 && source.vector != 0 {
            source.at = user_word(source.vector)?;
            source.vector += 8;
        }
        if source.at == 0 || source.at >= source.end {
            if source.vector != 0 || scan.received.missing == 0 {
                scan.result = Scanned::Whole;
            }
            return None;
        }
        let length = copy_string_from_user(piece, PIECE as u32 + 1, source.at)?;
        let ended = length < PIECE as u32;
        source.at += u64::from(length + u32::from(ended));
        scan.within_argument = (!ended).into();
        scan.bytes += length + u32::from(ended);
        let too_long = scan.bytes > MAX_ARGUMENT_BYTES as u32;
        scan.result = if too_long { Scanned::TooLong } else { Scanned::Unfinished };
        (!too_long).then_some((length, ended))
    }
}
