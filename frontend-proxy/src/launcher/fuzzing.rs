//! Launch settings and the file of templates, for `fuzz/`.

use std::path::Component;
use std::sync::LazyLock;

use super::settings::Settings;
use super::spec::{Base, Spec};
use super::templates::Templates;

static SETTINGS: LazyLock<Settings> =
    LazyLock::new(|| Settings::with(&["--launcher-images=registry.test/team/*"]));

/// A request is refused as the caller's mistake, or keeps to the operator's limits.
pub fn launch(json: &[u8]) {
    let Ok(request) = serde_json::from_slice(json) else {
        return;
    };
    match Spec::parse(request, Base::None, &SETTINGS) {
        Ok((spec, _)) => {
            assert!(spec.image.to_string().starts_with("registry.test/team/"));
            check(&spec);
        }
        Err(error) => assert!(error.status().is_client_error(), "{error}"),
    }
}

/// A template keeps to the limits too, and is the same when its file is saved on Windows.
pub fn templates(text: &str) {
    let read = |text: &str| {
        let templates = Templates::default();
        templates.load(text, &SETTINGS, |_, _| Ok(())).ok()?;
        let all = templates.all();
        all.iter().for_each(|template| check(&template.spec));
        Some(Vec::from_iter(all.iter().map(|it| it.pool.clone())))
    };
    let text = text.replace(['\r', '\u{feff}'], "");
    let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(read(&from_windows), read(&text));
}

fn check(spec: &Spec) {
    let stored = Spec::decode(&spec.encode()).expect("it can be read back");
    assert_eq!(stored.encode(), spec.encode());
    let amounts = [spec.cpu, spec.memory, spec.processes];
    for (amount, allowance) in amounts.into_iter().zip(SETTINGS.allowances()) {
        assert!((allowance.least..=allowance.most).contains(&amount));
    }
    let mut parts = spec.workspace.components();
    assert!(parts.next() == Some(Component::RootDir));
    assert!(parts.all(|part| matches!(part, Component::Normal(_))));
    for (name, value) in spec.variables() {
        assert!(!name.starts_with("TOWLINE_JOIN") && !name.contains(['=', '\0']));
        assert!(!value.contains('\0'));
    }
}
