//! `--api=karmada`, with the rights of `deploy/karmada/rights.yaml`.

mod delivery;
mod proxy;
mod removal;
mod stand;
mod stand_in;
mod switch;
