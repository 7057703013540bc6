"""A network mode reduced to each GPU's best round in each direction.

The file has a measurement for each round. A round runs at the rate of its slower endpoint, so only
the best one is attributable to the GPU.
"""

from functools import cached_property

import numpy as np

from .reader import Array
from .series import ABSENT, NAN, OK, Series

# An endpoint gets the first of these statuses that any of its rounds has.
_STATUS_PRECEDENCE = (
    *("hung", "crashed", "corrupt", "error", OK),
    *("unreachable", "unmeasured", "lost", "skipped"),
)


class EndpointSeries(Series):
    """A series whose variants are directions."""

    def __init__(self, rounds: Series) -> None:
        super().__init__(rounds.name, rounds.group, rounds.gpu_count, rounds.levels)
        self._rounds = rounds
        self.axis = "direction"

    @property
    def stored(self) -> Series:
        return self._rounds

    @cached_property
    def variants(self) -> list[str]:
        """The file pools a second direction only for a mode that transfers in one at a time."""
        is_directional = self.name == "net_send"
        if not is_directional and "group_best_quantiles" in self.group.names:
            pooled = self.read_cached(
                "group_best_quantiles", (None, 2, len(self.sizes), len(self.levels))
            )
            is_directional = bool(np.isfinite(pooled[:, 1]).any())
        return ["send", "receive"] if is_directional else ["both"]

    @cached_property
    def _round_indices(self) -> Array:
        """[measurement]: the round that represents it."""
        rounds = self._rounds
        precedence = [
            _STATUS_PRECEDENCE.index(name) if name in _STATUS_PRECEDENCE else 99 + (name == ABSENT)
            for name in rounds.status_names
        ]
        by_status = np.array(precedence)[rounds.status].argmin(axis=1, keepdims=True)
        is_measured = np.take_along_axis(rounds.measured, by_status, axis=1)
        return np.where(is_measured, self._find_best_rounds(), by_status)

    def _find_best_rounds(self) -> Array:
        """A round over NVLink is chosen only if no round used a NIC."""
        rounds = self._rounds
        reach_codes, reach_names = rounds.categories
        over_nvlink = np.array([name == "nvlink" for name in reach_names])[reach_codes]
        best_rounds = []
        for medians in (rounds.medians, rounds.read_aux("received"))[: len(self.variants)]:
            with np.errstate(divide="ignore", invalid="ignore"):
                scores = np.log(medians, dtype=float) * (-1 if self.is_latency else 1)
            scores = np.nan_to_num(scores - 1000 * over_nvlink, nan=-1e6)
            best_rounds.append(np.where(rounds.measured, scores, -np.inf).argmax(axis=1))
        return np.stack(best_rounds, axis=1)

    @cached_property
    def _status_flags(self) -> tuple[Array, list[str]]:
        return self.select_stored(self._rounds.status), self._rounds.status_names

    def select_stored(self, values: Array) -> Array:
        gpu_indices, _, size_indices = np.indices(self.shape, sparse=True)
        return np.asarray(values[gpu_indices, self._round_indices, size_indices])

    def _select_from_senders(self, values: Array) -> Array:
        """Like `select_stored` for [measurement, n]. What a GPU received is stored with the sender.

        If `merge` has dropped the sender, the median is the only value.
        """
        selected = self.select_stored(values)
        if len(self.variants) > 1:
            gpu_indices, _, size_indices = np.indices(self.shape, sparse=True)
            partners, rounds = self._rounds.partners, self._round_indices
            senders = partners[gpu_indices, rounds]
            has_sender = ((senders >= 0) & (partners[senders, rounds] == gpu_indices))[:, 1]
            sent = values[senders, rounds, size_indices][:, 1]
            median_only = np.full(sent.shape, np.nan, values.dtype)
            median_only[..., values.shape[-1] // 2] = self.medians[:, 1]
            selected[:, 1] = np.where(has_sender[..., None], sent, median_only)
        return np.where(self.measured[..., None], selected, NAN)

    @cached_property
    def medians(self) -> Array:
        medians = self.select_stored(self._rounds.medians)
        medians[:, 1:] = self.read_aux("received")[:, 1:]
        return np.where(self.measured, medians, NAN)

    def read_quantiles(self) -> Array:
        return self._select_from_senders(self._rounds.read_quantiles())

    @cached_property
    def expected(self) -> Array:
        """The verdict compares a GPU with its cohort only at the GPU's largest size."""
        if "best_expected" not in self.group.names:
            return self.read_aux("expected")
        values = self.read_cached("best_expected", (self.gpu_count, 2))[:, : self.shape[1], None]
        count_from_largest = np.cumsum(self.measured[..., ::-1], axis=2)[..., ::-1]
        return np.where(self.measured & (count_from_largest == 1), values, NAN)

    @cached_property
    def sample_count(self) -> int:
        return self._rounds.sample_count

    def read_samples(self, name: str = "", gpus: slice | None = None) -> Array:
        return self._select_from_senders(self._rounds.read_samples(name))[gpus or slice(None)]

    def read_aux(self, name: str) -> Array:
        return self.select_stored(self._rounds.read_aux(name))

    def read_pooled(self, dataset: str, pool_count: int | None) -> Array | None:
        """The other `group_` datasets pool all rounds, so they do not apply to endpoints."""
        names = {"node_quantiles": "node_quantiles", "group_quantiles": "group_best_quantiles"}
        return super().read_pooled(names[dataset], pool_count) if dataset in names else None
