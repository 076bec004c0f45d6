//! Every kind of token, and what each door should make of it.

use jsonwebtoken::Algorithm;
use serde_json::{Value, json};
use towline_tests::{Api, Stack, until};

use super::issuer::{self, Issuer, Key};
use super::rules::Rule;
use super::{id_of, mint, now, probe, revoke, signing_key};

const ALL: &str = "instances files:read files:write input exec ports";

/// What a valid token is good for.
#[derive(Clone, Default)]
pub(crate) struct Rights {
    scopes: String,
    is_operator: bool,
    pub(crate) is_confined: bool,
    is_link: bool,
    /// The instance under test is out of its reach.
    pub(crate) is_elsewhere: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Outcome {
    /// Whatever the route then makes of the request.
    Admitted,
    Unauthorized,
    Forbidden,
    NoSuchInstance,
}

pub(crate) struct Holder {
    pub(crate) kind: String,
    /// Empty for none.
    pub(crate) token: String,
    pub(crate) api: Api,
    /// `None` if its token is not valid after [`Scene::end_tokens`].
    pub(crate) rights: Option<Rights>,
}

/// A frontend with all of its doors open, and those who knock.
pub(crate) struct Scene {
    pub(crate) stack: Stack,
    /// Of the stack's tenant, with every scope.
    pub(crate) owner: Api,
    pub(crate) anyone: Api,
    pub(crate) holders: Vec<Holder>,
    /// The file that links download.
    pub(crate) file: String,
    /// It also serves as a program in the sandbox.
    issuer: Issuer,
    revoked: Api,
}

impl Holder {
    pub(crate) fn expected(&self, rule: Rule, names_instance: bool) -> Outcome {
        let rights = match (rule, &self.rights) {
            (Rule::Public, _) => return Outcome::Admitted,
            (Rule::Executors, _) | (_, None) => return Outcome::Unauthorized,
            (_, Some(rights)) => rights,
        };
        let has = |scope| rights.scopes.split(' ').any(|held| held == scope);
        let is_allowed = match rule {
            Rule::Download => rights.is_link || has("files:read"),
            _ if rights.is_link => false,
            Rule::Operator => rights.is_operator && !rights.is_confined,
            Rule::Full => rights.scopes == ALL && !rights.is_confined,
            Rule::Manage => has("instances") && !rights.is_confined,
            Rule::Edit => has("files:read") && has("files:write"),
            Rule::Scope(scope) => has(scope),
            Rule::AnyToken | Rule::Public | Rule::Executors => true,
        };
        match (is_allowed, names_instance && rights.is_elsewhere) {
            (false, _) => Outcome::Forbidden,
            (true, true) => Outcome::NoSuchInstance,
            (true, false) => Outcome::Admitted,
        }
    }

    /// What to report, if it got another outcome than was wanted.
    pub(crate) fn fault(&self, door: &str, got: Outcome, wanted: Outcome) -> Option<String> {
        (got != wanted).then(|| format!("{:?} on {door}: {got:?}, not {wanted:?}", self.kind))
    }
}

impl Scene {
    pub(crate) async fn start() -> Self {
        let scene = Self::before_tokens_end().await;
        scene.end_tokens().await;
        scene
    }

    /// The tokens that are to be revoked or retired are still good, so they can make what must end with them.
    pub(crate) async fn before_tokens_end() -> Self {
        let key = Key::new("k", Algorithm::ES256);
        let issuer = Issuer::start(&[&key]).await;
        let flags = [
            &issuer.flag(),
            "--idp-scopes=input",
            "--e2b-listen=127.0.0.1:0",
            "--preview-url=http://preview.test:0",
        ];
        let stack = Stack::with(&[&flags[..], &issuer::FLAGS].concat(), &[]).await;
        signing_key(&stack.frontend, "rotate").await;
        let owner = stack.frontend.caller(&[]).await;
        let mut scene = Self {
            revoked: mint(&owner, json!({})).await,
            file: stack.disk().write("a", "x"),
            anyone: owner.anonymous(),
            holders: Vec::new(),
            stack,
            owner,
            issuer,
        };
        for (kind, token, rights) in scene.tokens(&key).await {
            let api = match token.is_empty() {
                true => scene.anyone.clone(),
                false => scene.owner.with_token(&token),
            };
            scene.holders.push(Holder {
                kind,
                token,
                api,
                rights,
            });
        }
        scene
    }

    pub(crate) async fn end_tokens(&self) {
        signing_key(&self.stack.frontend, "retire").await;
        revoke(&self.owner, id_of(&self.revoked)).await.ok();
        until("the old key is retired", async || {
            probe(&self.stack.api).await.status == 401
        })
        .await;
    }

    /// Of a program in the sandbox that answers every request.
    pub(crate) fn port(&self) -> u16 {
        self.issuer.port
    }

    pub(crate) fn preview_host(&self) -> String {
        format!("{}-{}.preview.test", self.port(), self.stack.id)
    }

