//! A request's values, and the scan that turns its strings into classes.

use bytemuck::{Pod, Zeroable};

use crate::table::{Attribute, LANES, SETTLED, SYMBOL_BITS, Table, VACANT, header, slot, symbol};
use crate::{Outcome, Protocol, Step, context, repeat};

/// Bytes scanned per turn of the loop, to spread the cost of a turn.
const STRIDE: u32 = 8;
const MAX_TURNS: u32 = 1 << 23;

/// Read access to bytes.
pub trait Text {
    /// The bytes from `at` on. Those past the end may be anything.
    fn stride(&self, at: u32) -> [u8; STRIDE as usize];
}

impl Text for [u8] {
    #[inline(always)]
    fn stride(&self, at: u32) -> [u8; STRIDE as usize] {
        let rest = self.get(at as usize..).unwrap_or_default();
        rest.first_chunk()
            .copied()
            .unwrap_or_else(|| core::array::from_fn(|index| rest.get(index).copied().unwrap_or(0)))
    }
}

/// An IP address as four words in network order, IPv4 in its mapped form.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Address(pub [u32; 4]);

impl Address {
    const MAPPED: u32 = 0xffff_u32.to_be();

    /// An IPv4 address, in its mapped form.
    #[inline(always)]
    pub const fn v4(network_order: u32) -> Self {
        Self([0, 0, Self::MAPPED, network_order])
    }

    /// Whether it is a mapped IPv4 address.
    #[inline(always)]
    pub const fn is_v4(&self) -> bool {
        self.0[0] | self.0[1] | (self.0[2] ^ Self::MAPPED) == 0
    }
}

impl From<core::net::IpAddr> for Address {
    fn from(ip: core::net::IpAddr) -> Self {
        let v6 = match ip {
            core::net::IpAddr::V4(v4) => v4.to_ipv6_mapped(),
            core::net::IpAddr::V6(v6) => v6,
        };
        bytemuck::cast(v6.octets())
    }
}

impl From<Address> for core::net::IpAddr {
    fn from(address: Address) -> Self {
        core::net::Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(address)).to_canonical()
    }
}

/// One request's values, with the working memory to find them and judge them.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Request {
    /// A lane's slot holds its state during a scan, and its class afterwards.
    pub values: [u32; slot::COUNT],
    pub outcome: Outcome,
    pub(crate) cursor: Cursor,
}

/// What changes between the turns of a loop.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Cursor {
    pub(crate) at: u32,
    /// A lane or a diagram.
    pub(crate) index: u32,
    pub(crate) flags: u32,
    pub(crate) marks: u32,
}

impl Default for Request {
    fn default() -> Self {
        Self::zeroed()
    }
}

impl Request {
    #[inline(always)]
    pub(crate) fn value(&mut self, slot: u32) -> &mut u32 {
        &mut self.values[crate::index::<{ slot::COUNT }>(slot)]
    }

    /// Starts a string that arrives in pieces.
    #[inline(always)]
    pub fn begin<T: Table + ?Sized>(&mut self, table: &T, attribute: Attribute) {
        const SHIFT: u32 = (header::CASELESS_STARTS - header::STARTS) as u32;
        let is_resource = matches!(attribute, Attribute::Path | Attribute::Name);
        let shift = if is_resource { self.values[slot::IGNORES_CASE] * SHIFT } else { 0 };
        for lane in 0..LANES {
            let slot = attribute.slot(lane);
            self.values[slot] = table.word((header::STARTS + slot) as u32 + shift);
        }
    }

    /// Scans bytes `start..end` of `text` as the next piece.
    #[inline(always)]
    pub fn feed<T: Table + ?Sized, X: Text + ?Sized>(
        &mut self,
        table: &T,
        attribute: Attribute,
        text: &X,
        (start, end): (u32, u32),
    ) {
        // Lanes that are unused or settled need no turn.
        let is_open = |lane| self.values[attribute.slot(lane)] & SETTLED == 0;
        let Some(first) =
            (0..LANES).find(|&lane| is_open(lane)).map(|lane| attribute.slot(lane) as u32)
        else {
            return;
        };
        if *self.value(first) == 0 {
            return;
        }
        self.cursor.index = first;
        self.cursor.at = start;
        repeat(MAX_TURNS, move || {
            let (lane, at) = (self.cursor.index, self.cursor.at);
            let mut state = *self.value(lane);
            let left = end.wrapping_sub(at);
            for (count, byte) in (0..).zip(text.stride(at)) {
                if count == left {
                    break;
                }
                state = next_state(table, state, byte);
            }
            *self.value(lane) = state;
            if left > STRIDE && state & SETTLED == 0 {
                self.cursor.at = at + STRIDE;
                return Step::Next;
            }
            self.cursor.index = lane + 1;
            self.cursor.at = start;
            let last = (lane + 1) % LANES as u32 == 0 || *self.value(lane + 1) == 0;
            if last { Step::Stop } else { Step::Next }
        });
    }

