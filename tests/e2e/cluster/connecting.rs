//! Reaching the database as `docs/cluster.md` says: through PgBouncer, and by TLS.

use towline_tests::{Database, Folder, Frontend, PgBouncer, Postgres, Program};

use super::{BY_NEWS, held_by_first, revocation_reaches_all, three};

async fn refusal(url: &str) -> String {
    let state = Folder::empty();
    let program = Frontend::program(&state).args(&["--database-url", url]);
    program.refusal().await
}

async fn a_cluster_works_on(database: &Database) {
    let nodes = three(database, BY_NEWS).await;
    let _held = held_by_first(&nodes).await;
    revocation_reaches_all(&nodes).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn pgbouncer_works_as_documented_and_a_wrong_setting_is_named() {
    let page = include_str!("../../../docs/cluster.md");
    let (_, settings) = page.split_once("[pgbouncer]\n").unwrap();
    let (settings, _) = settings.split_once("```").unwrap();
    let postgres = Postgres::start().await;
    for (right, wrong, advice) in [
        ("= session", "= transaction", "pool_mode = session"),
        ("= session", "= statement", "pool_mode = session"),
        ("extra_float_digits", "", "ignore_startup_parameters"),
    ] {
        let pooler = PgBouncer::start(&postgres, &settings.replace(right, wrong)).await;
        let said = refusal(&pooler.database.url).await;
        assert!(said.contains(advice), "{said}");
    }
    let pooler = PgBouncer::start(&postgres, settings).await;
    a_cluster_works_on(&pooler.database).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and OpenSSL"]
async fn a_private_authority_is_trusted_once_the_url_names_it() {
    let (mut postgres, folder) = (Postgres::start().await, Folder::empty());
    let request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    let script = format!(
        r#"cd "$1"
        {request} -subj /CN=authority -keyout ca.key -out ca.pem
        {request} -subj /CN=stranger -keyout other.key -out other.pem
        {request} -subj /CN=database -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{}"#,
        postgres.address().ip()
    );
    let shell = Program::system("sh").args(&["-ec", &script, "sh", folder.root()]);
    shell.output().await;
    postgres
        .require_tls(&folder.text("cert.pem"), &folder.text("key.pem"))
        .await;

    let verified = format!("{}?sslmode=verify-full", postgres.database().url);
    let trusting = |name| format!("{verified}&sslrootcert={}", folder.path(name));
    let ip = postgres.address().ip().to_string();
    let by_other_name = trusting("ca.pem").replace(&ip, "localhost") + "&hostaddr=" + &ip;
    for (url, cause) in [
        (verified.clone(), "as sslrootcert"),
        (trusting("other.pem"), "UnknownIssuer"),
        (trusting("absent.pem"), "is missing"),
        (by_other_name, "not valid for name"),
    ] {
        let said = refusal(&url).await;
        assert!(said.contains(cause), "{said}");
    }
    let url = trusting("ca.pem");
    a_cluster_works_on(&Database { url }).await;
}
