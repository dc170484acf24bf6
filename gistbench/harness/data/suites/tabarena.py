"""The 38 classification tasks of TabArena v0.1 (Erickson et al., 2025), with their 594 official splits."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gistbench.harness.data.dataset import Dataset, build_dataset
from gistbench.harness.data.splits import Split
from gistbench.harness.data.suite import FLOAT32_SCORING, Reader, Suite
from gistbench.harness.data.suites.openml import download_task
from gistbench.tables.parquet import read_parquet

FOLDS_PER_REPEAT = 3


class _Task(NamedTuple):
    openml_id: int
    # OpenML holds ten repeats of every task; TabArena uses them all below 2,500 rows, and otherwise the first three.
    n_splits: int
    target: str


TASKS = {
    "Amazon_employee_access": _Task(363613, 9, "ResourceApproved"),
    "anneal": _Task(363614, 30, "classes"),
    "APSFailure": _Task(363616, 9, "AirPressureSystemFailure"),
    "bank-marketing": _Task(363618, 9, "SubscribeTermDeposit"),
    "Bank_Customer_Churn": _Task(363619, 9, "churn"),
    "Bioresponse": _Task(363620, 9, "MoleculeElicitsResponse"),
    "blood-transfusion-service-center": _Task(363621, 30, "DonatedBloodInMarch2007"),
    "churn": _Task(363623, 9, "CustomerChurned"),
    "coil2000_insurance_policies": _Task(363624, 9, "MobileHomePolicy"),
    "credit-g": _Task(363626, 30, "good_or_bad_customer"),
    "credit_card_clients_default": _Task(363627, 9, "DefaultOnPaymentNextMonth"),
    "customer_satisfaction_in_airline": _Task(363628, 9, "satisfaction"),
    "diabetes": _Task(363629, 30, "TestedPositiveForDiabetes"),
    "Diabetes130US": _Task(363630, 9, "EarlyReadmission"),
    "E-CommereShippingData": _Task(363632, 9, "ArrivedLate"),
    "Fitness_Club": _Task(363671, 30, "attended"),
    "GiveMeSomeCredit": _Task(363673, 9, "FinancialDistressNextTwoYears"),
    "hazelnut-spread-contaminant-detection": _Task(363674, 30, "Contaminated"),
    "heloc": _Task(363676, 9, "RiskPerformance"),
    "hiva_agnostic": _Task(363677, 9, "CompoundActivity"),
    "HR_Analytics_Job_Change_of_Data_Scientists": _Task(363679, 9, "LookingForJobChange"),
    "in_vehicle_coupon_recommendation": _Task(363681, 9, "AcceptCoupon"),
    "Is-this-a-good-customer": _Task(363682, 30, "bad_client_target"),
    "jm1": _Task(363712, 9, "defects"),
    "kddcup09_appetency": _Task(363683, 9, "appetency"),
    "Marketing_Campaign": _Task(363684, 30, "Response"),
    "maternal_health_risk": _Task(363685, 30, "RiskLevel"),
    "MIC": _Task(363711, 30, "LET_IS"),
    "NATICUSdroid": _Task(363689, 9, "Malware"),
    "online_shoppers_intention": _Task(363691, 9, "Revenue"),
    "polish_companies_bankruptcy": _Task(363694, 9, "company_bankrupt"),
    "qsar-biodeg": _Task(363696, 30, "Biodegradable"),
    "SDSS17": _Task(363699, 9, "ObjectType"),
    "seismic-bumps": _Task(363700, 9, "HighEnergySeismicBump"),
    "splice": _Task(363702, 9, "SiteType"),
    "students_dropout_and_academic_success": _Task(363704, 9, "AcademicOutcome"),
    "taiwanese_bankruptcy_prediction": _Task(363706, 9, "Bankrupt"),
    "website_phishing": _Task(363707, 30, "WebsiteType"),
}


def download(name: str) -> Dataset:
    return download_task(name, TASKS[name].openml_id, TASKS[name].n_splits)


def find_local(root: Path) -> dict[str, Reader]:
    return {name: partial(read_folder, root / name) for name in TASKS if (root / name).is_dir()}


def read_folder(folder: Path) -> Dataset:
    """`data.parquet` is the table with its target; `splits.parquet` lists the test rows of each repeat and fold."""
    task = TASKS[folder.name]
    table = read_parquet(folder / "data.parquet", needing=[task.target])
    listed = read_parquet(folder / "splits.parquet", needing=["repeat", "fold", "row"])
    test_rows = {key: rows.to_numpy(np.int64) for key, rows in listed.groupby(["repeat", "fold"])["row"]}
    splits = []
    for repeat in range(task.n_splits // FOLDS_PER_REPEAT):
        folds = [test_rows.get((repeat, fold), np.empty(0, np.int64)) for fold in range(FOLDS_PER_REPEAT)]
        if not np.array_equal(np.sort(np.concatenate(folds)), np.arange(len(table))):
            raise ValueError(
                f"{folder / 'splits.parquet'} must list each of the table's {len(table)} rows once in repeat {repeat}."
            )
        # OpenML orders the training rows as the other folds, one after the other.
        splits += [Split(np.concatenate(folds[:k] + folds[k + 1 :]), test) for k, test in enumerate(folds)]
    labels = table.pop(task.target)
    return build_dataset(folder.name, table, labels, splits)


TABARENA = Suite(
    "tabarena",
    {name: task.n_splits for name, task in TASKS.items()},
    FLOAT32_SCORING,
    obtain=download,
    remote=True,
    find_local=find_local,
    layout="NAME/data.parquet and NAME/splits.parquet for each dataset",
)
