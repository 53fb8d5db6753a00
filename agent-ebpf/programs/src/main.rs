//! cerco's eBPF programs. Each hook finds the run, names the object, decides and records.
//!
//! One copy serves every run. `VERIFIER:` marks whatever is shaped for the verifier alone.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod arguments;
mod atomic;
mod authorizer;
mod credentials;
mod endpoint;
mod errno;
mod hooks;
mod made;
mod maps;
mod memory;
mod naming;
mod ring;
mod run;
mod scan;
mod scratch;
mod task;

/// The kernel lends the helpers that read its memory only to programs under a licence that it knows
/// to be compatible with the GPL.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The verifier refuses any program that could get here.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
