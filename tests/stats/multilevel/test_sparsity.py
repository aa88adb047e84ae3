import numpy as np
import pytest

from sandwich_stan.stats.multilevel.sparsity import connect, footprint


def probe(matrix, calls=None):
    """The footprint of x -> tanh(matrix x) in all of its coordinates."""
    size = matrix.shape[1]

    def function(points):
        if calls is not None:
            calls.append(len(points))
        return np.tanh(points @ matrix.T / size)

    return footprint(function, np.zeros(size), np.linspace(0.1, 0.2, size), np.arange(size))


@pytest.mark.parametrize("seed", range(20))
def test_finds_any_sparse_pattern_exactly(seed):
    rng = np.random.default_rng(seed)
    pattern = rng.random((rng.integers(1, 60), rng.integers(1, 40))) < rng.uniform(0, 0.2)
    found = probe(pattern.astype(float))
    assert sorted(zip(found.outputs, found.coordinates, strict=True)) == list(
        map(tuple, np.argwhere(pattern))
    )


def test_one_coordinate_an_output_costs_a_logarithmic_number_of_calls():
    order = np.random.default_rng(1).permutation(1000)
    calls = []
    found = probe(np.eye(1000)[order], calls)
    assert (order[found.outputs] == found.coordinates).all()
    assert sum(calls) <= 2 + 2 * 10


def test_a_dense_pattern_is_abandoned_early_but_stays_connected():
    calls = []
    found = probe(np.ones((30, 2000)), calls)
    assert sum(calls) < 300
    assert connect([found], np.arange(2000), (2000, 30, 0)).count == 1


def test_sets_follow_the_coordinates_and_stray_rows_stand_alone():
    # Four rows and two prior terms. The first term ties coordinates 0 and 2; nothing moves row 1.
    matrix = np.array([[0, 1, 0], [0, 0, 0], [0, 0, 1], [1, 0, 0], [1, 0, 1], [0, 0, 0]], dtype=float)
    partition = connect([probe(matrix)], np.arange(3), (3, 4, 2))
    assert partition.of_coordinate.tolist() == [0, 1, 0]
    assert partition.of_output.tolist() == [1, 2, 0, 0, 0, -1]

    clustered = connect([probe(matrix)], np.arange(3), (3, 4, 2), clusters=np.array([5, 5, 7, 9]))
    assert clustered.of_row.tolist() == [1, 1, 0, 0]
