//! End-to-end tests against real API servers. They are one binary, so that they can share those servers.

mod harness;

mod deletion;
mod delivery;
mod embedding;
mod examples;
mod informers;
mod kinds;
mod members;
mod ownership;
mod sandbox;
mod teardown;
mod work_set;
mod writes;
