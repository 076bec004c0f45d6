//! Which images run, where they come from, and what is odd in them.

use serde_json::{Value, json};
use towline_tests::{Engine, Frontend, Program, until};

use super::{failure, free_port};

on_both!(
    the_workspace_goes_to_the_user_and_their_group_past_links,
    a_private_image_is_pulled_with_the_operators_login_if_it_is_allowed,
    the_runtime_is_honoured_or_refused,
);

/// The user `ci` with the password `right`, in bcrypt.
const HTPASSWD: &str = "ci:$2b$04$fFKeRN708gao9boL8za/XeSSGsC0E1MaZwv1rnFb3Q.91q9sinotW";

fn of_image(image: &str) -> Value {
    json!({"runtime_spec": {"rootfs": {"imageurl": image}}})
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
    let (host, folder) = (format!("localhost:{}", free_port()), &engine.folder);
    let settings = json!({
        "version": 0.1, "http": {"addr": host},
        "storage": {"filesystem": {"rootdirectory": folder.directory("registry")}},
        "auth": {"htpasswd": {"realm": "test", "path": folder.write("htpasswd", HTPASSWD)}},
    });
    let settings = folder.write("registry.yml", settings.to_string());
    let _registry = Engine::tool("docker-registry")
        .args(&["serve", &settings])
        .spawn();
    let listens = async || std::net::TcpStream::connect(&host).is_ok();
    until("the registry listens", listens).await;
    let image = format!("{host}/team/tool:1");
    for command in [
        ["login", "-u", "ci", "-p", "right", &host].as_slice(),
        &["tag", Engine::IMAGE, &image],
        &["push", &image],
        &["rmi", &image],
    ] {
        engine.docker(command).output().await;
    }

    let without = engine.frontend(&[]).await;
    let cause = failure(&without.api().create_with(of_image(&image)).await).await;
    assert!(cause.contains("cannot pull"), "{cause}");

    let login = format!(
        "--launcher-credentials={}",
        folder.path("login/config.json")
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
