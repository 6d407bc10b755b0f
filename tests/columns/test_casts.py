import math
import random
from decimal import Decimal
from fractions import Fraction

import pyarrow as pa

from nl2sql_assets.columns.casts import cast_exact


def test_a_float_fits_a_decimal_exactly_when_its_shortest_spelling_does():
    chance = random.Random(7)
    for _ in range(3000):
        precision = chance.randint(1, 20)
        scale = chance.randint(0, precision)
        digits = chance.randint(1, 15)
        value = float(Decimal(chance.randrange(-(10**digits), 10**digits)).scaleb(-chance.randint(0, scale + 1)))
        value = chance.choice([value, value, math.nextafter(value, 0)])
        spelled = Decimal(repr(value))
        fits = (Fraction(spelled) * 10**scale).denominator == 1 and abs(spelled) < 10 ** (precision - scale)
        cast = cast_exact(pa.array([None, value]), pa.decimal128(precision, scale))
        assert cast.to_pylist() == [None, spelled if fits else None], (value, precision, scale)


def test_nan_and_infinity_fit_no_decimal():
    for odd in (math.nan, math.inf, -math.inf):
        assert cast_exact(pa.array([odd, 1.5]), pa.decimal128(5, 2)).to_pylist() == [None, Decimal("1.50")]
        assert cast_exact(pa.array([odd]), pa.decimal128(5, 2)).to_pylist() == [None]
