//! Compiles the C half of the JPEG decoder.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "image")]
    {
        const SOURCE: &str = "src/ops/image/jpeg/libjpeg.c";
        println!("cargo::rerun-if-changed={SOURCE}");
        // `mozjpeg-sys` tells where its headers are.
        let headers = std::env::var_os("DEP_JPEG_INCLUDE").unwrap_or_default();
        cc::Build::new().includes(std::env::split_paths(&headers)).file(SOURCE).compile("tensorweir_jpeg");
    }
}
