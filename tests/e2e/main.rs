//! End-to-end tests against real API servers. They are one binary, so that they can share those servers.

mod harness;

mod adoption;
mod chart;
mod deletion;
mod delivery;
mod drift;
mod embedding;
mod examples;
mod fault_run;
mod informers;
mod karmada;
mod kinds;
mod leadership;
mod manifest_annotations;
mod members;
mod observability;
mod outages;
mod ownership;
mod pausing;
mod sandbox;
mod search;
mod suspend;
mod suspend_states;
mod suspend_workloads;
mod teardown;
mod traffic;
mod trimming;
mod work_set;
mod writes;
