"""The methods of TabArena's leaderboards, as the package tabarena 0.1.0 lists them.

Releases are pinned, since TabArena replaces a method's entry when it reruns it.
"""

_NAMES = {
    "tabarena": {
        "tabarena-2025-06-12": "LightGBM ModernNCA_GPU NeuralNetFastAI NeuralNetTorch RandomForest TabICL_GPU "
        "TabPFNv2_GPU XGBoost",
        "tabarena-2025-09-03": "BetaTabPFN_GPU Mitra_GPU RealMLP_GPU TabFlex_GPU xRFM_GPU",
        "tabarena-2025-10-20": "KNeighbors LinearModel TabDPT_GPU",
        "tabarena-2025-11-01": "AutoGluon_v140_bq_4h8c",
        "tabarena-2025-11-12": "RealTabPFN-v2.5",
        "tabarena-2025-11-25": "SAP-RPT-OSS",
        "tabarena-2025-12-18": "AutoGluon_v150_eq_4h8c",
        "tabarena-2026-03-18": "PerpetualBooster TabPFN-v2.6 TabSTAR",
        "tabarena-2026-05-13": "iLTM LimiX OrionMSP",
        "tabarena-2026-06-26": "TabM",
        "tabarena-2026-07-07": "TabFM+",
        "tabarena-2026-07-13": "CatBoost ExplainableBM ExtraTrees Nori Nori-30M TabDPT-Turbo TabFM TabICLv2 TabPFN-3 "
        "TabSwift",
        "tabarena-2026-08-05": "AutoGluon_16_extreme AutoGluon_16_noncommercial",
        "tabarena-2026-08-06": "EXAONE-Tabular",
        "tabarena-2026-08-10": "ChimeraBoost",
    },
    "beyondarena": {
        "beyond_iid_benchmark_2026": "CatBoost ExtraTrees LightGBM LinearModel RandomForest TA-RealMLP TA-TabDPT "
        "TA-TabICLv2 TA-TabM TA-TabPFN-2.6 TA-TabPFN-3 XGBoost"
    },
}
# By suite and release.
RELEASES = {suite: {release: names.split() for release, names in each.items()} for suite, each in _NAMES.items()}
# These do their own tuning, and their results are in another file.
SYSTEMS = {name for names in RELEASES["tabarena"].values() for name in names if name.startswith("AutoGluon")} | {
    "TabFM+"
}

_TUNED = [f"{name}-tuned" for name in ("catboost", "lightgbm", "xgboost", "realmlp", "tabm")]
USUAL = {"tabarena": [*_TUNED, "tabiclv2", "tabswift", "realtabpfn-2.5"], "beyondarena": [*_TUNED, "tabiclv2"]}


def host_of(release: str) -> str:
    return "archive" if release.startswith("tabarena-2025") else "current"
