"""Release 0.1.0 pickled these models, each with some points and its predictions there: never edit them."""

import pickle
from pathlib import Path

from numpy.testing import assert_allclose


def test_models_that_the_first_release_pickled_predict_the_same():
    stored = pickle.loads(Path(__file__).with_name("models-0.1.0.pickle").read_bytes())
    assert len({type(model) for model, _, _ in stored}) == 7
    for model, X, expected in stored:
        for copy in (model, pickle.loads(pickle.dumps(model))):
            assert_allclose(copy.predict(X, return_std=True), expected, rtol=1e-5)