    /// The instance to try a route on. One that manages instances may end it, so it gets its own.
    pub(crate) async fn instance_for(&self, rule: Rule) -> String {
        match rule {
            Rule::Manage => self.owner.create().await.id,
            _ => self.stack.id.clone(),
        }
    }

    #[rustfmt::skip]
    async fn tokens(&self, key: &Key) -> Vec<(String, String, Option<Rights>)> {
        let (stack, full, file) = (&self.stack, &self.owner, &self.file);
        let (own, other) = (&stack.id, full.create().await.id);
        let operator = stack.frontend.caller(&["--tenant=0"]).await;
        let provided = full.with_token(&key.sign(json!({})));
        let minted = async |api: &Api, fields| mint(api, fields).await.token().to_owned();
        let with = |scopes: &str| Rights { scopes: scopes.to_owned(), ..Rights::default() };
        let confined = || Rights { is_confined: true, ..with(ALL) };
        let link = || Rights { is_link: true, ..confined() };
        let elsewhere = |rights: Rights| Rights { is_elsewhere: true, ..rights };
        let operators = |rights: Rights| Rights { is_operator: true, ..rights };
        let tokens = [
            ("none", String::new(), None),
            ("not a JWT", "nonsense".to_owned(), None),
            ("expired", key.sign(json!({"scope": ALL, "exp": now() - 1})), None),
            ("revoked", self.revoked.token().to_owned(), None),
            ("minted from a revoked one", minted(&self.revoked, json!({})).await, None),
            ("of a retired key", stack.api.token().to_owned(), None),
            ("the provider's operator", key.sign(json!({"sub": "0", "scope": ALL})), None),
            ("full", full.token().to_owned(), Some(with(ALL))),
            ("minted in full", minted(full, json!({})).await, Some(with(ALL))),
            ("without scopes", minted(full, json!({"scope": ""})).await, Some(with(""))),
            ("another tenant's", stack.frontend.token(&["--tenant=b"]).await, Some(elsewhere(with(ALL)))),
            ("the operator's", operator.token().to_owned(), Some(operators(with(ALL)))),
            ("the operator's, without scopes", minted(&operator, json!({"scope": ""})).await, Some(operators(with("")))),
            ("the operator's, confined", minted(&operator, json!({"instance": own})).await, Some(operators(confined()))),
            ("the operator's, confined elsewhere", minted(&operator, json!({"instance": other})).await, Some(elsewhere(operators(confined())))),
            ("confined", minted(full, json!({"instance": own})).await, Some(confined())),
            ("confined elsewhere", minted(full, json!({"instance": other})).await, Some(elsewhere(confined()))),
            ("a link", minted(full, json!({"instance": own, "path": file})).await, Some(link())),
            ("a link elsewhere", minted(full, json!({"instance": other, "path": file})).await, Some(elsewhere(link()))),
            ("the provider's, by default", provided.token().to_owned(), Some(with("input"))),
            ("minted from the provider's", minted(&provided, json!({})).await, Some(with("input"))),
            ("the provider's, in full", key.sign(json!({"scope": ALL})), Some(with(ALL))),
            ("the provider's, confined", key.sign(json!({"scope": ALL, "instance": own})), Some(confined())),
            ("the provider's, of another tenant", key.sign(json!({"scope": ALL, "sub": "b"})), Some(elsewhere(with(ALL)))),
        ];
        let mut tokens = Vec::from(tokens.map(|(kind, token, rights)| (kind.to_owned(), token, rights)));
        tokens.extend(self.other_secrets().await.map(|(kind, secret)| (kind.to_owned(), secret, None)));
        for scope in ALL.split(' ') {
            let others = Vec::from_iter(ALL.split(' ').filter(|&other| other != scope)).join(" ");
            for (kind, scopes) in [("only", scope), ("all but", &*others)] {
                tokens.push((format!("{kind} {scope}"), minted(full, json!({"scope": scopes})).await, Some(with(scopes))));
            }
        }
        tokens
    }

    /// Each opens a door of its own, and none is a token.
    async fn other_secrets(&self) -> [(&'static str, String); 5] {
        let (owner, id) = (&self.owner, &self.stack.id);
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let join_key = owner.post("/api/join-keys").await.ok();
        let preview = owner.post(&format!("/api/agent/{id}/previews"));
        let preview = preview.json(json!({"port": self.port()})).await.ok();
        let link = text(&preview["url"]);
        let e2b = owner.get("/api/e2b").await.ok();
        let e2b = Api::at(&format!("http://127.0.0.1:{}", e2b["port"]));
        let connect = e2b.post(&format!("/v2/sandboxes/{id}/connect"));
        let connect = connect.header("x-api-key", owner.token());
        let passes = connect.json(json!({})).await.ok();
        [
            ("a join string", self.stack.join.clone()),
            ("a join key", text(&join_key["join"])),
            ("a preview's secret", link.split_once('=').unwrap().1.into()),
            ("an access pass", text(&passes["envdAccessToken"])),
            ("a traffic pass", text(&passes["trafficAccessToken"])),
        ]
    }
}
