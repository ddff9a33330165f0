//! The hashaccel program: list, check and time devices.
fn main() {}
