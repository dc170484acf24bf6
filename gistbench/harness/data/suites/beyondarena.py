"""BeyondArena's grouped and temporal datasets and their core splits: 21 with 92 as in D.2, and 18 of regression."""

import json
import logging
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from gistbench._downloads import download_from_hub
from gistbench._errors import UserError
from gistbench.harness.data.dataset import Dataset, build_dataset
from gistbench.harness.data.non_iid import NonIidHandling
from gistbench.harness.data.splits import Split
from gistbench.harness.data.suite import FLOAT32_SCORING, Reader, Suite
from gistbench.tables.parquet import read_parquet

logger = logging.getLogger(__name__)

REPOSITORY = "TabArena/BeyondArena"
REVISION = "2ecfe882ccfb814fc27c4de10a64ceefd5d7655c"
TABLE, DTYPES = "dataset.parquet", "dtypes.json"
TASK = "task_metadata.predictive-ml-task-mold-v1.json"
SPLITS = "experiment_metadata.predictive-ml-splits-mold-v1.json"

# Each dataset's container, and how many of its first splits are in the benchmark's core.
CLASSIFICATION = {
    "acquire_valued_shoppers_challenge": ("019d7376-a3c5-7df7-88c0-ba4e87c3dfa0", 5),
    "amex_non_iid_1m": ("019d7455-0e4e-7261-9842-93177684d486", 1),
    "anes_voting_2026": ("019db4ba-6124-7a56-a0b5-9df8811adc2f", 2),
    "asp_potassco_classification": ("019d73ec-935f-7f88-8a82-af3ad2f44e9f", 4),
    "cardiotocography": ("019d7392-12c2-7a87-991c-13a7246555d4", 3),
    "consumer_complaints_1m": ("019d738b-4c6e-751f-972a-5f63b1508f70", 1),
    "covertype": ("019d7391-8e33-757b-b38a-79ec188fa001", 3),
    "dementia_prediction": ("019d7391-61e5-7cca-9a66-e85718233be9", 5),
    "ghanas_indigenous_intel": ("019dd375-4259-77c1-a177-5acc1f4d0134", 6),
    "home_credit_default_stability_1m": ("019d7383-f45a-72f7-ac99-09447cf6d41f", 1),
    "hotel_booking_demand": ("019db498-7402-74ea-a334-69938355ae2c", 2),
    "ieee_fraud_detection": ("019db516-2f8e-7e50-a8c4-f1c57754f52c", 1),
    "kick": ("019d744f-147d-721e-affc-94b58645c0ad", 3),
    "kickstarter": ("019db497-6b35-71e0-9c6b-f4a7286f8f6f", 1),
    "lending_club_1m": ("019d738c-5edd-7437-9116-e3bc87a8b0c5", 1),
    "mice_protein_trisomy_discriminant": ("019d738d-99a8-7850-b911-f244ac4ad485", 3),
    "micro_mass": ("019d738d-c82e-796a-9343-e30919f324d5", 1),
    "musk": ("019d738d-ae72-7a0a-a2e4-6b797ab153fd", 19),
    "pancreatic_cancer_mouse_detection": ("019d7391-358e-725a-bc70-bbee346e9267", 10),
    "parkinsons_biomedical_voice_measurements": ("019d738d-db39-7b5b-83dc-664e66da1854", 19),
    "sepsis_prediction_1m": ("019d7391-f36e-72f8-89d7-f7ca71725034", 1),
}
REGRESSION = {
    "5g_energy_consumption": ("019db4c5-d45f-7c07-80c9-bdd75ea01338", 2),
    "california_house_prices_2020": ("019d7388-c562-72b3-a533-5f588dc737c9", 1),
    "climate_model_weather_forecasting_1m": ("019d7379-7906-707e-95e9-f479afb2e2c1", 1),
    "coffee_rating_prediction": ("019d7388-dffd-7bc4-ab3d-40bf6581786e", 3),
    "cooking_time_1m": ("019d737d-b4b1-7c24-8930-70a2c242b3f9", 1),
    "delivery_eta_1m": ("019d7382-df54-7dd3-8198-0567d7499858", 1),
    "early_learning_predictors": ("019db4ff-b5e9-7b27-80b1-8cf2ca025d20", 1),
    "electric_motor_temperature_prediction": ("019d7392-e21f-7e60-9efb-2141c3513fd9", 1),
    "garments_worker_productivity": ("019db501-f4c4-7de2-b626-fcb769c7d82e", 18),
    "maps_router_eta_1m": ("019d7407-606f-7147-b041-c7d0a3847c71", 1),
    "mercedes_benz_greener_manufacturing": ("019d7384-bae5-71ab-ab7c-361f23e277dc", 4),
    "rossmann_store_sales": ("019db4fb-6d9e-7c15-b8cb-1bf97ea88782", 2),
    "sat11_hand_algo_runtime": ("019d7392-268a-7998-a20d-29e9a2236dcd", 3),
    "sberbank_housing_market_forecasting": ("019d9279-a91a-73ac-a221-72a6aab17df0", 3),
    "sf_permit_time": ("019d738d-80c6-71a6-99f0-e3e0955ce2d0", 4),
    "telemonitoring_parkinsons_biomedical_voice_measurements": ("019d7391-4b65-7d0e-a950-684a098c3df9", 24),
    "video_game_fps_prediction": ("019d7392-6ce5-72bc-b598-193597825a66", 1),
    "video_transcoding_time_prediction": ("019d7392-553f-7bb2-b0f4-0d80ea446f63", 3),
}
CONTAINERS = CLASSIFICATION | REGRESSION


