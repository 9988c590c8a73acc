"""Keeps a scale's catalog in step with its items, at a cost spread over the responses that change them."""

from typing import Any

import numpy as np

from ogive.models.adaptive.catalog import Area, Catalog, arrange, describe_all
from ogive.models.adaptive.criteria import Offer
from ogive.models.compiled import Array
from ogive.models.items import ONE_OFF
from ogive.state.format import key_of
from ogive.state.scale.scale import Scale

# A listed item is new, and served only now and then, until its easiness has a variance below this.
# That takes some 500 responses, which its slope needs.
_CALIBRATED_VARIANCE = 0.01
_FEWEST_BETWEEN_ARRANGEMENTS = 16
_EMPTY = arrange(Offer.zeros(0), np.zeros(0, bool), [], 1, 0)


class ItemIndexCache:
    def __init__(self, scale: Scale, rules: Any, skill_shares: dict[str, float], *, is_needed: bool) -> None:
        self._scale = scale
        self._rules = rules
        self._skill_shares = skill_shares
        self._is_needed = is_needed
        self._catalog = _EMPTY
        self._items = 0  # rows of the scale that the catalog has looked at
        self._has_bank = False
        self._responses_left = 0.0  # until learned parameters have moved enough to matter

    def catalog(self, responses: int) -> Catalog:
        """The catalog for a batch of so many responses."""
        if self._is_needed:
            if self._responses_left <= 0 or not self._admit_latecomers():
                self._arrange()
            self._responses_left -= responses
        return self._catalog

    def _arrange(self) -> None:
        scale = self._scale
        self._items = len(scale.items)
        self._has_bank = scale.bank_version > 0
        rows = (
            np.flatnonzero(scale.fixed["listed"]) if self._has_bank else np.arange(ONE_OFF + 1, self._items)
        )
        rows = rows[~scale.fixed["withheld"][rows]]
        supplied = scale.fixed["supplied"][rows]
        is_new = (scale.items.terms["easiness"]["variance"][rows] > _CALIBRATED_VARIANCE) & supplied.any()
        offers = Offer.zeros(len(rows))
        self._describe(offers, rows)
        room = 0 if self._has_bank else max(len(rows) // 4, _FEWEST_BETWEEN_ARRANGEMENTS)
        self._catalog = arrange(offers, is_new, self._areas(rows), int(self._rules["stages"]), room)
        is_settled = self._has_bank and supplied.all()
        self._responses_left = np.inf if is_settled else max(len(rows), _FEWEST_BETWEEN_ARRANGEMENTS)

    def _admit_latecomers(self) -> bool:
        """Without a bank, every item seen so far may be served. False if the catalog has no room for them."""
        items = len(self._scale.items)
        if items == self._items or self._has_bank:
            return True
        ends = self._catalog.strata["end"]
        offers = self._catalog.offers
        start = ends[-1]
        end = ends[-1] + items - self._items
        if end > len(offers):
            return False
        self._describe(offers[start:end], np.arange(self._items, items))
        ends[-1] = end
        self._items = items
        return True

    def _describe(self, offers: Array, rows: Array) -> None:
        describe_all(offers, rows, self._scale.shared, self._scale.fitted["noise"][0], self._rules)

    def _areas(self, rows: Array) -> list[Area]:
        scale = self._scale
        total = sum(self._skill_shares.values())
        skill_sets = scale.fixed["skill_set"][rows]
        return [
            Area(
                key_of(skill),
                share / total,
                np.array([skill in names for names in scale.skill_sets])[skill_sets],
            )
            for skill, share in self._skill_shares.items()
        ]
