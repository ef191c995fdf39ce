//! Storm's Flux format: reading a file with its includes, and finding its scripts.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Source;

/// Where projects keep what their jar has under `resources`, from the project's folder.
const SCRIPT_FOLDERS: [&str; 4] =
    ["resources", "multilang/resources", "src/main/resources/resources", "src/main/multilang/resources"];
/// A Flux file lies at most this deep in its project.
const PROJECT_DEPTH: usize = 5;
/// A note names at most this many files.
const MOST_LISTED: usize = 12;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Flux {
    pub name: Option<String>,
    pub config: Option<Map<String, Value>>,
    pub spouts: Vec<Component>,
    pub bolts: Vec<Component>,
    pub streams: Vec<Stream>,
    includes: Vec<Include>,
    /// What could not be carried over so far.
    pub notes: Vec<String>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Component {
    pub id: String,
    pub class_name: String,
    #[serde(default)]
    pub constructor_args: Vec<Value>,
    #[serde(default)]
    pub config_methods: Vec<Method>,
    pub parallelism: Option<Value>,
    pub num_tasks: Option<Value>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Deserialize)]
pub struct Method {
    pub name: String,
    #[serde(default)]
    pub args: Vec<Value>,
}

#[derive(Deserialize)]
pub struct Stream {
    pub from: String,
    pub to: String,
    pub grouping: Grouping,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grouping {
    #[serde(rename = "type")]
    pub kind: String,
    pub stream_id: Option<String>,
    #[serde(default)]
    pub args: Vec<Value>,
    #[serde(default)]
    pub custom_class: Value,
}

#[derive(Deserialize)]
struct Include {
    file: PathBuf,
    #[serde(default, rename = "override")]
    overrides: bool,
}

impl Component {
    /// The command of a shell component, if it is one.
    pub fn command(&self) -> Option<&Vec<Value>> {
        let is_shell = [".FluxShellSpout", ".FluxShellBolt"].iter().any(|it| self.class_name.ends_with(it));
        self.constructor_args.first().filter(|_| is_shell)?.as_array()
    }
}

pub fn load(path: &Path) -> Result<Source, String> {
    let (mut flux, folder) = (read(path)?, path.parent().unwrap_or(path));
    for Include { file, overrides } in std::mem::take(&mut flux.includes) {
        // Flux looks in the jar, or from the current directory.
        let in_project = file.strip_prefix("/").unwrap_or(&file);
        let places = folder.ancestors().take(PROJECT_DEPTH).map(|folder| folder.join(in_project));
        match places.chain([file.clone()]).find(|place| place.is_file()) {
            Some(place) => flux
                .include(read(&place).map_err(|cause| format!("{}: {cause}", place.display()))?, overrides),
            None => flux.notes.push(format!("the included file {} was not found", file.display())),
        }
    }
    if flux.rest.contains_key("topologySource") {
        return Err(
            "its `topologySource` builds the topology in Java, so there is nothing to carry over".to_owned()
        );
    }
    if flux.spouts.is_empty() {
        return Err("it has no `spouts`, so it is no Flux topology".to_owned());
    }
    let (scripts, needed) = find_scripts(&mut flux, path, folder);
    Ok(Source { flux, scripts, needed })
}

fn read(path: &Path) -> Result<Flux, String> {
    let text = fs::read_to_string(path).map_err(|error| error.to_string())?;
    // Flux fills in placeholders before it parses, so they may stand where YAML allows no braces.
    static PLACEHOLDER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$\{([\w.-]+)\}").expect("it is valid"));
    let text = PLACEHOLDER.replace_all(text.trim_start_matches('\u{feff}'), "$$<<$1>>");
    serde_saphyr::from_str(&text).map_err(|error| error.to_string())
}

impl Flux {
    fn include(&mut self, other: Self, overrides: bool) {
        if overrides && other.name.is_some() || self.name.is_none() {
            self.name = other.name;
        }
        let config = self.config.get_or_insert_default();
        for (key, value) in other.config.into_iter().flatten() {
            if overrides || !config.contains_key(&key) {
                config.insert(key, value);
            }
        }
        for (own, others) in [(&mut self.spouts, other.spouts), (&mut self.bolts, other.bolts)] {
            for component in others {
                match own.iter_mut().find(|it| it.id == component.id) {
                    Some(same) if overrides => *same = component,
                    Some(_) => {}
                    None => own.push(component),
                }
            }
        }
        self.streams.extend(other.streams);
        self.rest.extend(other.rest);
    }
}

/// The folder of the scripts and, if that is the Flux file's own, the files in it that they may need.
fn find_scripts(flux: &mut Flux, file: &Path, folder: &Path) -> (PathBuf, Vec<PathBuf>) {
    let is_file_name =
        |word: &&str| word.contains('.') && !word.starts_with(['-', '/']) && !word.contains(' ');
    let projects = folder.ancestors().take(PROJECT_DEPTH);
    let usual = projects.flat_map(|project| SCRIPT_FOLDERS.map(|scripts| project.join(scripts)));
    let places: Vec<_> = [folder.to_owned()].into_iter().chain(usual).collect();
    let mut named = Vec::new();
    for command in flux.spouts.iter().chain(&flux.bolts).filter_map(Component::command) {
        let mut words = command.iter().filter_map(Value::as_str);
        while let Some(word) = words.next() {
            if word == "-m"
                && let Some(module) = words.next()
            {
                let stem = module.replace('.', "/");
                let files = [format!("{stem}.py"), format!("{stem}/__main__.py")].map(PathBuf::from);
                match files.into_iter().find(|name| places.iter().any(|place| place.join(name).is_file())) {
                    Some(name) => named.push(name),
                    None => flux.notes.push(format!("the module {module} is not in the project: install it on every node, or add it to `resources`")),
                }
            } else if is_file_name(&word) {
                named.push(PathBuf::from(word));
            }
        }
    }
    let scripts = places.into_iter().find(|place| named.iter().any(|name| place.join(name).is_file()));
    let scripts = scripts.unwrap_or_else(|| folder.to_owned());
    let mut needed = Vec::new();
    for name in &named {
        let (path, shown) = (scripts.join(name), name.display());
        let Ok(code) = fs::read(&path) else {
            flux.notes
                .push(format!("{shown} is not in {}: put it there and in `resources`", scripts.display()));
            continue;
        };
        static USES_CLIENT: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?m)^(import|from) storm\b|require\(?\s*['"]\./storm"#).expect("it is valid")
        });
        let client = path.with_file_name("storm").with_extension(path.extension().unwrap_or_default());
        if USES_CLIENT.is_match(&String::from_utf8_lossy(&code)) && !client.exists() {
            let client = client.display();
            flux.notes.push(format!("{shown} uses the client from Storm's jar: copy that to {client}"));
        }
        needed.extend(
            name.components().find(|part| *part != std::path::Component::CurDir).map(|it| PathBuf::from(&it)),
        );
    }
    if scripts != folder {
        return (scripts, vec![PathBuf::new()]);
    }
    // What a script imports lies beside it, in the same language: as a file, or in a package.
    let is_code =
        |path: &Path| path.is_file() && named.iter().any(|name| name.extension() == path.extension());
    let mut left_out = Vec::new();
    for path in entries(folder).filter(|path| path != file && !named.is_empty()) {
        let name = PathBuf::from(path.file_name().unwrap_or_default());
        // An empty one is where the shell is putting this command's output.
        let is_output =
            name.extension() == Some("toml".as_ref()) && path.metadata().is_ok_and(|it| it.len() == 0);
        if is_code(&path) || entries(&path).any(|inner| is_code(&inner)) {
            needed.push(name);
        } else if !is_output && !needed.contains(&name) {
            left_out.push(name.display().to_string());
        }
    }
    left_out.sort();
    if left_out.len() > MOST_LISTED {
        let more = left_out.split_off(MOST_LISTED).len();
        left_out.push(format!("and {more} more"));
    }
    if !left_out.is_empty() {
        flux.notes.push(format!("`resources` leaves out {}: add what the scripts need", left_out.join(", ")));
    }
    needed.sort();
    needed.dedup();
    (scripts, needed)
}

/// What is in a folder, without hidden files and Python's cache.
fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let is_plain = |name: &str| !name.starts_with('.') && name != "__pycache__";
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(move |entry| is_plain(&entry.file_name().to_string_lossy())).map(|entry| entry.path())
}
