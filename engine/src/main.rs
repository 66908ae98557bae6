//! The `tideload` command.

// A load makes and frees large buffers all the time, and the system allocator would hand each one
// back to the kernel.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    tideload::main()
}
