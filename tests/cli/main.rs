//! The real binary, on sled, with real processes and real signals.
#![allow(clippy::unwrap_used)]

mod asking;
mod command_tools;
mod crashes;
mod daemon;
mod damage;
mod deciding;
mod files;
mod history;
mod http_tools;
mod input;
mod mcp;
mod memory;
mod mock_model;
mod model_failures;
mod project;
mod providers;
mod released_stores;
mod repositories;
mod rules;
mod sandbox;
mod sharing;
mod shell;
mod shortage;
mod starting;
mod surroundings;
mod terminal;
mod trials;
