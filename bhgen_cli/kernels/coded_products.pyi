from bhgen_cli.arrays import Array, Floats, Ints

class Codes:
    def __init__(
        self,
        given: Array,
        bits: int,
        n: int,
        scales: Floats,
        start: Ints,
        column: Array,
        fill: Floats,
    ) -> None: ...
    def times(self, vector: Floats) -> Floats: ...
    def combine(self, effects: Floats) -> Floats: ...
