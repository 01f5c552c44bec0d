"""Checks a value against a JSON schema with jsonschema, which comes with vLLM."""

from __future__ import annotations

import json
import sys


def broken_rule(schema: object, value: object) -> str | None:
    """Returns only the rule's keyword, because the rest is the user's text. A schema that is not valid breaks none."""
    import jsonschema
    import referencing.exceptions

    if not isinstance(schema, dict):
        return None
    try:
        # With a registry of our own, a reference to a URL is not fetched.
        jsonschema.validate(value, schema, registry=referencing.Registry())
    except jsonschema.ValidationError as error:
        return str(error.validator)
    except (jsonschema.SchemaError, referencing.exceptions.Unresolvable):
        return None
    return None


def check_from_standard_input() -> None:
    print(json.dumps([broken_rule(schema, value) for schema, value in json.load(sys.stdin)]))
