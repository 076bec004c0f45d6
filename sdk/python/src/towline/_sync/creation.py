# Written by generate.py from _async/creation.py. Edit that file.
"""The request that creates an instance: never two for one call, and no option ignored."""

from contextlib import suppress
from uuid import uuid4

from .._errors import NO_ROUTE, ApiError, TowlineError, too_old
from .._models import Json
from .._runtime import sync_shielded
from .http import Http, Request, idempotency
from .instance import CreatedInstance
from .retry import RetryPolicy, is_transient


class Creator:
    def __init__(self, http: Http) -> None:
        self._http = http
        self._honours_keys = False

    def create(self, body: Json, key: str | None) -> CreatedInstance:
        headers = idempotency(str(uuid4()) if key is None else key)
        request = Request("POST", "/api/agent", headers=headers, json=body)
        answer = self._send_until_answered(request)
        if answer is None:
            if key is not None:
                raise too_old(["idempotency_key"])
            # By the time that the answer said so, the container could have used the network.
            if "network" in body.get("runtime_spec", {}):
                raise too_old(["network"])
            if "gateway" in body:
                raise too_old(["gateway"])
            answer = self._http.json(request)
        created = CreatedInstance(self._http, answer["instance_id"], answer["join"])
        if ignored := answer.get("ignored"):
            discard(created)
            raise too_old(ignored)
        return created

    def _send_until_answered(self, request: Request) -> Json | None:
        """Sends nothing, and returns `None`, if the frontend would ignore the key."""
        retry, has_failed = RetryPolicy(self._http.resume_timeout), False
        # The failure of a try that may have created the instance.
        lost: TowlineError | None = None
        while True:
            try:
                self._honours_keys = self._honours_keys or self._ask_frontend()
                if not self._honours_keys:
                    break
                try:
                    return self._http.json(request)
                except TowlineError as error:
                    lost = lost if error.reason == "unreachable" else error
                    raise
            except TowlineError as error:
                if error.reason == "unreachable" and not has_failed:
                    raise
                retry.wait_or_raise(lost if lost and error.reason == "unreachable" else error)
            # What comes back after a failure may be an older frontend.
            self._honours_keys, has_failed = False, True
        if lost:
            raise lost
        return None

    def _ask_frontend(self) -> bool:
        """Whether it honours `Idempotency-Key` here. That came in one release with templates."""
        try:
            self._http.json(Request("GET", "/api/templates"))
        except ApiError as error:
            # A proxy in front may pass only the routes that it knows.
            if error.reason in NO_ROUTE and not is_transient(error):
                return False
            raise
        return True


def discard(created: CreatedInstance) -> None:
    """Deletes an instance that its caller never gets, and so could not delete."""
    with suppress(TowlineError):
        sync_shielded(created.delete)
