"""This module reads turnlog's Avro schemas with the `avro` package."""

import json
from importlib.resources import files

import avro.schema

from turnlog.schemas.avro.codec import load_schema


def schema_names():
    """Return the name of each of the package's schemas, such as `event.v1`."""
    names = [file.name for file in files("turnlog.schemas.avro").iterdir()]
    return sorted(name.removesuffix(".avsc") for name in names if name.endswith(".avsc"))


def current_schema(name):
    """Parse one of the package's own schema files."""
    return avro.schema.parse(json.dumps(load_schema(name)))


def canonical(schema):
    """Return the schema in Avro's canonical form."""
    # That form writes {"type": "long"} as "long". The avro package forgets to, after a logical type.
    return avro.schema.parse(schema.canonical_form.replace('{"type":"long"}', '"long"'))
