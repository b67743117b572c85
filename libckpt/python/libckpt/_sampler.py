"""An order of samples that resumes in mid-epoch."""

import operator
import random
import sys
from collections.abc import Iterator, Mapping, Sequence, Sized
from typing import Any, NoReturn


def place_in_group() -> tuple[int, int]:
    """The rank and world size of torch.distributed, which it never imports."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


class ResumableSampler:
    """Gives each epoch's batches, and remembers how many the training loop has taken.

    Give it to a manager as a part. With several ranks, by default those of torch.distributed, each
    takes its share of every step's samples, and all have the same state.
    """

    def __init__(
        self,
        data: int | Sized,
        batch_size: int = 1,
        *,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        own_rank, group_size = (0, 1) if world_size == 1 else place_in_group()
        rank = own_rank if rank is None else rank
        world_size = group_size if world_size is None else world_size
        if batch_size < 1 or not 0 <= rank < world_size:
            raise ValueError("`batch_size` must be positive, and `rank` below `world_size`")
        self.size = len(data) if isinstance(data, Sized) else operator.index(data)
        self.batch_size, self.shuffle, self.seed, self.drop_last = (
            batch_size,
            shuffle,
            seed,
            drop_last,
        )
        self.rank, self.world_size = rank, world_size
        self.epoch = 0
        # How many of this epoch's samples all ranks together have taken.
        self.position = 0

    def _starts(self, position: int) -> range:
        stride = self.batch_size * self.world_size
        return range(position, self.size - (stride - 1 if self.drop_last else 0), stride)

    def __len__(self) -> int:
        """The number of batches in a whole epoch."""
        return len(self._starts(0))

    def _remaining(self) -> Iterator["_Batch"]:
        import numpy as np

        # NumPy keeps this generator's stream the same in every version.
        generator = np.random.RandomState([*divmod(self.seed % 2**64, 2**32), self.epoch])
        order = generator.permutation(self.size) if self.shuffle else np.arange(self.size)
        epoch, starts = self.epoch, self._starts(self.position)
        for start in starts:
            # The last step borrows from the epoch's start, so that every rank has as many.
            count = min(starts.step, self.size - start)
            places = range(
                start + self.rank, start + count + -count % self.world_size, self.world_size
            )
            batch = _Batch(order.take(places, mode="wrap").tolist())
            batch.seed = f"{self.seed}/{epoch}/{places.start}"
            yield batch

    def _counting(self, batches: Iterator[Any]) -> Iterator[Any]:
        for batch in batches:
            self.position = min(self.position + self.batch_size * self.world_size, self.size)
            yield batch
        self.epoch, self.position = self.epoch + 1, 0

    def indices(self) -> Iterator[list[int]]:
        """The rest of this epoch, as lists of indices. Taking them all starts the next epoch."""
        return self._counting(map(list, self._remaining()))

    def batches(self, dataset: Any, **loader_options: Any) -> Iterator[Any]:
        """The rest of this epoch, through a DataLoader with these options.

        Batches that workers have fetched ahead do not count as taken, and each is fetched with its
        own seed, so random augmentations repeat too.
        """
        import torch

        loader: Any = torch.utils.data.DataLoader(
            _Seeded(dataset),  # type: ignore[arg-type]
            batch_sampler=self._remaining(),
            # Otherwise starting a loader draws from the global generator, and a resume once more.
            generator=torch.Generator(),
            **loader_options,
        )
        return self._counting(iter(loader))

    def __iter__(self) -> NoReturn:
        raise TypeError(
            "a DataLoader reads ahead, which would lose the position; "
            "loop over sampler.batches(dataset, ...) or sampler.indices()"
        )

    def state_dict(self) -> dict[str, int]:
        return {
            "size": self.size,
            "seed": self.seed,
            "epoch": self.epoch,
            "position": self.position,
        }

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        if state["size"] != self.size:
            raise ValueError(f"it was saved for {state['size']} samples, and has {self.size}")
        self.seed, self.epoch, self.position = state["seed"], state["epoch"], state["position"]


class _Batch(list[int]):
    seed: str


class _Seeded:
    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __getitems__(self, batch: _Batch) -> Sequence[Any]:
        import numpy as np
        import torch

        # In the main process, the generators are the ones that the manager saves.
        if torch.utils.data.get_worker_info() is not None:
            random.seed(batch.seed)
            np.random.seed(random.getrandbits(32))
            torch.default_generator.manual_seed(random.getrandbits(63))
        if fetch_all := getattr(self.dataset, "__getitems__", None):
            return fetch_all(list(batch))  # type: ignore[no-any-return]
        return [self.dataset[index] for index in batch]
