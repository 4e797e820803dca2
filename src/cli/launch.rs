//! `egressd launch`

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use clap::Parser;
use serde_json::json;

use super::Outcome;
use super::output::{print, print_json};
use crate::config::{Flags, Recipe, Recipes, RunFlags};
use crate::launcher::Request;
use crate::run::{Launch, current_project};

const EXAMPLES: &str = "Examples:
  egressd launch claude
  egressd launch codex -- exec 'Fix the failing test'
  egressd launch aider --preset pip --allow docs.example.com";

#[derive(Parser)]
#[command(
    args_override_self = true,
    after_help = EXAMPLES,
    mut_arg("writable", |flag| flag.hide(true)),
    mut_arg("interactive", |flag| flag.help("Give the agent a terminal [default: if there is one]")),
    mut_arg("workspace", |flag| flag.help("The folder that the agent may change [default: the current git repository, or else the current folder]")),
    mut_arg("show", |flag| flag.value_name("PATH|NAME").help("Show the agent this file, though it looks like a secret (repeats); with no recipe to start, print the recipe NAME")),
    mut_arg("memory", |flag| flag.help("With /tmp [default: 4GiB]")),
    mut_arg("cpus", |flag| flag.help("A fraction will do [default: all]")),
    mut_arg("pids", |flag| flag.help("Processes and threads [default: 4096]")),
    mut_arg("scratch", |flag| flag.help("Disk for the agent's home [default: 10GiB]")),
    mut_arg("timeout", |flag| flag.help("By the wall clock [default: 12h]"))
)]
pub struct Args {
    /// The recipe: claude, codex, aider, or one of your config's
    #[arg(required_unless_present_any = ["list", "show"], conflicts_with = "list")]
    name: Option<String>,
    /// The agent's own arguments
    #[arg(last = true, value_name = "ARGUMENTS")]
    arguments: Vec<OsString>,
    /// Name the recipes
    #[arg(long, conflicts_with = "show")]
    list: bool,
    /// Print JSON, with --list or --show
    #[arg(long, conflicts_with = "name")]
    json: bool,
    /// First discard the agent's home for this project, with its conversations and package caches
    #[arg(long)]
    fresh: bool,
    #[command(flatten)]
    flags: RunFlags,
}

pub fn main(args: Args) -> Outcome {
    let shown = args.flags.files.show.last().map(|name| name.display().to_string());
    let recipes = Recipes::load(&Flags { place: args.flags.shared.place, ..Flags::default() })?;
    let Some(name) = args.name.as_ref().or(shown.as_ref()) else {
        list(&recipes, args.json)?;
        return Ok(ExitCode::SUCCESS);
    };
    let Some(recipe) = recipes.by_name.get(name) else {
        let names: Vec<_> = recipes.by_name.keys().map(String::as_str).collect();
        return Err(format!("there is no recipe {name:?}; there are {}", names.join(", ")).into());
    };
    if args.name.is_some() {
        return start(name, recipe);
    } else if args.json {
        print_json(recipe)?;
    } else {
        print(toml::to_string_pretty(&json!({ "recipes": { name: recipe } }))?.trim_end())?;
    }
    Ok(ExitCode::SUCCESS)
}

fn list(recipes: &Recipes, as_json: bool) -> io::Result<()> {
    for (name, recipe) in &recipes.by_name {
        let description = recipe.description.clone().unwrap_or_else(|| recipe.command.join(" "));
        if as_json {
            print_json(&json!({ "name": name, "description": description }))?;
        } else {
            print(format_args!("{name:12} {description}"))?;
        }
    }
    Ok(())
}

/// Reads the command line again, with the recipe's flags before the user's own, which so add to them or win.
fn start(name: &str, recipe: &Recipe) -> Outcome {
    let of_recipe = recipe.flags.to_words().into_iter().map(OsString::from);
    let typed = std::env::args_os().skip(2);
    let Args { mut flags, arguments, fresh, .. } =
        Args::parse_from(["egressd launch".into()].into_iter().chain(of_recipe).chain(typed));

    if flags.files.workspace.is_none() {
        flags.files.workspace = Some(current_project()?);
    }
    if !recipe.flags.has("interactive") {
        flags.interactive |= io::stdin().is_terminal() && io::stdout().is_terminal();
    }
    let state_dir = super::state_dir(flags.shared.place.clone())?;
    let launch = Launch::new(name, recipe.clone(), &mut flags, &state_dir, fresh)?;
    super::run::start(&Request::new(flags, arguments, Some(launch))?)
}