def _home(name: str) -> str:
    """The tables that were cut to a million rows are filed as versions of the full ones."""
    return f"{name.removesuffix('_1m')}/versions" if name.endswith("_1m") else name


def download(name: str) -> Dataset:
    with tempfile.TemporaryDirectory(prefix="gistbench-") as folder:
        for file in (TASK, DTYPES, SPLITS, TABLE):
            download_from_hub(REPOSITORY, REVISION, f"{_home(name)}/{CONTAINERS[name][0]}/{file}", Path(folder, file))
        return read_container(name, Path(folder))


def find_local(root: Path) -> dict[str, Reader]:
    readers: dict[str, Reader] = {}
    for name, (pinned, _) in CONTAINERS.items():
        # A container's name starts with the time at which it was made.
        if found := sorted(path.parent for path in (root / _home(name)).glob(f"*/{TABLE}")):
            chosen = next((folder for folder in found if folder.name == pinned), found[-1])
            if chosen.name != pinned:
                logger.warning("%s is not the paper's version of %s: published scores do not apply.", chosen, name)
            readers[name] = partial(read_container, name, chosen)
    return readers


def read_container(name: str, folder: Path) -> Dataset:
    """Reads what `data_foundry` saves, without needing it."""
    try:
        task, dtypes, listed = (json.loads((folder / file).read_bytes()) for file in (TASK, DTYPES, SPLITS))
        target, group_on = task["target_column_name"], task["group_on"] or []
        # JSON keys are strings, under which repeat 10 would come before repeat 2.
        repeats = [listed["splits"][repeat] for repeat in sorted(listed["splits"], key=int)]
        rows = [folds[fold] for folds in repeats for fold in sorted(folds, key=int)][: CONTAINERS[name][1]]
        splits = [Split(np.array(train, np.int64), np.array(test, np.int64)) for train, test in rows]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"The description of {name} in {folder} is damaged ({error!r}). Copy it again.") from error
    groups = (group_on,) if isinstance(group_on, str) else tuple(group_on)
    table = read_parquet(folder / TABLE, needing=[target, *groups])
    # Parquet gives categories of numbers back as plain numbers.
    table = table.astype({column: "category" for column in table if dtypes.get(column) == "category"})
    labels = table.pop(target)
    handling = NonIidHandling(groups, task.get("group_labels") == "per_group", task.get("group_time_on"))
    regime = "grouped" if groups else "temporal"
    return build_dataset(name, table, labels, splits, BEYONDARENA.kind_of(name), regime=regime, handling=handling)


BEYONDARENA = Suite(
    "beyondarena",
    {name: n_splits for name, (_, n_splits) in CLASSIFICATION.items()},
    FLOAT32_SCORING,
    obtain=download,
    remote=True,
    find_local=find_local,
    layout=f"NAME/UUID/{TABLE} and its descriptions for each dataset, as data-foundry saves them",
    regression_splits={name: n_splits for name, (_, n_splits) in REGRESSION.items()},
)
