//! `streamd new`: writes a starter project that runs as it is. The templates' files are in `new/`.

use std::fs;
use std::path::PathBuf;

use clap::{ArgGroup, Args};

use super::{Failure, output, progress};
use crate::topology::tidy_name;

/// A kind of project. In its files, `{{name}}` stands for the project's name.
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

#[derive(Args)]
#[command(group(ArgGroup::new("language").required(true)))]
pub(super) struct NewArgs {
    /// The project's folder, which must be new or empty
    dir: PathBuf,
    /// With a spout and a bolt in Python
    #[arg(long, group = "language")]
    python: bool,
}

pub(super) fn new(args: &NewArgs) -> Result<(), Failure> {
    let templates = [(args.python, &PYTHON)];
    let (_, template) = templates.iter().find(|(is_chosen, _)| *is_chosen).expect("a language is required");
    let dir = args.dir.display();
    if fs::read_dir(&args.dir).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Failure::Usage(format!("{dir} is not empty; name a new folder")));
    }
    let absolute = std::path::absolute(&args.dir)?;
    let name = tidy_name(&absolute.file_name().unwrap_or_default().to_string_lossy());
    for (file, text) in template.files {
        let path = args.dir.join(file);
        let written = fs::create_dir_all(path.parent().unwrap_or(&args.dir))
            .and_then(|()| fs::write(&path, text.replace("{{name}}", &name)));
        written.map_err(|error| Failure::Failed(format!("cannot write {}: {error}", path.display())))?;
        output::print(&path.to_string_lossy())?;
    }
    progress::say(&format!("It needs {}. In {dir}, run it with:\n  {}", template.needs, template.run));
    Ok(())
}
