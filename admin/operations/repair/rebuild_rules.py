"""Which changes of rules a rebuild refuses."""

from collections.abc import Iterable

from schemas.decoding import Decoder
from schemas.errors import AmendsError
from schemas.records import Records
from schemas.rules import Rules
from schemas.text import printable

MAX_NAMED = 5


class RuleChange:
    def __init__(self, old: Rules, new: Rules) -> None:
        if new.ledger != old.ledger:
            raise AmendsError(
                f"The definition is that of the ledger {new.ledger}, and the manifest's is {old.ledger}. "
                "A rebuild keeps the ledger: name the right files."
            )
        if new.partitions != old.partitions:
            raise AmendsError(
                f"The definition says {new.partitions} partitions, and the source has {old.partitions}. The count "
                f"can't change: set partitions = {old.partitions}."
            )
        self._old, self._new = old, new

    def check(self, source: Iterable[Records]) -> None:
        """Reads `source` to its end, unless a file load forbids the change."""
        old, new, may_reject = Decoder(self._old), Decoder(self._new), self._may_reject()
        count, named = 0, list[str]()
        for records in source:
            if self._new.timezone != self._old.timezone:
                self._check_not_from_file(records)
            if may_reject and (rejects := new.records(records)[1]):
                accepted = set(old.records(records)[0].offset.tolist())
                lost = [reject for reject in rejects if reject.offset in accepted]
                count += len(lost)
                named += [
                    f"{records.partition}:{reject.offset} {reject.reason} ({printable(reject.detail)})"
                    for reject in lost[: MAX_NAMED - len(named)]
                ]
        if count:
            raise AmendsError(
                f"The new rules would reject {count} of the records that the old ones accept, such as "
                f"{'; '.join(named)}. Change the definition so that it takes them."
            )

    def _may_reject(self) -> bool:
        """Thresholds, openings and further keys can't, which spares the commonest changes the decoding."""
        old, new = self._old, self._new
        keeps_keys = new.defaults is not None or (old.defaults is None and old.keys.keys() <= new.keys.keys())
        return not keeps_keys or (old.origin, old.timezone, old.scale) != (new.origin, new.timezone, new.scale)

    def _check_not_from_file(self, records: Records) -> None:
        from pipeline.sources.records import any_from_file

        if any_from_file(records):
            raise AmendsError(
                f"The time zone can't change to {self._new.timezone}: a file source has been loaded, and its local "
                f"times were read in {self._old.timezone}. Load the files into a new ledger in the new zone."
            )
