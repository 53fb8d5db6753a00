//! Empties an object's DWARF sections. The linker needs them to make BTF, but the kernel doesn't,
//! and they are most of the file.

/// Offsets in the ELF64 file header, then in a section header.
const SECTION_TABLE: usize = 0x28;
const SECTION_COUNT: usize = 0x3c;
const NAMES_INDEX: usize = 0x3e;
const FILE_HEADER_SIZE: usize = 0x40;
const OFFSET: usize = 0x18;
const SIZE: usize = 0x20;
const SECTION_HEADER_SIZE: usize = 0x40;

fn number(bytes: &[u8], at: usize, width: usize) -> Option<usize> {
    Some(bytes.get(at..at + width)?.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
}

fn set(bytes: &mut [u8], at: usize, value: usize) {
    bytes[at..at + 8].copy_from_slice(&(value as u64).to_le_bytes());
}

/// Sections keep their numbers, so that symbols and relocations stay right. `None` if it isn't ELF.
pub(super) fn without_dwarf(object: &[u8]) -> Option<Vec<u8>> {
    let table = object.get(number(object, SECTION_TABLE, 8)?..)?;
    let mut table = table.get(..number(object, SECTION_COUNT, 2)? * SECTION_HEADER_SIZE)?.to_vec();
    let names = number(&table, number(object, NAMES_INDEX, 2)? * SECTION_HEADER_SIZE + OFFSET, 8)?;

    let mut stripped = object.get(..FILE_HEADER_SIZE)?.to_vec();
    for section in table.chunks_mut(SECTION_HEADER_SIZE).skip(1) {
        let name = object.get(names + number(section, 0, 4)?..)?;
        let is_dwarf = name.starts_with(b".debug_") || name.starts_with(b".rel.debug_");
        let size = if is_dwarf { 0 } else { number(section, SIZE, 8)? };
        let content = object.get(number(section, OFFSET, 8)?..)?.get(..size)?;
        set(section, OFFSET, stripped.len());
        set(section, SIZE, size);
        stripped.extend(content);
        stripped.resize(stripped.len().next_multiple_of(8), 0);
    }
    let table_at = stripped.len();
    set(&mut stripped, SECTION_TABLE, table_at);
    stripped.extend(table);
    Some(stripped)
}
