//! Instances from creation to deletion, and the containers that are launched for them.

mod churn;
mod engines;
mod faults;
mod instances;
mod join_keys;
mod kubernetes;
mod lifetimes;
mod podman;
mod pruning;
mod stand_in;
