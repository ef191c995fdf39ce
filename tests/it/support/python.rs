//! The real pystorm and streamparse, which `.ci/run` installs in a virtual environment.

use std::env;
use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

/// A `PATH` that leads to them: by way of the virtual environment that `STORM_CLIENTS_VENV` names, or as it is.
/// Without them, a test says that it is left out, or fails under CI.
pub fn path_with_clients() -> Option<OsString> {
    let venv = env::var_os("STORM_CLIENTS_VENV").map(|venv| PathBuf::from(venv).join("bin"));
    let inherited = env::var_os("PATH").unwrap_or_default();
    let folders: Vec<_> = venv.into_iter().chain(env::split_paths(&inherited)).collect();
    let Some(bin) = folders.iter().find(|folder| folder.join("streamparse_run").exists()) else {
        let lack =
            "needs pystorm and streamparse: set STORM_CLIENTS_VENV to a virtual environment that has them";
        assert!(env::var("CI").as_deref() != Ok("true"), "this test {lack}");
        // Not `eprintln!`, which the test harness would swallow.
        let test = std::thread::current();
        _ = writeln!(std::io::stderr(), "LEFT OUT: {} {lack}", test.name().unwrap_or("a test"));
        return None;
    };
    Some(env::join_paths([bin].into_iter().chain(&folders)).unwrap())
}
