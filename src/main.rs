//! The `streamd` binary.

#[global_allocator]
static ALLOCATOR: streamd::Allocator = streamd::Allocator;

fn main() -> std::process::ExitCode {
    streamd::cli::main()
}
