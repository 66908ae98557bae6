//! The `tideload` command.

// A load makes and frees large buffers all the time. The system allocator hands each back to the kernel.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    tideload::main()
}
