"""An exponential moving average of a model's weights."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

Tensors = dict[str, Any]


def _identity(tensor: Any) -> object:
    """Equal for tied weights."""
    return (
        tensor.device,
        tensor.data_ptr() or id(tensor),
        tensor.dtype,
        tensor.shape,
        tensor.stride(),
    )


def _can_be_averaged(value: Any) -> bool:
    """Sparse and expanded buffers stay the model's own, and so do lazy weights until they exist."""
    import torch

    if not isinstance(value, torch.Tensor) or torch.nn.parameter.is_lazy(value):
        return False
    return value.layout is torch.strided and (
        value.is_contiguous() or 0 not in value.squeeze().stride()
    )


def _transformed(tensors: Tensors, make: Callable[[str, Any], Any]) -> Tensors:
    """Tied tensors stay tied. The results may be changed in place outside inference mode."""
    import torch

    made: dict[object, Any] = {}
    identities = {key: _identity(tensor) for key, tensor in tensors.items()}
    with torch.inference_mode(False):
        for key, identity in identities.items():
            if identity not in made:
                made[identity] = make(key, tensors[key])
    return {key: made[identity] for key, identity in identities.items()}


def _averaged_like(weight: Any, values: Any, copy: bool = False) -> Any:
    import torch

    # In 16 bits, a small step towards the weights would round to nothing.
    is_narrow = weight.is_floating_point() and weight.element_size() < 4
    return values.to(weight.device, torch.float32 if is_narrow else weight.dtype, copy=copy)


class EMA:
    """An exponential moving average of a module's parameters and buffers.

    It has no set-up that could reset it: the first update() starts it, unless it was restored, and
    it follows the model to another device. Half-precision weights are averaged in float32.
    """

    def __init__(self, model: Any, decay: float = 0.999) -> None:
        if not 0 <= decay <= 1:
            raise ValueError("an EMA's decay is from 0 to 1")
        self.model, self.decay, self.updates = model, decay, 0
        self.weights: Tensors = {}
        self._follow(self._live())
        # The model's own weights while the average is swapped in.
        self.raw_weights: Tensors = {}
        self._started_finite: dict[str, bool] = {}

    def _live(self) -> Tensors:
        state = self.model.state_dict()
        return {key: value for key, value in state.items() if _can_be_averaged(value)}

    def _follow(self, live: Tensors) -> None:
        """A weight that is new, or has a new shape, starts as its own average."""

        def average_of(key: str, weight: Any) -> Any:
            if key in self.weights and self.weights[key].shape == weight.shape:
                return _averaged_like(weight, self.weights[key])
            return _averaged_like(weight, weight, copy=True)

        self.weights = _transformed(live, average_of)

    def _put_into_model(self, weights: Tensors) -> None:
        for key, weight in self._live().items():
            if key in weights:
                weight.copy_(weights[key])

    def _is_finite(self, key: str, weight: Any) -> bool:
        """Training makes no infinities, so each parameter is looked at only once."""
        if key not in self._started_finite:
            self._started_finite[key] = bool(weight.to(self.weights[key].dtype).isfinite().all())
        return self._started_finite[key]

    def update(self) -> None:
        """Call it after each step of the optimizer."""
        import torch

        if self.raw_weights:
            raise RuntimeError("the EMA is swapped in; swap it out first")
        live = self._live()
        self._follow(live)
        own: Any = getattr(self.model, "parameters", tuple)()
        parameters = {p.data_ptr() for p in own if _can_be_averaged(p)}
        averages, weights = [], []
        for key in {id(average): key for key, average in self.weights.items()}.values():
            average, weight = self.weights[key], live[key]
            if self.updates == 0 or not (average.is_floating_point() or average.is_complex()):
                average.copy_(weight)
            elif weight.data_ptr() not in parameters or not self._is_finite(key, weight):
                # It may hold infinities, as a mask does, and their average would be NaN.
                weight = weight.to(average.dtype)
                average.lerp_(weight, 1 - self.decay)
                torch.where(average.isfinite(), average, weight, out=average)
            elif weight.dtype != average.dtype:
                average.lerp_(weight.to(average.dtype), 1 - self.decay)
            else:
                averages.append(average)
                weights.append(weight)
        if averages:
            torch._foreach_lerp_(averages, weights, 1 - self.decay)
        self.updates += 1

    def swap_in(self) -> None:
        """Puts the average into the model. A manager still saves the raw weights as the model's."""
        if self.updates == 0:
            raise RuntimeError("the EMA was neither trained nor restored")
        if not self.raw_weights:
            live = self._live()
            self._follow(live)
            self.raw_weights = _transformed(live, lambda _, weight: weight.clone())
            self._put_into_model(self.weights)

    def swap_out(self) -> None:
        if self.raw_weights:
            self._put_into_model(self.raw_weights)
            self.raw_weights = {}

    @contextlib.contextmanager
    def swapped_in(self) -> Iterator[None]:
        was_in = bool(self.raw_weights)
        self.swap_in()
        try:
            yield
        finally:
            if not was_in:
                self.swap_out()

    def stand_ins(self) -> list[tuple[Any, Any]]:
        """Each of the model's tensors that is lent out, with the one that holds its contents."""
        lent = self._live() if self.raw_weights else {}
        return [(weight, self.raw_weights.get(key, weight)) for key, weight in lent.items()]

    def state_dict(self) -> dict[str, Any]:
        self._follow(self._live())
        return {"decay": self.decay, "updates": self.updates, "weights": dict(self.weights)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._follow(self._live())
        stored = state["weights"]
        for key in {**self.weights, **stored}:
            if key not in stored or key not in self.weights:
                raise ValueError(f"only one of the model and the stored EMA has {key}")
            if stored[key].shape != self.weights[key].shape:
                raise ValueError(f"the stored EMA has another shape for {key}")
        for key, average in self.weights.items():
            average.copy_(stored[key])
        self.decay, self.updates = state["decay"], state["updates"]
        self._started_finite.clear()
        if self.raw_weights:
            self._put_into_model(self.weights)
