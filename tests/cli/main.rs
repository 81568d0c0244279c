//! The real binary, on sled, with real processes and real signals.
#![allow(clippy::unwrap_used)]

mod command_tools;
mod crashes;
mod deciding;
mod files;
mod input;
mod project;
mod sharing;
mod shell;
mod starting;
mod terminal;
