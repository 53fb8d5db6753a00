//! Black-box tests of the cerco binary.
