//! Loads Cedar policies and compiles them to decision tables.
