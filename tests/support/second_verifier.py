"""A verifier of bundles that follows docs/integrity.md and docs/hash.md, and imports nothing of turnlog."""

import json
import re
from hashlib import sha256

from cryptography.hazmat.primitives.serialization import load_pem_public_key


def check(bundle, public_keys):
    """Returns the number of rows, or raises."""
    header, *body, proof = map(json.loads, bundle.splitlines())
    assert (header["format"], proof["kind"]) == ("turnlog.bundle.v1", "proof")
    chat = header["tenantId"], header["chatId"]
    artifacts = {sha256(line["text"].encode()).hexdigest() for line in body if line["kind"] == "artifact"}
    manifests = {
        "sha256:"
        + sha256(json.dumps(json.loads(line["text"]), sort_keys=True, separators=(",", ":")).encode()).hexdigest()
        for line in body
        if line["kind"] == "manifest"
    }
    rows = [line for line in body if line["kind"] == "row"]
    number, head = 0, bytes(32)
    if rows[0]["type"] in ("turnlog.erased", "turnlog.expired"):
        number, head = rows[0]["sequenceNumber"] - 1, bytes.fromhex(rows[0]["prevHash"])
    for row in rows:
        number += 1
        assert (row["sequenceNumber"], row["prevHash"]) == (number, head.hex())
        fields = [
            "turnlog.row.v1",
            *chat,
            number,
            *map(row.get, ("id", "type", "createdAtUs", "severity", "actorType")),
        ]
        fields += [text for pair in sorted(row["attributes"].items()) for text in pair]
        assert not any("\0" in str(field) for field in fields)
        head = sha256(
            head + "".join(f"{field}\0" for field in fields).encode() + sha256(row["payload"].encode()).digest()
        ).digest()
        assert row["rowHash"] == head.hex()
        assert row["attributes"].get("manifest_hash") in {None, *manifests}
        offloaded = json.loads(row["attributes"].get("offloaded", '{"artifacts": []}'))
        assert all(digest in artifacts for _, digest in offloaded["artifacts"])

    text = proof["checkpoint"]["statement"]
    statement = json.loads(text)
    keys = map(load_pem_public_key, re.findall(rb"-----BEGIN.*?END PUBLIC KEY-----", public_keys, re.DOTALL))
    [key] = [key for key in keys if sha256(key.public_bytes_raw()).hexdigest()[:16] == statement["keyId"]]
    key.verify(bytes.fromhex(proof["checkpoint"]["signature"]), text.encode())
    node = sha256("".join(f"\0{field}" for field in (*chat, number, head.hex(), proof["salt"])).encode()).digest()
    for sibling in proof["path"]:
        node = sha256(b"\1" + b"".join(sorted([node, bytes.fromhex(sibling)]))).digest()
    assert (statement["format"], statement["root"]) == ("turnlog.checkpoint.v1", node.hex())
    return len(rows)
