"""A variant with a list of models stands for one variant with each."""

from collections.abc import Mapping

from evalkit.core.errors import EvalkitError
from evalkit.models.model import Model, ModelList
from evalkit.variants.variant import Variant


def expand_grid(variants: Mapping[str, Variant]) -> dict[str, Variant]:
    """`v1` with `model: [a, b]` becomes `v1@a` and `v1@b`, in its place."""
    expanded = {}
    for name, variant in variants.items():
        models = getattr(variant, "model", None)
        if not isinstance(models, ModelList):
            expanded[name] = variant
            continue
        for model in models.choices:
            cell = f"{name}@{_label(model, models.choices)}"
            if cell in expanded or cell in variants:
                raise EvalkitError(
                    f"variants.{name}: two variants would be named '{cell}'. "
                    "List each model once, or give each its own name under `models`."
                )
            expanded[cell] = variant.model_copy(update={"model": model})
    return expanded


def _label(model: Model, choices: list[Model]) -> str:
    """The model's name, and where that is listed twice, the sampling settings that tell it apart."""
    if sum(choice.model == model.model for choice in choices) == 1:
        return model.model
    settings = [f"{key}={value}" for key, value in model.parameters().items() if isinstance(value, str | int | float)]
    return ",".join([model.model, *settings])
