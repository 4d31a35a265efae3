"""The options of Pointcept's models, with its names and defaults."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

# These are taken only with a false value.
LACKING = ("attn_drop", "enable_rpe", "pdnorm_adaptive", "criteria")


@dataclass
class Transformer:
    """What the family shares. The class variables are how its members differ without an option."""

    has_batch_norm: ClassVar[bool] = True  # In its stem and between its levels, or else LayerNorm.
    inherits_codes: ClassVar[bool] = False

    in_channels: int = 6
    order: str | Sequence[str] = ("z", "z-trans")
    stride: Sequence[int] = (2, 2, 2, 2)
    enc_depths: Sequence[int] = (2, 2, 2, 6, 2)
    enc_channels: Sequence[int] = (32, 64, 128, 256, 512)
    enc_num_head: Sequence[int] = (2, 4, 8, 16, 32)
    enc_patch_size: Sequence[int] = (48, 48, 48, 48, 48)
    dec_depths: Sequence[int] = (2, 2, 2, 2)
    dec_channels: Sequence[int] = (64, 64, 128, 256)
    dec_num_head: Sequence[int] = (4, 4, 8, 16)
    dec_patch_size: Sequence[int] = (48, 48, 48, 48)
    mlp_ratio: float = 4
    qkv_bias: bool = True
    qk_scale: float | None = None
    attn_drop: float = 0.0
    proj_drop: float = 0.0
    drop_path: float = 0.3
    pre_norm: bool = True
    shuffle_orders: bool = True
    enc_mode: bool = False

    def __post_init__(self) -> None:
        levels = len(self.enc_depths)
        for name, value in vars(self).items():
            is_of_decoder = name.startswith("dec_")
            is_list = name.startswith(("enc_", "dec_", "stride")) and isinstance(value, Sequence)
            wanted = levels if name.startswith("enc_") else levels - 1
            if is_list and len(value) != wanted and not (is_of_decoder and self.enc_mode):
                raise ValueError(f"{name} has {len(value)} values; {levels} levels need {wanted}")
        if not self.orders:
            raise ValueError("order names no curve")

    @property
    def orders(self) -> Sequence[str]:
        return [self.order] if isinstance(self.order, str) else self.order

    def get(self, name: str, otherwise: Any = None) -> Any:
        """An option that only some members have."""
        return getattr(self, name, otherwise)


@dataclass
class _Version3(Transformer):
    enable_rpe: bool = False
    enable_flash: bool = True
    upcast_attention: bool = False  # Scores and their softmax are always in float32.
    upcast_softmax: bool = False


@dataclass
class Base(_Version3):
    inherits_codes: ClassVar[bool] = True

    pdnorm_bn: bool = False
    pdnorm_ln: bool = False
    pdnorm_decouple: bool = True
    pdnorm_adaptive: bool = False
    pdnorm_affine: bool = True
    pdnorm_conditions: Sequence[str] = ("ScanNet", "S3DIS", "Structured3D")

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(stride & (stride - 1) for stride in self.stride):
            raise ValueError(f"stride is {self.stride}, but PT-v3m1 needs powers of two")
        if (self.pdnorm_bn or self.pdnorm_ln) and not self.pdnorm_decouple:
            raise ValueError("pdnorm_bn and pdnorm_ln need pdnorm_decouple")


@dataclass
class Sonata(_Version3):
    has_batch_norm: ClassVar[bool] = False

    layer_scale: float | None = None
    traceable: bool = False
    mask_token: bool = False
    freeze_encoder: bool = False


@dataclass
class Utonia(Sonata):
    dec_rope_enable: bool = True
    rope_base: float | None = 10000
    shift_coords: float | None = None  # Scores depend on differences, so it changes nothing.
    jitter_coords: float | None = None
    rescale_coords: float | None = None


@dataclass
class LitePT(Transformer):
    in_channels: int = 4
    order: str | Sequence[str] = ("z", "z-trans", "hilbert", "hilbert-trans")
    enc_channels: Sequence[int] = (36, 72, 144, 252, 504)
    enc_num_head: Sequence[int] = (2, 4, 8, 14, 28)
    enc_patch_size: Sequence[int] = (1024, 1024, 1024, 1024, 1024)
    enc_conv: Sequence[bool] = (True, True, True, False, False)
    enc_attn: Sequence[bool] = (False, False, False, True, True)
    enc_rope_freq: Sequence[float] = (100.0, 100.0, 100.0, 100.0, 100.0)
    dec_depths: Sequence[int] = (0, 0, 0, 0)
    dec_channels: Sequence[int] = (72, 72, 144, 252)
    dec_num_head: Sequence[int] = (4, 4, 8, 14)
    dec_patch_size: Sequence[int] = (1024, 1024, 1024, 1024)
    dec_conv: Sequence[bool] = (False, False, False, False)
    dec_attn: Sequence[bool] = (False, False, False, False)
    dec_rope_freq: Sequence[float] = (100.0, 100.0, 100.0, 100.0)


@dataclass
class SpUNet:
    in_channels: int
    num_classes: int
    base_channels: int = 32
    channels: Sequence[int] = (32, 64, 128, 256, 256, 128, 96, 96)
    layers: Sequence[int] = (2, 3, 4, 6, 2, 2, 2, 2)
    enc_mode: bool = False

    def __post_init__(self) -> None:
        if len(self.layers) % 2 or len(self.layers) != len(self.channels):
            raise ValueError("layers and channels must have the same, even number of values")


@dataclass
class Segmentor:
    backbone: Any
    criteria: Any = None


@dataclass(kw_only=True)
class SegmentorWithHead(Segmentor):
    num_classes: int
    backbone_out_channels: int
    freeze_backbone: bool = False
