//! Lockstep on real API servers, driven by real kubectl.
//!
//! Tests share a fleet and take a namespace each. Those that stop something, or change what all tests see, start a
//! private one. Logs stay in `target/tmp/fleets`.

#[allow(dead_code, unused_imports, reason = "a toolbox: not every tool has a test that needs it")]
mod support;

mod agents;
mod app_rollouts;
mod app_sources;
mod application;
mod bad_input;
mod certificates;
mod chaos;
mod cost;
mod custom_resources;
mod damaged_reviews;
mod deletion;
mod delivery;
mod demo;
mod dependencies;
mod doctor;
mod drift;
mod federated_types;
mod fleet_api;
mod hub_refusal;
mod install;
mod irreversible;
mod least_privilege;
mod member_controls;
mod membership;
mod mirrors;
mod modes;
mod monitoring;
mod outages;
mod overload;
mod overrides;
mod partitions;
mod placement;
mod recovery;
mod refusal;
mod removal;
mod replicas;
mod rights;
mod sharing;
mod simulator;
mod skew;
mod status;
mod stripping;
mod syncers;
mod tokens;
