"""What people are shown of a result that is too wide for a terminal. Its JSON has the rest."""

from collections.abc import Iterable

from admin.cli.output import Document

_CHECK = "name", "asset", "status", "message"


def publication(result: Document) -> Document:
    attempts = _columns(result["attempts"], "ledger", "status", "previous", "latest", "generation", "verification")
    checks = [check for attempt in result["attempts"] for check in attempt["checks"]]
    sources = result.get("sources", [])
    filled = [name for name in (sources[0] if sources else ()) if any(row[name] not in (None, []) for row in sources)]
    return {
        **(attempts[0] | {"digest": result["digest"]} if len(attempts) == 1 else {"ledgers": attempts}),
        "sources": _columns(sources, *(name for name in filled if name not in ("message", "notes"))),
        "notes": [f"{row['source']}: {note}" for row in sources for note in row["notes"] or ()],
        "failures": [row["message"] for row in sources if row["message"]][1:],  # the first is the command's error
        "checks": _columns(checks, *_CHECK),
        **_samples(checks),
    }


def assets(result: Document) -> Document:
    states, failed = result.pop("assets"), result.pop("failed_check", None)
    tables = {
        "checks": _CHECK,
        "generations": ("generation", "status", "retained", "kept_as", "namespace", "created_at"),
        "attempts": ("at", "status", "error_class", "generation", "message"),
        "history": ("at", "who", "what", "from", "to"),
    }
    return {
        **{name: value for name, value in result.items() if name not in tables},
        "assets": _columns(states, "asset", "generation", "status", "quarantined", "rows", "age_s", "last_attempt"),
        "causes": _columns((state for state in states if state["cause"]), "asset", "cause"),
        **_samples([failed] if failed else []),
        **{title: _columns(result.get(title, []), *names) for title, names in tables.items()},
    }


def deployment(result: Document) -> Document:
    return result | {"attempt": None}


def inspection(result: Document) -> Document:
    names = "partition", "source_end", "frontier", "view_frontier", "lag", "epoch", "owner", "view_owner"
    return result | {"partitions": _columns(result["partitions"], *names)}


def explanation(result: Document) -> Document:
    versions = "txn_id", "revision", "qty", "valid_time", "offset"
    return result | {
        "movements": _columns(result["movements"], *versions),
        "revisions": _events(result["revisions"], "txn_id", "rev", "day", "qty", "change", "close", "arrived"),
        "conflicts": _events(result["conflicts"], *versions),
    }


def exclusions(result: Document) -> Document:
    for row in (*result["rejects"], *result["conflicts"]):
        del row["content"]
    return result


def exclusion(result: Document) -> Document:
    names = "revision", "qty", "valid_time", "offset", "arrived"
    return result | {"events": _events(result.get("events", []), *names)}


def _events(rows: list[Document], *names: str) -> list[Document]:
    return _columns((row | {"qty": row["qty"] or "cancelled", "rev": row["revision"]} for row in rows), *names)


def _samples(checks: list[Document]) -> Document:
    return {f"{check['name']}: sample": check["sample"] for check in checks if check["sample"]}


def _columns(rows: Iterable[Document], *names: str) -> list[Document]:
    return [{name: row[name] for name in names} for row in rows]
