//! End-to-end tests against real API servers. They are one binary, so that they can share those servers.

mod harness;

mod embedding;
mod examples;
mod sandbox;
