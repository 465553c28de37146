"""What the routes take and answer. Quantities are decimal strings with exactly the ledger's scale of places."""

from datetime import date, datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from schemas.generation import AttemptStatus, State

MAX_PAGE_ROWS = 10_000
PAGE_ROWS = 1_000

KeyPart = Annotated[
    str, Meta(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$(?!\n)", description="Exact text.")
]
MaxAge = Annotated[
    str,
    Meta(
        pattern=r"^[0-9]{1,9}(\.[0-9]{1,9})?(ms|s|m|h|d)?$(?!\n)",
        description="Refuse a generation older than this, such as 90s or 26h. A bare number is seconds.",
    ),
]


class Query(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A misspelt parameter is refused, as it would otherwise get the answer to another question."""


class BalanceQuery(Query, frozen=True, kw_only=True):
    item: KeyPart
    location: KeyPart
    on: Annotated[date, Meta(description="Default: after every movement.")] | None = None
    max_age: MaxAge | None = None


class PageQuery(Query, frozen=True, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_ROWS)] = PAGE_ROWS
    cursor: Annotated[str, Meta(description="The last page's `next_cursor`. It carries the filters.")] | None = None
    max_age: MaxAge | None = None


class AlertsQuery(PageQuery, frozen=True, kw_only=True):
    item: KeyPart | None = None
    location: KeyPart | None = None
    first: Annotated[date, Meta(description="The first day.")] | None = msgspec.field(default=None, name="from")
    last: Annotated[date, Meta(description="The last day.")] | None = msgspec.field(default=None, name="to")


class BalancesQuery(AlertsQuery, frozen=True, kw_only=True):
    on: Annotated[date, Meta(description="One carried-forward row per key, in place of `from` and `to`.")] | None = None


class PostureQuery(Query, frozen=True, kw_only=True):
    tier: Literal["default", "restricted"] = "default"


class Answer(msgspec.Struct):
    ledger: str
    generation: int
    digest: str
    age_s: Annotated[float, Meta(description="Seconds since `confirmed_at`.")]
    confirmed_at: Annotated[datetime, Meta(description="When the generation last equalled the source.")]
    changed_at: Annotated[datetime, Meta(description="When its data last changed.")]


class Balance(Answer):
    item: str
    location: str
    on: date | None
    close: str
    carried_from: Annotated[date | None, Meta(description="The last day with a movement; null for the opening.")]
    alert: bool


class Row(msgspec.Struct, gc=False):
    item: str
    location: str
    day: date
    close: str
    alert: bool


class Page(Answer):
    next_cursor: Annotated[str | None, Meta(description="Null on the last page.")]
    rows: list[Row]


class ReportPage(Answer):
    next_cursor: Annotated[str | None, Meta(description="Null on the last page.")]
    report: str
    columns: dict[str, str]
    rows: list[dict[str, str | bool | None]]


class Status(msgspec.Struct):
    status: Literal["ok"] = "ok"


class RefreshHealth(msgspec.Struct):
    last_success: datetime | None
    consecutive_failures: int
    serving_last_good: bool


class SourcePosture(msgspec.Struct, omit_defaults=True):
    name: str
    mode: str
    refresh: str
    refresh_health: RefreshHealth | None = None


class LedgerPosture(msgspec.Struct, omit_defaults=True):
    ledger: str
    state: State
    generation: int | None
    digest: str | None
    age_s: float | None
    changed_at: datetime | None
    held: Annotated[bool, Meta(description="Rolled back: refreshes leave it alone until someone publishes.")]
    deployment: int
    assets: dict[str, State]
    sources: list[SourcePosture]
    refresh_health: Annotated[RefreshHealth | None, Meta(description="Of a ledger without sources.")] = None


class Posture(msgspec.Struct):
    tier: Literal["default", "restricted"]
    version: str
    ledgers: list[LedgerPosture]


class ReloadedSource(msgspec.Struct):
    ledger: str
    source: str
    status: str
    message: str | None = None
    new: int | None = None
    amended: int | None = None
    cancelled: int | None = None
    unchanged: int | None = None
    skipped: int | None = None


class ReloadedLedger(msgspec.Struct):
    ledger: str
    status: AttemptStatus
    message: str | None
    previous: int | None
    generation: Annotated[int | None, Meta(description="`latest`, afterwards.")]


class Reload(msgspec.Struct):
    sources: list[ReloadedSource]
    ledgers: list[ReloadedLedger]
