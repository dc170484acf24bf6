"""A pickle stands alone, holds nothing that an upgrade could break, and those of earlier releases still predict."""

import json
import pickle
import pickletools
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from gistbench import GistClassifier

FIXTURES = Path(__file__).with_name("fixtures")


def mixed_table(n_rows, n_numbers):
    """Made without a random generator, whose stream may change between releases of numpy."""
    rows = np.arange(n_rows)
    numbers = {f"n{k}": np.sin(rows * (k + 1) ** 1.5) for k in range(n_numbers)}
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rows % 9, "D")
    return pd.DataFrame({"city": np.array(["Lyon", "Bern", "Graz", None])[rows % 4], "day": days, **numbers})


def labels(n_rows):
    return np.array(["a", "b", "c"])[np.arange(n_rows) % 3]


def test_a_pickle_needs_neither_its_checkpoint_nor_any_library_but_numpy(random_checkpoint, tmp_path):
    checkpoint, X = shutil.copy(random_checkpoint("tabicl"), tmp_path / "model.safetensors"), mixed_table(30, 110)
    classifier = GistClassifier(checkpoint, device=torch.device("cpu"), random_state=np.random.RandomState(0))
    expected = classifier.fit(X, pd.Series(labels(30), dtype="category")).predict_proba(X)
    stored = pickle.dumps(classifier, protocol=2)
    checkpoint.unlink()
    assert_array_equal(pickle.loads(stored).predict_proba(X), expected)
    named = {name.split()[0] for operation, name, _ in pickletools.genops(stored) if operation.name == "GLOBAL"}
    others = {name for name in named if not name.startswith("numpy")} - {"_codecs", "__builtin__"}
    assert others == {"gistbench.estimator.classifier"}


def test_one_fitted_on_a_gpu_that_is_absent_loads_on_the_cpu(tiny, table):
    classifier = tiny().fit(*table)
    loaded = pickle.loads(pickle.dumps(classifier.set_params(device="cuda:99")))
    assert_array_equal(loaded.predict_proba(table[0]), classifier.predict_proba(table[0]))


def test_a_newer_format_is_refused(tiny):
    with pytest.raises(ValueError, match="newer than this gistbench"):
        tiny().__setstate__(tiny().__getstate__() | {"format_version": 99})


@pytest.mark.parametrize("n_numbers", [9, 101])
def test_format_1_predicts_what_it_did(n_numbers):
    classifier = pickle.loads((FIXTURES / f"format-1-{n_numbers}.pickle").read_bytes())
    expected = json.loads((FIXTURES / "format-1.json").read_bytes())[str(n_numbers)]
    assert list(classifier.classes_) == ["a", "b", "c"]
    assert classifier.get_params().keys() == GistClassifier().get_params().keys()
    assert_allclose(classifier.predict_proba(mixed_table(16, n_numbers)[12:]), expected, atol=1e-5)


@pytest.mark.parametrize("arch", ["swiftlet", "tabswift"])
def test_format_2_predicts_what_it_did(arch):
    classifier = pickle.loads((FIXTURES / f"format-2-{arch}.pickle").read_bytes())
    expected = json.loads((FIXTURES / "format-2.json").read_bytes())[arch]
    for each in (classifier, pickle.loads(pickle.dumps(classifier))):
        assert_allclose(each.predict_proba(mixed_table(64, 3)[60:]), expected, atol=1e-5)


@pytest.mark.parametrize(("version", "method"), [(3, "predict_proba"), (4, "predict")], ids=["blend", "regressor"])
def test_later_formats_predict_what_they_did(version, method):
    estimator = pickle.loads((FIXTURES / f"format-{version}.pickle").read_bytes())
    expected = json.loads((FIXTURES / f"format-{version}.json").read_bytes())
    assert_allclose(getattr(estimator, method)(mixed_table(64, 3)[58:]), expected, atol=1e-4)
