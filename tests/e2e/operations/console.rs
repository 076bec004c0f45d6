//! How the console is built and served. `console/tests` drives it in a browser.

use std::path::Path;

use reqwest::Method;
use towline_tests::{Build, Folder, Frontend, Program};

#[tokio::test]
#[ignore = "needs npm, when the binaries are built"]
async fn its_files_need_no_token_and_come_compressed_to_those_who_ask() {
    let frontend = Frontend::start(&[]).await;
    let api = frontend.api().anonymous();
    let page = api.get("/console/").await;
    assert_eq!(page.status, 200);
    assert_eq!(page.header("cache-control"), Some("no-cache"));
    let policy = page.header("content-security-policy").unwrap();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));

    let html = String::from_utf8_lossy(&page.body);
    let script = html.split('"').find(|word| word.ends_with(".js")).unwrap();
    let get = |codings| {
        let call = api.get(&format!("/console/{script}"));
        call.header("accept-encoding", codings)
    };
    let (plain, packed) = (get("br, gzip;q=0").await, get("br, GZip; q=0.5").await);
    assert_eq!(plain.header("content-encoding"), None);
    assert_eq!(packed.header("content-encoding"), Some("gzip"));
    assert!(packed.body.len() < plain.body.len() / 2);
    assert!(
        packed
            .header("cache-control")
            .unwrap()
            .contains("immutable")
    );
}

#[tokio::test]
async fn other_paths_and_methods_get_the_apis_errors() {
    let frontend = Frontend::start(&[]).await;
    let api = frontend.api().anonymous();
    for path in ["/console/missing.js", "/console/a/index.html", "/consoles"] {
        api.get(path).await.error(404, "route_not_found");
    }
    let post = api.call(Method::POST, "/console/").await;
    post.error(405, "method_not_allowed");
}

#[tokio::test]
async fn a_build_without_npm_goes_on_unless_the_console_is_required() {
    let (out, package) = (
        Folder::empty(),
        Build::Today.source().join("frontend-proxy"),
    );
    let in_package = format!("cd '{}'", package.display());
    let rustc = Path::new(env!("CARGO")).with_file_name("rustc");
    let rustc =
        Program::system(rustc.to_str().unwrap()).args(&["--edition=2024", "build.rs", "--out-dir"]);
    rustc.args(&[out.root()]).after(&in_package).output().await;
    let script = Program::system(&out.path("build"))
        .after(&format!("{in_package} && PATH=/nowhere"))
        .env("OUT_DIR", out.root());

    let said = script.output().await;
    assert!(said.contains("without the console"), "{said}");
    assert_eq!(out.text("console.rs"), "&[]");
    let mut required = script.env("TOWLINE_BUILD_CONSOLE", "required").spawn();
    assert_eq!(required.exit_code().await, Some(1));
    assert!(required.log().contains("cannot run npm"));
}
