//! Instances from creation to deletion, and the containers that are launched for them.

mod churn;
mod engines;
mod instances;
mod join_keys;
mod lifetimes;
mod podman;
mod pruning;
