//! The Fleetcast command.

fn main() {}
