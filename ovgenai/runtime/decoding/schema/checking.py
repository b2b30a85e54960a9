"""Validates a finished answer against the parts of its JSON schema that no grammar can enforce."""

import json
from functools import reduce
from typing import Any

from ovgenai.errors import InputError
from ovgenai.runtime.decoding.schema.formats import CHECKS
from ovgenai.runtime.decoding.schema.parts import called, field_name, step, walk

_REMEDIES = {
    "uniqueItems": "Ask for no repeats in the prompt, or take a plain list and drop them yourself",
    "oneOf": "Use anyOf, or give each branch a const of its own",
}
_REMEDY = "State the rule in the prompt or the field's description, or loosen it"


class SchemaChecker:
    """It reads nothing but the schema: a `$ref` to a URL or a file is refused."""

    def __init__(self, schema: dict[str, Any]) -> None:
        """Raises ValueError, with the field at fault, for what is not a JSON schema."""
        import jsonschema_rs

        try:
            self._validator = jsonschema_rs.validator_for(schema, CHECKS, validate_formats=True, offline=True)
        except jsonschema_rs.ValidationError as error:
            for place, part in walk(schema):
                if isinstance(target := part.get("$ref"), str) and _is_missing(target, error.message):
                    raise ValueError(
                        f"{field_name(place)} refers to {target}, which is not in the schema, and nothing is "
                        "fetched. Put its definition in $defs."
                    ) from None
            place = tuple(error.instance_path)
            keyword = next((f"the {key} of " for key in reversed(place) if isinstance(key, str)), "")
            raise ValueError(f"{keyword}{field_name(place)} is wrong: {error.message:.200}. Correct it.") from None

    def check(self, text: str) -> None:
        import jsonschema_rs

        try:
            self._validator.validate(json.loads(text))
        except json.JSONDecodeError:
            return  # cut by a stop string, which its caller deals with
        except jsonschema_rs.ValidationError as error:
            keyword, path = error.kind.name, reduce(step, error.instance_path, "")
            raise InputError(
                f"The model broke the rule {keyword} of {called(path)}, which can only be checked afterwards: "
                f"{error.message:.200}. {_REMEDIES.get(keyword, _REMEDY)}."
            ) from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"The answer cannot be checked: {error}. Bound the schema's numbers and lists.") from None


def _is_missing(target: str, message: str) -> bool:
    document, _, pointer = target.partition("#")
    return f"{document or pointer}'" in message and bool(document or pointer)
