"""`--precision`: a prepared model whose products read narrower values. Their sums stay 32 bits wide."""

from tvmflow.models.precision.calibration import ranges_from
from tvmflow.models.precision.conversion import lowered, switchable
from tvmflow.models.precision.products import Product, products_of

__all__ = ["Product", "lowered", "products_of", "ranges_from", "switchable"]
