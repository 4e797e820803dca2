//! `egressd ca init` and `egressd ca print`

use std::process::ExitCode;

use serde_json::json;

use super::Outcome;
use super::output::{print, print_json};
use crate::config::PlaceFlags;
use crate::tls::{self, Authority};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make the CA if there is none, check that it can sign, and say where it is
    Init(Args),
    /// Print the CA's certificate, in PEM
    Print(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: PlaceFlags,
}

pub fn main(command: Command) -> Outcome {
    let is_init = matches!(command, Command::Init(_));
    let (Command::Init(args) | Command::Print(args)) = command;
    let settings = super::settings(args.place)?;
    let files = tls::Settings::or_generated(settings.tls.as_ref(), &settings.state_dir)?;
    if is_init {
        Authority::load(&files)?;
    }
    let (cert, key, pem) =
        (files.cert.display().to_string(), files.key.display().to_string(), files.certificate_pem()?);
    match (args.json, is_init) {
        (true, _) => print_json(&json!({ "cert": cert, "key": key, "pem": pem })),
        (false, true) => print(format_args!("certificate  {cert}\nkey          {key}")),
        (false, false) => print(pem.trim_end()),
    }?;
    Ok(ExitCode::SUCCESS)
}