    /// Scans one byte as the next piece.
    #[inline(always)]
    pub fn feed_byte<T: Table + ?Sized>(&mut self, table: &T, attribute: Attribute, byte: u8) {
        self.each_lane(attribute, |state| next_state(table, state, byte));
    }

    /// Ends the string, and keeps its classes.
    #[inline(always)]
    pub fn finish<T: Table + ?Sized>(&mut self, table: &T, attribute: Attribute) {
        self.each_lane(attribute, |state| table.word(state + symbol::CLASS) >> SYMBOL_BITS);
    }

    #[inline(always)]
    pub(crate) fn each_lane(&mut self, attribute: Attribute, change: impl Fn(u32) -> u32) {
        for lane in 0..LANES {
            let state = &mut self.values[attribute.slot(lane)];
            if *state == 0 {
                break;
            }
            *state = change(*state);
        }
    }

    /// Classifies bytes `range` of `text` as a whole string.
    #[inline(always)]
    pub fn classify<T: Table + ?Sized, X: Text + ?Sized>(
        &mut self,
        table: &T,
        attribute: Attribute,
        text: &X,
        range: (u32, u32),
    ) {
        self.begin(table, attribute);
        self.feed(table, attribute, text, range);
        self.finish(table, attribute);
    }

    /// Empties the set of arguments.
    #[inline(always)]
    pub fn clear_arguments(&mut self) {
        self.values[slot::ARGUMENTS..].fill(0);
    }

    /// Ends the scan of one [`Attribute::Argument`], and adds it to the set.
    #[inline(always)]
    pub fn finish_argument<T: Table + ?Sized>(&mut self, table: &T) {
        self.finish(table, Attribute::Argument);
        let class = self.values[Attribute::Argument.slot(0)];
        *self.value(slot::ARGUMENTS as u32 + class / 32) |= 1 << (class % 32);
    }

    /// Sets the resource's address, port and protocol.
    #[inline(always)]
    pub fn set_endpoint(&mut self, address: &Address, port: u16, protocol: Protocol) {
        let words = if address.is_v4() { [address.0[3], 0, 0, 0] } else { address.0 };
        self.values[slot::FAMILY] = (!address.is_v4()).into();
        for (index, word) in words.into_iter().enumerate() {
            self.values[slot::ADDRESS + index] = u32::from_be(word);
        }
        self.values[slot::PORT] = port.into();
        self.values[slot::PROTOCOL] = protocol as u32;
    }

    /// Sets whether the resource belongs to the run itself.
    #[inline(always)]
    pub fn set_same_run(&mut self, same_run: bool) {
        self.values[slot::SAME_RUN] = same_run.into();
    }

    /// Sets a file's [`context`] bits. Call it before the path is scanned.
    #[inline(always)]
    pub fn set_context(&mut self, bits: u8) {
        let has = |bit: u8| u32::from((bits & bit) / bit);
        self.values[slot::SAME_RUN] = has(context::SAME_RUN);
        self.values[slot::HARMLESS_CONFIG] = has(context::HARMLESS_CONFIG);
        self.values[slot::HARD_LINKED] = has(context::HARD_LINKED);
        self.values[slot::EMPTY] = has(context::EMPTY);
        self.values[slot::IGNORES_CASE] = has(context::IGNORES_CASE);
    }
}

#[inline(always)]
fn next_state<T: Table + ?Sized>(table: &T, state: u32, byte: u8) -> u32 {
    let mut entry = table.word(state + u32::from(byte));
    if entry & VACANT != u32::from(byte) {
        entry = table.word(state + symbol::DEFAULT);
    }
    entry >> SYMBOL_BITS
}
