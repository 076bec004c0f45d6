# Written by generate.py from _async/client.py. Edit that file.
"""The entry point: a frontend, and the instances that a token reaches there."""

import ssl
from collections.abc import Iterator, Mapping

import httpx

from .._address import authorization, frontend_url, is_instance_id
from .._errors import ApiError, TowlineError
from .._models import InstanceRecord
from .http import Http, Request
from .instance import CreatedInstance, Instance


class Client:
    """`url` and `token` default to `TOWLINE_URL` and `TOWLINE_TOKEN`.

    `timeout` bounds each silence on a connection, in seconds, but never a turn. `resume_timeout`
    is how long a cut stream of events keeps trying to go on.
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
        client = httpx.Client(
            base_url=frontend_url(url),
            headers=authorization(token),
            verify=verify or True,
            follow_redirects=False,
            # With a cap, long turns could hold every connection and keep out their own answers.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
        )
        self._http = Http(client, timeout, resume_timeout)

    def instance(self, id_or_name: str, *, namespace: str | None = None) -> Instance:
        """An ID needs no request, so it works with a token that may not list instances."""
        if is_instance_id(id_or_name):
            return Instance(self._http, id_or_name.lower())
        if not id_or_name:
            raise ValueError("the instance's ID or name is empty")
        found = [record for record in self.list(name=id_or_name, namespace=namespace)]
        if not found:
            raise ApiError(f"instance not found: {id_or_name}", "instance_not_found", 404)
        if len(found) > 1:
            choices = ", ".join(f"{record.id} in {record.namespace}" for record in found)
            message = f"several instances are named {id_or_name}; pick one of {choices}"
            raise TowlineError(message, "ambiguous_name")
        return Instance(self._http, found[0].id)

    def create(
        self,
        name: str | None = None,
        *,
        namespace: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> CreatedInstance:
        """Registers an instance. Start an executor with its `join` string."""
        body = {"name": name, "namespace": namespace, "labels": dict(labels or {})}
        answer = self._http.json(Request("POST", "/api/agent", json=body))
        return CreatedInstance(self._http, answer["instance_id"], answer["join"])

    def list(
        self,
        *,
        name: str | None = None,
        namespace: str | None = None,
        labels: Mapping[str, str] | None = None,
        status: str | None = None,
        page_size: int | None = None,
    ) -> Iterator[InstanceRecord]:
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
            page = self._http.json(request)
            for record in page["instances"]:
                yield InstanceRecord.parse(record)
            if (after := page.get("next")) is None:
                return

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
