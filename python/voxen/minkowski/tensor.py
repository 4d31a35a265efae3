"""What sparse tensors and tensor fields share."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from voxen._core.containers import Container
from voxen._core.functions import Combination, Reduction
from voxen._core.maps import Field, Map
from voxen._core.runtime import eager
from voxen._core.symbols import deferred
from voxen.minkowski.enums import SparseTensorQuantizationMode
from voxen.minkowski.items import Items
from voxen.minkowski.keys import CoordinateMapKey
from voxen.minkowski.manager import CoordinateManager

if TYPE_CHECKING:
    from typing_extensions import Self

REDUCTIONS = {
    SparseTensorQuantizationMode.RANDOM_SUBSAMPLE: Reduction.FIRST,
    SparseTensorQuantizationMode.UNWEIGHTED_AVERAGE: Reduction.MEAN,
    SparseTensorQuantizationMode.UNWEIGHTED_SUM: Reduction.SUM,
    SparseTensorQuantizationMode.MAX_POOL: Reduction.MAX,
}

_ARITHMETIC: dict[Combination, Callable[[Any, Any], Any]] = {
    Combination.ADD: operator.add,
    Combination.SUBTRACT: operator.sub,
    Combination.MULTIPLY: operator.mul,
    Combination.DIVIDE: operator.truediv,
}


def check_features(features: torch.Tensor) -> None:
    if not isinstance(features, torch.Tensor):
        raise TypeError(
            f"features must be a torch.Tensor, not {type(features).__name__}; "
            "convert it with torch.as_tensor()"
        )
    if features.ndim != 2:
        raise ValueError(
            f"features has the shape {list(features.shape)}, expected [rows, channels]"
        )


@deferred(lambda *_: None, plain=True, timeless=True, needed=True)
def _check_rows(rows: int, expected: int, of: str) -> None:
    if rows != expected:
        raise ValueError(f"features has {rows} rows, but {of} has {expected}")


class Tensor(Container, features="_F"):
    """Rows of features, each at a coordinate."""

    _F: torch.Tensor
    _C: torch.Tensor | None = None  # A copy, made when it is first asked for.
    _manager: CoordinateManager
    _key: CoordinateMapKey
    quantization_mode: SparseTensorQuantizationMode

    def _prepare(
        self,
        features: torch.Tensor,
        quantization_mode: SparseTensorQuantizationMode,
        requires_grad: bool | None,
        device: Any,
    ) -> None:
        check_features(features)
        self._F = features if device is None else features.to(device)
        if requires_grad is not None and requires_grad != self._F.requires_grad:
            self._F.requires_grad_(requires_grad)
        self.quantization_mode = SparseTensorQuantizationMode(quantization_mode)

    def _read_coordinates(self, coordinates: torch.Tensor) -> torch.Tensor:
        if not isinstance(coordinates, torch.Tensor):
            raise TypeError(
                f"coordinates must be a torch.Tensor, not {type(coordinates).__name__}; "
                "utils.batched_coordinates() makes one"
            )
        if coordinates.ndim != 2 or coordinates.shape[1] < 2:
            raise ValueError(
                f"coordinates has the shape {list(coordinates.shape)}, expected [rows, 1 + D]: "
                "the batch index and the spatial axes"
            )
        _check_rows(self._F.shape[0], len(coordinates), "coordinates")
        return coordinates.to(self._F.device)

    def _attach(self, manager: CoordinateManager | None, key: CoordinateMapKey | None) -> None:
        """Puts the features on coordinates that a manager has already."""
        if not isinstance(manager, CoordinateManager) or not isinstance(key, CoordinateMapKey):
            raise ValueError(
                "give either coordinates, or a key together with the coordinate_manager that has it"
            )
        target = self._look_up(manager, key)
        if self._F.shape[0] is not target.rows:  # A trace often knows that they are one number.
            _check_rows(self._F.shape[0], target.rows, "the coordinate map key")
        if self._F.device != manager._core.device:
            raise ValueError(
                f"features is on {self._F.device}, but the coordinate manager is on "
                f"{manager._core.device}; move the features, or the whole tensor with .to()"
            )
        self._F, self._manager = target.carry(self._F), manager
        self._key = key if key._target is target else CoordinateMapKey._of(target)

    @staticmethod
    def _look_up(manager: CoordinateManager, key: CoordinateMapKey) -> Map | Field:
        raise NotImplementedError

    def _with(self, features: torch.Tensor) -> Self:
        """Other features at the same coordinates, unchecked."""
        raise NotImplementedError

    def _read_points(self) -> torch.Tensor:
        raise NotImplementedError

    def _sliced_from(self, voxels: Any) -> Any:
        """The field of this tensor's points, with the rows of their cells. See field.py."""
        raise NotImplementedError

    # Parts

    @property
    def F(self) -> torch.Tensor:
        return self._F

    @property
    def C(self) -> torch.Tensor:
        if self._C is None:
            self._C = self._read_points()
        return self._C

    features = feats = F
    coordinates = coords = C

    @property
    def coordinate_manager(self) -> CoordinateManager:
        return self._manager

    @property
    def coordinate_key(self) -> CoordinateMapKey:
        return self._key

    coords_man = coords_manager = coordinate_manager
    coords_key = coordinate_key

    @property
    def D(self) -> int:
        return self._manager.D

    dimension = _D = D

    # As a torch tensor

    @property
    def shape(self) -> torch.Size:
        return self._F.shape

    @property
    def dtype(self) -> torch.dtype:
        return self._F.dtype

    @property
    def device(self) -> torch.device:
        return self._F.device

    @property
    def requires_grad(self) -> bool:
        return self._F.requires_grad

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self._F.requires_grad_(requires_grad)
        return self

    def size(self, *dim: int) -> Any:
        return self._F.size(*dim)

    def get_device(self) -> int:
        return self._F.get_device()

    def __len__(self) -> int:
        return self._F.shape[0]

    def _replace(self, features: torch.Tensor) -> Self:
        self._F = features
        return self

    # As in MinkowskiEngine, these five change the tensor itself.

    def float(self) -> Self:
        return self._replace(self._F.float())

    def double(self) -> Self:
        return self._replace(self._F.double())

    def half(self) -> Self:
        return self._replace(self._F.half())

    def bfloat16(self) -> Self:
        return self._replace(self._F.bfloat16())

    def detach(self) -> Self:
        return self._replace(self._F.detach())

    @eager
    def to(self, *args: Any, **kwargs: Any) -> Self:
        """A tensor with features.to(...). Tensors that share a manager still do once moved."""
        moved = copy.copy(self)._replace(self._F.to(*args, **kwargs))
        if moved.device != self.device:
            moved._manager = self._manager._twin(moved.device)
            target = moved._manager._copy_of(self._key._target, self._manager)
            moved._key = CoordinateMapKey._of(target)
            moved._C = None
        return moved

    def pin_memory(self) -> Self:
        return copy.copy(self)._replace(self._F.pin_memory())

    def cuda(self, device: Any = None) -> Self:
        return self.to("cuda" if device is None else device)

    def cpu(self) -> Self:
        return self.to("cpu")

    # Batch items

    def _items(self) -> Items:
        return self._manager._items(self._key._target)

    @property
    @eager
    def decomposition_permutations(self) -> list[torch.Tensor]:
        """The ascending rows of each batch index, up to the largest."""
        return self._items().all_rows()

    _batchwise_row_indices = decomposition_permutations

    @property
    def decomposed_coordinates(self) -> list[torch.Tensor]:
        return [self.C[rows, 1:] for rows in self.decomposition_permutations]

    @property
    @eager
    def decomposed_features(self) -> list[torch.Tensor]:
        items = self._items()
        return [items.features(self, self._F, index) for index in items.all_indices()]

    @property
    def decomposed_coordinates_and_features(self) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        return self.decomposed_coordinates, self.decomposed_features

    @eager
    def coordinates_at(self, batch_index: int) -> torch.Tensor:
        return self.C[self._items().rows(batch_index), 1:]

    @eager
    def features_at(self, batch_index: int) -> torch.Tensor:
        return self._items().features(self, self._F, batch_index)

    def coordinates_and_features_at(self, batch_index: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.coordinates_at(batch_index), self.features_at(batch_index)

    # Arithmetic

    def _check_manager(self, other: Tensor) -> None:
        if other._manager is not self._manager:
            raise ValueError(
                "the tensors have different coordinate managers; build one with "
                "coordinate_manager= of the other, or set the operation mode "
                "SHARE_COORDINATE_MANAGER"
            )

    def _aligned(self, other: Any) -> Any:
        """The features of a tensor on the same map; anything else as it is."""
        if not isinstance(other, Tensor):
            return other
        if other._key._target is not self._key._target:
            self._check_manager(other)
            raise ValueError(
                f"the tensors must have the same key, but have the {self._key} and the "
                f"{other._key}; build one with the other's key, or join them with + or a union"
            )
        return other._F

    def _combine(self, other: Any, how: Combination) -> Self:
        return self._with(_ARITHMETIC[how](self._F, self._aligned(other)))

    def __add__(self, other: Any) -> Self:
        return self._combine(other, Combination.ADD)

    def __sub__(self, other: Any) -> Self:
        return self._combine(other, Combination.SUBTRACT)

    def __mul__(self, other: Any) -> Self:
        return self._combine(other, Combination.MULTIPLY)

    def __truediv__(self, other: Any) -> Self:
        return self._combine(other, Combination.DIVIDE)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: Any) -> Self:
        return self._with(other - self._F)

    def __rtruediv__(self, other: Any) -> Self:
        return self._with(other / self._F)

    def __neg__(self) -> Self:
        return self._with(-self._F)

    def __pow__(self, power: Any) -> Self:
        return self._with(self._F ** self._aligned(power))

    def __iadd__(self, other: Any) -> Self:
        self._F += self._aligned(other)
        return self

    def __isub__(self, other: Any) -> Self:
        self._F -= self._aligned(other)
        return self

    def __imul__(self, other: Any) -> Self:
        self._F *= self._aligned(other)
        return self

    def __itruediv__(self, other: Any) -> Self:
        self._F /= self._aligned(other)
        return self

    # Copies

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        duplicate.__dict__.update(self.__dict__)
        return duplicate

    def __deepcopy__(self, memo: Any) -> Self:
        duplicate = memo[id(self)] = copy.copy(self)
        for name, value in self.__dict__.items():
            if name not in ("_key", "_merged"):  # These hold only what never changes.
                duplicate.__dict__[name] = copy.deepcopy(value, memo)
        return duplicate

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(\n  coordinates={self.C}\n  features={self._F}\n"
            f"  {self._key}\n  spatial dimension={self.D})"
        )
