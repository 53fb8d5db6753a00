//! Programs that are already loaded.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use aya_obj::generated::{BPF_F_ALLOW_MULTI, bpf_attach_type, bpf_cmd, bpf_prog_info};

use super::call::{call, number, open, open_pin};

pub(crate) struct Program(pub(crate) OwnedFd);

impl Program {
    pub(crate) fn pinned(path: &Path) -> io::Result<Self> {
        open_pin(path).map(Self)
    }

    /// Runs an unattached program in this thread. True if it gives 0.
    pub(crate) fn succeeds<const N: usize>(&self, arguments: [u64; N]) -> io::Result<bool> {
        self.run(arguments).map(|result| result == 0)
    }

    /// The same, giving its result.
    pub(crate) fn run<const N: usize>(&self, arguments: [u64; N]) -> io::Result<u32> {
        let (_, attributes) = call(bpf_cmd::BPF_PROG_TEST_RUN, |attributes| {
            attributes.test.prog_fd = number(&self.0);
            attributes.test.ctx_in = arguments.as_ptr() as u64;
            attributes.test.ctx_size_in = size_of_val(&arguments) as u32;
        })?;
        // SAFETY: the union holds only integers.
        Ok(unsafe { attributes.test.retval })
    }

    /// Attaches it to a tracepoint or, with `None`, to the function that it was loaded for.
    pub(crate) fn link(&self, tracepoint: Option<&std::ffi::CStr>) -> io::Result<OwnedFd> {
        open(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |attributes| {
            attributes.raw_tracepoint.prog_fd = number(&self.0);
            attributes.raw_tracepoint.name = tracepoint.map_or(0, |name| name.as_ptr() as u64);
        })
    }

    /// The cgroup keeps the program, with no descriptor of ours, until it is removed.
    pub(crate) fn attach(&self, cgroup: &impl AsFd, kind: bpf_attach_type) -> io::Result<()> {
        self.change_cgroup(bpf_cmd::BPF_PROG_ATTACH, cgroup, kind, BPF_F_ALLOW_MULTI)
    }

    pub(crate) fn detach(&self, cgroup: &impl AsFd, kind: bpf_attach_type) -> io::Result<()> {
        self.change_cgroup(bpf_cmd::BPF_PROG_DETACH, cgroup, kind, 0)
    }

    fn change_cgroup(
        &self,
        command: bpf_cmd,
        cgroup: &impl AsFd,
        kind: bpf_attach_type,
        flags: u32,
    ) -> io::Result<()> {
        call(command, |attributes| {
            attributes.__bindgen_anon_5.__bindgen_anon_1.target_fd = number(cgroup);
            attributes.__bindgen_anon_5.attach_bpf_fd = number(&self.0);
            attributes.__bindgen_anon_5.attach_type = kind as u32;
            attributes.__bindgen_anon_5.attach_flags = flags;
        })
        .map(drop)
    }

    pub(crate) fn info(&self) -> io::Result<bpf_prog_info> {
        self.info_with(&mut [])
    }

    /// How many conditional jumps it has, now that the verifier has deleted what it took for dead.
    pub(crate) fn branches(&self) -> io::Result<usize> {
        let mut code = vec![0; self.info()?.xlated_prog_len as usize];
        self.info_with(&mut code)?;
        // The two classes of jumps, but for `goto`, `call` and `exit`.
        let is_branch =
            |opcode: u8| matches!(opcode & 7, 5 | 6) && ![0, 8, 9].contains(&(opcode >> 4));
        Ok(code.chunks(8).filter(|instruction| is_branch(instruction[0])).count())
    }

    /// Fills `code` with its instructions too.
    fn info_with(&self, code: &mut [u8]) -> io::Result<bpf_prog_info> {
        // SAFETY: the structure holds only integers.
        let mut info: bpf_prog_info = unsafe { std::mem::zeroed() };
        (info.xlated_prog_insns, info.xlated_prog_len) =
            (code.as_mut_ptr() as u64, code.len() as u32);
        call(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, |attributes| {
            attributes.info.bpf_fd = number(&self.0);
            attributes.info.info_len = size_of_val(&info) as u32;
            attributes.info.info = &raw mut info as u64;
        })?;
        Ok(info)
    }
}
