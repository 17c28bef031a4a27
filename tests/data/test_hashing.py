import numpy as np
import pandas as pd

from imbal_mlflow.data.hashing import BLOCK_CELLS, hash_row_contents


def test_row_hash_is_independent_of_position_and_dtype():
    generator, row_count = np.random.default_rng(0), 2 * BLOCK_CELLS + 7
    table = pd.DataFrame(
        {"amount": generator.normal(size=row_count), "count": generator.integers(10**9, size=row_count)}
    )
    boundary_index = [row_count - 1, 0, BLOCK_CELLS - 1, BLOCK_CELLS, 2 * BLOCK_CELLS]
    hashes = hash_row_contents(table)
    assert len(set(hashes)) == row_count
    assert hashes[boundary_index].tolist() == hash_row_contents(table.iloc[boundary_index].astype(str)).tolist()
