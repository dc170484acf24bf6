"""TabArena v0.1 (Erickson et al., 2025): 38 classification tasks with 594 official splits, and 13 others with 222."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gistbench._errors import UserError
from gistbench.harness.data.dataset import Dataset, build_dataset
from gistbench.harness.data.splits import Split
from gistbench.harness.data.suite import FLOAT32_SCORING, Reader, Suite
from gistbench.harness.data.suites.openml import download_task
from gistbench.tables.parquet import read_parquet

FOLDS_PER_REPEAT = 3


class _Official(NamedTuple):
    openml_id: int
    # OpenML holds ten repeats of every task; TabArena uses them all below 2,500 rows, and otherwise the first three.
    n_splits: int
    target: str


CLASSIFICATION = {
    "Amazon_employee_access": _Official(363613, 9, "ResourceApproved"),
    "anneal": _Official(363614, 30, "classes"),
    "APSFailure": _Official(363616, 9, "AirPressureSystemFailure"),
    "bank-marketing": _Official(363618, 9, "SubscribeTermDeposit"),
    "Bank_Customer_Churn": _Official(363619, 9, "churn"),
    "Bioresponse": _Official(363620, 9, "MoleculeElicitsResponse"),
    "blood-transfusion-service-center": _Official(363621, 30, "DonatedBloodInMarch2007"),
    "churn": _Official(363623, 9, "CustomerChurned"),
    "coil2000_insurance_policies": _Official(363624, 9, "MobileHomePolicy"),
    "credit-g": _Official(363626, 30, "good_or_bad_customer"),
    "credit_card_clients_default": _Official(363627, 9, "DefaultOnPaymentNextMonth"),
    "customer_satisfaction_in_airline": _Official(363628, 9, "satisfaction"),
    "diabetes": _Official(363629, 30, "TestedPositiveForDiabetes"),
    "Diabetes130US": _Official(363630, 9, "EarlyReadmission"),
    "E-CommereShippingData": _Official(363632, 9, "ArrivedLate"),
    "Fitness_Club": _Official(363671, 30, "attended"),
    "GiveMeSomeCredit": _Official(363673, 9, "FinancialDistressNextTwoYears"),
    "hazelnut-spread-contaminant-detection": _Official(363674, 30, "Contaminated"),
    "heloc": _Official(363676, 9, "RiskPerformance"),
    "hiva_agnostic": _Official(363677, 9, "CompoundActivity"),
    "HR_Analytics_Job_Change_of_Data_Scientists": _Official(363679, 9, "LookingForJobChange"),
    "in_vehicle_coupon_recommendation": _Official(363681, 9, "AcceptCoupon"),
    "Is-this-a-good-customer": _Official(363682, 30, "bad_client_target"),
    "jm1": _Official(363712, 9, "defects"),
    "kddcup09_appetency": _Official(363683, 9, "appetency"),
    "Marketing_Campaign": _Official(363684, 30, "Response"),
    "maternal_health_risk": _Official(363685, 30, "RiskLevel"),
    "MIC": _Official(363711, 30, "LET_IS"),
    "NATICUSdroid": _Official(363689, 9, "Malware"),
    "online_shoppers_intention": _Official(363691, 9, "Revenue"),
    "polish_companies_bankruptcy": _Official(363694, 9, "company_bankrupt"),
    "qsar-biodeg": _Official(363696, 30, "Biodegradable"),
    "SDSS17": _Official(363699, 9, "ObjectType"),
    "seismic-bumps": _Official(363700, 9, "HighEnergySeismicBump"),
    "splice": _Official(363702, 9, "SiteType"),
    "students_dropout_and_academic_success": _Official(363704, 9, "AcademicOutcome"),
    "taiwanese_bankruptcy_prediction": _Official(363706, 9, "Bankrupt"),
    "website_phishing": _Official(363707, 30, "WebsiteType"),
}
REGRESSION = {
    "airfoil_self_noise": _Official(363612, 30, "scaled-sound-pressure"),
    "Another-Dataset-on-used-Fiat-500": _Official(363615, 30, "price"),
    "concrete_compressive_strength": _Official(363625, 30, "ConcreteCompressiveStrength"),
    "diamonds": _Official(363631, 9, "price"),
    "Food_Delivery_Time": _Official(363672, 9, "Time_taken(min)"),
    "healthcare_insurance_expenses": _Official(363675, 30, "charges"),
    "houses": _Official(363678, 9, "LnMedianHouseValue"),
    "miami_housing": _Official(363686, 9, "SALE_PRC"),
    "physiochemical_protein": _Official(363693, 9, "ResidualSize"),
    "QSAR-TID-11": _Official(363697, 9, "MEDIAN_PXC50"),
    "QSAR_fish_toxicity": _Official(363698, 30, "LC50"),
    "superconductivity": _Official(363705, 9, "critical_temp"),
    "wine_quality": _Official(363708, 9, "median_wine_quality"),
}
TASKS = CLASSIFICATION | REGRESSION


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
            raise UserError(
                f"{folder / 'splits.parquet'} must list each of the table's {len(table)} rows once in repeat {repeat}."
            )
        # OpenML orders the training rows as the other folds, one after the other.
        splits += [Split(np.concatenate(folds[:k] + folds[k + 1 :]), test) for k, test in enumerate(folds)]
    labels = table.pop(task.target)
    return build_dataset(folder.name, table, labels, splits, TABARENA.kind_of(folder.name))


TABARENA = Suite(
    "tabarena",
    {name: task.n_splits for name, task in CLASSIFICATION.items()},
    FLOAT32_SCORING,
    obtain=download,
    remote=True,
    find_local=find_local,
    layout="NAME/data.parquet and NAME/splits.parquet for each dataset",
    regression_splits={name: task.n_splits for name, task in REGRESSION.items()},
)
