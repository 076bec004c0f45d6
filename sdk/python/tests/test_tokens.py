from datetime import datetime, timedelta, timezone

import httpx
import pytest
from towline import ApiError


def refusal(call):
    with pytest.raises(ApiError) as caught:
        call()
    return caught.value.reason


def test_a_minted_token_is_narrower_and_can_be_revoked(client, connect):
    made = client.create()
    minted = client.mint_token(ttl=60, instance=made.id, scopes=["input", "exec"])
    assert minted.token not in repr(minted)
    assert minted.expires_at <= datetime.now(timezone.utc) + timedelta(seconds=60)
    narrow = connect(token=minted.token)
    assert narrow.instance(made.id).record().id == made.id
    assert refusal(lambda: narrow.mint_token(ttl=9, scopes="ports")) == "insufficient_scope"
    client.revoke_token(minted.jti)
    assert refusal(lambda: narrow.instance(made.id).record()) == "token_revoked"


def test_no_scopes_are_not_all_scopes(client, connect):
    narrow = connect(token=client.mint_token(ttl=60, scopes=[]).token)
    assert refusal(narrow.create) == "insufficient_scope"


def test_a_link_downloads_its_file(client, launch, frontend, workspace):
    agent = launch()
    (workspace / "a").write_text("shared")
    link = client.mint_token(ttl=60, instance=agent.id, path=str(workspace / "a"))
    url = f"{frontend.url}/api/agent/{agent.id}/files/download"
    assert httpx.get(url, params={"token": link.token}, trust_env=False).text == "shared"


def test_revoking_by_time_ends_the_callers_own_token(client):
    client.revoke_tokens(before=0)
    client.create()
    client.revoke_tokens(before=datetime.now(timezone.utc))
    assert refusal(client.create) == "token_revoked"
