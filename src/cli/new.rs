//! `streamd new`: writes a starter project that runs as it is. The templates' files are in `new/`.

use std::fs;
use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};

use super::{Failure, output, progress};
use crate::topology::tidy_name;

/// A kind of project. In its files, `{{name}}` stands for the project's name; see [`rust_blanks`] too.
struct Template {
    files: &'static [(&'static str, &'static str)],
    /// What runs it, in its folder.
    run: &'static str,
    needs: &'static str,
}

const PYTHON: Template = Template {
    files: &[
        ("topology.toml", include_str!("new/python/topology.toml")),
        ("sample.txt", include_str!("new/python/sample.txt")),
        ("scripts/lines.py", include_str!("new/python/scripts/lines.py")),
        ("scripts/multilang.py", include_str!("new/python/scripts/multilang.py")),
        ("scripts/words.py", include_str!("new/python/scripts/words.py")),
    ],
    run: "streamd run topology.toml",
    needs: "nothing but python3",
};

const RUST: Template = Template {
    files: &[
        ("Cargo.toml", include_str!("new/rust/Cargo.toml.in")),
        ("src/main.rs", include_str!("new/rust/src/main.rs")),
        (".gitignore", "/target\n"),
    ],
    run: "cargo run -- run",
    needs: "Rust and a C compiler",
};

#[derive(Args)]
#[command(group(ArgGroup::new("language").required(true)))]
pub(super) struct NewArgs {
    /// The project's folder, which must be new or empty
    dir: PathBuf,
    /// With a spout and a bolt in Python
    #[arg(long, group = "language")]
    python: bool,
    /// With two bolts in Rust, and a test
    #[arg(long, group = "language")]
    rust: bool,
    /// The source of the streamd crate, for --rust [default: where this streamd was built]
    #[arg(long, value_name = "DIR", conflicts_with = "python")]
    crate_path: Option<PathBuf>,
}

pub(super) fn new(args: &NewArgs) -> Result<(), Failure> {
    let templates = [(args.python, &PYTHON), (args.rust, &RUST)];
    let (_, template) = templates.iter().find(|(is_chosen, _)| *is_chosen).expect("a language is required");
    let dir = args.dir.display();
    if fs::read_dir(&args.dir).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Failure::Usage(format!("{dir} is not empty; name a new folder")));
    }
    let absolute = std::path::absolute(&args.dir)?;
    let name = tidy_name(&absolute.file_name().unwrap_or_default().to_string_lossy());
    let mut blanks = vec![("{{name}}", name.clone())];
    let mut files: Vec<_> = template.files.iter().map(|&(file, text)| (file, text.to_owned())).collect();
    if args.rust {
        let source = crate_source(args.crate_path.as_deref())?;
        blanks.extend(rust_blanks(&name, &source));
        // The project starts with the versions of the libraries that streamd was tested with.
        files.extend(fs::read_to_string(source.join("Cargo.lock")).map(|lock| ("Cargo.lock", lock)));
    }
    for (file, text) in files {
        let text = blanks.iter().fold(text, |text, (blank, value)| text.replace(blank, value));
        let path = args.dir.join(file);
        let written =
            fs::create_dir_all(path.parent().unwrap_or(&args.dir)).and_then(|()| fs::write(&path, text));
        written.map_err(|error| Failure::Failed(format!("cannot write {}: {error}", path.display())))?;
        output::print(&path.to_string_lossy())?;
    }
    progress::say(&format!("It needs {}. In {dir}, run it with:\n  {}", template.needs, template.run));
    Ok(())
}

/// The crate is on no registry, so a project depends on its source.
fn crate_source(given: Option<&Path>) -> Result<PathBuf, Failure> {
    let folder = given.unwrap_or(Path::new(env!("CARGO_MANIFEST_DIR")));
    let is_streamd = |manifest: String| manifest.lines().any(|line| line == r#"name = "streamd""#);
    if fs::read_to_string(folder.join("Cargo.toml")).is_ok_and(is_streamd) {
        return Ok(folder.canonicalize()?);
    }
    Err(Failure::Usage(format!(
        "the source of the streamd crate is not in {}; name a checkout of it with --crate-path DIR",
        folder.display()
    )))
}

/// The package's name, which Cargo is stricter about than streamd, and the crate's path as a TOML string.
fn rust_blanks(name: &str, source: &Path) -> [(&'static str, String); 2] {
    const TAKEN: [&str; 8] = ["build", "deps", "examples", "incremental", "serde", "std", "streamd", "test"];
    let package = name.replace(|it: char| !it.is_ascii(), "_");
    let is_allowed = package.starts_with(|it: char| it.is_ascii_alphabetic()) && !TAKEN.contains(&&*package);
    [
        ("{{package}}", if is_allowed { package } else { format!("topology-{package}") }),
        ("{{crate}}", toml::Value::from(&*source.to_string_lossy()).to_string()),
    ]
}
