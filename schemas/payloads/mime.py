"""The mime type of an offloaded asset."""

from collections.abc import Mapping
from typing import Any

_OFFICE = "application/vnd.openxmlformats-officedocument"
# `mimetypes` differs from one machine and Python version to the next, and a fold must not.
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
    """For an `asset.offloaded` payload: the type that it names, else its extension's, else plain bytes."""
    for known in (asset.get("mime_type"), asset.get("mimeType")):
        if isinstance(known, str) and known.strip():
            return known
    for name in (asset.get("s3_key"), asset.get("filename")):
        if isinstance(name, str) and "." in name and (found := _BY_EXTENSION.get(name.rpartition(".")[2].lower())):
            return found
    return "application/octet-stream"
