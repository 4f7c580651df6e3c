//! Real local control planes.
