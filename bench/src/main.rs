//! The `tideload-bench` command.

// This is the allocator that `tideload` has, since this program runs the loads too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    tideload_bench::main()
}
