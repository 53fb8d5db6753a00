//! Field offsets and function signatures, from the kernel's BTF. aya keeps these private.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};

const SOURCE: &str = "/sys/kernel/btf/vmlinux";

const STRUCT: u32 = 4;
const UNION: u32 = 5;
const FUNCTION: u32 = 12;

pub(crate) struct Btf {
    types: Vec<u32>,
    strings: Vec<u8>,
    /// Where each type starts in `types`, by id.
    starts: Vec<usize>,
    /// The ids of the structures and of the security hooks.
    named: HashMap<(u32, String), u32>,
}

/// A member of a structure, or a parameter of a function.
struct Member<'a> {
    name: &'a [u8],
    kind: u32,
    bits: u32,
}

impl Btf {
    pub(crate) fn of_kernel() -> Result<Self> {
        let bytes = std::fs::read(SOURCE).with_context(|| {
            format!("can't read {SOURCE}; use a kernel built with CONFIG_DEBUG_INFO_BTF=y")
        })?;
        Self::parse(&bytes)
            .with_context(|| format!("{SOURCE} is in a format that this cerco doesn't know"))
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let [_, header, types_at, types_length, strings_at, strings_length]: [u32; 6] =
            bytemuck::pod_read_unaligned(bytes.get(..24)?);
        let section =
            |at: u32, length: u32| bytes.get((header + at) as usize..)?.get(..length as usize);
        let types = section(types_at, types_length)?
            .chunks_exact(4)
            .map(bytemuck::pod_read_unaligned)
            .collect();
        let strings = section(strings_at, strings_length)?.to_vec();
        let mut btf = Self { types, strings, starts: vec![0], named: HashMap::new() };
        let mut at = 0;
        while let Some(&[name, info, _]) = btf.types.get(at..at + 3) {
            let (kind, count) = (info >> 24 & 0x1f, info as usize & 0xffff);
            let text = btf.strings.get(name as usize..)?;
            let is_hook = || text.starts_with(b"bpf_lsm_") || text.starts_with(b"security_");
            if (kind == STRUCT && name != 0) || (kind == FUNCTION && is_hook()) {
                let name = String::from_utf8_lossy(btf.string(name)).into_owned();
                btf.named.entry((kind, name)).or_insert(btf.starts.len() as u32);
            }
            btf.starts.push(at);
            at += 3 + match kind {
                1 | 14 | 17 => 1,
                3 => 3,
                STRUCT | UNION | 15 | 19 => 3 * count,
                6 | 13 => 2 * count,
                2 | 7..=12 | 16 | 18 => 0,
                _ => return None,
            };
        }
        (at == btf.types.len()).then_some(btf)
    }

    fn string(&self, offset: u32) -> &[u8] {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        rest.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    fn definition(&self, id: u32) -> &[u32] {
        &self.types[self.starts[id as usize]..]
    }

    fn members(&self, mut id: u32) -> Vec<Member<'_>> {
        loop {
            let definition = self.definition(id);
            let (info, count) = (definition[1], definition[1] as usize & 0xffff);
            let width = match info >> 24 & 0x1f {
                STRUCT | UNION => 3,
                13 => 2,
                // Typedefs, qualifiers, tags and functions all lead to another type.
                8..=12 | 18 => {
                    id = definition[2];
                    continue;
                }
                _ => return Vec::new(),
            };
            let member = |words: &[u32]| Member {
                name: self.string(words[0]),
                kind: words[1],
                bits: words.get(2).map_or(0, |bits| bits & 0xff_ffff),
            };
            return definition[3..].chunks(width).take(count).map(member).collect();
        }
    }

    /// The type and bit offset of a member, also through unnamed structures and unions.
    fn member(&self, id: u32, name: &str) -> Option<(u32, u32)> {
        self.members(id).into_iter().find_map(|member| match member.name {
            b"" => self.member(member.kind, name).map(|(kind, bits)| (kind, bits + member.bits)),
            found => (found == name.as_bytes()).then_some((member.kind, member.bits)),
        })
    }

    /// The offset in bytes of `structure.field.field`.
    pub(crate) fn offset(&self, path: &str) -> Result<u32> {
        let mut names = path.split('.');
        let structure = names.next().and_then(|name| self.named.get(&(STRUCT, name.to_owned())));
        let found = structure.and_then(|&id| {
            names.try_fold((id, 0), |(id, bits), name| {
                self.member(id, name).map(|(id, more)| (id, bits + more))
            })
        });
        match found {
            Some((_, bits)) => Ok(bits / 8),
            None => bail!(
                "this kernel has no field {path}; cerco needs Linux 6.1 or later, with IPv6 and Unix sockets built in"
            ),
        }
    }

    pub(crate) fn function(&self, name: &str) -> Option<u32> {
        self.named.get(&(FUNCTION, name.to_owned())).copied()
    }

    /// The position of a function's parameter.
    pub(crate) fn parameter(&self, function: &str, name: &str) -> Result<u32> {
        let parameters = self.function(function).map(|id| self.members(id)).unwrap_or_default();
        let position = parameters.iter().position(|parameter| parameter.name == name.as_bytes());
        Ok(position.with_context(|| format!("this kernel's {function} has no parameter {name}"))?
            as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_nested_fields_and_names_missing_ones() {
        let btf = Btf::of_kernel().unwrap();
        assert_eq!(btf.offset("path.dentry").unwrap(), 8);
        assert_eq!(
            btf.offset("dentry.d_name.name").unwrap(),
            btf.offset("dentry.d_name").unwrap() + 8
        );
        assert!(
            btf.offset("dentry.absent").unwrap_err().to_string().contains("no field dentry.absent")
        );
    }

    #[test]
    fn refuses_truncated_input() {
        let bytes = std::fs::read(SOURCE).unwrap();
        assert!(Btf::parse(&bytes[..bytes.len() / 2]).is_none());
    }
}
