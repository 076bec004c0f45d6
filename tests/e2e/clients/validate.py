"""Checks an OpenAPI document, answers against it, and a page of metrics, whose names it prints."""

import json
import sys
from pathlib import Path

from openapi_schema_validator import OAS31Validator
from openapi_spec_validator import validate
from prometheus_client.openmetrics.parser import text_string_to_metric_families

document, answers, metrics = (Path(name).read_text() for name in sys.argv[1:])
document = json.loads(document)
validate(document)

responses = {
    operation["operationId"]: operation["responses"]
    for item in document["paths"].values()
    for key, operation in item.items()
    if key != "parameters"
}
for operation, status, body in json.loads(answers):
    response = responses[operation][str(status) if status < 400 else f"{status // 100}XX"]
    schema = response["content"]["application/json"]["schema"]
    # The document lets answers grow, but every field of today's must be in it.
    schema = {**schema, "properties": {"code": {}, **schema.get("properties", {})}}
    schema |= {"unevaluatedProperties": False, "components": document["components"]}
    OAS31Validator(schema, format_checker=OAS31Validator.FORMAT_CHECKER).validate(body)

print(*(family.name for family in text_string_to_metric_families(metrics)))
