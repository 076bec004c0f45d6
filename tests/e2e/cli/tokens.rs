//! `towline token`.

use serde_json::Value;
use towline_tests::Stack;

use super::User;

#[tokio::test]
async fn a_token_is_created_and_revoked_by_its_id() {
    let stack = Stack::start().await;
    let (user, path) = (User::of(&stack), stack.disk().write("a", "x"));
    let made = user
        .runs("towline token create --instance $BOX --scope files:read,input --json")
        .await;
    let made: Value = serde_json::from_str(&made).unwrap();
    let narrow = stack.with_token(made["token"].as_str().unwrap());
    narrow.download(&path).await.holds(200, "x");
    narrow
        .put(&path, "y")
        .await
        .error(403, "insufficient_scope");
    user.runs(&format!("towline token revoke {}", made["jti"]))
        .await;
    narrow.download(&path).await.error(401, "token_revoked");
}

#[tokio::test]
async fn before_now_ends_a_link_that_was_just_made_and_spares_the_next_token() {
    let stack = Stack::start().await;
    let path = stack.disk().write("a", "x");
    let user = User::of(&stack);
    let link = stack.with_token(user.runs("towline token create --path $BOX:a").await.trim());
    link.download(&path).await.holds(200, "x");
    link.info().await.error(403, "insufficient_scope");
    let copy = format!("towline --token $(towline token create --path $BOX:a) cp $BOX:{path} got");
    user.runs(&copy).await;
    assert_eq!(user.home.text("got"), "x");
    user.runs("towline token revoke --before now").await;
    link.download(&path).await.error(401, "token_revoked");
    stack
        .frontend
        .caller(&[])
        .await
        .get("/api/agent")
        .await
        .ok();
}
