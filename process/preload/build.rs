fn main() {
    // Other libraries' constructors read files and start threads, so ours must run before them all.
    println!(
        "cargo::rustc-cdylib-link-arg=-Wl,-soname,libdalsegno_journal.so,-z,initfirst,-z,nodelete,-z,now"
    );
}
