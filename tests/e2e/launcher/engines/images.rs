//! Which images run, where they come from, and what is odd in them.

use serde_json::{Value, json};
use towline_tests::{Engine, Frontend, Process, Program, free_port, until};

use super::failure;

on_both!(
    the_workspace_goes_to_the_user_and_their_group_past_links,
    a_private_image_is_pulled_with_the_operators_login_if_it_is_allowed,
    the_runtime_is_honoured_or_refused,
);

/// The user `ci` with the password `right`, in bcrypt.
const HTPASSWD: &str = "ci:$2b$04$fFKeRN708gao9boL8za/XeSSGsC0E1MaZwv1rnFb3Q.91q9sinotW";

pub(super) fn of_image(image: &str) -> Value {
    json!({"runtime_spec": {"rootfs": {"imageurl": image}}})
}

/// A registry of images at `host`, with more `settings`.
pub(super) async fn registry(engine: &Engine, host: &str, mut settings: Value) -> Process {
    settings["version"] = json!(0.1);
    settings["http"]["addr"] = host.into();
    settings["storage"]["filesystem"]["rootdirectory"] = engine.folder.directory("registry").into();
    let settings = engine.folder.write("registry.yml", settings.to_string());
    let registry = Engine::tool("docker-registry").args(&["serve", &settings]);
    let registry = registry.spawn();
    let listens = async || std::net::TcpStream::connect(host).is_ok();
    until("the registry listens", listens).await;
    registry
}

/// The engine does not keep it under the new `name`.
pub(super) async fn push(engine: &Engine, image: &str, name: &str) {
    for command in [
        ["tag", image, name].as_slice(),
        &["push", name],
        &["rmi", name],
    ] {
        engine.docker(command).output().await;
    }
}

async fn the_workspace_goes_to_the_user_and_their_group_past_links(engine: Engine) {
    let script = "mkdir -p /store/work; echo kept > /store/work/a; ln -s store/work /workspace
        echo 'dev:x:1000:50::/:/bin/sh' > /store/passwd; ln -sf ../store/passwd /etc/passwd
        echo 'team:x:60:' > /store/group; ln -sf /store/group /etc/group";
    let image = engine.build("linked", script, &[]).await;
    let frontend = engine.frontend(&[]).await;
    for (user, ids) in [
        ("dev", "1000:50"),
        ("1000", "1000:50"),
        ("dev:team", "1000:60"),
    ] {
        let mut fields = of_image(&image);
        fields["runtime_spec"]["rootfs"]["user"] = user.into();
        let instance = frontend.api().launch(fields).await;
        let look = "touch b; stat -c %u:%g /store/work b; cat a; readlink /workspace";
        let expected = format!("{ids}\n{ids}\nkept\nstore/work\n");
        assert_eq!(instance.shell(look).await, expected, "{user}");
    }
}

async fn a_private_image_is_pulled_with_the_operators_login_if_it_is_allowed(engine: Engine) {
    let host = format!("localhost:{}", free_port());
    let passwords = engine.folder.write("htpasswd", HTPASSWD);
    let auth = json!({"auth": {"htpasswd": {"realm": "test", "path": passwords}}});
    let _registry = registry(&engine, &host, auth).await;
    let login = engine.docker(&["login", "-u", "ci", "-p", "right", &host]);
    login.output().await;
    let image = format!("{host}/team/tool:1");
    push(&engine, Engine::IMAGE, &image).await;

    let without = engine.frontend(&[]).await;
    let cause = failure(&without.api().create_with(of_image(&image)).await).await;
    assert!(cause.contains("cannot pull"), "{cause}");

    let login = format!(
        "--launcher-credentials={}",
        engine.folder.path("login/config.json")
    );
    let said = refusal(&engine, &login).await;
    assert!(said.contains("needs --launcher-images"), "{said}");
    let allowed = format!("--launcher-images={host}/team/*");
    let frontend = engine.frontend(&[&login, &allowed]).await;
    frontend.api().launch(of_image(&image)).await;
    for image in [&format!("{host}/other/tool:1"), Engine::IMAGE] {
        let refused = frontend.api().post("/api/agent").json(of_image(image));
        assert!(refused.await.error(403, "image_forbidden").contains(image));
    }
}

async fn the_runtime_is_honoured_or_refused(engine: Engine) {
    let said = refusal(&engine, "--launcher-runtime=runsc").await;
    assert!(said.contains("--launcher-runtime is runsc"), "{said}");
    let frontend = engine.frontend(&["--launcher-runtime=runc"]).await;
    frontend.api().launch(json!({})).await;
}

async fn refusal(engine: &Engine, flag: &str) -> String {
    let program = Frontend::program(&engine.folder).args(&[flag]);
    let with = |program: Program, flag: &String| program.args(&[flag]);
    engine.flags().iter().fold(program, with).refusal().await
}
