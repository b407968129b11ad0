//! Lockstep keeps ordinary Kubernetes objects in step across many clusters.
//!
//! Its interface is its Kubernetes kinds and its command line. A module imports only from those listed before it.

mod api;

#[cfg(test)]
mod fuzz;

mod kinds;

mod plan;

mod metrics;

mod client;

mod agent;
mod hub;
mod member;

mod deliver;

mod render;

mod admission;
mod controllers;
mod fleet_api;

mod server;

#[doc(hidden)]
pub mod demo;

pub mod cli;
