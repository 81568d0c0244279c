//! Stops a build for another OS here, before the compiler gives a page of errors.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os != "linux") {
        println!(
            "cargo::error=relane builds only for Linux, because it finds a crashed call's processes through /proc \
             and syncs its store with Linux's own system calls."
        );
    }
}
