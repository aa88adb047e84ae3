import numpy as np

from sandwich_stan.workflow.checks.spill import spill


def test_blocks_of_draws_come_back_as_blocks_of_rows():
    values = np.arange(7.0 * 11).reshape(7, 11)
    with spill(7, float) as stored:
        for columns in (slice(0, 4), slice(4, 5), slice(5, 11)):
            stored.append(np.asfortranarray(values[:, columns]))
        assert np.array_equal(stored.read(slice(2, 6)), values[2:6])
        assert np.array_equal(stored.read(slice(0, 7)), values)
