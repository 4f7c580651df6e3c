//! `--api=karmada`, with the rights of `deploy/karmada/rights.yaml`.

mod check;
mod delivery;
mod interpreters;
mod proxy;
mod removal;
mod stand;
mod stand_in;
mod switch;
mod webhooks;
