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
    let (scripts, needed) = find_scripts(&mut flux, folder);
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
fn find_scripts(flux: &mut Flux, folder: &Path) -> (PathBuf, Vec<PathBuf>) {
    let words = flux.spouts.iter().chain(&flux.bolts).filter_map(Component::command).flatten();
    let is_file_name =
        |word: &&str| word.contains('.') && !word.starts_with(['-', '/']) && !word.contains(' ');
    let named: Vec<_> = words.filter_map(Value::as_str).filter(is_file_name).map(PathBuf::from).collect();
    let projects = folder.ancestors().take(PROJECT_DEPTH);
    let usual = projects.flat_map(|project| SCRIPT_FOLDERS.map(|scripts| project.join(scripts)));
    let mut places = [folder.to_owned()].into_iter().chain(usual);
    let scripts = places.find(|place| named.iter().any(|name| place.join(name).is_file()));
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
    // What a script imports lies beside it, in the same language.
    let neighbours =
        fs::read_dir(&scripts).into_iter().flatten().flatten().map(|it| PathBuf::from(it.file_name()));
    needed.extend(neighbours.filter(|file| named.iter().any(|name| name.extension() == file.extension())));
    needed.sort();
    needed.dedup();
    if scripts != folder {
        needed = vec![PathBuf::new()];
    }
    (scripts, needed)
}
