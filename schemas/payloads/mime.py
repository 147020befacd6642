"""Finds the mime type of an offloaded asset."""

from collections.abc import Mapping
from typing import Any

_OFFICE = "application/vnd.openxmlformats-officedocument"
# The table of `mimetypes` differs from one machine and Python version to the next, and a fold must not.
_BY_EXTENSION = {
    **{name: f"text/{name}" for name in ("css", "csv", "html")},
    **{name: f"image/{name}" for name in ("avif", "bmp", "gif", "heic", "jpeg", "png", "tiff", "webp")},
    **{name: f"application/{name}" for name in ("json", "pdf", "rtf", "sql", "toml", "xml", "yaml", "zip")},
    **{name: f"audio/{name}" for name in ("aac", "flac", "ogg", "wav")},
    **{name: f"video/{name}" for name in ("mp4", "webm")},
    **dict.fromkeys(("txt", "log"), "text/plain"),
    "doc": "application/msword",
    "docx": f"{_OFFICE}.wordprocessingml.document",
    "gz": "application/gzip",
    "htm": "text/html",
    "jpg": "image/jpeg",
    "js": "text/javascript",
    "jsonl": "application/x-ndjson",
    "m4a": "audio/mp4",
    "md": "text/markdown",
    "mov": "video/quicktime",
    "mp3": "audio/mpeg",
    "parquet": "application/vnd.apache.parquet",
    "pptx": f"{_OFFICE}.presentationml.presentation",
    "py": "text/x-python",
    "svg": "image/svg+xml",
    "tar": "application/x-tar",
    "tif": "image/tiff",
    "tsv": "text/tab-separated-values",
    "xls": "application/vnd.ms-excel",
    "xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    "yml": "application/yaml",
}


def mime_type_of(asset: Mapping[str, Any]) -> str:
    """Return the mime type for the payload of an `asset.offloaded` event.

    It is the type that the payload names, or else that of the extension of its `s3_key` or `filename`, or else
    `application/octet-stream`.
    """
    for field in ("mime_type", "mimeType"):
        named_type = asset.get(field)
        if isinstance(named_type, str) and named_type.strip():
            return named_type
    for field in ("s3_key", "filename"):
        extension = _extension_of(asset.get(field))
        if extension in _BY_EXTENSION:
            return _BY_EXTENSION[extension]
    return "application/octet-stream"


def _extension_of(name: object) -> str:
    """Return a file name's extension in lower case, or an empty string if it has none."""
    if not isinstance(name, str) or "." not in name:
        return ""
    _stem, _dot, extension = name.rpartition(".")
    return extension.lower()
