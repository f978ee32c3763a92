"""The names that notebooks and scripts use. Each is loaded on first use, so importing the package takes no time."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

_MODULES = {
    "errors": "InputError",
    "reading": "Reading",
    "settings": "Settings",
    "store": "Store",
    "data.atlas": "cerebra",
    "data.cohort": "Cohort",
    "data.grid": "Grid",
    "data.loading": "inspect_cohort load_cohort",
    "data.demographics": "demographics beside_the_paper",
    "morphometry.jacobian": "jacobian_determinant",
    "morphometry.features": "Summariser gather_voxels",
    "morphometry.simulation.cohorts": "simulate_cohort simulate_scan",
    "morphometry.statistics.design": "make_design",
    "morphometry.statistics.inference": "compare_regions compare_voxels",
    "morphometry.statistics.clusters": "cluster_table save_maps",
    "learning.slices": "SliceSet make_slices plan_slices png_route",
    "learning.splits": "Split make_splits",
    "learning.split_audit": "audit_split",
    "learning.training.backend": "keras",
    "learning.training.architecture": "layer_table",
    "learning.training.classifier": "Classifier",
    "learning.training.fitting": "fit_network",
    "learning.training.pretrained": "find_backbones",
    "learning.evaluation.metrics": "compare in_words pick score",
    "learning.evaluation.outside": "score_outside",
    "learning.evaluation.saliency": "group_maps sliced_brain",
    "learning.linear.baselines": "largest_class linear",
    "learning.linear.severity": "cross_validate make_views medial_temporal",
    "learning.linear.recommended": "RecommendedModel",
    "views.style": "PARTITION_COLOURS SPLIT_COLOURS change_bar draw_plane group_colours new_figure",
    "views.scores": "answer headline pairs per_class summary with_interval",
    "views.plots.anatomy": "brain_rows landmark",
    "views.plots.cohort": "plot_contact_sheet",
    "views.plots.slices": "plot_coverage plot_slices",
    "views.plots.performance": "plot_calibration plot_confusion plot_intervals plot_learning plot_ranking plot_roc",
    "views.widgets": "browse jacobian_playground network_view quiz",
    "views.report.methods": "describe_cohort describe_software listed",
    "views.report.page": "write_report",
    "prediction": "predict_scans",
    "run.opening": "open_run",
    "run.review": "review_model",
    "run.comparing": "compare_runs",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
