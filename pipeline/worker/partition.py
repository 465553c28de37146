"""A partition that this worker owns: taking it over, and committing to it."""

from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from pipeline.daemons import epochs
from pipeline.daemons.group import Start
from pipeline.daemons.lifecycle import Session
from pipeline.ledger.balances import KeyState
from pipeline.ledger.messages import Messages
from pipeline.ledger.revisions import sift
from pipeline.plumbing import database
from pipeline.worker.batch import Batch
from pipeline.worker.store import SQL, Store
from schemas.columns import Events
from schemas.records import Witness

# A commit's keys are restated a group at a time, which bounds memory. The bound on a commit is for its duration.
MAX_DAYS_PER_GROUP = 100_000
MAX_DAYS_PER_COMMIT = 5_000_000


class _TooMuchOutput(Exception):
    pass


class OwnedPartition:
    def __init__(self, session: Session, number: int, topic_limit_bytes: int) -> None:
        self.number = number
        self._session = session
        self._id = session.namespace.partition_ids[number]
        self._store = Store(session.connection, self._id)
        self._topic_limit_bytes = topic_limit_bytes
        self.epoch, self.frontier, records, checksum, self.version, *last = epochs.claim(session, SQL, number)
        self._witness = Witness(records, checksum)
        self.start = Start(self.frontier, *last)

    def commit(self, batch: Batch) -> None:
        """If this raises, the session ends, and the next one reads whether the commit happened."""
        manifest = self._session.manifest
        witness = self._witness.after(batch.fingerprints)
        messages = Messages(manifest.namespace, manifest.rules.scale, self.version, self._topic_limit_bytes)
        try:
            with database.transaction(self._session.connection, by_index=True):
                self._advance(batch, witness)
                self._fold(batch, messages)
                messages.commit(batch.frontier, witness)
                self._store.add_to_outbox(messages.take(), messages.version)
        except _TooMuchOutput:
            pass
        else:
            counts = {"records": len(batch.offsets), "rejects": len(batch.rejects), "commits": 1}
            self._session.counts.update(counts, messages=messages.version - self.version)
            self.frontier, self._witness, self.version = batch.frontier, witness, messages.version
            return
        for half in batch.halves():
            self.commit(half)

    def _advance(self, batch: Batch, witness: Witness) -> None:
        params = {
            "id": self._id,
            "epoch": self.epoch,
            "version": self.version,
            "from_frontier": self.frontier,
            "frontier": batch.frontier,
            "records": witness.records,
            "checksum": witness.checksum,
            "last_offset": batch.offsets[-1] if batch.offsets else None,
            "last_fingerprint": batch.fingerprints[-1] if batch.offsets else None,
        }
        if not self._session.connection.execute(SQL["advance"], params).rowcount:
            raise epochs.Fenced(self.number, self.epoch)

    def _fold(self, batch: Batch, messages: Messages) -> None:
        store, terms = self._store, self._session.manifest.rules.terms
        events, stored = batch.events(), store.states(batch.keys)
        has_evidence = np.array([key in stored for key in batch.keys], np.bool_)
        sifted = sift(Events.of(batch.keys, store.evidence(events[has_evidence[events.key]])), events)

        states = {}
        for key, day_changes, conflicts in sorted(sifted.changes, key=itemgetter(0)):
            state = states[key] = stored.get(key) or KeyState(terms(key).opening, [])
            state.take(day_changes, conflicts)
        days = [state.days_at_stake() for state in states.values()]
        if sum(days) > MAX_DAYS_PER_COMMIT and len(batch.offsets) > 1:
            raise _TooMuchOutput

        store.add_evidence(sifted.evidence)
        store.add_conflicts(sifted.conflicts)
        store.add_rejects(batch.rejects)
        for group in _groups(states, days):
            store.add_to_outbox(messages.take(), messages.version)
            self._restate(group, messages)
            store.update_states({key: state for key, state in group.items() if key in stored})
            store.add_states({key: state for key, state in group.items() if key not in stored})

    def _restate(self, states: dict[str, KeyState], messages: Messages) -> None:
        terms = self._session.manifest.rules.terms
        first_days = {key: first for key, state in states.items() if (first := state.reaches_back_to())}
        for key, blocks in self._store.take_blocks(first_days).items():
            states[key].prepend(blocks)
        shed = []
        for key, state in states.items():
            if restated := state.restate(terms(key).threshold):
                messages.restatement(key, state.reason, *restated)
            shed += [(key, block) for block in state.shed()]
        self._store.add_blocks(shed)


def _groups(states: dict[str, KeyState], days: list[int]) -> Iterator[dict[str, KeyState]]:
    group, total = {}, 0
    for (key, state), at_stake in zip(states.items(), days, strict=True):
        group[key] = state
        total += at_stake
        if total >= MAX_DAYS_PER_GROUP:
            yield group
            group, total = {}, 0
    yield group
