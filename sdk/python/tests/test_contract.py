"""The models and the retry rule agree with the frontend's OpenAPI document."""

from dataclasses import fields, is_dataclass
from typing import get_args

import httpx
import pytest
from towline import ApiError, _commands, _launch, _models, _ports
from towline._async import retry as async_retry
from towline._commands import Completed, Output, ProcessRecord
from towline._launch import Snapshot, Stats, Template
from towline._models import (
    FileItem,
    Gateway,
    Info,
    InstanceRecord,
    JoinKey,
    Match,
    MintedToken,
    Reply,
    Session,
)
from towline._ports import ListeningPort, Preview
from towline._sync import retry as sync_retry

# Each model, with the operation that answers with it, the way down to it in that answer, and the
# fields that it leaves out on purpose. No model keeps `code`.
MODELS = {
    InstanceRecord: ("get_instance", ["instance"], {"tenant", "created_at", "join_key"}),
    JoinKey: ("list_join_keys", ["keys", 0], {"tenant", "instances", "created_at", "expires_at"}),
    Gateway: ("set_gateway", ["gateway"], set()),
    MintedToken: ("mint_token", [], set()),
    Info: ("get_agent_info", [], set()),
    FileItem: ("describe_file", ["item"], {"type"}),
    Match: ("search_files", ["matches", 0], set()),
    Reply: ("send_input", [], {"status", "warning", "session.session_id"}),
    Session: ("get_session", [], {"error", "warning", "files"}),
    Completed: ("run_command", [], set()),
    ProcessRecord: ("get_process", ["process"], set()),
    Output: ("read_output", [], set()),
    ListeningPort: ("list_ports", ["ports", 0], set()),
    Preview: ("list_previews", ["previews", 0], set()),
    Snapshot: ("list_snapshots", ["snapshots", 0], {"tenant"}),
    Template: ("list_templates", ["templates", 0], set()),
    Stats: ("get_stats", [], set()),
}
# A model that also reads a second answer, and so may ask for the fields of either.
ALSO_FROM = {JoinKey: "create_join_key", Preview: "create_preview"}
SAMPLES = {"string": "2030-01-02T03:04:05+00:00", "integer": 1, "number": 1.5, "boolean": True}


@pytest.fixture(scope="module")
def document(frontend):
    return httpx.get(f"{frontend.url}/openapi.json", trust_env=False).raise_for_status().json()


class Schema:
    """One schema of the document, seen through its references and its choice of null."""

    def __init__(self, document, schema):
        self.document, self.is_nullable = document, False
        while True:
            if "$ref" in schema:
                schema = document["components"]["schemas"][schema["$ref"].rsplit("/", 1)[1]]
            elif choices := schema.get("anyOf") or schema.get("oneOf"):
                self.is_nullable |= {"type": "null"} in choices
                schema = next(choice for choice in choices if choice != {"type": "null"})
            else:
                break
        types = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
        self.is_nullable |= "null" in types
        self.type = next(name for name in types if name != "null")
        self.fields, self.required = schema.get("properties", {}), schema.get("required", [])
        self._items = schema.get("items")

    @classmethod
    def answer(cls, document, operation_id):
        for item in document["paths"].values():
            for operation in item.values():
                if isinstance(operation, dict) and operation["operationId"] == operation_id:
                    content = operation["responses"]["200"]["content"]
                    return cls(document, content["application/json"]["schema"])
        raise LookupError(operation_id)

    def __getitem__(self, step):
        return Schema(self.document, self._items if step == 0 else self.fields[step])

    def sample(self, reads, name="", *, least=False):
        """A value with every field, or with the `least` that the schema allows."""
        if least and self.is_nullable:
            return None
        if self.type == "array":
            return [self[0].sample(reads, name, least=least)]
        if self.type != "object":
            return SAMPLES[self.type]
        prefix = f"{name}." if name else ""
        keys = self.required if least else self.fields
        values = {key: self[key].sample(reads, prefix + key, least=least) for key in keys}
        return Spy(values, prefix, reads)

    def names(self, prefix=""):
        """The dotted names of its fields, at every depth."""
        if self.type == "array":
            yield from self[0].names(prefix)
        for key in self.fields:
            yield prefix + key
            yield from self[key].names(f"{prefix}{key}.")


class Spy(dict):
    """Adds the dotted name of each field that is asked for to `reads`."""

    def __init__(self, values, prefix, reads):
        super().__init__(values)
        self._prefix, self._reads = prefix, reads

    def __getitem__(self, key):
        self._reads.add(self._prefix + key)
        return super().__getitem__(key)

    def get(self, key, default=None):
        self._reads.add(self._prefix + key)
        return super().get(key, default)


def schema_of(document, model):
    operation, steps, _ = MODELS[model]
    schema = Schema.answer(document, operation)
    for step in steps:
        schema = schema[step]
    return schema


def reads_of(document, model):
    reads = set()
    model.parse(schema_of(document, model).sample(reads))
    return reads


def assert_none_only_where_declared(value):
    for item in value if isinstance(value, list) else [value]:
        for field in fields(item) if is_dataclass(item) else []:
            held = getattr(item, field.name)
            assert held is not None or type(None) in get_args(field.type), field.name
            assert_none_only_where_declared(held)


def test_every_model_that_parses_an_answer_is_checked():
    defined = [
        it for module in (_commands, _launch, _models, _ports) for it in vars(module).values()
    ]
    assert {it for it in defined if is_dataclass(it) and hasattr(it, "parse")} == MODELS.keys()


@pytest.mark.parametrize("model", MODELS)
def test_a_model_reads_only_fields_that_the_schema_has(document, model):
    known = set(schema_of(document, model).names())
    if model in ALSO_FROM:
        known.update(Schema.answer(document, ALSO_FROM[model]).names())
    assert reads_of(document, model) - known == set()


@pytest.mark.parametrize("model", MODELS)
def test_a_model_takes_nothing_optional_or_nullable_as_certain(document, model):
    schemas = [schema_of(document, model)]
    if model in ALSO_FROM:
        schemas.append(Schema.answer(document, ALSO_FROM[model]))
    for schema in schemas:
        assert_none_only_where_declared(model.parse(schema.sample(set(), least=True)))


@pytest.mark.parametrize("model", MODELS)
def test_a_model_leaves_out_only_the_listed_fields(document, model):
    reads = reads_of(document, model)
    # An object that is read but never looked into is kept whole.
    opened = {"", *(name.rpartition(".")[0] for name in reads)}
    names = {name for name in schema_of(document, model).names() if name != "code"}
    assert {name for name in names - reads if name.rpartition(".")[0] in opened} == MODELS[model][2]


@pytest.mark.parametrize("retry", [sync_retry, async_retry], ids=["sync", "async"])
def test_the_reasons_that_are_retried_are_those_marked_transient(document, retry):
    reasons = document["x-reasons"]
    errors = [ApiError("", it["reason"], it["code"]) for it in reasons]
    marked = {it["reason"] for it in reasons if it["transient"]}
    assert marked
    assert {error.reason for error in errors if retry.is_transient(error)} == marked
    assert set(retry._CUT_REASONS) <= marked
