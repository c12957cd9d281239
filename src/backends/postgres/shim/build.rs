//! Compiles the library that real servers preload, for the binary to carry.

#[cfg(not(feature = "cli"))]
fn main() {
    println!("cargo::rerun-if-changed=Cargo.toml");
}

#[cfg(feature = "cli")]
fn main() {
    use std::env;
    use std::path::PathBuf;

    const SOURCE: &str = "src/backends/postgres/shim/shim.c";
    println!("cargo::rerun-if-changed={SOURCE}");
    let library =
        PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("shim.so");
    if env::var("CARGO_CFG_TARGET_OS").as_deref() != Ok("linux") {
        return std::fs::write(library, []).expect("OUT_DIR is writable");
    }
    let mut compiler = cc::Build::new()
        .opt_level(2)
        .debug(false)
        .pic(true)
        .get_compiler()
        .to_command();
    let status = compiler
        .args(["-shared", SOURCE, "-ldl", "-o"])
        .arg(library)
        .status();
    assert!(
        status.expect("a C compiler is installed").success(),
        "cannot compile {SOURCE}"
    );
}
