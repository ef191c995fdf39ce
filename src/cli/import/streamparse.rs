//! Reads a streamparse project, by having Python load its topology and describe it in Flux's terms.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use clap::Args;

use super::Source;

#[derive(Args)]
#[command(next_help_heading = "For a streamparse project")]
pub struct Choices {
    /// The topology, if the project has several
    #[arg(long)]
    name: Option<String>,
    /// The environment in config.json, if it has several
    #[arg(long, value_name = "NAME")]
    environment: Option<String>,
    /// The Python that has streamparse [default: the one beside streamparse_run on the PATH, else python3]
    #[arg(long, value_name = "PROGRAM")]
    python: Option<PathBuf>,
}

pub fn load(project: &Path, choices: &Choices) -> Result<Source, String> {
    if !project.join("config.json").is_file() {
        return Err(
            "it has no config.json, so it is no streamparse project; for Flux, name the YAML file".to_owned()
        );
    }
    let python = choices.python.clone().or_else(python_of_streamparse).unwrap_or_else(|| "python3".into());
    let mut command = Command::new(&python);
    command.args(["-B", "-c", include_str!("describe.py")]).arg(project);
    command.args([&choices.name, &choices.environment].map(|choice| choice.as_deref().unwrap_or_default()));
    let done = command.env_remove("STREAMD_TOKEN").stdin(Stdio::null()).output();
    let done = done.map_err(|error| format!("cannot start {}: {error}", python.display()))?;
    if !done.status.success() {
        return Err(String::from_utf8_lossy(&done.stderr).trim().to_owned());
    }
    let flux =
        serde_json::from_slice(&done.stdout).map_err(|error| format!("its description is wrong: {error}"))?;
    Ok(Source { flux, scripts: project.join("src"), needed: vec![PathBuf::new()] })
}

fn python_of_streamparse() -> Option<PathBuf> {
    let bin = env::split_paths(&env::var_os("PATH")?).find(|bin| bin.join("streamparse_run").exists())?;
    Some(bin.join("python3")).filter(|python| python.exists())
}
