"""A pydantic model's JSON schema, with what pydantic demands of a value but leaves out of its schema."""

import sys
from typing import Any

from pydantic import BaseModel, PydanticUserError
from pydantic.json_schema import GenerateJsonSchema

from ovgenai.errors import InputError
from ovgenai.runtime.decoding.schema.relaxing import require_tags

_MOST_PLACES = 6
_NUMBER = r"^-?[0-9]+(\.[0-9]+)?$"
_KEYS: dict[str, dict[str, Any]] = {
    "integer": {"pattern": "^(0|-?[1-9][0-9]*)$"},
    "number": {"pattern": _NUMBER},
    "boolean": {"enum": ["true", "false"]},
}


def schema_of(model: Any) -> dict[str, Any]:
    """A model that overrides `model_json_schema` is taken at its word."""
    is_plain = getattr(model.model_json_schema, "__func__", None) is vars(BaseModel)["model_json_schema"].__func__
    try:
        if not is_plain:
            return model.model_json_schema()
        return require_tags(model.model_json_schema(schema_generator=_Generator))
    except PydanticUserError as error:
        raise InputError(f"schema has a field that JSON cannot hold: {error.message}. Give it another type.") from error


class _Generator(GenerateJsonSchema):
    def dict_schema(self, schema: Any) -> dict[str, Any]:
        described = super().dict_schema(schema)
        keys = self.generate_inner(schema["keys_schema"]) if "keys_schema" in schema else {}
        if "patternProperties" in described:
            described.setdefault("additionalProperties", False)
        elif names := {"enum": keys["enum"]} if "enum" in keys else _KEYS.get(keys.get("type", "")):
            described.setdefault("propertyNames", dict(names))
        return described

    def json_schema(self, schema: Any) -> dict[str, Any]:
        return super().json_schema(schema) | {"format": "json-string"}

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        """Describes a Decimal only as a number, on which its bounds are stated. As a string it could be any text."""
        described = super().decimal_schema(schema)
        number = next((each for each in described.get("anyOf", ()) if each.get("type") == "number"), described)
        places = schema.get("decimal_places")
        if places is not None and places <= _MOST_PLACES:
            number.setdefault("multipleOf", float(f"1e-{places}"))
            digits = schema.get("max_digits")
            if digits is not None and digits <= sys.float_info.dig:
                bound = 10 ** (digits - places)
                number["exclusiveMaximum"] = min(number.get("exclusiveMaximum", bound), bound)
                number["exclusiveMinimum"] = max(number.get("exclusiveMinimum", -bound), -bound)
        return number
