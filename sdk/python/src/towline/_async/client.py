"""The entry point: a frontend, and the instances that a token reaches there."""

import ssl
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import asdict
from datetime import datetime
from functools import partial
from uuid import UUID

import httpx

from .._address import authorization, is_instance_id
from .._errors import ApiError, TowlineError
from .._launch import Template
from .._models import Gateway, InstanceRecord, JoinKey, Json, MintedToken
from .._pools import AsyncPools
from .._servers import choose
from .creation import AsyncCreator, discard
from .http import AsyncHttp, Request
from .instance import AsyncCreatedInstance, AsyncInstance
from .snapshots import AsyncSnapshots


class AsyncClient:
    """`url` and `token` default to `TOWLINE_URL` and `TOWLINE_TOKEN`, then to what
    `towline login` kept, and then to a running `towline dev`.

    `timeout` bounds each silence on a connection, in seconds, but not a turn, stop, start,
    snapshot or wake. `resume_timeout` is how long a call that was cut keeps trying to go on.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: float = 60,
        resume_timeout: float = 120,
        verify: ssl.SSLContext | None = None,
    ) -> None:
        server = choose(url, token)
        create_pool = partial(
            httpx.AsyncClient,
            base_url=server.url,
            headers=authorization(server.token),
            trust_env=not server.is_direct,
            verify=verify or httpx.create_ssl_context(),
            follow_redirects=False,
            # With a cap, long turns could hold every connection and keep out their own answers.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
        )
        self._http = AsyncHttp(AsyncPools(create_pool), timeout, resume_timeout)
        self._creator = AsyncCreator(self._http)
        self.snapshots = AsyncSnapshots(self._http)

    async def instance(self, id_or_name: str, *, namespace: str | None = None) -> AsyncInstance:
        """An ID needs no request, so it works with a token that may not list instances."""
        if is_instance_id(id_or_name):
            return AsyncInstance(self._http, id_or_name.lower())
        if not id_or_name:
            raise ValueError("the instance's ID or name is empty")
        found = [record async for record in self.list(name=id_or_name, namespace=namespace)]
        if not found:
            raise ApiError(f"instance not found: {id_or_name}", "instance_not_found", 404)
        if len(found) > 1:
            choices = ", ".join(f"{record.id} in {record.namespace}" for record in found)
            message = f"several instances are named {id_or_name}; pick one of {choices}"
            raise TowlineError(message, "ambiguous_name")
        return AsyncInstance(self._http, found[0].id, found[0])

    async def create(
        self,
        name: str | None = None,
        *,
        namespace: str | None = None,
        labels: Mapping[str, str] | None = None,
        ttl: int | None = None,
        image: str | None = None,
        user: str | None = None,
        switch_users: bool | None = None,
        cpu: int | None = None,
        memory: int | None = None,
        processes: int | None = None,
        commands: Iterable[Sequence[str]] | None = None,
        ready_port: int | None = None,
        workspace: str | None = None,
        env: Mapping[str, str] | None = None,
        agent: str | None = None,
        agent_protocol: str | None = None,
        template: str | None = None,
        snapshot: str | None = None,
        idle_stop: float | str | None = None,
        network: str | None = None,
        gateway: Gateway | None = None,
        idempotency_key: str | None = None,
    ) -> AsyncCreatedInstance:
        """Registers an instance, which is deleted `ttl` seconds on.

        With an `image`, a `template` or a `snapshot`'s ID or name, the frontend starts a container
        and this waits until it runs; if it fails, this deletes it and raises the cause. Without,
        start an executor with its `join` string. `cpu` is in thousandths of a core and `memory` in
        MB. After `idle_stop` seconds without use the container stops, and a request wakes it.

        A repeated `idempotency_key` gives the same instance, so then a failure does not delete it.
        """
        names = {"template": template, "snapshot": snapshot, "idempotency_key": idempotency_key}
        for option, value in names.items():
            if value is not None and not value.strip():
                raise ValueError(f"{option} is empty")
        spec = _given(
            rootfs=_given(imageurl=image, user=user),
            cpu=cpu,
            memory=memory,
            processes=processes,
            cmds=None if commands is None else [*commands],
            probes=None if ready_port is None else {"startup": {"tcpSocket": {"port": ready_port}}},
            network=network,
        )
        container = _given(
            runtime_spec=spec,
            switch_users=switch_users,
            workspace=workspace,
            env_vars=dict(env or {}),
            agent=_given(command=agent, protocol=agent_protocol),
            template=template,
            snapshot=snapshot,
            idle_stop=idle_stop,
        )
        if container and image is None and template is None and snapshot is None:
            raise ValueError("a container's options need an image, a template or a snapshot")
        body = _given(name=name, namespace=namespace, labels=dict(labels or {}), ttl=ttl)
        body |= _given(gateway=gateway and asdict(gateway))
        created = await self._creator.create(body | container, idempotency_key)
        if container:
            try:
                await _wait_until_launched(created)
            except BaseException:
                if idempotency_key is None:
                    await discard(created)
                raise
        return created

    async def templates(self) -> list[Template]:
        """The operator's templates that this tenant may use."""
        answer = await self._http.json(Request("GET", "/api/templates"))
        return [Template.parse(record) for record in answer["templates"]]

    async def list(
        self,
        *,
        name: str | None = None,
        namespace: str | None = None,
        labels: Mapping[str, str] | None = None,
        status: str | None = None,
        page_size: int | None = None,
    ) -> AsyncIterator[InstanceRecord]:
        """Every instance that matches, fetched a page at a time."""
        query = {
            "name": name,
            "namespace": namespace,
            "label": [f"{key}={value}" for key, value in (labels or {}).items()],
            "status": status,
        }
        after = None
        while True:
            request = Request("GET", "/api/agent", {**query, "limit": page_size, "after": after})
            page = await self._http.json(request)
            for record in page["instances"]:
                yield InstanceRecord.parse(record)
            if (after := page.get("next")) is None:
                return

    async def create_join_key(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        max_instances: int | None = None,
        ttl: int | None = None,
        gateway: Gateway | None = None,
    ) -> JoinKey:
        """One `join` string for many sandboxes, each of which becomes an instance of its own."""
        body = _given(labels=dict(labels or {}), max_instances=max_instances, ttl=ttl)
        body |= _given(gateway=gateway and asdict(gateway))
        answer = await self._http.json(Request("POST", "/api/join-keys", json=body))
        return JoinKey.parse(body | answer)

    async def join_keys(self) -> AsyncIterator[JoinKey]:
        """The tenant's keys, without their join strings."""
        for key in (await self._http.json(Request("GET", "/api/join-keys")))["keys"]:
            yield JoinKey.parse(key)

    async def delete_join_key(self, key_id: str) -> None:
        await self._http.json(Request("DELETE", f"/api/join-keys/{UUID(key_id)}"))

    async def mint_token(
        self,
        *,
        ttl: float | str,
        instance: str | None = None,
        scopes: str | Iterable[str] | None = None,
        path: str | None = None,
    ) -> MintedToken:
        """A token no wider than this client's, that ends no later. `instance` is an ID.

        With an absolute `path`, it can only download that file.
        """
        scope = scopes if scopes is None or isinstance(scopes, str) else " ".join(scopes)
        body = {"ttl": ttl, "instance": instance, "scope": scope, "path": path}
        return MintedToken.parse(await self._http.json(Request("POST", "/api/tokens", json=body)))

    async def revoke_token(self, jti: str) -> None:
        """Ends that token and all that were minted from it."""
        await self._http.json(Request("POST", "/api/tokens/revoke", json={"jti": jti}))

    async def revoke_tokens(self, *, before: datetime | float, tenant: str | None = None) -> None:
        """Ends all that were issued before then, this client's too. The operator names `tenant`."""
        seconds = before.timestamp() if isinstance(before, datetime) else before
        body = {"before": seconds, "tenant": tenant}
        await self._http.json(Request("POST", "/api/tokens/revoke", json=body))

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


async def _wait_until_launched(instance: AsyncInstance) -> None:
    try:
        await instance.wait_until_running()
    except ApiError as error:
        # A short `idle_stop` can pass between two looks, and a repeated key gives an old instance.
        if error.reason != "instance_stopped":
            raise


def _given(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, {})}
