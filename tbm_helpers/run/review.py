"""The figures and tables that every model of the paper gets. Notebook 05 goes through them one by one."""

from tbm_helpers.learning.training.trained import Trained
from tbm_helpers.run.experiment import Run
from tbm_helpers.views import scores
from tbm_helpers.views.plots.performance import plot_confusion, plot_learning, plot_roc


def review_model(run: Run, model: Trained) -> None:
    """Show and save a trained network's learning curves, scores, confusion matrices and ROC curves."""
    name, origin, results = model.name, run.cohort.origin, run.results(model.name)
    run.show(plot_learning(name, model.curves, origin), f"{name}_learning")
    run.table(scores.summary(results), f"{name}_scores", "With 95% bootstrap intervals over subjects")
    run.show(plot_confusion(model.predictions, origin), f"{name}_confusion")
    run.table(scores.per_class(results), f"{name}_per_class", "At the slice level")
    run.show(plot_roc(model.predictions, origin), f"{name}_roc")
